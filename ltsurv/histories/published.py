"""Rebuild patients' rows from a published Kaplan-Meier curve (Guyot and others, 2012)."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..workflow import limits
from ..workflow.errors import DataError, DataWarning, listing, warn
from ..workflow.inputs import Table

_JITTER = 0.02  # the rise in a curve that reading it from a picture can explain
_APART = 0.05  # the most by which the rows' own curve may miss it
_ONE_UNIT = "Are both tables for one arm, and in one unit of time?"
_PERCENT = 1.5  # survival above which the curve is in percent


class _Stretch(NamedTuple):
    """The events at each point of a curve, the times of censoring, and the state at the end."""

    events: np.ndarray
    censored: np.ndarray
    left: int
    survival: float


def _follow(
    time: np.ndarray, curve: np.ndarray, span: Any, count: int, at_risk: int, survival: float
) -> _Stretch:
    """Choose events that keep to the curve, with ``count`` censored over a span."""
    # Follow-up ends at an even rate, but only the living can be censored.
    edges = np.r_[span[0], time, span[1]]
    alive = np.r_[0, np.cumsum(np.diff(edges) * np.r_[survival, curve])]
    censored = np.interp(alive[-1] * np.arange(1, count + 1) / (count + 1), alive, edges)
    gone, events, dead = np.searchsorted(censored, time), np.zeros(len(time), int), 0
    for i, level in enumerate(curve):
        if (present := at_risk - gone[i] - dead) > 0 and survival > 0:
            events[i] = max(0, round(present * (1 - level / survival)))
            survival *= 1 - events[i] / present
            dead += events[i]
    return _Stretch(events, censored, at_risk - dead - count, survival)


def _least(enough: Any, most: int) -> int:
    """The least count up to ``most`` that is enough, by bisection."""
    low, high = 0, most
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if enough(middle) else (middle + 1, high)
    return low


def _one_curve(
    time: np.ndarray, curve: np.ndarray, marks: np.ndarray, counts: np.ndarray, total: Any
) -> tuple[np.ndarray, np.ndarray]:
    """The times of the events, and those of the censored."""
    end, at_risk, survival = max(time[-1], marks[counts > 0][-1]), int(counts[0]), 1.0
    # A last number of 0 says that nobody is left, and not that anyone lasted until then.
    kept = 1 + np.count_nonzero(counts)
    marks, counts = np.minimum(marks[:kept], np.nextafter(end, np.inf)), counts[:kept]
    events: list[np.ndarray] = []
    censored: list[np.ndarray] = []
    for j, span in enumerate(zip(marks, [*marks[1:], end], strict=True)):
        last = j + 1 == len(marks)
        inside = (time >= span[0]) & ((time < span[1]) | last)

        def follow(count: int) -> _Stretch:
            return _follow(time[inside], curve[inside], span, count, at_risk, survival)  # noqa: B023

        if not last:
            count = _least(lambda c: follow(c).left <= counts[j + 1], at_risk)  # noqa: B023
        elif total is not None:
            wanted = total - sum(len(each) for each in events)
            count = _least(lambda c: follow(c).events.sum() <= wanted, at_risk)  # noqa: B023
        else:
            # Those who are left are censored as fast, for their number, as in the period before.
            before = (
                len(censored[-1]) / max(counts[j - 1], 1) / (marks[j] - marks[j - 1]) if j else 0
            )
            count = round(at_risk * min(1, before * (span[1] - span[0])))
        found = follow(count)
        events.append(np.repeat(time[inside], found.events))
        censored.append(found.censored[: count + min(found.left, 0)])
        at_risk, survival = max(found.left, 0), found.survival
        if inside.any() and abs(survival - curve[inside][-1]) > _APART + 2 / max(counts[j], 1):
            raise DataError(f"No rows give both this curve and these numbers at risk. {_ONE_UNIT}")
        if not last and counts[j + 1] - at_risk > max(3, 0.05 * counts[j]):
            warn(
                f"The curve falls too far to leave {counts[j + 1]:,} at risk at time {span[1]:g}, "
                f"and leaves {at_risk:,}. {_ONE_UNIT}",
                DataWarning,
            )
    return np.concatenate(events), np.concatenate([*censored, np.full(at_risk, end)])


def _read(curve: Table, risk: Table, time: str, survival: str, at_risk: str) -> list[np.ndarray]:
    times, levels = curve.numbers(time), curve.numbers(survival)
    curve.refuse(time, times < -_JITTER * times.max(), "is negative", "Correct those rows.")
    levels = levels / 100 if levels.max() > _PERCENT else levels
    curve.refuse(survival, abs(levels - 0.5) > 0.5 + _JITTER, "is not a share", "Correct it.")
    order = np.lexsort((-levels, times))
    lowest = np.minimum.accumulate(levels[order].clip(0, 1))
    curve.refuse(
        survival,
        (levels[order] > lowest + _JITTER)[np.argsort(order)],
        "rises over time",
        "Pass by= for several arms. If it is the share who have failed, take it from 1.",
    )
    marks, counts = risk.non_negative(time), risk.counts(at_risk)
    risk.refuse(time, pd.Series(marks).duplicated().to_numpy(), "is repeated", "Pass by=.")
    place = np.argsort(marks)
    if marks[place[0]]:
        raise DataError("The numbers at risk must begin at time 0. Add the size of the arm.")
    rises = np.r_[False, np.diff(counts[place]) > 0][np.argsort(place)]
    risk.refuse(at_risk, rises, "rises over time", "Correct those rows.")
    limits.ROWS.check(counts.max(), "The result would have", "Are these numbers of people?")
    later = times[order] > 0
    if not later.any():
        raise DataError("The curve has no point after time 0.")
    if not counts[place[0]]:
        raise DataError("Nobody is at risk at time 0. Add the size of the arm.")
    if (marks[counts > 0] > 1.5 * times.max()).sum() > len(marks) / 3:
        raise DataError(
            f"The curve ends at {times.max():g}, long before its numbers do. {_ONE_UNIT}"
        )
    if len(marks) > 2 and marks.max() < times.max() / 5:
        raise DataError(
            f"The numbers end at {marks.max():g}, long before the curve does. {_ONE_UNIT}"
        )
    return [times[order][later], lowest[later], marks[place], counts[place]]


def reconstruct(
    curve: Any,
    numbers: Any,
    *,
    by: str | None = None,
    events: int | Mapping[Any, int] | None = None,
    time: str = "time",
    survival: str = "survival",
    at_risk: str = "at_risk",
) -> pd.DataFrame:
    """Rebuild a row for each patient from a published Kaplan-Meier curve, by Guyot's method.

    Between two numbers at risk, censoring is spread evenly over the living. Its amount and the
    events are chosen to match both the curve and the next number.

    Parameters
    ----------
    curve : DataFrame
        Points read from the curve, in any order: at least the foot of each step, and its end.
        Survival is a share or a percentage. A rise of up to 0.02 is taken for an error of reading.
    numbers : DataFrame
        The numbers at risk, from time 0. With that one alone and no ``events``, nobody is censored
        before the end, and the rows hold more information than the study did.
    by : str, optional
        The column of both tables that names the arm.
    events : int or dict, optional
        The reported number of events, in each arm. It sets the censoring after the last number.
    time, survival, at_risk : str
        The names of the columns.

    Returns
    -------
    DataFrame
        ``by`` if given, ``time`` and ``event``, for `regression`.

    Examples
    --------
    >>> curve = {"time": [2, 5, 9], "survival": [0.9, 0.6, 0.6]}
    >>> rows = lt.reconstruct(curve, {"time": [0, 4], "at_risk": [10, 6]})
    >>> len(rows), int(rows["event"].sum())
    (10, 3)
    """
    curve, numbers, parts = Table(curve, kept=True), Table(numbers, kept=True), []
    arms = [None] if by is None else curve.labels(by).categories.tolist()
    own, theirs = (
        np.zeros(len(table), int) if by is None else table.codes(by, arms)
        for table in (curve, numbers)
    )
    if missing := [arm for i, arm in enumerate(arms) if i not in theirs]:
        raise DataError(f"There are no numbers at risk for {listing(missing)}. Add them.")
    totals: Any = (
        {None: events} if by is None else dict.fromkeys(arms) if events is None else events
    )
    if not isinstance(totals, Mapping) or set(totals) != set(arms):
        raise ValueError(f"events= needs a dict with a number for each of {listing(arms)}.")
    for i, arm in enumerate(arms):
        tables = Table(curve.frame[own == i]), Table(numbers.frame[theirs == i])
        died, censored = _one_curve(*_read(*tables, time, survival, at_risk), totals[arm])  # type: ignore[call-arg]
        if totals[arm] is not None and abs(len(died) - totals[arm]) > max(3, 0.05 * len(died)):
            warn(f"The curve gives {len(died):,} events, and not {totals[arm]:,}.", DataWarning)
        own_rows = {
            time: np.r_[died, censored],
            "event": np.repeat([1, 0], [len(died), len(censored)]),
        }
        parts.append(
            pd.DataFrame(own_rows if by is None else {by: arm} | own_rows).sort_values(time)
        )
    rows = pd.concat(parts, ignore_index=True)
    return rows if by is None else rows.astype({by: curve.column(by).dtype})
