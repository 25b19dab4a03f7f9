"""Meta-analysis of two-arm trials with a binary outcome."""

from collections.abc import Mapping, Sequence
from typing import Any

import pymc as pm

from ltsurv.workflow.inputs import Prior
from ltsurv.workflow.modelling import new_model

from .recipe import MetaAnalysis


def meta_analysis(
    data: Any,
    treated: Sequence[Any] = ("rt", "nt"),
    control: Sequence[Any] = ("rc", "nc"),
    *,
    study: Any = None,
    pooling: str = "partial",
    moderators: str = "1",
    coding: str = "symmetric",
    priors: Mapping[str, Prior] | None = None,
) -> pm.Model:
    r"""Build a meta-analysis of two-arm trials with the exact binomial likelihood.

    Trial :math:`i` has a baseline :math:`\mu_i` and a log odds ratio :math:`\delta_i`:

    .. math::

        \operatorname{logit} p_i^t = \mu_i + \delta_i / 2, \quad
        \operatorname{logit} p_i^c = \mu_i - \delta_i / 2, \quad
        \delta_i \sim \mathrm{Normal}(d + x_i \beta, \tau).

    Trials with no events are kept, and no continuity correction is made.

    Parameters
    ----------
    data : DataFrame
        One row for each trial.
    treated, control : (str, str)
        The columns of each arm's events and patients.
    study : str, optional
        The column of the trials' labels. The default is the table's index.
    pooling : {"partial", "none", "common", "complete"}
        Whether the effects come from one population, are unrelated, or are equal. "common" is the
        usual fixed-effect analysis, with one effect and unrelated baselines. "complete" makes the
        baselines equal too, as if all the patients were in one trial.
    moderators : str
        A formula of trial-level covariates of the effect.
    coding : {"symmetric", "control"}
        "control" makes the baseline the control arm's log odds and puts the whole effect on the
        treated arm. That matters only under a prior of your own on ``baseline``, and the answer
        then depends on which arm is called treated.
    priors : dict of Prior, optional
        For ``baseline``, ``effect_mean``, ``effect_sd`` and ``beta``, or ``effect`` if there is
        no population. The default is not on ``baseline`` but on ``overall_log_odds``, those of a
        trial's two arms together, where it does not touch the effect.

    Returns
    -------
    pm.Model
        With ``baseline`` and ``effect`` along ``study``, ``effect_mean`` (:math:`d`) and
        ``effect_sd`` (:math:`\tau`). Moderators add ``beta`` and ``adjusted_effect``, which is
        :math:`\delta_i - x_i \beta`.

    Examples
    --------
    >>> model = hi.meta_analysis(hi.datasets.beta_blockers(), study="trial", pooling="complete")
    >>> round(float(hi.fit(model, random_seed=1).posterior["effect"].mean()), 2)
    -0.26
    """
    options = dict(locals())
    return new_model(MetaAnalysis, options.pop("data"), options)
