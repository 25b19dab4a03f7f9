"""What a meta-analysis says, on the scales that are reported."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ltsurv.workflow.errors import DataWarning, warn
from ltsurv.workflow.evaluation import check_size
from ltsurv.workflow.inputs import Table
from ltsurv.workflow.numerics import statistics
from ltsurv.workflow.results import Fit, findings
from ltsurv.workflow.seeds import Seed

from ..outcomes import Arrays, recipe_of
from .measures import Measure
from .recipe import MetaAnalysis
from .synthesis import Synthesis

SPREADS = ("effect_sd", "cluster_sd")
_PREDICTED = 200_000  # pairs of values behind a prediction interval
_TAIL = 0.025  # the share of the draws that reaches a 95% interval's end


def meta_recipe(fit: Fit, *, pooled: bool = True) -> MetaAnalysis:
    """The recipe of a meta-analysis which, if ``pooled``, has an overall effect."""
    recipe = recipe_of(fit)
    if not isinstance(recipe, MetaAnalysis):
        instead = " A network has hi.relative_effects, hi.league_table and hi.plot_effects."
        hint = instead * isinstance(recipe, Synthesis)
        raise TypeError(f"This needs a fit of hi.meta_analysis, not of {recipe.factory}.{hint}")
    if pooled and recipe.pooling == "none":
        raise ValueError(
            'Under pooling="none" the trials have no overall effect. Use pooling="partial", or '
            'read each trial\'s from fit.posterior["effect"].'
        )
    return recipe


def synthesis_recipe(fit: Fit) -> Synthesis:
    """The recipe of a pairwise or a network meta-analysis."""
    if not isinstance(recipe := recipe_of(fit), Synthesis):
        raise TypeError(
            f"This needs a fit of hi.meta_analysis or hi.network, not {recipe.factory}."
        )
    return recipe


def mean_effect(recipe: MetaAnalysis, draws: Arrays, moderators: np.ndarray | None = None) -> Any:
    """The mean effect (draws, rows) at rows of moderators, or at the trials' mean."""
    matrix = recipe.design.mean[None] if moderators is None else moderators
    level = draws["effect_mean" if recipe.pooling == "partial" else "effect"]
    return level[:, None] + draws.get("beta", np.empty((len(level), 0))) @ matrix.T


def between_studies(draws: Arrays) -> Any:
    """The variance of a new study's effect about the mean, at each draw."""
    return sum((draws[name] ** 2 for name in SPREADS if name in draws), np.zeros(1))


def weights(fit: Fit) -> np.ndarray:
    """Each trial's share of the precision, at the median variance between trials."""
    recipe = meta_recipe(fit, pooled=False)
    between = np.median(between_studies(fit.draws))
    precision = recipe.informative / (recipe.trials.own()[1] + between)
    return precision / (precision.sum() or 1)


def in_new_trials(fit: Fit, means: np.ndarray, seed: Seed) -> np.ndarray:
    """Effects about ``means`` (draws, columns), several to a draw, to steady their quantiles."""
    spread = np.sqrt(between_studies(fit.draws))[:, None]
    standard = fit.generator(seed).standard_normal((1 + _PREDICTED // means.size, len(means), 1))
    return (means + spread * np.concatenate([standard, -standard])).reshape(-1, means.shape[1])


def summary_table(draws: np.ndarray, prob: float, index: Any) -> pd.DataFrame:
    """The statistics of each column of draws."""
    return pd.DataFrame(
        statistics(draws, prob).T, index, ["mean", "sd", "median", "lower", "upper"]
    )


def two_sided(draws: np.ndarray) -> np.ndarray:
    """Twice the probability of the less likely sign, for each column of draws."""
    return 2 * np.minimum((draws > 0).mean(axis=0), (draws < 0).mean(axis=0))


def pooled_effect(
    fit: Fit, new: Any = None, *, new_trial: bool = False, random_seed: Seed = None
) -> xr.DataArray:
    """The pooled effect of a meta-analysis at each draw: a ratio, a difference or a proportion.

    Parameters
    ----------
    fit : Fit
    new : DataFrame, optional
        Moderators, which add a dimension ``row``. The default is their mean over the trials.
    new_trial : bool
        Give the effect of a new trial, in a new cluster, which adds the variation between trials.
        Its interval is the prediction interval.
    random_seed : int, optional

    Examples
    --------
    >>> trials = pd.DataFrame({"hr": [0.8, 0.7], "low": [0.64, 0.49], "high": [1.0, 1.0]})
    >>> columns = {"estimate": "hr", "interval": ("low", "high"), "measure": "hazard_ratio"}
    >>> fit = hi.fit(hi.meta_analysis(trials, **columns, pooling="common"), random_seed=1)
    >>> round(float(hi.pooled_effect(fit).median()), 2)
    0.77
    """
    recipe = meta_recipe(fit)
    table = None if new is None else Table(new)
    check_size(fit.size * (1 if table is None else len(table)))
    effect = mean_effect(recipe, fit.draws, None if table is None else recipe.design.encode(table))
    if new_trial and recipe.pooling == "partial":
        spread = np.sqrt(between_studies(fit.draws))
        effect = fit.generator(random_seed).normal(effect, spread[:, None])
    rows = None if table is None else table.index
    return fit.label(recipe.measure.natural(effect), rows).rename(recipe.measure.name)


def odds_ratio(
    fit: Fit, new: Any = None, *, new_trial: bool = False, random_seed: Seed = None
) -> xr.DataArray:
    """The pooled odds ratio, treated against control. It is `pooled_effect` for that measure.

    Examples
    --------
    >>> fit = hi.fit(hi.book.beta_blockers("complete"), random_seed=1)
    >>> round(float(hi.odds_ratio(fit).median()), 2)
    0.77
    """
    if (measure := meta_recipe(fit).measure).name != "odds_ratio":
        raise ValueError(
            f"This fit pools {measure.label}s. Use hi.pooled_effect, or say through measure= that "
            "they are odds ratios."
        )
    return pooled_effect(fit, new, new_trial=new_trial, random_seed=random_seed)


def _bounded(risks: Any, measure: Measure, baseline: float) -> Any:
    """Risks within 0 and 1. A warning tells if that moves an interval."""
    beyond = np.asarray((risks < 0) | (risks > 1))
    # A DataArray is (chain, draw, ...), and an array is (draw, ...).
    share = beyond.mean(axis=(0, 1) if isinstance(risks, xr.DataArray) else 0).max()
    if share > _TAIL:
        warn(
            f"At a baseline risk of {baseline:g}, the {measure.label} gives a risk below 0 or "
            f"above 1 in {share:.0%} of the draws, which count as that bound. It does not carry "
            "over to such patients: pool odds ratios, or use a risk like the trials' own.",
            DataWarning,
        )
    return risks.clip(0, 1)


def treated_risk(measure: Measure, effect: Any, risk: float) -> Any:
    """The risk under treatment, given an effect on the reader's scale and the risk without it."""
    if not 0 < risk < 1:
        raise ValueError(f"The baseline risk is between 0 and 1, such as 0.08, not {risk}.")
    match measure.name:
        case "odds_ratio":
            return 1 - 1 / (1 + effect * risk / (1 - risk))
        case "risk_ratio":
            return _bounded(effect * risk, measure, risk)
        case "risk_difference":
            return _bounded(effect + risk, measure, risk)
        case "hazard_ratio" | "rate_ratio":
            return 1 - (1 - risk) ** effect
    raise ValueError(
        f"This fit pools {measure.label}s, which give no risk. If its estimates compare risks, "
        'say how, as in measure="log_odds_ratio".'
    )


def risk_reduction(
    fit: Fit,
    baseline_risk: float,
    new: Any = None,
    *,
    new_trial: bool = False,
    random_seed: Seed = None,
) -> xr.DataArray:
    r"""The risk without treatment minus the risk with it, at each draw.

    For an untreated risk :math:`p`, the treated risk is :math:`r p / (1 - p + r p)` under an odds
    ratio :math:`r`, :math:`r p` under a risk ratio, and :math:`1 - (1 - p)^r` under a hazard or
    rate ratio. A risk beyond 0 or 1 counts as that bound, with a warning if that moves the 95%
    interval. The other arguments are those of `pooled_effect`.

    Examples
    --------
    >>> fit = hi.fit(hi.book.beta_blockers("complete"), random_seed=1)
    >>> round(float(hi.risk_reduction(fit, 0.1).mean()), 3)
    0.021
    """
    effect = pooled_effect(fit, new, new_trial=new_trial, random_seed=random_seed)
    risk = treated_risk(meta_recipe(fit).measure, effect, baseline_risk)
    return (baseline_risk - risk).rename("risk_reduction")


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
    r"""Summarise how much the effects of a meta-analysis or a network differ, beyond moderators.

    Returns
    -------
    DataFrame
        Rows for ``effect_sd`` (:math:`\tau`), any ``cluster_sd`` (:math:`\omega`) and
        ``i_squared``, which is :math:`(\tau^2 + \omega^2) / (\tau^2 + \omega^2 + s^2)`. With
        :math:`w` the precisions of the :math:`k` trials' own estimates,
        :math:`s^2 = (k - 1) \sum w / ((\sum w)^2 - \sum w^2)`. With moderators, and in a
        network, it is the like of that for the residuals.

    Examples
    --------
    >>> prior = hi.sample_prior(hi.book.beta_blockers("partial"), random_seed=1)
    >>> list(hi.heterogeneity(prior).index)
    ['effect_sd', 'i_squared']
    """
    recipe = synthesis_recipe(fit)
    if recipe.pooling != "partial" or len(recipe.studies) < 2:
        raise ValueError('Heterogeneity needs two or more trials and pooling="partial".')
    draws = {name: fit.draws[name] for name in SPREADS if name in fit.draws}
    between = between_studies(fit.draws)
    draws["i_squared"] = between / (between + recipe.typical_variance())
    return summary_table(np.column_stack(list(draws.values())), prob, list(draws))


def in_words(draws: Any, form: str = "{:.3g}") -> str:
    """The median of some draws, with their 95% interval."""
    median, lower, upper = map(form.format, statistics(np.reshape(draws, (-1, 1)), 0.95)[2:, 0])
    return f"{median} ({lower} to {upper})"


def spread_in_words(fit: Fit) -> dict[str, str]:
    """The line of a printed fit that tells of heterogeneity, if it has any."""
    if "effect_sd" not in fit.draws:
        return {}
    parts = [f"tau {in_words(fit.draws['effect_sd'])}"]
    if "cluster_sd" in fit.draws:
        parts.append(f"between clusters {in_words(fit.draws['cluster_sd'])}")
    between, within = between_studies(fit.draws), synthesis_recipe(fit).typical_variance()
    if np.isfinite(within):
        parts.append(f"I-squared {in_words(between / (between + within), '{:.0%}')}")
    return {"Spread": ", ".join(parts)}


@findings.register
def _(recipe: MetaAnalysis, fit: Fit) -> dict[str, str]:
    if recipe.pooling == "none":
        return {}
    at = " at the mean moderators" if recipe.design.names else ""
    pooled = f"{recipe.measure.label} {in_words(pooled_effect(fit))}{at}; median and 95% interval"
    lines = {"Pooled": pooled} | spread_in_words(fit)
    if recipe.pooling == "partial":
        effects = in_new_trials(fit, mean_effect(recipe, fit.draws), 0)
        new = in_words(recipe.measure.natural(effects))
        lines["New trial"] = f"{new}, the prediction interval"
    return lines
