"""Integrate a stack of groups as one banded system, which shares CVODES' overhead per step.

Arrays are copied by explicit loops because slice assignment takes Numba seconds to compile.
"""

import math
from typing import Any, NamedTuple

import numba
import numpy as np

from . import library as c
from .arithmetic import speed_up
from .events import AMOUNT, BOLUS, DURATION, LAG, SHARE, STATE, Events
from .library import jit

# Between two breaks. It bounds what a hopeless set of parameters can cost.
MAX_STEPS = 20_000
# CVODES refuses an interval that is within rounding error of empty.
_ROUNDING = 1e-15
# Errors add up over restarts, and a solve without sensitivities has no others to shorten its steps.
_DOSED_TIGHTENING = 20


class Problem(NamedTuple):
    """One draw's inputs and output.

    Group ``g`` wants the points ``order[first[g]:first[g + 1]]``, which are sorted by time.
    """

    rhs: int
    jacobian: int
    rtol: float
    atol: np.ndarray  # (group, column, state)
    start: np.ndarray  # (group, column, state)
    rows: np.ndarray  # (group, parameter and then constant)
    breaks: np.ndarray  # (group, break, time and then its gradient)
    events: Events
    t0: float
    time: np.ndarray
    order: np.ndarray
    first: np.ndarray
    out: np.ndarray  # (point, column, state)


class _Run(NamedTuple):
    """A solve in progress. ``cursor`` is each group's next position in ``Problem.order``."""

    groups: np.ndarray
    cursor: np.ndarray
    data: np.ndarray
    memory: int
    state: int
    scratch: int


@jit
def integrate(problem: Problem, groups: np.ndarray) -> bool:
    """Fill in the points of these groups, which stop at the same times. Say if it worked."""
    count, (_, n_columns, n_states) = len(groups), problem.start.shape
    size = count * n_columns * n_states
    n_inputs, n_breaks = problem.rows.shape[1], problem.breaks.shape[1]

    # A solver per call costs microseconds, and leaves threads nothing to share.
    context, memory = np.zeros(1, np.intp), np.zeros(1, np.intp)
    if c.SUNContext_Create(c.SUN_COMM_NULL, context.ctypes) != 0:
        return False
    c.SUNContext_ClearErrHandlers(context[0])
    state, scratch = c.N_VNew_Serial(size, context[0]), c.N_VNew_Serial(size, context[0])
    c.N_VEnableFusedOps_Serial(state, 1)
    matrix = c.SUNBandMatrix(size, n_states - 1, n_states - 1, context[0])
    linear_solver = c.SUNLinSol_Band(state, matrix, context[0])
    speed_up(state, linear_solver)
    memory[0] = c.CVodeCreate(c.CV_BDF, context[0])

    data = np.zeros(1 + count * (n_inputs + n_breaks) + size)
    data[0] = count
    run = _Run(groups, np.empty(count, np.int64), data, memory[0], state, scratch)
    # CVODES bounds the root mean square of the errors, in which quiet groups would hide a busy one.
    tighten = 1 / math.sqrt(count)
    n_events = problem.events.first[groups[0] + 1] - problem.events.first[groups[0]]
    if n_events > 1 or (n_events and n_columns == 1):
        tighten /= _DOSED_TIGHTENING
    y, atol = _view(problem, run, state), _view(problem, run, scratch)
    for member, group in enumerate(groups):
        run.cursor[member] = problem.first[group]
        for i in range(n_inputs):
            data[1 + member * (n_inputs + n_breaks) + i] = problem.rows[group, i]
        for column in range(n_columns):
            for i in range(n_states):
                y[member, column, i] = problem.start[group, column, i]
                atol[member, column, i] = problem.atol[group, column, i] * tighten

    status = c.CVodeInit(run.memory, problem.rhs, problem.t0, state)
    status |= c.CVodeSVtolerances(run.memory, problem.rtol * tighten, scratch)
    status |= c.CVodeSetUserData(run.memory, data.ctypes.data)
    status |= c.CVodeSetLinearSolver(run.memory, linear_solver, matrix)
    status |= c.CVodeSetJacFn(run.memory, problem.jacobian)
    status |= c.CVodeSetMaxHnilWarns(run.memory, -1)
    solved = status == 0 and _run_segments(problem, run)

    c.CVodeFree(memory.ctypes)
    c.SUNLinSolFree(linear_solver)
    c.SUNMatDestroy(matrix)
    c.N_VDestroy(scratch)
    c.N_VDestroy(state)
    c.SUNContext_Free(context.ctypes)
    return solved


@jit
def _view(problem: Problem, run: _Run, vector: int) -> Any:
    _, n_columns, n_states = problem.start.shape
    pointer = c.doubles(c.N_VGetArrayPointer(vector))
    return numba.carray(pointer, (len(run.groups), n_columns, n_states))


@jit
def _run_segments(problem: Problem, run: _Run) -> bool:
    breaks, t, end = problem.breaks[run.groups[0]], problem.t0, problem.t0
    for group in run.groups:
        end = max(end, problem.time[problem.order[problem.first[group + 1] - 1]])
    for k in range(len(breaks)):
        _set_side(problem, run, k, 1.0 if breaks[k, 0] < t else -1.0)
    _record(problem, run, t, run.state)

    events, given = problem.events, 0
    first, last = events.first[run.groups[0]], events.first[run.groups[0] + 1]
    while t < end:
        while first + given < last and events.time[first + given] <= t:
            _give(problem, run, given, t)
            given += 1
        stop = min(end, events.time[first + given]) if first + given < last else end
        for k in range(len(breaks)):
            if breaks[k, 0] == t:
                _cross(problem, run, k, t)
            elif t < breaks[k, 0] < stop:
                stop = breaks[k, 0]
        if stop - t <= _ROUNDING * max(abs(t), abs(stop), 1e-100):
            _record(problem, run, stop, run.state)
        elif not _advance(problem, run, t, stop):
            return False
        t = stop
    return True


@jit
def _advance(problem: Problem, run: _Run, t: float, stop: float) -> bool:
    """Restart at ``t`` and step to ``stop``, recording the points passed."""
    c.CVodeReInit(run.memory, t, run.state)
    c.CVodeSetStopTime(run.memory, stop)
    reached = np.empty(1)
    wanted, stalled = _record(problem, run, t, run.state), 0
    for _ in range(MAX_STEPS):
        if c.CVode(run.memory, stop, run.state, reached.ctypes, c.CV_ONE_STEP) < 0:
            return False
        # Steps too small to move t either grow out of it soon or mean that the solution blows up.
        stalled = stalled + 1 if reached[0] == t else 0
        if stalled > 100:
            return False
        t = reached[0]
        while wanted <= t:
            if c.CVodeGetDky(run.memory, wanted, 0, run.scratch) < 0:
                return False
            wanted = _record(problem, run, wanted, run.scratch)
        if t >= stop:
            return True
    return False


@jit
def _record(problem: Problem, run: _Run, t: float, vector: int) -> float:
    """Copy ``vector`` to the open points up to ``t``, and return the next time wanted."""
    values = c.doubles(c.N_VGetArrayPointer(vector))
    out = c.doubles(problem.out.ctypes.data)
    width = problem.out.shape[1] * problem.out.shape[2]
    wanted = math.inf
    for member in range(len(run.groups)):
        while run.cursor[member] < problem.first[run.groups[member] + 1]:
            point = problem.order[run.cursor[member]]
            if problem.time[point] > t:
                wanted = min(wanted, problem.time[point])
                break
            for i in range(width):
                out[point * width + i] = values[member * width + i]
            run.cursor[member] += 1
    return wanted


@jit
def _set_side(problem: Problem, run: _Run, k: int, side: float) -> None:
    n_inputs, n_breaks = problem.rows.shape[1], problem.breaks.shape[1]
    for member in range(len(run.groups)):
        run.data[1 + member * (n_inputs + n_breaks) + n_inputs + k] = side


@jit
def _give(problem: Problem, run: _Run, k: int, t: float) -> None:
    """Apply each group's event ``k``. A lag moves it, and so acts as it does on a break."""
    events, y, f = problem.events, _view(problem, run, run.state), _view(problem, run, run.scratch)
    count, n_columns, n_states = y.shape
    n_estimated = min(n_columns, problem.breaks.shape[2]) - 1
    inflow = len(run.data) - y.size
    for side in (-1.0, 1.0):
        c.call(problem.rhs, t, run.state, run.scratch, run.data.ctypes.data)
        for member in range(count):
            group = run.groups[member]
            event = events.first[group] + k
            dose, kind = events.dose[event], events.kind[event]
            state = int(events.doses[dose, STATE])
            lag, share = events.routes[state, LAG], events.routes[state, SHARE]
            if 0 <= lag < n_estimated:
                for i in range(n_states):
                    y[member, 1 + lag, i] -= side * f[member, 0, i]
            if side > 0:
                continue
            amount = events.doses[dose, AMOUNT]
            for part in range(2 if 0 <= share < n_estimated else 1):
                column = part * (1 + share)
                change = amount if part or share < 0 else amount * problem.rows[group, share]
                if kind == BOLUS:
                    y[member, column, state] += change
                else:
                    place = inflow + (member * n_columns + column) * n_states + state
                    run.data[place] += kind * change / events.doses[dose, DURATION]


@jit
def _cross(problem: Problem, run: _Run, k: int, t: float) -> None:
    """Pass break ``k``. The sensitivities jump by ``(f_before - f_after) * d(break)/dp``."""
    y, f = _view(problem, run, run.state), _view(problem, run, run.scratch)
    for side in (-1.0, 1.0):
        _set_side(problem, run, k, side)
        c.call(problem.rhs, t, run.state, run.scratch, run.data.ctypes.data)
        for member, group in enumerate(run.groups):
            for column in range(1, min(y.shape[1], problem.breaks.shape[2])):
                shift = problem.breaks[group, k, column]
                if shift != 0:
                    for i in range(y.shape[2]):
                        y[member, column, i] -= side * f[member, 0, i] * shift
