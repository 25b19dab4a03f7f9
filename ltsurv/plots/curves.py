"""Fitted survival and hazard over time, by group and by model."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ..checks.estimators import Sample
from ..predictions.frailties import Frailty
from ..predictions.population import last_seen, number, numbers, survival_recipe
from ..workflow.plotting import axes, band, colour, legend, literal
from .groups import (
    Fits,
    draw_estimate,
    estimator_name,
    first_entry,
    group_curve,
    named,
    split,
    time_label,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_DASHES = ("-", "--", "-.", ":")
_INK = "0.35"
_MOST_BANDS = 4


def _grid(times: ArrayLike | None, start: float, end: float, name: str) -> np.ndarray:
    at = numbers("times", end if times is None else times)
    if at.ndim:
        return np.sort(at)
    # Curves bend most at the start, where a hazard may also be infinite.
    steps = np.linspace(0, 1, 61) ** 1.5
    return start + (at - start) * steps[2 if name == "hazard" else 0 :]


def _risk_table(ax: "Axes", rows: list[tuple[str, Sample, Any]]) -> None:
    low, high = ax.get_xlim()
    ticks = np.array([tick for tick in ax.get_xticks() if low <= tick <= high])
    style: dict[str, Any] = {"textcoords": "offset points", "fontsize": "small", "va": "top"}
    ax.annotate("Number at risk", (0, 0), (-18, -36), "axes fraction", weight="bold", **style)
    for line, (label, sample, shade) in enumerate(rows):
        down = -49 - 12 * line
        ax.annotate(
            literal(label), (0, 0), (-22, down), "axes fraction", ha="right", color=shade, **style
        )
        for tick, count in zip(ticks, sample.at_risk(ticks), strict=True):
            at = ax.get_xaxis_transform()
            ax.annotate(
                f"{count:,.0f}", (tick, 0), (0, down), at, ha="center", color=shade, **style
            )


def _plot(
    name: str,
    fits: Fits,
    new: Any,
    by: str | None,
    times: ArrayLike | None,
    given: float | None,
    prob: float | None,
    at_risk: bool,
    ax: "Axes | None",
    **options: Any,
) -> "Axes":
    models = named(fits)
    first = next(iter(models.values()))
    whole, groups = Sample.of(first.recipe), split(first, new, by)
    follow_up = float(last_seen(whole).max())
    start = min(map(first_entry, groups)) if given is None else number("given", given)
    grid = _grid(times, start, follow_up, name)
    curves = [
        (i, j, title, group, group_curve(name, fit, new, group, grid, given=since, **options))
        for i, (title, fit) in enumerate(models.items())
        for j, group in enumerate(split(fit, new, by) if i else groups)
        for since in [max(start, first_entry(group))]
    ]

    ax = axes(ax)
    for i, j, title, group, values in curves:
        label = ", ".join(part for part in (title, group.label) if part) or "Model"
        shade, dashes = (i, _DASHES[j % 4]) if len(models) > 1 else (j, "-")
        if prob is not None and len(curves) <= max(_MOST_BANDS, len(groups)):
            band(ax, grid, values, colour=colour(shade), label=label, prob=prob, linestyle=dashes)
        else:
            ax.plot(
                grid, np.median(values, axis=0), dashes, color=colour(shade), label=literal(label)
            )

    net = survival_recipe(first).background is not None and options["life_table"] is None
    observed = [
        (group.label, group.sample, colour(j) if len(models) == 1 < len(groups) else _INK)
        for j, group in enumerate(groups)
        if group.sample
    ]
    if name == "survival" and observed:
        for j, (_, sample, ink) in enumerate(observed):
            if last_seen(sample).max() > start:
                draw_estimate(ax, sample, start, ink, _DASHES[j % 4] if len(models) > 1 else "-")
        mark = "o" if whole.bracketed.any() else "-"
        label = estimator_name(whole) + (", all causes" if net else "")
        ax.plot([], [], mark, color=_INK, linewidth=1, markersize=4, label=label)
    if grid[-1] > follow_up:
        ax.axvline(follow_up, color="0.4", linestyle=":", label="End of follow-up")
    if name == "survival":
        ylabel = ("Net survival" if net else "Survival") + (f", given {start:.3g}" if start else "")
        ax.set(ylim=(0, 1.02), ylabel=ylabel)
    else:
        ax.set(ylim=(0, None), ylabel="Excess hazard" if net else "Hazard")
    ax.set(xlim=(start if times is None or not np.ndim(times) else grid[0], grid[-1]))
    ax.set_xlabel(time_label(first))
    if at_risk and observed:
        _risk_table(ax, observed)
    legend(ax)
    return ax


def plot_survival(
    fits: Fits,
    new: Any = None,
    by: str | None = None,
    *,
    times: ArrayLike | None = None,
    given: float | None = None,
    frailty: Frailty = None,
    life_table: Any = None,
    prob: float | None = 0.95,
    at_risk: bool = True,
    draws: int | None = 400,
    ax: "Axes | None" = None,
) -> "Axes":
    """Plot fitted survival over the Kaplan-Meier (or Turnbull) estimate.

    Each curve is standardised over the rows of its group, so that it estimates what Kaplan-Meier
    does. A group of more than 250 distinct rows is represented by 250, evenly spaced in risk.

    Parameters
    ----------
    fits : Fit, or dict of Fit by name
        Several are overlaid on the data of the first. Bands are left out if they would crowd.
    new : DataFrame, optional
        Draw a curve for each of these rows, labelled by the index, and no data.
    by : str, optional
        Draw a curve for each value of this column.
    times : number or list, optional
        Where the plot ends, or all its times. Beyond the data, the end of follow-up is marked.
    given : float, optional
        Condition on survival to this time. The default is the earliest entry.
    frailty, life_table, draws : optional
        As in `survival`.
    prob : float or None
        The probability within the bands. None draws no bands.
    at_risk : bool
        Whether to print the numbers at risk below the axis.
    ax : Axes, optional

    Examples
    --------
    >>> lt.plot_survival(lt.fit(lt.paper.model("ltw"), random_seed=1), by="trt").get_ylabel()
    'Survival'
    """
    options = {"frailty": frailty, "life_table": life_table, "draws": draws}
    return _plot("survival", fits, new, by, times, given, prob, at_risk, ax, **options)


def plot_hazard(
    fits: Fits,
    new: Any = None,
    by: str | None = None,
    *,
    times: ArrayLike | None = None,
    given: float | None = None,
    frailty: Frailty = None,
    life_table: Any = None,
    prob: float | None = 0.95,
    at_risk: bool = True,
    draws: int | None = 400,
    ax: "Axes | None" = None,
) -> "Axes":
    """Plot the fitted hazard among each group's survivors, with the arguments of `plot_survival`.

    Examples
    --------
    >>> lt.plot_hazard(lt.fit(lt.paper.model("ltw"), random_seed=1)).get_ylabel()
    'Hazard'
    """
    options = {"frailty": frailty, "life_table": life_table, "draws": draws}
    return _plot("hazard", fits, new, by, times, given, prob, at_risk, ax, **options)
