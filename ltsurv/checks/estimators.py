"""Estimates of survival that assume no family: Kaplan and Meier's, and Turnbull's."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..censoring import Lifetimes
from ..predictions.cohort import survival_recipe
from ..workflow import Fit
from ..workflow.errors import ReliabilityWarning, warn
from ..workflow.inputs import Table


class Steps(NamedTuple):
    """A survival curve that drops at each ``time``."""

    time: np.ndarray
    at_risk: np.ndarray
    events: np.ndarray
    survival: np.ndarray
    settled: bool = True

    def at(self, times: Any, side: Any = "right") -> np.ndarray:
        """The curve at some times, or just before them if ``side`` is "left"."""
        return np.r_[1, self.survival][np.searchsorted(self.time, times, side)]


def _support(sample: Lifetimes) -> np.ndarray:
    """The times at which the estimate can drop: the right ends of the innermost intervals."""
    exact = sample.upper[sample.failed & ~sample.bracketed]
    if not sample.bracketed.any():
        return np.unique(exact)
    ends = np.unique(np.r_[sample.upper[sample.failed], sample.entry[sample.entry > 0]])
    following = np.searchsorted(ends, sample.lower[sample.lower < sample.upper], "right")
    return np.union1d(exact, ends[following[following < len(ends)]])


def _coarsened(sample: Lifetimes, points: int) -> Lifetimes:
    """Round bounds up to a grid of quantiles. An interval within one cell becomes an event."""
    bounds = np.unique(np.r_[sample.lower, sample.upper[sample.failed]])
    if len(bounds) <= points:
        return sample
    grid = np.r_[bounds[np.linspace(0, len(bounds) - 1, points).astype(int)], np.inf]
    lower, upper = np.searchsorted(grid, sample.lower), np.searchsorted(grid, sample.upper)
    entry = np.maximum(np.minimum(np.searchsorted(grid, sample.entry), upper - 1), 0)
    kind, keys = pd.factorize((np.maximum(lower, entry) * len(grid) + upper) * len(grid) + entry)
    lower, upper, entry = np.unravel_index(keys, (len(grid),) * 3)
    counts = np.bincount(kind, sample.weights)
    return Lifetimes(grid[lower], grid[upper], np.where(entry, grid[entry], 0), counts)


def estimate(sample: Lifetimes, *, rough: bool = False) -> Steps:
    """The product-limit estimate. Events in intervals are shared out by EM, as in Turnbull's.

    ``rough`` asks for no more precision than a plot can show.
    """
    sample = sample.take(sample.weights > 0)
    if rough and sample.bracketed.any():
        sample = _coarsened(sample, 150)
    sample = sample.take(np.argsort(sample.lower))  # Sorted times are searched for faster.
    time = _support(sample)

    def cell(bounds: np.ndarray) -> np.ndarray:
        return np.searchsorted(time, bounds, "right")

    def tally(cells: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.bincount(cells, weights, len(time) + 1)[:-1]

    exact, censored = sample.take(sample.failed & ~sample.bracketed), sample.take(~sample.failed)
    known = tally(cell(exact.upper) - 1, exact.weights)
    lost = tally(cell(censored.lower), censored.weights)
    present = np.cumsum(tally(cell(sample.entry), sample.weights) - lost)

    def steps(events: np.ndarray) -> Steps:
        at_risk = present - (np.cumsum(events) - events)
        hazard = np.minimum(events / np.maximum(at_risk, 1e-12), 1)
        return Steps(time, at_risk, events, np.cumprod(1 - hazard))

    inside = sample.take(sample.bracketed)
    if not inside.weights.size:
        return steps(known)
    first, last = cell(np.maximum(inside.lower, inside.entry)), cell(inside.upper)

    def share_out(mass: np.ndarray) -> np.ndarray:
        beyond = np.concatenate([mass[::-1].cumsum()[::-1], [0]])
        pull = inside.weights / np.maximum(beyond[first] - beyond[last], 1e-300)
        return known + np.maximum(mass * np.cumsum(tally(first, pull) - tally(last, pull)), 0)

    found = steps(share_out(np.ones(len(time))))
    for _ in range(300 if rough else 20_000):
        # Late entrants may follow a risk set that died out, and need some mass left for them.
        mass = np.minimum(found.events / np.maximum(found.at_risk, 1e-12), 1 - 1e-7)
        mass[1:] *= (1 - mass[:-1]).cumprod()
        before, found = found, steps(share_out(mass))
        change = np.abs(found.survival - before.survival).max()
        if change < (2e-4 if rough else 1e-8):
            break
    return found._replace(settled=rough or change < 1e-6)


def censoring(sample: Lifetimes) -> Steps:
    """The chance of being still under observation. An event comes before a tied censoring."""
    exits = sample.last_seen
    lower = np.where(sample.failed, np.nextafter(exits, 0), exits)
    reverse = Lifetimes(lower, np.where(sample.failed, np.inf, exits), sample.entry, sample.weights)
    return estimate(reverse.take(exits > sample.entry))


def groups_of(table: Table, by: Any) -> dict[Any, np.ndarray]:
    """The positions of the rows that have each label, or of all rows under the key None."""
    if by is None:
        return {None: np.arange(len(table))}
    labels = Table(table.frame).groups(by)
    order = np.argsort(labels.codes, kind="stable")
    parts = np.split(order, np.cumsum(np.bincount(labels.codes))[:-1])
    return dict(zip(labels.categories, parts, strict=True))


def kaplan_meier(fit: Fit, by: str | None = None) -> pd.DataFrame:
    r"""The nonparametric estimate of survival from the rows of a fit.

    It is :math:`\hat S(t) = \prod_{t_j \le t} (1 - d_j / n_j)`, with weights and delayed entry.
    With left- or interval-censored rows it is Turnbull's estimate: :math:`d_j` and :math:`n_j`
    are expected numbers, and each drop is placed at the right end of its interval. Where events
    recur it is for the first. If ``by`` changes in time, people count where they are at each time.

    Parameters
    ----------
    fit : Fit
    by : str, optional
        A column. Each of its values gets a curve.

    Returns
    -------
    DataFrame
        ``by`` if given, then ``time``, ``at_risk``, ``events`` and ``survival``.

    Examples
    --------
    >>> fit = lt.fit(lt.regression(lt.datasets.veteran(), time="time", event="status"))
    >>> lt.kaplan_meier(fit).head(2).round(3)
       time  at_risk  events  survival
    0   1.0    137.0     2.0     0.985
    1   2.0    135.0     1.0     0.978
    """
    recipe, parts = survival_recipe(fit), []
    for label, rows in groups_of(recipe.table, by).items():
        columns = estimate(recipe.until_first_event(rows).times)._asdict()
        if not columns.pop("settled"):
            warn(
                "Turnbull's estimate is still moving. Round the bounds to fewer values.",
                ReliabilityWarning,
            )
        parts.append(pd.DataFrame(columns if by is None else {by: label} | columns))
    return pd.concat(parts, ignore_index=True)
