"""What covariates and group effects leave to each other."""

from typing import Any

import numpy as np
import pandas as pd

from ltsurv.workflow.errors import DataError, listing
from ltsurv.workflow.inputs import Design, Table


def first_rows(codes: np.ndarray) -> np.ndarray:
    """The position of each group's first row."""
    return np.unique(codes, return_index=True)[1]


def group_values(matrix: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Each group's value of the columns that never change within a group, and 0 for the others."""
    if not matrix.shape[1]:
        return np.empty((codes.max() + 1, 0))
    first = matrix[first_rows(codes)]
    return first * (matrix == first[codes]).all(axis=0)


def group_lines(design: Design, table: Table, codes: np.ndarray, time: Any) -> list[np.ndarray]:
    """What each column adds to each group's intercept and to its slope, as (group, column).

    A column counts if it is linear in time, and otherwise reads only what is fixed in a group.
    """
    lines = [np.zeros((codes.max() + 1, len(design.names))) for _ in range(2)]
    if not design.names:
        return lines
    rows, first, times = table.used(), first_rows(codes), table.numbers(time)
    labels = {name: pd.factorize(rows[name])[0] for name in design.columns}
    fixed = {name for name, values in labels.items() if (values == values[first][codes]).all()}
    early, late = times.min(), times.max()
    ends, group_rows = [], rows.iloc[first].copy()
    for when in (early, late):
        group_rows[time] = when
        ends.append(design.encode(Table(group_rows), checked=False))
    slopes = (ends[1] - ends[0]) / (late - early)
    for j, name in enumerate(design.names):
        error = design.matrix[:, j] - ends[0][codes, j] - slopes[codes, j] * (times - early)
        linear = np.abs(error).max() <= 1e-9 * np.abs(design.matrix[:, j]).max()
        if linear and design.sources(name) <= {time, *fixed}:
            lines[0][:, j], lines[1][:, j] = ends[0][:, j] - slopes[:, j] * early, slopes[:, j]
    return lines


def residuals(values: np.ndarray, codes: np.ndarray, time: np.ndarray | None = None) -> np.ndarray:
    """A vector less each group's mean and, given ``time``, its trend."""
    left = values - (np.bincount(codes, values) / np.bincount(codes))[codes]
    if time is None:
        return left
    lag = residuals(time, codes)
    spread = np.bincount(codes, lag**2)
    trend = np.bincount(codes, lag * left) / np.where(spread > 1e-20 * time.var(), spread, np.inf)
    return left - trend[codes] * lag


def refuse_absorbed(design: Design, codes: np.ndarray, time: np.ndarray | None, why: str) -> None:
    """Refuse covariates that the groups' own means and trends would reproduce exactly."""
    if not design.names:
        return
    left = np.column_stack([residuals(x, codes, time) / x.std() for x in design.matrix.T])
    values, vectors = np.linalg.eigh(left.T @ left / len(left))
    involved = (np.abs(vectors[:, values < 1e-12]) > 1e-4).any(axis=1)
    if involved.any():
        names = listing(np.array(design.names)[involved].tolist())
        raise DataError(f"The formula's columns {names} are collinear with {why}")
