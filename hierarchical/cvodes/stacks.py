"""Divide the solves of one draw into stacks, and integrate each."""

import math
from typing import Any

import numpy as np

from . import library as c
from .events import empty_events, schedule, simultaneous
from .integrator import Problem, integrate
from .library import jit
from .superposition import Plan

# Larger stacks save little more overhead, while every member pays for the steps of the hardest.
STACK_SIZE = 8
# Responses to one dose are much alike, so a small system stacks them up to this many equations.
_RESPONSE_EQUATIONS = 64
# A state's size, in units of atol / rtol. It stands for an initial value that is smaller.
_MARGIN = 100


@jit
def solve_plan(
    system: Any, routes: np.ndarray, plan: Plan, inputs: tuple[Any, ...], t0: float, out: np.ndarray
) -> None:
    """Fill ``out`` at a plan's points. ``inputs`` point to what `_prepare` reads."""
    n_groups = len(plan.owner)
    order, first = _sort_points(plan.group, plan.time, n_groups)
    problem = Problem(
        system.rhs,
        system.jacobian,
        system.rtol,
        np.empty((n_groups, system.n_columns, system.n_states)),
        np.empty((n_groups, system.n_columns, system.n_states)),
        np.empty((n_groups, system.n_parameters + system.n_constants)),
        np.empty((n_groups, system.n_breaks, 1 + system.n_parameters)),
        empty_events(plan.doses, plan.spans, routes),
        t0,
        plan.time,
        order,
        first,
        out,
    )
    most = _RESPONSE_EQUATIONS // (system.n_columns * system.n_states) if len(plan.target) else 0
    stack, count = np.empty(max(STACK_SIZE, most), np.int64), 0
    for g in range(n_groups):
        if first[g] == first[g + 1]:
            continue
        _prepare(problem, system, plan, g, inputs)
        timely = schedule(problem.events, g, plan.spans[g], problem.rows[g], t0)
        if not (timely and _is_solvable(problem, g, system.n_parameters)):
            _fail(problem, g)
            continue
        # Every member would have to restart at the breaks of every other.
        if count == len(stack) or (count > 0 and not _same_breaks(problem, stack[0], g)):
            _solve_stack(problem, stack[:count])
            count = 0
        stack[count] = g
        count += 1
    _solve_stack(problem, stack[:count])


@jit
def _sort_points(group: np.ndarray, time: np.ndarray, n_groups: int) -> tuple[Any, Any]:
    """A counting sort by group, then a Shell sort by time, which is quick on sorted data."""
    first = np.zeros(n_groups + 2, np.intp)
    for g in group:
        first[g + 2] += 1
    for g in range(n_groups):
        first[g + 2] += first[g + 1]
    order = np.empty(len(group), np.int64)
    for point, g in enumerate(group):
        order[first[g + 1]] = point
        first[g + 1] += 1

    for g in range(n_groups):
        gap = first[g + 1] - first[g]
        while gap > 1:
            gap = gap // 3 + 1
            for i in range(first[g] + gap, first[g + 1]):
                point, j = order[i], i
                while j - gap >= first[g] and time[order[j - gap]] > time[point]:
                    order[j] = order[j - gap]
                    j -= gap
                order[j] = point
    return order, first


@jit
def _prepare(problem: Problem, system: Any, plan: Plan, g: int, inputs: tuple[Any, ...]) -> None:
    """Fill in group ``g``. A sensitivity's tolerance is its state's over the size of its input."""
    initial, parameters, constants, atol = inputs
    n_states, n_parameters, owner = system.n_states, system.n_parameters, plan.owner[g]
    for j in range(n_parameters):
        problem.rows[g, j] = parameters[owner * n_parameters + j]
    for j in range(system.n_constants):
        problem.rows[g, n_parameters + j] = constants[owner * system.n_constants + j]
    c.call(system.breaks, 0.0, 0, problem.breaks[g].ctypes.data, problem.rows[g].ctypes.data)

    seeded = -1
    for column in range(system.n_columns):
        scale = 1.0
        if column > n_parameters:
            seeded += 1
            while not c.doubles(system.unknown)[seeded]:
                seeded += 1
            scale = max(
                abs(initial[owner * n_states + seeded]), _MARGIN * atol[seeded] / system.rtol
            )
        elif column > 0 and abs(problem.rows[g, column - 1]) > 1e-100:
            scale = abs(problem.rows[g, column - 1])
        for i in range(n_states):
            value = initial[owner * n_states + i] if column == 0 else 1.0 * (i == seeded)
            problem.start[g, column, i] = 0.0 if plan.at_rest[g] else value
            problem.atol[g, column, i] = atol[i] / scale


@jit
def _is_solvable(problem: Problem, g: int, n_parameters: int) -> bool:
    solvable = math.isfinite(problem.t0)
    for i in range(problem.start.shape[2]):
        solvable &= math.isfinite(problem.start[g, 0, i]) and 0 < problem.atol[g, 0, i] < math.inf
    for j in range(problem.rows.shape[1]):
        # An infinite constant can mean a break that never comes.
        value = problem.rows[g, j]
        solvable &= math.isfinite(value) if j < n_parameters else not math.isnan(value)
    for i in range(problem.first[g], problem.first[g + 1]):
        solvable &= problem.t0 <= problem.time[problem.order[i]] < math.inf
    return solvable


@jit
def _same_breaks(problem: Problem, a: int, b: int) -> bool:
    same = simultaneous(problem.events, a, b)
    for k in range(problem.breaks.shape[1]):
        same &= problem.breaks[a, k, 0] == problem.breaks[b, k, 0]
    return same


@jit
def _solve_stack(problem: Problem, groups: np.ndarray) -> None:
    if len(groups) > 1 and integrate(problem, groups):
        return
    for member in range(len(groups)):
        if not integrate(problem, groups[member : member + 1]):
            _fail(problem, groups[member])


@jit
def _fail(problem: Problem, g: int) -> None:
    for i in range(problem.first[g], problem.first[g + 1]):
        for column in range(problem.out.shape[1]):
            for state in range(problem.out.shape[2]):
                problem.out[problem.order[i], column, state] = math.nan
