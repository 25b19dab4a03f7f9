"""Plots of coefficients, and of any prediction over time."""

from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from ..predictions.cohort import survival_recipe
from ..reports import Kind, ratio_curve, ratio_draws, typical_row
from ..workflow import Fit
from ..workflow.ensembles import Average, members
from ..workflow.inputs import Table
from ..workflow.results import (
    GUIDE,
    INK,
    MOST_CURVES,
    band,
    canvas,
    colour,
    intervals,
    literal,
    plain_log_ticks,
)
from .groups import described

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_coefficients(
    fit: Fit | Average,
    *,
    kind: Kind = None,
    time: float | None = None,
    prob: float = 0.95,
    ax: "Axes | None" = None,
) -> "Axes":
    """Plot each covariate's time ratio or hazard ratio, as `ratios` gives them, on a log scale.

    A hazard ratio that changes is drawn at ``time``, or else at the median event time.

    Examples
    --------
    >>> lt.plot_coefficients(lt.fit(lt.paper.model("ltw"), random_seed=1)).get_xlabel()
    'Time ratio'
    """
    draws = ratio_draws(fit, kind, time)
    if "time" in draws.dims:
        draws = draws.isel(time=draws.sizes["time"] // 2)
        draws = draws.rename(f"{draws.name} at time {float(draws['time']):g}")
    steps = zip(draws["coef"].values.tolist(), draws["per"].values, strict=True)
    names = [name if per == 1 else f"{name}, per {per:g}" for name, per in steps]
    with canvas(ax, rows=len(names)) as ax:
        intervals(ax, names, draws.values, prob=prob)
        ax.axvline(1, **GUIDE)
        ax.set(xscale="log", xlabel=str(draws.name).capitalize(), ylabel="Covariate")
        plain_log_ticks(ax.xaxis)
    return ax


def plot_ratio(
    fit: Fit | Average,
    column: str,
    *,
    reference: float | None = None,
    kind: Kind = None,
    time: float | None = None,
    prob: float = 0.95,
    ax: "Axes | None" = None,
) -> "Axes":
    """Plot the time ratio or hazard ratio along a numeric covariate, such as one with a spline.

    It is relative to ``reference``, by default the median, and spans all but the outer 1% of the
    data. Other covariates are at their median or commonest level. ``kind`` and ``time`` are as in
    `plot_coefficients`.

    Examples
    --------
    >>> model = lt.regression(lt.datasets.veteran(), "ns(age, df=3)", time="time", event="status")
    >>> lt.plot_ratio(lt.fit(model, random_seed=1), "age").get_ylabel()
    'Time ratio, against 62'
    """
    recipe = survival_recipe(members(fit)[0])
    seen, design = Table(recipe.table.frame).numbers(column), recipe.design
    partners = (own for name in design.names if column in (own := design.sources(name)))
    held = typical_row(recipe)[sorted(set().union(*partners) - {column}, key=str)]
    reference = float(np.median(seen)) if reference is None else reference
    grid = np.linspace(np.quantile(seen, 0.005), np.quantile(seen, 0.995), 80)
    draws = ratio_curve(fit, column, grid, reference, kind, time)
    with canvas(ax) as ax:
        band(ax, grid, draws.values, colour=colour(0), prob=prob)
        ax.axhline(1, **GUIDE)
        rug = np.quantile(seen, np.linspace(0.005, 0.995, min(len(seen), 200)), method="nearest")
        ax.plot(rug, 0 * rug + 0.02, "|", color=INK, alpha=0.4, transform=ax.get_xaxis_transform())
        ylabel = f"{str(draws.name).capitalize()}, against {reference:g}"
        ax.set(yscale="log", xlabel=literal(column), ylabel=ylabel)
        ax.set_title(literal(f"At {described(held)}") if held.size else "", fontsize="medium")
        plain_log_ticks(ax.yaxis)
    return ax


def plot_curves(draws: xr.DataArray, *, prob: float = 0.95, ax: "Axes | None" = None) -> "Axes":
    """Plot a prediction or contrast along its ``time``, ``horizon`` or ``q``, with bands.

    Each row or contrast gets a curve. A line marks no effect in a difference or ratio.

    Examples
    --------
    >>> fit = lt.fit(lt.paper.model("ltw"), random_seed=1)
    >>> lt.plot_curves(lt.contrast(fit, "trt", "hazard", times=[10, 100], draws=200)).get_ylabel()
    'Marginal hazard ratio'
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
    estimand = draws["estimand"].values.flat[0] if "estimand" in draws.coords else ""
    ylabel = (
        ("marginal " * (estimand == "marginal") + name)
        .replace("_", " ")
        .capitalize()
        .replace("Rmst", "RMST")
    )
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
