"""Set up the chains, fit the surrogate to where they go, and run them."""

from collections.abc import Callable
from functools import partial
from math import ceil, prod

import numpy as np

from ... import parallel
from ...evaluation import proof
from ...modelling import Likelihood, ModelGraph, distinct_rows
from ..nuts.tape import Unsuited
from . import passes
from .blocks import Layout, stacked
from .formulas import Formulas
from .moves import sweeps
from .state import CLIMBING, GROUPS, NOW, SAMPLING, SCALES, START, TUNING, Chain, System

_SETTLING = 3  # sweeps in which only the effects and the coefficients move
_CLIMBS = (1, 1, 2, 2, 4, 4, 8, 8)  # sweeps between the first fits of the surrogate
_WINDOWS = (0.15, 0.3, 0.55)  # shares of the tuning
_AT_ONCE = 20_000_000  # rows times sweeps between chances to interrupt
_BEST_STEP = 2.3  # in posterior SDs
_MOST_LOOSE = 8
_LOOSE = 0.6  # units by which one posterior SD along a direction changes some row's predictor
_DIFFERENCE = 0.05  # of the width of a row's likelihood


class Sampler:
    """Chains on a model that has a `Predictor`. One that it cannot take raises `Unsuited`."""

    def __init__(self, graph: ModelGraph, chains: int, rng: np.random.Generator) -> None:
        declared, (term,) = graph.declared, graph.terms
        assert declared.predictor is not None
        self._graph, self._stated = graph, declared.predictor
        name = self._stated.coefficients
        self._priors = {k: p for k, p in declared.priors.items() if k.startswith(f"{name}[")}
        if not all(
            p.unbounded and p.plus.keys() <= self._priors.keys() for p in self._priors.values()
        ):
            raise Unsuited
        self._formulas = formulas = graph.cached("formulas", partial(Formulas, graph))
        values = graph.unconstrain({k: v[None] for k, v in declared.start.items()})
        self._shapes = [values[i].shape[1:] for i in formulas.order]
        start = np.concatenate([values[i].ravel() for i in formulas.order])
        owners = np.repeat(formulas.owners, list(map(prod, self._shapes)))
        self.size, count = len(start), len(self._priors)
        self._own = np.flatnonzero(owners < 0)[count:]

        data, (self._weights,) = graph.distinct
        rows = term.rows[distinct_rows([v.get_value(borrow=True) for v in term.inputs])[0]]
        self.rows = len(rows)
        self._bound = bound = formulas.bind([*data, self._weights], self._shapes)
        self._layout = layout = Layout(self._stated.terms, rows)
        # The coefficients are an affine function of the values in which they are sampled.
        corners = np.tile(start, (count + 1, 1))
        corners[:, :count] = np.eye(count + 1, count, -1)
        found = self._named(corners)[name]
        self._origin, self._root = found[0], (found[1:] - found[0]).T
        matrix = self._stated.matrix[rows]
        calls = [bound.tape.function.address, bound.tape.table.ctypes.data, formulas.rows.address]
        self._system = System(
            np.array([*calls, 1 + layout.turns.shape[1]]),
            bound.columns,
            layout.factors,
            layout.places,
            layout.slopes,
            layout.turns,
            np.ascontiguousarray((matrix @ self._root).T),
            np.eye(count),
            np.zeros(1, np.int64),
            np.empty((3, self.rows)),
            np.array([0 * start, start]),
            np.zeros(count),
        )
        gathered = layout.gathered()
        self._blocks = stacked([layout.block(*each, count, self.size) for each in gathered])
        self._moved = [np.flatnonzero(np.isin(owners, members)) for members, _ in gathered]
        self._moved[0] = np.r_[self._own, self._moved[0]]
        self._blocks.counts[:, 1], self._blocks.counts[0, 2] = (
            list(map(len, self._moved)),
            len(self._own),
        )
        # No parameter is known better than this, and steps grow faster than they shrink.
        self._spread = np.r_[layout.factors[:, GROUPS], self._weights.sum()][owners] ** -0.5
        self._rngs, level = rng.spawn(chains), matrix @ self._origin
        self._chains = [self._chain(start, level, own) for own in self._rngs]
        self._aim(start, np.diag(self._spread**2))
        weights, self._rough = (
            self._stated.precision[rows] * self._weights,
            self._stated.rough[rows],
        )
        self._set_surrogate(weights, weights * self._rough, start)

    def _chain(self, start: np.ndarray, level: np.ndarray, rng: np.random.Generator) -> Chain:
        blocks, count = self._blocks, len(self._priors)
        latent = np.zeros((2, self._layout.size + count))
        cells = self._layout.turns.shape[1]
        chain = Chain(
            np.zeros((2, self._bound.size)),
            np.zeros((2, self._bound.size + 1)),
            np.zeros((2, cells + 1)),
            np.zeros((2, self.rows)),
            latent,
            np.zeros((1 + self._formulas.scratch, self.rows)),
            np.zeros(blocks.columns.shape[1]),
            np.zeros((SCALES + 1, max(latent.shape[1], cells))),
            np.zeros((len(blocks.counts), self.size)),
            np.ones((len(blocks.ends), blocks.ends.shape[1] + _MOST_LOOSE)),
            np.ones(len(blocks.counts)),
            np.zeros((3, self.rows)),
        )
        chain.point[NOW, : self.size] = start + rng.uniform(-0.5, 0.5, self.size)
        latent[NOW, -count:] = chain.point[NOW, :count]
        chain.predictor[NOW] = level + latent[NOW, -count:] @ self._system.fixed
        if not np.isfinite(passes.settle(self._system, chain)):
            raise Unsuited
        return chain

    def _values(self, points: np.ndarray) -> list[np.ndarray]:
        pieces = np.hsplit(points, np.cumsum(list(map(prod, self._shapes)))[:-1])
        return [v.reshape(len(v), *shape) for v, shape in zip(pieces, self._shapes, strict=True)]

    def _named(self, points: np.ndarray) -> dict[str, np.ndarray]:
        """The variables that are not group effects."""
        values = dict(zip(self._formulas.order, self._values(points), strict=True))
        return self._graph.constrain([values.get(i) for i in range(len(self._graph.free))])

    def proved(self) -> bool:
        """Whether the compiled densities are the model's own, at a point away from the start."""
        graph, system, rng = self._graph, self._system, np.random.default_rng(0)
        spare = Chain(*(array.copy() for array in self._chains[0]))

        def trial() -> tuple[proof.Pairs, float]:
            points, effects = np.empty((1, self.size)), np.empty((1, self._layout.size))
            sweeps(system, self._blocks, spare, CLIMBING, 3, points, effects, rng)
            draws, out = self._draws(points[None], effects[None]), spare.outputs[NOW]
            pairs = [(spare.likelihood[NOW].sum(), Likelihood.of(graph, draws).total(draws)[0])]
            roots = [term.covariance.root(draws).ravel() for term in self._stated.terms]
            pairs.append((out[1 : system.calls[3]], np.concatenate(roots)))
            prior = self._formulas.plain_prior(
                *(v[0] for v in self._values(points)), *graph.distinct[0]
            )
            return [*pairs, (out[0], prior[0][()])], 1e-7

        verdict = graph.cached("gibbs", partial(proof.Proof, "The Gibbs sampler"))
        return verdict.holds(trial)

    def _set_surrogate(
        self, weights: np.ndarray, targets: np.ndarray, point: np.ndarray, *, turning: bool = False
    ) -> None:
        """Take each row's w and t, and make the coefficients' prior Normal near a point."""
        system, place = self._system, {name: i for i, name in enumerate(self._priors)}
        typical = max(weights.sum() / self._weights.sum(), self._stated.unit**-2)
        steps = _DIFFERENCE / np.sqrt(np.maximum(weights / self._weights, typical))
        system.surrogate[:] = weights, targets, steps
        prior, pull = np.zeros((len(place), len(place))), np.zeros(len(place))
        for name, each in self._priors.items():
            sums = np.eye(len(place))[place[name]]
            for other, multiple in each.plus.items():
                sums[place[other]] += multiple
            centre = (
                each.parameters.get("mu", each.parameters.get("alpha", 0)) - sums @ self._origin
            )
            along = sums @ self._root
            # A heavy tail pulls as would a Normal that is wider, the further out one stands.
            tails = each.parameters.get("nu", {"Normal": 1e12, "Cauchy": 1}.get(each.name, 4))
            distance = (along @ point[: len(place)] - centre) / each.spread
            precision = (tails + 1) / (tails + distance**2) / each.spread**2
            prior += precision * np.outer(along, along)
            pull += precision * centre * along
        if turning:
            self._turn(weights, prior)
        system.prior_pull[:] = pull @ system.basis
        self._layout.fill(
            self._blocks, weights, system.fixed, system.basis.T @ prior @ system.basis
        )

    def _turn(self, weights: np.ndarray, prior: np.ndarray) -> None:
        """Put last the directions in which the coefficients are loose, as with an empty arm.

        The likelihood is far from quadratic along those, and would hold back a joint move.
        """
        system, count = self._system, len(prior)
        precision = (
            system.fixed * weights
        ) @ system.fixed.T + system.basis.T @ prior @ system.basis
        root = np.linalg.inv(
            np.linalg.cholesky(precision + 1e-12 * np.diag(precision.diagonal()))
        ).T
        axes = root @ np.linalg.eigh(root.T @ system.fixed @ system.fixed.T @ root)[1]
        reach = abs(axes.T @ system.fixed).max(axis=1) / self._stated.unit
        axes = axes[:, reach.argsort()]
        system.loose[0] = min((reach > _LOOSE).sum(), _MOST_LOOSE)
        system.fixed[:], system.basis[:] = axes.T @ system.fixed, system.basis @ axes
        for chain in self._chains:
            chain.latent[NOW, -count:] = np.linalg.solve(system.basis, chain.point[NOW, :count])

    def _aim(self, centre: np.ndarray, covariance: np.ndarray) -> None:
        """Point each block's steps along the axes of its parameters' covariance."""
        for directions, moved in zip(self._blocks.directions, self._moved, strict=True):
            root = np.linalg.cholesky(covariance[np.ix_(moved, moved)])
            directions[0][: len(moved), moved] = root.T
            directions[1][: len(moved), moved] = np.linalg.inv(root)
            directions[2, 0] = centre
        for chain in self._chains:
            chain.steps[:] = _BEST_STEP

    def _powers(self, centre: np.ndarray) -> np.ndarray:
        """How the log of the likelihood's curvature changes with the family's parameters."""
        system, powers = self._system, np.zeros(self.size)
        spare = Chain(*(array.copy() for array in self._chains[0]))
        system.stiffness[0] = 0
        for i in self._own:
            nudge, curvatures = max(self._spread[i], 0.02), []
            for sign in (-1, 1):
                spare.point[NOW, : self.size], spare.sums[:] = centre, 0
                spare.point[NOW, i] += sign * nudge
                passes.settle(system, spare)
                passes.tally(system, spare)
                curvatures.append(spare.sums[2].clip(0).sum())
            with np.errstate(all="ignore"):
                powers[i] = np.nan_to_num(np.log(curvatures[1] / curvatures[0]) / (2 * nudge))
        return powers.clip(-2, 2)

    def _window(self, phase: int, length: int, report: Callable[[int], None]) -> None:
        """Sweep, and fit the surrogate and the steps to what the chains saw."""
        for chain in self._chains:
            chain.sums[:] = 0
        points = self._advance(phase, length, 1, report)[0].reshape(-1, self.size)
        centre, system = points.mean(axis=0), self._system
        level, slope, curvature = np.sum([chain.sums for chain in self._chains], axis=0) / len(
            points
        )
        scale = passes.stiffness(system, centre)
        weights = np.nan_to_num(scale * curvature, posinf=0).clip(0)
        slope = np.nan_to_num(scale * slope, posinf=0, neginf=0)
        # A slope with no curvature, as in a heavy tail, would pull far past the row's own estimate.
        distance = abs(self._rough - level) + system.surrogate[2] / _DIFFERENCE
        weights = np.maximum(weights, abs(slope) / distance / (1 if phase == CLIMBING else 10))
        if phase == TUNING or length == _CLIMBS[-1]:
            # Few draws say little about correlations, and a chain that is stuck nothing at all.
            covariance = np.atleast_2d(np.cov(points.T))
            variance = np.maximum(covariance.diagonal(), 1e-2 * self._spread**2)
            share = len(points) / (len(points) + 5 * len(self._moved[0]) + 50)
            self._aim(centre, share * covariance + (1 - share) * np.diag(variance))
            self._spread = np.sqrt(variance)
        self._set_surrogate(weights, slope + weights * level, centre, turning=phase == TUNING)
        system.stiffness[:] = self._powers(centre) if len(self._own) else 0 * centre, centre

    def _draw_effects(self, report: Callable[[int], None]) -> None:
        """Leave the start with the SDs held still. Effects of zero would draw those toward zero."""
        directions = self._blocks.counts[:, 1:].copy()
        self._blocks.counts[:, 1:] = 0
        for _ in range(_SETTLING):
            self._window(CLIMBING, 1, report)
        self._blocks.counts[:, 1:] = directions

    def _advance(
        self,
        phase: int,
        draws: int,
        thin: int,
        report: Callable[[int], None],
        *,
        keep: bool = False,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The points, and if they are to be kept the effects, as (chain, draw, element)."""
        points = np.empty((len(self._chains), draws, self.size))
        effects = np.empty((len(self._chains), draws * keep, self._layout.size))

        def run(part: slice, c: int) -> None:
            state = self._system, self._blocks, self._chains[c]
            sweeps(*state, phase, thin, points[c, part], effects[c, part], self._rngs[c])

        for part in parallel.slices(draws, _AT_ONCE / (thin * self.rows * len(self._chains))):
            parallel.in_threads(partial(run, part), range(len(self._chains)), "Gibbs")
            report(thin * (part.stop - part.start))
        return points, effects

    def _draws(self, points: np.ndarray, effects: np.ndarray) -> dict[str, np.ndarray]:
        found, effects = (
            self._named(points.reshape(-1, self.size)),
            effects.reshape(-1, effects.shape[2]),
        )
        for term, factor in zip(self._stated.terms, self._layout.factors, strict=True):
            for i, name in enumerate(term.effects):
                found[name] = effects[:, factor[START] + i * factor[GROUPS] :][:, : factor[GROUPS]]
        return {v.name: found[v.name] for v in self._graph.named if v.name in found}

    def sample(self, draws: int, thin: int, tune: int, *, climb: bool) -> dict[str, np.ndarray]:
        """Tune for so many sweeps, after a first ``climb``, and draw the model's variables."""
        windows = [(CLIMBING, length) for length in _CLIMBS if climb]
        windows += [(TUNING, max(2, ceil(share * tune))) for share in _WINDOWS]
        total, done = sum(length for _, length in windows) + draws * thin + climb * _SETTLING, [0]
        with parallel.progress("Gibbs", total) as report:

            def count(more: int) -> None:
                done[0] += more
                report(done[0])

            if climb:
                self._draw_effects(count)
            for phase, length in windows:
                self._window(phase, length, count)
            return self._draws(*self._advance(SAMPLING, draws, thin, count, keep=True))


def prepared(graph: ModelGraph, chains: int, rng: np.random.Generator) -> Sampler | None:
    """A sampler, if the model suits one and its compiled densities prove right."""
    if not graph.origin.intact or graph.declared.predictor is None:
        return None
    try:
        sampler = Sampler(graph, chains, rng)
    except Unsuited:
        return None
    return sampler if sampler.proved() else None
