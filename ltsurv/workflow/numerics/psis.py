"""Pareto-smoothed importance sampling (Vehtari et al., 2024) for many rows at once.

ArviZ's version takes the rows one at a time, which on large data takes ten times as long as the
fit. The tests hold this one to ArviZ's results.
"""

import numpy as np

_FACTORS = 8  # multiplied before each logarithm; only a tail that spans 1e37 overflows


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


def good_k(draws: int) -> float:
    """The largest Pareto k at which this many draws give a reliable estimate."""
    return min(1 - 1 / float(np.log10(max(draws, 2))), 0.7)


def _mean_logs(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    """The mean of ``log(a + c * b)`` down each column, for each ``c``, with nothing negative.

    A product of several factors is a polynomial in c whose terms cannot cancel. One matrix product
    evaluates it at every c, which saves most of the logarithms.
    """
    count, columns = a.shape
    padding = ((0, -count % _FACTORS), (0, 0))
    a = np.pad(a, padding, constant_values=1).reshape(_FACTORS, -1)
    b = np.pad(b, padding).reshape(_FACTORS, -1)
    coefficients = np.zeros((_FACTORS + 1, a.shape[1]))
    coefficients[:2] = a[0], b[0]
    for i in range(1, _FACTORS):
        raised = coefficients[: i + 1] * b[i]
        coefficients[: i + 1] *= a[i]
        coefficients[1 : i + 2] += raised
    products = np.vander(c, _FACTORS + 1, increasing=True) @ coefficients
    return np.log(products, out=products).reshape(len(c), -1, columns).sum(axis=1) / count


def _fit_pareto(excess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The shape and scale of each sorted row, by Zhang and Stephens' (2009) posterior mean."""
    by_rank = np.ascontiguousarray(excess.T)  # NumPy is fastest along the longer axis.
    count = len(by_rank)
    points = 30 + int(count**0.5)
    largest, spread = by_rank[-1], 3 * by_rank[int(count / 4 - 0.5)]
    steps = np.sqrt(points / (np.arange(points) + 0.5)) - 1
    grid = 1 / largest - steps[:, None] / spread
    shapes = _mean_logs(1 - by_rank / largest, by_rank / spread, steps)  # of 1 - grid * excess
    profile = count * (np.log(-grid / shapes) - shapes - 1)
    # Where a point of the grid is within rounding of zero, its shape may have the wrong sign.
    profile = np.where(np.abs(shapes) < 1e-9, -count * (np.log(by_rank.mean(axis=0)) + 1), profile)
    weights = np.exp(profile - profile.max(axis=0))
    theta = (grid * weights).sum(axis=0) / weights.sum(axis=0)
    shape = np.log1p(-theta * by_rank).mean(axis=0)
    return (count * shape + 5) / (count + 10), -shape / theta


def _smooth_tail(ratios: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Split each row, whose largest ratio is 1, in place. Return body, tail, smoothed tail, k."""
    draws = ratios.shape[1]
    count = max(1, int(3 * draws**0.5 if draws > 225 else draws / 5))
    ratios.partition(draws - count - 1, axis=1)
    body, tail = ratios[:, :-count], np.sort(ratios[:, -count:], axis=1)
    cutoff = body[:, -1:]
    k, scale = _fit_pareto(tail - cutoff)
    exceedance = -np.log1p(-(np.arange(count) + 0.5) / count)
    smooth = np.minimum(cutoff + (scale / k)[:, None] * np.expm1(k[:, None] * exceedance), 1)
    # No tail can be fitted to ratios that are constant, or that a few draws wholly dominate.
    failed = ~np.isfinite(smooth).all(axis=1)
    k[failed] = np.where(cutoff[failed, 0] > 0.1, 0, np.inf)
    smooth[failed] = tail[failed]
    return body, tail, smooth, k


def pareto_k(log_ratios: np.ndarray) -> float:
    """The tail shape of importance ratios. Their variance is finite below 0.5."""
    with np.errstate(all="ignore"):
        return float(_smooth_tail(np.exp(log_ratios - log_ratios.max()).reshape(1, -1))[3][0])


def within_and_held_out(log_likelihood: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's log mean likelihood, leave-one-out score and Pareto k, from (rows, draws)."""
    with np.errstate(all="ignore"):
        least = log_likelihood.min(axis=1)
        ratios = np.subtract(least[:, None], log_likelihood, order="C")
        body, tail, smooth, k = _smooth_tail(np.exp(ratios, out=ratios))
        # A ratio times the likelihood is constant, except where smoothing has changed the ratio.
        numerator = body.shape[1] + np.where(tail > 0, smooth / tail, 1).sum(axis=1)
        held_out = least + np.log(numerator / (body.sum(axis=1) + smooth.sum(axis=1)))
        within = least + np.log(np.divide(1, ratios, out=ratios).mean(axis=1))
        overflowed = ~np.isfinite(within)
        within[overflowed] = log_mean_exp(log_likelihood[overflowed])
        return within, held_out, k
