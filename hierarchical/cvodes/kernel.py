"""Solve every group of a draw. This code is the same for all systems, so it compiles once."""

import math
from typing import Any

import numba
import numpy as np
from numba import types

from . import library as c
from .integrator import Problem, integrate, jit

# Larger stacks save little more overhead, while every member pays for the steps of the hardest.
STACK_SIZE = 8

# What the kernel knows of a system. ``unknown`` points to one double per state, 1 where a column
# of sensitivities to its initial value follows those to the parameters.
DESCRIPTOR = np.dtype(
    [(name, np.intp) for name in ("rhs", "jacobian", "breaks", "unknown")]
    + [
        (f"n_{name}", np.intp)
        for name in ("states", "parameters", "constants", "breaks", "columns")
    ]
    + [("rtol", np.float64)]
)

_DOUBLES, _INDICES = types.CPointer(types.float64), types.CPointer(types.int64)
SIGNATURE = types.intc(
    types.voidptr,
    *(types.intp, types.intp),
    *(_DOUBLES, _DOUBLES, _DOUBLES, _INDICES, _DOUBLES, types.float64, _DOUBLES),
    _DOUBLES,
)
SYMBOL = c.PREFIX + "kernel"
# Calling the kernel by name keeps its code out of every graph's compilation.
_WITH_ADDRESS = SIGNATURE.replace(args=(types.intp, *SIGNATURE.args[1:]))
_kernel: Any = types.ExternalFunction(SYMBOL, _WITH_ADDRESS)


@jit
def solve_draw(descriptor: int, inputs: tuple[Any, ...], sizes: tuple[int, ...], out: Any) -> None:
    """Check the Op's inputs, as C-contiguous arrays and a scalar ``t0``, and fill ``out``."""
    initial, parameters, constants, group, time, t0, atol = inputs
    n_states, n_parameters, n_constants = sizes
    n_groups = len(initial)
    if initial.shape[1] != n_states or len(atol) != n_states:
        raise ValueError("initial needs one column per state, and atol one entry per state.")
    if parameters.shape != (n_groups, n_parameters) or constants.shape != (n_groups, n_constants):
        raise ValueError("parameters and constants need one row per group and a column per name.")
    if len(group) != len(time):
        raise ValueError("group and time need the same length: one entry per point.")
    for index in group:
        if not 0 <= index < n_groups:
            raise ValueError("group must hold row numbers of initial, counted from 0.")
    if not _kernel(
        descriptor,
        n_groups,
        len(time),
        initial.ctypes,
        parameters.ctypes,
        constants.ctypes,
        group.ctypes,
        time.ctypes,
        t0,
        atol.ctypes,
        out.ctypes,
    ):
        raise MemoryError("The ODE solver ran out of memory.")


def solve_draws(descriptor: int, inputs: tuple[Any, ...], sizes: tuple[int, ...], out: Any) -> None:
    """``solve_draw`` along a leading axis, which has length 1 in the inputs that draws share."""
    initial, parameters, constants, group, time, t0, atol = inputs
    for draw in range(len(out)):
        one = (
            initial[draw % len(initial)],
            parameters[draw % len(parameters)],
            constants[draw % len(constants)],
            group[draw % len(group)],
            time[draw % len(time)],
            t0[draw % len(t0)],
            atol[draw % len(atol)],
        )
        solve_draw(descriptor, one, sizes, out[draw])


LOOP_SIGNATURE = types.intc(_INDICES, types.CPointer(_DOUBLES), *[types.voidptr] * 3)


def solve_taped(context: Any, operands: Any, _: Any, __: Any, ___: Any) -> int:
    """The kernel in the form of a NumPy loop, with the arguments that ``Solve.taped`` lays out."""
    descriptor, n_groups, n_points, n_constants = context[0], context[1], context[2], context[3]
    group = numba.carray(context, 4 + n_points)[4:]
    known = numba.carray(operands[2], n_points + n_constants + 2)
    t0 = n_points + n_constants
    solved = _kernel(
        descriptor,
        n_groups,
        n_points,
        operands[0],
        operands[1],
        known[n_points:].ctypes,
        group.ctypes,
        operands[2],
        known[t0],
        known[t0 + 1 :].ctypes,
        operands[3],
    )
    return 0 if solved else -1


def kernel(
    descriptor: Any,
    n_groups: int,
    n_points: int,
    initial: Any,
    parameters: Any,
    constants: Any,
    group: Any,
    time: Any,
    t0: float,
    atol: Any,
    out: Any,
) -> int:
    """The C entry point. It returns 1, which an exception inside a C function turns to 0."""
    system = numba.carray(descriptor, 1, DESCRIPTOR)[0]
    times = numba.carray(time, n_points)
    order, first = _sort_points(numba.carray(group, n_points), times, n_groups)
    problem = Problem(
        system.rhs,
        system.jacobian,
        system.rtol,
        np.empty((n_groups, system.n_columns, system.n_states)),
        np.empty((n_groups, system.n_columns, system.n_states)),
        np.empty((n_groups, system.n_parameters + system.n_constants)),
        np.empty((n_groups, system.n_breaks, 1 + system.n_parameters)),
        t0,
        times,
        order,
        first,
        numba.carray(out, (n_points, system.n_columns, system.n_states)),
    )
    stack, count = np.empty(STACK_SIZE, np.int64), 0
    for g in range(n_groups):
        if first[g] == first[g + 1]:
            continue
        _prepare(problem, system, g, initial, parameters, constants, atol)
        if not _is_solvable(problem, g, system.n_parameters):
            _fail(problem, g)
            continue
        # Every member would have to restart at the breaks of every other.
        if count == STACK_SIZE or (count > 0 and not _same_breaks(problem, stack[0], g)):
            _solve_stack(problem, stack[:count])
            count = 0
        stack[count] = g
        count += 1
    _solve_stack(problem, stack[:count])
    return 1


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
def _prepare(
    problem: Problem, system: Any, g: int, initial: Any, parameters: Any, constants: Any, atol: Any
) -> None:
    """Fill in group ``g``. A sensitivity's tolerance is its state's over the size of its input."""
    n_states, n_parameters = system.n_states, system.n_parameters
    for j in range(n_parameters):
        problem.rows[g, j] = parameters[g * n_parameters + j]
    for j in range(system.n_constants):
        problem.rows[g, n_parameters + j] = constants[g * system.n_constants + j]
    c.call(system.breaks, 0.0, 0, problem.breaks[g].ctypes.data, problem.rows[g].ctypes.data)

    seeded = -1
    for column in range(system.n_columns):
        scale = 1.0
        if column > n_parameters:
            seeded += 1
            while not c.doubles(system.unknown)[seeded]:
                seeded += 1
            scale = max(abs(initial[g * n_states + seeded]), atol[seeded] / system.rtol)
        elif column > 0 and abs(problem.rows[g, column - 1]) > 1e-100:
            scale = abs(problem.rows[g, column - 1])
        for i in range(n_states):
            problem.start[g, column, i] = initial[g * n_states + i] if column == 0 else i == seeded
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
    same = True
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
