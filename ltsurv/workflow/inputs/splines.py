"""The spline bases of a formula that formulaic lacks, or will not extrapolate."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from formulaic.materializers.types import FactorValues
from formulaic.transforms import basis_spline


def bs(*arguments: Any, **options: Any) -> Any:
    """B-splines whose end polynomials continue beyond the fitted range, as in R."""
    return basis_spline(*arguments, **{"extrapolation": "extend"} | options)


def ns(
    x: Any,
    df: int | None = None,
    knots: Sequence[float] | None = None,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    *,
    _state: dict[str, Any],
) -> Any:
    """The columns of R's natural cubic splines, which are straight beyond the bounds."""
    from scipy.interpolate import BSpline

    x = np.asarray(x, dtype=float)
    if not _state:
        if (df is None) == (knots is None):
            raise ValueError("ns() takes either df= or knots=.")
        low = np.nanmin(x) if lower_bound is None else lower_bound
        high = np.nanmax(x) if upper_bound is None else upper_bound
        within = x[(x >= low) & (x <= high)]
        inner = np.sort(knots or []) if df is None else np.quantile(within, np.arange(1, df) / df)
        if (np.diff(np.r_[low, inner, high]) <= 0).any():
            raise ValueError(
                "The knots of ns() must be distinct and inside the range of its values. Lower df=, "
                "or give knots=."
            )
        _state["knots"] = np.r_[[low] * 4, inner, [high] * 4]
    breaks = _state["knots"]
    cubics = BSpline(breaks, np.eye(len(breaks) - 4)[:, 1:], 3)
    # The combinations that have no curvature at either bound.
    straight = np.linalg.qr(cubics(breaks[[0, -1]], nu=2).T, mode="complete")[0][:, 2:]
    nearest = np.clip(x, breaks[0], breaks[-1])
    columns = (cubics(nearest) + (x - nearest)[:, None] * cubics(nearest, nu=1)) @ straight
    return FactorValues(dict(enumerate(columns.T, start=1)), kind="numerical")
