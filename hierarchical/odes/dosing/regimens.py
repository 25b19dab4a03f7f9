"""A table of doses, checked and laid out for the solver."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ltsurv.workflow.errors import DataError, DataWarning, listing, warn
from ltsurv.workflow.inputs import Table, folded

# A column with one of these names changes what a dose means, so it must not pass unread.
_MEANINGFUL = {"rate", "addl", "ii", "ss", "evid", "cmt", "dur", "tinf", "duration", "state"}
_MEANINGFUL |= {"lag", "interval", "bioavailability"}


class Regimens:
    """The doses of each group. Without the group's column, all groups get them all.

    Attributes
    ----------
    matrix : ndarray
        Rows of (regimen, time, amount, state, duration), as `cvodes.solve` takes them.
    """

    def __init__(self, doses: Any, time: Any, group: Any, states: Sequence[str], t0: float) -> None:
        self._time, self._group = time, group
        try:
            self.table = table = Table(doses, kept=True)
            self._read(table, list(states), t0)
        except DataError as error:
            raise DataError(f"In doses=: {error}") from None

    def _read(self, table: Table, states: list[str], t0: float) -> None:
        read = (self._time, self._group, "amount", "state", "duration")
        others = [name for name in table.frame.columns if name not in read]
        meant = _MEANINGFUL | (set(folded([self._group])) if self._group is not None else set())
        if unread := [n for n, plain in zip(others, folded(others), strict=True) if plain in meant]:
            raise DataError(
                f"The column {listing(unread)} would be ignored. The columns that are read are "
                f"{listing(name for name in read if name is not None)}. Rename or drop it, or "
                "convert NONMEM's records with hi.from_nonmem."
            )
        time, amount = table.numbers(self._time), table.non_negative("amount")
        problem = f"is before the initial time {t0:g}"
        table.refuse(self._time, time < t0, problem, "Fit with an earlier t0=.")
        duration = state = regimen = np.zeros(len(table))
        if "duration" in table:
            duration = table.non_negative("duration", gap_remedy="Write 0 for a bolus.")
            lost = (duration > 0) & (duration < 1e-9 * np.abs(time))
            table.refuse(
                "duration", lost, "is too short to add to its time", "Write 0 for a bolus."
            )
        if "state" in table or len(states) > 1:
            labels = table.labels("state", confirmed=True)
            state = pd.Index(states).get_indexer(labels.categories.astype(str))[labels.codes]
            table.refuse("state", state < 0, "names no state", f"Use {listing(states)}.")
        self._labels = None
        if self._group is not None and self._group in table:
            self._labels = table.groups(self._group)
            regimen = self._labels.codes
        self._rows = np.column_stack([regimen, time, amount, state, duration])
        given = self._rows[amount > 0]
        self.matrix = given[np.lexsort(given.T[::-1])]

    def codes(self, readings: Table) -> np.ndarray:
        """The regimen of each row of another table."""
        if self._labels is None:
            return np.zeros(len(readings), np.int64)
        labels = readings.labels(self._group, confirmed=True)
        known = pd.Index(self._labels.categories, dtype=object, tupleize_cols=False)
        codes = known.get_indexer(labels.categories.astype(object))[labels.codes]
        readings.refuse(
            self._group,
            codes < 0,
            "holds a group that has no doses",
            f"The doses are for {listing(known, 5)}. Pass doses= with rows for every group, "
            "spelled alike. One that gets nothing needs a row with an amount of 0.",
        )
        return codes.astype(np.int64)

    def vet(self, readings: Table) -> None:
        """Refuse a dose that is listed twice, and warn of those that reach no group."""
        twice = pd.DataFrame(self._rows).duplicated().to_numpy() & (self._rows[:, 2] > 0)
        remedy = "Keep one row for each dose, and add up amounts that were given together."
        self.table.refuse(self._time, twice, "of doses= repeats an earlier dose", remedy)
        if (idle := ~np.isin(self._rows[:, 0], self.codes(readings))).any():
            groups = self.table.column(self._group)[idle].unique().tolist()
            warn(
                f'Column "{self._group}" of doses= holds {listing(groups)}, which have no '
                f"readings, in rows {listing(self.table.index[idle], 5)}. They are not used.",
                DataWarning,
            )

    def times(self, regimen: int) -> np.ndarray:
        """When a regimen's doses begin and end."""
        _, time, _, _, duration = self.matrix[self.matrix[:, 0] == regimen].T
        return np.union1d(time, time + duration)

    def least_amounts(self, count: int) -> np.ndarray:
        """The smallest dose into each of ``count`` states; inf for one that gets none."""
        least = np.full(count, np.inf)
        np.minimum.at(least, self.matrix[:, 3].astype(int), self.matrix[:, 2])
        return least

    def of(self, regimen: int) -> pd.DataFrame:
        """One regimen's rows of the table, for any group."""
        rows = self.table.used()[self._rows[:, 0] == regimen]
        return rows.drop(columns=[self._group], errors="ignore")
