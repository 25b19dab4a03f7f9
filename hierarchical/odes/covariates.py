"""Columns that have one value in each group: covariates, constants and initial values."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from ltsurv.workflow.inputs import Design, Table

from ..outcomes import first_rows


class GroupDesign(Design):
    """The covariates of one unknown. Each group counts once, however many rows it has.

    Attributes
    ----------
    by_group : ndarray
        The row of ``matrix`` that belongs to each group.
    """

    def __init__(self, formula: str, table: Table, groups: pd.Categorical) -> None:
        self._codes = groups.codes
        self._shares = 1 / np.bincount(groups.codes)[groups.codes]
        super().__init__(formula, table, self._shares)
        self.require_intercept()
        self.by_group = self.matrix[first_rows(groups.codes)]

    def slopes(self, values: np.ndarray) -> np.ndarray:
        """The slopes of a regression of one value for each group on the covariates."""
        return self.least_squares(values[self._codes], self._shares)


def refuse_changes(table: Table, column: Any, codes: np.ndarray, remedy: str) -> None:
    """Refuse a column that has more than one value in a group."""
    values = pd.factorize(table.column(column))[0]
    changed = values != values[first_rows(codes)][codes]
    table.refuse(column, changed, "changes within a group", remedy)


def completed(new: Table, fitted: Table, group: Any, columns: Iterable[Any]) -> Table:
    """New rows with the columns that they leave out, if the fit has seen all their groups."""
    missing = [column for column in columns if column not in new]
    if not missing or group is None or group not in new:
        return new
    known, labels = (table.labels(group, confirmed=True) for table in (fitted, new))
    seen = known.categories.astype(object).get_indexer(labels.categories)
    if (seen < 0).any():
        return new
    rows, frame = first_rows(known.codes)[seen][labels.codes], new.frame.copy()
    for column in missing:
        frame[column] = fitted.column(column).array[rows]
    return Table(frame)
