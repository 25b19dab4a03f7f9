"""A block of rows that move between states from one start, and what can be measured of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import product
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from ...histories import Move, reachable
from ...workflow.parallel import slices
from ..life_tables import Background
from ..mixture import Mixture
from .flows import ByMove, forward, passed_through, renewed

SIDE_BY_SIDE = 6000
"""Rows, draws and frailties that step through the cells together, and stay in the cache."""
_MOST_HELD = 1_500_000  # values of one move's hazard
_INSTANT = 1e9  # an integral of a hazard over one cell, at which nobody stays
_LIGHTEST = 1e-8  # weight of a node that is worth evaluating
_BEYOND = 1.5  # times the last time, as far as which the length of a stay matters to a series


class Resolution(NamedTuple):
    """The cells in each unit of graded time, the parts that each is split in, and Gauss's nodes."""

    density: int = 6
    split: int = 1
    nodes: int = 5


class Measure(NamedTuple):
    """What to find for each state, at each time."""

    kind: Literal["probability", "incidence", "entries", "time"]
    states: Sequence[int]
    times: np.ndarray
    discount: float = 0.0


class Transition(NamedTuple):
    """A family, its parameters (row or 1, draw), and the SD of a frailty to sum over."""

    family: Any
    parameters: list[np.ndarray]
    sd: np.ndarray | None

    def cumulative(self, t: np.ndarray) -> np.ndarray:
        """The cumulative hazard, as (row, time, draw)."""
        zero = np.zeros((1, 1, 1, 1))
        arrays = [array[None, :, None] for array in self.parameters]
        return -Mixture(self.family, arrays, zero, zero, None).log_sf(t.reshape(1, -1, 1))

    def steps(self, t: np.ndarray) -> np.ndarray:
        """The hazard's integral between each two times."""
        with np.errstate(invalid="ignore"):
            return np.maximum(np.fmin(np.diff(self.cumulative(t), axis=1), _INSTANT), 0)


@cache
def gauss_rule(nodes: int, dimensions: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes (dimension, node) and weights for independent standard normals."""
    z, w = hermegauss(nodes)
    places = np.array(list(product(range(nodes), repeat=dimensions)), dtype=int).T
    weights = (w / w.sum())[places].prod(axis=0)
    # In one dimension the far nodes cost little, and carry much of a mean count.
    kept = weights > _LIGHTEST * (dimensions > 1)
    return z[places][:, kept], weights[kept] / weights[kept].sum()


@dataclass(frozen=True)
class Process:
    """Rows that have been in one ``state`` from ``since`` to ``start``.

    If they were ``quiet``, they have had no event in that time which left them in the same state.
    ``scale`` is about the length of a stay, and ``breaks`` are times at which hazards jump.
    """

    transitions: dict[Move, Transition]
    resets: bool
    state: int
    since: float
    start: float
    quiet: bool
    background: Background | None
    death: int | None
    scale: float
    breaks: np.ndarray
    resolution: Resolution

    @property
    def shape(self) -> tuple[int, ...]:
        """The numbers of rows and of draws."""
        arrays = (array for each in self.transitions.values() for array in each.parameters)
        rows, draws = np.broadcast_shapes(*(array.shape for array in arrays))
        return max(rows, self.background.age.size if self.background else 1), draws

    @property
    def frailties(self) -> int:
        """The number that are summed over."""
        return sum(each.sd is not None for each in self.transitions.values())

    def _at_nodes(self, cells: int) -> Iterator[tuple[Self, np.ndarray]]:
        """Some draws at a time, each repeated at every node, with log weights (row, draw, node)."""
        (rows, size), count = self.shape, self.frailties
        z, weights = gauss_rule(self.resolution.nodes, count) if count else ((), np.ones(1))
        together = min(SIDE_BY_SIDE, _MOST_HELD // cells)
        for some in slices(size, together // (rows * len(weights))):
            nodes, transitions = iter(z), {}
            for move, (family, parameters, sd) in self.transitions.items():
                own = [a if a.shape[1] == 1 < size else a[:, some] for a in parameters]
                eta, *rest = (
                    a.repeat(len(weights), axis=1) if a.shape[1] == own[0].shape[1] else a
                    for a in own
                )
                if sd is not None:
                    eta = eta + np.kron(sd[:, some], next(nodes))
                transitions[move] = Transition(family, [eta, *rest], None)
            each = replace(self, transitions=transitions)
            stayed = each._log_stayed().reshape(-1, some.stop - some.start, len(weights))
            yield each, np.log(weights) + stayed

    def _log_stayed(self) -> np.ndarray:
        stay = np.array([self.since, self.start]) - self.since * self.resets
        own = {target: each for (s, target), each in self.transitions.items() if s == self.state}
        exits = (each for to, each in own.items() if to != self.state or self.quiet or self.resets)
        spent = (each.steps(stay)[:, 0] for each in exits if self.since < self.start)
        return -sum(spent, np.zeros((1, self.shape[1])))

    @property
    def log_alive(self) -> np.ndarray:
        """The log chance of the stay that is known, as (row, 1, draw)."""
        parts = [np.logaddexp.reduce(weights, axis=2) for _, weights in self._at_nodes(2)]
        alive = np.broadcast_to(np.concatenate(parts, axis=1), self.shape)[:, None]
        if self.background is None:
            return alive
        return alive - self.background.cumulative(np.array(self.start))[0]

    def _mesh(self, elapsed: np.ndarray) -> np.ndarray:
        """Times since the start, closest near it, among whose even points are those asked for."""
        end, (density, split, _) = elapsed.max(), self.resolution
        breaks = self.breaks - self.start
        edges = np.r_[0, elapsed, breaks[(breaks > 0) & (breaks < end)]]
        edges, scale = np.unique(np.r_[edges, end * _BEYOND * self.resets]), min(self.scale, end)
        graded = np.arcsinh(np.cbrt(edges / scale))
        counts = 2 * split * np.ceil(np.diff(graded) * density - 1e-9).clip(1).astype(int)
        places = np.r_[0, np.cumsum(counts)]
        mesh = scale * np.sinh(np.interp(np.arange(places[-1] + 1), places, graded)) ** 3
        mesh[places] = edges
        return mesh

    def measure(self, what: Measure) -> np.ndarray:
        """A measure as (row, state, time, draw), extrapolated to cells of no width."""
        elapsed = np.maximum(what.times - self.start, 0)
        mesh = self._mesh(elapsed if elapsed.any() else np.array([self.scale]))
        parts = []
        for each, log_weights in self._at_nodes(len(mesh)):
            fine, coarse = each._on_two_meshes(what, mesh, elapsed)
            values = (fine + (fine - coarse) / 3).reshape(*fine.shape[:3], *log_weights.shape[1:])
            weights = np.exp(log_weights - log_weights.max(axis=2, keepdims=True))[:, None, None]
            parts.append((values * weights).sum(axis=-1) / weights.sum(axis=-1))
        values = np.concatenate(parts, axis=-1)
        return np.broadcast_to(values, (self.shape[0], *values.shape[1:]))

    def _on_two_meshes(
        self, what: Measure, mesh: np.ndarray, elapsed: np.ndarray
    ) -> Iterator[np.ndarray]:
        moves = list(self.transitions)
        live = {self.state} | reachable(moves, self.state)
        moves = [move for move in moves if move[0] in live]
        clock = self.start - self.since * self.resets + mesh
        first = [move for move in moves if move[0] == self.state or not self.resets]
        opening = {move: self.transitions[move].steps(clock) for move in first}
        later = [move for move in moves if self.resets and move[0] in passed_through(moves)]
        steps = {move: self.transitions[move].steps(mesh) for move in later}
        for coarse in (False, True):
            if coarse:
                opening, steps = (
                    {move: step[:, ::2] + step[:, 1::2] for move, step in each.items()}
                    for each in (opening, steps)
                )
            points = mesh[:: 1 + coarse]
            # A first entry is an entry, once those who have made it move no further.
            sunk = [s for s in what.states if what.kind == "incidence" and s in reachable(moves, s)]
            flows = (
                {}
                if len(sunk) == len(what.states)
                else self._flows(opening, steps, points, elapsed)
            )
            values = []
            for state in what.states:
                own = flows
                if state in sunk:
                    own = self._flows(_sink(opening, state), _sink(steps, state), points, elapsed)
                values.append(
                    self._read(what, -1 if state in sunk else state, own, points, elapsed)
                )
            yield np.stack(np.broadcast_arrays(*values), axis=1)

    def _flows(
        self, opening: ByMove, steps: ByMove, mesh: np.ndarray, elapsed: np.ndarray
    ) -> ByMove:
        """The expected moves in each cell, with those to deaths from other causes."""
        if self.resets and elapsed.any():
            density, split, _ = self.resolution
            earliest = min(elapsed[elapsed > 0].min(), self.scale) / 4
            span = elapsed.max(), earliest, split * (24 + 2 * density)
            flows = renewed(opening, steps, self.state, mesh, span)
        else:
            flows = forward(opening, self.state)
        if self.background is None or self.death is None:
            return flows
        # The same hazard in every state that can be left thins each of them alike.
        spent = self.background.cumulative(self.start + mesh[:, None])[0]
        spared = np.exp(spent[:, :1] - spent)
        thinned = {move: flow * _means(spared) for move, flow in flows.items()}
        for source in {source for source, _ in flows}:
            died = _means(self._occupancy(flows, source)) * -np.diff(spared, axis=1)
            thinned[source, self.death] = thinned.get((source, self.death), 0) + died
        return thinned

    def _occupancy(self, flows: ByMove, state: int, exits: bool = True) -> np.ndarray:
        """The chance of being in a state at each point or, without ``exits``, its entries."""
        net = np.zeros(np.broadcast_shapes(*(flow.shape for flow in flows.values())))
        for (source, target), flow in flows.items():
            if target == state:
                net += flow
            if source == state and exits:
                net -= flow
        return _running(net) + (exits and state == self.state)

    def _read(
        self, what: Measure, state: int, flows: ByMove, mesh: np.ndarray, elapsed: np.ndarray
    ) -> np.ndarray:
        values = self._occupancy(flows, state, exits=what.kind in ("probability", "time"))
        if what.kind == "time":
            worth, rate = mesh, what.discount
            if rate:
                worth = np.exp(-rate * self.start) * -np.expm1(-rate * mesh) / rate
            values = _running(_means(values) * np.diff(worth)[:, None])
        return values[:, np.searchsorted(mesh, elapsed)]


def _sink(steps: ByMove, state: int) -> ByMove:
    return {(source, -1 if to == state else to): step for (source, to), step in steps.items()}


def _means(values: np.ndarray) -> np.ndarray:
    return (values[:, 1:] + values[:, :-1]) / 2


def _running(steps: np.ndarray) -> np.ndarray:
    totals = np.zeros((len(steps), steps.shape[1] + 1, steps.shape[2]))
    np.cumsum(steps, axis=1, out=totals[:, 1:])
    return totals
