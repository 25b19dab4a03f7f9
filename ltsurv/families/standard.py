"""The families whose survival functions are elementary."""

from typing import Any

import numpy as np
import pytensor.tensor as pt

from .family import Family, Shape
from .special import HALF_LOG_2PI, exprel, normal_log_sf

EXPONENTIAL = Family(
    "exponential",
    log_sf=lambda t, eta: -t * pt.exp(-eta),
    log_hazard=lambda t, eta: pt.zeros_like(t) - eta,
    log_pdf=lambda t, eta: -t * pt.exp(-eta) - eta,
    inverse=lambda log_sf, eta: -log_sf * pt.exp(eta),
    accumulates=False,  # With no memory, ageing makes no difference.
)


def _power(t: Any, eta: Any, k: Any) -> Any:
    """log (t / scale)^k."""
    return k * (pt.log(t) - eta)


def _power_rate(t: Any, eta: Any, k: Any) -> Any:
    """The log derivative of (t / scale)^k."""
    return _power(t, eta, k) - pt.log(t) + pt.log(k)


# Its hazards are proportional too, and the two readings part only where covariates change.
WEIBULL, WEIBULL_AFT = (
    Family(
        name,
        shapes=[Shape("k")],
        log_sf=lambda t, eta, k: -pt.exp(_power(t, eta, k)),
        log_hazard=_power_rate,
        inverse=lambda log_sf, eta, k: pt.exp(eta + pt.log(-log_sf) / k),
        accumulates=accumulates,
    )
    for name, accumulates in (("weibull", False), ("weibull_aft", True))
)

LOGLOGISTIC = Family(
    "loglogistic",
    shapes=[Shape("k")],
    log_sf=lambda t, eta, k: -pt.softplus(_power(t, eta, k)),
    log_cdf=lambda t, eta, k: -pt.softplus(-_power(t, eta, k)),
    log_hazard=lambda t, eta, k: _power_rate(t, eta, k) - pt.softplus(_power(t, eta, k)),
    inverse=lambda log_sf, eta, k: pt.exp(eta + (pt.log1mexp(log_sf) - log_sf) / k),
)


def standardised(t: Any, eta: Any, sigma: Any) -> Any:
    """Log time, less its location and over its scale."""
    return (pt.log(t) - eta) * (1 / sigma)


def _normal_inverse(log_sf: Any) -> Any:
    """From whichever tail is smaller, so that neither is rounded to 1."""
    upper = pt.erfcinv(2 * pt.exp(log_sf))
    return np.sqrt(2) * pt.switch(log_sf < -1, upper, -pt.erfcinv(-2 * pt.expm1(log_sf)))


LOGNORMAL = Family(
    "lognormal",
    shapes=[Shape("sigma")],
    log_sf=lambda t, eta, sigma: normal_log_sf(standardised(t, eta, sigma)),
    log_cdf=lambda t, eta, sigma: normal_log_sf(-standardised(t, eta, sigma)),
    log_pdf=lambda t, eta, sigma: (
        -0.5 * pt.sqr(standardised(t, eta, sigma)) - pt.log(t) - (pt.log(sigma) + HALF_LOG_2PI)
    ),
    inverse=lambda log_sf, eta, sigma: pt.exp(eta + sigma * _normal_inverse(log_sf)),
)


def _gompertz_inverse(log_sf: Any, eta: Any, shape: Any) -> Any:
    exposure = -log_sf * pt.exp(-eta)
    # With a negative shape the cumulative hazard has a ceiling, and log1p(-1) gives infinity.
    return pt.switch(pt.eq(shape, 0), exposure, pt.log1p(pt.maximum(shape * exposure, -1)) / shape)


GOMPERTZ = Family(
    "gompertz",
    shapes=[Shape("shape", "real", sd=2.5, per_time=True)],
    log_sf=lambda t, eta, shape: -t * pt.exp(eta) * exprel(shape * t),
    log_hazard=lambda t, eta, shape: eta + shape * t,
    inverse=_gompertz_inverse,
    ratio="hazard ratio",
)
