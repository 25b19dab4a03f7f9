"""Split NONMEM-style event records into a table of readings and one of doses."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ltsurv.workflow import limits
from ltsurv.workflow.errors import DataError, DataWarning, listing, warn
from ltsurv.workflow.inputs import Table

_OF_DOSES = ("AMT", "RATE", "ADDL", "II", "EVID", "MDV", "CMT")
_UNHANDLED = {
    "SS": "Write out enough doses to reach the steady state, with ADDL and II",
    **dict.fromkeys(("DUR", "TINF"), "Give RATE, the amount over the duration"),
    **dict.fromkeys(("DATE", "DAT1", "DAT2", "DAT3"), "Give TIME as the time elapsed"),
    **dict.fromkeys(("CENS", "LIMIT", "BLQ", "BQL"), "Use detection_limit= in hi.ode"),
    **dict.fromkeys(("C", "PCMT", "CALL", "CONT", "L1", "L2"), "Apply it to the rows yourself"),
}
_MOMENT = 1e-9  # as a share of the time, or in its units if that is more


class _Records:
    """The items of NONMEM's records, in any case, with "." as a blank."""

    def __init__(self, records: Any) -> None:
        frame = Table(records, kept=True).frame
        items = [str(name).strip().upper().removeprefix("#") for name in frame.columns]
        for name, item in zip(frame.columns, items, strict=True):
            if item in _UNHANDLED:
                raise DataError(
                    f'Column "{name}" is not handled. {_UNHANDLED[item]}, and drop the column.'
                )
            if item in ("ID", "TIME", "DV", *_OF_DOSES) and items.count(item) > 1:
                raise DataError(f'Several columns are named "{item}". Drop all but one.')
            if item in ("DV", *_OF_DOSES) and not pd.api.types.is_numeric_dtype(frame[name]):
                cells = frame[name].astype(object)
                cells = cells.mask(cells.astype(str).str.strip().isin([".", ""]))
                numbers = pd.to_numeric(cells, errors="coerce")
                frame[name] = numbers if numbers.count() == cells.count() else cells
        self.table, self._names = Table(frame), dict(zip(items, frame.columns, strict=True))

    def name(self, item: str) -> Any:
        return self._names.get(item, item)

    def __contains__(self, item: str) -> bool:
        return item in self._names

    def numbers(self, item: str, needed: Any = False) -> np.ndarray:
        """An item's values. It is 0 where it is blank and not ``needed``, or absent."""
        if item not in self and not np.any(needed):
            return np.zeros(len(self.table))
        return np.nan_to_num(self.table.numbers(self.name(item), needed=needed))

    def refuse(self, item: str, bad: np.ndarray, problem: str, remedy: str) -> None:
        self.table.refuse(self.name(item), bad, problem, remedy)

    def states(self, states: str | Mapping[Any, str], rows: np.ndarray) -> np.ndarray:
        """The state of each of some rows."""
        if isinstance(states, str):
            codes = self._compartments(rows).to_numpy() if "CMT" in self else np.zeros(len(rows))
            remedy = 'Name each one, as in states={1: "gut", 2: "blood"}.'
            self.refuse("CMT", rows & (codes != codes[rows][0]), "has a second compartment", remedy)
            return np.full(rows.sum(), states)
        names = self._compartments(rows).map(dict(states))
        self.refuse("CMT", rows & names.isna().to_numpy(), "is not in states=", "Add it there.")
        return names.to_numpy()[rows]

    def _compartments(self, rows: np.ndarray) -> pd.Series:
        column = self.table.column(self.name("CMT"))
        self.refuse("CMT", rows & column.isna().to_numpy(), "is missing", "Fill it in.")
        return column


def from_nonmem(records: Any, states: str | Mapping[Any, str]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Split NONMEM-style event records into the ``data`` and the ``doses`` of `ode`.

    A reading at a dose's own time comes before it in `ode`. One that the records list after the
    dose is therefore moved later, by a billionth of its time.

    Parameters
    ----------
    records : DataFrame
        With ID, TIME, DV and AMT, and optionally EVID, MDV, CMT, RATE, ADDL and II, in upper or
        lower case. "." is a blank. Other items of NONMEM's, such as SS, are errors, as are resets
        and modelled rates. Any other column is a covariate, and stays with the readings.
    states : str or dict
        The state that gets every dose, or the state of each value of CMT.

    Returns
    -------
    readings, doses : DataFrame
        Both keep the names of ID and TIME. Readings in several compartments get a column ``state``.

    Examples
    --------
    >>> records = {"ID": 1, "TIME": [0, 30], "DV": [None, 4.2], "AMT": [100, 0]}
    >>> readings, doses = hi.from_nonmem(records | {"ADDL": [2, 0], "II": [12, 0]}, "gut")
    >>> doses["TIME"].tolist()
    [0.0, 12.0, 24.0]
    """
    found = _Records(records)
    table, subject, clock = found.table, found.name("ID"), found.name("TIME")
    codes, time = table.groups(subject).codes, found.numbers("TIME", True)
    table.column(found.name("AMT"))
    amount = found.numbers("AMT")
    event = found.numbers("EVID", True) if "EVID" in found else 1 * (amount != 0)
    remedy = "Resets are not handled: give each occasion an ID of its own, and use EVID 1."
    found.refuse("EVID", ~np.isin(event, (0, 1, 2)), "is not 0, 1 or 2", remedy)
    earlier = pd.Series(time).groupby(codes).diff().to_numpy() < 0
    found.refuse("TIME", earlier, "runs backwards", "Sort the rows, or give that person a new ID.")
    dosed, read = event == 1, (event == 0) & (found.numbers("MDV") == 0)
    found.refuse("AMT", ~dosed & (amount != 0), "is given without EVID 1", "Correct those rows.")
    found.numbers("AMT", dosed)
    found.numbers("DV", read)
    if not (dosed.any() and read.any()):
        raise DataError("The records need both doses and readings. Check AMT, EVID and MDV.")
    if (idle := ~dosed & ~read).any():
        rows = listing(table.index[idle])
        warn(
            f"Left out rows that EVID or MDV marks as neither dose nor reading: {rows}.",
            DataWarning,
        )

    readings = table.frame[read].drop(columns=list(map(found.name, _OF_DOSES)), errors="ignore")
    after = pd.Series(dosed & (amount > 0)).groupby([codes, time]).cummax().to_numpy()
    readings[clock] = (time + after * _MOMENT * np.maximum(np.abs(time), 1))[read]
    if "CMT" in found and table.column(found.name("CMT"))[read].nunique() > 1:
        readings["state"] = found.states(states, read)

    doses = _written_out(found, dosed, found.states(states, dosed))
    # Someone who has no dose records got nothing, which `ode` wants to be told.
    untreated = table.frame.loc[~np.isin(codes, codes[dosed]), [subject]].drop_duplicates()
    if len(untreated):
        nothing = {clock: time.max(), "amount": 0.0, "state": doses["state"].iloc[0], "duration": 0}
        untreated[list(nothing)] = list(nothing.values())
        doses = pd.concat([doses, untreated])
    return readings, doses.reset_index(drop=True)


def _written_out(found: _Records, dosed: np.ndarray, states: np.ndarray) -> pd.DataFrame:
    """A row for each dose, with the additional ones."""
    time, amount, rate, more, gap = map(found.numbers, ("TIME", "AMT", "RATE", "ADDL", "II"))
    found.refuse("AMT", amount < 0, "is negative", "Correct those rows.")
    remedy = "A modelled rate or duration is not handled. Write that input into rhs."
    found.refuse("RATE", dosed & (rate < 0), "is negative", remedy)
    found.refuse("ADDL", (more < 0) | (more % 1 != 0), "is not a count", "Correct those rows.")
    found.refuse("ADDL", dosed & (more > 0) & (gap <= 0), "has no positive II", "Add the interval.")
    limits.ROWS.check((1 + more[dosed]).sum(), "The doses would fill", "Check ADDL.")
    counts = 1 + more[dosed].astype(int)
    source = np.repeat(np.flatnonzero(dosed), counts)
    repeat = np.arange(len(source)) - np.repeat(counts.cumsum() - counts, counts)
    # Rounding keeps the third dose of every 0.1 at 0.3, where a reading may be.
    later = np.round(time[source] + repeat * gap[source], 10)
    doses = found.table.frame.iloc[source][[found.name("ID")]].copy()
    doses[found.name("TIME")] = np.where(repeat > 0, later, time[source])
    doses["amount"], doses["state"] = amount[source], np.repeat(states, counts)
    doses["duration"] = (amount / np.where(rate > 0, rate, np.inf))[source]
    return doses
