"""A system of ODEs, traced from the user's function into SymPy expressions."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any, Self

import sympy as sp
from sympy.codegen.cfunctions import expm1, log1p
from sympy.functions.elementary.piecewise import ExprCondPair
from sympy.logic.boolalg import Boolean

from .switches import TIME, locate_breaks

_FUNCTIONS = (
    *(sp.exp, sp.log, expm1, log1p, sp.erf, sp.erfc),
    *(sp.sin, sp.cos, sp.tan, sp.asin, sp.acos, sp.atan, sp.sinh, sp.cosh, sp.tanh),
    *(sp.Abs, sp.sign, sp.Max, sp.Min, sp.Heaviside, sp.Piecewise),
)
_SYNTAX = (sp.Add, sp.Mul, sp.Pow, sp.Symbol, sp.Number, sp.NumberSymbol, Boolean, ExprCondPair)
_HOW_TO_BRANCH = (
    "Python's if, ==, and, or, max and min cannot branch on symbols. Write "
    "sympy.Piecewise((a, t < 1), (b, True)), with &, | and sympy.Eq, or sympy.Max and sympy.Min."
)
_HOW_TO_CALL = (
    "rhs(t, y, p) receives SymPy symbols, not numbers. Use SymPy's functions, such as sympy.exp "
    "in place of np.exp or math.exp."
)

Route = tuple[str | None, str | None]


@dataclass(frozen=True)
class System:
    """The equations ``dy/dt = f(t, y, p)``. Build one with :meth:`from_rhs`.

    Attributes
    ----------
    states, parameters, constants
        Names, in the order of the columns that :func:`solve` takes.
    derivatives
        One SymPy expression per state.
    routes
        For each state, the parameter or constant that delays its doses and the one that multiplies
        them, or None. It is empty if the system takes no doses.
    digest
        A hash of the names and equations that is the same in every process.
    """

    states: tuple[str, ...]
    parameters: tuple[str, ...]
    constants: tuple[str, ...]
    derivatives: tuple[sp.Expr, ...] = field(compare=False)
    routes: tuple[Route, ...]
    digest: str = field(repr=False)

    @classmethod
    def of(
        cls,
        states: tuple[str, ...],
        parameters: tuple[str, ...],
        constants: tuple[str, ...],
        derivatives: tuple[sp.Expr, ...],
        routes: tuple[Route, ...] = (),
    ) -> Self:
        """A system of expressions that have been checked."""
        content = repr((states, parameters, constants, routes, list(map(sp.srepr, derivatives))))
        digest = sha256(content.encode()).hexdigest()
        return cls(states, parameters, constants, derivatives, routes, digest)

    def dosed(
        self,
        lag: Mapping[str, str] | None = None,
        bioavailability: Mapping[str, str] | None = None,
        constants: Sequence[str] = (),
    ) -> Self:
        """The system with doses. Each mapping gives a name by state.

        A name that the system lacks becomes its last parameter, unless it is in ``constants``.
        """
        lag, bioavailability = lag or {}, bioavailability or {}
        named = dict.fromkeys([*lag.values(), *bioavailability.values()])
        new = [name for name in named if name not in self.parameters + self.constants]
        return self.of(
            self.states,
            (*self.parameters, *(name for name in new if name not in constants)),
            (*self.constants, *(name for name in new if name in constants)),
            self.derivatives,
            tuple((lag.get(state), bioavailability.get(state)) for state in self.states),
        )

    @property
    def linear(self) -> bool:
        """Whether it is ``dy/dt = A y``, where ``A`` depends on neither time nor the states."""
        y = symbols("y", self.states)
        slopes = [f.diff(state) for f in self.derivatives for state in y]
        if any(f.has(TIME) for f in self.derivatives) or any(a.has(*y) for a in slopes):
            return False
        return all(f.subs(dict.fromkeys(y, 0)) == 0 for f in self.derivatives)

    @classmethod
    def from_rhs(
        cls,
        rhs: Callable[[Any, Any, Any], Mapping[str, Any]],
        states: Sequence[str],
        parameters: Sequence[str] = (),
        constants: Sequence[str] = (),
    ) -> Self:
        """Trace ``rhs(t, y, p)``, which returns a dict of derivatives by state name.

        States are attributes of ``y``. Parameters and constants are attributes of ``p``, and only
        parameters have gradients. All are SymPy symbols.

        Examples
        --------
        >>> System.from_rhs(lambda t, y, p: {"N": -p.k * y.N}, ["N"], ["k"]).derivatives
        (-p.k*y.N,)
        """
        states = _checked_names(states, "states")
        parameters = _checked_names(parameters, "parameters")
        constants = _checked_names(constants, "constants")
        if not states:
            raise ValueError("states is empty. Name at least one state.")
        if both := sorted(set(parameters) & set(constants)):
            raise ValueError(f"{both} are in both parameters and constants. Keep each in one.")

        derivatives = _trace(rhs, states, parameters + constants)
        # Refuses the switches that cannot be solved, now rather than at compilation.
        locate_breaks(derivatives, symbols("y", states))
        return cls.of(states, parameters, constants, derivatives)


def symbols(owner: str, names: Sequence[str]) -> list[sp.Symbol]:
    """The symbols that stand for these attributes of ``y`` or ``p``."""
    return [sp.Symbol(f"{owner}.{name}", real=True) for name in names]


class _Argument(sp.Symbol):
    """A symbol that refuses ``if p.dose`` and ``if p.dose == 0``.

    On an ordinary symbol these pick one branch for good, silently. SymPy's own code relies on both
    operations, so it is exempt.
    """

    __hash__ = sp.Symbol.__hash__

    def __bool__(self) -> bool:
        self._refuse_outside_sympy()
        return True

    def __eq__(self, other: object) -> bool:
        if isinstance(other, int | float):
            self._refuse_outside_sympy()
        return super().__eq__(other)

    def __ne__(self, other: object) -> bool:
        if isinstance(other, int | float):
            self._refuse_outside_sympy()
        return not super().__eq__(other)

    def _refuse_outside_sympy(self) -> None:
        caller = sys._getframe(2).f_globals.get("__name__", "")
        if caller.partition(".")[0] not in ("sympy", "mpmath"):
            raise TypeError(f"cannot determine truth value of a test on {self}")


class _Namespace:
    """The ``y`` or ``p`` that ``rhs`` receives."""

    def __init__(self, owner: str, names: Sequence[str], remedy: str) -> None:
        self.__owner, self.__names, self.__remedy = owner, list(names), remedy

    def __getattr__(self, name: str) -> sp.Symbol:
        if name.startswith("__"):
            raise AttributeError(name)
        return self[name]

    def __getitem__(self, name: str) -> sp.Symbol:
        if name not in self.__names:
            if not isinstance(name, str):
                raise ValueError(f"rhs must read {self.__owner} by name, one of {self.__names}.")
            raise ValueError(
                f"rhs uses {self.__owner}.{name}, but {self.__owner} holds only {self.__names}. "
                f'Correct the name, or add "{name}" to the {self.__remedy}.'
            )
        return _Argument(f"{self.__owner}.{name}", real=True)


def _checked_names(names: Sequence[str], role: str) -> tuple[str, ...]:
    if isinstance(names, str) or not all(isinstance(name, str) for name in names):
        raise TypeError(f'{role} must be a list of names, such as ["a", "b"], not {names!r}.')
    if len(set(names)) < len(names):
        raise ValueError(f"{role} repeats a name: {list(names)}. Give each once.")
    return tuple(map(str, names))


def _trace(
    rhs: Callable[..., Any], states: tuple[str, ...], inputs: tuple[str, ...]
) -> tuple[sp.Expr, ...]:
    y = _Namespace("y", states, "states")
    p = _Namespace("p", inputs, "parameters or constants")
    try:
        result = rhs(_Argument(TIME.name, real=True), y, p)
    except (TypeError, NotImplementedError) as error:
        branched = "truth value" in str(error) or "Relational" in str(error)
        remedy = _HOW_TO_BRANCH if branched else _HOW_TO_CALL
        raise TypeError(f"rhs failed: {error}. {remedy}") from error

    if not isinstance(result, Mapping):
        raise TypeError(
            f'rhs must return a dict of derivatives by state, such as {{"{states[0]}": ...}}, '
            f"not {type(result).__name__}."
        )
    if unknown := [name for name in result if name not in states]:
        raise ValueError(
            f"rhs returns a derivative for {unknown}, but the states are {list(states)}. "
            "Correct the name, or add it to the states."
        )
    if missing := [name for name in states if name not in result]:
        raise ValueError(f"rhs returns no derivative for {missing}. Add one; 0 keeps it constant.")

    known = [TIME, *symbols("y", states), *symbols("p", inputs)]
    plain = {_Argument(symbol.name, real=True): symbol for symbol in known}
    return tuple(_checked_derivative(name, result[name], plain) for name in states)


def _checked_derivative(state: str, value: Any, plain: dict[_Argument, sp.Symbol]) -> sp.Expr:
    subject = f'The derivative of "{state}"'
    try:
        expression = sp.sympify(value, strict=True)
    except sp.SympifyError:
        expression = None
    if not isinstance(expression, sp.Expr) or expression.is_Matrix:
        raise TypeError(f"{subject} must be one number or SymPy expression, not {value!r}.")
    if foreign := sorted(map(str, expression.free_symbols - set(plain))):
        raise ValueError(f"{subject} uses the symbols {foreign}. Take symbols from t, y and p.")
    if expression.has(sp.I, sp.nan, sp.zoo, sp.oo, -sp.oo):
        raise ValueError(f"{subject} is {expression}. Use only finite, real numbers in it.")

    for node in sp.preorder_traversal(expression):
        if not isinstance(node, _FUNCTIONS + _SYNTAX):
            supported = ", ".join(function.__name__ for function in _FUNCTIONS)
            raise TypeError(
                f"{subject} uses {type(node).__name__}, which the solver does not support. "
                f"Write it with arithmetic, powers and SymPy's sqrt, {supported}."
            )
        if isinstance(node, sp.Piecewise) and node.args[-1].cond != sp.true:
            raise ValueError(f"{subject} has a Piecewise with no default. End it with (0, True).")
    return expression.xreplace(plain)
