"""Pareto-smoothed importance sampling (Vehtari et al., 2024) for many rows at once.

ArviZ's version takes the rows one at a time, which on large data takes ten times as long as the
fit. The tests hold this one to ArviZ's results.
"""

import numpy as np


def log_sum_exp(values: np.ndarray, axis: int = -1) -> np.ndarray:
    """``scipy.special.logsumexp``, in a quarter of its passes over the array."""
    top = values.max(axis=axis, keepdims=True)
    top = np.where(np.isfinite(top), top, 0)
    with np.errstate(all="ignore"):
        shifted = values - top
        return np.log(np.exp(shifted, out=shifted).sum(axis=axis)) + top.squeeze(axis)


def log_mean_exp(values: np.ndarray, axis: int = -1) -> np.ndarray:
    """The logarithm of the mean of the exponentials."""
    return log_sum_exp(values, axis) - np.log(values.shape[axis])


def _fit_pareto(excess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The shape and scale of each sorted row, by Zhang and Stephens' (2009) posterior mean."""
    count = excess.shape[1]
    points = 30 + int(count**0.5)
    quartile = excess[:, [int(count / 4 - 0.5)]]
    middles = np.arange(points, dtype=excess.dtype) + 0.5
    grid = 1 / excess[:, -1:] + (1 - np.sqrt(points / middles)) / (3 * quartile)
    by_rank = np.ascontiguousarray(excess.T)  # NumPy is fastest along the longer axis.
    shapes = np.stack([np.log1p(-theta * by_rank).mean(axis=0) for theta in grid.T], axis=1)
    profile = count * (np.log(-grid / shapes) - shapes - 1)
    theta = (grid * np.exp(profile - log_sum_exp(profile)[:, None])).sum(axis=1)
    shape = np.log1p(-theta[:, None] * excess).mean(axis=1)
    return (count * shape + 5) / (count + 10), -shape / theta


def _smooth_tail(log_ratios: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Sort each row, scaled to a largest ratio of 1. Return body, tail, smoothed tail and k."""
    draws = log_ratios.shape[1]
    count = max(1, int(3 * draws**0.5 if draws > 225 else draws / 5))
    ratios = np.exp(log_ratios - log_ratios.max(axis=1, keepdims=True))
    ratios.partition(draws - count - 1, axis=1)
    body, tail = ratios[:, :-count], np.sort(ratios[:, -count:], axis=1)
    cutoff = body[:, -1:]
    k, scale = _fit_pareto(tail - cutoff)
    exceedance = -np.log1p(-(np.arange(count, dtype=tail.dtype) + 0.5) / count)
    smooth = np.minimum(cutoff + (scale / k)[:, None] * np.expm1(k[:, None] * exceedance), 1)
    # No tail can be fitted to ratios that are constant, or that a few draws wholly dominate.
    failed = ~np.isfinite(smooth).all(axis=1)
    k[failed] = np.where(cutoff[failed, 0] > 0.1, 0, np.inf)
    return body, tail, np.where(failed[:, None], tail, smooth), k


def pareto_k(log_ratios: np.ndarray) -> float:
    """The tail shape of importance ratios. Their variance is finite below 0.5."""
    with np.errstate(all="ignore"):
        return float(_smooth_tail(log_ratios.reshape(1, -1))[3][0])


def leave_one_out(log_likelihood: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's leave-one-out log predictive density and Pareto k, from (rows, draws)."""
    with np.errstate(all="ignore"):
        body, tail, smooth, k = _smooth_tail(-log_likelihood)
        # A ratio times the likelihood is constant, except where smoothing has changed the ratio.
        numerator = body.shape[1] + np.where(tail > 0, smooth / tail, 1).sum(axis=1)
        denominator = body.sum(axis=1) + smooth.sum(axis=1)
        return log_likelihood.min(axis=1) + np.log(numerator / denominator), k
