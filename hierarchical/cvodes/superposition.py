"""Solve a linear system once for each kind of dose, and not once for each dose.

CVODES starts again from its lowest order at every event, so a long regimen is mostly restarts. If
the equations are linear and do not change in time, each dose adds a delayed multiple of one
response. A kind of dose is a state and a duration.
"""

import math
from typing import NamedTuple

import numpy as np

from .events import AMOUNT, DURATION, N_FIELDS, STATE, TIME
from .library import jit

# A restart costs about as much as this many interpolations.
_READS_PER_RESTART = 200


class Plan(NamedTuple):
    """What to solve. Point ``i`` adds ``weight[i]`` times its result to the point ``target[i]``."""

    owner: np.ndarray
    """For each solve, the group whose parameters it takes."""
    at_rest: np.ndarray
    """Whether it starts from zero, and not from that group's initial values."""
    doses: np.ndarray
    spans: np.ndarray
    group: np.ndarray
    time: np.ndarray
    target: np.ndarray
    weight: np.ndarray


@jit
def directly(doses: np.ndarray, spans: np.ndarray, group: np.ndarray, time: np.ndarray) -> Plan:
    """Each group as it stands. There are no targets."""
    owner, at_rest = np.empty(len(spans), np.int64), np.zeros(len(spans), np.int64)
    for g in range(len(spans)):
        owner[g] = g
    return Plan(owner, at_rest, doses, spans, group, time, np.empty(0, np.int64), np.empty(0))


@jit
def worth_it(plan: Plan, t0: float) -> bool:
    """Whether reading every earlier dose's response at each point saves time."""
    reads, restarts = 0, 0
    for point in range(len(plan.time)):
        if not t0 <= plan.time[point] < math.inf:
            return False
        reads += plan.spans[plan.group[point], 1] - plan.spans[plan.group[point], 0]
    for g in range(len(plan.spans)):
        restarts += max(plan.spans[g, 1] - plan.spans[g, 0] - 1, 0)
    return reads < _READS_PER_RESTART * restarts


@jit
def superposed(plan: Plan, moving: np.ndarray, t0: float) -> Plan:
    """The same result from responses that start at time 0.

    A group that is ``moving`` also needs the response to its initial values.
    """
    n_groups, doses = len(plan.spans), plan.doses
    offset = np.zeros(n_groups + 1, np.int64)
    for g in range(n_groups):
        offset[g + 1] = offset[g] + plan.spans[g, 1] - plan.spans[g, 0]
    most = n_groups + offset[n_groups]
    owner, at_rest = np.empty(most, np.int64), np.zeros(most, np.int64)
    units, spans = np.zeros((most, N_FIELDS)), np.zeros((most, 2), np.int64)
    response = np.empty(offset[n_groups], np.int64)
    for g in range(n_groups):
        owner[g] = g
    count = n_groups
    for g in range(n_groups):
        first = count
        for dose in range(plan.spans[g, 0], plan.spans[g, 1]):
            kind = first
            while kind < count and not (
                units[kind, STATE] == doses[dose, STATE]
                and units[kind, DURATION] == doses[dose, DURATION]
            ):
                kind += 1
            if kind == count:
                owner[kind], at_rest[kind], spans[kind, 0], spans[kind, 1] = g, 1, kind, kind + 1
                units[kind, STATE], units[kind, DURATION] = (
                    doses[dose, STATE],
                    doses[dose, DURATION],
                )
                count += 1
            # The largest dose of a kind stands for it, since tolerances are in the states' units.
            units[kind, AMOUNT] = max(units[kind, AMOUNT], doses[dose, AMOUNT], 1e-300)
            response[offset[g] + dose - plan.spans[g, 0]] = kind

    size = len(plan.time)
    for g in plan.group:
        size += offset[g + 1] - offset[g]
    group, target = np.empty(size, np.int64), np.empty(size, np.int64)
    time, weight, n = np.empty(size), np.empty(size), 0
    for point, g in enumerate(plan.group):
        if moving[g]:
            group[n], time[n], target[n], weight[n] = g, plan.time[point] - t0, point, 1.0
            n += 1
        for dose in range(plan.spans[g, 1] - 1, plan.spans[g, 0] - 1, -1):
            if doses[dose, TIME] < plan.time[point]:
                kind = response[offset[g] + dose - plan.spans[g, 0]]
                group[n], time[n], target[n] = kind, plan.time[point] - doses[dose, TIME], point
                weight[n] = doses[dose, AMOUNT] / units[kind, AMOUNT]
                n += 1
    return Plan(
        owner[:count], at_rest[:count], units, spans[:count], group[:n], time[:n], target, weight
    )


@jit
def add_up(plan: Plan, responses: np.ndarray, out: np.ndarray) -> None:
    """Fill ``out`` from the results at a plan's points. Both are (point, column, state)."""
    for point in range(len(out)):
        for column in range(out.shape[1]):
            for state in range(out.shape[2]):
                out[point, column, state] = 0.0
    for i in range(len(responses)):
        for column in range(out.shape[1]):
            for state in range(out.shape[2]):
                out[plan.target[i], column, state] += plan.weight[i] * responses[i, column, state]
