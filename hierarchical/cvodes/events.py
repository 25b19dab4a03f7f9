"""Turn each group's doses into the instants at which the solver must stop."""

from typing import Any, NamedTuple

import numpy as np

from .library import jit

REGIMEN, TIME, AMOUNT, STATE, DURATION = range(5)
"""The columns of a table of doses, which is sorted by the first two."""
N_FIELDS = 5
LAG, SHARE = range(2)
"""The columns of ``Events.routes``."""
BOLUS, OPEN, CLOSE = 0, 1, -1


class Events(NamedTuple):
    """Group ``g`` has the events ``first[g]:first[g + 1]``, in order of time."""

    first: np.ndarray
    time: np.ndarray
    dose: np.ndarray
    kind: np.ndarray
    doses: np.ndarray
    routes: np.ndarray
    """For each state, the places of its lag and its bioavailability in a group's row, or -1."""


@jit
def spans_of(doses: np.ndarray, regimen: Any, group: np.ndarray, n_groups: int) -> np.ndarray:
    """The first and the last-but-one row of each group's doses."""
    spans = np.zeros((n_groups, 2), np.int64)
    for point in range(len(group) if len(doses) else 0):
        if point and group[point] == group[point - 1]:
            continue
        for end in range(2):
            low, high = 0, len(doses)
            while low < high:
                middle = (low + high) // 2
                if doses[middle, REGIMEN] < regimen[point] + end:
                    low = middle + 1
                else:
                    high = middle
            spans[group[point], end] = low
    return spans


@jit
def empty_events(doses: np.ndarray, spans: np.ndarray, routes: np.ndarray) -> Events:
    """Room for every group's events: one for a bolus, and two for an infusion."""
    first = np.zeros(len(spans) + 1, np.int64)
    for g in range(len(spans)):
        first[g + 1] = first[g]
        for dose in range(spans[g, 0], spans[g, 1]):
            first[g + 1] += 2 if doses[dose, DURATION] > 0 else 1
    size = first[-1]
    return Events(
        first, np.empty(size), np.empty(size, np.int64), np.empty(size, np.int64), doses, routes
    )


@jit
def schedule(events: Events, g: int, span: np.ndarray, row: np.ndarray, t0: float) -> bool:
    """Fill in a group's events. Return whether none precedes ``t0`` or its own dose."""
    end, sound = events.first[g], True
    for dose in range(span[0], span[1]):
        lag = events.routes[int(events.doses[dose, STATE]), LAG]
        start = events.doses[dose, TIME] + (row[lag] if lag >= 0 else 0.0)
        sound &= start >= events.doses[dose, TIME] >= t0
        duration = events.doses[dose, DURATION]
        for part in range(2 if duration > 0 else 1):
            time, at = start + part * duration, end
            while at > events.first[g] and events.time[at - 1] > time:
                events.time[at], events.dose[at] = events.time[at - 1], events.dose[at - 1]
                events.kind[at] = events.kind[at - 1]
                at -= 1
            events.time[at], events.dose[at] = time, dose
            events.kind[at] = CLOSE if part else OPEN if duration > 0 else BOLUS
            end += 1
    return sound


@jit
def simultaneous(events: Events, a: int, b: int) -> bool:
    """Whether two groups have their events at the same times."""
    count = events.first[a + 1] - events.first[a]
    same = count == events.first[b + 1] - events.first[b]
    for k in range(count if same else 0):
        same &= events.time[events.first[a] + k] == events.time[events.first[b] + k]
    return same
