"""A model together with its draws."""

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from . import display, summaries
from .density import Density
from .diagnostics import Diagnostics, diagnose
from .errors import ConvergenceWarning, PriorWarning, check_choice, warn
from .likelihood import Likelihood
from .recipe import Recipe

if TYPE_CHECKING:
    from .sampling import Run, Settings

MOST_STORED = 20_000_000
"""The most values (160 MB) of pointwise log-likelihood that ``idata`` holds."""
_SAMPLE = ("chain", "draw")


def monitored(density: Density, available: Iterable[str]) -> list[str]:
    """The variables whose convergence is checked."""
    statement, present = density.statement, set(available)
    if statement is None or density.extended:
        return [rv.name for rv in density.free if rv.name in present]
    skipped = set(statement.latent)
    if statement.exact:
        skipped |= {name for population in statement.populations for name in population.names}
    return [v.name for v in density.named if v.name in present - skipped]


def label_draws(model: pm.Model, draws: Mapping[str, np.ndarray], chains: int) -> xr.Dataset:
    """Give arrays of draws the model's dimensions and coordinates."""
    variables: dict[str, Any] = {}
    coords: dict[str, Any] = {}
    for name, values in draws.items():
        values = values.reshape(chains, len(values) // chains, *values.shape[1:])
        stated = model.named_vars_to_dims.get(name) or ()
        own = stated if len(stated) == values.ndim - 2 else [None] * (values.ndim - 2)
        dims = [*_SAMPLE, *(dim or f"{name}_dim_{axis}" for axis, dim in enumerate(own))]
        variables[name] = (dims, values)
        for dim, size in zip(dims, values.shape, strict=True):
            labels = model.coords.get(dim)
            coords[dim] = np.arange(size) if labels is None else summaries.as_coordinate(labels)
    return xr.Dataset(variables, coords)


class Fit:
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
        "independence", "nuts", "adopted" or "prior".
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

    density: Density
    posterior: xr.Dataset
    method: str
    details: dict[str, float]
    diagnostics: Diagnostics
    settings: "Settings | None"
    _groups: dict[str, xr.Dataset]

    def __init__(self, model: pm.Model, idata: xr.DataTree) -> None:
        if "posterior" not in getattr(idata, "children", ()):
            raise TypeError(
                "idata must be a DataTree with a posterior group, as pm.sample returns."
            )
        density = Density(model)
        groups = {
            name: group.to_dataset().copy(deep=True) for name, group in idata.children.items()
        }
        posterior = groups["posterior"] = groups["posterior"].transpose(*_SAMPLE, ...)
        names = monitored(density, map(str, posterior))
        if not names:
            raise ValueError(
                "The draws hold none of the model's variables. Are they from this model?"
            )
        for dim, labels in model.coords.items():
            theirs = posterior[dim].values.tolist() if dim in posterior.dims else None
            if labels and theirs and list(map(str, theirs)) != list(map(str, labels)):
                raise ValueError(
                    f'The draws and the model label "{dim}" differently. Are they from this model?'
                )
        stats = groups.get("sample_stats", xr.Dataset())
        shape = [posterior.sizes[dim] for dim in _SAMPLE]
        diverging = stats["diverging"].values if "diverging" in stats else np.zeros(shape, bool)
        diagnostics = diagnose([posterior[name].values for name in names], diverging)
        vars(self).update(vars(Fit.assemble(density, groups, "adopted", {}, diagnostics, None)))
        self._warn("")

    @classmethod
    def assemble(
        cls,
        density: Density,
        groups: dict[str, xr.Dataset],
        method: str,
        details: dict[str, float],
        diagnostics: Diagnostics,
        settings: "Settings | None",
    ) -> "Fit":
        """Put together parts that have been checked."""
        self = cls.__new__(cls)
        vars(self).update(density=density, _groups=groups, posterior=groups["posterior"])
        vars(self).update(
            method=method, details=details, diagnostics=diagnostics, settings=settings
        )
        return self

    @classmethod
    def from_run(
        cls, density: Density, run: "Run", settings: "Settings | None", label: str | None = ""
    ) -> "Fit":
        """Label a sampler's arrays. Warnings begin with ``label``, and None silences them."""
        posterior = label_draws(density.model, run.draws, run.diagnostics.chains)
        stats = {name: (_SAMPLE, values) for name, values in run.stats.items()}
        groups = {
            "posterior": posterior,
            "sample_stats": xr.Dataset(stats, {dim: posterior[dim] for dim in _SAMPLE}),
        }
        self = cls.assemble(density, groups, run.method, run.details, run.diagnostics, settings)
        if label is not None:
            self._warn(label)
        return self

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        raise AttributeError(
            "A Fit cannot be changed. Fit the model again, or use Fit(model, idata)."
        )

    @property
    def model(self) -> pm.Model:
        """The PyMC model."""
        return self.density.model

    @property
    def recipe(self) -> Recipe:
        """The factory's options and checked table."""
        if self.density.statement is None:
            raise ValueError(
                "This needs a model as a factory made it, and this one was written by hand, "
                "copied, or given other data with pm.set_data. Call the factory on your data."
            )
        return self.density.statement.recipe

    @cached_property
    def draws(self) -> dict[str, np.ndarray]:
        """The posterior as arrays, with the chains laid end to end."""
        return {
            str(name): array.values.reshape(self.size, *array.shape[2:])
            for name, array in self.posterior.items()
        }

    @property
    def size(self) -> int:
        """The number of draws, over all chains."""
        return self.posterior.sizes["chain"] * self.posterior.sizes["draw"]

    @cached_property
    def likelihood(self) -> Likelihood:
        """The pointwise log-likelihood, evaluated on demand."""
        return Likelihood.of(self.density, self.draws)

    @cached_property
    def idata(self) -> xr.DataTree:
        """Everything in the form that ArviZ takes.

        The ``log_likelihood`` group has one term for each row, times the row's weight. It is left
        out above 20 million values, where `elpd` and `compare` still work, in blocks of rows.
        """
        groups = {name: group for name, group in self._groups.items() if name != "log_likelihood"}
        chains = self.posterior.sizes["chain"]
        if Likelihood.defined(self.density) and self.likelihood.rows * self.size <= MOST_STORED:
            values = self.likelihood.matrix(self.draws) * self.likelihood.weights
            groups["log_likelihood"] = self.label(values, self.likelihood.index).to_dataset(
                name="y"
            )
        if self.density.statement is not None:
            groups["observed_data"] = self.recipe.observed_data()
        if all(rv.name in self.draws for rv in self.density.free):
            log_prior = label_draws(self.model, self.density.log_prior(self.draws), chains)
            groups["log_prior"] = log_prior.assign_coords({d: self.posterior[d] for d in _SAMPLE})
        return xr.DataTree.from_dict(groups)

    def label(self, values: np.ndarray, rows: Any = None, **axes: Any) -> xr.DataArray:
        """Label an array whose axes are the draws, the ``rows`` if given, and then ``axes``."""
        coords = {dim: self.posterior[dim].values for dim in _SAMPLE}
        coords |= {} if rows is None else {"row": summaries.as_coordinate(rows)}
        coords |= axes
        shape = [len(labels) for labels in coords.values()]
        return xr.DataArray(values.reshape(shape), coords, tuple(coords))

    def thinned(self, draws: int | None) -> "Fit":
        """The fit with about ``draws`` evenly spaced draws in all, for large predictions."""
        if draws is None or draws >= self.size:
            return self
        if draws < 1:
            raise ValueError(f"draws must be positive, not {draws}.")
        each = max(1, draws // self.posterior.sizes["chain"])
        kept = np.linspace(0, self.posterior.sizes["draw"] - 1, each).round().astype(int)
        groups = {k: g.isel(draw=kept, missing_dims="ignore") for k, g in self._groups.items()}
        return Fit.assemble(
            self.density, groups, self.method, self.details, self.diagnostics, self.settings
        )

    @cached_property
    def _prior_notes(self) -> list[str]:
        return [] if self.density.statement is None else self.recipe.review(self)

    def _convergence_note(self) -> list[str]:
        problems = self.diagnostics.problems()
        if self.details.get("pareto_k", 0) > 0.7:
            problems.append(f"the proposals miss a tail (Pareto k {self.details['pareto_k']:.2f})")
        if not problems:
            return []
        if self.size < 2000 and not self.diagnostics.divergences:
            remedy = "Take more draws=."
        elif self.method == "independence":
            remedy = 'Use method="nuts".'
        else:
            remedy = (
                "Narrow the priors or simplify the model; if R-hat is near 1, take more draws=."
            )
        return [f"The fit has not converged: {'; '.join(problems)}. {remedy}"]

    @property
    def notes(self) -> list[str]:
        """The warnings that the fit gave."""
        return [] if self.method == "prior" else self._convergence_note() + self._prior_notes

    def _warn(self, label: str) -> None:
        for note in self._convergence_note():
            warn(label + note, ConvergenceWarning)
        for note in self._prior_notes:
            warn(label + note, PriorWarning)

    def summary(
        self, var_names: Sequence[str] | str | None = None, *, prob: float = 0.95
    ) -> pd.DataFrame:
        """Each parameter's mean, SD, equal-tailed interval and diagnostics, unrounded.

        Parameters
        ----------
        var_names : str or list of str, optional
            The default is all but the ``_raw`` variables in which group effects are sampled.
        prob : float
            The probability within the interval.
        """
        statement = self.density.statement
        if var_names is None:
            hidden = statement.latent if statement else []
            var_names = [name for name in self.draws if name not in hidden]
        names = [var_names] if isinstance(var_names, str) else list(var_names)
        for name in names:
            check_choice("var_names", name, self.draws)
        table = summaries.parameter_table(self.posterior[names], prob)
        table.columns.name = statement.recipe.reading().split(",")[0] or None if statement else None
        return table

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one netCDF file that `load` and ArviZ both open. The write is atomic."""
        from .storage import save

        save(self, path)

    def __repr__(self) -> str:
        return display.as_text(self)

    def _repr_html_(self) -> str:
        return display.as_html(self)
