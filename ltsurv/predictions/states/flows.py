"""The expected number of each move in each cell of a mesh, from the hazards' integrals over it.

Arrays have the axes (row, cell, draw). Within a cell, the hazards keep their proportions and
arrivals are spread evenly. The error falls with the square of the cells' width. However large a
hazard is, the scheme is stable and nobody is lost.
"""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from ...histories import Move

ByMove = dict[Move, np.ndarray]

_DAMPING = 7.0  # The next period of a Fourier series leaks in by exp(-2 * this).
_BAND = 3.0  # the ratio of the latest time that one series serves to the earliest
_MOST_BANDS = 14


def _leaving(steps: ByMove, state: int) -> tuple[np.ndarray, ByMove]:
    """The integral of the hazard of leaving a state, and each move's share of it."""
    exits = {move: step for move, step in steps.items() if move[0] == state}
    total = np.maximum(sum(exits.values()), 1e-300)
    return total, {move: step / total for move, step in exits.items()}


def first_moves(steps: ByMove, state: int) -> ByMove:
    """The chance that a stay in a state, begun before the first cell, ends with each move."""
    total, shares = _leaving(steps, state)
    lasting = np.exp(-np.cumsum(total, axis=1))
    left = -np.diff(lasting, axis=1, prepend=1)
    return {move: share * left for move, share in shares.items()}


def passed_through(moves: Iterable[Move]) -> list[int]:
    """The states that can be both entered and left."""
    sources, targets = zip(*moves, strict=True)
    return sorted({*sources} & {*targets})


def _arrivals(direct: dict[int, Any], onward: ByMove) -> dict[int, Any]:
    """Solve ``x[s] = direct[s] + sum over r of x[r] * onward[r, s]``, by sparse elimination."""
    x, onward, eliminated = dict(direct), dict(onward), []
    for k in direct:
        into = {r: onward.pop((r, s)) for r, s in list(onward) if s == k}
        if k in into:
            visits = 1 / (1 - into.pop(k))
            x[k], into = x[k] * visits, {r: chance * visits for r, chance in into.items()}
        for s in [s for r, s in onward if r == k]:
            chance = onward.pop((k, s))
            x[s] = x[s] + x[k] * chance
            for r, earlier in into.items():
                onward[r, s] = onward.get((r, s), 0) + earlier * chance
        eliminated.append((k, into))
    for k, into in reversed(eliminated):
        x[k] = sum((x[r] * chance for r, chance in into.items()), x[k])
    return x


def _entering(flows: Mapping[Move, Any], states: list[int]) -> dict[int, Any]:
    return {s: sum(flow for move, flow in flows.items() if move[1] == s) for s in states}


def forward(steps: ByMove, state: int) -> ByMove:
    """Under hazards that follow one clock, for those who are in a state at its first time."""
    through = passed_through(steps)
    if not through:
        return first_moves(steps, state)
    shape = np.broadcast_shapes(*(step.shape for step in steps.values()))
    flows = {move: np.empty(shape) for move in steps}
    present: dict[int, Any] = {source: float(source == state) for source, _ in steps}
    for cell in range(shape[1]):
        moved: ByMove = {}
        again: ByMove = {}
        for source, there in present.items():
            own = {move: step[:, cell] for move, step in steps.items() if move[0] == source}
            total, shares = _leaving(own, source)
            gone = -np.expm1(-total)
            moved |= {move: share * (there * gone) for move, share in shares.items()}
            if source in through:
                again |= {move: share * (1 - gone / total) for move, share in shares.items()}
        onward = {move: chance for move, chance in again.items() if move[1] in through}
        arrived = _arrivals(_entering(moved, through), onward)
        for (source, target), flow in moved.items():
            if source in through:
                flow = flow + arrived[source] * again[source, target]
            flows[source, target][:, cell] = flow
            present[source] = present[source] - flow
            if target in present:
                present[target] = present[target] + flow
    return flows


@lru_cache(maxsize=8)
def _series(points: bytes, end: float, earliest: float, terms: int) -> list[tuple]:
    """For each band of times: its points, the matrix to Laplace transforms, and the one back.

    The way back is a damped Fourier series, tapered so that it converges fast away from time zero.
    Both matrices hold real and imaginary parts apart.
    """
    from scipy.special import erfc

    mesh, k, bands = np.frombuffer(points), np.arange(terms), []
    taper = erfc(7 * (k / terms - 0.5)) / np.where(k, 2, 4)
    count = int(np.clip(np.ceil(np.log(end / earliest) / np.log(_BAND)), 1, _MOST_BANDS))
    for band in range(count):
        top = end / _BAND**band
        inside = (mesh <= top) & (mesh > (top / _BAND if band + 1 < count else 0))
        s = (_DAMPING + 1j * np.pi * k) / top
        width = s[:, None] * np.diff(mesh)
        there = np.exp(-s[:, None] * mesh[:-1]) * -np.expm1(-width) / width
        back = np.exp(s * mesh[inside, None]) * taper / (s * top)
        if inside.any():
            bands.append((inside, np.r_[there.real, there.imag], np.c_[back.real, -back.imag]))
    return bands


def renewed(
    opening: ByMove, steps: ByMove, state: int, mesh: np.ndarray, span: tuple[float, float, int]
) -> ByMove:
    """Under hazards that begin again at each move. ``opening`` holds those of the first stay.

    ``span`` is the last time of interest, the earliest, and the number of terms in each series.
    Cells after the last only keep the series smooth, and the result for them means nothing.
    """
    first, through = first_moves(opening, state), passed_through([*opening, *steps])
    if not through:
        return first
    later = {move: f for source in through for move, f in first_moves(steps, source).items()}
    rows, cells, draws = np.broadcast_shapes(*(f.shape for f in (*first.values(), *later.values())))
    counts = {move: np.zeros((rows, cells + 1, draws)) for move in later}

    def transform(there: np.ndarray, flow: np.ndarray) -> np.ndarray:
        real, imaginary = np.split(there @ flow, 2, axis=1)
        return real + 1j * imaginary

    for inside, there, back in _series(mesh.tobytes(), *span):
        kernels = {move: transform(there, flow) for move, flow in later.items()}
        direct = {move: transform(there, f) for move, f in first.items() if move[1] in through}
        onward = {move: kernel for move, kernel in kernels.items() if move[1] in through}
        arrived = _arrivals(_entering(direct, through), onward)
        for move, kernel in kernels.items():
            flow = arrived[move[0]] * kernel
            counts[move][:, inside] = back @ np.concatenate([flow.real, flow.imag], axis=1)
    flows = {move: np.diff(count, axis=1) for move, count in counts.items()}
    return flows | {move: flow + flows.get(move, 0) for move, flow in first.items()}
