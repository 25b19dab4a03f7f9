"""Rules, from coarse to fine, that integrate a peak which is nowhere wider than a unit Normal."""

from collections.abc import Callable
from functools import cache, partial
from itertools import product
from typing import NamedTuple

import numpy as np

_REACH = 7.5  # prior SDs from the peak, beyond which lies less than 1e-12
# By the number of axes, the nodes along each: of Gauss-Hermite rules, and then of stretched ones.
_HERMITE = {1: (3, 5, 9, 15), 2: (3, 5, 7, 10, 15), 3: (3, 4, 5, 7, 9, 13)}
_STRETCHED = {1: tuple(2**i for i in range(6, 14)), 2: (32, 48, 72, 128)}
_SCATTERED = (64, 256, 1024, 4096)
_TRUSTED = {1: 4, 2: 4, 3: 2}


class Rule(NamedTuple):
    """A rule of ``size`` nodes.

    ``around`` takes the roots (problem, axis, axis) of the peaks' covariances. It gives the nodes
    (node, problem, axis) as offsets from the peaks, and their log weights (node, problem), which
    include the constant of a standard Normal density.
    """

    size: int
    around: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
    spans_prior: bool = False


@cache
def scattered(axes: int, count: int) -> np.ndarray:
    """Quasi-random standard Normal points, in antithetic pairs and with exactly unit covariance."""
    from scipy.stats import qmc

    half = qmc.MultivariateNormalQMC(np.zeros(axes), rng=0).random(count // 2)
    points = np.vstack([half, -half])
    return points @ np.linalg.inv(np.linalg.cholesky(points.T @ points / count)).T


def _grid(values: np.ndarray, axes: int) -> np.ndarray:
    return np.array(list(product(values, repeat=axes)))


def _normal(
    points: np.ndarray, weights: np.ndarray, root: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A rule for the expectation under a standard Normal, scaled to each peak."""
    log_weights = np.log(weights / weights.sum()) + (points**2).sum(axis=1) / 2
    return (root @ points.T).transpose(2, 0, 1), log_weights[:, None] + np.linalg.slogdet(root)[1]


def _stretched(grid: np.ndarray, step: float, root: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The midpoint rule after a sinh, which is fine at the peak and still spans the whole prior.

    A group with no events has the prior's tail on one side and a cliff on the other, to which
    Gauss-Hermite rules converge very slowly.
    """
    axes, lengths, _ = np.linalg.svd(root)
    span = np.arcsinh(_REACH / lengths)
    angles = grid[:, None] * span
    log_weights = np.log(np.cosh(angles) * (lengths * span * step / np.sqrt(2 * np.pi))).sum(axis=2)
    return np.einsum("pij,npj->npi", axes, lengths * np.sinh(angles)), log_weights


@cache
def ladder(axes: int) -> tuple[list[Rule], int]:
    """The rules, and the place of the first that is fine enough to judge others."""
    rules: list[Rule] = []
    for count in _HERMITE.get(axes, ()):
        nodes, weights = (_grid(a, axes) for a in np.polynomial.hermite_e.hermegauss(count))
        rules.append(Rule(len(nodes), partial(_normal, nodes, weights.prod(axis=1))))
    for count in _STRETCHED.get(axes, ()):
        grid = _grid((2 * np.arange(count) + 1) / count - 1, axes)
        rules.append(Rule(len(grid), partial(_stretched, grid, 2 / count), spans_prior=True))
    for count in () if rules else _SCATTERED:
        rules.append(Rule(count, partial(_normal, scattered(axes, count), np.ones(count))))
    return rules, _TRUSTED.get(axes, 1)
