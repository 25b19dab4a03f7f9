"""The effects of groups that a fit has seen, and of groups that it has not."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors

from .batched import Batched
from .density import Density, Draws
from .errors import DataError
from .fits import Fit
from .predictive import check_size
from .tables import Table, folded


def effect_names(density: Density) -> list[str]:
    """The variables that have a value for each group."""
    return density.statement.effects if density.statement else []


def shared_by_groups(density: Density) -> list[Any]:
    """The model's variables that do not have a value for each group."""
    assert density.statement is not None
    dims, dim = density.model.named_vars_to_dims, density.statement.recipe.group_dim
    return [variable for variable in density.named if dim not in dims.get(variable.name, ())]


def population_map(density: Density) -> Callable[[Draws, np.ndarray], dict[str, np.ndarray]]:
    """A function from draws and standard normals (draws, effects, groups) to their effects."""
    assert density.statement is not None
    names = effect_names(density)
    standard = pt.matrix()
    rows = iter(standard[i] for i in range(len(names)))
    effects = [
        effect
        for population in density.statement.populations
        for effect in population.from_standard([next(rows) for _ in population.names])
    ]
    common = shared_by_groups(density)
    used = set(ancestors(effects, blockers=common))
    needed = [variable for variable in common if variable in used]
    bound = Batched([standard, *needed], density.inputs, effects).bind(density.data)

    def apply(draws: Draws, values: np.ndarray) -> dict[str, np.ndarray]:
        arrays = bound.outputs([values, *(draws[variable.name] for variable in needed)])
        return dict(zip(names, arrays, strict=True))

    return apply


def new_effects(fit: Fit, standard: np.ndarray) -> dict[str, np.ndarray]:
    """Map standard normals (draws, effects, groups) to the effects of new groups."""
    return population_map(fit.density)(fit.draws, standard) if effect_names(fit.density) else {}


def effects_for(
    fit: Fit, table: Table, column: Any, rng: np.random.Generator
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The effects (draws, groups) of the groups in a table, and each row's position among them.

    A label that the fit has not seen gets one fresh draw from the population for each draw.
    """
    assert fit.recipe.groups is not None
    if column not in table:
        raise DataError(
            f'The table has no column "{column}". Add it, with a fitted group\'s label, or any '
            'other, such as "new", for a new group from the population.'
        )
    labels = table.labels(column, confirmed=True)
    seen = fit.recipe.groups.categories
    known = pd.Index(seen, dtype=object, tupleize_cols=False)
    positions = known.get_indexer(labels.categories.astype(object))
    unseen = positions < 0
    if unseen.any():
        # "308" for 308, or "a " for "A", would otherwise pass for a new group.
        alike = folded(labels.categories).isin(folded(seen)).to_numpy()
        table.refuse(
            column,
            (unseen & alike)[labels.codes],
            "differs from a fitted group only in type, case, spaces or Unicode form",
            "Spell it as in the fitted table, or give a new group a distinct label.",
        )
    names = effect_names(fit.density)
    check_size(fit.size * len(names) * len(positions))
    effects = {name: fit.draws[name][:, positions] for name in names}
    if unseen.any():
        fresh = new_effects(fit, rng.standard_normal((fit.size, len(names), unseen.sum())))
        for name in names:
            effects[name][:, unseen] = fresh[name]
    return effects, labels.codes.astype(np.int64)
