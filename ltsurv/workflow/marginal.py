"""The likelihood of a whole group, with its effects integrated over their population.

The integral is adaptive Gauss-Hermite quadrature: for each draw and group, the nodes are centred
and scaled at the integrand's own peak. It is exact for Gaussian effects and errors.
"""

from functools import cache
from itertools import product

import numpy as np

from .density import Density, Draws
from .groups import effect_names, population_map, shared_by_groups
from .likelihood import Likelihood
from .mode import Objective, maximise
from .parallel import in_threads, slices
from .psis import log_sum_exp

_NODES = {1: 15, 2: 9, 3: 5}  # along each axis, by the number of effects
_SCATTERED = 256
_CHUNK = 1_000_000


def _scattered(count: int) -> np.ndarray:
    """Quasi-random standard normal points, in antithetic pairs."""
    from scipy.stats import qmc

    half = qmc.MultivariateNormalQMC(np.zeros(count), rng=0).random(_SCATTERED // 2)
    return np.vstack([half, -half])


@cache
def _rule(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and log weights that integrate a near-standard-normal function over all space."""
    if count in _NODES:
        nodes, weights = np.polynomial.hermite_e.hermegauss(_NODES[count])
        grid = np.array(list(product(range(len(nodes)), repeat=count)))
        points, log_weights = nodes[grid], np.log(weights / weights.sum())[grid].sum(axis=1)
    else:
        points, log_weights = _scattered(count), np.full(_SCATTERED, -np.log(_SCATTERED))
        points = points @ np.linalg.inv(np.linalg.cholesky(points.T @ points / _SCATTERED)).T
    return points, log_weights + (points**2).sum(axis=1) / 2


def marginal_log_likelihood(
    density: Density,
    likelihood: Likelihood,
    draws: Draws,
    groups: np.ndarray,
    without: np.ndarray | None = None,
) -> np.ndarray:
    """An array (draws, groups) for the groups at the given positions, ``without`` some rows."""
    assert density.statement is not None
    labels = density.statement.recipe.groups
    assert labels is not None
    everyone, count = len(labels.categories), len(effect_names(density))
    place = np.full(everyone, -1)
    place[groups] = np.arange(len(groups))
    codes = place[labels.codes]
    codes[[] if without is None else without] = -1
    total = likelihood.by_group(codes, len(groups))
    to_effects = population_map(density)
    priors = (density.statement.priors.get(name) for name in effect_names(density))
    all_alike = not any(np.ndim(v) for each in priors if each for v in each[0].parameters.values())
    size = len(next(iter(draws.values())))
    common = {v.name: draws[v.name] for v in shared_by_groups(density) if v.name in draws}

    def integrand(part: slice) -> Objective:
        """The log integrand over standardised effects: a problem for each draw and group."""

        def height(points: np.ndarray) -> np.ndarray:
            repeated = {k: np.concatenate([v[part]] * len(points)) for k, v in common.items()}
            own = points.reshape(-1, len(groups), count).transpose(0, 2, 1)
            if all_alike:
                # Groups that are not scored keep no rows, so any value will do for them.
                effects = {
                    k: v[:, np.maximum(place, 0)] for k, v in to_effects(repeated, own).items()
                }
            else:
                effects = to_effects(repeated, own[:, :, np.maximum(place, 0)])
            values = total(repeated | effects).reshape(points.shape[:2])
            return np.where(np.isnan(values), -np.inf, values) - (points**2).sum(axis=2) / 2

        return height

    # One thorough search, at one draw, gives every other draw its start.
    first = integrand(slice(0, 1))
    candidates = np.vstack([np.zeros(count), _scattered(count)])
    heights = first(np.broadcast_to(candidates[:, None], (len(candidates), len(groups), count)))
    guide = maximise(first, candidates[heights.argmax(axis=0)], np.eye(count) / 10)
    nodes, log_weights = _rule(count)

    def integrate(part: slice) -> np.ndarray:
        height, many = integrand(part), part.stop - part.start
        start, root = np.tile(guide.point, (many, 1)), np.tile(guide.root, (many, 1, 1))
        peak = maximise(height, start, root, tolerance=0.05, steps=25)
        # The prior alone has unit curvature, so a wider peak than that is a failed search.
        root = peak.root / np.maximum(np.abs(peak.root).max(axis=(1, 2), keepdims=True) / 2, 1)
        values = height(peak.point + (root @ nodes.T).transpose(2, 0, 1)) + log_weights[:, None]
        return (log_sum_exp(values, axis=0) + np.linalg.slogdet(root)[1]).reshape(many, -1)

    parts = slices(size, min(_CHUNK / (len(nodes) * everyone * count), size / 2))
    return np.vstack(in_threads(integrate, parts, "Integrating group effects"))
