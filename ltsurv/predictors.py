"""From covariates and one draw of the coefficients, to a family's parameters."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt

from .families import Family
from .workflow.evaluation import Draws, at_draws
from .workflow.inputs import Design, Table
from .workflow.modelling import log_of

Inputs = Mapping[str, np.ndarray]
"""Some rows of each design."""


class Predictors(NamedTuple):
    """The designs "x", and perhaps "shape_x" and "cure_x", of a family before any cure."""

    family: Family
    designs: Mapping[str, Design]
    spline: bool

    def inputs(self, table: Table | None = None) -> dict[str, np.ndarray]:
        """The design matrices of the fitted pieces, or of new rows."""
        inputs = {}
        for name, design in self.designs.items():
            matrix = design.matrix if table is None else design.encode(table)
            if design.intercept and name != "shape_x":
                matrix = np.column_stack([np.ones(len(matrix)), matrix])
            inputs[name] = matrix - design.mean if name == "shape_x" and self.spline else matrix
        return inputs

    def __call__(self, p: Mapping[str, Any], rows: Mapping[str, Any]) -> list[Any]:
        """For one draw: the linear predictor without groups' effects, the shapes, and any cure."""
        shapes = self._spline_weights(p, rows) if self.spline else self._shapes(p, rows)
        cure = [rows["cure_x"] @ p["cure_beta"]] if "cure_x" in rows else []
        return [rows["x"] @ p["beta"], *shapes, *cure]

    def at(self, draws: Draws, inputs: Inputs) -> list[np.ndarray]:
        """The same for every draw, each as (draws, rows) or (draws, 1)."""
        return at_draws(self.__call__, draws, inputs)

    def _shapes(self, p: Mapping[str, Any], rows: Mapping[str, Any]) -> list[Any]:
        shapes = [p[shape.name] for shape in self.family.shapes]
        if "shape_beta" in p:
            first, change = self.family.shapes[0], rows["shape_x"] @ p["shape_beta"]
            positive = first.support == "positive"
            shapes[0] = pt.exp(log_of(p, first.name) + change) if positive else shapes[0] + change
        return shapes

    def _spline_weights(self, p: Mapping[str, Any], rows: Mapping[str, Any]) -> list[Any]:
        # The log weights are a random walk, centred so that the predictor sets their level.
        count = len(self.family.shapes)
        walk = np.tri(count, count - 1, -1)
        walk -= walk.mean(axis=0)
        log_weights = walk @ p["spline_steps"]
        if "shape_beta" not in p:
            weights = pt.exp(log_weights)
            return [weights[j] for j in range(count)]
        each = np.eye(len(self.designs["shape_x"].names))
        slopes = (np.kron(each, steps) @ p["shape_beta"] for steps in walk)
        return [pt.exp(log_weights[j] + rows["shape_x"] @ b) for j, b in enumerate(slopes)]
