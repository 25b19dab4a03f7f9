"""Sums within groups, and what covariates and group effects leave to each other."""

from typing import Any

import numpy as np
import pandas as pd

from ltsurv.workflow.design import Design
from ltsurv.workflow.errors import DataError, listing
from ltsurv.workflow.pooling import Sketch


def totals(groups: pd.Categorical, weights: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Each group's weighted sum of a vector, or of the rows of a matrix."""
    count = len(groups.categories)
    if values.ndim == 1:
        return np.bincount(groups.codes, weights * values, count)
    return np.column_stack([totals(groups, weights, column) for column in values.T])


def residuals(values: np.ndarray, codes: np.ndarray, time: np.ndarray | None = None) -> np.ndarray:
    """A vector less each group's mean and, given ``time``, its trend."""
    left = values - (np.bincount(codes, values) / np.bincount(codes))[codes]
    if time is None:
        return left
    lag = residuals(time, codes)
    spread = np.bincount(codes, lag**2)
    trend = np.bincount(codes, lag * left) / np.where(spread > 1e-20 * time.var(), spread, np.inf)
    return left - trend[codes] * lag


def beyond(sketch: Sketch, position: int, explained: Any) -> Sketch:
    """The sketch with one effect replaced by what remains of it beyond ``explained``."""
    pairs = zip(sketch.score, sketch.precision, strict=True)
    return sketch._replace(score=[score - row[position] * explained for score, row in pairs])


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
