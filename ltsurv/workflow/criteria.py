"""Estimates of each unit's expected log predictive density."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pytensor.graph.traversal import ancestors

from . import limits, psis
from .density import Draws
from .errors import ReliabilityWarning, listing, warn
from .fits import Fit
from .groups import effect_names
from .marginal import marginal_log_likelihood
from .mode import maximise
from .refits import can_refit, held_out_scores
from .target import Target
from .units import Units, thin

GOOD_K = 0.7
_LARGE = 8_000_000  # draws times rows
_SCREEN = 500  # draws
_STEADY = 0.01  # a variance of the log-likelihood at which the screening draws suffice


class Scores(NamedTuple):
    """A criterion's value for each observation, a unit of weight n coming n times."""

    elpd: np.ndarray
    p: float
    pareto_k: np.ndarray | None = None
    doubtful: bool = False


def _statistics(
    fit: Fit, units: Units, statistic: Callable[[np.ndarray], Any], draws: Draws, chosen: np.ndarray
) -> np.ndarray:
    """Rows of statistics, with a column for each chosen unit."""
    blocks = units.over_blocks(fit.density, fit.likelihood, draws, chosen, statistic)
    return np.hstack([np.atleast_2d(block) for block in blocks])


def _screened(fit: Fit, units: Units, *, held_out: bool = False) -> np.ndarray:
    """Each unit's log mean likelihood and its log's variance. ``held_out`` adds LOO and Pareto k.

    On large data most rows' likelihood barely varies over the posterior, and a few hundred draws
    fix their score. Only the other rows get every draw. No row is left out.
    """

    def statistic(values: np.ndarray) -> list[np.ndarray]:
        level = values.mean(axis=1)
        level[~np.isfinite(level)] = 0
        # Single precision is ample for the screen's small deviations, and halves its time.
        screening = values.shape[1] < fit.size and large
        deviations = np.empty(values.shape, np.float32 if screening else float)
        np.subtract(values, level[:, None], out=deviations, casting="same_kind")
        found = [level + psis.log_mean_exp(deviations), deviations.var(axis=1, ddof=1)]
        if held_out:
            score, k = psis.leave_one_out(deviations)
            found += [level + score, k]
        return found

    observed = np.flatnonzero(units.counts)
    large = units.codes is None and len(observed) * fit.size > _LARGE
    draws = thin(fit.draws, _SCREEN) if large else fit.draws
    found = _statistics(fit, units, statistic, draws, observed)
    # The score's standard error grows with the rows, and so does the noise that is negligible.
    steady = _STEADY * np.clip(len(observed) / 5000, 1, 20)
    again = ~(found[1] < steady) | (found[-1] > 0.6 if held_out else False)
    if draws is not fit.draws and again.any():
        found[:, again] = _statistics(fit, units, statistic, fit.draws, observed[again])
    return found


def _each(units: Units, values: np.ndarray) -> np.ndarray:
    return np.repeat(values, units.counts[units.counts > 0])


def waic(fit: Fit, units: Units) -> Scores:
    """The widely applicable information criterion."""
    within, variance = (_each(units, row) for row in _screened(fit, units))
    return Scores(within - variance, variance.sum(), doubtful=bool((variance > 0.4).any()))


def _given_rest_of_group(fit: Fit, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """LOO and Pareto k of rows that sway their own group's effects, with those integrated out.

    A row's density given the rest of its group is the ratio of two marginal likelihoods. It varies
    only with the parameters that all groups share, so smoothing succeeds without a refit.
    """
    assert fit.recipe.groups is not None
    group = fit.recipe.groups.codes[rows].astype(np.int64)
    marginal = partial(
        marginal_log_likelihood, fit.density, fit.likelihood, thin(fit.draws, _SCREEN)
    )
    groups, position = np.unique(group, return_inverse=True)
    values = marginal(groups)[:, position]
    # Each turn removes at most one row from each group.
    turn = pd.Series(group).groupby(group).cumcount().to_numpy()
    for now in (turn == i for i in range(turn.max() + 1)):
        values[:, now] -= marginal(group[now], rows[now])
    return psis.leave_one_out(np.ascontiguousarray(values.T))


def loo(fit: Fit, units: Units, most_refits: int, seed: int, executor: Any) -> Scores:
    """Pareto-smoothed leave-one-out, repaired where the smoothing fails."""
    within, _, held_out, k = _screened(fit, units, held_out=True)
    observed = np.flatnonzero(units.counts)
    if units.codes is None and effect_names(fit.density):
        flagged = np.flatnonzero((k > GOOD_K) & (units.counts[observed] == 1))
        if flagged.size:
            held_out[flagged], k[flagged] = _given_rest_of_group(fit, observed[flagged])
    worst = np.argsort(-k)[: min((k > GOOD_K).sum(), most_refits * can_refit(fit))]
    if worst.size:
        removals = [(observed[[i]], np.ones(1, dtype=np.int64)) for i in worst]
        held_out[worst] = np.concatenate(held_out_scores(fit, units, removals, seed, executor))
        k[worst] = 0
    if (left := k > GOOD_K).any():
        remedy = 'Raise max_refits=, or use "kfold".' if can_refit(fit) else "Refit without each."
        warn(
            f"Pareto k is above {GOOD_K} for {left.sum():,} {units.dim}s "
            f"({listing(units.labels[observed[left]], 5)}) after {worst.size} refits, so LOO may "
            f"be too favourable. {remedy}",
            ReliabilityWarning,
        )
    p = _each(units, within - held_out).sum()
    return Scores(_each(units, held_out), p, _each(units, k), bool(left.any()))


def assign_folds(fit: Fit, units: Units, folds: Any, seed: int) -> np.ndarray:
    """Each observation's fold: dealt evenly within strata, or as the user gave them."""
    total = int(units.counts.sum())
    if np.ndim(folds):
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


def kfold(fit: Fit, units: Units, folds: np.ndarray, seed: int, executor: Any) -> Scores:
    """Cross-validation on the given fold of each observation."""
    unit = np.repeat(np.arange(len(units.counts)), units.counts)
    members = [np.flatnonzero(folds == fold) for fold in range(folds.max() + 1)]
    removals = [np.unique(unit[member], return_counts=True) for member in members]
    scores = held_out_scores(fit, units, removals, seed, executor)
    held_out = np.empty(len(unit))
    for member, (_, times), score in zip(members, removals, scores, strict=True):
        held_out[member] = np.repeat(score, times)
    return Scores(held_out, _each(units, _screened(fit, units)[0]).sum() - held_out.sum())


def _at_point(fit: Fit, units: Units, target: Target, point: np.ndarray) -> np.ndarray:
    return np.repeat(fit.likelihood.matrix(target.draws(point[None], None))[0], units.counts)


def dic(fit: Fit, units: Units) -> Scores:
    """The log-likelihood at the posterior mean, less twice its posterior variance."""
    large = len(units.counts) * fit.size > _LARGE
    draws = thin(fit.draws, 3 * _SCREEN) if large else fit.draws
    total = fit.likelihood.total(draws)
    deviation = (total - total.mean()) / (len(total) - 1)
    # Each row's share of the variance of the total is its covariance with the total.
    observed = np.flatnonzero(units.counts)
    penalty = 2 * _each(units, _statistics(fit, units, lambda v: v @ deviation, draws, observed)[0])
    target = Target(fit.density)
    centre = target.points(fit.draws).mean(axis=0)
    return Scores(_at_point(fit, units, target, centre) - penalty, penalty.sum())


def penalised_maximum(fit: Fit, units: Units, criterion: str) -> Scores:
    """AIC or BIC on the scale of a log density: the maximised log-likelihood less its penalty."""
    density, free = fit.density, set(fit.density.free)
    if density.statement is not None and not density.extended:
        pooled = any(population.pooled for population in density.statement.populations)
    else:
        pooled = any(free.intersection(ancestors(rv.owner.inputs)) for rv in free)
    if pooled:
        raise ValueError(
            f"{criterion.upper()} counts parameters and maximises the likelihood, but partial "
            'pooling leaves neither well defined. Use "loo", "waic" or "dic".'
        )
    target = Target(density, prior=False)
    limits.MAXIMISED.check(target.size, "The likelihood would be maximised over", 'Use "loo".')
    points = target.points(fit.draws)
    root = np.diag(points.std(axis=0) + 1e-12)
    found = maximise(target, np.median(points, axis=0)[None], root, tolerance=1e-4, steps=200)
    if not found.remaining[0] < 0.01:
        raise ValueError(
            f"{criterion.upper()} needs the likelihood's maximum, and these data do not give it "
            'one. Use "loo", or a model with fewer parameters.'
        )
    best = _at_point(fit, units, target, found.point[0])
    penalty = target.size * (1 if criterion == "aic" else np.log(len(best)) / 2)
    return Scores(best - penalty / len(best), target.size)
