"""The solver's default absolute tolerances, from the size of each state."""

from collections.abc import Mapping

import numpy as np
import pytensor.tensor as pt

from ltsurv.workflow.evaluation import Batched

from .solution import Solution
from .specification import Specification

_MARGIN = 100  # how far below rtol times its size a state's tolerance lies
_TRIALS = 8  # draws from the priors, besides their centre
_TRIAL_TIGHTENING = 1e-6
_LEAST_LEFT = 1e-10  # of a state's initial value; any less is taken as gone


def absolute_tolerances(
    spec: Specification, rows: Mapping[str, np.ndarray], measured: Mapping[str, np.ndarray]
) -> np.ndarray:
    """A tolerance far below the smallest size that matters in each state.

    A state's size is that of its initial value or its measurements. A hidden state may stay far
    smaller than those suggest and still drive the others, so trial solves measure it.
    """
    if spec.atol is not None:
        return np.full(len(spec.initial), float(spec.atol))
    stated = _stated_sizes(spec, rows, measured)
    known = np.isfinite(stated)
    sizes = np.where(known, stated, stated.min() if known.any() else 1.0)
    hidden = np.array([state not in measured for state in spec.initial])
    if spec.rhs is not None and hidden.any():
        reached = _reached(spec, rows, _TRIAL_TIGHTENING * spec.rtol / _MARGIN * sizes)
        reached = np.maximum(reached, np.where(known, _LEAST_LEFT * sizes, 0))
        sizes = np.where(hidden, np.minimum(sizes, reached), sizes)
    return spec.rtol / _MARGIN * sizes


def _stated_sizes(
    spec: Specification, rows: Mapping[str, np.ndarray], measured: Mapping[str, np.ndarray]
) -> np.ndarray:
    """The lesser of each state's initial value and its measurements; inf if they are all zero."""
    typical = {each.name: each.natural(each.normal[0], np) for each in spec.unknowns}
    typical |= {name: rows.get(f"known_{name}", value) for name, value in spec.knowns.items()}
    sizes = []
    for state, name in spec.initial.items():
        seen = np.abs(measured.get(state, np.zeros(1)))
        extreme = seen.min() if spec.error == "lognormal" else seen.max()
        found = np.abs(np.r_[typical[name], extreme])
        sizes.append(found[found > 0].min(initial=np.inf))
    return np.array(sizes)


def _reached(spec: Specification, rows: Mapping[str, np.ndarray], atol: np.ndarray) -> np.ndarray:
    """Each state's peak over the measured times, in the series and trial where it is least."""
    unknowns = {each.name: pt.dscalar() for each in spec.unknowns}
    columns = {k: pt.vector(dtype=str(v.dtype)) for k, v in rows.items() if v.ndim == 1}
    states = list(Solution(spec, atol).at_values(unknowns, columns).values())
    batched = Batched(list(unknowns.values()), list(columns.values()), states)
    z = np.random.default_rng(0).standard_normal((len(unknowns), 1 + _TRIALS))
    z[:, 0] = 0
    draws = [
        each.natural(np.clip(each.normal[0] + each.normal[1] * row, *each.limits), np)
        for each, row in zip(spec.unknowns, z, strict=True)
    ]
    values = np.nan_to_num(np.abs(batched.bind([rows[k] for k in columns]).outputs(draws)))
    later = rows["time"] > spec.t0
    peaks = np.zeros((rows["series"].max() + 1, *values.shape[:2]))
    np.maximum.at(peaks, rows["series"][later], np.moveaxis(values, 2, 0)[later])
    return np.where(peaks > 0, peaks, np.inf).min(axis=(0, 2))
