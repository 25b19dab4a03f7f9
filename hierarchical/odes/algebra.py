"""Expressions of a system's states and parameters, written as text.

The text may come from a file, so it is never handed to ``eval``.
"""

import ast
import operator
from collections.abc import Callable, Collection, Mapping
from functools import reduce
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pytensor.tensor as pt

from ltsurv.workflow.errors import listing, suggestion

from .vectors import element

_ARITHMETIC: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul,
    ast.Div: operator.truediv, ast.Pow: operator.pow,
}  # fmt: skip
_ARGUMENTS = dict.fromkeys(("exp", "log", "log2", "log10", "sqrt", "abs", "sin", "cos"), 1)
_ARGUMENTS |= {"minimum": 2, "maximum": 2}
_MOST_STEPS = 400  # in one expression, with the quantities that it names written out

Width = float | str
"""The length of an interval that ends at a row's time: a number or a column."""
Reader = Callable[[str, Width], Any]
"""From a name, and how long before each row's time, to its value."""
_Compute = Callable[[Reader, Width, Any], Any]


class Scope(NamedTuple):
    """What an expression may name."""

    names: Collection[str]
    vectors: Mapping[str, list[str]]
    quantities: Mapping[str, "Expression"] = {}


class Expression:
    """Arithmetic on names, such as ``"blood / volume"`` or ``"change(infected, 1)"``.

    Attributes
    ----------
    names : list of str
        The states, parameters and constants that it reads, through other quantities too.
    widths : list
        Those of the intervals over which it takes a change.
    """

    def __init__(self, text: Any, scope: Scope, role: str) -> None:
        self.text, self._scope, self._role = text, scope, role
        self.names: list[str] = []
        self.widths: list[Width] = []
        self.steps = 0
        if not isinstance(text, str):
            raise TypeError(f'{role} must be text, such as "blood / volume", not {text!r}.')
        try:
            tree = (
                ast.Name(text) if text in scope.names else ast.parse(text.strip(), mode="eval").body
            )
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            self._refuse(f"is not an expression of {listing(scope.names, 30)}.")
        self._compute = self._compiled(tree)

    def __call__(self, read: Reader, back: Width = 0.0, xp: Any = pt) -> Any:
        """Its value, with PyTensor or NumPy as ``xp``."""
        return self._compute(read, back, xp)

    def of(self, values: Mapping[str, Any], xp: Any = pt) -> Any:
        """The value of one that does not change in time."""
        return self(lambda name, _: values[name], xp=xp)

    def _refuse(self, problem: str) -> NoReturn:
        raise ValueError(f'{self._role}, "{self.text[:200]}", {problem}')

    def _count(self, steps: int) -> None:
        self.steps += steps
        if self.steps > _MOST_STEPS:
            self._refuse(f"has more than {_MOST_STEPS} terms. Write it as a state of the system.")

    def _compiled(self, node: ast.expr) -> _Compute:
        self._count(1)
        match node:
            case ast.Constant(value=int(number) | float(number)):
                return lambda read, back, xp: np.float64(number)
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                inner = self._compiled(operand)
                return lambda *at: -inner(*at)
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _ARITHMETIC:
                first, second = self._compiled(left), self._compiled(right)
                return lambda *at: _ARITHMETIC[type(op)](first(*at), second(*at))
            case ast.Call(func=ast.Name(id="change"), args=[inside, width], keywords=[]):
                return self._change(inside, width)
            case ast.Call(func=ast.Name(id="sum"), args=[vector], keywords=[]):
                name = self._name_of(vector)
                parts = [self._named(each) for each in self._scope.vectors.get(name, [name])]
                return lambda *at: reduce(operator.add, (part(*at) for part in parts))
            case ast.Call(func=ast.Name(id=name), args=args, keywords=[]) if _ARGUMENTS.get(
                name
            ) == len(args):
                parts = list(map(self._compiled, args))
                return lambda read, back, xp: getattr(xp, name)(*(p(read, back, xp) for p in parts))
        return self._named(self._name_of(node))

    def _name_of(self, node: ast.expr) -> str:
        match node:
            case ast.Name(id=name):
                return name
            case ast.Attribute(value=owner, attr=name):
                return f"{self._name_of(owner)}_{name}"
            case ast.Subscript(value=owner, slice=at):
                places = at.elts if isinstance(at, ast.Tuple) else [at]
                index = [place.value for place in places if isinstance(place, ast.Constant)]
                if len(index) == len(places):
                    return element(self._name_of(owner), tuple(index))  # type: ignore[arg-type]
        self._refuse(
            f"cannot hold {ast.unparse(node)}. Use numbers, names, + - * / **, change(x, width), "
            f"sum(vector), {', '.join(_ARGUMENTS)}."
        )

    def _named(self, name: str) -> _Compute:
        if quantity := self._scope.quantities.get(name):
            self._count(quantity.steps)
            self.names += quantity.names
            self.widths += quantity.widths
            return quantity
        if name not in self._scope.names:
            known = [*self._scope.names, *self._scope.quantities]
            self._refuse(
                f'names "{name}", but can read only {listing(known, 30)}.'
                + (suggestion(name, known) or " Give a column a name in constants=.")
            )
        self.names.append(name)
        return lambda read, back, xp: read(name, back)

    def _change(self, inside: ast.expr, length: ast.expr) -> _Compute:
        before, inner = len(self.widths), self._compiled(inside)
        given = length.id if isinstance(length, ast.Name) else getattr(length, "value", None)
        if len(self.widths) > before:
            self._refuse("takes the change of a change. Give the inner one a state of its own.")
        if not (isinstance(given, str) or (isinstance(given, int | float) and given > 0)):
            self._refuse("needs a positive number or a column as the width in change(x, width).")
        width = given if isinstance(given, str) else float(given)
        self.widths.append(width)
        return lambda read, back, xp: inner(read, back, xp) - inner(read, width, xp)
