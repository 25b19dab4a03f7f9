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
