"""Plots of coefficients, and of any prediction over time."""

from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from ..predictions.contrasts import ratio_draws
from ..workflow import Fit
from ..workflow.plotting import axes, band, colour, intervals, legend, literal
from .groups import MOST_CURVES

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis


def plain_log_ticks(axis: "Axis") -> None:
    """Label a logarithmic axis with ordinary numbers, more densely the less it spans."""
    from matplotlib import ticker

    low, high = sorted(axis.get_view_interval())
    if high < 4 * low:
        axis.set_major_locator(ticker.MaxNLocator(6))
    elif high < 1000 * low:
        axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
    axis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
    axis.set_minor_locator(ticker.NullLocator())


def plot_coefficients(fit: Fit, *, prob: float = 0.95, ax: "Axes | None" = None) -> "Axes":
    """Plot each covariate's time ratio or hazard ratio, as `ratios` gives them, on a log scale.

    Examples
    --------
    >>> lt.plot_coefficients(lt.fit(lt.paper.model("ltw"), random_seed=1)).get_xlabel()
    'Time ratio'
    """
    draws, ax = ratio_draws(fit), axes(ax)
    intervals(ax, draws["coef"].values.tolist(), draws.values.reshape(fit.size, -1), prob=prob)
    ax.axvline(1, color="0.4", linestyle=":")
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
    along = next(
        (dim for dim in ("time", "horizon", "q") if dim in getattr(draws, "dims", ())), None
    )
    if along is None:
        raise ValueError("plot_curves needs a prediction made at a list of times=, horizon= or q=.")
    draws = draws.sortby(along).transpose("chain", "draw", ..., along)
    others, sizes = draws.dims[2:-1], draws.shape[2:-1]
    if np.prod(sizes) > MOST_CURVES:
        raise ValueError(
            f"That makes {np.prod(sizes):,} curves, and a plot takes {MOST_CURVES}. "
            "Select some with .isel(row=...), or predict with standardize=True."
        )
    ax = axes(ax)
    for i, place in enumerate(np.ndindex(sizes)):
        label = ", ".join(str(draws[dim].values[j]) for dim, j in zip(others, place, strict=True))
        values = draws.values[:, :, *place].reshape(-1, draws.shape[-1])
        band(ax, draws[along].values, values, colour=colour(i), label=label or None, prob=prob)
    name = str(draws.name or "value")
    if name.endswith(("_ratio", "_difference")):
        ax.axhline(float(name.endswith("_ratio")), color="0.4", linestyle=":")
    ylabel = name.replace("_", " ").capitalize().replace("Rmst", "RMST")
    ax.set(xlabel=along, ylabel=literal(ylabel))
    if others:
        legend(ax)
    return ax
