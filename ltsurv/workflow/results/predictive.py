"""Draws from the prior, and replicated data."""

from functools import singledispatch

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from .. import limits
from ..evaluation import check_size
from ..modelling import Likelihood, ModelGraph, Origin, Recipe
from ..numerics import Diagnostics
from ..samplers import Run, Settings
from ..seeds import Seed, generator
from .fits import Fit
from .labelling import as_tree
from .posteriors import MOST_STORED


def check_proper(model: pm.Model, purpose: str) -> None:
    """Refuse a model whose prior does not integrate to one."""
    stated = Origin.of(model).declared.priors
    improper = [name for name, prior in stated.items() if not prior.proper]
    improper += [rv.name for rv in model.free_RVs if isinstance(rv.owner.op, pm.Flat | pm.HalfFlat)]
    if improper:
        raise ValueError(
            f"{purpose} needs proper priors, and those of {sorted(set(improper))} are improper. "
            "Give them proper ones with priors=."
        )


def sample_prior(model: pm.Model, *, draws: int = 1000, random_seed: Seed = None) -> Fit:
    """Draw the parameters from the prior, as a `Fit` that every prediction and plot takes.

    Examples
    --------
    >>> prior = lt.sample_prior(lt.paper.model("ltw"), random_seed=1)
    >>> prior.posterior["k"].shape
    (1, 1000)
    """
    graph = ModelGraph(model)
    check_proper(model, "Sampling the prior")
    Settings(draws=draws)
    starts = graph.declared.start if graph.origin.intact else model.initial_point(0)
    size = draws * sum(map(np.size, starts.values()))
    limits.DRAW_VALUES.check(size, "The draws would hold", "Ask for fewer draws.")
    seed = int(generator(random_seed, *graph.content).integers(2**31))
    values = pm.draw(graph.named, draws=max(draws, 2), random_seed=seed, mode="FAST_COMPILE")
    named = {v.name: np.asarray(x)[:draws] for v, x in zip(graph.named, values, strict=True)}
    run = Run("prior", named, {}, {}, Diagnostics(1.0, draws, draws, 0, 1))
    return Fit.from_run(graph, run, None, label=None)


@singledispatch
def replicate(recipe: Recipe, fit: Fit, rng: np.random.Generator) -> xr.Dataset:
    """A new outcome for each draw and each row of the table. Each kind of recipe registers this."""
    raise TypeError(f"A fit of {recipe.factory} cannot replicate its data.")


def _replicated(fit: Fit, seed: Seed) -> xr.Dataset:
    check_size(fit.size * len(fit.recipe.table))
    return replicate(fit.recipe, fit, fit.generator(seed))


def posterior_predictive(
    fit: Fit, *, draws: int | None = None, random_seed: Seed = None
) -> xr.DataTree:
    """Replicate the data at each draw, for ArviZ's predictive plots.

    Parameters
    ----------
    fit : Fit
        From `fit`, or from `sample_prior` for a prior predictive check.
    draws : int, optional
        Use about this many draws, and not all.

    Returns
    -------
    DataTree
        With ``observed_data`` and ``posterior_predictive`` (or ``prior_predictive``), and the draws
        and log-likelihood that ``az.loo_pit`` needs.

    Examples
    --------
    >>> fit = hi.fit(hi.book.cancer("poisson"), random_seed=1)
    >>> list(hi.posterior_predictive(fit, draws=100).children)
    ['observed_data', 'posterior_predictive', 'posterior', 'log_likelihood']
    """
    fit = fit.thinned(draws)
    replicated = _replicated(fit, random_seed)
    groups = {"observed_data": fit.recipe.observed_data()}
    if fit.method == "prior":
        return as_tree(groups | {"prior_predictive": replicated, "prior": fit.posterior})
    groups |= {"posterior_predictive": replicated, "posterior": fit.posterior}
    if Likelihood.defined(fit.graph) and fit.size * fit.likelihood.rows <= MOST_STORED:
        names = list(map(str, replicated))
        groups["log_likelihood"] = fit.likelihood.datasets(fit.posterior, names)["log_likelihood"]
    return as_tree(groups)


def p_values(fit: Fit, *, draws: int | None = None, random_seed: Seed = None) -> pd.DataFrame:
    """For each observation, the probability that a replicate exceeds it, with ties counted half.

    Values near 0 or 1 mark observations that the model cannot reproduce.

    Examples
    --------
    >>> fit = hi.fit(hi.book.beta_blockers("complete"), random_seed=1)
    >>> hi.p_values(fit, random_seed=1).shape
    (22, 2)
    """
    observed, replicated = fit.recipe.observed_data(), _replicated(fit.thinned(draws), random_seed)
    columns = {}
    for name, values in replicated.data_vars.items():
        new, old = values.values, observed[str(name)].values
        above = ((new > old).mean(axis=(0, 1)) + (new >= old).mean(axis=(0, 1))) / 2
        columns[name] = np.where(pd.isna(old), np.nan, above)
    return pd.DataFrame(columns, index=fit.recipe.subjects.index)
