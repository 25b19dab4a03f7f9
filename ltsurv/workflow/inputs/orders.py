"""What each term of a formula adds to its lower-order terms.

``arm:year`` changes with the origin of ``year``, but what is left of it after a regression on
``arm`` and ``year`` does not. Default priors are stated on those remainders, and a column that has
none is redundant.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

_FENCE = 3 + 1e-9  # Tukey's, in interquartile ranges. A value that lies on it stays within.
_NOTHING = 1e-9  # a remainder's size, relative to its column's SD
_ROUNDING = 1e-14  # the same, relative to the column's values


class Block(NamedTuple):
    """The columns of one term."""

    columns: list[int]
    sources: frozenset[str]
    """The table's columns that it reads."""
    degree: float
    discrete: bool
    """Whether each of its factors is a set of labels, or takes two values."""
    overlaps: bool
    """Whether it may repeat a term of the same sources through no fault of the formula."""


def _below(block: Block, blocks: Sequence[Block]) -> list[Block]:
    return [b for b in blocks if b.degree < block.degree and b.sources <= block.sources]


def regress(
    x: np.ndarray, y: np.ndarray, weights: np.ndarray, intercept: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The intercepts and slopes of a weighted regression of each column of ``y`` on ``x``."""
    share = weights / weights.sum()
    at_x, at_y, root = intercept * (share @ x), intercept * (share @ y), np.sqrt(share)[:, None]
    x = (x - at_x) * root
    size = np.linalg.norm(x, axis=0)
    size[size == 0] = 1
    slopes = np.linalg.lstsq(x / size, (y - at_y) * root, rcond=1e-12)[0] / size[:, None]
    return at_y - at_x @ slopes, slopes


def redundant(
    matrix: np.ndarray, blocks: Sequence[Block], weights: np.ndarray, intercept: bool
) -> dict[int, list[int]]:
    """Each column that a spline or an empty cell makes redundant, with those that give it."""
    found: dict[int, list[int]] = {}
    root = np.sqrt(weights / weights.sum())[:, None]
    for block in sorted(blocks, key=lambda block: block.degree):
        lower = _below(block, blocks)
        if not any(each.overlaps for each in (block, *lower)):
            continue
        kept = [i for each in lower for i in each.columns if i not in found]
        values = matrix[:, block.columns]
        level, slopes = regress(matrix[:, kept], values, weights, intercept)
        left = np.linalg.qr((values - level - matrix[:, kept] @ slopes) * root, mode="r")
        noise = _NOTHING * values.std(axis=0) + _ROUNDING * np.abs(values).max(axis=0)
        for position, column in enumerate(block.columns):
            size = np.linalg.norm(left[:, position])
            if size <= noise[position]:
                found[column] = list(kept)
            else:
                direction = left[:, position] / size
                left = left - np.outer(direction, direction @ left)
                kept.append(column)
    return found


def ordinary(values: np.ndarray) -> np.ndarray:
    """Which values are not far out. The quartiles are of distinct values, so ties leave a range."""
    distinct = np.unique(values)
    ranks = np.arange(len(distinct))
    low, high = np.interp([0.25 * ranks[-1], 0.75 * ranks[-1]], ranks, distinct)
    return np.abs(values - (low + high) / 2) <= (_FENCE + 0.5) * (high - low)


class Remainders(NamedTuple):
    """A design's columns, each less what its lower-order terms explain.

    The remainders' coefficients are ``sums @ beta``. That of ``arm``, for one, is the arms'
    difference at the typical year.
    """

    sums: np.ndarray
    gram: np.ndarray
    """The remainders' weighted covariance or, with no intercept, their mean products."""
    average: np.ndarray
    """Their weighted means."""
    centre: np.ndarray
    """The typical value of each of the design's own columns."""
    spread: np.ndarray
    """Each remainder's SD or, if its term is discrete, its range."""

    def without(self, column: int) -> "Remainders":
        """Those of the other columns. That column must have no lower-order terms."""
        rest = np.delete(np.arange(len(self.spread)), column)
        return Remainders(*(v[np.ix_(*[rest] * v.ndim)] for v in self))


def remainders(
    matrix: np.ndarray,
    blocks: Sequence[Block],
    numbers: Mapping[str, np.ndarray],
    weights: np.ndarray,
    intercept: bool,
) -> Remainders:
    """Measure a design on the rows where ``numbers``, its numeric sources, are `ordinary`."""
    share, count = weights / weights.sum(), matrix.shape[1]
    mean = intercept * (share @ matrix)
    left = np.subtract(matrix, mean, order="F")
    sums, middle, spread = np.eye(count), np.zeros(count), np.zeros(count)
    for block in sorted(blocks, key=lambda block: block.degree):
        own, lower = block.columns, [i for each in _below(block, blocks) for i in each.columns]
        typical = share
        if not block.discrete:
            alone = len(own) == 1 and not lower
            judged = [left[:, own[0]]] if alone else [numbers.get(s) for s in block.sources]
            usual = np.logical_and.reduce([ordinary(v) for v in judged if v is not None])
            typical = share * usual if (share * usual).any() else share
            typical = typical / typical.sum()
        if lower:
            slopes = regress(left[:, lower], left[:, own], typical, intercept)[1]
            left[:, own] -= left[:, lower] @ slopes
            sums[np.ix_(lower, own)] = slopes
        for column in own:
            values = left[:, column]
            middle[column] = intercept * (typical @ values)
            spread[column] = np.sqrt(typical @ (values - middle[column]) ** 2)
            if block.discrete:
                spread[column] = np.ptp(values) or spread[column]
    average = share @ left
    left *= np.sqrt(share)[:, None]
    gram = left.T @ left
    # A column may vary only where a covariate is far out.
    overall = np.sqrt(np.diag(gram))
    spread = np.where(spread > 1e-12 * overall, spread, overall)
    return Remainders(sums, gram, average, mean + middle @ sums, spread)


def undone(sums: np.ndarray) -> np.ndarray:
    """The inverse of the identity plus a triangle, with its rows and columns in any one order.

    Elimination with pivoting would lose the small entries beside those of a far origin.
    """
    inverse = power = np.eye(len(sums))
    extra = np.eye(len(sums)) - sums
    with np.errstate(all="ignore"):
        for _ in range(len(sums) + 1):
            power = power @ extra
            if not power.any():
                return inverse
            inverse = inverse + power
    raise ValueError("The plus= of some priors name each other in a circle. Drop one.")
