"""Save a fit as one netCDF file, and load it without running anything that the file holds."""

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from . import archives, format1
from .density import Density
from .diagnostics import Diagnostics
from .encoding import decode, encode, pack_table, unpack_table
from .errors import DataWarning, StorageError, listing, warn
from .fits import Fit, reported
from .recipe import Recipe
from .refits import can_refit
from .sampling import Settings
from .summaries import as_coordinate

Upgrade = Callable[[type[Recipe], pd.DataFrame, dict[str, Any]], Recipe]
"""Makes a recipe from the table and options of format 1, with the priors then in force."""


def _group_of(table: str) -> str:
    return "ltsurv_table" if table == "data" else f"ltsurv_table_{table}"


def _fingerprint(fit: Fit) -> dict[str, list[float]]:
    """The likelihood and the prior at a few draws, by which a rebuilt model proves itself."""
    draws = {name: values[:: 1 + fit.size // 3] for name, values in fit.draws.items()}
    priors = fit.density.log_prior(draws).values() if fit.density.determined_by(draws) else []
    return {
        "likelihood": fit.likelihood.total(draws).tolist(),
        "prior": [float(sum(values.sum() for values in priors))],
    }


def save(fit: Fit, path: str | os.PathLike[str]) -> None:
    """See `Fit.save`."""
    if not can_refit(fit):
        raise StorageError(
            "This model was written by hand or changed after its factory, so it could not be "
            "rebuilt. Save the draws with fit.idata.to_netcdf(path), and adopt them later with "
            "Fit(model, az.from_netcdf(path))."
        )
    recipe, groups, layouts = fit.recipe, fit.arviz_groups(), {}
    for name, table in recipe.tables.items():
        groups[_group_of(name)], layouts[name] = pack_table(table.used())
    apart = {"priors", *recipe.functions, *layouts}
    record = {
        "factory": recipe.factory,
        "options": {k: value for k, value in recipe.settled().items() if k not in apart},
        "priors": fit.priors,
        "functions": recipe.functions,
        "tables": layouts,
        "method": fit.method,
        "details": fit.details,
        "settings": fit.settings and asdict(fit.settings),
        "diagnostics": fit.diagnostics._asdict(),
        "fingerprint": _fingerprint(fit),
    }
    text = json.dumps({key: encode(value) for key, value in record.items()})
    archives.write(Path(path).expanduser().resolve(), text, groups)


def load(
    path: str | os.PathLike[str],
    recipes: Mapping[str, type[Recipe]],
    upgrade: Upgrade,
    functions: Mapping[str, Any],
) -> Fit:
    """Rebuild a saved fit with one of the ``recipes``, given any functions that it used."""
    version, text, groups = archives.read(Path(path).expanduser())
    try:
        record = {key: decode(value) for key, value in json.loads(text).items()}
        record = format1.restated(record) if version == 1 else record
        tables = {
            name: unpack_table(groups.pop(_group_of(name)), layout)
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
        recipe = upgrade(kind, data, options) if version == 1 else kind(data, options)
        density = Density(recipe.model())
        if version == 1:
            groups["posterior"] = format1.renamed(density, posterior)
        groups = {name: _labelled(group, density) for name, group in groups.items()}
        log_prior = groups.pop("log_prior", None)
        groups["posterior"] = reported(density, groups["posterior"])
        fit = Fit.assemble(density, groups, *run)
        found = _fingerprint(fit)
        same = all(np.allclose(found[k], saved[k], rtol=1e-5, equal_nan=True) for k in saved)
        if version == 1 and log_prior is not None:
            same = same and format1.has_priors(fit, log_prior)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise StorageError(f"{different} ({error})") from error
    if not same:
        raise StorageError(different)
    _warn_of_slips(recipe)
    return fit


def _labelled(group: xr.Dataset, density: Density) -> xr.Dataset:
    """A group with the model's own labels, which the file may hold only as text."""
    assert density.statement is not None
    coords = {dim: labels for dim, labels in density.model.coords.items() if labels is not None}
    coords["row"] = density.statement.recipe.table.index
    return group.assign_coords({d: as_coordinate(coords[d]) for d in group.dims if d in coords})


def _warn_of_slips(recipe: Recipe) -> None:
    try:
        recipe.vet()
    except ValueError as slip:
        warn(f"The saved fit opens as it was, but a new one would be refused. {slip}", DataWarning)
