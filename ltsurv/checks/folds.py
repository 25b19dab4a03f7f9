"""Fits that have not seen the people on whom they are judged."""

from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from ..histories import Pieces
from ..predictions.cohort import history_recipe
from ..workflow import Fit
from ..workflow.evaluation import Draws
from ..workflow.inputs import Table
from ..workflow.scoring import Holdout, Refit, assign_folds, refit

_KEPT = 400  # draws of each refit, which is plenty for a mean risk
_made: WeakKeyDictionary[Fit, dict[bytes, list[Draws]]] = WeakKeyDictionary()


class Fold(NamedTuple):
    """A fit, and some rows of a table with their outcomes."""

    fit: Fit
    table: Table
    pieces: Pieces


class _Draws(Refit):
    def result(self, chosen: np.ndarray, draws: Draws) -> Draws:
        return {name: values[:: max(1, len(values) // _KEPT)] for name, values in draws.items()}


def folds_of(fit: Fit, new: Any, folds: Any, seed: int, executor: Any) -> list[Fold]:
    """New rows under the fit itself or, for each fold of the fitted people, a fit without it."""
    recipe = history_recipe(fit)
    if new is not None:
        table = Table(new)
        return [Fold(fit, table, recipe.read(table)[1])]
    if folds is None:
        return [Fold(fit, recipe.table, recipe.rows)]
    found = []
    for own, counts in without_each_fold(fit, folds, seed, executor):
        weights = counts[recipe.rows.person]
        found.append(Fold(own, recipe.table, recipe.rows.weighted(weights).take(weights > 0)))
    return found


def without_each_fold(fit: Fit, folds: Any, seed: int, executor: Any) -> list[tuple[Fit, Any]]:
    """Each refit, with how many observations of each subject it has not seen.

    The refits are kept while the fit lives, so that several scores share them.
    """
    if fit.method == "prior" or not fit.graph.origin.intact:
        raise ValueError(
            "This fit cannot be repeated without some people. Pass held-out rows as new=, or "
            "folds=None to score the fitted rows, which flatters a model."
        )
    units = Holdout.rows(fit, held_out=False)
    assigned = assign_folds(fit, units, folds, seed)
    person = np.repeat(np.arange(len(units.counts)), units.counts)
    removals = [np.unique(person[assigned == k], return_counts=True) for k in np.unique(assigned)]
    made, key = _made.setdefault(fit, {}), np.r_[seed, assigned].tobytes()
    if key not in made:
        made[key] = refit(fit, units, removals, seed, executor, _Draws)
    counts = (np.bincount(*removal, len(units.counts)) for removal in removals)
    return list(zip(map(fit.with_draws, made[key]), counts, strict=True))
