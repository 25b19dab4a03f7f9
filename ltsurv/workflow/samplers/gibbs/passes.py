"""The densities that the moves compare, and their passes over the rows."""

from typing import Any

import numpy as np

from ..nuts.interpreter import call
from .cholesky import compiled, factorise, solve
from .state import (
    CELL,
    COLUMN,
    GAINS,
    GIVEN,
    GROUPS,
    MOVE,
    NOW,
    PULL,
    SOLVED,
    START,
    TRIAL,
    WIDTH,
    ZEROS,
    Block,
    Chain,
    System,
)

_SINGULAR = 1e-11  # one less a squared correlation, below which rounding swamps the density


@compiled
def address(array: Any) -> Any:
    return np.int64(array.ctypes.data)


@compiled
def copy(source: Any, target: Any) -> None:
    for i in range(len(target)):
        target[i] = source[i]


@compiled
def log_prior(system: System, chain: Chain, which: int) -> float:
    """Play the tape at a point. Return its log prior, with the constants of the effects' prior."""
    point, out, inverse = chain.point[which], chain.outputs[which], chain.precisions[which]
    play, tape, turn = system.calls[0], system.calls[1], system.turns[0]
    if call(play, len(point), address(point), address(out) + 8, address(out), tape):
        return -np.inf
    total, root = out[0], chain.vectors[MOVE]
    for factor in system.factors:
        d, at = factor[WIDTH], factor[CELL]
        for i in range(d):
            for j in range(d):
                root[i * d + j] = 0.0
                for k in range(d):
                    root[i * d + j] += turn[at + i * d + k] * out[1 + at + k * d + j]
        for i in range(d):
            for j in range(d):
                inverse[at + i * d + j] = 0.0
                for k in range(d):
                    inverse[at + i * d + j] += root[i * d + k] * root[j * d + k]
        for k in range(d):
            root[k] = inverse[at + k * d + k]
        for k in range(d):  # Gauss-Jordan elimination, in place
            pivot, inverse[at + k * d + k] = inverse[at + k * d + k], 1.0
            if not _SINGULAR * root[k] < pivot < np.inf:
                return -np.inf
            total -= factor[GROUPS] * np.log(pivot) / 2
            for j in range(d):
                inverse[at + k * d + j] /= pivot
            for i in range(d):
                if i != k:
                    ratio, inverse[at + i * d + k] = inverse[at + i * d + k], 0.0
                    for j in range(d):
                        inverse[at + i * d + j] -= ratio * inverse[at + k * d + j]
    return total


@compiled
def stiffness(system: System, point: Any) -> float:
    """How much sharper the likelihood is at a point than where its surrogate was measured."""
    total = 0.0
    for i in range(system.stiffness.shape[1]):
        total += system.stiffness[0, i] * (point[i] - system.stiffness[1, i])
    return np.exp(total)


@compiled
def evaluate(system: System, chain: Chain, which: int) -> None:
    """The trial's log-likelihoods, at the trial's predictor and under either point."""
    predictor, table = chain.predictor[TRIAL], address(chain.outputs[which]) + 8 * system.calls[3]
    columns, out = address(system.columns), address(chain.likelihood[TRIAL])
    call(system.calls[2], len(predictor), address(predictor), columns, table, out)


@compiled
def settle(system: System, chain: Chain) -> float:
    """Work out what follows from a point and a predictor set from outside. Return `log_prior`."""
    prior = log_prior(system, chain, np.int64(NOW))
    copy(chain.predictor[NOW], chain.predictor[TRIAL])
    evaluate(system, chain, np.int64(NOW))
    copy(chain.likelihood[TRIAL], chain.likelihood[NOW])
    return prior


@compiled
def tally(system: System, chain: Chain) -> None:
    """Add each row's predictor, and the slope and curvature there, to the chain's sums."""
    now, trial, sums = chain.predictor[NOW], chain.predictor[TRIAL], chain.sums
    height, moved, step = chain.likelihood[NOW], chain.likelihood[TRIAL], system.surrogate[2]
    scale = 1 / stiffness(system, chain.point[NOW])
    for sign in (-1.0, 1.0):
        for i in range(len(now)):
            trial[i] = now[i] + sign * step[i]
        evaluate(system, chain, np.int64(NOW))
        for i in range(len(now)):
            rise = scale * (moved[i] - height[i]) / step[i]
            sums[0, i] += now[i] / 2
            sums[1, i] += sign * rise / 2
            sums[2, i] -= rise / step[i]


@compiled
def pull(system: System, block: Block, chain: Chain) -> None:
    """The surrogate's slope where a block's vector is zero, and where only its effects are."""
    left, now, slope = chain.predictor[TRIAL], chain.predictor[NOW], chain.latent[TRIAL]
    weight, target, latent = system.surrogate[0], system.surrogate[1], chain.latent[NOW]
    for i in range(len(left)):
        left[i] = target[i] - weight[i] * now[i]
    slope[:] = 0.0
    for f in block.members[: block.counts[0]]:
        places = system.places[f]
        for j in range(system.factors[f, WIDTH]):
            column, own = system.slopes[system.factors[f, COLUMN] + j], slope[j:]
            for i in range(len(left)):
                own[places[i]] += column[i] * left[i]
    for j in range(len(system.fixed)):
        column, total = system.fixed[j], 0.0
        for i in range(len(left)):
            total += column[i] * left[i]
        slope[len(slope) - len(system.fixed) + j] = total

    whole, given, gram, where = (
        chain.vectors[PULL],
        chain.vectors[GIVEN],
        block.values[0],
        block.where,
    )
    for j in range(block.ends[block.counts[0]]):
        if j == block.ends[block.counts[0] - 1]:
            copy(whole, given[:j])
        own_value, end = latent[where[j]], block.starts[j + 1] - 1
        total = slope[where[j]] + gram[end] * own_value
        for a in range(np.uint64(block.starts[j]), np.uint64(end)):
            total += gram[a] * latent[where[block.columns[a]]]
            whole[block.columns[a]] += gram[a] * own_value
        whole[j] = total


@compiled
def decompose(block: Block, chain: Chain, which: int, scale: float, first: int, last: int) -> float:
    """Some rows of the Cholesky factor of a block's precision, and their log determinant."""
    lower, gram, prior, added = (
        chain.lower,
        block.values[0],
        block.values[1],
        chain.precisions[which],
    )
    for a in range(np.uint64(block.starts[first]), np.uint64(block.starts[last])):
        lower[a] = scale * gram[a] + prior[a] + added[block.cells[a]]
    return factorise(block.starts, block.columns, lower, chain.vectors[ZEROS], first, last)


@compiled
def marginal(system: System, block: Block, chain: Chain, which: int) -> tuple[float, float]:
    """Two terms of a point's log density under the surrogate, with a block's effects integrated.

    The first is the log prior less the factor's log determinant. That factor stays in the chain.
    """
    prior, last = log_prior(system, chain, which), block.ends[block.counts[0] - 1]
    if not prior > -np.inf:
        return -np.inf, 0.0
    scale, solved, given = (
        stiffness(system, chain.point[which]),
        chain.vectors[SOLVED],
        chain.vectors[GIVEN],
    )
    determinant, square = decompose(block, chain, which, scale, np.int64(0), last), 0.0
    for j in range(last):
        solved[j] = scale * given[j]
    solve(block.starts, block.columns, chain.lower, solved, last)
    for j in range(last):
        square += solved[j] ** 2
    return prior - determinant, square / 2


@compiled
def weigh(system: System, block: Block, chain: Chain, level: int, which: int, split: int) -> None:
    """Try the step of the levels up to one, under either point, with the parts of level ``split``.

    Each part's gain grows by the change in its log-likelihood and in its effects' log prior.
    """
    latent, step, gains = chain.latent[NOW], chain.latent[TRIAL], chain.vectors[GAINS]
    before, after, parts = chain.precisions[NOW], chain.precisions[which], block.parts[split]
    trial = chain.predictor[TRIAL]
    copy(chain.predictor[NOW], trial)
    for f in block.members[: min(level + 1, block.counts[0])]:
        factor, places = system.factors[f], system.places[f]
        d, at = factor[WIDTH], factor[CELL]
        for j in range(d):
            column, own = system.slopes[factor[COLUMN] + j], step[j:]
            for i in range(len(trial)):
                trial[i] += column[i] * own[places[i]]
        for g in range(factor[START], factor[START] + factor[GROUPS] * d, d):
            change = 0.0
            for i in range(d):
                for j in range(d):
                    moved = (latent[g + i] + step[g + i]) * (latent[g + j] + step[g + j])
                    change += before[at + i * d + j] * latent[g + i] * latent[g + j]
                    change -= after[at + i * d + j] * moved
            gains[parts[g]] += change / 2
    for j in range(len(system.fixed) * (level == block.counts[0])):
        column, change = system.fixed[j], step[len(step) - len(system.fixed) + j]
        for i in range(len(trial)):
            trial[i] += column[i] * change

    evaluate(system, chain, which)
    old, new, places = (
        chain.likelihood[NOW],
        chain.likelihood[TRIAL],
        system.places[block.members[0]],
    )
    if block.sizes[split] > 1:
        for i in range(len(trial)):
            gains[parts[places[i]]] += new[i] - old[i]
    else:
        change = 0.0
        for i in range(len(trial)):
            change += new[i] - old[i]
        gains[0] += change


@compiled
def commit(system: System, block: Block, chain: Chain, level: int, split: int) -> None:
    """Make the trial the present, in each part whose gain is left above zero."""
    gains, parts, places = chain.vectors[GAINS], block.parts[split], system.places[block.members[0]]
    for j in block.where[: block.ends[level]]:
        if gains[parts[j]] > 0:
            chain.latent[NOW, j] += chain.latent[TRIAL, j]
    now, trial = chain.predictor[NOW], chain.predictor[TRIAL]
    old, new = chain.likelihood[NOW], chain.likelihood[TRIAL]
    if block.sizes[split] > 1:
        for i in range(len(now)):
            if gains[parts[places[i]]] > 0:
                now[i], old[i] = trial[i], new[i]
    elif gains[0] > 0:
        copy(trial, now)
        copy(new, old)
