"""Turn a recipe into a PyMC model."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm

from .density import Density
from .measuring import measure
from .origin import Origin
from .recipe import Recipe
from .statement import Statement
from .target import Target


def new_model(kind: type[Recipe], data: Any, options: Mapping[str, Any]) -> pm.Model:
    """What a factory returns."""
    recipe = kind(data, options)
    recipe.vet()
    return build(recipe)


def build(recipe: Recipe, weights: np.ndarray | None = None) -> pm.Model:
    """Build a recipe's model. Other ``weights`` keep its coding and priors, and change its rows."""
    weights = recipe.weights if weights is None else weights
    with pm.Model(model=None) as model:
        statement = Statement(model, weights, recipe.options.get("priors") or {})
        recipe.declare(statement)
    statement.refuse_unused_priors()
    Origin.record(recipe, statement)
    if statement.approximations:
        measure(Density(model))
    if statement.approximations and recipe.rough_start:
        target = Target(Density(model))
        if target.mode is not None:
            peak = target.draws(target.mode[0][None], None)
            statement.start |= {name: peak[name][0] for name in statement.start}
            measure(target.density)
    return model
