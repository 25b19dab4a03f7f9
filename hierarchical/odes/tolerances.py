"""The solver's default absolute tolerances, from the size of each state."""

from collections.abc import Sequence

import numpy as np

from ..outcomes import Arrays
from .dosing import Regimens
from .observing import Readings
from .solution import Solution
from .specification import Specification

_MARGIN = 100  # how far below rtol times its size a state's tolerance lies
_TRIALS = 8  # draws from the priors, besides their centre
_TRIAL_TIGHTENING = 1e-6
_LEAST_LEFT = 1e-10  # of a state's initial value; any less is taken as gone


def absolute_tolerances(
    spec: Specification, rows: Arrays, readings: Sequence[Readings], doses: Regimens | None
) -> np.ndarray:
    """A tolerance far below the smallest size that matters in each state.

    A state's size is that of its initial value, its doses or its measurements. A hidden state may
    stay far smaller than those suggest and still drive the others, so trial solves measure it.
    """
    count = len(spec.initial)
    if spec.atol is not None:
        return np.full(count, float(spec.atol))
    measured, faint = {}, set()
    for each in readings:
        for name, values in each.by_source().items():
            sizes = np.abs(values[values != 0]) if values.any() else np.zeros(1)
            measured[name] = sizes.min() if each.error.relative else sizes.max()
            faint |= set(spec.sources[name].names if each.error.relative else ())
    given = np.full(count, np.inf) if doses is None else doses.least_amounts(count)
    stated = np.minimum(_stated_sizes(spec, rows, measured), given)
    known = np.isfinite(stated)
    sizes = np.where(known, stated, stated.min() if known.any() else 1.0)
    hidden = np.array([state not in measured for state in spec.initial])
    # A dose may be long gone at every reading, which matters only if relative error magnifies it.
    hidden &= np.isinf(given) | np.array([state in faint for state in spec.initial])
    if spec.rhs is not None and hidden.any():
        trial = Solution(spec, _TRIAL_TIGHTENING * spec.rtol / _MARGIN * sizes, doses)
        reached = np.maximum(_reached(spec, rows, trial), np.where(known, _LEAST_LEFT * sizes, 0))
        sizes = np.where(hidden, np.minimum(sizes, reached), sizes)
    return spec.rtol / _MARGIN * sizes


def _stated_sizes(spec: Specification, rows: Arrays, measured: dict[str, float]) -> np.ndarray:
    """The lesser of each state's initial value and its measurements; inf if they are all zero."""
    typical = {each.name: each.natural(each.normal[0], np) for each in spec.unknowns}
    typical |= {name: rows.get(f"known_{name}", value) for name, value in spec.knowns.items()}
    with np.errstate(all="ignore"):
        typical |= {name: each.of(typical, np) for name, each in spec.derived.items()}
    sizes = []
    for state, name in spec.initial.items():
        found = np.abs(np.r_[typical[name], measured.get(state, 0)], dtype=float)
        sizes.append(found[found > 0].min(initial=np.inf))
    return np.array(sizes)


def _reached(spec: Specification, rows: Arrays, solution: Solution) -> np.ndarray:
    """Each state's peak over the measured times, in the series and trial where it is least."""
    wanted = {state: spec.sources[state] for state in spec.initial}
    alike = {name: values for name, values in rows.items() if name != "group"}
    states = solution.on_arrays(alike, wanted, lambda found, _: list(found.values()))
    z = np.random.default_rng(0).standard_normal((len(spec.unknowns), 1 + _TRIALS))
    z[:, 0] = 0
    draws = [each.at(row)[:, None] for each, row in zip(spec.unknowns, z, strict=True)]
    values = np.nan_to_num(np.abs(states(draws)))
    later = rows["time"] > spec.t0
    peaks = np.zeros((rows["series"].max() + 1, *values.shape[:2]))
    np.maximum.at(peaks, rows["series"][later], np.moveaxis(values, 2, 0)[later])
    return np.where(peaks > 0, peaks, np.inf).min(axis=(0, 1))
