"""Parts of a design that have no rows, or no events."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from ..errors import listing
from .coding import Coding

Cell = tuple[str, ...]
"""One condition for each factor, such as ``stage = "III"``."""


def joined(cells: list[Cell], most: int = 6) -> str:
    """The first few cells in words."""
    rest = f"; and {len(cells) - most:,} more" if len(cells) > most else ""
    return "; ".join(" and ".join(cell) for cell in cells[:most]) + rest


def _totals(coding: Coding, *values: np.ndarray) -> Iterator[tuple[Cell, list[float]]]:
    """Each cell in which the last of the ``values`` sums to 0, widest first, with their sums."""
    crossings = {
        some: 0
        for factors, _ in coding.terms
        for labelled in [[each for each in factors if each.text in coding.cells]]
        for count in range(len(labelled))
        for some in combinations(labelled, count + 1)
    }
    for factors in sorted(crossings, key=len):
        labels = [coding.cells[each.text] for each in factors]
        shape = [len(each.categories) for each in labels]
        codes = np.ravel_multi_index([each.codes for each in labels], shape)
        sums = np.column_stack([np.bincount(codes, v, np.prod(shape)) for v in values])
        for position in np.flatnonzero(sums[:, -1] == 0):
            at = zip(factors, labels, np.unravel_index(position, shape), strict=True)
            cell = tuple(f"{f.label} = {listing([each.categories[i]])}" for f, each, i in at)
            yield cell, sums[position].tolist()


def _widest(cells: list[Cell]) -> list[Cell]:
    kept: list[Cell] = []
    for cell in cells:
        if not any(set(other) <= set(cell) for other in kept):
            kept.append(cell)
    return kept


def empty(coding: Coding, weights: np.ndarray) -> list[Cell]:
    """The cells that have no rows."""
    return _widest([cell for cell, _ in _totals(coding, weights)])


def without(coding: Coding, weights: np.ndarray, outcome: np.ndarray) -> list[Cell]:
    """The cells that have rows, in all of which the ``outcome`` is zero."""
    return _widest([cell for cell, (rows, _) in _totals(coding, weights, outcome) if rows])


def separating(
    matrix: np.ndarray, intercept: bool, weights: np.ndarray, outcome: np.ndarray
) -> np.ndarray:
    """Which columns make up a direction that is 0 at every event, and of one sign elsewhere.

    The likelihood rises for ever along such a direction.
    """
    nothing = np.zeros(matrix.shape[1], bool)
    at_events = matrix[outcome > 0]
    if not matrix.shape[1] or not len(at_events):
        return nothing
    origin, size = intercept * at_events[0], np.ptp(matrix, axis=0)
    at_events = (at_events - origin) / size
    values, vectors = np.linalg.eigh(at_events.T @ at_events)
    if values[0] > 1e-10 * values[-1]:
        return nothing
    # The products have lost half the digits, which a far origin needs.
    _, values, vectors = np.linalg.svd(np.linalg.qr(at_events, mode="r"))
    free = vectors[(values > 1e-12 * values[0]).sum() :].T
    if not free.size:
        return nothing

    from scipy.optimize import linprog

    others = np.unique(((matrix[(outcome == 0) & (weights > 0)] - origin) / size) @ free, axis=0)
    best = linprog(-others.sum(axis=0), -others, np.zeros(len(others)), bounds=(-1, 1))
    return np.abs(free @ best.x) > 1e-6 if best.success and best.fun < -1e-6 else nothing
