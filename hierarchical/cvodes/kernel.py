"""Solve every group of a draw. This code is the same for all systems, so it compiles once."""

from typing import Any

import numba
import numpy as np
from numba import types

from . import library as c
from .events import N_FIELDS, STATE, spans_of
from .library import jit
from .stacks import solve_plan
from .superposition import add_up, directly, superposed, worth_it

# What the kernel knows of a system. ``unknown`` points to one double per state, 1 where a column
# of sensitivities to its initial value follows those to the parameters. ``routes`` points to those
# of `Events`.
DESCRIPTOR = np.dtype(
    [(name, np.intp) for name in ("rhs", "jacobian", "breaks", "unknown", "routes", "linear")]
    + [
        (f"n_{name}", np.intp)
        for name in ("states", "parameters", "constants", "breaks", "columns")
    ]
    + [("rtol", np.float64)]
)

_DOUBLES, _INDICES = types.CPointer(types.float64), types.CPointer(types.int64)
SIGNATURE = types.intc(
    types.voidptr,
    *(types.intp, types.intp, types.intp),
    *(_DOUBLES, _DOUBLES, _DOUBLES, _INDICES, _DOUBLES, types.float64, _DOUBLES),
    *(_INDICES, _DOUBLES, _DOUBLES),
)
SYMBOL = c.PREFIX + "kernel"
# Calling the kernel by name keeps its code out of every graph's compilation.
_WITH_ADDRESS = SIGNATURE.replace(args=(types.intp, *SIGNATURE.args[1:]))
_kernel: Any = types.ExternalFunction(SYMBOL, _WITH_ADDRESS)


@jit
def solve_draw(descriptor: int, inputs: tuple[Any, ...], sizes: tuple[int, ...], out: Any) -> None:
    """Check the Op's inputs, as C-contiguous arrays and a scalar ``t0``, and fill ``out``."""
    initial, parameters, constants, group, time, t0, atol, regimen, doses = inputs
    n_states, n_parameters, n_constants = sizes
    n_groups = len(initial)
    if initial.shape[1] != n_states or len(atol) != n_states:
        raise ValueError("initial needs one column per state, and atol one entry per state.")
    if parameters.shape != (n_groups, n_parameters) or constants.shape != (n_groups, n_constants):
        raise ValueError("parameters and constants need one row per group and a column per name.")
    if len(group) != len(time) or len(regimen) != len(time):
        raise ValueError("group and time need the same length: one entry per point.")
    for index in group:
        if not 0 <= index < n_groups:
            raise ValueError("group must hold row numbers of initial, counted from 0.")
    if doses.shape[1] != N_FIELDS:
        raise ValueError("doses needs the columns regimen, time, amount, state and duration.")
    for dose in range(len(doses)):
        if not 0 <= doses[dose, STATE] < n_states:
            raise ValueError("A dose's state must be a position among the states, counted from 0.")
    if not _kernel(
        descriptor,
        n_groups,
        len(time),
        len(doses),
        initial.ctypes,
        parameters.ctypes,
        constants.ctypes,
        group.ctypes,
        time.ctypes,
        t0,
        atol.ctypes,
        regimen.ctypes,
        doses.ctypes,
        out.ctypes,
    ):
        raise MemoryError("The ODE solver ran out of memory.")


def solve_draws(descriptor: int, inputs: tuple[Any, ...], sizes: tuple[int, ...], out: Any) -> None:
    """``solve_draw`` along a leading axis, which has length 1 in the inputs that draws share."""
    initial, parameters, constants, group, time, t0, atol, regimen, doses = inputs
    for draw in range(len(out)):
        one = (
            initial[draw % len(initial)],
            parameters[draw % len(parameters)],
            constants[draw % len(constants)],
            group[draw % len(group)],
            time[draw % len(time)],
            t0[draw % len(t0)],
            atol[draw % len(atol)],
            regimen[draw % len(regimen)],
            doses[draw % len(doses)],
        )
        solve_draw(descriptor, one, sizes, out[draw])


LOOP_SIGNATURE = types.intc(_INDICES, types.CPointer(_DOUBLES), *[types.voidptr] * 3)


def solve_taped(context: Any, operands: Any, _: Any, __: Any, ___: Any) -> int:
    """The kernel in the form of a NumPy loop, with the arguments that ``Solve.taped`` lays out."""
    descriptor, n_groups, n_points, n_constants = context[0], context[1], context[2], context[3]
    n_doses, indices = context[4], numba.carray(context, 5 + 2 * n_points)[5:]
    t0 = n_points + n_constants
    atol = t0 + 1 + n_doses * N_FIELDS
    known = numba.carray(operands[2], atol + 1)
    solved = _kernel(
        descriptor,
        n_groups,
        n_points,
        n_doses,
        operands[0],
        operands[1],
        known[n_points:].ctypes,
        indices.ctypes,
        operands[2],
        known[t0],
        known[atol:].ctypes,
        indices[n_points:].ctypes,
        known[t0 + 1 :].ctypes,
        operands[3],
    )
    return 0 if solved else -1


def kernel(
    descriptor: Any,
    n_groups: int,
    n_points: int,
    n_doses: int,
    initial: Any,
    parameters: Any,
    constants: Any,
    group: Any,
    time: Any,
    t0: float,
    atol: Any,
    regimen: Any,
    doses: Any,
    out: Any,
) -> int:
    """The C entry point. It returns 1, which an exception inside a C function turns to 0."""
    system = numba.carray(descriptor, 1, DESCRIPTOR)[0]
    n_states, table = system.n_states, numba.carray(doses, (n_doses, N_FIELDS))
    groups = numba.carray(group, n_points)
    spans = spans_of(table, regimen, groups, n_groups)
    plan = directly(table, spans, groups, numba.carray(time, n_points))
    result = responses = numba.carray(out, (n_points, system.n_columns, n_states))
    summed = system.linear and worth_it(plan, t0)
    if summed:
        moving = np.zeros(n_groups, np.int64)
        for i in range(n_groups * n_states):
            if initial[i] != 0 or system.n_columns > 1 + system.n_parameters:
                moving[i // n_states] = 1
        plan, t0 = superposed(plan, moving, t0), 0.0
        responses = np.empty((len(plan.time), system.n_columns, n_states))
    routes = np.empty((n_states, 2), np.int64)
    for i in range(2 * n_states):
        routes[i // 2, i % 2] = int(c.doubles(system.routes)[i])
    solve_plan(system, routes, plan, (initial, parameters, constants, atol), t0, responses)
    if summed:
        add_up(plan, responses, result)
    return 1
