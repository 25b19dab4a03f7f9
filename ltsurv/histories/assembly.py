"""Build start/stop rows from a table of people and one of dated measurements."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ..workflow.errors import DataError, DataWarning, listing, warn
from ..workflow.inputs import Table
from ..workflow.modelling import Subjects
from .pieces import changes


def start_stop(
    people: Any,
    measurements: Any,
    *,
    id: str,
    time: str,
    event: str,
    at: str,
    entry: str | None = None,
    censored: Any = 0,
    initial: Mapping[str, Any] | None = None,
) -> pd.DataFrame:
    """Cut each person's follow-up at their measurements, as R's ``tmerge`` does.

    A measurement holds from just after its time until the next, so that it never explains an event
    at or before it. A missing value leaves the last one in force.

    Parameters
    ----------
    people : DataFrame
        A row for each person, with their fixed covariates.
    measurements : DataFrame
        A row for each visit. Each column but ``id`` and ``at`` becomes a covariate.
    id : str
        The column of both tables that names the person.
    time, event : str
        The columns of ``people`` that say when follow-up ended, and how.
    at : str
        The column of the measurements' times.
    entry : str, optional
        The column of ``people`` that says when follow-up began. If the times are dates, it is
        needed, and the result counts days from it.
    censored : value
        What ``event`` holds in a row that does not end in one.
    initial : dict, optional
        Values to hold before a person's first measurement, such as ``{"transplant": 0}``. A column
        of ``people`` that has the covariate's name does the same.

    Returns
    -------
    DataFrame
        ``id``, ``start``, ``stop``, ``event`` and the covariates.

    Examples
    --------
    >>> people = {"id": [1, 2], "days": [50, 40], "died": [1, 0]}
    >>> operations = {"id": [1], "day": [12], "transplant": [1]}
    >>> lt.start_stop(people, operations, id="id", time="days", event="died", at="day",
    ...               initial={"transplant": 0})
       id  start  stop  died  transplant
    0   1    0.0  12.0     0           0
    1   1   12.0  50.0     1           1
    2   2    0.0  40.0     0           0
    """
    people, visits = Table(people, kept=True), Table(measurements, kept=True)
    subjects = Subjects.read(people, id)
    repeated = subjects.codes[people.column(id).duplicated().to_numpy()]
    subjects.refuse(repeated, "the table of people has several rows", "Keep one for each.")
    owner = subjects.first[subjects.locate(visits)]

    begin, end, when = _times(people, visits, owner, time, at, entry)
    people.refuse(time, end <= begin, "is not after the start", "Correct or drop those rows.")
    if (late := when > end[owner]).any():
        warn(
            f"Left out {late.sum():,} measurements from after the end of follow-up, in rows "
            f"{listing(visits.index[late], 5)}. Are both tables' times in one unit?",
            DataWarning,
        )
    names = [name for name in visits.frame if name not in (id, at)]
    fixed = people.frame.drop(columns=[id, time, *([] if entry is None else [entry])])
    if taken := {"start", "stop"} & {*names, *fixed} | {event} & set(names):
        raise DataError(f"The result has its own {listing(sorted(taken))}. Rename or drop that.")
    if unknown := [name for name in initial or () if name not in names]:
        raise ValueError(f"initial= names {listing(unknown)}, which the measurements lack.")

    values = visits.frame[names].reset_index(drop=True)
    same_time = values.groupby([owner, when])
    for name in names:
        clash = (same_time[name].transform("nunique") > 1).to_numpy()
        visits.refuse(name, clash, "has two values at one time", "Keep one of them.")
    before = fixed.filter(items=names).reset_index(drop=True).assign(**(initial or {}))
    kept, everyone = when < end[owner], np.arange(len(people))
    owner, when = np.r_[everyone, owner[kept]], np.r_[np.full(len(people), -np.inf), when[kept]]
    order = np.lexsort((when, owner))
    owner, start = owner[order], np.maximum(when, begin[owner])[order]
    values = pd.concat([before, values[kept]], ignore_index=True).iloc[order].groupby(owner).ffill()
    in_force = np.r_[changes(owner, start)[1:], True]
    owner, start, values = owner[in_force], start[in_force], values[in_force]
    for name in names:
        subjects.refuse(
            subjects.codes[owner[values[name].isna().to_numpy()]],
            f'"{name}" has no value at the start of follow-up',
            "Pass initial=, add that column to the table of people, or let entry= begin at their "
            "first measurement.",
        )

    last = np.r_[changes(owner)[1:], True]
    rows = fixed.drop(columns=[name for name in names if name in fixed]).iloc[owner]
    rows = rows.reset_index(drop=True).assign(**values.reset_index(drop=True).infer_objects())
    ends = _as_events(people, event, censored).iloc[owner].reset_index(drop=True)
    leading = {
        id: people.column(id).iloc[owner].reset_index(drop=True),
        "start": start,
        "stop": np.where(last, end[owner], np.r_[start[1:], 0]),
        event: ends.where(last, False if ends.dtype == bool else censored),
    }
    return pd.concat([pd.DataFrame(leading), rows.drop(columns=event)], axis=1)


def _times(
    people: Table, visits: Table, owner: np.ndarray, time: str, at: str, entry: str | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """When each person's follow-up began and ended, and when each measurement was made."""
    if entry is not None:
        columns = [(people, entry), (people, time), (visits, at)]
        if all(table.column(name).dtype.kind == "M" for table, name in columns):
            for table, name in columns:
                table.refuse(
                    name, table.column(name).isna().to_numpy(), "is missing", "Fill it in."
                )
            begin, end, when = (table.column(name).array for table, name in columns)
            day = pd.Timedelta("1D")
            return np.zeros(len(people)), (end - begin) / day, (when - begin[owner]) / day
    begin = np.zeros(len(people)) if entry is None else people.non_negative(entry)
    return begin, people.non_negative(time), visits.numbers(at)


def _as_events(people: Table, event: str, censored: Any) -> pd.Series:
    """The column of events, which must be one that ``censored`` belongs in."""
    held = people.labels(event).categories.tolist()
    if censored == 0 and 0 not in held and held != [1]:
        raise DataError(
            f'Column "{event}" holds {listing(held)}. Pass censored=, the value for no event.'
        )
    column = people.column(event)
    return column.astype(object) if isinstance(column.dtype, pd.CategoricalDtype) else column
