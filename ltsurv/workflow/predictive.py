"""Evaluate a model at its draws: on new rows, under the prior, and as replicated data."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.graph.traversal import ancestors

from . import graphs, limits
from .batched import Batched
from .density import Density, Draws
from .diagnostics import Diagnostics
from .fits import MOST_STORED, Fit, as_tree
from .likelihood import Likelihood
from .sampling import Run, Settings
from .seeds import Seed, generator
from .statement import Statement

Expressions = Callable[[Mapping[str, Any], Mapping[str, Any]], Sequence[Any]]


def at_draws(
    function: Expressions, draws: Draws, rows: Mapping[str, np.ndarray]
) -> list[np.ndarray]:
    """Evaluate expressions that are written for one draw, at every draw.

    ``function(parameters, rows)`` gets tensors by name. Each result is an array (draws, rows), or
    (draws, 1) if it does not depend on the rows.
    """
    parameters = {
        name: pt.tensor(dtype=v.dtype.name, shape=(None,) * (v.ndim - 1))
        for name, v in draws.items()
    }
    inputs = {
        name: pt.tensor(dtype=v.dtype.name, shape=(None,) * v.ndim) for name, v in rows.items()
    }
    size, results = len(next(iter(draws.values()))), []
    for expression in map(pt.as_tensor, function(parameters, inputs)):
        used = set(ancestors([expression]))
        names = [name for name, tensor in parameters.items() if tensor in used] or list(draws)[:1]
        columns = [name for name, tensor in inputs.items() if tensor in used]
        given, by_row = [parameters[name] for name in names], [inputs[name] for name in columns]
        values = [draws[name] for name in names]
        key, others = graphs.structure([*given, *by_row, expression])
        parts = ([], [(expression, by_row)]) if columns else ([expression], [])
        build = partial(Batched, given, [*by_row, *others], *parts)
        data = [rows[name] for name in columns] + [v.get_value(borrow=True) for v in others]
        count = len(data[0]) if columns else 1
        check_size(size * count)
        bound = graphs.cached((key, len(given)), build).bind(data)
        if columns:
            results.append(bound.pointwise(values, [np.arange(count)], count))
        else:
            results.append(bound.outputs(values)[0].reshape(size, -1))
    return results


def check_size(values: float) -> None:
    """Refuse a prediction that would not fit in memory."""
    limits.PREDICTION.check(
        values, "The prediction would hold", "Predict for fewer rows, or use fit.thinned(400)."
    )


def check_proper(model: pm.Model, purpose: str) -> None:
    """Refuse a model whose prior does not integrate to one."""
    statement = Statement.of(model)
    stated = statement.priors if statement else {}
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
    density = Density(model)
    check_proper(model, "Sampling the prior")
    Settings(draws=draws)
    statement = density.statement
    starts = statement.start if statement and not density.extended else model.initial_point(0)
    size = draws * sum(map(np.size, starts.values()))
    limits.DRAW_VALUES.check(size, "The draws would hold", "Ask for fewer draws.")
    seed = int(generator(random_seed, *density.content).integers(2**31))
    values = pm.draw(density.named, draws=max(draws, 2), random_seed=seed, mode="FAST_COMPILE")
    named = {v.name: np.asarray(x)[:draws] for v, x in zip(density.named, values, strict=True)}
    run = Run("prior", named, {}, {}, Diagnostics(1.0, draws, draws, 0, 1))
    return Fit.from_run(density, run, None, label=None)


def _replicated(fit: Fit, seed: Seed) -> xr.Dataset:
    check_size(fit.size * len(fit.recipe.table))
    return fit.recipe.replicate(fit, fit.generator(seed))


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
    if Likelihood.defined(fit.density) and fit.size * fit.likelihood.rows <= MOST_STORED:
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
        columns[name] = ((new > old).mean(axis=(0, 1)) + (new >= old).mean(axis=(0, 1))) / 2
    return pd.DataFrame(columns, index=fit.recipe.table.index)
