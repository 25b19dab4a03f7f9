"""Network meta-analysis."""

from collections.abc import Mapping, Sequence
from typing import Any

import pymc as pm

from ltsurv.workflow.inputs import Prior
from ltsurv.workflow.modelling import new_model

from ..synthesis import CONFIDENCE
from .recipe import Network


def network(
    data: Any,
    *,
    study: Any = "study",
    treatment: Any = "treatment",
    events: Any = None,
    n: Any = None,
    exposure: Any = None,
    mean: Any = None,
    sd: Any = None,
    estimate: Any = None,
    versus: Any = None,
    se: Any = None,
    variance: Any = None,
    interval: Sequence[Any] | None = None,
    confidence: float = CONFIDENCE,
    versus_se: Any = None,
    measure: str | None = None,
    reference: Any = None,
    pooling: str = "partial",
    moderators: str = "1",
    interactions: str = "separate",
    consistency: bool = True,
    split: Sequence[Any] | None = None,
    priors: Mapping[str, Prior] | None = None,
) -> pm.Model:
    r"""Build a network meta-analysis, which compares treatments through the trials that join them.

    In trial :math:`i`, the effect of treatment :math:`b` against :math:`a` is

    .. math::

        \delta_{iab} \sim \mathrm{Normal}(d_b - d_a + (x_i - \bar x)(\beta_b - \beta_a), \tau),

    and two effects of one trial that share an arm are correlated by a half. The likelihood is that
    of `meta_analysis`, with a baseline for each trial.

    Parameters
    ----------
    data : DataFrame
        One row for each arm or, with ``estimate``, for each comparison within a trial.
    study, treatment : str
        The columns of their labels.
    events, n, exposure, mean, sd : str, optional
        Each arm's events and patients, events and person-time, or mean, SD and patients.
    estimate, versus : str, optional
        In place of arms: an estimate of ``treatment`` against the treatment in ``versus``.
    se, variance, interval, confidence
        Its error, as in `meta_analysis`.
    versus_se : str, optional
        A trial of three or more arms needs a row for every pair, or else rows against one arm, with
        that arm's own standard error in this column. Other trials may leave it empty.
    measure : str, optional
        Arms give an "odds_ratio", a "rate_ratio", and a "mean_difference" or a
        "standardised_difference". Estimates may be of any measure, as in `meta_analysis`.
    reference : optional
        The treatment whose :math:`d` is zero. The default is the one in the most trials.
    pooling : {"partial", "common"}
        Random effects, or :math:`\tau = 0`.
    moderators : str
        A formula of trial-level covariates of the effects.
    interactions : {"separate", "common"}
        Whether each treatment has its own slopes, or all but the reference share theirs. Only under
        "common" does the choice of reference matter.
    consistency : bool
        False gives the unrelated-means model, with an effect for each comparison that is made.
    split : pair of treatments, optional
        Let their direct evidence differ from the indirect. `node_split` does so for each pair.
    priors : dict of Prior, optional
        For ``treatment_effect``, ``effect_sd``, ``beta``, ``baseline``, ``direct_effect`` and
        ``inconsistency``. A Normal or StudentT about zero on ``treatment_effect`` or ``beta`` is
        that of the difference of every two treatments. Any other is on each against the reference.

    Returns
    -------
    pm.Model
        With ``treatment_effect`` (:math:`d`) along ``treatment``, which leaves out the reference,
        and ``effect_sd`` (:math:`\tau`). Ratios are held as logarithms. Without consistency it has
        ``direct_effect`` along ``comparison``, and a split adds ``inconsistency``, the direct
        effect less the indirect. ``contrast_1_deviation`` and so on are the random effects.

    Examples
    --------
    >>> model = hi.network(hi.datasets.smoking(), events="quit", n="n", reference="no_contact")
    >>> model.coords["treatment"]
    ('grp_counseling', 'ind_counseling', 'self_help')
    """
    options = dict(locals())
    return new_model(Network, options.pop("data"), options)
