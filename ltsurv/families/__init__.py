"""The lifetime distributions. Each one's maths is written here once, on the log scale."""

from ..workflow.errors import check_choice
from .family import Family, Shape
from .gamma import GAMMA, GENGAMMA
from .standard import EXPONENTIAL, GOMPERTZ, LOGLOGISTIC, LOGNORMAL, WEIBULL, WEIBULL_AFT
from .transforms import log_transform

__all__ = ["FAMILIES", "Family", "Shape", "log_transform", "lookup"]

_PARAMETRIC = (
    log_transform(EXPONENTIAL, "lte"),
    log_transform(WEIBULL, "ltw"),
    *(EXPONENTIAL, WEIBULL, LOGNORMAL, LOGLOGISTIC, GAMMA, GOMPERTZ, GENGAMMA),
)
_VARIANTS = (WEIBULL_AFT, *map(log_transform, _PARAMETRIC[2:]))
_BY_NAME = {family.name: family for family in (*_PARAMETRIC, *_VARIANTS)}

FAMILIES = tuple(family.name for family in _PARAMETRIC)
"""The names of the nine parametric families."""
SPLINES = ("spline", "lt_spline")


def lookup(family: str | Family) -> Family:
    """The parametric family of a name."""
    if isinstance(family, Family):
        return family
    if family in SPLINES:
        raise ValueError(
            f'The "{family}" family depends on data. Take it from a fit of regression.'
        )
    check_choice("family", family, [*FAMILIES, *SPLINES, *list(_BY_NAME)[len(FAMILIES) :]])
    return _BY_NAME[family]
