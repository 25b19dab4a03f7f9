"""Fitted survival and hazard over time, by group and by model."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ..censoring import Lifetimes
from ..predictions.cohort import number, survival_recipe
from ..predictions.frailties import Frailty
from ..workflow.results import GUIDE, INK, band, canvas, colour, literal
from .groups import (
    DASHES,
    Fits,
    Group,
    draw_estimate,
    estimator_name,
    first_entry,
    group_curve,
    named,
    split,
    time_grid,
    time_label,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_BANDS = 4

Observed = tuple[str, Lifetimes, dict[str, Any]]
"""A sample, with its label and the style in which it is drawn."""


def _matched(own: list[Group], shown: list[Group], title: str) -> list[Group]:
    """A further fit's groups, in the order of the first fit's."""
    labels = [group.label for group in shown]
    if sorted(group.label for group in own) != sorted(labels):
        raise ValueError(
            f'The fit "{title}" has other groups than the first. '
            "Fit each to the same table, or plot them separately."
        )
    if [group.label for group in own] == labels:
        return own
    return sorted(own, key=lambda group: labels.index(group.label))


def _style(model: int, group: int, models: int, groups: int) -> dict[str, Any]:
    """Colours tell apart the groups or the models, whichever are more, and dashes the others."""
    shade, dashes = (group, model) if groups >= models else (model, group)
    return {"colour": colour(shade), "linestyle": DASHES[dashes % len(DASHES)]}


def _group_styles(groups: list[Group], models: int) -> list[dict[str, Any]]:
    """What each group's curves have in common, which is how its data are drawn."""
    styles = [_style(0, j, models, len(groups)) for j in range(len(groups))]
    coloured = len(groups) >= max(models, 2)
    return styles if coloured else [style | {"colour": INK} for style in styles]


def _draw_fits(
    ax: "Axes",
    grid: np.ndarray,
    curves: dict[str, list[np.ndarray]],
    groups: list[Group],
    prob: float | None,
) -> None:
    shape = len(curves), len(groups)
    count, crossed = len(curves) * len(groups), min(shape) > 1
    prob = prob if count <= max(_MOST_BANDS, len(groups)) else None
    for i, (title, each) in enumerate(curves.items()):
        for j, (group, values) in enumerate(zip(groups, each, strict=True)):
            label = None if crossed else ", ".join(filter(None, (title, group.label))) or "Model"
            band(ax, grid, values, label=label, prob=prob, among=count, **_style(i, j, *shape))
    if crossed:  # An entry for each group and each model is shorter than one for each pair.
        keys = _group_styles(groups, len(curves))
        ink = {"colour": INK} if len(groups) >= len(curves) else {}
        keys += [_style(i, 0, *shape) | ink for i in range(len(curves))]
        for label, key in zip([*(group.label for group in groups), *curves], keys, strict=True):
            ax.plot([], [], color=key["colour"], linestyle=key["linestyle"], label=literal(label))


def _risk_table(ax: "Axes", rows: list[Observed]) -> None:
    low, high = ax.get_xlim()
    ticks = np.array([tick for tick in ax.get_xticks() if low <= tick <= high])
    style: dict[str, Any] = {"textcoords": "offset points", "fontsize": "small", "va": "top"}
    ax.annotate("Number at risk", (0, 0), (-18, -36), "axes fraction", weight="bold", **style)
    for line, (label, sample, key) in enumerate(rows):
        down, shade = -49 - 12 * line, key["colour"]
        ax.annotate(
            literal(label), (0, 0), (-22, down), "axes fraction", ha="right", color=shade, **style
        )
        for tick, count in zip(ticks, sample.at_risk(ticks), strict=True):
            at = ax.get_xaxis_transform()
            ax.annotate(
                f"{count:,.0f}", (tick, 0), (0, down), at, ha="center", color=shade, **style
            )


def _same_data(a: list[Group], b: list[Group]) -> bool:
    """Whether two fits' groups hold the same lifetimes, in any order."""

    def ordered(group: Group) -> np.ndarray:
        assert group.sample is not None
        return np.array(group.sample.take(np.lexsort(group.sample)))

    return all(np.array_equal(ordered(x), ordered(y)) for x, y in zip(a, b, strict=True))


def _observed(groups: dict[str, list[Group]], shared: bool) -> list[Observed]:
    """The data to draw: once if the fits share them, and else in the style of each fit's curves."""
    first = next(iter(groups.values()))
    if shared:
        styles = _group_styles(first, len(groups))
        styled = zip(first, styles, strict=True)
        return [(g.label, g.sample, style) for g, style in styled if g.sample]
    return [
        (
            ", ".join(filter(None, (title, group.label))),
            group.sample,
            _style(i, j, len(groups), len(own)),
        )
        for i, (title, own) in enumerate(groups.items())
        for j, group in enumerate(own)
        if group.sample
    ]


def _draw_estimates(
    ax: "Axes", observed: list[Observed], start: float, apart: bool, suffix: str
) -> None:
    """Draw each sample's estimate, with a key for each if ``apart``, and else for each kind."""
    keys: dict[str, dict[str, Any]] = {}
    for label, sample, style in observed:
        if sample.last_seen.max() > start:
            draw_estimate(ax, sample, start, **style)
        name = estimator_name(sample) + (f", {label}" if apart else "") + suffix
        look = style if apart else {"colour": INK, "linestyle": "-"}
        line = {"marker": "o", "linestyle": ""} if sample.bracketed.any() else {}
        keys[name] = {"color": look["colour"], "linestyle": look["linestyle"]} | line
    for name, key in keys.items():
        ax.plot([], [], linewidth=1, markersize=4, label=literal(name), **key)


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
    groups = split(first, new, by)
    each = {
        title: groups if fit is first else _matched(split(fit, new, by), groups, title)
        for title, fit in models.items()
    }
    follow_up = max(float(survival_recipe(fit).times.last_seen.max()) for fit in models.values())
    earliest = min(first_entry(group) for own in each.values() for group in own)
    start = earliest if given is None else number("given", given)
    grid = time_grid(times, start, follow_up, 60)
    if name == "hazard" and (times is None or not np.ndim(times)):
        grid = grid[2:]  # It may be infinite at the start.
    relative = [k for k, fit in models.items() if survival_recipe(fit).background is not None]
    relative = relative if options["life_table"] is None else []
    net = len(relative) == len(models)
    curves = {
        title + (" (net)" if title in relative and not net else ""): [
            group_curve(
                name, fit, new, group, grid, given=max(start, first_entry(group)), **options
            )
            for group in each[title]
        ]
        for title, fit in models.items()
    }
    alike = (own is groups or _same_data(own, groups) for own in each.values())
    shared = new is not None or all(alike)
    observed = _observed(each, shared)

    with canvas(ax) as ax:
        _draw_fits(ax, grid, curves, groups, prob)
        if name == "survival":
            _draw_estimates(ax, observed, start, not shared, ", all causes" if relative else "")
        if grid[-1] > follow_up:
            ax.axvline(follow_up, label="End of follow-up", **GUIDE)
        if name == "survival":
            condition = f", given {start:.3g}" if start else ""
            ax.set(ylim=(0, 1.02), ylabel=("Net survival" if net else "Survival") + condition)
        else:
            ax.set(ylim=(0, None), ylabel="Excess hazard" if net else "Hazard")
        ax.set(xlim=(start if times is None or not np.ndim(times) else grid[0], grid[-1]))
        ax.set_xlabel(time_label(first))
        if at_risk and observed:
            _risk_table(ax, observed)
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
    does. A group of more than 120 distinct rows is represented by 120, evenly spaced in risk.
    Where covariates change in time, it follows the mean hazard of those at risk, as far as any are.

    Parameters
    ----------
    fits : Fit, or dict of Fit by name
        Several are overlaid, each on its own data if those differ. Bands are left out if they
        would crowd.
    new : DataFrame, optional
        Draw a curve for each of these rows or paths, labelled by the index or id, and no data.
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
