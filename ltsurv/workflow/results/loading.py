"""Load a saved fit, without running anything that the file holds."""

import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..errors import DataWarning, StorageError, listing, warn
from ..modelling import ModelGraph, Recipe, build, logged
from ..numerics import Diagnostics, as_coordinate
from ..samplers import Settings
from . import archives, format1
from .encoding import decode, unpack_table
from .fits import Fit
from .labelling import flattened, reported
from .saving import fingerprint, group_of

Upgrade = Callable[[type[Recipe], pd.DataFrame, dict[str, Any]], Recipe]
"""Makes a recipe from the table and options of format 1, with the priors then in force."""


def load(
    path: str | os.PathLike[str],
    kinds: Sequence[type[Recipe]],
    upgrade: Upgrade | None = None,
    /,
    **functions: Any,
) -> Fit:
    """Rebuild a saved fit with one of the ``kinds`` of recipe, given any functions that it used."""
    recipes = {kind.factory: kind for kind in kinds}
    version, text, groups = archives.read(Path(path).expanduser())
    try:
        record = {key: decode(value) for key, value in json.loads(text).items()}
        record = format1.restated(record) if version == 1 else record
        tables = {
            name: unpack_table(groups.pop(group_of(name)), layout)
            for name, layout in record["tables"].items()
        }
        settings = record["settings"] and Settings(**record["settings"])
        run = (record["method"], record["details"], Diagnostics(**record["diagnostics"]), settings)
        factory, needed, saved = record["factory"], record["functions"], record["fingerprint"]
        data = tables.pop("data")
        options = {**record["options"], "priors": record["priors"], **tables, **functions}
        posterior = groups["posterior"]
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise StorageError(f'The description of the fit in "{path}" is damaged.') from error
    if factory not in recipes:
        raise StorageError(
            f'"{path}" holds a fit of "{factory}", and this function loads {listing(recipes)}. '
            "Use the load of the package that made it: lt.load or hi.load."
        )
    if set(functions) != set(needed):
        wanted = "".join(f", {name}=..." for name in needed)
        raise StorageError(f"A file holds no code. Load this fit with load(path{wanted}).")

    cause = f"Pass the same {listing(functions)} as before." if functions else "Is it damaged?"
    different = f'The model rebuilt from "{path}" is not the one that was saved. {cause}'
    try:
        kind = recipes[factory]
        recipe = upgrade(kind, data, options) if upgrade and version == 1 else kind(data, options)
        graph = ModelGraph(build(recipe))
        if version == 1:
            groups["posterior"] = format1.renamed(graph, posterior)
        groups = {name: _labelled(group, graph) for name, group in groups.items()}
        log_prior = groups.pop("log_prior", None)
        groups["posterior"] = reported(graph, groups["posterior"])
        fit = Fit.assemble(graph, groups, *run)
        same = np.allclose(fingerprint(fit), saved, rtol=1e-5, equal_nan=True)
        same = same and (log_prior is None or _has_priors(fit, log_prior))
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise StorageError(f"{different} ({error})") from error
    if not same:
        raise StorageError(different)
    _warn_of_slips(recipe)
    return fit


def _has_priors(fit: Fit, log_prior: xr.Dataset) -> bool:
    """Whether the rebuilt model gives each draw the log prior that the file holds for it."""
    saved, found = flattened(log_prior), fit.graph.log_prior(fit.draws)
    for name in fit.graph.declared.logs:
        if logged(name) in found and name in saved:
            found[name] = found[logged(name)] - fit.draws[logged(name)]
    for name in found.keys() & saved.keys():
        # A vector's density may be held whole or by element.
        now, then = (by[name].reshape(fit.size, -1).sum(axis=1) for by in (found, saved))
        if not np.allclose(now, then, rtol=1e-6, atol=1e-6, equal_nan=True):
            return False
    return True


def _labelled(group: xr.Dataset, graph: ModelGraph) -> xr.Dataset:
    """A group with the model's own labels, which the file may hold only as text."""
    coords = {dim: labels for dim, labels in graph.model.coords.items() if labels is not None}
    coords["row"] = graph.origin.recipe.subjects.index
    return group.assign_coords({d: as_coordinate(coords[d]) for d in group.dims if d in coords})


def _warn_of_slips(recipe: Recipe) -> None:
    try:
        recipe.vet()
    except ValueError as slip:
        warn(f"The saved fit opens as it was, but a new one would be refused. {slip}", DataWarning)
