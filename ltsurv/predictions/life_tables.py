"""Background mortality, from a table of hazards that are constant within bands of age or time."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from ..workflow.errors import DataError, listing
from ..workflow.inputs import Table

_OPEN_ENDED = 5  # bands, up to which the last may stand for most of a life
_BEYOND = 2  # times the age at which the last band begins


@dataclass(frozen=True)
class Background:
    """Hazards by (stratum, band), and each row's stratum and its age at time zero."""

    edges: np.ndarray
    rates: np.ndarray
    totals: np.ndarray
    stratum: np.ndarray
    age: np.ndarray

    def rearranged(self, change: Callable[[np.ndarray], np.ndarray]) -> Self:
        """Select or reshape the rows."""
        return replace(self, stratum=change(self.stratum), age=change(self.age))

    def _band(self, age: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.edges, age, side="right") - 1

    def _since_birth(self, age: np.ndarray) -> np.ndarray:
        band = self._band(age)
        within = self.rates[self.stratum, band] * (age - self.edges[band])
        return self.totals[self.stratum, band] + within

    def hazard(self, t: np.ndarray) -> np.ndarray:
        """The hazard at time ``t``."""
        return self.rates[self.stratum, self._band(self.age + t)]

    def cumulative(self, t: np.ndarray) -> np.ndarray:
        """The hazard's integral from time zero to ``t``."""
        return self._since_birth(self.age + t) - self._since_birth(self.age)

    def time_at(self, start: np.ndarray, spent: np.ndarray) -> np.ndarray:
        """When the hazard's integral from ``start`` reaches ``spent``, as (row, 1, draw)."""
        total, stratum = (self._since_birth(self.age + start) + spent)[0], self.stratum[0]
        pairs = zip(stratum.ravel(), total, strict=True)
        band = np.stack([np.searchsorted(self.totals[s], row, "right") for s, row in pairs]) - 1
        with np.errstate(divide="ignore"):
            within = (total - self.totals[stratum, band]) / self.rates[stratum, band]
        return self.edges[band] + within - self.age[0]


def _strata(life: Table, people: Table, keys: list[Any]) -> tuple[np.ndarray, np.ndarray]:
    """Number the combinations of the matching columns, in the life table and for the people."""
    own, theirs = np.zeros(len(life), int), np.zeros(len(people), int)
    for key in keys:
        if key not in people:
            raise DataError(
                f'The life table is split by "{key}", and the rows to predict have no such column. '
                'Add it to them, or keep only "age", "hazard" and the columns to match.'
            )
        labels, wanted = life.labels(key), people.labels(key, confirmed=True)
        found = labels.categories.astype(object).get_indexer(wanted.categories.astype(object))
        codes, size = found[wanted.codes], len(labels.categories)
        own, known = pd.factorize(own * size + labels.codes)
        theirs = np.where(codes < 0, -1, pd.Index(known).get_indexer(theirs * size + codes))
        people.refuse(
            key,
            theirs < 0,
            "has no match in the life table",
            f"Code it as the life table does ({listing(labels.categories)}), or extend that table.",
        )
    return own, theirs


def _refuse_other_units(people: Table, age: np.ndarray, follow_up: float, last: float) -> None:
    """Refuse ages or times far beyond a life table's last age."""
    remedy = (
        "Ages, hazards and times must all be in one unit: convert the rows or the life table. If "
        "they are, extend the life table."
    )
    people.refuse("age", age > _BEYOND * last, f"is far above the life table's {last:g}", remedy)
    if follow_up > _BEYOND * last:
        raise DataError(
            f"Follow-up reaches {follow_up:g}, and the life table ends at age {last:g}. {remedy}"
        )


def read_background(life_table: Any, people: Table, follow_up: float) -> Background:
    """Match each row of ``people`` to its part of a life table."""
    life = Table(life_table)
    clock = "time" if "time" in life and "age" not in life else "age"
    begins, hazards = life.non_negative(clock), life.non_negative("hazard")
    keys = [name for name in life.frame.columns if name not in (clock, "hazard")]
    own, stratum = _strata(life, people, keys)
    life.refuse(
        clock,
        pd.DataFrame({"stratum": own, "begins": begins}).duplicated().to_numpy(),
        "of the life table is repeated",
        "Keep one hazard for each band, or add the column that tells them apart.",
    )
    edges, band = np.unique(begins, return_inverse=True)
    rates = np.full((own.max() + 1, len(edges)), np.nan)
    rates[own, band] = hazards
    first = edges[np.isnan(rates).argmin(axis=1)]
    rates = pd.DataFrame(rates).ffill(axis=1).fillna(0).to_numpy()
    if clock == "time":
        age = np.zeros(len(people))
        if first.any():
            raise DataError('The life table\'s "time" must begin at 0. Add the first band.')
    else:
        age = people.non_negative("age")
        people.refuse(
            "age", age < first[stratum], "is below the life table's first age", "Extend that table."
        )
        if len(edges) > _OPEN_ENDED:
            _refuse_other_units(people, age, follow_up, edges[-1])
    totals = np.cumsum(np.c_[np.zeros(len(rates)), rates[:, :-1] * np.diff(edges)], axis=1)
    return Background(edges, rates, totals, stratum, age)
