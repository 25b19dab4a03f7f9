"""The effects of groups that a fit has seen, and of groups that it has not."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors

from ..errors import DataError
from ..evaluation import Batched, check_size
from ..inputs import Table, folded
from ..modelling import Draws, Factor, ModelGraph
from .fits import Fit


def population_map(
    graph: ModelGraph, factor: Factor
) -> Callable[[Draws, np.ndarray], dict[str, np.ndarray]]:
    """A function from draws and standard normals (draws, effects, groups) to a factor's effects."""
    names, standard = graph.declared.effects(factor), pt.matrix()
    rows = iter(standard[i] for i in range(len(names)))
    effects = [
        effect
        for population in graph.declared.populations
        if population.factor is factor
        for effect in population.from_standard([next(rows) for _ in population.names])
    ]
    common = graph.declared.shared_by_groups(graph.named)
    used = set(ancestors(effects, blockers=common))
    needed = [variable for variable in common if variable in used]
    bound = Batched([standard, *needed], graph.inputs, effects).bind(graph.data)

    def apply(draws: Draws, values: np.ndarray) -> dict[str, np.ndarray]:
        arrays = bound.outputs([values, *(draws[variable.name] for variable in needed)])
        return dict(zip(names, arrays, strict=True))

    return apply


def new_effects(
    fit: Fit, factor: Factor, count: int, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """The effects (draws, groups) of some new groups of a factor."""
    standard = rng.standard_normal((fit.size, len(fit.graph.declared.effects(factor)), count))
    return population_map(fit.graph, factor)(fit.draws, standard)


def effects_for(
    fit: Fit, factor: Factor, table: Table, rng: np.random.Generator
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The effects (draws, groups) of the groups in a table, and each row's position among them.

    A label that the fit has not seen gets one fresh draw from the population for each draw.
    """
    column = factor.column
    if column is None:
        return new_effects(fit, factor, len(table), rng), np.arange(len(table))
    if column not in table:
        raise DataError(
            f'The table has no column "{column}". Add it, with a fitted group\'s label, or any '
            'other, such as "new", for a new group from the population.'
        )
    labels = table.labels(column, confirmed=True)
    seen = factor.labels.categories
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
    names = fit.graph.declared.effects(factor)
    check_size(fit.size * len(names) * len(positions))
    effects = {name: fit.draws[name][:, positions] for name in names}
    if unseen.any():
        fresh = new_effects(fit, factor, unseen.sum(), rng)
        for name in names:
            effects[name][:, unseen] = fresh[name]
    return effects, labels.codes.astype(np.int64)
