"""A model together with its draws."""

import os
from typing import Any

import cloudpickle
import numpy as np
import pymc as pm
import xarray as xr

from ..inputs import registrations
from ..modelling import ModelGraph, build
from ..numerics import diagnose
from ..samplers import Run, Settings
from . import display, saving
from .labelling import SAMPLE, label_draws, reported
from .posteriors import Posterior


class Fit(Posterior):
    """A model and draws from its posterior. It cannot be changed.

    `fit` makes one. Call the class yourself to adopt the draws of ``pm.sample``: they then get one
    log-likelihood term for each row, censored rows included, and every function here takes them.

    Parameters
    ----------
    model : pm.Model
    idata : DataTree
        With a ``posterior`` group.

    Attributes
    ----------
    model : pm.Model
    posterior : Dataset
    draws : dict of ndarray
        The posterior by name, with the chains laid end to end.
    method : str
        "independence", "gibbs", "nuts", "adopted" or "prior".
    diagnostics : Diagnostics
        The worst R-hat and effective sample sizes, the divergences, and ``converged``.
    notes : list of str
        The warnings that the fit gave.

    Examples
    --------
    >>> model = lt.paper.model("lte")
    >>> fit = lt.Fit(model, lt.fit(model, random_seed=1).idata)
    >>> fit.idata["log_likelihood"].sizes["row"]
    137
    """

    def __init__(self, model: pm.Model, idata: xr.DataTree) -> None:
        if "posterior" not in getattr(idata, "children", ()):
            raise TypeError(
                "idata must be a DataTree with a posterior group, as pm.sample returns."
            )
        graph = ModelGraph(model)
        children = idata.children.items()
        groups = {name: group.to_dataset().copy(deep=True) for name, group in children}
        posterior = groups["posterior"].transpose(*SAMPLE, ...)
        for dim, labels in model.coords.items():
            theirs = posterior[dim].values.tolist() if dim in posterior.dims else None
            if labels and theirs and list(map(str, theirs)) != list(map(str, labels)):
                raise ValueError(
                    f'The draws and the model label "{dim}" differently. Are they from this model?'
                )
        posterior = groups["posterior"] = reported(graph, posterior)
        names = graph.monitored(map(str, posterior))
        if not names:
            raise ValueError(
                "The draws hold none of the model's variables. Are they from this model?"
            )
        stats = groups.get("sample_stats", xr.Dataset())
        shape = [posterior.sizes[dim] for dim in SAMPLE]
        diverging = stats["diverging"].values if "diverging" in stats else np.zeros(shape, bool)
        watched = {name: np.concatenate(posterior[name].values) for name in names}
        diagnostics = diagnose(watched, diverging, model)
        vars(self).update(vars(Fit.assemble(graph, groups, "adopted", {}, diagnostics, None)))
        self._warn("")

    @classmethod
    def from_run(
        cls, graph: ModelGraph, run: Run, settings: Settings | None, label: str | None = ""
    ) -> "Fit":
        """Label a sampler's arrays. Warnings begin with ``label``, and None silences them."""
        latent = graph.declared.latent
        draws = {name: values for name, values in run.draws.items() if name not in latent}
        posterior = label_draws(graph.model, draws, run.diagnostics.chains)
        stats = {name: (SAMPLE, values) for name, values in run.stats.items()}
        groups = {
            "posterior": posterior,
            "sample_stats": xr.Dataset(stats, {dim: posterior[dim] for dim in SAMPLE}),
        }
        self = cls.assemble(graph, groups, run.method, run.details, run.diagnostics, settings)
        if label is not None:
            self._warn(label)
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        # A factory's model is built again, from all of its table and under the same priors.
        source: Any = self.model, registrations(self.model)
        if self.graph.origin.intact:
            tables = {name: table.frame for name, table in self.recipe.tables.items()}
            options = self.recipe.settled() | tables | {"priors": self.priors}
            source = type(self.recipe), options.pop("data"), options
        run = self.method, self.details, self.diagnostics, self.settings
        return _unpickled, (cloudpickle.dumps(source), self._groups, *run)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one netCDF file that `load` and ArviZ both open. The write is atomic."""
        saving.save(self, path)

    def __repr__(self) -> str:
        return display.as_text(self)

    def _repr_html_(self) -> str:
        return display.as_html(self)


def _unpickled(source: bytes, *parts: Any) -> Fit:
    made, *rest = cloudpickle.loads(source)
    for dispatcher, kind, function in rest[0] if isinstance(made, pm.Model) else ():
        dispatcher.register(kind, function)
    model = made if isinstance(made, pm.Model) else build(made(*rest))
    return Fit.assemble(ModelGraph(model), *parts)
