"""What each elementwise PyTensor Op means, for the NumPy evaluator, the tape and the SIMD code.

An Op or a dtype that is not here goes to PyTensor itself. A scalar Op of our own may bring its
meaning with it, as a ufunc ``on_arrays``.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.tensor.elemwise import Elemwise

DTYPES = frozenset(
    ["bool", "float32", "float64"]
    + [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
)


def _softplus(xp: Any, x: Any) -> Any:
    return xp.maximum(x, 0) + xp.log1p(xp.exp(-abs(x)))


def _sigmoid(xp: Any, x: Any) -> Any:
    return 1 / (1 + xp.exp(-x))


def _log1mexp(xp: Any, x: Any) -> Any:
    return xp.where(x < -math.log(2), xp.log1p(-xp.exp(x)), xp.log(-xp.expm1(x)))


def _clip(xp: Any, x: Any, low: Any, high: Any) -> Any:
    # Where the bounds cross, PyTensor tries the lower one first and NumPy gives the upper.
    return xp.where(x < low, low, xp.where(x > high, high, x))


# fmt: off
MEANINGS: dict[type, np.ufunc | str | Callable[..., Any]] = {
    ps.Add: np.add, ps.Sub: np.subtract, ps.Mul: np.multiply, ps.TrueDiv: np.divide,
    ps.IntDiv: np.floor_divide, ps.Mod: np.mod, ps.Pow: np.power, ps.Reciprocal: np.reciprocal,
    ps.Neg: np.negative, ps.Abs: np.absolute, ps.Sign: np.sign,
    ps.Sqr: np.square, ps.Sqrt: np.sqrt, ps.Maximum: np.maximum, ps.Minimum: np.minimum,
    ps.Floor: np.floor, ps.Ceil: np.ceil, ps.Trunc: np.trunc,

    ps.LT: np.less, ps.LE: np.less_equal, ps.GT: np.greater, ps.GE: np.greater_equal,
    ps.EQ: np.equal, ps.NEQ: np.not_equal, ps.IsNan: np.isnan, ps.IsInf: np.isinf,
    ps.AND: np.bitwise_and, ps.OR: np.bitwise_or, ps.XOR: np.bitwise_xor, ps.Invert: np.invert,

    ps.Exp: np.exp, ps.Exp2: np.exp2, ps.Expm1: np.expm1,
    ps.Log: np.log, ps.Log2: np.log2, ps.Log10: np.log10, ps.Log1p: np.log1p,
    ps.Sin: np.sin, ps.Cos: np.cos, ps.Tan: np.tan, ps.ArcTan2: np.arctan2,
    ps.ArcSin: np.arcsin, ps.ArcCos: np.arccos, ps.ArcTan: np.arctan,
    ps.Sinh: np.sinh, ps.Cosh: np.cosh, ps.Tanh: np.tanh,
    ps.ArcSinh: np.arcsinh, ps.ArcCosh: np.arccosh, ps.ArcTanh: np.arctanh,

    ps.Erf: "erf", ps.Erfc: "erfc", ps.Erfcx: "erfcx", ps.Erfinv: "erfinv", ps.Erfcinv: "erfcinv",
    ps.Gamma: "gamma", ps.GammaLn: "gammaln", ps.Psi: "psi",
    ps.GammaInc: "gammainc", ps.GammaIncC: "gammaincc",
    ps.GammaIncInv: "gammaincinv", ps.GammaIncCInv: "gammainccinv",
    ps.BetaInc: "betainc", ps.NdtriExp: "ndtri_exp", ps.Owens_t: "owens_t",
    ps.I0: "i0", ps.I1: "i1", ps.J0: "j0", ps.J1: "j1", ps.Jv: "jv", ps.Ive: "ive", ps.Kve: "kve",

    ps.Softplus: _softplus, ps.Sigmoid: _sigmoid, ps.Log1mexp: _log1mexp, ps.Clip: _clip,
}
"""A ufunc, the name of one in ``scipy.special``, or a formula over ``np`` or ``pt`` as ``xp``."""
# fmt: on


def _switch(condition: np.ndarray, yes: np.ndarray, no: np.ndarray) -> np.ndarray:
    # Most switches guard a range that nothing leaves.
    count = np.count_nonzero(condition)
    if 0 < count < condition.size:
        return np.where(condition, yes, no)
    taken, shape = yes if count else no, np.broadcast(condition, yes, no).shape
    return taken if taken.shape == shape else np.broadcast_to(taken, shape)


SELECTIONS: dict[type, Callable[..., Any]] = {
    ps.Switch: _switch,
    ps.Second: lambda like, value: np.broadcast_arrays(like, value)[1],
    ps.Identity: np.asarray,
    ps.Cast: np.asarray,
}
"""Ops that pick among their inputs' elements, and convert them to the output's dtype."""


def _meaning(op: Any, inputs: Sequence[Any]) -> Any:
    scalar = getattr(op, "scalar_op", None)
    if scalar is None or any(variable.type.dtype not in DTYPES for variable in inputs):
        return None
    return MEANINGS.get(type(scalar)) or getattr(scalar, "on_arrays", None)


def ufunc_of(op: Any, inputs: Sequence[Any]) -> np.ufunc | None:
    """The ufunc that an Elemwise applies, or that a reduction folds."""
    meaning = _meaning(op, inputs)
    if isinstance(meaning, str):
        from scipy import special

        return getattr(special, meaning)
    return meaning if isinstance(meaning, np.ufunc) else None


def formula_of(op: Any, inputs: Sequence[Any]) -> Callable[..., Any] | None:
    """The formula of an Elemwise that has no ufunc. It takes inputs of the output's dtype."""
    meaning = _meaning(op, inputs) if isinstance(op, Elemwise) else None
    return None if isinstance(meaning, np.ufunc | str) else meaning


def spell_out(op: Any, inputs: Sequence[Any]) -> Any:
    """A substitute for `graphs.rebuild`, which writes each formula in ufuncs and switches."""
    if (formula := formula_of(op, inputs)) is None:
        return None
    dtype = op(*inputs).dtype
    return formula(pt, *(variable.astype(dtype) for variable in inputs)).astype(dtype)
