"""The graph of a model's log density and its gradient."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import pytensor.tensor as pt
from pytensor.graph import rewrite_graph

from .. import graphs
from ..density import Density


class Gradient(NamedTuple):
    """Expressions of the unconstrained ``values``, and of `Density.distinct` as ``data``."""

    values: list[Any]
    data: list[Any]
    log_density: Any
    slopes: list[Any]


def stabilised(outputs: Sequence[Any]) -> list[Any]:
    """A graph in PyTensor's simplest and most accurate form."""
    return rewrite_graph(outputs, include=("canonicalize", "stabilize"))


def gradient_of(density: Density) -> Gradient:
    """The gradient of any model with this one's structure."""

    def build() -> Gradient:
        values, data = ([v.type() for v in each] for each in (density.values, density.inputs))
        weights = [pt.vector() for _ in density.terms]
        rest, terms = density.joint()
        total = pt.add(rest, *((w * t).sum() for w, (t, _) in zip(weights, terms, strict=True)))
        fresh = dict(zip([*density.values, *density.inputs], [*values, *data], strict=True))
        (total,) = stabilised(graphs.rebuild([total], fresh))
        slopes = pt.grad(total, values, disconnected_inputs="ignore")
        outputs, statement = [total, *slopes], density.statement
        # Rewriting moves a division by zero inside the switch that guards it, as PyMC's users
        # expect. It takes seconds, and our own expressions are finite in every branch.
        if statement is None or density.extended or statement.recipe.functions:
            outputs = stabilised(outputs)
        total, *slopes = graphs.rebuild(outputs, {})
        return Gradient(values, [*data, *weights], total, slopes)

    return density.cached("gradient", build)
