"""A table's rows in order of person and time, and the runs into which they merge."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from ..censoring import Lifetimes
from ..workflow.errors import check_choice
from ..workflow.inputs import Table
from ..workflow.modelling import Subjects

CLOCKS = ("forward", "reset")
_ROUNDING = 1e-9  # relative; times this close are one time, reached by different arithmetic


def changes(*columns: np.ndarray) -> np.ndarray:
    """Whether each row is the first, or differs from the one before in any column."""
    differs = np.zeros(len(columns[0]), bool)
    differs[0] = True
    for column in columns:
        differs[1:] |= column[1:] != column[:-1]
    return differs


@dataclass(frozen=True)
class Pieces:
    """Periods at risk. Where rows have no ``id``, each is a person's whole history.

    Attributes
    ----------
    rows, last_rows : ndarray
        The positions in the table of each piece's first row, and of its last.
    person : ndarray
        Each piece's subject, in rising order.
    spell : ndarray
        Numbers the runs of one clock. A person has one, unless the clock is reset.
    times, calendar : Lifetimes
        On the spell's clock, and on the table's.
    """

    rows: np.ndarray
    last_rows: np.ndarray
    person: np.ndarray
    spell: np.ndarray
    times: Lifetimes
    calendar: Lifetimes

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, some: np.ndarray) -> Self:
        """Some of the pieces."""
        arrays = (a[some] for a in (self.rows, self.last_rows, self.person, self.spell))
        times = self.times.take(some)
        calendar = times if self.calendar is self.times else self.calendar.take(some)
        return type(self)(*arrays, times, calendar)  # type: ignore[call-arg]

    def weighted(self, weights: np.ndarray) -> Self:
        """The same pieces, standing for other numbers of observations."""
        times, calendar = (each._replace(weights=weights) for each in (self.times, self.calendar))
        return replace(self, times=times, calendar=calendar)

    def of_rows(self, rows: np.ndarray) -> Self:
        """The pieces that begin with some of the table's rows."""
        return self.take(np.isin(self.rows, rows, kind="table"))

    @property
    def resumes(self) -> np.ndarray:
        """Whether each piece carries on from the last, with no event or gap between."""
        times = self.times
        abuts = np.r_[False, ~times.failed[:-1] & (times.entry[1:] == times.lower[:-1])]
        return abuts & ~changes(self.spell)

    @property
    def earlier_events(self) -> np.ndarray:
        """The events that each piece's person has had before it."""
        before = np.cumsum(self.times.failed) - self.times.failed
        return before - np.maximum.accumulate(before * changes(self.person))

    def merged(self, columns: Sequence[pd.Series] = ()) -> Self:
        """Join each piece to the last, unless one of the table's ``columns`` changes there."""
        begins = ~self.resumes
        if begins.all():
            return self
        if len(columns):
            begins |= changes(*(pd.factorize(column)[0][self.rows] for column in columns))
        first = np.flatnonzero(begins)
        ends = self.take(np.r_[first[1:], len(self)] - 1)
        times = ends.times._replace(entry=self.times.entry[first])
        calendar = ends.calendar._replace(entry=self.calendar.entry[first])
        return replace(ends, rows=self.rows[first], times=times, calendar=calendar)

    def first(self) -> Self:
        """Each person's time from entry to the first event, gap or end of follow-up."""
        whole = self.merged()
        return whole if len(whole) == whole.person[-1] + 1 else whole.take(changes(whole.person))

    def outcome(self, kinds: np.ndarray | None = None) -> dict[str, np.ndarray]:
        """What was observed of each person, whatever the clock and however the rows are split.

        ``kinds`` numbers each of the table's rows by its kind of event.
        """
        whole = self.merged()
        first = whole.first()
        observed = {"lower": first.times.lower, "upper": first.times.upper}
        if first.times.entry.any():
            observed["entry"] = first.times.entry
        if kinds is not None:
            observed["state"] = kinds[first.last_rows]
        if len(whole) > len(first):
            at_risk = whole.times.last_seen - whole.times.entry
            events = whole.times.failed * (1 if kinds is None else kinds[whole.last_rows])
            later = {"events": events, "exposure": at_risk * (1 + whole.earlier_events)}
            observed |= {name: np.bincount(whole.person, v) for name, v in later.items()}
        return observed


def read_rows(
    table: Table,
    options: Mapping[str, Any],
    times: Lifetimes,
    subjects: Subjects | None = None,
    weights: np.ndarray | None = None,
) -> tuple[Subjects, Pieces]:
    """Order the rows, whose ``times`` have been checked one by one, and check them together.

    A table other than the fitted one may lack the columns of people and of weights.
    """
    person, weight = (c if c in table else None for c in map(options.get, ("id", "weights")))
    subjects = subjects or Subjects.read(table, person)
    if weights is None:
        weights = np.ones(len(table)) if weight is None else table.non_negative(weight)
    return subjects, _pieces(table, subjects, times._replace(weights=1.0 * weights), options)


def _pieces(
    table: Table, subjects: Subjects, times: Lifetimes, options: Mapping[str, Any]
) -> Pieces:
    clock = options.get("clock")
    if clock is not None:
        check_choice("clock", clock, CLOCKS)
    if subjects.column is None:
        return Pieces(*[subjects.codes] * 4, times, times)  # type: ignore[call-arg, arg-type]
    if options["entry"] is None:
        return _gap_times(subjects, times, clock)
    rows = np.lexsort((times.last_seen, times.entry, subjects.codes))
    person, times = subjects.codes[rows], times.take(rows)
    later, previous = ~changes(person), np.r_[0, times.last_seen[:-1]]
    entry = np.where(later & np.isclose(times.entry, previous, _ROUNDING, 0), previous, times.entry)
    alike = ~changes(person, times.entry, times.last_seen)
    if alike.sum() > len(rows) / 4:
        subjects.refuse(
            person[alike],
            "several rows cover the same time, as when each possible transition has a row",
            "Keep one row for each stay: the one whose event happened, if any did. Its event is "
            "the state entered.",
        )
    subjects.refuse(
        person[later & (entry < previous)],
        f'rows overlap: one has a "{options["entry"]}" before another has ended',
        "Each row must begin where the last ended, or later. Remove repeated rows, or correct the "
        "times.",
    )
    subjects.refuse(
        person[later & np.r_[False, times.bracketed[:-1]]],
        "rows follow an event whose time is only known to lie in an interval",
        "Only a person's last row may have such an event.",
    )
    calendar = times._replace(entry=entry, lower=np.maximum(times.lower, entry))
    if clock != "reset":
        return Pieces(rows, rows, person, person, calendar, calendar)
    if options.get("origin") is not None:  # A transition's clock begins on entering its state.
        origin = table.numbers(options["origin"])[rows]
    else:
        origin = latest(previous * later, ~later | np.r_[False, times.failed[:-1]])
    since = (np.maximum(bound - origin, 0) for bound in calendar[:3])
    spell = np.cumsum(changes(person, origin)) - 1
    return Pieces(rows, rows, person, spell, Lifetimes(*since, times.weights), calendar)  # type: ignore[call-arg]


def latest(values: np.ndarray, marked: np.ndarray) -> np.ndarray:
    """For each row, the value in the last row up to it that is marked."""
    return values[np.maximum.accumulate(np.arange(len(values)) * marked)]


def _gap_times(subjects: Subjects, times: Lifetimes, clock: str | None) -> Pieces:
    """Rows that have no start: each is timed from the person's last event."""
    rows = np.argsort(subjects.codes, kind="stable")
    person, times = subjects.codes[rows], times.take(rows)
    if clock == "forward":
        subjects.refuse(
            person[~changes(person)],
            "there are several rows, and nothing says when each begins",
            "Pass entry=, the column of their starts.",
        )
    end = pd.Series(times.last_seen).groupby(person).cumsum().to_numpy()
    origin = np.where(changes(person), 0, np.r_[0, end[:-1]])
    calendar = Lifetimes(times.lower + origin, times.upper + origin, origin, times.weights)
    return Pieces(rows, rows, person, np.arange(len(rows)), times, calendar)
