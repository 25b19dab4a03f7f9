"""Fitted survival and hazard over time, by group and by model."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ..censoring import Lifetimes
from ..predictions import Waning
from ..predictions.cohort import number, survival_recipe
from ..predictions.contrasts import waning_to
from ..predictions.frailties import Frailty
from ..workflow.ensembles import Several, members
from ..workflow.results import GUIDE, INK, band, colour, literal
from .groups import (
    DASHES,
    By,
    Group,
    draw_estimate,
    draw_rates,
    estimator_name,
    first_entry,
    group_curve,
    in_panels,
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
        followed = ticks[ticks <= sample.last_seen.max()]
        for tick, count in zip(followed, sample.at_risk(followed), strict=True):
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
    ax: "Axes", name: str, observed: list[Observed], start: float, apart: bool, suffix: str
) -> None:
    """Draw each sample's estimate, with a key for each if ``apart``, and else for each kind."""
    keys: dict[str, dict[str, Any]] = {}
    for label, sample, style in observed:
        if sample.last_seen.max() > start:
            (draw_estimate if name == "survival" else draw_rates)(ax, sample, start, **style)
        kind = estimator_name(sample) if name == "survival" else "Observed"
        look = style if apart else {"colour": INK, "linestyle": "-"}
        line = {"marker": "o", "linestyle": ""} if kind == "Turnbull" else {}
        keys[kind + f", {label}" * apart + suffix] = {
            "color": look["colour"],
            "linestyle": look["linestyle"],
        } | line
    for label, key in keys.items():
        ax.plot([], [], linewidth=1, markersize=4, label=literal(label), **key)


def _plot(
    name: str,
    fits: Several,
    new: Any,
    by: By,
    times: ArrayLike | None,
    given: float | None,
    prob: float | None,
    at_risk: bool,
    ax: "Axes | None",
    **options: Any,
) -> "Axes":
    models = named(fits)
    leading = {title: members(fit)[0] for title, fit in models.items()}
    first = next(iter(leading.values()))
    groups = split(first, new, by)
    options["waning"] = waning_to(first.recipe, by, None, options["waning"])
    each = {
        title: groups if fit is first else _matched(split(fit, new, by), groups, title)
        for title, fit in leading.items()
    }
    follow_up = max(float(survival_recipe(fit).times.last_seen.max()) for fit in members(fits))
    earliest = min(first_entry(group) for own in each.values() for group in own)
    start = earliest if given is None else number("given", given)
    grid = time_grid(times, start, follow_up, 60)
    if name == "hazard" and (times is None or not np.ndim(times)):
        grid = grid[2:]  # It may be infinite at the start.
    relative = [k for k, fit in leading.items() if survival_recipe(fit).background is not None]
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

    def draw(ax: "Axes", some: slice) -> None:
        own = {title: values[some] for title, values in each.items()}
        _draw_fits(ax, grid, {k: v[some] for k, v in curves.items()}, groups[some], prob)
        observed = _observed(own, shared)
        _draw_estimates(ax, name, observed, start, not shared, ", all causes" * bool(relative))
        ended = max((sample.last_seen.max() for _, sample, _ in observed), default=follow_up)
        if grid[-1] > ended:
            ax.axvline(ended, label="End of follow-up", **GUIDE)
        if name == "survival":
            condition = f", given {start:.3g}" if start else ""
            ax.set(ylim=(0, 1.02), ylabel=("Net survival" if net else "Survival") + condition)
        else:
            ax.update_datalim([(grid[0], 0)])
            ax.set(ylabel="Excess hazard" if net else "Hazard")
        ax.set(xlim=(start if times is None or not np.ndim(times) else grid[0], grid[-1]))
        ax.set_xlabel(time_label(first))
        if at_risk and observed:
            _risk_table(ax, observed)

    def panel(ax: "Axes", j: int) -> None:
        ax.set_title(literal(groups[j].label))
        for own in each.values():
            own[j] = own[j]._replace(label="")
        draw(ax, slice(j, j + 1))

    if ax is None and min(len(models), len(groups)) > 1:
        ax = in_panels(panel, range(len(groups)), None, shared=True)[0]
    else:
        ax = in_panels(draw, [slice(None)], ax)
    assert ax is not None
    ax.set_ylim(bottom=0)
    return ax


def plot_survival(
    fits: Several,
    new: Any = None,
    by: By = None,
    *,
    times: ArrayLike | None = None,
    given: float | None = None,
    frailty: Frailty = None,
    life_table: Any = None,
    waning: Waning | None = None,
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
    fits : Fit or Average, or a dict of them by name
        Several are overlaid, each on its own data if those differ. Bands are left out if they
        would crowd. With several groups too, each group gets a panel unless ``ax`` is given, and
        the result is the first panel.
    new : DataFrame, optional
        Draw a curve for each of these rows or paths, labelled by the index or id, and no data.
    by : str or list of str, optional
        Draw a curve for each value of these columns.
    times : number or list, optional
        Where the plot ends, or all its times. Beyond the data, the end of follow-up is marked.
    given : float, optional
        Condition on survival to this time. The default is the earliest entry.
    frailty, life_table, waning, draws : optional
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
    options = {"frailty": frailty, "life_table": life_table, "waning": waning, "draws": draws}
    return _plot("survival", fits, new, by, times, given, prob, at_risk, ax, **options)


def plot_hazard(
    fits: Several,
    new: Any = None,
    by: By = None,
    *,
    times: ArrayLike | None = None,
    given: float | None = None,
    frailty: Frailty = None,
    life_table: Any = None,
    waning: Waning | None = None,
    prob: float | None = 0.95,
    at_risk: bool = True,
    draws: int | None = 400,
    ax: "Axes | None" = None,
) -> "Axes":
    """Plot the fitted hazard among each group's survivors, with the arguments of `plot_survival`.

    The steps are the data's own: events over time at risk, in periods of about as many events each.

    Examples
    --------
    >>> lt.plot_hazard(lt.fit(lt.paper.model("ltw"), random_seed=1)).get_ylabel()
    'Hazard'
    """
    options = {"frailty": frailty, "life_table": life_table, "waning": waning, "draws": draws}
    return _plot("hazard", fits, new, by, times, given, prob, at_risk, ax, **options)
