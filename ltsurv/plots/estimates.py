"""Plots of coefficients, and of any prediction over time."""

from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from ..predictions.contrasts import ratio_draws
from ..workflow import Fit
from ..workflow.results import (
    GUIDE,
    MOST_CURVES,
    band,
    canvas,
    colour,
    intervals,
    literal,
    plain_log_ticks,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_coefficients(fit: Fit, *, prob: float = 0.95, ax: "Axes | None" = None) -> "Axes":
    """Plot each covariate's time ratio or hazard ratio, as `ratios` gives them, on a log scale.

    Examples
    --------
    >>> lt.plot_coefficients(lt.fit(lt.paper.model("ltw"), random_seed=1)).get_xlabel()
    'Time ratio'
    """
    draws = ratio_draws(fit)
    steps = zip(draws["coef"].values.tolist(), draws["per"].values, strict=True)
    names = [name if per == 1 else f"{name}, per {per:g}" for name, per in steps]
    with canvas(ax, rows=len(names)) as ax:
        intervals(ax, names, draws.values, prob=prob)
        ax.axvline(1, **GUIDE)
        ax.set(xscale="log", xlabel=str(draws.name).capitalize(), ylabel="Covariate")
        plain_log_ticks(ax.xaxis)
    return ax


def plot_curves(draws: xr.DataArray, *, prob: float = 0.95, ax: "Axes | None" = None) -> "Axes":
    """Plot a prediction or contrast along its ``time``, ``horizon`` or ``q``, with bands.

    Each row or contrast gets a curve. A line marks no effect in a difference or ratio.

    Examples
    --------
    >>> fit = lt.fit(lt.paper.model("ltw"), random_seed=1)
    >>> lt.plot_curves(lt.contrast(fit, "trt", "hazard", times=[10, 100], draws=200)).get_ylabel()
    'Hazard ratio'
    """
    dims = getattr(draws, "dims", ())
    along = next((dim for dim in ("time", "horizon", "q") if dim in dims), None)
    if along is None:
        raise ValueError("plot_curves needs a prediction made at a list of times=, horizon= or q=.")
    draws = draws.sortby(along).transpose("chain", "draw", ..., along)
    others, sizes = draws.dims[2:-1], draws.shape[2:-1]
    count = int(np.prod(sizes))
    if count > MOST_CURVES:
        raise ValueError(
            f"That makes {count:,} curves, and a plot takes {MOST_CURVES}. "
            "Select some with .isel(row=...), or predict with standardize=True."
        )
    x, name = draws[along].values, str(draws.name or "value")
    ylabel = name.replace("_", " ").capitalize().replace("Rmst", "RMST")
    xlabel = draws[along].attrs.get("long_name", "Share failed" if along == "q" else along)
    arms = draws["contrast"].attrs.get("long_name") if "contrast" in others else None
    with canvas(ax) as ax:
        for i, place in enumerate(np.ndindex(sizes)):
            parts = (str(draws[dim].values[j]) for dim, j in zip(others, place, strict=True))
            values = draws.values[:, :, *place]
            label = (f"{arms}: " if arms else "") + ", ".join(parts)
            band(ax, x, values, colour=colour(i), label=label, prob=prob, among=count)
        if name.endswith(("_ratio", "_difference")):
            ax.axhline(float(name.endswith("_ratio")), **GUIDE)
        ax.set(xlabel=literal(xlabel), ylabel=literal(ylabel))
    return ax
