"""The likelihood of a whole group, with its effects integrated over their population.

For each draw and group, the nodes are centred and scaled at the integrand's own peak. Each group
gets the cheapest rule that agrees, at typical and extreme draws, with rules that have converged.
"""

from collections.abc import Sequence

import numpy as np

from ..errors import ReliabilityWarning, listing, warn
from ..modelling import Draws, Factor, Likelihood, ModelGraph
from ..numerics import Mode, Objective, Rule, ladder, log_sum_exp, maximise, scattered
from ..parallel import in_threads, slices
from ..results import population_map

_CHUNK = 1_000_000  # effects that a thread holds at once
_PROBES = 32  # evenly spaced draws at which the rules are compared
_CANDIDATES = 256
# Errors in the log-likelihood of one group, and of all. A total's Monte Carlo error is about 0.05.
_EACH, _TOTAL, _NOTICEABLE = 1e-3, 0.01, 0.05


class Marginal:
    """The marginal log-likelihood of a factor's groups at some draws, given any other factor's."""

    def __init__(
        self, graph: ModelGraph, likelihood: Likelihood, draws: Draws, factor: Factor
    ) -> None:
        declared = graph.declared
        self.labels, self._likelihood = factor.labels, likelihood
        self._count, self._size = len(declared.effects(factor)), len(next(iter(draws.values())))
        self._to_effects = population_map(graph, factor)
        self._alike = all(each.alike for each in declared.populations if each.factor is factor)
        common = declared.shared_by_groups(graph.named, factor)
        self._common = {v.name: draws[v.name] for v in common if v.name in draws}
        self._everyone = len(self.labels.categories)
        self._tolerance = min(_EACH, _TOTAL / self._everyone)
        own = [each for each in declared.populations if each.factor is factor]
        self._needed = np.ones((self._everyone, self._count), bool)  # by each group's likelihood
        for axis, absent in enumerate(each.absent for each in own for _ in each.names):
            if absent is not None:
                self._needed[absent, axis] = False
        self._lost = np.zeros(self._everyone, bool)  # whether a search found no peak

    def __call__(self, groups: np.ndarray, without: np.ndarray | None = None) -> np.ndarray:
        """An array (draws, groups) for the groups at the given positions, ``without`` some rows."""
        codes = self.labels.codes.astype(np.int64)
        codes[[] if without is None else without] = -1
        values, error = np.empty((self._size, len(groups))), np.empty(len(groups))
        kinds = np.unique(self._needed[groups], axis=0, return_inverse=True)[1]
        for some in (kinds == kind for kind in np.unique(kinds)):
            values[:, some], error[some] = self._over_same_effects(groups[some], codes)
        if not error.sum() < _NOTICEABLE:
            worst = groups[np.argsort(-error)[: (error > self._tolerance).sum()]]
            names = listing(self.labels.categories[worst], 5)
            amount = f" by {error.sum():.2g}" if np.isfinite(error).all() else ""
            warn(
                f"The integral over the effects of groups {names} has not converged, so the score "
                f"may be off{amount}. Give the effects narrower priors, or let fewer of them vary "
                "by group.",
                ReliabilityWarning,
            )
        return values

    def _over_same_effects(self, groups: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, ...]:
        """The integrals of groups that need the same effects, and their errors."""
        chosen, error = self._choose(groups, codes)
        rules, every = ladder(len(self._axes(groups)))[0], np.arange(self._size)
        values = np.empty((self._size, len(groups)))
        for level in np.unique(chosen):
            some = chosen == level
            values[:, some] = self._integrate(groups[some], codes, every, [rules[level]])[0]
        # A rule that spans the prior needs no exact peak, and the others do.
        lost = self._lost[groups] & ~np.array([rules[level].spans_prior for level in chosen])
        error[lost | np.isnan(values).any(axis=0)] = np.inf
        return values, error

    def _axes(self, groups: np.ndarray) -> np.ndarray:
        return np.flatnonzero(self._needed[groups[0]])

    def _probes(self) -> np.ndarray:
        """Evenly spaced draws, and the extremes of each scalar, such as the groups' SD."""
        scalars = [values for values in self._common.values() if values.ndim == 1]
        extremes = [end(values) for values in scalars for end in (np.argmin, np.argmax)]
        return np.unique(np.r_[np.linspace(0, self._size - 1, _PROBES), extremes].astype(int))

    def _choose(self, groups: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each group's place on the ladder of rules, and that rule's mean error."""
        (rules, trusted), probes = ladder(len(self._axes(groups))), self._probes()
        chosen, error = np.zeros(len(groups), int), np.zeros(len(groups))
        left = np.arange(len(groups))
        found = self._integrate(groups, codes, probes, rules[: trusted + 1])
        for level in range(trusted + 1, len(rules)):
            finer = self._integrate(groups[left], codes, probes, [rules[level]])
            with np.errstate(invalid="ignore"):
                errors = np.where(found == finer, 0, np.abs(found - finer)).mean(axis=1)
            good = errors < self._tolerance
            # The finest rule only judges the others, and is trusted once it has all but settled.
            chosen[left] = np.where(good[-1], good.argmax(axis=0), level - 1)
            error[left] = errors[chosen[left], np.arange(len(left))]
            unsettled = ~(errors[-1] < self._tolerance / 4)
            left, found = left[unsettled], np.concatenate([found, finer])[:, :, unsettled]
            if not left.size:
                break
        return chosen, error

    def _integrate(
        self, groups: np.ndarray, codes: np.ndarray, draws: np.ndarray, rules: Sequence[Rule]
    ) -> np.ndarray:
        """An array (rules, draws, groups). ``codes`` holds each row's group, or -1."""
        axes, place = self._axes(groups), np.full(self._everyone + 1, -1)
        count = len(axes)
        place[groups] = np.arange(len(groups))
        total = self._likelihood.by_group(place[codes], len(groups))
        # Groups that are not scored keep no rows, so any value will do for them.
        spread = np.maximum(place[:-1], 0)

        def integrand(some: np.ndarray) -> Objective:
            """The log integrand over standardised effects: a problem for each draw and group."""

            def height(points: np.ndarray) -> np.ndarray:
                repeated = {k: v[np.tile(some, len(points))] for k, v in self._common.items()}
                own = points.reshape(-1, len(groups), count).transpose(0, 2, 1)
                if count < self._count:
                    own, needed = np.zeros((len(own), self._count, len(groups))), own
                    own[:, axes] = needed
                if self._alike:
                    effects = {k: v[:, spread] for k, v in self._to_effects(repeated, own).items()}
                else:
                    effects = self._to_effects(repeated, own[:, :, spread])
                values = total(repeated | effects).reshape(points.shape[:2])
                return np.where(values < np.inf, values, -np.inf) - (points**2).sum(axis=2) / 2

            most = _CHUNK / (len(some) * self._everyone * self._count)
            return lambda points: np.vstack([height(points[s]) for s in slices(len(points), most)])

        # One thorough search, at one draw, gives every other draw its start.
        guide = _search_widely(integrand(draws[:1]), np.zeros((len(groups), count)))

        def integrate(part: slice) -> np.ndarray:
            height, many = integrand(draws[part]), part.stop - part.start
            start, root = np.tile(guide.point, (many, 1)), np.tile(guide.root, (many, 1, 1))
            peak = maximise(height, start, root, tolerance=0.05, steps=25)
            if not (peak.remaining < 0.5).all():
                peak = _search_widely(height, peak.point)
                lost = np.isfinite(peak.value) & ~(peak.remaining < 0.5)
                self._lost[groups[lost.reshape(many, -1).any(axis=0)]] = True
            # The prior alone has unit curvature, so a wider peak than that is a failed search.
            root = peak.root / np.maximum(np.abs(peak.root).max(axis=(1, 2), keepdims=True) / 2, 1)
            sums = [
                log_sum_exp(height(peak.point + offsets) + log_weights, axis=0)
                for offsets, log_weights in (rule.around(root) for rule in rules)
            ]
            return np.reshape(sums, (len(rules), many, -1))

        nodes = max(16, *(rule.size for rule in rules))
        parts = slices(
            len(draws), min(_CHUNK / (nodes * self._everyone * self._count), len(draws) / 2)
        )
        return np.concatenate(in_threads(integrate, parts, "Integrating group effects"), axis=1)


def _search_widely(height: Objective, start: np.ndarray) -> Mode:
    """Climb from the highest of ``start`` (problem, effect) and of points across the prior."""
    problems, count = start.shape
    across = np.repeat(scattered(count, _CANDIDATES)[:, None], problems, axis=1)
    candidates = np.concatenate([start[None], across, 3 * across[::4]])
    best = candidates[height(candidates).argmax(axis=0), np.arange(problems)]
    return maximise(height, best, np.eye(count) / 10, tolerance=0.01)
