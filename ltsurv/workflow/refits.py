"""Fit a model again without some units, and score those units."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from .density import Density
from .errors import ConvergenceWarning, warn
from .fits import Fit
from .likelihood import Likelihood
from .parallel import on_executor
from .psis import log_mean_exp
from .recipe import Recipe
from .sampling import Settings, run
from .units import Units

Removal = tuple[np.ndarray, np.ndarray]
"""The positions of some units, and how many observations of each to remove."""


def can_refit(fit: Fit) -> bool:
    """Whether the recipe still gives the model that was fitted."""
    return fit.density.statement is not None and not fit.density.extended


def require_refit(fit: Fit) -> Recipe:
    """The recipe that refits use. A model that it no longer gives is refused."""
    recipe = fit.recipe
    if not can_refit(fit):
        raise ValueError(
            "This model was changed after its factory, so a refit would be of a different model. "
            'Use "loo" or "waic", or express the change through the factory\'s options.'
        )
    return recipe


@dataclass
class _Refit:
    """One job, holding only what a worker needs."""

    recipe: Recipe
    settings: Settings
    units: Units

    @cached_property
    def whole(self) -> Density:
        return Density(self.recipe.model())

    def __call__(self, task: tuple[Removal, np.random.Generator]) -> tuple[np.ndarray, list[str]]:
        (chosen, times), rng = task
        removed = np.zeros(len(self.units.counts), dtype=np.int64)
        removed[chosen] = times
        model = self.recipe.model(self.units.without(self.recipe.weights, removed))
        result = run(Density(model), self.settings, rng)
        likelihood = Likelihood.of(self.whole, result.draws)
        scores = self.units.over_blocks(self.whole, likelihood, result.draws, chosen, log_mean_exp)
        return np.concatenate(scores), result.diagnostics.problems()


def held_out_scores(
    fit: Fit, units: Units, removals: list[Removal], seed: int, executor: Any
) -> list[np.ndarray]:
    """For each removal, the log predictive density of the units that it removes."""
    recipe = require_refit(fit)
    settings = fit.settings or Settings()
    if fit.method == "nuts":
        settings = replace(settings, method="nuts")
    tasks = list(zip(removals, np.random.default_rng(seed).spawn(len(removals)), strict=True))
    results = on_executor(_Refit(recipe, settings, units), tasks, executor, "Refitting")
    if failed := [problems for _, problems in results if problems]:
        warn(
            f"{len(failed)} of {len(results)} refits have not converged ({'; '.join(failed[0])}). "
            "Fit with more draws= or narrower priors.",
            ConvergenceWarning,
        )
    return [scores for scores, _ in results]
