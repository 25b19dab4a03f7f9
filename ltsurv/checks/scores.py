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
from ..workflow.errors import DataError, listing
from .estimators import censoring
from .samples import all_cause_recipe, forecasts, log_risk, scored_rows, unfitted


def _below_and_equal(
    ranks: np.ndarray, weights: np.ndarray, count: np.ndarray, asked: np.ndarray
) -> np.ndarray:
    """Among the first ``count`` items, the weight of those ranked below ``asked``, and equal to it.

    This is a wavelet matrix: each bit of the rank narrows every query's range at once.
    """
    low, high, below = np.zeros_like(count), count, np.zeros(len(count))
    for bit in reversed(range(int(ranks.max()).bit_length())):
        zero, one = (ranks >> bit) & 1 == 0, (asked >> bit) & 1 == 1
        zeros, mass = np.r_[0, np.cumsum(zero)], np.r_[0, np.cumsum(weights * zero)]
        below += one * (mass[high] - mass[low])
        low, high = (np.where(one, zeros[-1] + end - zeros[end], zeros[end]) for end in (low, high))
        ranks, weights = (np.r_[values[zero], values[~zero]] for values in (ranks, weights))
    mass = np.r_[0, np.cumsum(weights)]
    return np.array([below, mass[high] - mass[low]])


def harrell(sample: Lifetimes, risk: np.ndarray) -> float:
    """The share of pairs, whose order is known, in which the higher risk failed first."""
    ranks = np.unique(risk, return_inverse=True)[1]
    failed = sample.failed
    counts = np.zeros(3)
    # Two events at one time have no order, and one censored at that time has outlived them.
    outlived = np.where(sample.lower == sample.upper, np.nextafter(sample.lower, 0), sample.lower)
    for sign, key in [(1, outlived), (-1, sample.entry)][: 1 + sample.entry.any()]:
        order = np.argsort(-key)
        count = np.searchsorted(-key[order], -sample.upper[failed], "right")
        weights = sample.weights[order]
        pairs = _below_and_equal(ranks[order], weights, count, ranks[failed])
        every = np.r_[0, np.cumsum(weights)][count]
        counts += sign * (np.array([*pairs, every]) @ sample.weights[failed])
    if not counts[2]:
        raise DataError("No two rows have a known order of failure, so concordance is undefined.")
    return float((counts[0] + counts[1] / 2) / counts[2])


def concordance(
    fit: Fit,
    new: Any = None,
    *,
    horizon: float | None = None,
    frailty: Frailty = None,
    life_table: Any = None,
    draws: int | None = None,
) -> float:
    """Harrell's C: how often, of two at risk together, the one who failed was ranked riskier.

    Risk is the posterior mean log cumulative hazard at the horizon. Tied risks count a half, so 0.5
    is no better than chance. Intervals are compared where they do not overlap. Covariates that
    change count at their values when the event happened.

    Parameters
    ----------
    fit : Fit
    new : DataFrame, optional
        Held-out rows, with their outcomes. The default is the fitted rows, which flatters a model.
    horizon : float, optional
        It matters only if curves cross. The default is the mean observed time.
    frailty : {"average", "known"}, optional
        The default averages over groups, since a group's own effect was fitted to its outcomes.
        "known" is fair only for ``new`` people in the fitted groups.
    life_table : DataFrame, optional
        As in `survival`. A relative-survival fit needs it.
    draws : int, optional
        The number of draws to average over. The default is all.

    Examples
    --------
    >>> round(lt.concordance(lt.fit(lt.paper.model("ltw"), random_seed=1)), 1)
    0.7
    """
    all_cause_recipe(fit, life_table)
    table, pieces = scored_rows(fit, new)
    options = {"frailty": unfitted(fit, frailty), "life_table": life_table, "draws": draws}
    paths = Paths.single(table, pieces.rows)
    people = Cohort(fit, table.frame, random_seed=0, paths=paths, **options)
    time = people.typical_time if horizon is None else number("horizon", horizon)
    return harrell(pieces.times, log_risk(people, time))


def _followed(sample: Lifetimes, horizon: float) -> np.ndarray:
    """Which rows were under observation before the horizon. Their state there must be clear."""
    if not sample.entry.min() < horizon <= sample.last_seen.max():
        raise ValueError(
            f"horizon={horizon:g} is outside the follow-up, which runs from "
            f"{sample.entry.min():g} to {sample.last_seen.max():g}. Choose a time within it."
        )
    astride = sample.bracketed & (sample.lower < horizon) & (sample.upper > horizon)
    if astride.any():
        raise ValueError(
            f"horizon={horizon:g} falls inside the interval of {astride.sum():,} rows, whose state "
            "is then unknown. Choose a time at which all were inspected (these rows' intervals end "
            f"at {listing(np.unique(sample.upper[astride]).tolist(), 4)}), or use plot_predictive."
        )
    return (sample.entry < horizon) & (sample.last_seen > sample.entry) & (sample.weights > 0)


def _outcomes(sample: Lifetimes, horizon: float) -> tuple[np.ndarray, np.ndarray]:
    """Whose outcome came by the horizon, and the inverse of each one's chance of being seen."""
    failed, lost = sample.upper <= horizon, censoring(sample)
    seen = lost.at(np.minimum(sample.upper, horizon), "left")
    known = (failed | (sample.lower >= horizon)) & (seen > 0)
    return failed, np.divide(lost.at(sample.entry), seen, out=np.zeros(len(seen)), where=known)


def brier_score(
    fit: Fit,
    horizon: ArrayLike,
    new: Any = None,
    *,
    state: Any = None,
    frailty: Frailty = None,
    life_table: Any = None,
    draws: int | None = None,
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
        By horizon: ``brier``; ``null``, the score of giving everyone the observed risk; and
        ``skill``, which is ``1 - brier / null``.

    Examples
    --------
    >>> fit = lt.fit(lt.paper.model("ltw"), random_seed=1)
    >>> bool(lt.brier_score(fit, 90).loc[90, "skill"] > 0.2)
    True
    """
    at, scores = np.atleast_1d(numbers("horizon", horizon)), []
    options = {"frailty": frailty, "life_table": life_table, "draws": draws}
    sample, wanted, risks = forecasts(fit, new, state, at, **options)
    for time, risk in zip(at, risks.T, strict=True):
        rows = _followed(sample, time)
        failed, inverse = _outcomes(sample.take(rows), time)
        failed &= wanted[rows]
        weights = inverse * sample.weights[rows]
        observed = np.average(failed, weights=weights)
        brier = np.average((failed - risk[rows]) ** 2, weights=weights)
        scores.append([brier, observed * (1 - observed)])
    table = pd.DataFrame(scores, pd.Index(at, name="horizon"), ["brier", "null"])
    return table.assign(skill=1 - table["brier"] / table["null"])


def calibration(
    fit: Fit,
    horizon: float,
    new: Any = None,
    *,
    state: Any = None,
    bins: int = 5,
    prob: float = 0.95,
    frailty: Frailty = None,
    life_table: Any = None,
    draws: int | None = None,
) -> pd.DataFrame:
    """The predicted and observed shares that failed by a horizon, in bins of predicted risk.

    The observed share allows for censoring within its bin, and without delayed entry is one minus
    Kaplan-Meier, or Aalen-Johansen. Its interval is Wilson's, at the effective number of known
    outcomes. Rows of equal risk share a bin, so there may be fewer than ``bins``. The other
    arguments are those of `brier_score`.

    Returns
    -------
    DataFrame
        For each bin, its ``size``, ``predicted``, ``observed``, ``lower`` and ``upper``.

    Examples
    --------
    >>> lt.calibration(lt.fit(lt.paper.model("ltw"), random_seed=1), 90, bins=3).shape
    (3, 5)
    """
    from scipy.special import ndtri

    if bins < 1 or not 0 < prob < 1:
        raise ValueError(
            f"bins must be at least 1 and prob between 0 and 1, not {bins} and {prob}."
        )
    time = number("horizon", horizon)
    options = {"frailty": frailty, "life_table": life_table, "draws": draws}
    sample, wanted, risks = forecasts(fit, new, state, np.array([time]), **options)
    rows = _followed(sample, time)
    risk, wanted = risks[rows, 0], wanted[rows]
    sample, rank = sample.take(rows), np.unique(risk, return_inverse=True)[1]
    mass = np.bincount(rank, sample.weights)
    place = ((np.cumsum(mass) - mass / 2) / mass.sum() * bins).astype(int)[rank]
    found, z = [], ndtri((1 + prob) / 2)
    for each in np.unique(place):
        part = sample.take(place == each)
        failed, inverse = _outcomes(part, time)
        failed &= wanted[place == each]
        # A bin whose last member is censored before the horizon has survivors that no row shows.
        total = max(part.weights @ inverse, 0 if part.entry.any() else part.weights.sum())
        with np.errstate(all="ignore"):
            p = part.weights @ (inverse * failed) / total
            n = (part.weights @ inverse) ** 2 / (part.weights @ inverse**2)
            half = z * np.sqrt(n * p * (1 - p) + z**2 / 4)
        ends = (n * p + z**2 / 2 + np.array([-half, half])) / (n + z**2)
        predicted = np.average(risk[place == each], weights=part.weights)
        found.append([part.weights.sum(), predicted, p, *ends])
    return pd.DataFrame(found, columns=["size", "predicted", "observed", "lower", "upper"])
