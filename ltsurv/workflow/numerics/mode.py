"""Newton's method by finite differences, for many small problems at once.

Differences are taken in the coordinates that the last Hessian whitens, so the search does not
depend on units. All the points of a step go to the function in one batch.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

_STEP = 0.1  # in posterior SDs: far above rounding, and well within the quadratic
_WIDE_STEP = 0.4  # for a function with noise, such as an ODE solver leaves
_LENGTHS = np.array([0, 1, 2, 4, 0.5, 0.2, 0.05, 1e-2, 1e-3, 1e-5])
_CHEAP = 8  # dimensions up to which every step takes the full Hessian

Objective = Callable[[np.ndarray], np.ndarray]
"""From points (batch, problem, dimension) to values (batch, problem)."""


class Mode(NamedTuple):
    """The end of each problem's search."""

    point: np.ndarray
    root: np.ndarray
    """A square root of the inverse of the negative Hessian."""
    value: np.ndarray
    interior: np.ndarray
    """Whether the search settled at a maximum with a stable curvature."""
    remaining: np.ndarray
    """The gain that one more step promised."""


def _derivatives(
    function: Objective, point: np.ndarray, root: np.ndarray, full: bool, width: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    problems, size = point.shape
    unit = np.eye(size)
    i, j = np.triu_indices(size if full else 0, 1)
    stencil = width * np.vstack([np.zeros(size), unit, -unit, unit[i] + unit[j]])
    values = function(point + (root @ stencil.T).transpose(2, 0, 1)).T
    centre, up, down, both = np.split(values, [1, 1 + size, 1 + 2 * size], axis=1)
    curvature = np.zeros((problems, size, size))
    curvature[:, range(size), range(size)] = 2 * centre - up - down
    curvature[:, i, j] = curvature[:, j, i] = up[:, i] + up[:, j] - both - centre
    return centre[:, 0], (up - down) / (2 * width), curvature / width**2


def maximise(
    function: Objective,
    start: np.ndarray,
    root: np.ndarray | None = None,
    *,
    tolerance: float = 1e-3,
    steps: int = 80,
    width: float = _STEP,
) -> Mode:
    """Climb from ``start`` (problem, dimension) until a step promises less than ``tolerance``."""
    problems, size = start.shape
    point = start.astype(float)
    root = np.broadcast_to(np.eye(size) if root is None else root, (problems, size, size)).copy()
    value, remaining = np.full(problems, -np.inf), np.full(problems, np.inf)
    interior, stalls = np.zeros(problems, bool), np.zeros(problems, int)
    for step in range(steps):
        # Far from the mode the diagonal serves as well, at a cost that is linear in the size.
        near = bool((remaining < max(3, 10 * tolerance)).any())
        full = size <= _CHEAP or near or (step > 3 and step % 2 == 0)
        with np.errstate(all="ignore"):
            value, gradient, curvature = _derivatives(function, point, root, full, width)
        usable = np.isfinite(curvature).all(axis=(1, 2)) & (np.abs(curvature).max((1, 2)) < 1e12)
        gradient[~usable], curvature[~usable] = 0, 1e3 * np.eye(size)
        signed, axes = np.linalg.eigh(curvature)
        scaled = axes / np.sqrt(np.maximum(np.abs(signed), 1e-3))[:, None, :]
        newton = np.einsum("pi,pij->pj", gradient, scaled)
        root = root @ scaled
        remaining = np.where(usable, (newton**2).sum(axis=1) / 2, np.inf)
        interior = full & (remaining < tolerance) & ((signed > 0.5) & (signed < 2)).all(axis=1)
        direction = np.einsum("pij,pj->pi", root, newton)
        if (interior | (stalls > 5)).all():
            point += direction * interior[:, None]
            return Mode(point, root, value + np.where(interior, remaining, 0), interior, remaining)
        lengths = _LENGTHS[:2] if remaining.max() < 0.05 else _LENGTHS
        trials = point + lengths[:, None, None] * direction
        heights = np.nan_to_num(function(trials), nan=-np.inf, posinf=-np.inf, neginf=-np.inf)
        best = heights.argmax(axis=0), np.arange(problems)
        with np.errstate(invalid="ignore"):
            stalls = np.where(heights[best] - value > tolerance / 100, 0, stalls + 1)
        point, value = trials[best], heights[best]
    return Mode(point, root, value, interior, remaining)


def settle(function: Objective, found: Mode, tolerance: float) -> Mode:
    """Try wider differences where a search is at the top, but noise upsets its curvature."""
    noisy = ~found.interior & (found.remaining < tolerance)
    if not noisy.any():
        return found
    again = maximise(
        function, found.point, found.root, tolerance=tolerance, steps=5, width=_WIDE_STEP
    )
    fields = [field.copy() for field in found]
    for field, new in zip(fields, again, strict=True):
        field[noisy & again.interior] = new[noisy & again.interior]
    return Mode(*fields)
