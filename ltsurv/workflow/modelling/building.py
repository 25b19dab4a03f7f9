"""Turn a recipe into a PyMC model."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm

from .builder import ModelBuilder
from .flat import FlatPosterior
from .graph import ModelGraph
from .measuring import measure
from .origin import Origin
from .recipe import Recipe


def new_model(kind: type[Recipe], data: Any, options: Mapping[str, Any]) -> pm.Model:
    """What a factory returns."""
    recipe = kind(data, options)
    recipe.vet()
    return build(recipe)


def build(recipe: Recipe, weights: np.ndarray | None = None) -> pm.Model:
    """Build a recipe's model. Other ``weights`` keep its coding and priors, and change its rows."""
    weights = recipe.weights if weights is None else weights
    with pm.Model(model=None) as model:
        builder = ModelBuilder(model, weights, recipe.options.get("priors") or {})
        recipe.declare(builder)
    builder.refuse_unused_priors()
    Origin.record(recipe, builder)
    if builder.approximations:
        measure(ModelGraph(model))
    if builder.approximations and recipe.rough_start:
        target = FlatPosterior(ModelGraph(model))
        if target.mode is not None:
            peak = target.draws(target.mode[0][None], None)
            builder.start |= {name: peak[name][0] for name in builder.start}
            measure(target.graph)
    return model
