"""Families as ``pm.CustomDist``s."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_icdf_value, check_parameters
from pymc.distributions.shape_utils import rv_size_is_none
from pytensor.tensor import TensorVariable

from .families import Family, lookup
from .workflow.inputs import ReusableDist


def _is_exp(x: TensorVariable) -> bool:
    return x.owner is not None and x.owner.op == pt.exp


@lru_cache(maxsize=64)
def dist_of(family: Family) -> ReusableDist:
    """A family's distribution, with the parameters ``exp(eta)`` and then its shapes."""

    def checked(function: Callable[..., Any], x: Any, scale: Any, *shapes: Any) -> Any:
        # A regression passes exp(eta), which needs neither a logarithm nor a check.
        eta = scale.owner.inputs[0] if _is_exp(scale) else pt.log(scale.astype("float64"))
        shapes = tuple(shape.astype("float64") for shape in shapes)
        bounded = [v for v, s in zip(shapes, family.shapes, strict=True) if s.support == "positive"]
        conditions = [v > 0 for v in (scale, *bounded) if not _is_exp(v)]
        result = function(pt.as_tensor(x).astype("float64"), eta, *shapes)
        message = "scale > 0, k > 0"
        return check_parameters(result, *conditions, msg=message) if conditions else result

    def on_the_line(function: Callable[..., Any], at_zero: float, at_infinity: float) -> Any:
        def guarded(t: Any, *parameters: Any) -> Any:
            outside = (t <= 0) | pt.isinf(t)
            inside = function(pt.switch(outside, 1.0, t), *parameters)
            return pt.switch(outside, pt.switch(t <= 0, at_zero, at_infinity), inside)

        return lambda *arguments: checked(guarded, *arguments)

    def inverse(q: Any, *parameters: Any) -> Any:
        assert family.inverse is not None
        return family.inverse(pt.log1p(-q), *parameters)

    def icdf(q: Any, *parameters: Any) -> Any:
        return check_icdf_value(checked(inverse, q, *parameters), q)

    def draw(*parameters: Any, size: Any) -> Any:
        size = pt.broadcast_arrays(*parameters)[0].shape if rv_size_is_none(size) else size
        return checked(inverse, pm.Uniform.dist(size=size), *parameters)

    closed = family.inverse is not None
    return ReusableDist(
        family.name.upper(),
        on_the_line(family.log_pdf, -np.inf, -np.inf),
        draw if closed else None,
        logcdf=on_the_line(family.log_cdf, -np.inf, 0.0),
        logccdf=on_the_line(family.log_sf, 0.0, -np.inf),
        icdf=icdf if closed else None,
        start=(lambda *parameters: checked(inverse, 0.5, *parameters)) if closed else None,
        positive=True,
    )


class LTE:
    r"""The logarithm-transformed exponential distribution, a ``pm.CustomDist``.

    .. math:: S(t) = \frac{\log(1 + e^{-t / \text{scale}})}{\log 2}, \quad t > 0

    It has ``pm.logp``, ``pm.logcdf``, ``pm.logccdf`` (the log survival), ``pm.icdf`` and draws. It
    can be observed or latent, and go inside ``pm.Censored`` and ``pm.Truncated``.

    Parameters
    ----------
    name : str
    scale : tensor_like of float
    **options
        ``observed``, ``dims``, ``shape`` and the others that any PyMC distribution takes.

    Examples
    --------
    >>> import pymc as pm
    >>> round(float(pm.logp(lt.LTE.dist(scale=1), 1.0).eval()), 6)
    -0.946749
    """

    def __new__(cls, name: str, scale: Any = 1.0, **options: Any) -> Any:
        return dist_of(lookup("lte")).variable(name, scale, **options)

    @classmethod
    def dist(cls, scale: Any = 1.0, **options: Any) -> TensorVariable:
        """The distribution outside a model."""
        return dist_of(lookup("lte")).dist(scale, **options)


class LTW:
    r"""The logarithm-transformed Weibull distribution, a ``pm.CustomDist``.

    .. math:: S(t) = \frac{\log(1 + e^{-(t / \text{scale})^k})}{\log 2}, \quad t > 0

    It does all that `LTE` does, which is the case ``k = 1``.

    Parameters
    ----------
    name : str
    k, scale : tensor_like of float
    **options
        ``observed``, ``dims``, ``shape`` and the others that any PyMC distribution takes.

    Examples
    --------
    >>> import pymc as pm
    >>> with pm.Model():
    ...     k = pm.LogNormal("k")
    ...     t = lt.LTW("t", k=k, scale=10, observed=[3.0, 8.0, 12.0])
    """

    def __new__(cls, name: str, k: Any, scale: Any = 1.0, **options: Any) -> Any:
        return dist_of(lookup("ltw")).variable(name, scale, k, **options)

    @classmethod
    def dist(cls, k: Any, scale: Any = 1.0, **options: Any) -> TensorVariable:
        """The distribution outside a model."""
        return dist_of(lookup("ltw")).dist(scale, k, **options)
