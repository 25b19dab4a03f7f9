"""Pairwise meta-analysis."""

from collections.abc import Mapping, Sequence
from typing import Any

import pymc as pm

from ltsurv.workflow.inputs import Prior
from ltsurv.workflow.modelling import new_model

from .recipe import MetaAnalysis
from .synthesis import CONFIDENCE


def meta_analysis(
    data: Any,
    treated: Sequence[Any] = ("rt", "nt"),
    control: Sequence[Any] = ("rc", "nc"),
    *,
    estimate: Any = None,
    se: Any = None,
    variance: Any = None,
    interval: Sequence[Any] | None = None,
    confidence: float = CONFIDENCE,
    events: Any = None,
    n: Any = None,
    measure: str | None = None,
    study: Any = None,
    cluster: Any = None,
    pooling: str = "partial",
    moderators: str = "1",
    coding: str = "symmetric",
    priors: Mapping[str, Prior] | None = None,
) -> pm.Model:
    r"""Build a meta-analysis of estimates, of two-arm trials or of proportions.

    Row :math:`i`, in cluster :math:`c`, has the effect

    .. math::

        \delta_i \sim \mathrm{Normal}(d + x_i \beta + u_c, \tau), \quad
        u_c \sim \mathrm{Normal}(0, \omega).

    An estimate is Normal about it. Events have their exact binomial or Poisson likelihood, with a
    baseline for each trial: trials with no events are kept, and no continuity correction is made.

    Parameters
    ----------
    data : DataFrame
        One row for each comparison.
    treated, control : tuple of str
        Each arm's columns: (events, patients), (events, person-time) or (mean, SD, patients).
    estimate : str, optional
        A column of estimates, in place of arms. It needs one of the next three.
    se, variance : str, optional
        Their standard errors, or their variances.
    interval : (str, str), optional
        Their lower and upper confidence limits.
    confidence : float
        The level of those limits.
    events, n : str, optional
        The events and the patients of single arms, whose proportion is pooled as log odds.
    measure : str, optional
        For arms, "odds_ratio" (the default with events), "risk_ratio", "risk_difference",
        "rate_ratio", "mean_difference" (the default with means) or "standardised_difference". For
        estimates, what the column holds: one of those or "hazard_ratio", and "log_hazard_ratio" and
        the like for logarithms. Ratios need ``interval``. By default estimates are pooled as they
        stand.
    study : str, optional
        The column of the rows' labels. The default is the table's index.
    cluster : str, optional
        A column whose groups of rows share part of their effect, such as the paper that reports
        them. Their sampling errors are taken to be independent.
    pooling : {"partial", "none", "common", "complete"}
        Whether the effects come from one population, are unrelated, or are equal. "common" is the
        usual fixed-effect analysis, with one effect and unrelated baselines. "complete" makes the
        baselines equal too, as if all the patients were in one trial.
    moderators : str
        A formula of trial-level covariates of the effect. A factor makes `subgroups`.
    coding : {"symmetric", "control"}
        The baseline is the mean of the arms' log odds or log rates, and "control" makes it the
        control arm's. That matters only under a prior of your own on ``baseline``, and the answer
        then depends on which arm is called treated.
    priors : dict of Prior, optional
        For ``baseline``, ``effect_mean``, ``effect_sd``, ``cluster_sd`` and ``beta``, or ``effect``
        if there is no population. The default is not on ``baseline`` but on ``overall_log_odds`` or
        ``overall_log_rate``, those of both arms together, where it does not touch the effect. A
        risk difference has ``weighted_log_odds``, pooled by ``level_mean`` and ``level_sd``.

    Returns
    -------
    pm.Model
        With ``effect`` and any ``baseline`` along ``study``, ``effect_mean`` (:math:`d`) and
        ``effect_sd`` (:math:`\tau`). Ratios are held as logarithms. Clusters add ``cluster_effect``
        (:math:`u`) and ``cluster_sd`` (:math:`\omega`), and moderators add ``beta``. Both add
        ``adjusted_effect``, which is :math:`\delta_i - x_i \beta - u_c`.

    Examples
    --------
    >>> model = hi.meta_analysis(hi.datasets.beta_blockers(), study="trial", pooling="complete")
    >>> round(float(hi.fit(model, random_seed=1).posterior["effect"].mean()), 2)
    -0.26
    """
    options = dict(locals())
    return new_model(MetaAnalysis, options.pop("data"), options)
