"""Open a survival fit of format 1. See `workflow.results.format1`."""

from typing import Any

import numpy as np
import pandas as pd

from .recipe import SurvivalRecipe
from .workflow.inputs import Prior
from .workflow.modelling import Recipe
from .workflow.results import at_mean, coefficients, default, with_factors


def upgrade(_: type[Recipe], data: pd.DataFrame, options: dict[str, Any]) -> Recipe:
    """The recipe of the model that was fitted."""
    data = with_factors(data, [options[name] for name in ("formula", "shape_formula", "cure")])
    censored = None
    if (event := options["event_value"]) is not None:
        # Every other value was censoring.
        censored = [value for value in data[options["event"]].unique().tolist() if value != event]
    options = options | {"censored": censored}
    recipe = SurvivalRecipe(data, options)
    return recipe.under(_priors(recipe, options["priors"]))


def _priors(recipe: SurvivalRecipe, given: dict[str, Prior]) -> dict[str, Prior]:
    times, weights = recipe.times, recipe.weights
    lifetime = weights @ (times.typical - times.entry) / max(1.0, weights @ times.failed)
    level = np.log(max(lifetime, weights @ times.typical / weights.sum()))
    level *= 1 if recipe.family.ratio == "time ratio" else -1
    vectors = coefficients(given, "beta", recipe.design, 1, default("Normal", mu=level, sigma=5))
    single = {}
    if recipe.is_spline:
        single["spline_steps"] = default("StudentT", nu=7, sigma=0.5)
    typical = np.sqrt(weights @ times.typical**2 / weights.sum())
    for position, shape in enumerate(() if recipe.is_spline else recipe.uncured.shapes):
        sd = shape.sd / typical if shape.per_time else shape.sd
        prior = default("LogNormal" if shape.support == "positive" else "Normal", sigma=sd)
        if not position and (design := recipe.designs.get("shape_x")):
            vectors |= coefficients(given, "shape_beta", design, 0.2 * sd)
            prior = at_mean(prior, design, "shape_beta")
        single[shape.name] = prior
    if design := recipe.designs.get("cure_x"):
        vectors |= coefficients(given, "cure_beta", design, 0.6, default("Normal", sigma=1.5))
    if recipe.factors:
        single["frailty_sd"] = default("HalfNormal", sigma=1)
    return vectors | {name: given.get(name, prior) for name, prior in single.items()}
