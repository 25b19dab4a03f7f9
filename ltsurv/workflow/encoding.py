"""Options and labels as JSON, through a fixed list of types."""

import datetime
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from .errors import StorageError
from .priors import Prior

# For each tag: the type, its parts as plain values, and how to put them together again.
_TYPES: dict[str, tuple[Any, Callable[[Any], Any], Callable[..., Any]]] = {
    "prior": (Prior, lambda v: [v.name, v.parameters], lambda name, given: Prior(name, **given)),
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
