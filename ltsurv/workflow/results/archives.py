"""A netCDF file of named groups and one text, written atomically and read against a checksum."""

import hashlib
import os
import shutil
import uuid
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import xarray as xr

from ..errors import StorageError

FORMAT = 2
# These are for ArviZ. Loading computes them again, so it neither reads nor checks them.
_UNREAD = ("log_likelihood", "observed_data")


def _portable(group: xr.Dataset) -> xr.Dataset:
    """Labels that netCDF cannot hold become text. Loading restores them from the table."""
    odd = {name: c for name, c in group.coords.items() if c.dtype.kind not in "iuf"}
    group = group.assign_coords({n: (c.dims, list(map(str, c.values))) for n, c in odd.items()})
    group.attrs = {k: v for k, v in group.attrs.items() if type(v) in (str, int, float)}
    return group.drop_encoding()


def checksum(text: str, groups: Mapping[str, xr.Dataset]) -> str:
    """SHA-256 of the text, and of each numeric variable's name, dimensions and values."""
    digest = hashlib.sha256(text.encode())
    for group in sorted(set(groups) - set(_UNREAD)):
        for name, variable in sorted(groups[group].variables.items(), key=lambda x: str(x[0])):
            if variable.dtype.kind in "biuf":
                digest.update(f"{group}/{name}{[*variable.sizes.items()]}".encode())
                digest.update(np.ascontiguousarray(variable.values, "<f8").data)
    return digest.hexdigest()


def write(path: Path, text: str, groups: Mapping[str, xr.Dataset]) -> None:
    """Replace the file at ``path``, keeping its permissions, or leave it as it was."""
    if not path.parent.is_dir():
        raise FileNotFoundError(
            f'There is no folder "{path.parent}" to save into. Create it first.'
        )
    groups = {name: _portable(group) for name, group in groups.items()}
    tree = xr.DataTree.from_dict(groups)
    tree.attrs = {
        "ltsurv_format": FORMAT,
        "ltsurv_fit": text,
        "ltsurv_checksum": checksum(text, groups),
    }
    # HDF5 does not survive a write that fails, so it writes to memory.
    content = tree.to_netcdf(engine="h5netcdf")
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            if path.exists():
                shutil.copymode(path, partial)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def read(path: Path) -> tuple[int, str, dict[str, xr.Dataset]]:
    """A file's format, text and groups."""
    damaged = f'"{path}" is truncated, damaged or not a netCDF file. Copy or save it again.'
    with path.open("rb") as file:
        try:
            with xr.open_datatree(file, engine="h5netcdf") as tree:
                attrs = tree.attrs
                wanted = (name for name in tree.children if name not in _UNREAD)
                groups = {name: tree[name].to_dataset().load() for name in wanted}
        except (OSError, AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
            raise StorageError(damaged) from error
    if "ltsurv_format" not in attrs:
        raise StorageError(
            f'"{path}" was not written by Fit.save. If it holds draws, open it with '
            "az.from_netcdf and pass it to Fit(model, idata)."
        )
    version, text = attrs["ltsurv_format"], attrs.get("ltsurv_fit")
    if not isinstance(version, int | np.integer) or not isinstance(text, str):
        raise StorageError(damaged)
    if version > FORMAT:
        raise StorageError(
            f'"{path}" is in the newer format {version}, and this version of ltsurv reads up to '
            f"format {FORMAT}. Upgrade ltsurv."
        )
    if version != 1 and attrs.get("ltsurv_checksum") != checksum(text, groups):
        raise StorageError(
            f'"{path}" does not match its checksum, so it is damaged or was edited. Copy or save '
            "it again."
        )
    return int(version), text, groups
