"""Estimates of each unit's expected log predictive density."""

from collections.abc import Callable
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pytensor.graph.traversal import ancestors

from .. import limits
from ..errors import listing
from ..modelling import FlatPosterior
from ..numerics import maximise, psis
from ..parallel import slices
from ..results import Fit
from .holdout import Holdout, integrable
from .marginal import Marginal
from .refits import refit

_MOST_VARIANCE = 0.4  # of a unit's log-likelihood, for WAIC (Vehtari, Gelman and Gabry, 2017)
_REFITS, _NEEDED_REFITS = 10, 100  # for a few odd units, and where most units may need one
_MOST_REPAIRED = 10_000_000  # draws times rows at once


class UndefinedError(ValueError):
    """A criterion has no value for one model, though it may for others."""


class Scores(NamedTuple):
    """A criterion's value for each observation, a unit of weight n coming n times."""

    elpd: np.ndarray
    p: float
    pareto_k: np.ndarray | None = None
    caution: str = ""
    """Why the estimate may be off, and what to do."""


def _statistics(fit: Fit, units: Holdout, statistic: Callable[[np.ndarray], Any]) -> np.ndarray:
    """Rows of statistics over all the draws, with a column for each unit that was observed."""
    observed = np.flatnonzero(units.counts)
    blocks = units.over_blocks(fit.graph, fit.likelihood, fit.draws, observed, statistic)
    return np.hstack([np.atleast_2d(block) for block in blocks])


def _named(units: Holdout, flagged: np.ndarray) -> str:
    """Count and list some of the observed units."""
    labels = units.labels[units.counts > 0][flagged]
    return f"{len(labels):,} {units.dim}s ({listing(labels, 5)})"


def _each(units: Holdout, values: np.ndarray) -> np.ndarray:
    return np.repeat(values, units.counts[units.counts > 0])


def waic(fit: Fit, units: Holdout) -> Scores:
    """The widely applicable information criterion."""
    within, variance = _statistics(fit, units, lambda v: [psis.log_mean_exp(v), v.var(1, ddof=1)])
    caution = ""
    if (unsteady := ~(variance <= _MOST_VARIANCE)).any():
        caution = (
            f"The log-likelihood's variance is above {_MOST_VARIANCE} for "
            f'{_named(units, unsteady)}, so WAIC may be too favourable. Use "loo".'
        )
    return Scores(_each(units, within - variance), _each(units, variance).sum(), None, caution)


def _given_rest_of_group(fit: Fit, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """LOO and Pareto k of rows that sway their own group's effects, with those integrated out.

    A row's density given the rest of its group is the ratio of two marginal likelihoods. It varies
    only with the parameters that all groups share, so smoothing succeeds without a refit.
    """
    factor = integrable(fit)[0]
    group, marginal = factor.codes[rows], Marginal(fit.graph, fit.likelihood, fit.draws, factor)
    groups, position = np.unique(group, return_inverse=True)
    values = marginal(groups)[:, position]
    # Each turn removes at most one row from each group.
    turn = pd.Series(group).groupby(group).cumcount().to_numpy()
    for now in (turn == i for i in range(turn.max() + 1)):
        values[:, now] -= marginal(group[now], rows[now])
    return psis.within_and_held_out(np.ascontiguousarray(values.T))[1:]


def loo(fit: Fit, units: Holdout, most_refits: int | None, seed: int, executor: Any) -> Scores:
    """Pareto-smoothed leave-one-out, repaired where the smoothing fails."""
    within, held_out, k = _statistics(fit, units, psis.within_and_held_out)
    observed, good_k = np.flatnonzero(units.counts), psis.good_k(fit.size)
    if units.codes is None and integrable(fit):
        flagged = np.flatnonzero((k > good_k) & (units.counts[observed] == 1))
        for part in slices(len(flagged), _MOST_REPAIRED / fit.size) if flagged.size else []:
            some = flagged[part]
            held_out[some], k[some] = _given_rest_of_group(fit, observed[some])
    if most_refits is None:
        most_refits = _NEEDED_REFITS if units.doubtful_k < np.inf else _REFITS
    refittable = fit.graph.origin.intact
    doubtful = k > min(good_k, units.doubtful_k)
    worst = np.argsort(-k)[: min(doubtful.sum(), most_refits * refittable)]
    if worst.size:
        removals = [(observed[[i]], np.ones(1, dtype=np.int64)) for i in worst]
        held_out[worst] = np.concatenate(refit(fit, units, removals, seed, executor))
        k[worst] = 0
    caution = ""
    if (left := k > good_k).any():
        remedy = 'Raise max_refits=, or use "kfold".' if refittable else "Refit without each."
        caution = (
            f"Pareto k is above {good_k:.2g} for {_named(units, left)} after {worst.size} refits, "
            f"so LOO may be too favourable. {remedy}"
        )
    p = _each(units, within - held_out).sum()
    return Scores(_each(units, held_out), p, _each(units, k), caution)


def assign_folds(fit: Fit, units: Holdout, folds: Any, seed: int) -> np.ndarray:
    """Each observation's fold: dealt evenly within strata, or as the user gave them."""
    total = int(units.counts.sum())
    if np.ndim(folds):
        if units.dim == "row" and len(folds) == len(fit.recipe.table):
            folds = fit.recipe.subjects.shared("folds=", pd.Categorical(folds))
        if len(folds) != len(units.counts) or pd.isna(np.asarray(folds)).any():
            raise ValueError(
                f"folds= needs a label for each of the {len(units.counts):,} {units.dim}s."
            )
        assigned = pd.factorize(np.repeat(np.asarray(folds), units.counts))[0]
    elif isinstance(folds, int | np.integer):
        strata = fit.recipe.strata if units.dim == "row" else None
        order = np.random.default_rng(seed).permutation(total)
        if strata is not None:
            order = order[np.argsort(np.repeat(strata, units.counts)[order], kind="stable")]
        assigned = np.empty(total, dtype=np.int64)
        assigned[order] = np.arange(total) % max(folds, 1)
    else:
        raise TypeError(f"folds= takes a whole number, or a label for each {units.dim}.")
    if not assigned.any():
        raise ValueError("Cross-validation needs at least two folds.")
    return assigned


def kfold(fit: Fit, units: Holdout, folds: np.ndarray, seed: int, executor: Any) -> Scores:
    """Cross-validation on the given fold of each observation."""
    unit = np.repeat(np.arange(len(units.counts)), units.counts)
    members = [np.flatnonzero(folds == fold) for fold in range(folds.max() + 1)]
    removals = [np.unique(unit[member], return_counts=True) for member in members]
    scores = refit(fit, units, removals, seed, executor)
    held_out = np.empty(len(unit))
    for member, (_, times), score in zip(members, removals, scores, strict=True):
        held_out[member] = np.repeat(score, times)
    within = _each(units, _statistics(fit, units, psis.log_mean_exp)[0])
    return Scores(held_out, within.sum() - held_out.sum())


def _at_point(fit: Fit, units: Holdout, target: FlatPosterior, point: np.ndarray) -> np.ndarray:
    return np.repeat(fit.likelihood.matrix(target.draws(point[None], None))[0], units.counts)


def dic(fit: Fit, units: Holdout) -> Scores:
    """The log-likelihood at the posterior mean, less twice its posterior variance."""
    total = fit.likelihood.total(fit.draws)
    deviation = (total - total.mean()) / (len(total) - 1)
    # Each row's share of the variance of the total is its covariance with the total.
    penalty = 2 * _each(units, _statistics(fit, units, lambda v: v @ deviation)[0])
    target = FlatPosterior(fit.graph)
    centre = target.points(fit.draws).mean(axis=0)
    return Scores(_at_point(fit, units, target, centre) - penalty, penalty.sum())


def _pooled(fit: Fit) -> bool:
    """Whether the prior of some parameters is itself estimated."""
    builder, free = fit.graph.declared, set(fit.graph.free)
    if builder.learned or any(population.pooled for population in builder.populations):
        return True
    # A factory's prior may involve other parameters only to hold at the mean covariates.
    written = (rv for rv in free if rv.name not in builder.start)
    return any(free.intersection(ancestors(rv.owner.inputs)) for rv in written)


def penalised_maximum(fit: Fit, units: Holdout, criterion: str) -> Scores:
    """AIC or BIC on the scale of a log density: the maximised log-likelihood less its penalty."""
    if _pooled(fit):
        raise UndefinedError(
            f"{criterion.upper()} counts parameters and maximises the likelihood, but partial "
            'pooling leaves neither well defined. Use "loo", "waic" or "dic".'
        )
    if fit.graph.declared.unscored:
        raise UndefinedError(
            f"{criterion.upper()} maximises the likelihood of the table alone, and would ignore "
            'the external data. Use "loo" or "waic".'
        )
    graph, target = fit.graph, FlatPosterior(fit.graph, prior=False)
    limits.MAXIMISED.check(target.size, "The likelihood would be maximised over", 'Use "loo".')

    def with_additions(points: np.ndarray) -> np.ndarray:
        total = fit.likelihood.total(target.draws(points.reshape(-1, target.size), None))
        return np.where(np.isfinite(total), total, -np.inf).reshape(points.shape[:-1])

    height = with_additions if graph.origin.extended else target
    points = target.points(fit.draws)
    root = np.diag(points.std(axis=0) + 1e-12)
    found = maximise(height, np.median(points, axis=0)[None], root, tolerance=1e-4, steps=200)
    if not found.remaining[0] < 0.01:
        raise UndefinedError(
            f"{criterion.upper()} needs the likelihood's maximum, and these data do not give it "
            'one. Use "loo", or a model with fewer parameters.'
        )
    best = _at_point(fit, units, target, found.point[0])
    used = set(ancestors(graph.factors))
    count = sum(prod(s) for rv, s in zip(graph.free, target.shapes, strict=True) if rv in used)
    penalty = count * (1 if criterion == "aic" else np.log(len(best)) / 2)
    return Scores(best - penalty / len(best), count)
