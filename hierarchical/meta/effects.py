"""What a meta-analysis says, on the scales that are reported."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ltsurv.workflow import parallel
from ltsurv.workflow.evaluation import check_size
from ltsurv.workflow.inputs import Table
from ltsurv.workflow.numerics import statistics
from ltsurv.workflow.results import Fit
from ltsurv.workflow.scoring import Holdout, Refit, refit
from ltsurv.workflow.seeds import Seed

from ..outcomes import Arrays, recipe_of
from .recipe import MetaAnalysis


def meta_recipe(fit: Fit, *, pooled: bool = True) -> MetaAnalysis:
    """The recipe of a meta-analysis which, if ``pooled``, has an overall effect."""
    recipe = recipe_of(fit)
    if not isinstance(recipe, MetaAnalysis):
        raise TypeError(f"This needs a fit of hi.meta_analysis, not of {recipe.factory}.")
    if pooled and recipe.pooling == "none":
        raise ValueError(
            'Under pooling="none" the trials have no overall effect. Use pooling="partial", or '
            'read each trial\'s from fit.posterior["effect"].'
        )
    return recipe


def mean_effect(recipe: MetaAnalysis, draws: Arrays, moderators: np.ndarray | None = None) -> Any:
    """The mean log odds ratio (draws, rows) at rows of moderators, or at the trials' mean."""
    matrix = recipe.design.mean[None] if moderators is None else moderators
    level = draws["effect_mean" if recipe.pooling == "partial" else "effect"]
    return level[:, None] + draws.get("beta", np.empty((len(level), 0))) @ matrix.T


def _log_odds_ratio(fit: Fit, new: Any, new_trial: bool, seed: Seed) -> xr.DataArray:
    recipe = meta_recipe(fit)
    table = None if new is None else Table(new)
    check_size(fit.size * (1 if table is None else len(table)))
    effect = mean_effect(recipe, fit.draws, None if table is None else recipe.design.encode(table))
    if new_trial and recipe.pooling == "partial":
        effect = fit.generator(seed).normal(effect, fit.draws["effect_sd"][:, None])
    return fit.label(effect, None if table is None else table.index)


def odds_ratio(
    fit: Fit, new: Any = None, *, new_trial: bool = False, random_seed: Seed = None
) -> xr.DataArray:
    """The pooled odds ratio of a meta-analysis, treated against control, at each draw.

    Parameters
    ----------
    fit : Fit
    new : DataFrame, optional
        Moderators, which add a dimension ``row``. The default is their mean over the trials.
    new_trial : bool
        Give a new trial's odds ratio, which adds the variation between trials. Its interval is
        the prediction interval.
    random_seed : int, optional

    Examples
    --------
    >>> fit = hi.fit(hi.book.beta_blockers("complete"), random_seed=1)
    >>> round(float(hi.odds_ratio(fit).median()), 2)
    0.77
    """
    effect = _log_odds_ratio(fit, new, new_trial, random_seed)
    return effect.copy(data=np.exp(effect.values)).rename("odds_ratio")


def risk_reduction(
    fit: Fit,
    baseline_risk: float,
    new: Any = None,
    *,
    new_trial: bool = False,
    random_seed: Seed = None,
) -> xr.DataArray:
    r"""The risk without treatment minus the risk with it, at each draw.

    For an untreated risk :math:`p` and an odds ratio :math:`r`, it is
    :math:`p - r p / (1 - p + r p)`. The other arguments are those of `odds_ratio`.

    Examples
    --------
    >>> fit = hi.fit(hi.book.beta_blockers("complete"), random_seed=1)
    >>> round(float(hi.risk_reduction(fit, 0.1).mean()), 3)
    0.021
    """
    if not 0 < baseline_risk < 1:
        raise ValueError(
            f"baseline_risk is a probability between 0 and 1, such as 0.08, not {baseline_risk}."
        )
    ratio = odds_ratio(fit, new, new_trial=new_trial, random_seed=random_seed)
    odds = ratio * baseline_risk / (1 - baseline_risk)
    return (baseline_risk - odds / (1 + odds)).rename("risk_reduction")


def number_needed_to_treat(
    fit: Fit,
    baseline_risk: float,
    new: Any = None,
    *,
    new_trial: bool = False,
    prob: float = 0.95,
    random_seed: Seed = None,
) -> pd.DataFrame:
    """The patients treated for each event prevented: the reciprocal of `risk_reduction`.

    It has no mean, and jumps at no effect, so the risk reduction is summarised first.

    Returns
    -------
    DataFrame
        ``median``, the interval's ``best`` and ``worst`` ends, and the ``probability_of_benefit``.
        A negative number counts the patients treated for each event caused, so an interval whose
        ends differ in sign runs through infinity.

    Examples
    --------
    >>> fit = hi.fit(hi.book.beta_blockers("complete"), random_seed=1)
    >>> hi.number_needed_to_treat(fit, 0.1)["median"].round(-1).tolist()
    [50.0]
    """
    reduction = risk_reduction(
        fit, baseline_risk, new, new_trial=new_trial, random_seed=random_seed
    )
    draws = reduction.values.reshape(fit.size, -1)
    _, _, median, lower, upper = statistics(draws, prob)
    table = {"median": 1 / median, "best": 1 / upper, "worst": 1 / lower}
    table["probability_of_benefit"] = (draws > 0).mean(axis=0)
    return pd.DataFrame(table, index=reduction.indexes.get("row"))


def heterogeneity(fit: Fit, *, prob: float = 0.95) -> pd.DataFrame:
    r"""Summarise how much the trials' effects differ, beyond any moderators.

    Returns
    -------
    DataFrame
        Rows for ``effect_sd`` (:math:`\tau`) and ``i_squared``, which is
        :math:`\tau^2 / (\tau^2 + s^2)`. With :math:`w` the precisions of the :math:`k` trials'
        empirical log odds ratios, :math:`s^2 = (k - 1) \sum w / ((\sum w)^2 - \sum w^2)`.

    Examples
    --------
    >>> prior = hi.sample_prior(hi.book.beta_blockers("partial"), random_seed=1)
    >>> list(hi.heterogeneity(prior).index)
    ['effect_sd', 'i_squared']
    """
    recipe = meta_recipe(fit)
    if recipe.pooling != "partial" or len(recipe.table) < 2:
        raise ValueError('Heterogeneity needs two or more trials and pooling="partial".')
    w = 1 / recipe.own_effects()[1]
    within = (len(recipe.table) - 1) * np.sum(w) / (np.sum(w) ** 2 - np.sum(w**2))
    sd = fit.draws["effect_sd"]
    draws = np.column_stack([sd, sd**2 / (sd**2 + within)])
    columns = ["mean", "sd", "median", "lower", "upper"]
    return pd.DataFrame(statistics(draws, prob).T, ["effect_sd", "i_squared"], columns)


class _Pooled(Refit):
    """A refit that keeps only the parameters which the trials share."""

    def result(self, chosen: np.ndarray, draws: Arrays) -> Arrays:
        return {name: v for name, v in draws.items() if v.ndim == 1 or name == "beta"}


def influence(
    fit: Fit,
    *,
    prob: float = 0.95,
    executor: Any = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> pd.DataFrame:
    """Refit a meta-analysis without each trial in turn, under the same priors.

    Parameters
    ----------
    fit : Fit
    prob : float
        The probability within the interval.
    executor : optional
        A ``concurrent.futures`` executor or a Dask client, for the refits.

    Returns
    -------
    DataFrame
        For each trial left out: the median pooled ``odds_ratio`` with its ``lower`` and ``upper``
        ends; the ``shift`` of its mean logarithm, in SDs of the full posterior; and the median
        ``effect_sd``, if there is one.

    Examples
    --------
    >>> trials = hi.datasets.beta_blockers().head(4)
    >>> fit = hi.fit(hi.meta_analysis(trials, study="trial", pooling="complete"), random_seed=1)
    >>> int(hi.influence(fit, random_seed=1)["shift"].abs().idxmax())
    4
    """
    recipe = meta_recipe(fit)
    if len(recipe.table) < 2:
        raise ValueError("Leaving a trial out needs two or more trials.")
    full = mean_effect(recipe, fit.draws)
    statistics(full, prob)  # A bad prob is refused before the refits, not after.
    removals = [(np.array([row]), np.ones(1, np.int64)) for row in range(len(recipe.table))]
    with parallel.settings(progressbar=progressbar):
        trials = Holdout.rows(fit, held_out=False)
        refits = refit(fit, trials, removals, random_seed, executor, _Pooled)
    studies = pd.Index(recipe.studies.labels.tolist(), name="left_out")
    effects = np.hstack([mean_effect(recipe, draws) for draws in refits])
    mean, _, *quantiles = statistics(effects, prob)
    table = pd.DataFrame(np.exp(quantiles).T, studies, ["odds_ratio", "lower", "upper"])
    table["shift"] = (mean - full.mean()) / full.std()
    if recipe.pooling == "partial":
        table["effect_sd"] = [np.median(draws["effect_sd"]) for draws in refits]
    return table
