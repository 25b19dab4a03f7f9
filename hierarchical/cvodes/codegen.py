"""Write a system out as the source of the callbacks that CVODES calls.

A stack's vector holds, for each group in turn, its states and then one column of sensitivities per
parameter and per unknown initial value. The user data holds the number of groups and then one row
per group: its parameters, its constants and its side of each break. Last come the rates of any
infusions, laid out as the vector is.
"""

import math
from collections.abc import Sequence
from textwrap import indent
from typing import NamedTuple

import sympy as sp
from numba.extending import register_jitable
from sympy.printing.pycode import PythonCodePrinter

from . import library
from .switches import TIME, locate_breaks
from .system import System, symbols

_RHS = """
def rhs(t, state, result, user_data):
    data = doubles(user_data)
    y = doubles(N_VGetArrayPointer(state))
    dy = doubles(N_VGetArrayPointer(result))
    total = 0.0
    for group in range(int(data[0])):
        at, row = group * {width}, 1 + group * {row}
{body}
        for column in range(at + {states}, at + {width}, {states}):
{propagate}
{force}
        for i in range(at, at + {width}):
            total += dy[i]
    return 0 if math.isfinite(total) else 1
"""

# Like CVODES' own sensitivity corrector, this repeats df/dy for each column and leaves out the
# columns' dependence on the states. Newton's method still converges, and the band stays narrow.
_JACOBIAN = """
def jacobian(t, state, slope, matrix, user_data, scratch1, scratch2, scratch3):
    data = doubles(user_data)
    y = doubles(N_VGetArrayPointer(state))
    for group in range(int(data[0])):
        at, row = group * {width}, 1 + group * {row}
{body}
        for column in range(at, at + {width}, {states}):
{fill}
    return 0
"""

# Writes each break's time, followed by its gradient with respect to the parameters.
_BREAKS = """
def breaks(t, unused, result, user_data):
    data, out, row = doubles(user_data), doubles(result), 0
{body}
    return 0
"""


@register_jitable(error_model="numpy")
def power(x: float, k: float, clamp: float) -> float:
    # A state that decays to zero overshoots it by about the tolerance.
    return (0.0 if clamp and x < 0 and k % 1 else x) ** k


@register_jitable(error_model="numpy")
def power_dx(x: float, k: float, clamp: float) -> float:
    return 0.0 if (x == 0 and k < 1) or (x < 0 and k % 1) else k * x ** (k - 1)


@register_jitable(error_model="numpy")
def power_dk(x: float, k: float, clamp: float) -> float:
    return x**k * math.log(x) if x > 0 else 0.0


NAMESPACE = {
    "__name__": __name__,
    "math": math,
    "power": power,
    "power_dx": power_dx,
    "power_dk": power_dk,
    "doubles": library.doubles,
    "N_VGetArrayPointer": library.N_VGetArrayPointer,
    "SUNBandMatrix_Column": library.SUNBandMatrix_Column,
}


class Callbacks(NamedTuple):
    """Source that defines ``rhs``, ``jacobian`` and ``breaks``, to run in ``NAMESPACE``."""

    source: str
    n_breaks: int


class _Power(sp.Function):
    """``x**k``, with derivatives that are finite at ``x = 0``."""

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return sp.Function("power_dx" if argindex == 1 else "power_dk")(*self.args)


class _Printer(PythonCodePrinter):
    """Prints every number as a float at full precision, and symbols as reads from memory."""

    def __init__(self, places: dict[sp.Symbol, str]) -> None:
        functions = {"_Power": "power", "power_dx": "power_dx", "power_dk": "power_dk"}
        super().__init__({"user_functions": functions})
        self.places = places

    def _print_Symbol(self, symbol: sp.Symbol) -> str:
        return self.places.get(symbol, symbol.name)

    def _print_Float(self, number: sp.Expr) -> str:
        return repr(float(number))

    _print_Integer = _print_Rational = _print_Half = _print_Zero = _print_Float
    _print_NumberSymbol = _print_Float

    def _print_Pow(self, node: sp.Pow, rational: bool = False) -> str:
        if not node.exp.is_Integer:
            return f"(({self._print(node.base)}) ** ({self._print(node.exp)}))"
        # Numba raises on a negative integer power of zero, where a division gives infinity.
        product = f"({self._print(node.base)}) ** {abs(int(node.exp))}"
        return f"(1.0 / {product})" if node.exp < 0 else f"({product})"

    def assign(self, values: dict[str, sp.Expr]) -> list[str]:
        """Statements that compute these values, and what they have in common only once."""
        common, reduced = sp.cse(list(values.values()), sp.numbered_symbols("common", real=True))
        pairs = [*common, *zip(values, reduced, strict=True)]
        return [f"{target} = {self.doprint(value)}" for target, value in pairs]


def write_callbacks(system: System, n_columns: int) -> Callbacks:
    """The callbacks for a state followed by ``n_columns - 1`` columns of sensitivities."""
    y, p = symbols("y", system.states), symbols("p", system.parameters)
    derivatives, breaks, sides = locate_breaks(system.derivatives, y)
    f = [_guard_powers(derivative, [TIME, *y]) for derivative in derivatives]
    row = [*p, *symbols("p", system.constants), *sides]
    printer = _Printer(
        {symbol: f"y[at + {i}]" for i, symbol in enumerate(y)}
        | {symbol: f"data[row + {i}]" for i, symbol in enumerate(row)}
    )
    n = len(y)
    sizes = {"states": n, "width": n * n_columns, "row": len(row)}
    df_dy = _nonzero_partials(f, y)
    slopes = {f"dy{i}_{j}": value for (i, j), value in df_dy.items()}

    values = {f"dy[at + {i}]": value for i, value in enumerate(f)}
    propagate, force = [], []
    if n_columns > 1:
        df_dp = _nonzero_partials(f, p)
        values |= slopes | {f"dp{i}_{j}": value for (i, j), value in df_dp.items()}
        for i in range(n):
            terms = [f"dy{i}_{j} * y[column + {j}]" for j in range(n) if (i, j) in df_dy]
            propagate.append(f"dy[column + {i}] = {' + '.join(terms) or 0.0}")
        force = [f"dy[at + {(1 + j) * n + i}] += dp{i}_{j}" for i, j in df_dp]
    if system.routes:
        inflow = f"data[1 + int(data[0]) * {len(row)} + i]"
        force += [f"for i in range(at, at + {n * n_columns}):", f"    dy[i] += {inflow}"]
    rhs = _RHS.format(
        body=_block(printer.assign(values), 2),
        propagate=_block(propagate, 3),
        force=_block(force, 2),
        **sizes,
    )

    fill = [
        f"doubles(SUNBandMatrix_Column(matrix, column + {j}))[{i - j}] = dy{i}_{j}"
        for i, j in df_dy
    ]
    assignments = _block(printer.assign(slopes), 2)
    jacobian = _JACOBIAN.format(body=assignments, fill=_block(fill, 3), **sizes)

    entries = [entry for time in breaks for entry in (time, *(time.diff(x) for x in p))]
    table = printer.assign({f"out[{i}]": entry for i, entry in enumerate(entries)})
    return Callbacks(rhs + jacobian + _BREAKS.format(body=_block(table, 1)), len(breaks))


def _guard_powers(expression: sp.Expr, moving: Sequence[sp.Symbol]) -> sp.Expr:
    return expression.replace(
        lambda node: node.is_Pow and not node.exp.is_Integer and not node.base.is_number,
        lambda node: _Power(node.base, node.exp, int(node.base.has(*moving))),
    )


def _nonzero_partials(
    f: Sequence[sp.Expr], x: Sequence[sp.Symbol]
) -> dict[tuple[int, int], sp.Expr]:
    partials = {(i, j): f[i].diff(x[j]) for i in range(len(f)) for j in range(len(x))}
    return {index: value for index, value in partials.items() if value != 0}


def _block(statements: Sequence[str], depth: int) -> str:
    return indent("\n".join(statements) or "pass", "    " * depth)
