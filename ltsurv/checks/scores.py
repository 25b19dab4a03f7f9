"""How well a fit's predictions rank people, and how well they match what happened."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..censoring import Lifetimes
from ..predictions.cohort import Cohort, number, numbers
from ..predictions.frailties import Frailty
from ..predictions.paths import Paths
from ..workflow import Fit
from ..workflow.errors import DataError
from .folds import folds_of
from .ranking import Estimate, harrell, normal_reach
from .samples import Forecasts, all_cause_recipe, forecasts, log_risk, unfitted

_STEPS = 100


def concordance(
    fit: Fit,
    new: Any = None,
    *,
    horizon: float | None = None,
    folds: Any = 10,
    prob: float = 0.95,
    frailty: Frailty = None,
    life_table: Any = None,
    draws: int | None = None,
    executor: Any = None,
    random_seed: int = 0,
) -> Estimate:
    """Harrell's C: how often, of two at risk together, the one who failed was ranked riskier.

    Risk is the posterior mean log cumulative hazard at the horizon. Tied risks count a half, so 0.5
    is no better than chance. Intervals are compared where they do not overlap. Covariates that
    change count at their values when the event happened.

    Parameters
    ----------
    fit : Fit
    new : DataFrame, optional
        Held-out rows, with their outcomes. Without them, the fitted people are cross-validated.
    horizon : float, optional
        It matters only if curves cross. The default is the mean observed time.
    folds : int, array or None
        As in `elpd`. People are ranked within their fold, by a fit that has not seen it. The scores
        share these refits. None scores the fit on its own rows, which flatters it.
    prob : float
        The probability within the interval, which allows for the sample of people, and holds the
        predictions fixed.
    frailty : {"average", "known"}, optional
        The default averages over groups. "known" scores new people in the fitted groups.
    life_table : DataFrame, optional
        As in `survival`. A relative-survival fit needs it.
    draws : int, optional
        The number of draws to average over.
    executor, random_seed : optional
        As in `elpd`.

    Returns
    -------
    float
        With ``se``, ``lower`` and ``upper``.

    Examples
    --------
    >>> round(lt.concordance(lt.fit(lt.paper.model("ltw"), random_seed=1)), 1)
    0.7
    """
    all_cause_recipe(fit, life_table)
    options = {"frailty": unfitted(fit, frailty), "life_table": life_table, "draws": draws}
    parts = []
    for own, table, pieces in folds_of(fit, new, folds, random_seed, executor):
        paths = Paths.single(table, pieces.rows)
        people = Cohort(own, table.frame, random_seed=0, paths=paths, **options)
        time = people.typical_time if horizon is None else number("horizon", horizon)
        parts.append((pieces.times, log_risk(people, time), pieces.person, pieces.times.weights))
    return harrell(parts, prob)


def _forecasts(fit: Fit, horizon: Any, arguments: dict[str, Any]) -> list[Forecasts]:
    """Those at each horizon, given a score's arguments."""
    how = (arguments[name] for name in ("new", "folds", "random_seed", "executor"))
    options = {name: arguments[name] for name in ("state", "frailty", "life_table", "draws")}
    normal_reach(arguments["prob"])
    at = np.atleast_1d(numbers("horizon", horizon))
    return forecasts(fit, lambda: folds_of(fit, *how), at, **options)


def auc(
    fit: Fit,
    horizon: float,
    new: Any = None,
    *,
    state: Any = None,
    folds: Any = 10,
    prob: float = 0.95,
    frailty: Frailty = None,
    life_table: Any = None,
    draws: int | None = None,
    executor: Any = None,
    random_seed: int = 0,
) -> Estimate:
    """The chance that one who has failed by a horizon had a higher risk than one who has not.

    The weights and arguments are those of `brier_score`, and the result is as `concordance`'s.

    Examples
    --------
    >>> round(lt.auc(lt.fit(lt.paper.model("ltw"), random_seed=1), 90), 1)
    0.8
    """
    [found] = _forecasts(fit, number("horizon", horizon), locals())
    return auc_of(found, prob)


def auc_of(found: Forecasts, prob: float) -> Estimate:
    """The `auc` of any forecasts."""
    failed, inverse = found.outcomes()
    counts, parts = found.sample.weights, []
    order = Lifetimes(2.0 - failed, np.where(failed, 1, np.inf), 0 * inverse, inverse * counts)
    for rows in (np.flatnonzero(found.fold == fold) for fold in np.unique(found.fold)):
        parts.append((order.take(rows), found.risk[rows], rows, counts[rows]))
    return harrell(parts, prob)


def brier_score(
    fit: Fit,
    horizon: ArrayLike,
    new: Any = None,
    *,
    state: Any = None,
    folds: Any = 10,
    prob: float = 0.95,
    frailty: Frailty = None,
    life_table: Any = None,
    draws: int | None = None,
    executor: Any = None,
    random_seed: int = 0,
) -> pd.DataFrame:
    r"""The mean squared error of the predicted chance of failing by each horizon.

    It is the mean of :math:`(1[T_i \le \tau] - \hat F_i(\tau))^2`, with each row weighted by the
    inverse of its Kaplan-Meier chance of not being censored first. That takes censoring to be
    independent of the covariates. Each person's risk is conditional on entry, with the
    covariates that they had then, and is that of a first event. For a fit of `multistate` it is
    the `cumulative_incidence` of ``state``, so a competing event counts as none. The other
    arguments are those of `concordance`.

    Returns
    -------
    DataFrame
        By horizon: ``brier``; ``null``, the score of giving everyone the observed risk; ``skill``,
        which is ``1 - brier / null``; and the intervals of the first and the last.

    Examples
    --------
    >>> fit = lt.fit(lt.paper.model("ltw"), random_seed=1)
    >>> bool(lt.brier_score(fit, 90).loc[90, "skill"] > 0.15)
    True
    """
    every = _forecasts(fit, horizon, locals())
    scores = {found.horizon: brier_of(found, prob) for found in every}
    return pd.DataFrame.from_dict(scores, "index").rename_axis("horizon")


def brier_of(found: Forecasts, prob: float) -> dict[str, float]:
    """A row of `brier_score`, for any forecasts."""
    failed, inverse = found.outcomes()
    weights, reach = inverse * found.sample.weights, normal_reach(prob)
    losses = (failed - found.risk) ** 2, (failed - np.average(failed, weights=weights)) ** 2
    brier, null = (np.average(loss, weights=weights) for loss in losses)
    with np.errstate(all="ignore"):
        row = {"brier": brier, "null": null, "skill": 1 - brier / null}
        pulls = {"brier": losses[0] - brier, "skill": (losses[0] - losses[1] * brier / null) / null}
    for name, pull in pulls.items():
        half = reach * np.sqrt(weights * inverse @ pull**2) / weights.sum()
        row |= {f"{name}_lower": row[name] - half, f"{name}_upper": row[name] + half}
    return row


def calibration_slope(
    fit: Fit,
    horizon: float,
    new: Any = None,
    *,
    state: Any = None,
    folds: Any = 10,
    prob: float = 0.95,
    frailty: Frailty = None,
    life_table: Any = None,
    draws: int | None = None,
    executor: Any = None,
    random_seed: int = 0,
) -> Estimate:
    r"""The slope of the observed risk on the predicted, which is below 1 if risks are too extreme.

    It is that of a binomial regression of failing by the horizon, with both risks on the scale
    :math:`\log(-\log(1 - F))`. People are weighted, and the arguments are, as in `brier_score`. The
    result is as `concordance`'s.

    Examples
    --------
    >>> found = lt.calibration_slope(lt.fit(lt.paper.model("ltw"), random_seed=1), 90)
    >>> found.lower < 1 < found.upper
    True
    """
    [found] = _forecasts(fit, number("horizon", horizon), locals())
    failed, inverse = found.outcomes()
    x = np.log(-np.log1p(-found.risk.clip(1e-12, 1 - 1e-12)))
    weights, design = inverse * found.sample.weights, np.c_[np.ones(len(x)), x - x.mean()]
    varies = any(np.ptp(x[found.fold == fold]) > 1e-9 for fold in np.unique(found.fold))
    beta = np.zeros(2)
    for _ in range(_STEPS * varies):
        hazard = np.exp(np.clip(design @ beta, -30, 3.5))
        risk = -np.expm1(-hazard)
        score = hazard * (failed - risk) / risk
        information = (design.T * weights * hazard**2 * np.exp(-hazard) / risk) @ design
        step = np.linalg.lstsq(information, weights * score @ design)[0]
        beta += step / max(1, np.abs(design @ step).max() / 2)
        if np.abs(step).max() < 1e-9:
            pull = score * (design @ np.linalg.pinv(information)[1])
            se, reach = np.sqrt(weights * inverse @ pull**2), normal_reach(prob)
            return Estimate(beta[1], se, beta[1] - reach * se, beta[1] + reach * se)
    raise DataError(
        "The slope has no estimate: the risks are all alike, or they part the failures from the "
        "others exactly. Use calibration, or another horizon."
    )


def calibration(
    fit: Fit,
    horizon: float,
    new: Any = None,
    *,
    state: Any = None,
    bins: int = 5,
    folds: Any = 10,
    prob: float = 0.95,
    frailty: Frailty = None,
    life_table: Any = None,
    draws: int | None = None,
    executor: Any = None,
    random_seed: int = 0,
) -> pd.DataFrame:
    """The predicted and observed shares that failed by a horizon, in bins of predicted risk.

    The observed share allows for censoring within its bin, and without delayed entry is one minus
    Kaplan-Meier, or Aalen-Johansen. Its interval is Wilson's, at the effective number of known
    outcomes. People are ranked within their fold, and those of equal risk share a bin, so there may
    be fewer than ``bins``. The other arguments are those of `brier_score`.

    Returns
    -------
    DataFrame
        For each bin, its ``size``, ``predicted``, ``observed``, ``lower`` and ``upper``.

    Examples
    --------
    >>> lt.calibration(lt.fit(lt.paper.model("ltw"), random_seed=1), 90, bins=3).shape
    (3, 5)
    """
    if bins < 1:
        raise ValueError(f"bins must be at least 1, not {bins}.")
    [found] = _forecasts(fit, number("horizon", horizon), locals())
    place, table, z = np.zeros(len(found.risk), int), [], normal_reach(prob)
    for rows in (found.fold == fold for fold in np.unique(found.fold)):
        rank = np.unique(found.risk[rows], return_inverse=True)[1]
        mass = np.bincount(rank, found.sample.weights[rows])
        place[rows] = ((np.cumsum(mass) - mass / 2) / mass.sum() * bins).astype(int)[rank]
    for each in np.unique(place):
        part = found.take(place == each)
        (failed, inverse), weights = part.outcomes(), part.sample.weights
        # A bin whose last member is censored before the horizon has survivors that no row shows.
        total = max(weights @ inverse, 0 if part.sample.entry.any() else weights.sum())
        with np.errstate(all="ignore"):
            p = weights @ (inverse * failed) / total
            n = (weights @ inverse) ** 2 / (weights @ inverse**2)
            half = z * np.sqrt(n * p * (1 - p) + z**2 / 4)
        ends = (n * p + z**2 / 2 + np.array([-half, half])) / (n + z**2)
        table.append([weights.sum(), np.average(part.risk, weights=weights), p, *ends])
    return pd.DataFrame(table, columns=["size", "predicted", "observed", "lower", "upper"])
