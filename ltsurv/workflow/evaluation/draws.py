"""Evaluate expressions that are written for one draw, at every draw and row."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors

from .. import limits
from . import graphs
from .batched import Batched

Draws = Mapping[str, np.ndarray]
"""Arrays by variable name, with the chains laid end to end along the first axis."""
Expressions = Callable[[Mapping[str, Any], Mapping[str, Any]], Sequence[Any]]


def at_draws(
    function: Expressions, draws: Draws, rows: Mapping[str, np.ndarray]
) -> list[np.ndarray]:
    """Evaluate ``function(parameters, rows)``, which gets tensors by name.

    Each result is an array (draws, rows), or (draws, 1) if it does not depend on the rows.
    """
    parameters = {
        name: pt.tensor(dtype=v.dtype.name, shape=(None,) * (v.ndim - 1))
        for name, v in draws.items()
    }
    types = {name: pt.TensorType(v.dtype.name, (None,) * v.ndim) for name, v in rows.items()}
    inputs = {name: kind() for name, kind in types.items()}
    size, results = len(next(iter(draws.values()))), []
    for expression in map(pt.as_tensor, function(parameters, inputs)):
        used = set(ancestors([expression]))
        names = [name for name, tensor in parameters.items() if tensor in used] or list(draws)[:1]
        columns = [name for name, tensor in inputs.items() if tensor in used]
        given, by_row = [parameters[name] for name in names], [inputs[name] for name in columns]
        values = [draws[name] for name in names]
        key, others = graphs.structure([*given, *by_row, expression])
        parts = ([], [(expression, by_row)]) if columns else ([expression], [])
        build = partial(Batched, given, [*by_row, *others], *parts)
        data = [rows[name] for name in columns] + [v.get_value(borrow=True) for v in others]
        count = len(data[0]) if columns else 1
        check_size(size * count)
        bound = graphs.cached((key, len(given)), build).bind(data)
        if columns:
            results.append(bound.pointwise(values, [np.arange(count)], count))
        else:
            results.append(bound.outputs(values)[0].reshape(size, -1))
    return results


def check_size(values: float) -> None:
    """Refuse a prediction that would not fit in memory."""
    remedy = "Predict for fewer rows, or use fit.thinned(400)."
    limits.PREDICTION.check(values, "The prediction would hold", remedy)
