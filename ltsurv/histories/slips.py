"""Refuse histories that could be fitted, but are probably not what the table means."""

from typing import Any

import numpy as np
import pandas as pd

from ..censoring import Lifetimes
from ..workflow.errors import DataError, listing
from ..workflow.inputs import Table
from ..workflow.modelling import Subjects
from .pieces import Pieces, changes

_CHANCE = 1e-5  # below which a pattern is no coincidence
_FEW = 5  # late entries, of which all may coincide with exits
_SPARE = 1.25  # exits for each entry at the same time, up to which the exits look like cuts
_MOST_EVENTS = 0.5  # the share of events at which a column changes, if they set it
_RECURRING = 0.25  # the least share of recurrent events that follow-up goes on after


def refuse_chained(table: Table, times: Lifetimes, entry: Any) -> None:
    """Without ``id=`` each row is a person. Refuse rows that are pieces of one history."""
    late = times.entry > times.entry.min()
    follows = late & np.isin(times.entry, times.last_seen)
    if not follows.any():
        return
    advice = (
        "Scores, standardised predictions and checks would count each row as a person. Pass id=, "
        "the column that says whose each row is. If each row is another person, number them and "
        "pass that."
    )
    for name, column in table.frame.items():
        if (people := _chained_by(column, times)) and name != entry:
            raise DataError(
                f'Rows that share a "{name}" begin where another ends, as for {people}. {advice}'
            )
    if _next_to_each_other(times, late) or _cut_at_entries(times, late):
        table.refuse(entry, follows, "begins where another row ends", advice)


def _chained_by(column: pd.Series, times: Lifetimes) -> str:
    """Some of a column's labels, if the rows of each follow one another in time."""
    if column.dtype == object:
        column = column.astype(str)
    codes, labels = pd.factorize(column, use_na_sentinel=False)
    if not (times.entry == times.entry.min()).sum() <= len(labels) < len(codes):
        return ""
    order = np.lexsort((times.entry, codes))
    later = np.flatnonzero(~changes(codes[order]))
    wait = times.entry[order[later]] - times.last_seen[order[later - 1]]
    # Any column of nearly distinct values may have one such pair by chance.
    enough = len(later) >= min(_FEW, len(codes) / 10)
    if not enough or (wait < 0).any() or (wait == 0).mean() < 0.5:
        return ""
    return listing(labels[np.unique(codes[order[later[wait == 0]]])].tolist(), 5)


def _next_to_each_other(times: Lifetimes, late: np.ndarray) -> bool:
    """Whether rows begin where the row above ends, far more often than by chance."""
    from scipy.special import pdtrc

    found = (late[1:] & (times.entry[1:] == times.last_seen[:-1])).sum()
    entries, exits = _tallies(times, late)
    return found >= late.sum() / 4 and pdtrc(found - 1, entries @ exits / len(late)) < _CHANCE


def _cut_at_entries(times: Lifetimes, late: np.ndarray) -> bool:
    """Whether each late entry has an exit of its own, and few other rows end at those times."""
    entries, exits = _tallies(times, late)
    paired = (entries <= exits).all() and exits.sum() <= _SPARE * entries.sum()
    return bool(paired and entries.sum() >= _FEW)


def _tallies(times: Lifetimes, late: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The entries, and the exits, at each time at which a row enters late."""
    values, entries = np.unique(times.entry[late], return_counts=True)
    exits = np.sort(times.last_seen)
    return entries, np.searchsorted(exits, values, "right") - np.searchsorted(exits, values)


def refuse_rows_after_events(subjects: Subjects, pieces: Pieces, recurrent: bool | None) -> None:
    """Rows after an event are further time at risk only if events clearly recur."""
    failed, person = pieces.times.failed, pieces.person
    followed = failed & np.r_[~changes(person)[1:], False]
    if recurrent or not followed.any():
        return
    remedy = "If events can recur, pass recurrent=True."
    if recurrent is False or followed.sum() < _RECURRING * failed.sum():
        subjects.refuse(person[followed], "rows follow the event", f"Remove those rows. {remedy}")
    if not failed.all() and not np.isin(person[failed], person[~failed]).any():
        subjects.refuse(
            person[followed],
            "every row is an event, as if the person's outcome had been copied to each",
            f"Mark only the row that ends in the event. {remedy}",
        )


def refuse_stop_times(subjects: Subjects, pieces: Pieces, time: Any) -> None:
    """Rows with no start are gap times. Refuse times that only ever rise, as a calendar's do."""
    from scipy.special import gammaln

    later, seen = ~changes(pieces.person), pieces.times.last_seen
    rising = (seen[1:] > seen[:-1])[later[1:]].all()
    by_chance = np.exp(-gammaln(1 + np.bincount(pieces.person)).sum())
    if rising and by_chance < 0.05:
        subjects.refuse(
            pieces.person[later],
            f'"{time}" rises from row to row, and nothing says when each row begins',
            "Pass entry=, the column of their starts. If each is the time since the last event, "
            'pass clock="reset".',
        )


def set_by_events(table: Table, pieces: Pieces, names: list[Any], options: Any) -> list[Any]:
    """The columns, such as a count of events so far, that events change and nothing else does."""
    later = ~changes(pieces.person)
    after, found = later & np.r_[False, pieces.times.failed[:-1]], []
    for name in names if after.any() else ():
        changed = changes(pd.factorize(table.column(name))[0][pieces.rows]) & later
        only_then = changed[after].mean() > _MOST_EVENTS and not changed[~after].any()
        if only_then or name == options["entry"]:
            found.append(name)
    return found
