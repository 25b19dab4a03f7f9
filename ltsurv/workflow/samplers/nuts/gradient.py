"""The graph of a model's log density and its gradient."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import rewrite_graph

from ...evaluation import graphs
from ...modelling import FlatPosterior, ModelGraph


class Gradient(NamedTuple):
    """Expressions of the unconstrained ``values``, and of `ModelGraph.distinct` as ``data``."""

    values: list[Any]
    data: list[Any]
    log_density: Any
    slopes: list[Any]
    key: Hashable


class Problem(NamedTuple):
    """A gradient with its data, and the place of each value in the sampler's vector z.

    The model sees ``centre`` + z, with the leading part of z multiplied by ``root``. A value that
    has no slice is integrated out, and stays at zero. ``by_row`` gives, for each term, the
    positions of the data that have an entry for each row.
    """

    gradient: Gradient
    data: list[Any]
    by_row: list[list[int]]
    slices: list[slice | None]
    shapes: list[tuple[int, ...]]
    centre: np.ndarray
    root: np.ndarray

    @classmethod
    def of(cls, target: FlatPosterior, centre: np.ndarray, root: np.ndarray) -> "Problem":
        """The problem of sampling a target."""
        graph = target.graph
        data, weights = graph.distinct
        by_row = [
            [*map(graph.inputs.index, term.inputs), len(data) + i]
            for i, term in enumerate(graph.terms)
        ]
        layout = target.slices, target.shapes, centre, root
        return cls(gradient_of(graph), [*data, *weights], by_row, *layout)

    @property
    def rows(self) -> int:
        """The number of rows in all terms."""
        return sum(len(self.data[positions[0]]) for positions in self.by_row)

    def on_rows(self, most: int) -> "Problem":
        """The same problem with at most so many rows in each term."""
        cut = {i for positions in self.by_row for i in positions}
        return self._replace(data=[v[:most] if i in cut else v for i, v in enumerate(self.data)])


def stabilised(outputs: Sequence[Any]) -> list[Any]:
    """A graph in PyTensor's simplest and most accurate form."""
    return rewrite_graph(outputs, include=("canonicalize", "stabilize"))


def _beside_gradient(op: Any, inputs: Sequence[Any]) -> Any:
    """An Op whose gradient computes its value anyway can offer that value."""
    return op.beside_gradient(*inputs) if hasattr(op, "beside_gradient") else None


def differentiate(total: Any, values: list[Any], data: list[Any], *, guarded: bool) -> Gradient:
    """A log density's gradient. A ``guarded`` one may be undefined where a switch hides it."""
    (total,) = stabilised(graphs.rebuild([total], {}))
    slopes = pt.grad(total, values, disconnected_inputs="ignore")
    # Rewriting moves a division by zero inside the switch that guards it, as PyMC's users expect.
    outputs = stabilised([total, *slopes]) if guarded else [total, *slopes]
    total, *slopes = outputs = graphs.rebuild(outputs, {}, _beside_gradient)
    return Gradient(values, data, total, slopes, graphs.structure(outputs, [*values, *data])[0])


def gradient_of(graph: ModelGraph) -> Gradient:
    """The gradient of any model with this one's structure."""

    def build() -> Gradient:
        values, data = ([v.type() for v in each] for each in (graph.values, graph.inputs))
        weights = [pt.vector() for _ in graph.terms]
        rest, terms = graph.joint()
        total = pt.add(rest, *((w * t).sum() for w, (t, _) in zip(weights, terms, strict=True)))
        fresh = dict(zip([*graph.values, *graph.inputs], [*values, *data], strict=True))
        (total,) = graphs.detach([total], fresh)
        # Rewriting takes seconds, and our own expressions are finite in every branch.
        guarded = not graph.origin.intact or bool(graph.origin.recipe.functions)
        return differentiate(total, values, [*data, *weights], guarded=guarded)

    return graph.cached("gradient", build)
