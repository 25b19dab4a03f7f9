"""Refits that ask whether an answer hangs on one trial, on a prior, or on the small studies."""

from collections.abc import Mapping
from dataclasses import asdict
from functools import singledispatch
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from ltsurv.workflow import parallel
from ltsurv.workflow.errors import check_choice
from ltsurv.workflow.inputs import Prior, defaults
from ltsurv.workflow.modelling import build
from ltsurv.workflow.numerics import statistics
from ltsurv.workflow.results import Fit, fit_all
from ltsurv.workflow.scoring import Holdout, Refit, refit, require_refit
from ltsurv.workflow.seeds import Seed

from ..outcomes import Arrays
from .effects import (
    SPREADS,
    in_new_trials,
    mean_effect,
    meta_recipe,
    summary_table,
    synthesis_recipe,
    two_sided,
    weights,
)
from .estimates import Estimates
from .recipe import MetaAnalysis
from .synthesis import Synthesis

_SMALLNESS = "smallness"


def fit_like(fit: Fit, models: Mapping[str, pm.Model], **options: Any) -> dict[str, Fit]:
    """Fit variants of a fit's model, with as many draws as it has."""
    require_refit(fit)
    settings: dict[str, Any] = asdict(fit.settings) if fit.settings else {}
    settings["method"] = "auto"
    return fit_all(models, **settings, **options)


def stated_priors(fit: Fit) -> dict[str, Prior]:
    """The priors that the user gave, which carry over to a variant of the model."""
    return {name: prior for name, prior in fit.priors.items() if not prior.default}


@singledispatch
def pooled_draws(recipe: Synthesis, draws: Arrays) -> tuple[np.ndarray, pd.Index | None]:
    """The pooled effects (draws, effects), and their labels if there can be several."""
    assert isinstance(recipe, MetaAnalysis)
    return mean_effect(recipe, draws), None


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
        For each trial left out: the median pooled effect, under its measure's name such as
        ``odds_ratio``, with its ``lower`` and ``upper`` ends; the ``shift`` of the model's mean
        effect, in SDs of the full posterior; and the median ``effect_sd``, if there is one.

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
    columns = [recipe.measure.name, "lower", "upper"]
    table = pd.DataFrame(recipe.measure.natural(np.transpose(quantiles)), studies, columns)
    table["shift"] = (mean - full.mean()) / full.std()
    if recipe.pooling == "partial":
        table["effect_sd"] = [np.median(draws["effect_sd"]) for draws in refits]
    return table


def prior_sensitivity(
    fit: Fit,
    priors: Mapping[str, Prior] | None = None,
    *,
    parameter: str = "effect_sd",
    prob: float = 0.95,
    executor: Any = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> pd.DataFrame:
    """Refit a meta-analysis or a network under other priors for the SD between trials.

    Parameters
    ----------
    fit : Fit
    priors : dict of Prior, optional
        By label. The default is half-normals of scale 0.25, 0.5 and 1, a half-Cauchy of scale 1 and
        a uniform up to 5, all in the unit of the fit's default priors, which is 1 for a log ratio.
    parameter : {"effect_sd", "cluster_sd"}
    prob, executor, random_seed, progressbar
        As in `influence`.

    Returns
    -------
    DataFrame
        For the fit's own prior and each other, and in a network for each treatment: the pooled
        effect's ``median``, ``lower`` and ``upper``, the prediction interval from ``new_lower`` to
        ``new_upper``, and the median of the SD.

    Examples
    --------
    >>> trials = pd.DataFrame({"y": [0.1, 0.5, 0.9, 0.2], "se": 0.2})
    >>> fit = hi.fit(hi.meta_analysis(trials, estimate="y", se="se"), random_seed=1)
    >>> narrow = {"narrow": hi.Prior("HalfNormal", sigma=0.2)}
    >>> list(hi.prior_sensitivity(fit, narrow, random_seed=1).index)
    ['as fitted', 'narrow']
    """
    recipe = synthesis_recipe(fit)
    if recipe.pooling != "partial":
        raise ValueError('Only a fit with pooling="partial" has an SD between trials.')
    check_choice("parameter", parameter, [name for name in SPREADS if name in fit.draws])
    if priors is None:
        usual = [Prior("HalfNormal", sigma=scale * recipe.unit) for scale in (0.25, 0.5, 1)]
        usual += [Prior("HalfCauchy", beta=recipe.unit), Prior("Uniform", upper=5 * recipe.unit)]
        priors = {str(prior): prior for prior in usual}
    if not isinstance(priors, Mapping):
        raise TypeError('priors takes a dict by label, such as {"wide": Prior("HalfNormal")}.')

    def summarised(each: Fit) -> pd.DataFrame:
        effects, labels = pooled_draws(recipe, each.draws)
        new = in_new_trials(each, effects, random_seed)
        table = summary_table(recipe.measure.natural(effects), prob, labels).iloc[:, 2:]
        table[["new_lower", "new_upper"]] = statistics(recipe.measure.natural(new), prob)[3:].T
        return table.assign(**{parameter: np.median(each.draws[parameter])})

    tables = {"as fitted": summarised(fit)}
    models = {k: build(recipe.under(fit.priors | {parameter: v})) for k, v in priors.items()}
    fits = fit_like(
        fit, models, executor=executor, random_seed=random_seed, progressbar=progressbar
    )
    table = pd.concat(tables | {k: summarised(each) for k, each in fits.items()}, names=["prior"])
    return table if table.index.names[1] else table.droplevel(1)


def smallness(recipe: MetaAnalysis) -> np.ndarray:
    """A study's standard error or, where that moves with its estimate, what its size gives."""
    source = recipe.trials.source
    if isinstance(source, Estimates) or recipe.measure.name == "mean_difference":
        return np.sqrt(recipe.trials.own()[1])
    return np.sqrt((1 / source.sizes).sum(axis=1))


def can_test_size(recipe: MetaAnalysis) -> bool:
    """Whether there are enough trials, of unlike size, for `small_study_effects`."""
    size = smallness(recipe)[recipe.informative]
    return len(size) >= 3 + len(recipe.design.names) and np.ptp(size) > 1e-9 * size.max()


def small_study_effects(
    fit: Fit, *, prob: float = 0.95, random_seed: Seed = None, progressbar: bool = True
) -> pd.DataFrame:
    r"""Test whether small studies find other effects than large ones, by Egger's regression.

    The model is fitted again with one more moderator. For estimates and mean differences it is the
    standard error. That of any other measure moves with the estimate by construction, so
    :math:`\sqrt{1 / n_t + 1 / n_c}` takes its place. Your priors carry over, and one on the pooled
    effect holds at the trials' weighted mean size. The slope under test has its default prior.

    Returns
    -------
    DataFrame
        Rows for the ``slope``, and for the ``limit``: the pooled effect in an infinite study, on
        the reader's scale. ``p`` is twice the probability that the slope has the other sign.

    Examples
    --------
    >>> trials = pd.DataFrame({"se": [0.01, 0.1, 0.2, 0.3, 0.4, 0.5]}).assign(y=lambda d: 3 * d.se)
    >>> model = hi.meta_analysis(trials, estimate="y", se="se", pooling="common")
    >>> test = hi.small_study_effects(hi.fit(model, random_seed=1), random_seed=1)
    >>> round(float(test.loc["slope", "median"]))
    3
    """
    recipe = meta_recipe(fit)
    size, table, column = smallness(recipe), recipe.table.used(), _SMALLNESS
    if not can_test_size(recipe):
        raise ValueError("A test of small-study effects needs three or more trials of unlike size.")
    while column in table:
        column += "_"
    # Uncentred, a prior on the pooled effect would fall on the limit, and so make a slope.
    centre = weights(fit) @ size
    options = {"moderators": f"{recipe.design.formula} + {column}"}
    wider = MetaAnalysis(table.assign(**{column: size - centre}), recipe.options | options)
    # The slope has a prior of its own, lest one that the moderators learn together shrink it.
    names, place = wider.design.labelled("beta"), wider.design.names.index(column)
    own = {names[place]: defaults.slopes(wider.design, names, wider.unit)[place]}
    model = {"With the studies' sizes": build(wider.under(stated_priors(fit) | own))}
    (found,) = fit_like(fit, model, random_seed=random_seed, progressbar=progressbar).values()
    slope, infinite = found.draws["beta"][:, [place]], wider.design.mean[None].copy()
    infinite[0, place] = -centre
    limit = recipe.measure.natural(mean_effect(wider, found.draws, infinite))
    table = summary_table(np.hstack([slope, limit]), prob, ["slope", "limit"])
    return table.assign(p=[two_sided(slope).item(), np.nan])
