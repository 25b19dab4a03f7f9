"""A model's draws, and what follows from them alone."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NoReturn, Self

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from ..errors import ConvergenceWarning, FitWarning, PriorWarning, check_choice, warn
from ..inputs import Prior
from ..modelling import Likelihood, ModelGraph, Recipe, logged
from ..numerics import Diagnostics, summaries
from ..samplers import Settings
from ..seeds import Seed, generator
from . import conflicts
from .labelling import SAMPLE, as_tree, beside, flattened, label_draws

MOST_STORED = 20_000_000
"""The most values (160 MB) of pointwise log-likelihood that ``idata`` holds."""
_LARGEST_LOG = 300  # of a number whose square is still finite


class Posterior:
    """All of a `Fit` but its making, printing and saving."""

    graph: ModelGraph
    posterior: xr.Dataset
    method: str
    details: dict[str, float]
    diagnostics: Diagnostics
    settings: Settings | None
    _groups: dict[str, xr.Dataset]

    @classmethod
    def assemble(
        cls,
        graph: ModelGraph,
        groups: dict[str, xr.Dataset],
        method: str,
        details: dict[str, float],
        diagnostics: Diagnostics,
        settings: Settings | None,
    ) -> Self:
        """Put together parts that have been checked."""
        self = cls.__new__(cls)
        vars(self).update(graph=graph, _groups=groups, posterior=groups["posterior"], method=method)
        vars(self).update(details=details, diagnostics=diagnostics, settings=settings)
        return self

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        raise AttributeError(
            "A Fit cannot be changed. Fit the model again, or use Fit(model, idata)."
        )

    @property
    def model(self) -> pm.Model:
        """The PyMC model."""
        return self.graph.model

    @property
    def recipe(self) -> Recipe:
        """The factory's options and checked table."""
        return self.graph.origin.recipe

    @cached_property
    def draws(self) -> dict[str, np.ndarray]:
        """The posterior as arrays, with the chains laid end to end."""
        return flattened(self.posterior)

    @property
    def priors(self) -> dict[str, Prior]:
        """The priors in force, defaults included. A factory takes them as ``priors=``."""
        return dict(self.graph.declared.priors)

    @property
    def size(self) -> int:
        """The number of draws, over all chains."""
        return self.posterior.sizes["chain"] * self.posterior.sizes["draw"]

    @cached_property
    def likelihood(self) -> Likelihood:
        """The pointwise log-likelihood, evaluated on demand."""
        return Likelihood.of(self.graph, self.draws)

    @cached_property
    def idata(self) -> xr.DataTree:
        """Everything in the form that ArviZ takes.

        The ``log_likelihood`` group has one term for each row, times the row's weight. It is left
        out above 20 million values, where `elpd` and `compare` still work, in blocks of rows.
        """
        groups = self.arviz_groups()
        # PyMC's own predictive functions would draw these from the prior if they were missing.
        if self.graph.declared.latent and self.graph.determined_by(self.draws):
            draws = self.graph.with_latent(self.draws)
            latent = {name: draws[name] for name in self.graph.declared.latent}
            groups["posterior"] = beside(self.posterior, self.model, latent)
        return as_tree(groups)

    def arviz_groups(self) -> dict[str, xr.Dataset]:
        """The groups of `idata`, with no variable that depends on how effects are sampled."""
        groups = {name: group for name, group in self._groups.items() if name != "log_likelihood"}
        chains = self.posterior.sizes["chain"]
        if Likelihood.defined(self.graph) and self.likelihood.rows * self.size <= MOST_STORED:
            groups |= self.likelihood.datasets(self.posterior)
        elif self.graph.origin.has_recipe:
            groups["observed_data"] = self.recipe.observed_data()
        if self.graph.determined_by(self.draws):
            log_prior = label_draws(self.model, self.graph.log_prior(self.draws), chains)
            groups["log_prior"] = log_prior.assign_coords({d: self.posterior[d] for d in SAMPLE})
        return groups

    def label(self, values: np.ndarray, rows: Any = None, **axes: Any) -> xr.DataArray:
        """Label an array whose axes are the draws, the ``rows`` if given, and then ``axes``."""
        coords = {dim: self.posterior[dim].values for dim in SAMPLE}
        coords |= {} if rows is None else {"row": summaries.as_coordinate(rows)}
        coords |= axes
        shape = [len(labels) for labels in coords.values()]
        return xr.DataArray(values.reshape(shape), coords, tuple(coords))

    def generator(self, seed: Seed) -> np.random.Generator:
        """A random stream for a prediction, independent of any other fit's under the same seed."""
        return generator(seed, [self.draws[name][0].ravel()[:4] for name in sorted(self.draws)])

    def thinned(self, draws: int | None) -> Self:
        """The fit with about ``draws`` evenly spaced draws in all, for large predictions."""
        if draws is None or draws >= self.size:
            return self
        if draws < 1:
            raise ValueError(f"draws must be positive, not {draws}.")
        each = max(1, draws // self.posterior.sizes["chain"])
        kept = np.linspace(0, self.posterior.sizes["draw"] - 1, each).round().astype(int)
        groups = {k: g.isel(draw=kept, missing_dims="ignore") for k, g in self._groups.items()}
        run = (self.method, self.details, self.diagnostics, self.settings)
        return self.assemble(self.graph, groups, *run)

    def with_posterior(self, posterior: xr.Dataset) -> Self:
        """The same model with other draws, for predictions and summaries."""
        run = (self.method, self.details, self.diagnostics, self.settings)
        return self.assemble(self.graph, {"posterior": posterior}, *run)

    def with_draws(self, draws: Mapping[str, np.ndarray]) -> Self:
        """The same, from arrays, which make one chain."""
        kept = {name: values for name, values in draws.items() if name in self.draws}
        return self.with_posterior(label_draws(self.model, kept, 1))

    def chosen(self, positions: np.ndarray) -> Self:
        """The same, with some of its own draws."""
        return self.with_draws({name: values[positions] for name, values in self.draws.items()})

    @cached_property
    def _prior_notes(self) -> list[str]:
        if not self.graph.origin.has_recipe:
            return []
        return self.recipe.review(self.draws) + conflicts.notes(self.graph.origin, self.draws)

    @cached_property
    def _misfit_notes(self) -> list[str]:
        return self.recipe.misfits(self.draws) if self.graph.origin.intact else []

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
        if self.method == "prior":
            return []
        return self._convergence_note() + self._prior_notes + self._misfit_notes

    def _warn(self, label: str) -> None:
        for note in self._convergence_note():
            warn(label + note, ConvergenceWarning)
        for note in self._prior_notes:
            warn(label + note, PriorWarning)
        for note in self._misfit_notes:
            warn(label + note, FitWarning)

    @property
    def shown(self) -> list[str]:
        """The variables to summarise: those that restate no other, unless it has overflowed."""
        names = map(logged, self.graph.declared.logs)
        pairs = ((name, self.draws.get(name, 0)) for name in names)
        hidden = [name for name, values in pairs if np.abs(values).max() < _LARGEST_LOG]
        return [name for name in self.draws if name not in hidden + self.graph.declared.internal]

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
