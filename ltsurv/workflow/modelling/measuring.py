"""Fill in each `GaussianApproximation`, by finite differences of the model's own likelihood."""

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors

from ..numerics import maximise
from ..parallel import slices
from .factors import GaussianApproximation
from .graph import Draws, ModelGraph
from .likelihood import Likelihood

_NUDGE = 0.02  # of a shared parameter, in its sampler's coordinates
_STEP = 0.3  # of an effect, in its group's posterior SDs
_HELD = 2_000_000  # values of effects at once
_EXACT = 1e-6  # the largest relative error of an approximation that counts as exact


def measure(graph: ModelGraph) -> None:
    """Measure at the starting values. The model's data change, so ``graph`` is then stale."""
    declared = graph.declared
    start = graph.unconstrain({name: value[None] for name, value in declared.start.items()})
    with np.errstate(all="ignore"):
        exact = [_Groups(graph, each, start).measure() for each in declared.approximations]
    declared.exact = len(declared.populations) == 1 and all(exact)


class _Groups:
    """The log-likelihood of one factor's groups, near the start of the other parameters."""

    def __init__(
        self, graph: ModelGraph, approximation: GaussianApproximation, start: list[np.ndarray]
    ) -> None:
        self._graph, self._approximation, self._start = graph, approximation, start
        self._shape = len(approximation.factor), len(approximation.names)
        self._shared = [rv.name for rv in graph.declared.shared_by_groups(graph.free)]
        effects = [graph.model[name] for name in approximation.names]
        terms = [term.pointwise for term in graph.declared.terms]
        self._direct = {variable.name for variable in ancestors(terms, blockers=effects)}
        self._reference = self._parameters({})
        factor, likelihood = approximation.factor, Likelihood.of(graph, self._reference)
        self._totals = likelihood.by_group(factor.codes, len(factor))
        self._mean, (root,) = self._population(self._reference)
        self._peak, self._axes, self._curvature = self._peaks(self._mean, root)

    def _parameters(self, moves: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """All the variables, with some moved from the start by steps (point, element)."""
        graph, count = self._graph, max(map(len, moves.values()), default=1)
        values = [np.repeat(value, count, axis=0) for value in self._start]
        for rv, value in zip(graph.free, values, strict=True):
            if rv.name in moves:
                value += graph.declared.steps.get(rv.name, 1) * moves[rv.name].reshape(value.shape)
        named = graph.constrain(values)
        # What follows from the effects must follow from those that are tried.
        return {name: named[name] for name in self._shared + graph.declared.effects()}

    def _population(self, at: Draws) -> tuple[np.ndarray, np.ndarray]:
        """The effects' means (point, group, effect), and a root of their covariance."""
        approximation, (groups, count) = self._approximation, self._shape
        entries = [*approximation.mean, *approximation.root.values()]
        purpose = ("population", *approximation.names)
        found = self._graph.evaluate(purpose, lambda: list(map(pt.as_tensor, entries)), at)
        found = [np.broadcast_to(v.reshape(len(v), -1), (len(v), groups)) for v in found]
        root = np.zeros((*found[0].shape, count, count))
        for (i, j), values in zip(approximation.root, found[count:], strict=True):
            root[..., i, j] = values
        return np.stack(found[:count], axis=-1), root

    def _heights(self, at: Draws, mean: np.ndarray, deviations: np.ndarray) -> np.ndarray:
        """Log-likelihoods (deviation, point, group) at deviations (deviation, group, effect)."""
        approximation, points = self._approximation, len(mean)
        draws = {name: np.concatenate([values] * len(deviations)) for name, values in at.items()}
        linked = (mean + deviations[:, None]).reshape(-1, *self._shape)
        for k, name in enumerate(approximation.names):
            draws[name] = approximation.links[k].natural(linked[..., k], np)
        return self._totals(draws).reshape(len(deviations), points, -1)

    def measure(self) -> bool:
        """Fill in the approximation, and say whether it is exact."""
        approximation, effects = self._approximation, range(self._shape[1])
        at_peak = self._derivatives(self._reference, self._mean)[0][0]
        slope = at_peak + np.matvec(self._curvature, self._peak)
        slopes, powers = self._couplings()
        for i in effects:
            approximation.slope[i].set_value(slope[:, i].copy())
            for j in range(i + 1):
                approximation.curvature[i][j].set_value(self._curvature[:, i, j].copy())
        first, reference = 0, self._linked(self._reference)[0]
        for name, coupling in approximation.couplings.items():
            own = slice(first, first := first + self._reference[name].size)
            coupling.reference.set_value(reference[own])
            for i in effects:
                coupling.slopes[i].set_value(slopes[own, :, i].T.copy())
            if coupling.power is not None:
                coupling.power.set_value(powers[own])
        return self._is_exact(slope, slopes, powers)

    def _is_exact(self, slope: np.ndarray, slopes: np.ndarray, powers: np.ndarray) -> bool:
        """Whether it holds far from where it was measured, with every parameter moved."""
        rng, peak = np.random.default_rng(0), self._peak
        moves = {name: rng.uniform(-1, 1, self._reference[name].shape) for name in self._shared}
        at = self._parameters(moves)
        change = self._linked(at)[0] - self._linked(self._reference)[0]
        away = 5 * np.matvec(self._axes, rng.standard_normal(peak.shape))
        heights = self._heights(at, self._population(at)[0], np.stack([peak + away, peak]))
        rise = slope + np.tensordot(change, slopes, 1) - np.matvec(self._curvature, peak + away / 2)
        expected = np.exp(powers @ change) * np.vecdot(rise, away)
        error = abs(heights[0, 0] - heights[1, 0] - expected)
        return bool((error < _EXACT * (25 + abs(expected))).all())

    def _derivatives(self, at: Draws, mean: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The slope (point, group, effect) at the peak, and a sum of curvatures (point)."""
        steps = _STEP * self._axes.transpose(2, 0, 1)
        stencil = self._peak + np.concatenate([0 * steps[:1], steps, -steps])
        heights = self._heights(at, mean, stencil)
        centre, up, down = np.split(heights, [1, 1 + len(steps)])
        sound = np.isfinite(heights).all(axis=(0, 1))
        bend = np.where(sound, 2 * centre - up - down, 0).sum(axis=(0, 2))
        along_axes = np.where(sound, up - down, 0) / (2 * _STEP)
        return np.einsum("kpg,gki->pgi", along_axes, np.linalg.inv(self._axes)), bend

    def _peaks(self, mean: np.ndarray, root: np.ndarray) -> tuple[np.ndarray, ...]:
        """Each group's posterior mode, a root of its covariance, and the likelihood's curvature."""
        inverse, starts = np.linalg.inv(root), self._approximation.starts
        start = [0 * m if s is None else s - m for s, m in zip(starts, mean[0].T, strict=True)]

        def height(standard: np.ndarray) -> np.ndarray:
            deviations, parts = np.matvec(root, standard), slices(len(standard), _HELD / mean.size)
            found = [self._heights(self._reference, mean, deviations[part]) for part in parts]
            return np.concatenate(found)[:, 0] - (standard**2).sum(axis=-1) / 2

        first = np.matvec(inverse, np.column_stack(start))
        found = maximise(height, first, np.eye(self._shape[1]) / 5, tolerance=0.02, steps=20)
        # The prior has unit curvature here, and the rest is the likelihood's.
        values, vectors = np.linalg.eigh(found.root @ found.root.mT)
        values = np.where((found.remaining < 1)[:, None], values.clip(1e-300, 1), 1)
        across = inverse.mT @ vectors
        curvature = (across * (1 / values - 1)[:, None]) @ across.mT
        return np.matvec(root, found.point), root @ vectors * np.sqrt(values)[:, None], curvature

    def _linked(self, at: Draws) -> np.ndarray:
        """The coupled parameters on their links' scales, as (point, element)."""
        size = len(next(iter(at.values())))
        couplings = self._approximation.couplings.items()
        parts = [each.link.linked(at[name], np).reshape(size, -1) for name, each in couplings]
        return np.hstack([np.empty((size, 0)), *parts])

    def _couplings(self) -> tuple[np.ndarray, np.ndarray]:
        """The slopes' derivatives (element, group, effect), and the curvature's powers (element).

        Each parameter moves as its sampler would move it, with an intercept making up for a slope.
        A step in that slope alone would swamp the differences if its covariate lay far from zero.
        """
        couplings = self._approximation.couplings
        sizes = [self._reference[name].size for name in couplings]
        total, edges = sum(sizes), np.cumsum(sizes)[:-1]
        scales = np.repeat([each.power is not None for each in couplings.values()], sizes)
        in_likelihood = np.repeat([name in self._direct for name in couplings], sizes)
        moved, growths = np.empty((total, total)), np.zeros(total)
        changes = np.empty((total, *self._shape))
        at_once = _HELD / (10 * np.prod(self._shape) * self._shape[1])
        for part in slices(total, at_once) if total else []:
            steps = _NUDGE * np.eye(total)[part]
            moves = np.hsplit(np.vstack([steps, -steps]), edges)
            at = self._parameters(dict(zip(couplings, moves, strict=True)))
            mean = self._population(at)[0]
            (up, down), (bend_up, bend_down) = (np.split(v, 2) for v in self._derivatives(at, mean))
            moved[part] = np.subtract(*np.split(self._linked(at), 2))
            grows = scales[part] & (bend_up * bend_down > 0)
            growths[part] = np.where(grows, np.log(bend_up / bend_down), 0)
            half = np.exp(growths[part] / 2)[:, None, None]
            # A move of the population's mean alone must leave each peak exactly where it is.
            shift = np.subtract(*np.split(mean, 2))
            direct = moved[part][:, in_likelihood].any(axis=1)[:, None, None]
            measured = up / half - down * half
            changes[part] = np.where(direct, measured, -np.matvec(self._curvature, shift))
        slopes = np.linalg.solve(moved, changes.reshape(total, np.prod(self._shape)))
        return slopes.reshape(changes.shape), np.linalg.solve(moved, growths)
