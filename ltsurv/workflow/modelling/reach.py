"""How far a model's prior and data reach, in its unconstrained values."""

from collections.abc import Callable, Sequence

import numpy as np
from pytensor.graph import Constant
from pytensor.graph.traversal import graph_inputs

from ..evaluation import Batched
from ..numerics import Span
from .graph import ModelGraph

_OFFSETS = 2 ** np.arange(-40, 50, 0.5)
_DROP = 7.0  # in log density: 3.7 SDs of a Normal
_QUANTILES, _MOST_MARKS = 32, 64


def reach(
    graph: ModelGraph,
    split: Callable[[np.ndarray], list[np.ndarray]],
    start: np.ndarray,
    axes: Sequence[int],
) -> Span:
    """The range of each of some coordinates of ``start``, with the others held there.

    The prior's density is followed outwards, since drawing from it would have to compile.
    ``split`` turns points into the model's values.
    """

    def build() -> Batched:
        each = graph.model.logp(vars=graph.free, sum=False)
        return Batched(graph.values, graph.inputs, [part.sum() for part in each])

    prior = graph.cached("each prior", build).bind(graph.data)
    marks = np.empty(0) if graph.origin.intact else _marks(graph)
    # A flat prior has no end, so the data's size stands in.
    widest = 4 * np.abs(marks).max(initial=5)
    ends = np.array([start, start])
    for axis in axes:
        points = np.tile(start, (1 + 2 * len(_OFFSETS), 1))
        points[1:, axis] += np.r_[-_OFFSETS, _OFFSETS]
        values = split(points)
        # A variable's own prior alone: its children's would draw a scale towards zero.
        owner = next(i for i, value in enumerate(values) if (value[0] != value[-1]).any())
        heights = prior.outputs(values)[owner]
        inside = (heights[1:] > heights[0] - _DROP).reshape(2, -1)
        for end, sign, within in zip(ends, (-1, 1), inside, strict=True):
            last = np.flatnonzero(within).max(initial=0)
            end[axis] += sign * (widest if within[-1] else _OFFSETS[last + 1])
    return Span(ends[0], start, ends[1], marks)


def _marks(graph: ModelGraph) -> np.ndarray:
    """Quantiles of the data, which may be locations, and their logs, which may be log scales."""
    model = graph.model
    roots = [*(model.rvs_to_values[rv] for rv in model.observed_RVs), *model.potentials]
    arrays = [
        leaf.data if isinstance(leaf, Constant) else leaf.get_value(borrow=True)
        for leaf in graph_inputs(roots)
        if isinstance(leaf, Constant) or leaf in graph.inputs
    ]
    found = [np.empty(0)]
    for array in arrays:
        numeric = isinstance(array, np.ndarray) and array.dtype.kind in "fiu"
        if numeric and len(finite := array[np.isfinite(array)]):
            shares = (np.arange(_QUANTILES) + 0.5) / _QUANTILES
            found.append(np.quantile(finite, shares, method="nearest"))
    values = np.unique(np.concatenate(found))
    values = values[:: 1 + len(values) // _MOST_MARKS]
    return np.r_[values, np.log(values[values > 0])]
