"""Interpolation in the linear predictor, for many rows that differ in nothing else.

Within a draw, a prediction is then one smooth function of that predictor, and a few dozen values
of it stand for any number of rows.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.polynomial.chebyshev import chebvander

from ..workflow.batched import BLOCK
from ..workflow.parallel import slices

_TOLERANCE = 2e-9


class Interpolant(NamedTuple):
    """Chebyshev coefficients (degree, width, draw), and the rows' places (row, draw) in [-1, 1]."""

    coefficients: np.ndarray
    places: np.ndarray
    infinite: np.ndarray

    def _polynomials(self) -> Iterator[tuple[slice, int, np.ndarray]]:
        for rows in slices(len(self.places), BLOCK // (2 * self.places.shape[1])):
            twice = 2 * self.places[rows]
            before, now = twice / 2, np.ones_like(twice)
            for degree in range(len(self.coefficients)):
                yield rows, degree, now
                before, now = now, np.subtract(twice * now, before, out=before)

    def values(self) -> np.ndarray:
        """The function at each row, as (row, width, draw)."""
        total = np.zeros((len(self.places), *self.coefficients.shape[1:]))
        for rows, degree, polynomial in self._polynomials():
            total[rows] += polynomial[:, None] * self.coefficients[degree]
        total[:, self.infinite] = np.inf
        return total

    def mean(self, shares: np.ndarray) -> np.ndarray:
        """The function's mean over rows that have shares (row, draw), as (width, draw)."""
        moments = np.zeros((len(self.coefficients), 1, self.places.shape[1]))
        for rows, degree, polynomial in self._polynomials():
            moments[degree] += np.einsum("ij,ij->j", polynomial, shares[rows])
        return np.where(self.infinite, np.inf, (moments * self.coefficients).sum(axis=0))


def interpolate(
    function: Callable[[np.ndarray], np.ndarray], eta: np.ndarray
) -> Interpolant | None:
    """Fit a function from predictors (row, draw) to values (row, width, draw), to about 1e-9.

    The result is None if evaluating every row would be little slower, or if it is not smooth.
    """
    low, high = eta.min(axis=0), eta.max(axis=0)
    centre, half = (low + high) / 2, np.maximum((high - low) / 2, 1e-12)
    degree, values = 4, None
    while 3 * degree < min(len(eta) - 12, 400):
        nodes = np.cos(np.linspace(0, np.pi, degree + 1))
        if values is None:
            values = function(centre + half * nodes[:, None])
        else:
            between = function(centre + half * nodes[1::2, None])
            values = np.insert(values, np.arange(1, len(values)), between, axis=0)
        infinite = (values == np.inf).all(axis=0)
        finite = np.where(infinite, 0, values)
        if not np.isfinite(finite).all():
            return None
        coefficients = np.tensordot(np.linalg.inv(chebvander(nodes, degree)), finite, 1)
        needed = np.abs(coefficients).max(axis=(1, 2)) > _TOLERANCE / 10
        if np.abs(coefficients[-2:]).max() < _TOLERANCE:
            kept = np.flatnonzero(needed).max(initial=0) + 1
            return Interpolant(coefficients[:kept], (eta - centre) / half, infinite)
        degree *= 2
    return None
