"""Families made from other families."""

from functools import lru_cache
from typing import Any

import numpy as np
import pytensor.tensor as pt

from .family import Family, Shape

_LOG_2 = np.log(2)
_LOG_LOG_2 = np.log(_LOG_2)
_NEGLIGIBLE = -40.0  # the log survival below which log1p(S) is S to the last bit


def _log_log1p(log_s: Any) -> Any:
    """log(log(1 + S) / log 2), accurate relative to its size both as S -> 1 and as S -> 0."""
    s = pt.exp(pt.maximum(log_s, _NEGLIGIBLE))
    # The logarithms cancel as S -> 1, where two terms of the series are good to 1e-11.
    series = log_s * (1 / (2 * _LOG_2) + log_s * ((_LOG_2 - 1) / (8 * _LOG_2**2)))
    return pt.switch(log_s > -2e-5, series, pt.log(pt.log1p(s) / s) + log_s - _LOG_LOG_2)


def log_transform(base: Family, name: str | None = None) -> Family:
    r"""The logarithm transform of a family.

    .. math:: S(t) = \frac{\log(1 + S_0(t))}{\log 2}, \qquad
              f(t) = \frac{f_0(t)}{(1 + S_0(t)) \log 2}

    ``family="lt_lognormal"``, and so on, applies it to a built-in family.

    Examples
    --------
    >>> lt.log_transform(lt.families.lookup("gamma"))
    Family('lt_gamma')
    """

    def log_pdf(*arguments: Any) -> Any:
        return base.log_pdf(*arguments) - pt.log1p(pt.exp(base.log_sf(*arguments))) - _LOG_LOG_2

    def log_hazard(*arguments: Any) -> Any:
        s = pt.exp(pt.maximum(base.log_sf(*arguments), _NEGLIGIBLE))
        return base.log_hazard(*arguments) - pt.log((1 + s) * pt.log1p(s) / s)

    def inverse(log_sf: Any, *parameters: Any) -> Any:
        # S0 = 2^S - 1, solved for whichever of S0 and 1 - S0 is small.
        assert base.inverse is not None
        s = pt.exp(pt.maximum(log_sf, _NEGLIGIBLE))
        early = pt.log1p(2 * pt.expm1(_LOG_2 * pt.expm1(pt.maximum(log_sf, -1))))
        late = log_sf + pt.log(pt.expm1(_LOG_2 * s) / s)
        return base.inverse(pt.switch(log_sf > -1, early, late), *parameters)

    return Family(
        name or f"lt_{base.name}",
        log_sf=lambda *arguments: _log_log1p(base.log_sf(*arguments)),
        log_pdf=log_pdf,
        log_hazard=log_hazard,
        inverse=inverse if base.inverse else None,
        shapes=base.shapes,
        ratio=base.ratio if base.ratio == "time ratio" else "ratio of the baseline's hazards",
        knots=base.knots,
    )


@lru_cache(maxsize=64)
def with_cure(base: Family) -> Family:
    """The mixture S = p + (1 - p) S0. The logit of p is a further, last, shape."""

    def inverse(log_sf: Any, *parameters: Any) -> Any:
        assert base.inverse is not None
        failed = -pt.expm1(log_sf) / pt.sigmoid(-parameters[-1])
        return pt.switch(failed < 1, base.inverse(pt.log1p(-failed), *parameters[:-1]), np.inf)

    def log_sf(*a: Any) -> Any:
        uncured = base.log_sf(*a[:-1])
        early = pt.log1p(pt.sigmoid(-a[-1]) * pt.expm1(pt.maximum(uncured, -1)))
        return pt.switch(uncured > -1, early, pt.softplus(uncured - a[-1]) - pt.softplus(-a[-1]))

    return Family(
        base.name,
        log_sf=log_sf,
        log_pdf=lambda *a: base.log_pdf(*a[:-1]) - pt.softplus(a[-1]),
        log_cdf=lambda *a: base.log_cdf(*a[:-1]) - pt.softplus(a[-1]),
        log_hazard=lambda *a: base.log_hazard(*a[:-1]) - pt.softplus(a[-1] - base.log_sf(*a[:-1])),
        inverse=inverse if base.inverse else None,
        shapes=[*base.shapes, Shape("cure", "real")],
        ratio=base.ratio,
        accumulates=base.accumulates,
        knots=base.knots,
    )
