"""The forest plot."""

import textwrap
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ltsurv.workflow.inputs import Table
from ltsurv.workflow.modelling import Link
from ltsurv.workflow.numerics import statistics
from ltsurv.workflow.results import Fit, colour, literal, new_panels
from ltsurv.workflow.seeds import Seed

from .effects import in_new_trials, mean_effect, meta_recipe, pooled_effect, weights
from .estimates import Estimates
from .measures import Measure
from .moderators import factors, moderator, standardised
from .plots import effect_axis, own_intervals
from .recipe import MetaAnalysis

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LINE, _WIDTH, _BELOW, _EDGE = 0.21, 3.0, 0.6, 0.2  # inches
_GAP, _FONT = 12, 9  # points
_LONGEST_NAME = 44  # characters on a line
_MOST_LINES = 250  # that fit on a page; more lose their numbers and some of their names


class _Row(NamedTuple):
    """One line of the plot. ``ends`` are the estimate and its limits, on the reader's scale."""

    kind: str
    name: str = ""
    ends: Any = None
    trial: int = -1


def _trial_effects(recipe: MetaAnalysis, fit: Fit) -> np.ndarray:
    if recipe.pooling == "complete":
        return mean_effect(recipe, fit.draws, recipe.design.matrix)
    return fit.draws["effect"][:, recipe.studies.codes]


def _rows(fit: Fit, by: Any, prob: float, seed: Seed) -> list[_Row]:
    recipe = meta_recipe(fit, pooled=False)

    def ends(draws: Any) -> np.ndarray:
        return statistics(np.reshape(draws, (-1, 1)), prob)[2:, 0]

    own = zip(recipe.studies.labels.tolist(), own_intervals(recipe, prob).T, strict=True)
    rows = trials = [_Row("trial", str(name), limits, i) for i, (name, limits) in enumerate(own)]
    if by is not None or len(factors(recipe)) == 1:
        by, rows = moderator(recipe, by, labels=True), []
        labels = Table(recipe.table.frame).labels(by, confirmed=True)
        pooled = recipe.measure.natural(standardised(fit, by, labels.categories))
        name = "Subgroup" + ", adjusted" * (len(recipe.design.columns) > 1)
        for code, level in enumerate(labels.categories):
            rows += [_Row("space")] * bool(code) + [_Row("heading", f"{by}: {level}")]
            rows += [trials[i] for i in np.flatnonzero(labels.codes == code)]
            rows.append(_Row("subgroup", name, ends(pooled[:, code])))
    where = ", at the mean moderators" if recipe.design.names else ""
    if recipe.pooling != "none":
        rows += [_Row("space"), _Row("pooled", f"Pooled{where}", ends(pooled_effect(fit)))]
    if recipe.pooling == "partial":
        new = recipe.measure.natural(in_new_trials(fit, mean_effect(recipe, fit.draws), seed))
        rows.append(_Row("new", f"New trial{where}", ends(new)))
    return [row._replace(name=textwrap.fill(row.name, _LONGEST_NAME)) for row in rows]


def _span(recipe: MetaAnalysis, rows: list[_Row]) -> np.ndarray:
    """The axis: every estimate, and the intervals unless a few would dwarf the rest."""
    measure, logs = recipe.measure, recipe.measure.link is Link.LOG
    ends = np.array([row.ends for row in rows if row.ends is not None])
    ends = np.log(ends.clip(1e-30, 1e30)) if logs else ends
    marks = np.r_[ends[:, 0], [] if measure.null is None else 0]
    reach = np.nan_to_num(3 * np.nanmedian(ends[:, 2] - ends[:, 1]), nan=1)
    low = max(np.nanmin(np.r_[marks, ends[:, 1]]), np.nanmin(marks) - reach)
    high = min(np.nanmax(np.r_[marks, ends[:, 2]]), np.nanmax(marks) + reach)
    span = np.array([low, high]) + np.array([-0.04, 0.04]) * ((high - low) or 1)
    return np.exp(span) if logs else span


def _numbers(ends: np.ndarray, digits: int, measure: Measure) -> str:
    if np.isnan(ends[0]):
        return "Not estimable"
    # A ratio is never zero, and must not be rounded to it.
    tiny = (measure.link is Link.LOG) & (ends < 10.0**-digits)
    texts = (
        f"{v:.1g}" if small else f"{v:z.{digits}f}" for v, small in zip(ends, tiny, strict=True)
    )
    middle, lower, upper = (text.replace("-", "−") for text in texts)
    return f"{middle} ({lower} to {upper})"


def _digits(recipe: MetaAnalysis, rows: list[_Row]) -> int:
    """Enough decimals to tell the ends of a narrow interval apart."""
    widths = [row.ends[2] - row.ends[1] for row in rows if row.ends is not None]
    narrow = np.nan_to_num(np.nanquantile(widths, 0.25), nan=1)
    needed = int(np.ceil(-np.log10(narrow / 20)))
    return max(needed, 2 if recipe.measure.link else 0)


def _interval(ax: "Axes", y: np.ndarray, ends: np.ndarray, span: np.ndarray, **style: Any) -> None:
    """Draw intervals, with an arrowhead where one leaves the axis."""
    ax.hlines(y, *ends[1:].clip(*span), **style)
    for end, marker, beyond in zip(span, "<>", (ends[1] < span[0], ends[2] > span[1]), strict=True):
        at = np.full(beyond.sum(), end)
        ax.plot(at, y[beyond], marker, color=style["color"], markersize=4, clip_on=False)


def _column(ax: "Axes", texts: dict[float, str], bold: set[float], offset: float) -> float:
    """Write a column outwards from the axes, to the left if ``offset`` < 0, and give its width."""
    right = offset > 0
    place: dict[str, Any] = {"xycoords": ("axes fraction", "data"), "textcoords": "offset points"}
    place |= {"annotation_clip": False, "ha": "right", "va": "center", "fontsize": _FONT}
    notes = [
        ax.annotate(text, (right, y), (offset, 0), weight="bold" if y in bold else None, **place)
        for y, text in texts.items()
    ]
    width = _widest(ax, notes)
    for note in notes if right else ():
        note.xyann = (offset + width, 0)
    return width


def _widest(ax: "Axes", texts: list[Any]) -> float:
    """In points. Only the longest are measured, as that is slow."""
    longest = sorted(texts, key=lambda t: max(map(len, t.get_text().split("\n"))))[-12:]
    return max(t.get_window_extent().width for t in [*longest, texts[0]]) * 72 / ax.figure.dpi


def plot_forest(
    fit: Fit,
    *,
    by: Any = None,
    shrunken: bool = False,
    prob: float = 0.95,
    random_seed: Seed = 0,
    ax: "Axes | None" = None,
) -> "Axes":
    """Plot each trial's data and own estimate, the pooled effect and the prediction interval.

    A trial's square has the area of its weight, 1 / (variance + tau^2), and its line is its usual
    confidence interval: Normal, with a half added to each cell if one is empty, or exact for a
    proportion. The model uses none of these. Diamonds span posterior intervals.

    Parameters
    ----------
    fit : Fit
    by : str, optional
        A moderator whose levels are subgroups. The default is the fit's factor, if it has just one.
        Their diamonds are those of `subgroups`, which are adjusted for any other moderators.
    shrunken : bool
        Add each trial's effect as the model estimates it, with the help of the other trials.
    prob : float
        The probability within the intervals.
    random_seed : int, optional
        For the prediction interval.
    ax : Axes, optional
        The columns of text are written beside it.

    Examples
    --------
    >>> fit = hi.fit(hi.book.beta_blockers("complete"), random_seed=1)
    >>> hi.plot_forest(fit).get_xscale()
    'log'
    """
    recipe = meta_recipe(fit, pooled=False)
    rows, share, model = _rows(fit, by, prob, random_seed), weights(fit), None
    if shrunken:
        effects = _trial_effects(recipe, fit)
        model = recipe.measure.natural(statistics(effects, prob)[2:])
    tall = 1.35 if shrunken else 1
    heights = [
        0.5 if row.kind == "space" else max(tall, 0.75 * row.name.count("\n") + 1) for row in rows
    ]
    y, total = np.cumsum(heights) - np.array(heights) / 2, sum(heights)
    own_figure, squeeze = ax is None, max(1, total / _MOST_LINES)
    panel: Any = ax or new_panels(1, 1, (_WIDTH, _LINE * total / squeeze)).item()
    span = _span(recipe, rows)
    effect_axis(panel, recipe.measure, "x", span, sides=len(recipe.arm_names) == 2)
    panel.set_ylim(total + 0.2, -0.2)
    panel.spines[["left", "top", "right"]].set_visible(False)
    _draw(panel, rows, y, span, share / squeeze**2, model)
    left, right = (_GAP, 0.0) if squeeze > 1 else _write(panel, recipe, rows, y, share, model, prob)

    every = int(np.ceil(squeeze))
    named = [i for i, row in enumerate(rows) if row.name and max(row.trial, 0) % every == 0]
    panel.set_yticks(y[named], [literal(rows[i].name) for i in named], ha="left", fontsize=_FONT)
    for i, label in zip(named, panel.get_yticklabels(), strict=True):
        label.set_fontweight("bold" if rows[i].kind in ("heading", "pooled") else "normal")
    left += _widest(panel, panel.get_yticklabels())
    panel.tick_params(axis="y", length=0, pad=left)
    if own_figure:
        inner = np.array([_WIDTH, _LINE * total / squeeze])
        corner = np.array([left / 72 + _EDGE, _BELOW])
        size = corner + inner + [max(right / 72, 0.3) + _EDGE, 2.6 * _LINE]
        panel.figure.set_layout_engine("none")
        panel.figure.set_size_inches(size)
        panel.set_position([*corner / size, *inner / size])
    return panel


def _draw(
    ax: "Axes", rows: list[_Row], y: np.ndarray, span: np.ndarray, share: np.ndarray, model: Any
) -> None:
    """Draw the trials, the ``model``'s estimates of them if given, and the summaries."""
    at = [i for i, row in enumerate(rows) if row.kind == "trial"]
    order, ends = [rows[i].trial for i in at], np.array([rows[i].ends for i in at]).T
    apart = 0 if model is None else 0.24
    _interval(ax, y[at] - apart, ends, span, color="black", linewidth=0.9, gid="own")
    areas = 4 + 70 * share[order] / max(share.max(), 1e-3)
    ax.scatter(ends[0], y[at] - apart, areas, "black", marker="s", linewidths=0, zorder=3)
    if model is not None:
        style: dict[str, Any] = {"color": colour(0), "linewidth": 0.9}
        _interval(ax, y[at] + apart, model[:, order], span, gid="shrunken", **style)
        ax.plot(model[0, order], y[at] + apart, "o", markersize=3.5, **style)
    for row, height in zip(rows, y, strict=True):
        if row.kind == "new":
            style = {"color": colour(1), "linewidth": 2.5, "gid": "new"}
            _interval(ax, np.array([height]), row.ends[:, None], span, **style)
        elif row.kind in ("subgroup", "pooled"):
            face = colour(1) if row.kind == "pooled" else "white"
            corners = row.ends[[1, 0, 2, 0]], height + np.array([0, -0.36, 0, 0.36])
            ax.fill(*corners, facecolor=face, edgecolor=colour(1), gid=row.kind, zorder=3)


def _write(
    ax: "Axes",
    recipe: MetaAnalysis,
    rows: list[_Row],
    y: np.ndarray,
    share: np.ndarray,
    model: Any,
    prob: float,
) -> tuple[float, float]:
    """Write the columns of numbers, and return the points that they take on each side."""
    top, digits, source = -1.3, _digits(recipe, rows), recipe.trials.source
    trials = {height: row.trial for row, height in zip(rows, y, strict=True) if row.kind == "trial"}
    bold = {top, *(height for row, height in zip(rows, y, strict=True) if row.kind == "pooled")}
    left = right = float(_GAP)
    if not isinstance(source, Estimates):
        holds = {"risks": "events/n", "rates": "events/time", "means": "mean (SD), n"}
        for arm, name in reversed(list(enumerate(recipe.arm_names))):
            cells, title = source.cells(arm), f"{name}\n{holds[recipe.measure.arms]}"
            title = "Events/n" if name == "events" else title[0].upper() + title[1:]
            texts = {top: title} | {height: cells[i] for height, i in trials.items()}
            left += _GAP + _column(ax, texts, bold, -left)

    level = f"({100 * prob:g}% interval)"
    shown = {h: row.ends for row, h in zip(rows, y, strict=True) if row.ends is not None}
    numbers = {height: _numbers(ends, digits, recipe.measure) for height, ends in shown.items()}
    columns = [{top: f"{recipe.measure.label.capitalize()}\n{level}"} | numbers]
    if recipe.pooling != "none" and not recipe.clusters:
        columns.append({top: "Weight"} | {h: f"{share[i]:.1%}" for h, i in trials.items()})
    for texts in columns:
        right += _GAP + _column(ax, texts, bold, right)
    if model is not None:
        numbers = {
            height: _numbers(model[:, i], digits, recipe.measure) for height, i in trials.items()
        }
        right += _GAP + _column(ax, {top: f"Shrunken\n{level}"} | numbers, bold, right)
        for note in ax.texts[-len(numbers) - 1 :]:
            note.set_color(colour(0))
    return left, right - _GAP
