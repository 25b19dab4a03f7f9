"""Save a fit as one netCDF file, and load it without running anything that the file holds."""

import json
import os
import uuid
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from .density import Density
from .diagnostics import Diagnostics
from .encoding import decode, encode
from .errors import StorageError, listing, reopening
from .fits import Fit
from .refits import can_refit
from .sampling import Settings
from .summaries import as_coordinate

FORMAT = 1
_TABLE = "ltsurv_table"
_DERIVED = ("log_likelihood", "log_prior", "observed_data")


def _fingerprint(fit: Fit) -> list[float]:
    """The likelihood and the prior at a few draws, by which a rebuilt model proves itself."""
    draws = {name: values[:: 1 + fit.size // 3] for name, values in fit.draws.items()}
    complete = all(rv.name in draws for rv in fit.density.free)
    priors = fit.density.log_prior(draws).values() if complete else []
    return [*fit.likelihood.total(draws).tolist(), *(float(values.sum()) for values in priors)]


def _pack_table(table: pd.DataFrame) -> tuple[xr.Dataset, dict[str, Any]]:
    """Numbers go in netCDF variables. Names and labels go in JSON, where any text is safe."""
    arrays, columns = {}, []
    for position, (name, column) in enumerate(table.items()):
        labelled = isinstance(column.dtype, pd.CategoricalDtype)
        arrays[f"column_{position}"] = (
            "row",
            (column.cat.codes if labelled else column).to_numpy(),
        )
        columns.append([name, column.cat.categories if labelled else None])
    plain = isinstance(table.index.dtype, np.dtype) and table.index.dtype.kind in "if"
    if plain:
        arrays["index"] = ("row", table.index.to_numpy())
    layout = {"columns": columns, "index": None if plain else table.index}
    return xr.Dataset(arrays), layout | {"index_names": list(table.index.names)}


def _unpack_table(arrays: xr.Dataset, layout: Mapping[str, Any]) -> pd.DataFrame:
    columns = {}
    for position, (name, labels) in enumerate(layout["columns"]):
        columns[name] = arrays[f"column_{position}"].values
        if labels is not None:
            columns[name] = pd.Categorical.from_codes(
                columns[name], pd.Index(labels, tupleize_cols=False)
            )
    labels, names = layout["index"], layout["index_names"]
    index = pd.Index(
        arrays["index"].values if labels is None else labels, tupleize_cols=len(names) > 1
    )
    return pd.DataFrame(columns, index=index.set_names(names))


def _portable(group: xr.Dataset) -> xr.Dataset:
    """Labels that netCDF cannot hold become text. Loading restores them from the table."""
    odd = {name: c for name, c in group.coords.items() if c.dtype.kind not in "iuf"}
    group = group.assign_coords({n: (c.dims, list(map(str, c.values))) for n, c in odd.items()})
    group.attrs = {k: v for k, v in group.attrs.items() if type(v) in (str, int, float)}
    return group.drop_encoding()


def save(fit: Fit, path: str | os.PathLike[str]) -> None:
    """See `Fit.save`."""
    if not can_refit(fit):
        raise StorageError(
            "This model was written by hand or changed after its factory, so it could not be "
            "rebuilt. Save the draws with fit.idata.to_netcdf(path), and adopt them later with "
            "Fit(model, az.from_netcdf(path))."
        )
    recipe = fit.recipe
    arrays, layout = _pack_table(recipe.table.used())
    code = recipe.functions
    record = {
        "factory": recipe.factory,
        "options": {name: value for name, value in recipe.options.items() if name not in code},
        "functions": code,
        "table": layout,
        "method": fit.method,
        "details": fit.details,
        "settings": fit.settings and asdict(fit.settings),
        "diagnostics": fit.diagnostics._asdict(),
        "fingerprint": _fingerprint(fit),
    }
    groups = {name: _portable(group.to_dataset()) for name, group in fit.idata.children.items()}
    tree = xr.DataTree.from_dict(groups | {_TABLE: arrays})
    tree.attrs = {
        "ltsurv_format": FORMAT,
        "ltsurv_fit": json.dumps({key: encode(value) for key, value in record.items()}),
    }
    final = Path(path).expanduser().resolve()
    if not final.parent.is_dir():
        raise FileNotFoundError(
            f'There is no folder "{final.parent}" to save into. Create it first.'
        )
    partial = final.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        tree.to_netcdf(partial, engine="h5netcdf")
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        partial.replace(final)
    finally:
        partial.unlink(missing_ok=True)


def _read(path: Path) -> tuple[dict[str, Any], dict[str, xr.Dataset], pd.DataFrame]:
    with path.open("rb") as file:
        try:
            with xr.open_datatree(file, engine="h5netcdf") as tree:
                attrs = tree.attrs
                wanted = (name for name in tree.children if name not in _DERIVED)
                groups = {name: tree[name].to_dataset().load() for name in wanted}
        except (OSError, ValueError, KeyError, RuntimeError) as error:
            raise StorageError(
                f'"{path}" is truncated, damaged or not a netCDF file. Copy or save it again.'
            ) from error
    if "ltsurv_format" not in attrs:
        raise StorageError(
            f'"{path}" was not written by Fit.save. If it holds draws, open it with '
            "az.from_netcdf and pass it to Fit(model, idata)."
        )
    try:
        if (version := int(attrs["ltsurv_format"])) <= FORMAT:
            record = {key: decode(value) for key, value in json.loads(attrs["ltsurv_fit"]).items()}
            return record, groups, _unpack_table(groups.pop(_TABLE), record["table"])
    except (KeyError, ValueError, TypeError) as error:
        raise StorageError(f'The description of the fit in "{path}" is damaged.') from error
    raise StorageError(
        f'"{path}" is in the newer format {version}, and this version of ltsurv reads up to format '
        f"{FORMAT}. Upgrade ltsurv."
    )


def load(
    path: str | os.PathLike[str], factories: Mapping[str, Callable[..., pm.Model]], **functions: Any
) -> Fit:
    """Rebuild a saved fit with one of ``factories``, given any functions that it used."""
    record, groups, table = _read(Path(path).expanduser())
    if record["factory"] not in factories:
        raise StorageError(
            f'"{path}" holds a fit of "{record["factory"]}", and this function loads '
            f"{listing(factories)}. Use the load of the package that made it: lt.load or hi.load."
        )
    if set(functions) != set(record["functions"]):
        wanted = "".join(f", {name}=..." for name in record["functions"])
        raise StorageError(f"A file holds no code. Load this fit with load(path{wanted}).")
    with reopening():
        density = Density(factories[record["factory"]](table, **record["options"], **functions))
    coords = {dim: labels for dim, labels in density.model.coords.items() if labels is not None}
    coords["row"] = table.index
    settings = record["settings"] and Settings(**record["settings"])
    try:
        for name, group in groups.items():
            groups[name] = group.assign_coords(
                {d: as_coordinate(coords[d]) for d in group.dims if d in coords}
            )
        diagnostics = Diagnostics(**record["diagnostics"])
        fit = Fit.assemble(
            density, groups, record["method"], record["details"], diagnostics, settings
        )
        same = np.allclose(_fingerprint(fit), record["fingerprint"], rtol=1e-5, equal_nan=True)
    except (KeyError, ValueError):
        same = False
    if not same:
        cause = f"Pass the same {listing(functions)} as before." if functions else "Was it edited?"
        raise StorageError(
            f'The model rebuilt from "{path}" is not the one that was saved. {cause}'
        )
    return fit
