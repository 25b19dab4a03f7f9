"""Columns that have one value in each group: covariates, constants and initial values."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from ltsurv.workflow.inputs import Design, Table

from ..outcomes import first_rows

_ONE_CONSTANT = (
    "A constant or initial value has one value in each group. Repeat it on every row, give each "
    "value a group of its own, or write the change into rhs as a function of t."
)
_ONE_COVARIATE = (
    "A covariate in formulas= has one value in each group. Give each value a group of its own, or "
    "use one value for the group, such as its first."
)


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


def group_inputs(
    table: Table,
    fitted: Table,
    group: Any,
    knowns: Mapping[str, float | str],
    designs: Mapping[str, GroupDesign],
) -> tuple[Table, dict[str, np.ndarray]]:
    """A table with the constants and covariates of its fitted groups, and each row's constants."""
    constants = {name: column for name, column in knowns.items() if isinstance(column, str)}
    covariates = [column for design in designs.values() for column in design.columns]
    table = completed(table, fitted, group, [*constants.values(), *covariates])
    arrays = {f"known_{name}": table.numbers(column) for name, column in constants.items()}
    codes = np.zeros(len(table), np.int64)
    if group is not None and group in table:
        codes = table.labels(group, confirmed=True).codes
        for column in covariates:
            refuse_changes(table, column, codes, _ONE_COVARIATE)
    for column in constants.values():
        refuse_changes(table, column, codes, _ONE_CONSTANT)
    return table, arrays
