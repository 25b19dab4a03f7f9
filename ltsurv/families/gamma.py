"""The gamma family, and the generalised gamma in Prentice's (1974) form."""

from typing import Any

import numpy as np
import pytensor.tensor as pt

from .family import Family, Shape
from .special import HALF_LOG_2PI, exprel2, normal_log_sf, polynomial
from .standard import standardised

_NEAR_NORMAL = 0.005


def _tail(a: Any, log_x: Any, upper: Any) -> Any:
    from .incomplete_gamma import gamma_log_tail

    return gamma_log_tail(a, log_x, upper)


def _gamma_log_pdf(t: Any, eta: Any, k: Any) -> Any:
    log_x = pt.log(t) - eta
    return k * log_x - pt.exp(log_x) - pt.log(t) - pt.gammaln(k)


def _far_hazard(a: Any, log_x: Any, log_pace: Any, usual: Any) -> Any:
    """The log hazard, where the density and survival are too small for their logs to be subtracted.

    ``log_x`` is the log of a Gamma(a) variable, and ``log_pace`` the log of its slope in time.
    """
    edge = pt.log(1e7 + 1e3 * a)
    far = pt.maximum(log_x, edge)
    return pt.switch(log_x > edge, log_pace + far + pt.log1p((1 - a) * pt.exp(-far)), usual)


def _gamma_log_hazard(t: Any, eta: Any, k: Any) -> Any:
    log_x = pt.log(t) - eta
    return _far_hazard(k, log_x, -pt.log(t), _gamma_log_pdf(t, eta, k) - _tail(k, log_x, np.True_))


GAMMA = Family(
    "gamma",
    shapes=[Shape("k")],
    log_sf=lambda t, eta, k: _tail(k, pt.log(t) - eta, np.True_),
    log_cdf=lambda t, eta, k: _tail(k, pt.log(t) - eta, np.False_),
    log_pdf=_gamma_log_pdf,
    log_hazard=_gamma_log_hazard,
)


def _stirling_error(q: Any) -> Any:
    """log Gamma(a) less Stirling's approximation, at a = 1 / q^2."""
    small = abs(q) < 0.25
    a = 1 / pt.sqr(pt.switch(small, 1.0, q))
    series = pt.sqr(q) * polynomial(pt.sqr(pt.sqr(q)), [1 / 12, -1 / 360, 1 / 1260, -1 / 1680])
    return pt.switch(small, series, pt.gammaln(a) - (a - 0.5) * pt.log(a) + a - HALF_LOG_2PI)


def _generalised_log_pdf(t: Any, eta: Any, sigma: Any, q: Any) -> Any:
    # The usual form subtracts terms of order 1 / q^2. Here they have cancelled already.
    w = standardised(t, eta, sigma)
    constant = pt.log(sigma) + HALF_LOG_2PI + _stirling_error(q)
    return -0.5 * pt.sqr(w) * exprel2(q * w) - pt.log(t) - constant


def _generalised_tail(w: Any, q: Any) -> Any:
    """log P(W > w), where exp(q W) / q^2 is Gamma(1 / q^2)."""
    near = abs(q) < _NEAR_NORMAL
    far_q = pt.switch(near, 1.0, q)
    exact = _tail(1 / pt.sqr(far_q), far_q * w - pt.log(pt.sqr(far_q)), far_q > 0)
    # Near the log-normal the series is too long. The modified signed root (Barndorff-Nielsen's r*)
    # is a normal deviate up to an error of about q^3 / 100.
    near_q = pt.switch(near, q, 0.0)
    x = pt.clip(near_q * w, -50, 50)
    stretch = pt.sqrt(exprel2(x))
    root = w * stretch + near_q * polynomial(x, [1 / 3, 1 / 36, 1 / 1620]) / stretch
    return pt.switch(near, normal_log_sf(root), exact)


def _generalised_log_hazard(t: Any, eta: Any, sigma: Any, q: Any) -> Any:
    w, light = standardised(t, eta, sigma), q >= _NEAR_NORMAL
    usual = _generalised_log_pdf(t, eta, sigma, q) - _generalised_tail(w, q)
    q = pt.switch(light, q, 1.0)
    log_x = pt.switch(light, q * w - 2 * pt.log(q), 0.0)
    return _far_hazard(1 / pt.sqr(q), log_x, pt.log(q / sigma) - pt.log(t), usual)


GENGAMMA = Family(
    "gengamma",
    shapes=[Shape("sigma"), Shape("Q", "real", sd=1.0)],
    log_sf=lambda t, eta, sigma, q: _generalised_tail(standardised(t, eta, sigma), q),
    log_cdf=lambda t, eta, sigma, q: _generalised_tail(-standardised(t, eta, sigma), -q),
    log_pdf=_generalised_log_pdf,
    log_hazard=_generalised_log_hazard,
)
