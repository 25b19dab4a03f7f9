"""The logarithm of either tail of the gamma distribution, with its gradient.

SciPy's functions underflow in the far tails and have no derivative in the shape. With
``front = x^a exp(-x) / Gamma(a)``, the smaller tail is ``front`` times a series or a continued
fraction of moderate size. One Numba function sums that factor, and its derivatives come from the
same function at a complex argument.
"""

from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

import numba
import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.tensor.elemwise import Elemwise

from ..workflow.imports import numba_can_cache
from ..workflow.numba_backend import register_funcify_and_cache_key

_TINY_STEP = 1e-30
_MOST_TERMS = 20_000
_compiled = numba.njit(cache=numba_can_cache(), error_model="numpy")


@_compiled
def _factor(a: Any, x: Any) -> Any:
    """P / front for x < a + 1 (Abramowitz and Stegun 6.5.29), and else Q / front (6.5.31)."""
    if x.real < a.real + 1:
        term = total = 1 / a
        for n in range(1, _MOST_TERMS):
            term *= x / (a + n)
            total += term
            if not term.real > 1e-16 * total.real:
                break
        return total
    # The fraction as a sum of differences between convergents (Steed), with one division a term.
    b = x + 1 - a
    d = term = total = 1 / b
    for n in range(1, _MOST_TERMS):
        b += 2
        ratio = n * (n - a) * d
        d = 1 / (b - ratio)
        term *= ratio * d
        total += term
        settled = not abs(term.real) > 1e-16 * total.real
        if settled and not abs(term.imag) > 1e-16 * abs(total.imag):
            break
    return total


@_compiled
def _value(a: float, x: float) -> float:
    return _factor(a, x)


@_compiled
def _by_shape(a: float, x: float) -> float:
    return _factor(complex(a, _TINY_STEP), complex(x, 0)).imag / _TINY_STEP


@_compiled
def _by_argument(a: float, x: float) -> float:
    return _factor(complex(a, 0), complex(x, _TINY_STEP)).imag / _TINY_STEP


_KERNELS = {"value": _value, "shape": _by_shape, "argument": _by_argument}


@cache
def _ufunc(part: str) -> Any:
    return numba.vectorize(["f8(f8, f8)"], cache=numba_can_cache())(_KERNELS[part].py_func).ufunc


class GammaFactor(ps.BinaryScalarOp):
    """The factor, or one of its two derivatives."""

    __props__ = ("part",)

    def __init__(self, part: str) -> None:
        self.part = part
        self.name = f"gamma_factor_{part}"

    def resolve_dtypes(self, input_dtypes: Any) -> tuple[tuple[str, str], tuple[str]]:
        return ("float64", "float64"), ("float64",)

    @property
    def on_arrays(self) -> Any:
        """The ufunc, for `ops`."""
        return _ufunc(self.part)

    def impl(self, a: float, x: float) -> float:
        """The same sums in Python, so that PyTensor's own evaluation compiles nothing."""
        if self.part == "value":
            return _factor.py_func(np.float64(a), np.float64(x))
        steps = 1j * _TINY_STEP * np.array([self.part == "shape", self.part == "argument"])
        return _factor.py_func(a + steps[0], x + steps[1]).imag / _TINY_STEP

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        if self.part != "value":
            raise NotImplementedError("The gamma tails have first derivatives only.")
        return [cotangents[0] * GammaFactor(part)(*inputs) for part in ("shape", "argument")]


@register_funcify_and_cache_key(GammaFactor)
def _funcify(op: GammaFactor, **_: Any) -> Any:
    return _KERNELS[op.part], sha256(Path(__file__).read_bytes() + op.part.encode()).hexdigest()


def gamma_log_tail(a: Any, log_x: Any, upper: Any) -> Any:
    """log P(X > x) where ``upper`` holds and log P(X < x) elsewhere, for X ~ Gamma(a, 1)."""
    x = pt.exp(pt.minimum(log_x, np.log(1e300)))
    smaller = a * log_x - x - pt.gammaln(a) + pt.log(Elemwise(GammaFactor("value"))(a, x))
    return pt.switch(pt.eq(x >= a + 1, upper), smaller, pt.log1p(-pt.exp(smaller)))
