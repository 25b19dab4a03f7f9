"""The part of the migration from format 1 that knows no model.

Those files name only the priors that the user gave. The defaults of that time are fixed here, and
in each package's module of this name. Nothing else may use them, and they must never change.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..inputs import Design, Prior, formulas
from ..modelling import ModelGraph

AT_MEAN = "at the mean covariates"


def restated(record: dict[str, Any]) -> dict[str, Any]:
    """A record with today's keys. Its priors are still the user's alone."""
    return record | {
        "tables": {"data": record["table"]},
        "priors": record["options"].get("priors") or {},
        "fingerprint": record["fingerprint"][:3],
    }


def with_factors(data: pd.DataFrame, texts: list[str | None]) -> pd.DataFrame:
    """A table whose numbers are labels where ``C(x)`` made a factor of every ``x`` in a formula."""
    for text in filter(None, texts):
        marks = [m for e in formulas.parse(text).expressions.values() for m in e.columns.items()]
        mixed = {name for name, marked in marks if marked and (name, False) in marks}
        data = data.astype(dict.fromkeys(mixed, "category"))
    return data


def default(name: str, **parameters: float) -> Prior:
    """A prior that the factory chose."""
    return Prior(name, plus=None, **parameters).noted("", default=True)


def at_mean(prior: Prior, design: Design | None, name: str, **more: float) -> Prior:
    """A prior moved to the mean of a design whose coefficients are ``name``."""
    means = {} if design is None else dict(zip(design.labelled(name), design.mean, strict=True))
    return prior.moved(means | more, AT_MEAN)


def coefficients(
    given: Mapping[str, Prior],
    name: str,
    design: Design,
    unit: float = 1.0,
    intercept: Prior | None = None,
) -> dict[str, Prior]:
    """The prior of each element of a vector. One that was given for ``name`` covered them all."""
    share, x = design.weights / design.weights.sum(), design.matrix
    low, high = x[share > 0].min(axis=0), x[share > 0].max(axis=0)
    two_valued = ((x == low) | (x == high))[share > 0].all(axis=0)
    sd = np.sqrt(share @ (x - design.intercept * design.mean) ** 2)
    scales = 2.5 * unit / np.where(two_valued, high - low, sd)
    labels, priors = design.labelled(name), [default("Normal", sigma=s) for s in scales]
    if intercept is not None and design.intercept:
        labels = [f"{name}[Intercept]", *labels]
        priors = [at_mean(intercept, design, name), *priors]
    elif intercept is not None:
        mu, sigma = intercept.parameters.values()
        priors = [
            default("Normal", mu=round(part * mu, 10), sigma=np.hypot(part * sigma, scale))
            for part, scale in zip(np.linalg.lstsq(x, np.ones(len(x)))[0], scales, strict=True)
        ]
    if common := given.get(name):
        values = {k: np.broadcast_to(v, len(labels)) for k, v in common.parameters.items()}
        positions = range(len(labels))
        priors = [Prior(common.name, **{k: v[i] for k, v in values.items()}) for i in positions]
    return {label: given.get(label, prior) for label, prior in zip(labels, priors, strict=True)}


def renamed(graph: ModelGraph, posterior: xr.Dataset) -> xr.Dataset:
    """Draws under today's names. A group's effect then left out its covariates' part."""
    posterior = posterior.drop_vars([name for name in posterior if str(name).endswith("_raw")])
    for name in (variable.name for variable in graph.model.deterministics):
        if name.startswith("adjusted_") and name not in posterior:
            posterior = posterior.rename({name.removeprefix("adjusted_"): name})
    return posterior
