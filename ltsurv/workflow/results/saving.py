"""Save a fit as one netCDF file, which holds no code."""

import json
import os
from dataclasses import asdict
from pathlib import Path

from ..errors import StorageError
from . import archives
from .encoding import encode, pack_table
from .posteriors import Posterior


def group_of(table: str) -> str:
    """The netCDF group that holds a table."""
    return "ltsurv_table" if table == "data" else f"ltsurv_table_{table}"


def fingerprint(fit: Posterior) -> list[float]:
    """The log-likelihood at a few draws, by which a rebuilt model proves itself."""
    draws = {name: values[:: 1 + fit.size // 3] for name, values in fit.draws.items()}
    return fit.likelihood.total(draws).tolist()


def save(fit: Posterior, path: str | os.PathLike[str]) -> None:
    """See `Fit.save`."""
    if not fit.graph.origin.intact:
        raise StorageError(
            "This model was written by hand or changed after its factory, so it could not be "
            "rebuilt. Save the draws with fit.idata.to_netcdf(path), and adopt them later with "
            "Fit(model, az.from_netcdf(path))."
        )
    recipe, groups, layouts = fit.recipe, fit.arviz_groups(), {}
    for name, table in recipe.tables.items():
        groups[group_of(name)], layouts[name] = pack_table(table.used())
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
        "fingerprint": fingerprint(fit),
    }
    text = json.dumps({key: encode(value) for key, value in record.items()})
    archives.write(Path(path).expanduser().resolve(), text, groups)
