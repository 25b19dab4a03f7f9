"""What was observed of each lifetime, and its likelihood under any kind of censoring."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from .workflow.errors import DataError, DataWarning, listing, suggestion, warn
from .workflow.tables import Table

_EVENT_NAMES = {"event", "status", "cens", "censor", "censored", "dead", "death", "died", "failed"}


class Lifetimes(NamedTuple):
    """Each lifetime lies in (lower, upper], and is known to exceed entry.

    An event has equal bounds. Right censoring has an infinite upper bound, and left censoring a
    lower bound of zero. ``weights`` counts the lifetimes that each row stands for.
    """

    lower: np.ndarray
    upper: np.ndarray
    entry: np.ndarray
    weights: np.ndarray

    def take(self, rows: np.ndarray) -> Self:
        """Some of the rows."""
        return type(self)(*(column[rows] for column in self))

    @property
    def failed(self) -> np.ndarray:
        """Whether the event is known to have happened."""
        return np.isfinite(self.upper)

    @property
    def bracketed(self) -> np.ndarray:
        """Which rows are left- or interval-censored."""
        return self.failed & (self.lower < self.upper)

    @property
    def last_seen(self) -> np.ndarray:
        """The last finite bound on each lifetime."""
        return np.where(self.failed, self.upper, self.lower)

    @property
    def typical(self) -> np.ndarray:
        """One time to stand for each row: the middle of its bounds, or when it was censored."""
        return np.where(self.failed, (self.lower + self.upper) / 2, self.lower)

    def kinds(self) -> dict[str, np.ndarray]:
        """The rows that each term of the likelihood covers. Censoring at zero needs none."""
        return {
            "events": self.lower == self.upper,
            "right_censored": ~self.failed & (self.lower > 0),
            "left_censored": self.bracketed & (self.lower == 0),
            "interval_censored": self.bracketed & (self.lower > 0),
            "delayed_entry": self.entry > 0,
        }

    def at_risk(self, times: np.ndarray) -> np.ndarray:
        """The number who entered before each time, or at the outset, and last until it."""
        outset = np.where(self.entry == self.entry.min(), np.nextafter(self.entry, -1), self.entry)
        entered, left = (
            np.bincount(np.searchsorted(times, bounds, "right"), self.weights, len(times) + 1)
            for bounds in (outset, self.lower)
        )
        return np.cumsum(entered - left)[:-1]


def read_times(table: Table, time: Any, event: Any, event_value: Any, entry: Any) -> Lifetimes:
    """Check the columns that give the outcome."""
    if event is None and event_value is not None:
        raise ValueError("event_value= needs event=, the name of the column that holds it.")
    if isinstance(time, tuple | list):
        if len(time) != 2 or event is not None:
            raise ValueError(
                'Give either time="t" with event=, or time=("lower", "upper") without it. Equal '
                "bounds mark an event, and an upper bound of np.inf right censoring."
            )
        time, last = time
        lower = table.non_negative(time, gap_remedy="Use 0 for a left-censored row.")
        upper = table.non_negative(
            last, infinite=True, gap_remedy="Use np.inf for a right-censored row."
        )
        table.refuse(time, lower > upper, f'is above "{last}"', "Are the bounds swapped?")
    else:
        last, lower = time, table.non_negative(time)
        happened = _all_events(table) if event is None else _read_events(table, event, event_value)
        upper = np.where(happened, lower, np.inf)
    table.refuse(
        last,
        upper == 0,
        "has an event at time 0",
        'If it came within the first unit of time, give the interval (0, 1] with time=("lower", '
        '"upper"). Otherwise correct or drop those rows.',
    )
    times = Lifetimes(lower, upper, np.zeros(len(table)), np.ones(len(table)))
    if entry is None:
        return times
    start = table.non_negative(entry)
    table.refuse(
        entry,
        (start > 0) & ((start >= times.last_seen) | ((start > lower) & (lower > 0))),
        f'is at or after the exit in "{time}"',
        "Entry and exit must be on one clock, with entry first. Correct or drop those rows.",
    )
    return times._replace(lower=np.maximum(lower, start), entry=start)


def _all_events(table: Table) -> np.ndarray:
    """Without ``event=`` nothing is censored. Say so if a column suggests otherwise."""
    for name, column in table.frame.items():
        if str(name).strip().casefold() in _EVENT_NAMES and column.nunique() > 1:
            warn(
                f'Every row counts as an event, and column "{name}" is not read. If it marks '
                f'censoring, pass event="{name}". If not, drop or rename it.',
                DataWarning,
            )
    return np.ones(len(table), bool)


def _read_events(table: Table, name: Any, event_value: Any) -> np.ndarray:
    if event_value is None:
        labels = table.labels(name, confirmed=True)
        held = list(labels.categories)
        odd = np.array([isinstance(value, str) or value not in (0, 1) for value in held])
        table.refuse(
            name,
            odd[labels.codes],
            f"holds {listing(held)}, and is not 0 (censored) or 1 (event)",
            "Pass event_value= to say which value is the event.",
        )
        return np.array([value == 1 for value in held])[labels.codes]
    if np.ndim(event_value):
        raise ValueError(f"event_value= takes one value. Recode {event_value} to one first.")
    column = table.covariate(name, as_factor=False)
    happened = np.asarray(column, dtype=object) == event_value
    held = sorted(set(column), key=str)
    hint = suggestion(event_value, held)
    if not happened.any() and (len(held) > 1 or hint):
        raise DataError(
            f'Column "{name}" never holds event_value={event_value!r}: its rows hold '
            f"{listing(held)}.{hint or ' Pass the one that marks an event.'}"
        )
    return happened


def log_likelihood(kind: str, lifetime: Any, rows: Mapping[str, Any]) -> Any:
    """One term of the likelihood, for rows of one kind and their ``pm.CustomDist``.

    With a background hazard b, the all-cause hazard is b plus the family's. The population's own
    survival up to the lower bound is left out, since it holds no parameter.
    """
    if kind == "delayed_entry":
        return -pm.logccdf(lifetime, rows["entry"])
    if kind == "right_censored":
        return pm.logccdf(lifetime, rows["lower"])
    background = rows.get("background")
    if kind == "events":
        density = pm.logp(lifetime, rows["lower"])
        if background is None:
            return density
        log_sf = pm.logccdf(lifetime, rows["lower"])
        return log_sf + pt.log(background + pt.exp(density - log_sf))
    if kind == "left_censored" and background is None:
        return pm.logcdf(lifetime, rows["upper"])
    # A ratio of survivals keeps its accuracy where their difference would underflow.
    before = 0.0 if kind == "left_censored" else pm.logccdf(lifetime, rows["lower"])
    survives = pm.logccdf(lifetime, rows["upper"]) - before
    if background is not None:
        survives -= background * (rows["upper"] - rows["lower"])
    return before + pt.log1mexp(survives)
