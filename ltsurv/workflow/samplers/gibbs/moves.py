"""The moves of a sweep. Each keeps the posterior as it is, however poor the surrogate.

A block's vector is its surrogate mean plus a root of its covariance times some *noise*. An SD moves
with the noise held still, and carries the effects along. That is centred for a group with much
data and non-centred for one with little, so neither makes a funnel.
"""

from typing import Any

import numpy as np

from .cholesky import compiled, solve, solve_transposed, times_transposed
from .passes import commit, copy, decompose, log_prior, marginal, pull, stiffness, tally, weigh
from .state import (
    CELL,
    CLIMBING,
    GAINS,
    GROUPS,
    MOVE,
    NOISE,
    NOW,
    PULL,
    SAMPLING,
    SCALES,
    SIZES,
    SOLVED,
    SQUARES,
    START,
    TRIAL,
    TURNS,
    WIDTH,
    Block,
    Chain,
    System,
)

_WALK = 3  # steps on the surrogate in each direction
_WALKING = 0.04  # the share of moves that are a random walk, which needs no good surrogate
_TAILS = 4  # a proposal's degrees of freedom, for each of its dimensions and one more
_WARY = 5  # plain steps of the covariances for each walk that fails
_LONGEST_CLIMB = 1.0  # in one step of a log SD or the like
_CLEAR_GAIN = 2.0  # in log density, which a climbing chain always takes
_STEP_RATE, _TURN_RATE = 0.35, 0.6  # the acceptance rates that tuning aims at


@compiled
def _length(block: Block, chain: Chain, k: int, step: float, phase: int, rng: Any) -> Any:
    """A symmetric proposal along a direction, and whether it is a reflection in the centre.

    The other kind avoids short steps (Yang and Rodríguez's Bactrian kernel).
    """
    if phase == CLIMBING or rng.random() < 0.5:
        side = 0.95 if rng.random() < 0.5 else -0.95
        return step * (side + 0.31 * rng.standard_normal()), False
    dual, centre, place = block.directions[1, k], block.directions[2, 0], 0.0
    for i in range(len(dual)):
        place += dual[i] * (chain.point[TRIAL, i] - centre[i])
    return 0.3 * step * rng.standard_normal() - 2 * place, True


@compiled
def _advance(block: Block, chain: Chain, k: int, length: float) -> None:
    for i in range(block.directions.shape[2]):
        chain.point[TRIAL, i] += length * block.directions[0, k, i]


@compiled
def _adopt(chain: Chain) -> None:
    copy(chain.point[TRIAL], chain.point[NOW])
    copy(chain.outputs[TRIAL], chain.outputs[NOW])
    copy(chain.precisions[TRIAL], chain.precisions[NOW])


@compiled
def _find_noise(block: Block, chain: Chain, last: int) -> None:
    noise = chain.vectors[NOISE]
    for j in range(last):
        noise[j] = chain.latent[NOW, block.where[j]]
    times_transposed(block.starts, block.columns, chain.lower, noise, last)
    for j in range(last):
        noise[j] -= chain.vectors[SOLVED, j]


@compiled
def _carry(system: System, block: Block, chain: Chain, base: float, bar: float) -> Any:
    """Take the trial point, with the effects in tow, if the log density gains more than ``bar``.

    Return whether it did, and the first term of `marginal` at the point now held.
    """
    level, move, gains = block.counts[0] - 1, chain.vectors[MOVE], chain.vectors[GAINS]
    trial, last = marginal(system, block, chain, np.int64(TRIAL))[0], block.ends[level]
    if not trial > -np.inf:
        return False, base
    for j in range(last):
        move[j] = chain.vectors[SOLVED, j] + chain.vectors[NOISE, j]
    solve_transposed(block.starts, block.columns, chain.lower, move, last)
    for j in range(last):
        chain.latent[TRIAL, block.where[j]] = move[j] - chain.latent[NOW, block.where[j]]
    gains[0] = trial - base - bar
    weigh(system, block, chain, level, np.int64(TRIAL), level + 1)
    if not gains[0] > 0:
        return False, base
    commit(system, block, chain, level, level + 1)
    _adopt(chain)
    return True, trial


@compiled
def _walk(
    system: System, block: Block, chain: Chain, b: int, height: float, phase: int, rng: Any
) -> float:
    """Walk the trial's covariances on the surrogate, reversibly, and return the height reached."""
    own, count = block.counts[2], block.counts[1] - block.counts[2]
    first, turn = int(rng.random() * count), 1 if rng.random() < 0.5 else -1
    for position in range(_WALK * count):
        k = own + (first + turn * position) % count
        length, mirrored = _length(block, chain, k, chain.steps[b, k], phase, rng)
        _advance(block, chain, k, length)
        base, square = marginal(system, block, chain, np.int64(TRIAL))
        taken = base + square - height > -rng.standard_exponential()
        if taken:
            height = base + square
        else:
            _advance(block, chain, k, -length)
        if phase != SAMPLING and not mirrored:
            chain.steps[b, k] *= np.exp(0.2 * phase * (taken - _STEP_RATE))
    return height


@compiled
def _move_parameters(
    system: System, block: Block, chain: Chain, b: int, phase: int, rng: Any
) -> None:
    """Move a block's covariances, and any parameters of the family."""
    base, square = marginal(system, block, chain, np.int64(NOW))
    _find_noise(block, chain, block.ends[block.counts[0] - 1])
    if phase != SAMPLING or rng.random() < 2 * chain.trust[b]:
        copy(chain.point[NOW], chain.point[TRIAL])
        rise = _walk(system, block, chain, b, base + square, phase, rng) - (base + square)
        if rise != 0:
            bar = rise - rng.standard_exponential()
            bar = min(bar, _CLEAR_GAIN) if phase == CLIMBING else bar
            taken, base = _carry(system, block, chain, base, bar)
            if phase != SAMPLING:
                chain.trust[b] += 0.03 * (taken - chain.trust[b])
    # Where the surrogate is ever wrong, its walks may not leave a tail, and plain steps must.
    exact = phase == CLIMBING or rng.random() < _WARY * (1 - chain.trust[b])
    for k in range(block.counts[1] if exact else block.counts[2]):
        copy(chain.point[NOW], chain.point[TRIAL])
        length, mirrored = _length(block, chain, k, chain.steps[b, k], phase, rng)
        _advance(block, chain, k, length)
        taken, base = _carry(system, block, chain, base, -rng.standard_exponential())
        if phase != SAMPLING and not mirrored and k < block.counts[2]:
            chain.steps[b, k] *= np.exp(0.2 * phase * (taken - _STEP_RATE))
        reach = np.sqrt(np.sum(block.directions[0, k] ** 2)) if phase == CLIMBING else 0.0
        # A start may lie hundreds of posterior SDs away, so a climb doubles while it pays.
        length, taken = length if taken else -length, phase == CLIMBING
        while taken and abs(length * reach) < _LONGEST_CLIMB:
            copy(chain.point[NOW], chain.point[TRIAL])
            _advance(block, chain, k, length)
            taken, base = _carry(system, block, chain, base, _CLEAR_GAIN)
            length *= 2


@compiled
def _propose(block: Block, chain: Chain, span: Any, angle: float, phase: int, rng: Any) -> None:
    """Write a move of one level's noise, and start each part's gain at what the proposal owes.

    A part turns toward a fresh draw in a way that is reversible for a Student-t, whose tails cover
    those of a group with no events. A few take a random step instead, and have a turn of 0.
    """
    noise, move, gains = chain.vectors[NOISE], chain.vectors[MOVE], chain.vectors[GAINS]
    squares, sizes = chain.vectors[SQUARES], chain.vectors[SIZES]
    turns, scales = chain.vectors[TURNS], chain.vectors[SCALES]
    level, first, last = span
    parts, count = block.parts[level], block.sizes[level]
    move[:first], squares[:count], sizes[:count], gains[:count] = 0.0, 0.0, 0.0, 0.0
    for j in range(first, last):
        squares[parts[block.where[j]]] += noise[j] ** 2
        sizes[parts[block.where[j]]] += 1
    for part in range(count):
        chance, size = rng.random(), sizes[part]
        squares[part] += _TAILS * (1 + size)
        if chance < _WALKING:
            turns[part], scales[part] = 0.0, 2.4 / np.sqrt(size) * chance / _WALKING
            continue
        turn = angle * (100.0 ** -rng.random() if phase == CLIMBING and chance > 0.7 else 1.0)
        spread = squares[part] / (2 * rng.standard_gamma((_TAILS * (1 + size) + size) / 2))
        turns[part], scales[part] = np.sqrt(1 - turn**2) - 1, turn * np.sqrt(spread)
    for j in range(first, last):
        part = parts[block.where[j]]
        move[j] = turns[part] * noise[j] + scales[part] * rng.standard_normal()
        gains[part] += move[j] * (2 * noise[j] + move[j])
    for part in range(count):
        power = (_TAILS * (1 + sizes[part]) + sizes[part]) / 2 * (turns[part] != 0)
        gain = power * np.log(1 + gains[part] / squares[part]) + rng.standard_exponential()
        gains[part] = max(gain, -_CLEAR_GAIN) if phase == CLIMBING else gain


@compiled
def _move_level(
    system: System, block: Block, chain: Chain, span: Any, angle: float, phase: int, rng: Any
) -> float:
    """Renew a ``span`` of one level's noise, with all before it in tow. Return the tuned angle."""
    level, _, last = span
    move, gains, count = chain.vectors[MOVE], chain.vectors[GAINS], block.sizes[level]
    _propose(block, chain, span, angle, phase, rng)
    solve_transposed(block.starts, block.columns, chain.lower, move, last)
    for j in range(block.ends[level]):
        chain.latent[TRIAL, block.where[j]] = move[j] if j < last else 0.0

    fixed = level == block.counts[0]
    if fixed:
        copy(chain.point[NOW], chain.point[TRIAL])
        for i in range(len(system.basis)):
            for j in range(last - block.ends[level - 1]):
                chain.point[TRIAL, i] += system.basis[i, j] * move[block.ends[level - 1] + j]
        gains[0] += log_prior(system, chain, np.int64(TRIAL)) - log_prior(
            system, chain, np.int64(NOW)
        )
    weigh(system, block, chain, level, np.int64(NOW), level)
    commit(system, block, chain, level, level)
    if fixed and gains[0] > 0:
        _adopt(chain)
    surplus = 0.0
    for part in range(count * (phase != SAMPLING)):
        surplus += ((gains[part] > 0) - _TURN_RATE) * (chain.vectors[TURNS, part] != 0) / count
    return min(1.0, angle * np.exp(0.15 * phase * surplus))


@compiled
def _visit(system: System, block: Block, chain: Chain, b: int, phase: int, rng: Any) -> None:
    pull(system, block, chain)
    _move_parameters(system, block, chain, b, phase, rng)
    levels, solved = block.counts[0], chain.vectors[SOLVED]
    effects, last = block.ends[levels - 1], block.ends[levels]
    scale = stiffness(system, chain.point[NOW])
    if not np.isfinite(decompose(block, chain, np.int64(NOW), scale, np.int64(0), last)):
        return
    for j in range(last):
        solved[j] = scale * chain.vectors[PULL, j]
        solved[j] += system.prior_pull[j - effects] if j >= effects else 0.0
    solve(block.starts, block.columns, chain.lower, solved, last)
    _find_noise(block, chain, last)
    first, joint = np.int64(0), last - system.loose[0]
    for k in range(levels + 1 + system.loose[0]):
        end = block.ends[k] if k < levels else joint + k - levels
        if end > first:
            span = min(k, levels), first, end
            chain.angles[b, k] = _move_level(
                system, block, chain, span, chain.angles[b, k], phase, rng
            )
        first = end


@compiled
def sweeps(
    system: System,
    blocks: Block,
    chain: Chain,
    phase: int,
    thin: int,
    points: Any,
    effects: Any,
    rng: Any,
) -> None:
    """Fill each row of ``points``, and of ``effects`` if it has any, after ``thin`` more sweeps."""
    for draw in range(len(points)):
        for visit in range(thin * len(blocks.counts)):
            b = visit % len(blocks.counts)
            block = Block(
                blocks.counts[b],
                blocks.members[b],
                blocks.ends[b],
                blocks.where[b],
                blocks.starts[b],
                blocks.columns[b],
                blocks.values[b],
                blocks.cells[b],
                blocks.parts[b],
                blocks.sizes[b],
                blocks.directions[b],
            )
            _visit(system, block, chain, b, phase, rng)
        copy(chain.point[NOW], points[draw])
        if phase != SAMPLING:
            tally(system, chain)
        for factor in system.factors[: len(system.factors) * (draw < len(effects))]:
            d, at, groups = factor[WIDTH], factor[START], factor[GROUPS]
            for i in range(d):
                for g in range(groups):
                    value = 0.0
                    for j in range(d):
                        turn = system.turns[1, factor[CELL] + i * d + j]
                        value += turn * chain.latent[NOW, at + g * d + j]
                    effects[draw, at + i * groups + g] = value
