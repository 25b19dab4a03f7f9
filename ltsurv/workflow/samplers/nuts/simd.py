"""``exp`` and ``log`` without branches or library calls, so that LLVM vectorises loops over rows.

Numba calls the C library once for each element, which is most of the cost of a gradient. These
versions are accurate to a few units in the last place, with the usual infinities and NaNs.
"""

from collections.abc import Sequence
from hashlib import sha256
from math import factorial
from pathlib import Path
from typing import Any

import numba
import numpy as np
import pytensor.scalar as ps
from pytensor.tensor.elemwise import Elemwise

from ...evaluation import graphs, ops
from ...numba_backend import register_funcify_and_cache_key

_LOG_2_HIGH, _LOG_2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_ROUNDER = 1.5 * 2.0**52  # Adding this leaves the nearest integer in a float's last bits.
_ROUNDER_BITS = int(np.float64(_ROUNDER).view(np.int64))
_ROOT_HALF_BITS = int(np.sqrt(0.5).view(np.int64))
_EXPM1_SERIES = tuple(1 / factorial(n) for n in range(13, 1, -1))
_ATANH_SERIES = tuple(2 / n for n in range(21, 1, -2))

# Reassociating sums, as PyTensor allows elsewhere, would undo the range reductions.
_inlined = numba.njit(forceinline=True, error_model="numpy", fastmath={"contract"})


@_inlined
def _horner(x: float, coefficients: tuple[float, ...]) -> float:
    total = 0.0
    for coefficient in coefficients:
        total = total * x + coefficient
    return total


@_inlined
def _exp_parts(x: float) -> tuple[float, float, Any]:
    """exp(x), and p and k such that it is (1 + p) 2^k."""
    x = -746.0 if x < -746.0 else x
    x = 710.0 if x > 710.0 else x
    shifted = x * 1.4426950408889634 + _ROUNDER
    k, rounded = np.float64(shifted).view(np.int64) - _ROUNDER_BITS, shifted - _ROUNDER
    r = (x - rounded * _LOG_2_HIGH) - rounded * _LOG_2_LOW
    p = r + r * r * _horner(r, _EXPM1_SERIES)
    # 2^k in two halves, each of which is an ordinary float even where the result is not.
    first = np.int64(((k >> 1) + 1023) << 52).view(np.float64)
    second = np.int64((k - (k >> 1) + 1023) << 52).view(np.float64)
    return (1 + p) * first * second, p, k


@_inlined
def _exp(x: float) -> float:
    return _exp_parts(x)[0]


@_inlined
def _expm1(x: float) -> float:
    value, p, k = _exp_parts(x)
    return p if k == 0 else value - 1


@_inlined
def _log(x: float) -> float:
    subnormal = x < 1e-300
    bits = np.float64(x * (2.0**60 if subnormal else 1.0)).view(np.int64)
    k = (bits - _ROOT_HALF_BITS) >> 52
    f = np.int64(bits - (k << 52)).view(np.float64) - 1
    power = np.int64(k + _ROUNDER_BITS).view(np.float64) - (_ROUNDER + (60 if subnormal else 0))
    s = f / (2 + f)
    near = f - s * (f - s * s * _horner(s * s, _ATANH_SERIES))
    value = power * _LOG_2_HIGH + (power * _LOG_2_LOW + near)
    value = value if x < np.inf else x
    value = -np.inf if x == 0 else value
    return np.nan if x < 0 else value


@_inlined
def _log1p(x: float) -> float:
    u = 1 + x
    lost = (x - (u - 1)) / u
    return _log(u) + (lost if abs(lost) < 1 else 0.0)


KERNELS = {"exp": _exp, "expm1": _expm1, "log": _log, "log1p": _log1p}


def fingerprint(use: str = "") -> str:
    """A key for cached code that changes whenever these functions do."""
    return sha256(Path(__file__).read_bytes() + use.encode()).hexdigest()


class Vectorised(ps.UnaryScalarOp):
    """One of the four functions. It goes into a graph after the gradient has been taken."""

    __props__ = ("function",)

    def __init__(self, function: str) -> None:
        self.function = function
        self.name = f"simd_{function}"

    def resolve_dtypes(self, input_dtypes: Any) -> tuple[tuple[str], tuple[str]]:
        return ("float64",), ("float64",)

    def impl(self, x: float) -> float:
        return getattr(np, self.function)(x)


@register_funcify_and_cache_key(Vectorised)
def _funcify(op: Vectorised, **_: Any) -> Any:
    return KERNELS[op.function], fingerprint(op.function)


def vectorise(outputs: Sequence[Any]) -> list[Any]:
    """A copy of a graph in which arrays of doubles go through these functions."""

    def on_array(op: Any, inputs: Sequence[Any]) -> bool:
        unary = isinstance(op, Elemwise) and len(inputs) == 1
        return unary and inputs[0].dtype == "float64" and not all(inputs[0].broadcastable)

    def spell_out(op: Any, inputs: Sequence[Any]) -> Any:
        return ops.spell_out(op, inputs) if on_array(op, inputs) else None

    def substitute(op: Any, inputs: Sequence[Any]) -> Any:
        ufunc = ops.ufunc_of(op, inputs) if on_array(op, inputs) else None
        if ufunc and ufunc.__name__ in KERNELS:
            return Elemwise(Vectorised(ufunc.__name__))(*inputs)
        return None

    return graphs.rebuild(graphs.rebuild(outputs, {}, spell_out), {}, substitute)
