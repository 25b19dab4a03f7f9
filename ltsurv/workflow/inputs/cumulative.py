"""The distribution function of each proper prior. Importing ``scipy.stats`` would outlast a fit."""

from collections.abc import Callable

import numpy as np
from scipy import special


def _truncated_normal(
    x: np.ndarray, mu: float, sigma: float, lower: float = -np.inf, upper: float = np.inf
) -> np.ndarray:
    # From the side on which the probabilities are small, and so not rounded to 1.
    sign = np.where(lower > mu, -1, 1)
    at, start, end = (special.ndtr(sign * (v - mu) / sigma) for v in (x, lower, upper))
    return (at - start) / (end - start)


CDFS: dict[str, Callable[..., np.ndarray]] = {
    "Normal": lambda x, mu, sigma: special.ndtr((x - mu) / sigma),
    "StudentT": lambda x, nu, mu, sigma: special.stdtr(nu, (x - mu) / sigma),
    "Cauchy": lambda x, alpha, beta: np.arctan2(beta, alpha - x) / np.pi,
    "Laplace": lambda x, mu, b: (1 - np.sign(x - mu) * np.expm1(-abs(x - mu) / b)) / 2,
    "Logistic": lambda x, mu, s: special.expit((x - mu) / s),
    "HalfNormal": lambda x, sigma: special.erf(x / sigma / np.sqrt(2)),
    "HalfStudentT": lambda x, nu, sigma: 2 * special.stdtr(nu, x / sigma) - 1,
    "HalfCauchy": lambda x, beta: 2 * np.arctan(x / beta) / np.pi,
    "LogNormal": lambda x, mu, sigma: special.ndtr((np.log(x) - mu) / sigma),
    "LogStudentT": lambda x, nu, mu, sigma: special.stdtr(nu, (np.log(x) - mu) / sigma),
    "Exponential": lambda x, lam: -np.expm1(-lam * x),
    "Gamma": lambda x, alpha, beta: special.gammainc(alpha, beta * x),
    "InverseGamma": lambda x, alpha, beta: special.gammaincc(alpha, beta / x),
    "Weibull": lambda x, alpha, beta: -np.expm1(-((x / beta) ** alpha)),
    "Uniform": lambda x, lower, upper: (x - lower) / (upper - lower),
    "Beta": lambda x, alpha, beta: special.betainc(alpha, beta, x),
    "LKJ": lambda x, eta: special.betainc(eta, eta, (x + 1) / 2),
    "TruncatedNormal": _truncated_normal,
}
