"""Arrays of draws as labelled Datasets, and back."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from ..modelling import ModelGraph
from ..numerics import summaries

SAMPLE = ("chain", "draw")


def label_draws(model: pm.Model, draws: Mapping[str, np.ndarray], chains: int) -> xr.Dataset:
    """Give arrays of draws the model's dimensions and coordinates."""
    variables: dict[str, Any] = {}
    coords: dict[str, Any] = {}
    for name, values in draws.items():
        values = values.reshape(chains, len(values) // chains, *values.shape[1:])
        stated = model.named_vars_to_dims.get(name) or ()
        own = stated if len(stated) == values.ndim - 2 else [None] * (values.ndim - 2)
        dims = [*SAMPLE, *(dim or f"{name}_dim_{axis}" for axis, dim in enumerate(own))]
        variables[name] = (dims, values)
        for dim, size in zip(dims, values.shape, strict=True):
            labels = model.coords.get(dim)
            coords[dim] = np.arange(size) if labels is None else summaries.as_coordinate(labels)
    return xr.Dataset(variables, coords)


def told_apart(draws: xr.DataArray, columns: pd.DataFrame) -> xr.DataArray:
    """A prediction with those of its rows' ``columns`` that differ, which `summarize` shows."""
    taken, coords = {*draws.dims, draws.name, "variable", *summaries.STATISTICS}, {}
    for name, column in columns.items():
        if column.nunique() > 1:
            coords[f"{name}_" if name in taken else str(name)] = ("row", np.asarray(column))
    return draws.assign_coords(coords)


def flattened(posterior: xr.Dataset) -> dict[str, np.ndarray]:
    """A posterior as arrays, with the chains laid end to end."""
    size = posterior.sizes["chain"] * posterior.sizes["draw"]
    return {str(k): v.values.reshape(size, *v.shape[2:]) for k, v in posterior.items()}


def beside(posterior: xr.Dataset, model: pm.Model, more: Mapping[str, np.ndarray]) -> xr.Dataset:
    """A posterior with further variables, under its own labels."""
    added = label_draws(model, more, posterior.sizes["chain"])
    return posterior.assign(added.drop_vars([name for name in added.coords if name in posterior]))


def reported(graph: ModelGraph, posterior: xr.Dataset) -> xr.Dataset:
    """A posterior with all of a factory's variables, but those in which effects are sampled."""
    if not graph.origin.has_recipe:
        return posterior
    whole = beside(posterior, graph.model, graph.completed(flattened(posterior)))
    return whole.drop_vars(graph.declared.latent, errors="ignore")


def as_tree(groups: Mapping[str, xr.Dataset]) -> xr.DataTree:
    """ArviZ's form of some groups. Labels that netCDF cannot hold, such as tuples, become text."""

    def plain(group: xr.Dataset) -> xr.Dataset:
        odd = {k: c for k, c in group.coords.items() if c.dtype.kind == "O" and c.ndim == 1}
        return group.assign_coords({k: (c.dims, list(map(str, c.values))) for k, c in odd.items()})

    return xr.DataTree.from_dict({name: plain(group) for name, group in groups.items()})
