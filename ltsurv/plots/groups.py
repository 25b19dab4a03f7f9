"""What the plots over time share: which curves to draw, and how to draw the data beside them."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..censoring import Lifetimes
from ..checks.estimators import estimate, groups_of
from ..checks.samples import along
from ..histories import Pieces, changes
from ..predictions.cohort import Cohort, numbers, survival_recipe
from ..predictions.curves import curve
from ..predictions.paths import read_paths
from ..predictions.tiles import Quantity, coarsen, predict
from ..workflow import Fit
from ..workflow.ensembles import Average, Several, members, over_fits
from ..workflow.inputs import Table
from ..workflow.results import MOST_CURVES, canvas, literal, new_panels, shared_legend

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_READ, MOST_STEPS = 20_000, 2000
_MOST_AVERAGED, _MOST_FOLLOWED, _MOST_PERIODS = 120, 3000, 20
DASHES = ("-", "--", "-.", ":", (0, (9, 2)), (0, (5, 1, 1, 1, 1, 1)))

By = str | list[str] | None


class Group(NamedTuple):
    """The rows behind one curve, and their time at risk if they are fitted rows."""

    label: str
    rows: np.ndarray
    pieces: Pieces | None

    @property
    def sample(self) -> Lifetimes | None:
        """Their outcomes."""
        return None if self.pieces is None else self.pieces.times


def named(fits: Several) -> dict[str, Fit | Average]:
    """One fit or several, by name."""
    found = {str(k): v for k, v in fits.items()} if isinstance(fits, Mapping) else {"": fits}
    if not found:
        raise ValueError("There is no fit to plot. Pass a fit, or a dict of fits by name.")
    for fit in members(fits):
        survival_recipe(fit)
    return found


def described(rows: pd.DataFrame) -> str:
    """The values in a table's first row, as text for a label."""
    pairs = ((name, column.iloc[0]) for name, column in rows.items())
    return ", ".join(f"{k} = {v:.4g}" if isinstance(v, float) else f"{k} = {v}" for k, v in pairs)


def _title(by: By, label: Any) -> str:
    pairs = zip(by, label, strict=True) if isinstance(by, list) else [(by, label)]
    return "" if by is None else ", ".join(f"{name} = {value}" for name, value in pairs)


def labelled_rows(fit: Fit, new: Any, by: By) -> list[tuple[str, np.ndarray]]:
    """The rows of each value of ``by``, or else each new row or path, or else all fitted rows."""
    table = fit.recipe.table if new is None else Table(new)
    labels = None
    if new is not None and by is None:
        paths = read_paths(table.frame, fit.recipe, past_events=True)
        labels, count = paths.labels, len(paths.labels)
    else:
        columns = [] if by is None else by if isinstance(by, list) else [by]
        count = (
            len(pd.concat(map(table.column, columns), axis=1).drop_duplicates()) if columns else 1
        )
    if count > MOST_CURVES:
        raise ValueError(
            f"That makes {count:,} curves, and a plot takes {MOST_CURVES}. Pass fewer rows, or "
            "by= a column with few values (pd.qcut makes one from numbers)."
        )
    if labels is None:
        groups = groups_of(table, by).items()
        return [(_title(by, label), rows) for label, rows in groups]
    if count == len(table):
        return [(str(label), np.array([i])) for i, label in enumerate(labels)]
    people = groups_of(table, fit.recipe.options["id"])
    return [(str(label), people[label]) for label in labels]


def split(fit: Fit, new: Any, by: By) -> list[Group]:
    """The groups of `labelled_rows`, each with its time to a first event."""
    recipe, groups = survival_recipe(fit), []
    for label, rows in labelled_rows(fit, new, by):
        if new is not None:
            groups.append(Group(label, rows, None))
        elif len(pieces := recipe.until_first_event(rows)):
            groups.append(Group(label, pieces.rows[changes(pieces.person)], pieces))
    return groups


def time_grid(times: ArrayLike | None, start: float, end: float, cells: int) -> np.ndarray:
    """The times of a plot. Curves bend most at the start."""
    at = numbers("times", end if times is None else times)
    return np.sort(at) if at.ndim else start + (at - start) * np.linspace(0, 1, cells + 1) ** 1.5


def group_curve(
    name: str, fit: Fit | Average, new: Any, group: Group, times: np.ndarray, **options: Any
) -> np.ndarray:
    """Draws (draw, time) of a curve standardised over a group, to the precision of a picture."""
    if isinstance(fit, Average):

        def of_member(fit: Fit, **options: Any) -> Any:
            return fit.label(group_curve(name, fit, new, group, times, **options), time=times)

        return over_fits(of_member)(fit, **options).values.reshape(-1, len(times))
    recipe, rows = survival_recipe(fit), group.rows
    if group.pieces is not None and recipe.changing:
        return _among_those_at_risk(name, fit, group.pieces, times, **options)
    if len(rows) > MOST_READ and (group.sample is None or np.ptp(group.sample.weights) == 0):
        rows = np.sort(np.random.default_rng(0).choice(rows, MOST_READ, replace=False))
    frame = recipe.table.frame if new is None else Table(new).frame
    people = Cohort(fit, frame.iloc[rows], standardize=True, random_seed=0, **options)
    at = times[:: -(-len(times) // 6)].reshape(1, -1, 1)
    coarsen(people, _MOST_AVERAGED, Quantity(lambda m, *_: np.exp(m.log_sf(at)), at.size))
    return curve(name, people, times).values.reshape(-1, len(times))


def _among_those_at_risk(
    name: str, fit: Fit, pieces: Pieces, times: np.ndarray, given: float, **options: Any
) -> np.ndarray:
    """The curve of the mean hazard of those at risk. Later covariates are unknown, so it ends."""
    pieces = pieces.take(pieces.times.weights > 0)
    if len(pieces) > _MOST_FOLLOWED:
        chosen = np.random.default_rng(0).choice(len(pieces), _MOST_FOLLOWED, replace=False)
        pieces = pieces.take(np.sort(chosen))
    edges, sample = np.union1d(given, times[times > given]), pieces.times
    within = np.clip(edges, sample.entry[:, None], sample.typical[:, None])
    people = along(fit, pieces, standardize=True, random_seed=0, **options)

    def spent(mixture: Any, rows: slice) -> np.ndarray:
        return -np.diff(mixture.log_sf(within[rows, :, None]), axis=1)

    mean = predict(people, Quantity(spent, len(edges) - 1, additive=True))[:, 0]
    exposure = np.average(np.diff(within, axis=1), axis=0, weights=sample.weights)
    rates = np.where(edges[:-1] < sample.last_seen.max(), mean / exposure.clip(1e-300), np.nan)
    place = np.searchsorted(edges, times).clip(max=len(edges) - 1)
    if name == "hazard":
        return rates[:, np.maximum(place - 1, 0)]
    return np.exp(-np.c_[np.zeros(len(rates)), np.cumsum(rates * np.diff(edges), axis=1)])[:, place]


def first_entry(group: Group) -> float:
    """The time from which the data say anything, and on which their estimate is conditional."""
    return float(group.sample.entry.min()) if group.sample else 0.0


def time_label(fit: Fit) -> str:
    """The name of the column of times, unless that only holds where rows stop."""
    column = fit.recipe.options["time"]
    named = isinstance(column, str) and fit.recipe.options.get("id") is None
    return literal(column if named else "time")


def estimator_name(sample: Lifetimes) -> str:
    """What the nonparametric estimate is called for these data."""
    return "Turnbull" if sample.bracketed.any() else "Kaplan–Meier"


def drops(sample: Lifetimes, start: float = 0.0) -> tuple[np.ndarray, np.ndarray]:
    """When the estimate given survival to ``start`` drops, and to what. Few enough to draw."""
    steps = estimate(sample, rough=True)
    alive = steps.at(start)
    kept = np.flatnonzero((steps.events > 1e-3) & (steps.time > start) & (alive > 0))
    kept = kept[np.linspace(0, len(kept) - 1, min(len(kept), MOST_STEPS)).round().astype(int)]
    return steps.time[kept], steps.survival[kept] / alive


def draw_rates(ax: "Axes", sample: Lifetimes, start: float, colour: str, linestyle: Any) -> None:
    """Draw the data's own hazard, as steps over periods that have about as many events each."""
    steps = estimate(sample, rough=True)
    time, events = (a[steps.time > start] for a in (steps.time, steps.events))
    if not events.sum() > 0:
        return
    count = int(np.clip(np.sqrt(events.sum() / 3), 1, _MOST_PERIODS))
    places = np.searchsorted(np.cumsum(events), np.arange(1, count) / count * events.sum())
    last = time[-1] if sample.bracketed.any() else sample.last_seen.max()
    edges = np.unique(np.r_[max(start, sample.entry.min()), time[places], last])
    with np.errstate(all="ignore"):
        if sample.bracketed.any():
            rates = -np.diff(np.log(steps.at(edges))) / np.diff(edges)
        else:
            spent = [sample.weights @ (edge.clip(sample.entry, sample.lower)) for edge in edges]
            rates = np.bincount(np.searchsorted(edges, time) - 1, events, len(edges) - 1)
            rates = rates / np.diff(spent)
    line = {"color": colour, "linestyle": linestyle, "linewidth": 1, "zorder": 3}
    ax.step(edges, np.r_[rates, rates[-1]], where="post", **line)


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


def in_panels[T](
    draw: Callable[["Axes", T], None], items: Sequence[T], ax: "Axes | None", shared: bool = False
) -> Any:
    """Draw one item and return its axes, or several in panels and return an array of those."""
    if len(items) == 1:
        with canvas(ax) as ax:
            draw(ax, items[0])
        return ax
    if ax is not None:
        raise ValueError(f"This needs {len(items)} panels. Leave ax= out, or plot one at a time.")
    across = 2 if len(items) == 4 else min(len(items), 3)
    down = -(-len(items) // across)
    panels = new_panels(down, across, (3.8 * across, 3.4 * down), sharey=shared)
    for panel, item in zip(panels.flat, items, strict=False):
        draw(panel, item)
    for panel in panels.flat[len(items) :]:
        panel.set_visible(False)
    shared_legend(panels)
    return panels.ravel()[: len(items)]
