"""Tables of means and intervals, for parameters and for predictions."""

from collections.abc import Iterable
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..parallel import in_threads, slices
from .diagnostics import by_parameter

STATISTICS = ("mean", "sd", "median", "lower", "upper")


def as_coordinate(labels: Iterable[Any]) -> np.ndarray:
    """Labels as a flat array, which keeps their types and survives a MultiIndex."""
    index = labels if isinstance(labels, pd.Index) else pd.Index(list(labels), tupleize_cols=False)
    return np.asarray(index.to_flat_index())


def statistics(draws: np.ndarray, prob: float) -> np.ndarray:
    """The mean, SD, median and interval of each column, as rows."""
    if not 0 < prob < 1:
        raise ValueError(f"prob must be between 0 and 1, such as 0.95, not {prob}.")
    position = np.array([0.5, (1 - prob) / 2, (1 + prob) / 2]) * (len(draws) - 1)

    def some(part: slice) -> np.ndarray:
        values = np.array(draws[:, part].T, dtype=float, order="C")
        values.sort(axis=1)
        below, above = (values[:, f(position).astype(int)] for f in (np.floor, np.ceil))
        # np.quantile would turn two infinite neighbours into NaN.
        with np.errstate(all="ignore"):
            between = below + (above - below) * (position % 1)
            quantiles = np.where((below == above) | (position % 1 == 0), below, between)
            quantiles[np.isnan(values[:, -1])] = np.nan
            mean, sd = values.mean(axis=1), values.std(axis=1, ddof=min(1, len(draws) - 1))
            return np.vstack([mean, np.where(np.isinf(mean), np.inf, sd), quantiles.T])

    return np.hstack(in_threads(some, slices(draws.shape[1], 64), "Summarising"))


def _has_draws(array: xr.DataArray) -> bool:
    return {"chain", "draw"} <= set(array.dims)


def _stacked(tables: dict[Any, pd.DataFrame]) -> pd.DataFrame:
    """Several variables' summaries as one. A dimension that a variable lacks is left empty."""
    dims = list({dim: 0 for table in tables.values() for dim in table if dim not in STATISTICS})
    # As objects, whole-number labels do not turn into floats beside the gaps.
    parts = [
        table.astype({dim: object for dim in dims if dim in table}).assign(variable=name)
        for name, table in tables.items()
    ]
    return pd.concat(parts, ignore_index=True)[["variable", *dims, *STATISTICS]]


def summarize(draws: xr.DataArray | xr.Dataset, *, prob: float = 0.95) -> pd.DataFrame:
    """Summarise any array of draws as a tidy table.

    Parameters
    ----------
    draws : DataArray or Dataset
        With dimensions ``chain`` and ``draw``, as every prediction has. A Dataset's variables
        follow each other, named in a first column, ``variable``.
    prob : float
        The probability within the equal-tailed interval.

    Returns
    -------
    DataFrame
        A column for each other dimension, then ``mean``, ``sd``, ``median``, ``lower``, ``upper``.
        Beside ``row`` stand the covariates that tell a prediction's rows apart.

    Examples
    --------
    >>> fit = lt.fit(lt.paper.model("ltw"), random_seed=1)
    >>> list(lt.summarize(fit.posterior["beta"]))
    ['coef', 'mean', 'sd', 'median', 'lower', 'upper']
    """
    if isinstance(draws, xr.Dataset | xr.DataTree):
        arrays = {name: a for name, a in draws.data_vars.items() if _has_draws(a)}
        if arrays:
            return _stacked({name: summarize(a, prob=prob) for name, a in arrays.items()})
    if not isinstance(draws, xr.DataArray) or not _has_draws(draws):
        raise TypeError(
            "summarize takes draws with the dimensions chain and draw, such as a prediction or "
            f"fit.posterior, and this {type(draws).__name__} has none."
        )
    draws = draws.transpose("chain", "draw", ...)
    values = statistics(draws.values.reshape(draws.shape[0] * draws.shape[1], -1), prob)
    grid = np.indices(draws.shape[2:]).reshape(draws.ndim - 2, values.shape[1])
    labels: dict[Any, np.ndarray] = {}
    for dim, at in zip(draws.dims[2:], grid, strict=True):
        beside = [k for k, c in draws.coords.items() if dim == "row" and c.dims == (dim,)]
        beside += ["estimand"] * (dim == "contrast" and "estimand" in draws.coords)
        labels |= {name: draws[name].values[at] for name in (dim, *beside)}
    return pd.DataFrame(labels | dict(zip(STATISTICS, values, strict=True)))


def parameter_table(posterior: xr.Dataset, prob: float) -> pd.DataFrame:
    """A row for each element of each variable, with the columns named as in ``az.summary``."""
    names, parts = [], []
    for name, array in posterior.items():
        labels = product(*(array[dim].values for dim in array.dims[2:]))
        names += [f"{name}[{', '.join(map(str, at))}]" if at else name for at in labels]
        values = array.values.reshape(*array.shape[:2], -1)
        columns = statistics(values.reshape(-1, values.shape[2]), prob)
        parts.append(np.vstack([columns[[0, 1, 3, 4]], by_parameter(values)[[1, 2, 0]]]))
    interval = f"eti{100 * prob:g}"
    headers = ["mean", "sd", f"{interval}_lb", f"{interval}_ub", "ess_bulk", "ess_tail", "r_hat"]
    return pd.DataFrame(np.hstack(parts).T, index=names, columns=headers)
