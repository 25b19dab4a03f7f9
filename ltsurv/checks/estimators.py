"""Estimates of survival that assume no family: Kaplan and Meier's, and Turnbull's."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..censoring import Lifetimes
from ..predictions.cohort import survival_recipe
from ..recipe import SurvivalRecipe
from ..workflow import Fit
from ..workflow.errors import ReliabilityWarning, check_choice, listing, warn
from ..workflow.inputs import Table
from .ranking import normal_reach

_COLUMNS = ("time", "event", "event_value", "censored", "entry", "id", "recurrent", "weights")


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
    """The positions of the rows that have each label, or of all rows under the key None.

    A list of columns gives tuples of labels.
    """
    if by is None:
        return {None: np.arange(len(table))}
    if isinstance(by, list):
        found: dict[Any, np.ndarray] = {(): np.arange(len(table))}
        for labels in map(Table(table.frame).groups, by):
            found = {
                (*key, labels.categories[code]): rows[labels.codes[rows] == code]
                for key, rows in found.items()
                for code in np.unique(labels.codes[rows])
            }
        return found
    labels = Table(table.frame).groups(by)
    order = np.argsort(labels.codes, kind="stable")
    parts = np.split(order, np.cumsum(np.bincount(labels.codes))[:-1])
    return dict(zip(labels.categories, parts, strict=True))


def labelled(by: Any, label: Any, columns: dict[str, Any]) -> pd.DataFrame:
    """One group's estimate, after its labels."""
    table = pd.DataFrame(columns)
    pairs = list(zip(by, label, strict=True)) if isinstance(by, list) else [(by, label)]
    for name, value in reversed(pairs) if by is not None else ():
        table.insert(0, name, pd.Series([value]).repeat(len(table)).to_numpy(), True)
    return table


def _recipe_of(data: Any, columns: dict[str, Any]) -> SurvivalRecipe:
    """That of a fit, or of a table with the ``columns`` that `regression` would take."""
    if isinstance(data, Fit):
        if columns:
            raise TypeError(f"A fit knows its columns. Leave out {listing(columns)}.")
        return survival_recipe(data)
    for name in columns:
        check_choice("column", name, _COLUMNS)
    if "time" not in columns:
        raise TypeError("Pass a fit, or a table with time= and event= as for regression.")
    options = dict.fromkeys(_COLUMNS) | {"formula": "1", "family": "exponential"}
    recipe = SurvivalRecipe(data, options | columns)
    recipe.vet()
    return recipe


def kaplan_meier(
    fit: Any, by: str | list[str] | None = None, *, prob: float = 0.95, **columns: Any
) -> pd.DataFrame:
    r"""The nonparametric estimate of survival from a table, or from the rows of a fit.

    It is :math:`\hat S(t) = \prod_{t_j \le t} (1 - d_j / n_j)`, with weights and delayed entry.
    With left- or interval-censored rows it is Turnbull's estimate: :math:`d_j` and :math:`n_j`
    are expected numbers, and each drop is placed at the right end of its interval. Where events
    recur it is for the first. If ``by`` changes in time, people count where they are at each time.

    Parameters
    ----------
    fit : Fit or DataFrame
    by : str or list of str, optional
        One column or several. Each of their values gets a curve.
    prob : float
        The probability within the interval, which is Greenwood's on the scale of
        :math:`\log(-\log S)`. Turnbull's estimate has none.
    **columns
        For a table: ``time=``, ``event=`` and the other options of `regression` that describe the
        outcome.

    Returns
    -------
    DataFrame
        ``by`` if given, then ``time``, ``at_risk``, ``events``, ``survival``, ``lower``, ``upper``.

    Examples
    --------
    >>> lt.kaplan_meier(lt.datasets.veteran(), time="time", event="status").head(2).round(3)
       time  at_risk  events  survival  lower  upper
    0   1.0    137.0     2.0     0.985  0.943  0.996
    1   2.0    135.0     1.0     0.978  0.934  0.993
    """
    recipe, parts, reach = _recipe_of(fit, columns), [], normal_reach(prob)
    for label, rows in groups_of(recipe.table, by).items():
        sample = recipe.until_first_event(rows).times
        steps = _, at_risk, events, survival, settled = estimate(sample)
        if not settled:
            warn(
                "Turnbull's estimate is still moving. Round the bounds to fewer values.",
                ReliabilityWarning,
            )
        with np.errstate(all="ignore"):
            se = np.sqrt(np.cumsum(events / (at_risk * (at_risk - events)))) / -np.log(survival)
        se = np.where(sample.bracketed.any(), np.nan, se)
        found = dict(zip(Steps._fields[:-1], steps, strict=False))
        found |= {"lower": survival ** np.exp(reach * se), "upper": survival ** np.exp(-reach * se)}
        parts.append(labelled(by, label, found))
    return pd.concat(parts, ignore_index=True)
