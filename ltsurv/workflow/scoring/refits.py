"""Fit a model again without some units."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..errors import ConvergenceWarning, warn
from ..modelling import Draws, Likelihood, ModelGraph, Recipe, build
from ..numerics import log_mean_exp
from ..parallel import on_executor
from ..results import Fit
from ..samplers import Settings, run
from ..seeds import Seed
from .holdout import Holdout

Removal = tuple[np.ndarray, np.ndarray]
"""The positions of some units, and how many observations of each to remove."""


def require_refit(fit: Fit) -> Recipe:
    """The recipe that refits use. A model that it no longer gives is refused."""
    recipe = fit.recipe
    if not fit.graph.origin.intact:
        raise ValueError(
            "This model was changed after its factory, so a refit would be of a different model. "
            'Express the change through the factory\'s options, or score by "loo" or "waic".'
        )
    return recipe


@dataclass
class Refit:
    """One job, holding only what a worker needs. It scores the units that it leaves out."""

    recipe: Recipe
    settings: Settings
    units: Holdout

    @cached_property
    def whole(self) -> ModelGraph:
        """The model of all the rows."""
        return ModelGraph(build(self.recipe))

    def __call__(self, task: tuple[Removal, np.random.Generator]) -> tuple[Any, list[str]]:
        (chosen, times), rng = task
        removed = np.zeros(len(self.units.counts), dtype=np.int64)
        removed[chosen] = times
        model = build(self.recipe, self.units.without(self.recipe.weights, removed))
        result = run(ModelGraph(model), self.settings, rng)
        return self.result(chosen, result.draws), result.diagnostics.problems()

    def result(self, chosen: np.ndarray, draws: Draws) -> Any:
        """What to keep of a refit: the log predictive density of the ``chosen`` units."""
        likelihood = Likelihood.of(self.whole, draws)
        blocks = self.units.over_blocks(self.whole, likelihood, draws, chosen, log_mean_exp)
        return np.concatenate(blocks)


def refit(
    fit: Fit,
    units: Holdout,
    removals: list[Removal],
    seed: Seed,
    executor: Any,
    job: type[Refit] = Refit,
) -> list[Any]:
    """Fit again without each removal, and return each `Refit.result`."""
    recipe, settings = require_refit(fit), fit.settings or Settings()
    if fit.method == "nuts":
        settings = replace(settings, method="nuts")
    tasks = list(zip(removals, np.random.default_rng(seed).spawn(len(removals)), strict=True))
    results = on_executor(job(recipe, settings, units), tasks, executor, "Refitting")
    if failed := [problems for _, problems in results if problems]:
        warn(
            f"{len(failed)} of {len(results)} refits have not converged ({'; '.join(failed[0])}). "
            "Fit with more draws= or narrower priors.",
            ConvergenceWarning,
        )
    return [result for result, _ in results]
