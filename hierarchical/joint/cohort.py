"""A table of people and one of their visits, checked against each other."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ltsurv.workflow.errors import DataWarning, warn
from ltsurv.workflow.inputs import Table
from ltsurv.workflow.modelling import Subjects

_ROUNDING = 1e-6  # of the follow-up, by which a visit may seem to come after its end
_SHORT = 0.1  # the last visit of all, as a share of the longest follow-up
_EARLY, _IN_STEP = 0.3, 0.5  # each one's last visit as a share of their own, and their correlation
_ENOUGH = 8  # people, to judge that by


class Cohort:
    """People, and the visits that each owns.

    Attributes
    ----------
    owner, at : ndarray
        Each visit's position among the subjects, and its time.
    """

    def __init__(self, visits: Table, people: Table | None, person: Any, at: Any) -> None:
        self._apart = people is not None
        if people is None:
            people = Table(visits.frame[~visits.column(person).duplicated()])
        self.visits, self.people, self._person, self._at = visits, people, person, at
        self.subjects = subjects = Subjects.read(people, person)
        repeated = subjects.codes[people.column(person).duplicated().to_numpy()]
        subjects.refuse(repeated, "the table of people has several rows", "Keep one for each.")
        self.owner, self.at = np.empty(0, np.int64), np.empty(0)
        if visits is not people:
            self.owner, self.at = subjects.locate(visits), visits.numbers(at)

    def fixed(self, names: Sequence[Any], baseline: Sequence[Any] = ()) -> pd.DataFrame:
        """Covariates by subject, from whichever table has them.

        If the people have their own ``baseline`` values, the visits may differ from those.
        """
        found = pd.DataFrame(index=range(len(self.subjects)))
        for name in names:
            if name in self.people or name not in self.visits:
                found[name] = self._read(self.people, name).iloc[self.subjects.first].array
            own_value = name in baseline and name in found and self._apart
            if name not in self.visits or self.visits is self.people or own_value:
                continue
            values = self._read(self.visits, name)
            if name not in found:
                seen, first = np.unique(self.owner, return_index=True)
                self.subjects.refuse(
                    np.setdiff1d(np.arange(len(found)), seen),
                    f'there is no visit to give "{name}"',
                    "Put that column in the table of people.",
                )
                found[name] = values.iloc[first].array
            own = found[name].to_numpy()[self.owner]
            numeric = self.visits.is_numeric(name) and own.dtype.kind in "iuf"
            same = np.isclose(own, values.to_numpy(float)) if numeric else own == values.to_numpy()
            self.subjects.refuse(
                self.owner[~same],
                f'"{name}" differs between visits, or between the tables',
                "It needs one value for each person, such as that at the start.",
            )
        return found

    @staticmethod
    def _read(table: Table, name: Any) -> pd.Series:
        table.labels(name, confirmed=True)
        return table.column(name)

    def measured(self, fixed: pd.DataFrame, columns: Sequence[Any], rows: np.ndarray) -> Table:
        """Some visits, in order of person, with some of their columns and the ``fixed`` ones."""
        rows = rows[np.lexsort((self.at[rows], self.owner[rows]))]
        own = {name: self.visits.column(name).iloc[rows].array for name in columns}
        own |= {self._at: self.at[rows], self._person: self.subjects.index[self.owner[rows]]}
        frame = fixed.iloc[self.owner[rows]].set_axis(self.visits.index[rows])
        return Table(frame.assign(**own))

    def refuse_late(self, end: np.ndarray, column: Any) -> None:
        """Refuse visits after each subject's ``end``, and times that seem to be in other units."""
        late, both = (
            self.at > end[self.owner] + _ROUNDING * end.max(),
            f'"{self._at}" and "{column}"',
        )
        unit = f"Are {both} in one unit, and from one origin?"
        remedy = (
            unit if late.sum() > 0.2 * len(late) else "Correct those times, or drop those visits."
        )
        self.subjects.refuse(self.owner[late], "a measurement comes after follow-up ends", remedy)
        last = np.zeros(len(end))
        np.maximum.at(last, self.owner, self.at)
        several = np.flatnonzero((np.bincount(self.owner, minlength=len(end)) > 1) & (end > 0))
        # Visits that are only early stop at one time. Those in another unit stop with follow-up.
        if len(several) >= _ENOUGH and np.ptp(last[several]) * np.ptp(end[several]):
            in_step = np.corrcoef(last[several], end[several])[0, 1] > _IN_STEP
            if in_step and np.median(last[several] / end[several]) < _EARLY:
                self.subjects.refuse(several, "the visits stop long before follow-up does", unit)
        if several.size and self.at.max() < _SHORT * end.max():
            reach = f"The last visit is at {self.at.max():g}, and follow-up reaches {end.max():g}."
            warn(f"{reach} {unit} If so, the marker is extrapolated far.", DataWarning)

    def times(self, name: Any) -> np.ndarray:
        """A column of times that has one value for each person, by subject."""
        found = self.fixed([name])
        return Table(found.set_axis(self.subjects.index)).non_negative(name)
