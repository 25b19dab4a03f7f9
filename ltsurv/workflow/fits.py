"""A model together with its draws."""

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn

import cloudpickle
import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from . import conflicts, display, summaries
from .density import Density
from .diagnostics import Diagnostics, diagnose
from .errors import ConvergenceWarning, PriorWarning, check_choice, warn
from .likelihood import Likelihood
from .priors import Prior
from .recipe import Recipe
from .seeds import Seed, generator
from .statement import Statement, logged

if TYPE_CHECKING:
    from .sampling import Run, Settings

MOST_STORED = 20_000_000
"""The most values (160 MB) of pointwise log-likelihood that ``idata`` holds."""
_SAMPLE = ("chain", "draw")
_LARGEST_LOG = 300  # of a number whose square is still finite


def monitored(density: Density, available: Iterable[str]) -> list[str]:
    """The variables whose convergence is checked: the free ones, and group effects as reported."""
    statement, present = density.statement, set(available)
    names = [rv.name for rv in density.free]
    if statement is not None:
        sampled = statement.effects if density.extended or not statement.exact else []
        names = [name for name in names if name not in statement.latent] + sampled
        names = names or statement.effects
    return [name for name in dict.fromkeys(names) if name in present]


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


def _flat(posterior: xr.Dataset) -> dict[str, np.ndarray]:
    size = posterior.sizes["chain"] * posterior.sizes["draw"]
    return {str(k): v.values.reshape(size, *v.shape[2:]) for k, v in posterior.items()}


def _beside(posterior: xr.Dataset, model: pm.Model, more: Mapping[str, np.ndarray]) -> xr.Dataset:
    """A posterior with further variables, under its own labels."""
    added = label_draws(model, more, posterior.sizes["chain"])
    return posterior.assign(added.drop_vars([name for name in added.coords if name in posterior]))


def reported(density: Density, posterior: xr.Dataset) -> xr.Dataset:
    """A posterior with all of a factory's variables, but those in which effects are sampled."""
    if density.statement is None:
        return posterior
    whole = _beside(posterior, density.model, density.completed(_flat(posterior)))
    return whole.drop_vars(density.statement.latent, errors="ignore")


def as_tree(groups: Mapping[str, xr.Dataset]) -> xr.DataTree:
    """ArviZ's form of some groups. Labels that netCDF cannot hold, such as tuples, become text."""

    def plain(group: xr.Dataset) -> xr.Dataset:
        odd = {k: c for k, c in group.coords.items() if c.dtype.kind == "O" and c.ndim == 1}
        return group.assign_coords({k: (c.dims, list(map(str, c.values))) for k, c in odd.items()})

    return xr.DataTree.from_dict({name: plain(group) for name, group in groups.items()})


def _unpickled(source: bytes, *parts: Any) -> "Fit":
    made = cloudpickle.loads(source)
    model = made if isinstance(made, pm.Model) else made[0](*made[1:]).model()
    return Fit.assemble(Density(model), *parts)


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
        posterior = groups["posterior"].transpose(*_SAMPLE, ...)
        for dim, labels in model.coords.items():
            theirs = posterior[dim].values.tolist() if dim in posterior.dims else None
            if labels and theirs and list(map(str, theirs)) != list(map(str, labels)):
                raise ValueError(
                    f'The draws and the model label "{dim}" differently. Are they from this model?'
                )
        posterior = groups["posterior"] = reported(density, posterior)
        names = monitored(density, map(str, posterior))
        if not names:
            raise ValueError(
                "The draws hold none of the model's variables. Are they from this model?"
            )
        stats = groups.get("sample_stats", xr.Dataset())
        shape = [posterior.sizes[dim] for dim in _SAMPLE]
        diverging = stats["diverging"].values if "diverging" in stats else np.zeros(shape, bool)
        watched = {name: np.concatenate(posterior[name].values) for name in names}
        diagnostics = diagnose(watched, diverging, model)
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
        latent = density.statement.latent if density.statement else []
        draws = {name: values for name, values in run.draws.items() if name not in latent}
        posterior = label_draws(density.model, draws, run.diagnostics.chains)
        stats = {name: (_SAMPLE, values) for name, values in run.stats.items()}
        groups = {
            "posterior": posterior,
            "sample_stats": xr.Dataset(stats, {dim: posterior[dim] for dim in _SAMPLE}),
        }
        self = cls.assemble(density, groups, run.method, run.details, run.diagnostics, settings)
        if label is not None:
            self._warn(label)
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        # A factory's model is built again, from all of its table and under the same priors.
        source: Any = self.model
        if self.density.statement is not None and not self.density.extended:
            tables = {name: table.frame for name, table in self.recipe.tables.items()}
            data = tables.pop("data")
            source = (
                type(self.recipe),
                data,
                self.recipe.settled() | tables | {"priors": self.priors},
            )
        run = self.method, self.details, self.diagnostics, self.settings
        return _unpickled, (cloudpickle.dumps(source), self._groups, *run)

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
        return self._statement.recipe

    @property
    def _statement(self) -> Statement:
        if self.density.statement is None:
            raise ValueError(
                "This needs a model as a factory made it, and this one was written by hand, "
                "copied, or given other data with pm.set_data. Call the factory on your data."
            )
        return self.density.statement

    @cached_property
    def draws(self) -> dict[str, np.ndarray]:
        """The posterior as arrays, with the chains laid end to end."""
        return _flat(self.posterior)

    @property
    def priors(self) -> dict[str, Prior]:
        """The priors in force, defaults included. A factory takes them as ``priors=``."""
        return dict(self._statement.priors)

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
        groups = self.arviz_groups()
        # PyMC's own predictive functions would draw these from the prior if they were missing.
        if self.density.statement is not None and self.density.determined_by(self.draws):
            draws = self.density.with_latent(self.draws)
            latent = {name: draws[name] for name in self.density.statement.latent}
            groups["posterior"] = _beside(self.posterior, self.model, latent)
        return as_tree(groups)

    def arviz_groups(self) -> dict[str, xr.Dataset]:
        """The groups of `idata`, with no variable that depends on how effects are sampled."""
        groups = {name: group for name, group in self._groups.items() if name != "log_likelihood"}
        chains = self.posterior.sizes["chain"]
        if Likelihood.defined(self.density) and self.likelihood.rows * self.size <= MOST_STORED:
            groups |= self.likelihood.datasets(self.posterior)
        elif self.density.statement is not None:
            groups["observed_data"] = self.recipe.observed_data()
        if self.density.determined_by(self.draws):
            log_prior = label_draws(self.model, self.density.log_prior(self.draws), chains)
            groups["log_prior"] = log_prior.assign_coords({d: self.posterior[d] for d in _SAMPLE})
        return groups

    def label(self, values: np.ndarray, rows: Any = None, **axes: Any) -> xr.DataArray:
        """Label an array whose axes are the draws, the ``rows`` if given, and then ``axes``."""
        coords = {dim: self.posterior[dim].values for dim in _SAMPLE}
        coords |= {} if rows is None else {"row": summaries.as_coordinate(rows)}
        coords |= axes
        shape = [len(labels) for labels in coords.values()]
        return xr.DataArray(values.reshape(shape), coords, tuple(coords))

    def generator(self, seed: Seed) -> np.random.Generator:
        """A random stream for a prediction, independent of any other fit's under the same seed."""
        return generator(seed, [self.draws[name][0].ravel()[:4] for name in sorted(self.draws)])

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
        if self.density.statement is None:
            return []
        return self.recipe.review(self) + conflicts.notes(self.density.statement, self.draws)

    def _convergence_note(self) -> list[str]:
        problems = self.diagnostics.problems()
        if self.details.get("pareto_k", 0) > 0.7:
            problems.append(f"the proposals miss a tail (Pareto k {self.details['pareto_k']:.2f})")
        if not problems:
            return []
        if self.diagnostics.unweighed:
            remedy = "Choose a mode through the priors, or order a mixture's components."
        elif self.size < 2000 and not self.diagnostics.divergences:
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

    @property
    def shown(self) -> list[str]:
        """The variables to summarise: all but a ``log(x)`` whose ``x`` has not overflowed."""
        logs = self.density.statement.logs if self.density.statement else []
        pairs = ((logged(name), self.draws.get(logged(name), 0)) for name in logs)
        hidden = [name for name, values in pairs if np.abs(values).max() < _LARGEST_LOG]
        return [name for name in self.draws if name not in hidden]

    def summary(
        self, var_names: Sequence[str] | str | None = None, *, prob: float = 0.95
    ) -> pd.DataFrame:
        """Each parameter's mean, SD, equal-tailed interval and diagnostics, unrounded.

        Parameters
        ----------
        var_names : str or list of str, optional
            The default is `shown`.
        prob : float
            The probability within the interval.
        """
        var_names = self.shown if var_names is None else var_names
        names = [var_names] if isinstance(var_names, str) else list(var_names)
        for name in names:
            check_choice("var_names", name, self.draws)
        return summaries.parameter_table(self.posterior[names], prob)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one netCDF file that `load` and ArviZ both open. The write is atomic."""
        from .storage import save

        save(self, path)

    def __repr__(self) -> str:
        return display.as_text(self)

    def _repr_html_(self) -> str:
        return display.as_html(self)
