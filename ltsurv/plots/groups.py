"""What the plots over time share: which curves to draw, and how to draw the data beside them."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..censoring import Lifetimes
from ..checks.estimators import estimate, groups_of
from ..predictions.cohort import Cohort, survival_recipe
from ..predictions.curves import curve
from ..predictions.tiles import coarsen
from ..workflow import Fit
from ..workflow.inputs import Table
from ..workflow.results import MOST_CURVES, literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_READ, _MOST_AVERAGED, _MOST_STEPS = 20_000, 120, 2000

Fits = Fit | Mapping[Any, Fit]


class Group(NamedTuple):
    """The rows behind one curve, and their outcomes if they are fitted rows."""

    label: str
    rows: np.ndarray
    sample: Lifetimes | None


def named(fits: Fits) -> dict[str, Fit]:
    """One fit or several, by name."""
    found = {str(k): v for k, v in fits.items()} if isinstance(fits, Mapping) else {"": fits}
    if not found:
        raise ValueError("There is no fit to plot. Pass a fit, or a dict of fits by name.")
    for fit in found.values():
        survival_recipe(fit)
    return found


def split(fit: Fit, new: Any, by: str | None) -> list[Group]:
    """A group for each value of ``by``, or else for each new row, or else of all fitted rows."""
    table = fit.recipe.table if new is None else Table(new)
    each_row = new is not None and by is None
    count = len(table) if each_row else 1 if by is None else table.column(by).nunique()
    if count > MOST_CURVES:
        raise ValueError(
            f"That makes {count:,} curves, and a plot takes {MOST_CURVES}. Pass fewer rows, or "
            "by= a column with few values (pd.qcut makes one from numbers)."
        )
    if each_row:
        return [Group(str(label), np.array([i]), None) for i, label in enumerate(table.index)]
    sample = survival_recipe(fit).times if new is None else None
    return [
        Group("" if by is None else f"{by} = {label}", rows, sample and sample.take(rows))
        for label, rows in groups_of(table, by).items()
    ]


def group_curve(
    name: str, fit: Fit, new: Any, group: Group, times: np.ndarray, **options: Any
) -> np.ndarray:
    """Draws (draw, time) of a curve standardised over a group, to the precision of a picture."""
    rows = group.rows
    if len(rows) > _MOST_READ and (group.sample is None or np.ptp(group.sample.weights) == 0):
        rows = np.random.default_rng(0).choice(rows, _MOST_READ, replace=False)
    frame = fit.recipe.table.frame if new is None else Table(new).frame
    people = Cohort(fit, frame.iloc[rows], standardize=True, random_seed=0, **options)
    coarsen(people, _MOST_AVERAGED, times)
    return curve(name, people, times).values.reshape(-1, len(times))


def first_entry(group: Group) -> float:
    """The time from which the data say anything, and on which their estimate is conditional."""
    return float(group.sample.entry.min()) if group.sample else 0.0


def time_label(fit: Fit) -> str:
    """The name of the column of times."""
    column = fit.recipe.options["time"]
    return literal(column if isinstance(column, str) else "time")


def estimator_name(sample: Lifetimes) -> str:
    """What the nonparametric estimate is called for these data."""
    return "Turnbull" if sample.bracketed.any() else "Kaplan–Meier"


def drops(sample: Lifetimes, start: float = 0.0) -> tuple[np.ndarray, np.ndarray]:
    """When the estimate given survival to ``start`` drops, and to what. Few enough to draw."""
    steps = estimate(sample, rough=True)
    alive = steps.at(start)
    kept = np.flatnonzero((steps.events > 1e-3) & (steps.time > start) & (alive > 0))
    kept = kept[np.linspace(0, len(kept) - 1, min(len(kept), _MOST_STEPS)).round().astype(int)]
    return steps.time[kept], steps.survival[kept] / alive


def draw_estimate(ax: "Axes", sample: Lifetimes, start: float, colour: str, linestyle: Any) -> None:
    """Draw Kaplan-Meier as steps, or Turnbull as points, since it is unknown between them."""
    time, survival = drops(sample, start)
    if sample.bracketed.any():
        fill = colour if linestyle == "-" else "white"
        ax.plot(time, survival, "o", markersize=4, color=colour, markerfacecolor=fill, zorder=3)
    else:
        survival = np.r_[1, survival]
        time = np.r_[max(start, sample.entry.min()), time, sample.last_seen.max()]
        line = {"color": colour, "linestyle": linestyle, "linewidth": 1, "zorder": 3}
        ax.step(time, np.r_[survival, survival[-1]], where="post", **line)
