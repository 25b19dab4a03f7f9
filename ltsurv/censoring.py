"""What was observed of each lifetime, under any kind of censoring."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from .events import read_events
from .workflow import limits
from .workflow.errors import DataError
from .workflow.inputs import Table

# A hazard at exit overstates a long follow-up's, and a cohort may be healthier than its population.
_IMPLAUSIBLE = 4
_WHOLE_WEIGHTS = (
    "A weight is the number of observations that a row stands for. Sampling or propensity weights "
    "are not counts, and a posterior that took them so would have the wrong width: put what they "
    "adjust for in the formula, and use standardize= in a prediction."
)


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


def read_times(table: Table, options: Mapping[str, Any], happened: Any = None) -> Lifetimes:
    """Check the columns that give the outcome, as the options of `regression` name them.

    ``happened`` says which rows end in an event, if the caller has read that.
    """
    time, event, entry = options["time"], options["event"], options["entry"]
    coding = options.get("event_value"), options["censored"]
    if event is None and any(value is not None for value in coding):
        raise ValueError("event_value= and censored= need event=, the column that holds them.")
    if isinstance(time, tuple | list):
        if len(time) != 2 or event is not None:
            raise ValueError(
                'Give either time="t" with event=, or time=("lower", "upper") without it. Equal '
                "bounds mark an event, and an upper bound of np.inf right censoring."
            )
        time, last = time
        lower = table.non_negative(time, gap_remedy="Use 0 for a left-censored row.")
        remedy = "Use np.inf for a right-censored row."
        upper = table.non_negative(last, infinite=True, gap_remedy=remedy)
        table.refuse(time, lower > upper, f'is above "{last}"', "Are the bounds swapped?")
    else:
        last, lower = time, table.non_negative(time)
        if happened is None:
            happened = True if event is None else read_events(table, event, *coding)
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
        (start > 0) & (start == times.upper),
        f'equals the exit in "{time}", with an event,',
        "Dropping those rows would lose their events. Move the event before each a little earlier, "
        "or this one a little later, as by half a day.",
    )
    table.refuse(
        entry,
        (start > 0) & ((start >= times.last_seen) | ((start > lower) & (lower > 0))),
        f'is at or after the exit in "{time}"',
        "Entry and exit must be on one clock, with entry first. Correct or drop those rows.",
    )
    return times._replace(lower=np.maximum(lower, start), entry=start)


def read_weights(table: Table, column: Any) -> np.ndarray:
    """The number of observations that each row stands for."""
    if column is None:
        return np.ones(len(table), dtype=np.int64)
    weights = table.counts(column, _WHOLE_WEIGHTS)
    total = weights.sum(dtype=float)
    limits.OBSERVATIONS.check(total, "The weights add up to", "Are they frequencies?")
    return weights


def check_background(name: Any, hazard: np.ndarray, times: Lifetimes) -> None:
    """Refuse a background hazard that by itself implies many times the deaths that were seen."""
    implied = times.weights @ (hazard * (times.typical - times.entry))
    seen = times.weights @ times.failed
    if implied > _IMPLAUSIBLE * (seen + 3 * np.sqrt(seen) + 3):
        raise DataError(
            f'The rates in column "{name}" imply {implied:,.0f} deaths, and {seen:,.0f} were seen. '
            "They must be in the unit of the times. If they are yearly and the times are days or "
            "months, divide them by 365.25 or 12. If they are per 1,000 people, divide by that."
        )
