"""Subjects: the people or studies that own a table's rows, and are the units of every score."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from ..errors import DataError, listing
from ..inputs import Table


@dataclass(frozen=True, eq=False)
class Subjects:
    """Who owns each row. Without a column, each row is a subject of its own."""

    column: Any
    index: pd.Index
    """Their labels."""
    codes: np.ndarray
    """Each row's position among them."""

    @classmethod
    def read(cls, table: Table, column: Any) -> Self:
        """The subjects that a column names, in the order of their labels."""
        if column is None:
            return cls(None, table.index, np.arange(len(table)))
        labels = table.labels(column, confirmed=table.is_numeric(column))
        return cls(column, labels.categories.rename(column), labels.codes.astype(np.int64))

    def __len__(self) -> int:
        return len(self.index)

    @cached_property
    def first(self) -> np.ndarray:
        """The position of each subject's first row."""
        return np.unique(self.codes, return_index=True)[1]

    def refuse(self, codes: np.ndarray, problem: str, remedy: str) -> None:
        """Raise a `DataError` that names the subjects at some positions, if there are any."""
        if len(codes):
            names = listing(self.index[np.unique(codes)].tolist(), 5)
            raise DataError(f'For "{self.column}" = {names}, {problem}. {remedy}')

    def locate(self, table: Table) -> np.ndarray:
        """The subject of each row of another table. One that is not among these is refused."""
        labels = table.labels(self.column, confirmed=True)
        places = self.index.astype(object).get_indexer(labels.categories.astype(object))
        if (places < 0).any():
            remedy = "Add them, or drop their rows."
            if pd.api.types.is_numeric_dtype(self.index) != table.is_numeric(self.column):
                remedy = "One table holds numbers, and the other text. Make both alike."
            names = listing(labels.categories[places < 0].tolist(), 5)
            raise DataError(f'"{self.column}" = {names} is not in the table of people. {remedy}')
        return places[labels.codes].astype(np.int64)

    def shared(self, name: Any, values: Any) -> Any:
        """Each subject's one value, from an array or a Categorical that has one for each row."""
        if self.column is None:
            return values
        plain = getattr(values, "codes", values)
        self.refuse(
            self.codes[plain != plain[self.first][self.codes]],
            f'"{name}" changes from row to row',
            f'Give it one value for each "{self.column}".',
        )
        return values[self.first]
