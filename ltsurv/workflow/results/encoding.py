"""Options and labels as JSON, through a fixed list of types, and tables as arrays."""

import datetime
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..errors import StorageError
from ..inputs import Prior


def _prior(
    name: str, given: Any, plus: Any = None, where: str = "", default: bool = False
) -> Prior:
    return Prior(name, plus=plus, **given).noted(where, default=default)


# For each tag: the type, its parts as plain values, and how to put them together again.
_TYPES: dict[str, tuple[Any, Callable[[Any], Any], Callable[..., Any]]] = {
    "prior": (Prior, lambda v: [v.name, v.parameters, v.plus, v.where, v.default], _prior),
    "dict": (Mapping, lambda v: [list(item) for item in v.items()], lambda *items: dict(items)),
    "tuple": (tuple, list, lambda *items: items),
    "timestamp": (datetime.datetime, lambda v: [v.isoformat()], pd.Timestamp),
    "date": (datetime.date, lambda v: [v.isoformat()], datetime.date.fromisoformat),
    "timedelta": (datetime.timedelta, lambda v: [pd.Timedelta(v).isoformat()], pd.Timedelta),
    "period": (pd.Period, lambda v: [str(v), v.freqstr], pd.Period),
    "interval": (pd.Interval, lambda v: [v.left, v.right, v.closed], pd.Interval),
}


def encode(value: Any) -> Any:
    """A value that ``json.dumps`` takes."""
    if isinstance(value, np.generic | np.ndarray | pd.Index | pd.Series):
        value = value.tolist()
    if value is None or value is pd.NA or value is pd.NaT:
        return None
    if isinstance(value, str | int | float):
        return value
    if isinstance(value, list | range):
        return [encode(item) for item in value]
    for tag, (kind, parts, _) in _TYPES.items():
        if isinstance(value, kind):
            return {tag: encode(parts(value))}
    raise StorageError(
        f"Cannot save {value!r}, a {type(value).__name__}. Make such labels text with "
        ".astype(str), and fit again."
    )


def decode(value: Any) -> Any:
    """The inverse of `encode`."""
    if isinstance(value, list):
        return [decode(item) for item in value]
    if isinstance(value, dict):
        [(tag, parts)] = value.items()
        return _TYPES[tag][2](*decode(parts))
    return value


def pack_table(table: pd.DataFrame) -> tuple[xr.Dataset, dict[str, Any]]:
    """Numbers go in netCDF variables. Names and labels go in JSON, where any text is safe."""
    arrays, columns = {}, []
    for position, (name, column) in enumerate(table.items()):
        labelled = isinstance(column.dtype, pd.CategoricalDtype)
        arrays[f"column_{position}"] = (
            "row",
            (column.cat.codes if labelled else column).to_numpy(),
        )
        columns.append([name, column.cat.categories if labelled else None])
    plain = isinstance(table.index.dtype, np.dtype) and table.index.dtype.kind in "if"
    if plain:
        arrays["index"] = ("row", table.index.to_numpy())
    layout = {"columns": columns, "index": None if plain else table.index}
    return xr.Dataset(arrays), layout | {"index_names": list(table.index.names)}


def unpack_table(arrays: xr.Dataset, layout: Mapping[str, Any]) -> pd.DataFrame:
    """The inverse of `pack_table`."""
    columns = {}
    for position, (name, labels) in enumerate(layout["columns"]):
        columns[name] = arrays[f"column_{position}"].values
        if labels is not None:
            categories = pd.Index(labels, tupleize_cols=False)
            columns[name] = pd.Categorical.from_codes(columns[name], categories)
    labels, names = layout["index"], layout["index_names"]
    row_labels = arrays["index"].values if labels is None else labels
    index = pd.Index(row_labels, tupleize_cols=len(names) > 1)
    return pd.DataFrame(columns, index=index.set_names(names))
