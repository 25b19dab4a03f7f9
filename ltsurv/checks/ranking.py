"""How well a fit's risks put people in order."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from ..censoring import Lifetimes
from ..workflow.errors import DataError


class Estimate(float):
    """A number with its standard error, ``se``, and its interval, ``lower`` to ``upper``."""

    se: float
    lower: float
    upper: float

    def __new__(cls, value: float, se: float, lower: float, upper: float) -> Self:
        self = super().__new__(cls, value)
        self.se, self.lower, self.upper = float(se), float(lower), float(upper)
        return self

    def __getnewargs__(self) -> Any:
        return float(self), self.se, self.lower, self.upper

    def __repr__(self) -> str:
        return f"{self:.3f} ({self.lower:.3f} to {self.upper:.3f})"


def normal_reach(prob: float) -> float:
    """The standard errors on each side of an interval."""
    from scipy.special import ndtri

    if not 0 < prob < 1:
        raise ValueError(f"prob must be between 0 and 1, such as 0.95, not {prob}.")
    return float(ndtri((1 + prob) / 2))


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


def _beyond(
    key: np.ndarray, ranks: np.ndarray, weights: np.ndarray, limit: np.ndarray, asked: np.ndarray
) -> np.ndarray:
    """Among items whose key reaches each limit: the weight ranked lower (ties half), and all."""
    order = np.argsort(-key)
    count = np.searchsorted(-key[order], -limit, "right")
    below, equal = _below_and_equal(ranks[order], weights[order], count, asked)
    return np.array([below + equal / 2, np.r_[0, np.cumsum(weights[order])][count]])


def _pairs(sample: Lifetimes, risk: np.ndarray) -> np.ndarray:
    """For each row, the weight of those with whom its order is right, and with whom it is known."""
    ranks, failed = np.unique(risk, return_inverse=True)[1], sample.failed
    events, found = sample.weights * failed, np.zeros((2, len(risk)))
    # Two events at one time have no order, and one censored at that time has outlived them.
    outlived = np.where(sample.lower == sample.upper, np.nextafter(sample.lower, 0), sample.lower)
    for sign, key in [(1, outlived), (-1, sample.entry)][: 1 + sample.entry.any()]:
        found += sign * failed * _beyond(key, ranks, sample.weights, sample.upper, ranks)
        turned = ranks.max() - ranks
        found += sign * _beyond(-sample.upper, turned, events, -key, turned)
    return found


def harrell(
    parts: Iterable[tuple[Lifetimes, np.ndarray, np.ndarray, np.ndarray]], prob: float
) -> Estimate:
    """The share of ordered pairs in which the higher risk failed first.

    Pairs are made within each part: some rows, their risks, their people, and how many
    observations each stands for. The error is the infinitesimal jackknife's.
    """
    people = []
    for sample, risk, person, count in parts:
        _, first, person = np.unique(person, return_index=True, return_inverse=True)
        own = (np.bincount(person, row) for row in _pairs(sample, risk) * sample.weights)
        people.append(np.array([*own, count[first]]))
    good, every, times = np.hstack(people)
    if not every.sum() > 0:
        raise DataError(
            "No two people have a known order of failure, so they cannot be ranked. With few "
            "people, pass fewer folds=."
        )
    share, reach = good.sum() / every.sum(), normal_reach(prob)
    se = 2 * np.sqrt(((good - share * every) ** 2 / np.maximum(times, 1e-300)).sum()) / every.sum()
    return Estimate(share, se, max(share - reach * se, 0), min(share + reach * se, 1))
