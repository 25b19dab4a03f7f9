"""A flexible baseline hazard: a positive combination of cubic M-splines.

Each M-spline is scaled so that the basis sums to one, and equal weights give a constant hazard.
The last three share a weight, so the hazard levels off smoothly at the last knot. It stays at that
level beyond it.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt

from ..workflow.inputs import shared
from .family import Family, Shape
from .special import polynomial

_MOST_KNOTS = 30
_EVENTS_PER_KNOT = 15


def place_knots(
    times: np.ndarray, weights: np.ndarray, knots: int | Sequence[float] | None
) -> np.ndarray:
    """Knots at evenly spaced quantiles of the event times, the last at the last event."""
    if knots is None:
        knots = int(np.clip(weights.sum() // _EVENTS_PER_KNOT, 2, 6))
    if isinstance(knots, int | np.integer) and 1 <= knots <= _MOST_KNOTS:
        shares = np.arange(1, knots + 1) / knots
        return np.unique(np.quantile(times, shares, weights=weights, method="inverted_cdf"))
    placed = np.asarray(knots, dtype=float)
    if (
        placed.ndim != 1
        or not 1 <= len(placed) <= _MOST_KNOTS
        or not np.isfinite(placed).all()
        or (np.diff(placed, prepend=0) <= 0).any()
    ):
        raise ValueError(
            f"knots must be a number from 1 to {_MOST_KNOTS}, or as many increasing positive "
            f"times, not {knots}."
        )
    return placed


def _outnumbers(t: Any, weight: Any) -> bool:
    """Whether every draw of the weights has times of its own, as when a quantile is sought."""
    varying = [axis for axis, fixed in enumerate(weight.broadcastable) if not fixed]
    alike = t.ndim == weight.ndim > 1  # In the likelihood, the one axis is the rows.
    return alike and bool(varying) and not any(t.broadcastable[axis] for axis in varying)


def spline(knots: np.ndarray) -> Family:
    """The proportional-hazards family with these knots. Its shapes are the splines' weights."""
    from scipy.interpolate import BSpline

    # Times are in units of the last knot, so that no power of them overflows.
    breaks = np.r_[0, knots / knots[-1]]
    count = len(knots) + 1
    tied = np.eye(count)[np.minimum(np.arange(count + 2), count - 1)]
    curves = BSpline(np.r_[0, 0, 0, breaks, 1, 1, 1], tied, 3)
    # Taylor coefficients at the start of each piece, shaped (power, piece, spline).
    hazard = np.stack([curves(breaks, nu=n) / [1, 1, 2, 6][n] for n in range(4)])
    hazard[1:, -1] = 0
    by_power = hazard / np.arange(1, 5)[:, None, None]
    integral = np.concatenate([curves.antiderivative()(breaks)[None], by_power])
    unit, starts = shared(knots[-1]), shared(breaks)
    hazard_table, integral_table = shared(hazard), shared(integral * knots[-1])

    def combine(table: Any, powers: int, t: Any, weights: Sequence[Any]) -> Any:
        x = t / unit
        piece = pt.add(*((x >= starts[j]).astype("int8") for j in range(1, len(breaks))))
        offset = x - starts[piece]
        if _outnumbers(t, weights[0]):
            # Each draw's weights make one polynomial for each piece, which its times look up.
            place = pt.arange(weights[0].size).reshape(weights[0].shape) * len(breaks) + piece
            stacked = pt.stack([weight.ravel() for weight in weights], axis=1)
            coefficients = [(stacked @ table[n].T).ravel()[place] for n in range(powers)]
            return pt.maximum(polynomial(offset, coefficients), 0)
        basis = polynomial(offset[..., None], [table[n][piece] for n in range(powers)])
        basis = pt.maximum(basis, 0)
        return pt.add(*(weight * basis[..., j] for j, weight in enumerate(weights)))

    return Family(
        "spline",
        shapes=[Shape(f"weight{j}", "real") for j in range(count)],
        log_sf=lambda t, eta, *w: -combine(integral_table, 5, t, w) * pt.exp(eta),
        log_hazard=lambda t, eta, *w: eta + pt.log(combine(hazard_table, 4, t, w)),
        ratio="hazard ratio",
        knots=knots,
    )
