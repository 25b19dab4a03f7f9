"""Counts and ordered categories, parameterised on the scale of a linear predictor.

Each log density keeps the terms that hold only data apart, so that they are computed once.
"""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable as Tensor

from ltsurv.workflow.inputs import ReusableDist, shared

from .recipe import Outcome, Sampler

_LARGEST_MEAN = 1e18  # that NumPy's Poisson generator accepts
_FAR = 1e4  # log odds that stand for infinity, and leave every gradient finite


def _binomial_logp(value: Tensor, size: Tensor, logit: Tensor) -> Tensor:
    ways = pt.gammaln(size + 1) - pt.gammaln(value + 1) - pt.gammaln(size - value + 1)
    return ways + value * logit - size * pt.softplus(logit)


def _poisson_logp(value: Tensor, log_mean: Tensor) -> Tensor:
    return value * log_mean - pt.exp(log_mean) - pt.gammaln(value + 1)


def _negative_binomial_logp(value: Tensor, log_mean: Tensor, kappa: Tensor) -> Tensor:
    # Counts take few values, so the costly gamma function is evaluated once for each.
    levels = pt.unique(value)
    ways = pt.gammaln(levels + kappa) - pt.gammaln(kappa) - pt.gammaln(levels + 1)
    logit = log_mean - pt.log(kappa)
    # Overflow needs a mean of 1e308, and this form is twice as fast as softplus.
    normaliser = pt.log1p(pt.exp(logit))
    return ways[pt.searchsorted(levels, value)] + value * logit - (value + kappa) * normaliser


def _ordinal_logp(value: Tensor, logit: Tensor, edges: Tensor, scores: Tensor) -> Tensor:
    # A difference of two logistic functions is a product of three terms, none of which cancels.
    lower, upper, at = edges[:-1], edges[1:], pt.searchsorted(scores, value)
    width = pt.log1mexp(lower - upper)
    return width[at] - pt.softplus(lower[at] - logit) - pt.softplus(logit - upper[at])


def _ordinal_variable(logit: Tensor, edges: Tensor, scores: Tensor, size: Tensor) -> Tensor:
    latent = pm.Logistic.dist(logit, 1, size=size)
    return scores[(latent[..., None] > edges[1:-1]).sum(axis=-1)]


_ORDINAL = ReusableDist("Ordinal", _ordinal_logp, _ordinal_variable, signature="(),(k),(m)->()")
_BINOMIAL = ReusableDist(
    "BinomialLogit",
    _binomial_logp,
    lambda n, logit, size: pm.Binomial.dist(n, logit_p=logit, size=size),
)
_POISSON = ReusableDist(
    "PoissonLog", _poisson_logp, lambda log_mean, size: pm.Poisson.dist(pt.exp(log_mean), size=size)
)
_NEGATIVE_BINOMIAL = ReusableDist(
    "NegativeBinomialLog",
    _negative_binomial_logp,
    lambda log_mean, kappa, size: pm.NegativeBinomial.dist(pt.exp(log_mean), kappa, size=size),
)


def _draw_binomial(rng: np.random.Generator, size: np.ndarray, risk: np.ndarray) -> np.ndarray:
    return rng.binomial(size.astype(np.int64), risk)


def _draw_poisson(rng: np.random.Generator, mean: np.ndarray) -> np.ndarray:
    # A wide prior reaches means at which the noise is a billionth of the count.
    huge = mean > _LARGEST_MEAN
    return np.where(huge, mean, rng.poisson(np.where(huge, 0, mean)))


def _draw_negative_binomial(
    rng: np.random.Generator, mean: np.ndarray, kappa: np.ndarray
) -> np.ndarray:
    return _draw_poisson(rng, rng.gamma(kappa, mean / kappa))


def binomial(name: str, size: Tensor, logit: Tensor) -> Outcome:
    """Events among ``size`` patients, given the log odds."""
    risk = pt.sigmoid(logit)
    return Outcome(name, _BINOMIAL(size, logit), size * risk, Sampler(_draw_binomial, [size, risk]))


def poisson(name: str, log_mean: Tensor) -> Outcome:
    """A count whose variance is its mean."""
    mean = pt.exp(log_mean)
    return Outcome(name, _POISSON(log_mean), mean, Sampler(_draw_poisson, [mean]))


def negative_binomial(name: str, log_mean: Tensor, kappa: Tensor) -> Outcome:
    """A count whose variance is ``mean + mean**2 / kappa``."""
    mean = pt.exp(log_mean)
    sampler = Sampler(_draw_negative_binomial, [mean, kappa])
    return Outcome(name, _NEGATIVE_BINOMIAL(log_mean, kappa), mean, sampler)


def ordinal(
    name: str, logit: Tensor, gaps: Tensor, sums: np.ndarray, scores: np.ndarray
) -> Outcome:
    """One of some ``scores``. Its log odds of passing the cutpoints are logit - sums @ gaps."""
    ends = np.r_[-_FAR, np.zeros(len(sums)), _FAR]
    edges = shared(np.pad(sums, ((1, 1), (0, 0)))) @ gaps + shared(ends)
    above = [pt.sigmoid(logit - edges[k]) for k in range(1, len(scores))]
    mean = pt.add(scores[0], *map(pt.mul, np.diff(scores), above))

    def draw(rng: np.random.Generator, *above: np.ndarray) -> np.ndarray:
        chance = rng.random(above[0].shape)
        return scores[sum(chance < each for each in above)]

    return Outcome(
        name, _ORDINAL(logit, edges, pytensor.shared(scores)), mean, Sampler(draw, above)
    )
