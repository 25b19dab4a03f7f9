"""Compare a prediction with everyone in one arm against the same with everyone in another."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..errors import listing
from ..inputs import Table

_MOST_LEVELS = 10


def arms(
    table: Table, covariates: Sequence[Any], column: Any, levels: Sequence[Any] | None
) -> list[Any]:
    """The values of a covariate to compare: ``levels``, or else those in the fitted ``table``."""
    if column not in covariates:
        known = listing(covariates) or "none"
        raise ValueError(
            f'"{column}" is not among the model\'s covariates ({known}). Add it to the formula.'
        )
    if levels is None:
        fitted = Table(table.frame)
        levels = list(fitted.labels(column, confirmed=True).categories)
        if fitted.is_numeric(column) and len(levels) > _MOST_LEVELS:
            raise ValueError(
                f'Column "{column}" takes {len(levels):,} values. '
                "Pass levels= to say which to compare, the reference first."
            )
    if isinstance(levels, str) or len(levels) < 2:
        raise ValueError("levels= takes a list of two or more values, the reference first.")
    return list(levels)


def compared(
    predict: Callable[[Any], xr.DataArray], column: Any, levels: Sequence[Any], *, ratio: bool
) -> xr.DataArray:
    """The prediction at each level less, or over, that at the first, along ``contrast``."""
    reference, *others = levels
    base = predict(reference)
    compare, sign = (np.divide, "/") if ratio else (np.subtract, "-")
    with np.errstate(all="ignore"):
        parts = [base.copy(data=compare(predict(level).values, base.values)) for level in others]
    names = [f"{level} {sign} {reference}" for level in others]
    labels = pd.Index(names, name="contrast", dtype=object)
    result = xr.concat(parts, labels).transpose("chain", "draw", ...)
    result["contrast"].attrs["long_name"] = str(column)
    return result
