"""The expressions in a formula: what they may hold, and their values on a table's columns.

A formula may come from a file, so nothing here hands text to ``eval``.
"""

import ast
import operator
from collections.abc import Callable
from copy import deepcopy
from functools import cache
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from ..errors import listing

_ELEMENTWISE = ("log", "log2", "log10", "log1p", "exp", "sqrt", "abs", "minimum", "maximum")
_BASES = ("bs", "ns", "cr", "cc", "poly")
_CODINGS = ("Treatment", "Sum", "contr.treatment", "contr.sum")
_LINEAR = ("I", "center", "scale")
_FUNCTIONS = {"C", *_LINEAR, *_CODINGS, *_BASES, *_ELEMENTWISE}
_FUNCTIONS |= {f"np.{name}" for name in _ELEMENTWISE}
_REMEMBERING = {"center", "scale", *_BASES}
_MOST_BASIS_COLUMNS = 50
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Pow: operator.pow,
    ast.Div: operator.truediv, ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod,
    ast.BitAnd: operator.and_, ast.BitOr: operator.or_, ast.BitXor: operator.xor,
    ast.USub: operator.neg, ast.UAdd: operator.pos, ast.Invert: operator.invert,
    ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge,
    ast.Eq: operator.eq, ast.NotEq: operator.ne,
}  # fmt: skip
_SYNTAX = (ast.BinOp, ast.UnaryOp, ast.Compare, ast.List, ast.Tuple, ast.keyword)

Reader = Callable[[str, bool], Any]
"""From a column's name, and whether ``C()`` marks it, to its numbers or its labels."""
Memory = dict[ast.AST, Any]
"""The centres, knots and levels that each call found in the fitted rows."""


class UnseenLevel(ValueError):
    """Some rows of a ``C()`` hold none of its levels."""

    def __init__(self, rows: np.ndarray, levels: Any) -> None:
        self.rows, self.levels = rows, levels


class Expression:
    """One factor of a term, such as ``age`` or ``log(dose + 1)``.

    Attributes
    ----------
    columns : dict
        Each column that it reads, and whether ``C()`` marks that as a factor.
    degree : float
        Its degree as a polynomial. Any other function counts 1, and a basis of curves 1.5.
    basis : bool
        Whether it is a set of curves, such as a spline's.
    powers : bool
        Whether its columns are the raw powers of one variable.
    """

    def __init__(self, text: str, *, plain: bool) -> None:
        from formulaic.utils.code import sanitize_variable_names

        self.text = text
        self._aliases: dict[str, str] = {}
        self._tree: ast.expr = ast.Name(text)
        if not plain:
            source = sanitize_variable_names(text, {}, self._aliases)
            self._tree = ast.parse(source, mode="eval").body
        self.columns: dict[str, bool] = {}
        self._check(self._tree, marked=False)
        calls = [node for node in ast.walk(self._tree) if isinstance(node, ast.Call)]
        self.basis = any(_called(call) in _BASES for call in calls)
        polynomials = [call for call in calls if _called(call) == "poly"]
        self.powers = any(len(call.args) + len(call.keywords) > 2 for call in polynomials)
        self.degree = _degree(self._tree)

    @property
    def label(self) -> str:
        """What to call it when naming one of its levels."""
        marked = [name for name, as_factor in self.columns.items() if as_factor]
        return marked[0] if marked else self.text

    @property
    def adds_truths(self) -> bool:
        """Whether it adds two comparisons, which NumPy reads as "or" and R as a count."""
        return any(
            isinstance(node.op, ast.Add) and _is_truth(node.left) and _is_truth(node.right)
            for node in ast.walk(self._tree)
            if isinstance(node, ast.BinOp)
        )

    def _refuse(self, node: ast.AST) -> NoReturn:
        raise ValueError(
            f'"{ast.unparse(node)}" in the formula term "{self.text}" is not allowed. A term '
            f"holds columns, numbers, arithmetic and {listing(sorted(_FUNCTIONS), 40)}. "
            "Put a name with dots or spaces in `backticks`, and compute anything else as a column."
        )

    def _check(self, node: ast.AST, *, marked: bool) -> None:
        if isinstance(node, ast.Name):
            name = self._aliases.get(node.id, node.id)
            self.columns[name] = self.columns.get(name, False) or marked
        elif isinstance(node, ast.Call):
            function = _called(node)
            if function not in _FUNCTIONS:
                self._refuse(node.func)
            sizes = [k.value for k in node.keywords if k.arg in ("df", "degree")] + node.args[1:2]
            if function in _BASES and not all(map(_is_small, sizes)):
                self._refuse(node)
            for position, argument in enumerate([*node.args, *node.keywords]):
                if not (function == "C" and position and _coding(argument)):
                    self._check(argument, marked=function == "C" and not position)
        elif isinstance(node, _SYNTAX):
            chained = isinstance(node, ast.Compare) and len(node.ops) > 1
            if chained or (isinstance(node, ast.BinOp) and _explosive(node)):
                self._refuse(node)
            for child in ast.iter_child_nodes(node):
                self._check(child, marked=False)
        elif not isinstance(node, (ast.Constant, ast.Load, *_OPERATORS)):
            self._refuse(node if isinstance(node, ast.expr) else self._tree)

    def evaluate(self, read: Reader, memory: Memory) -> Any:
        """Its value, as formulaic takes it. ``memory`` is filled once, and then only read."""

        def value(node: Any, marked: bool = False) -> Any:
            if isinstance(node, ast.Constant):
                return node.value
            if isinstance(node, ast.Name):
                return pd.Series(read(self._aliases.get(node.id, node.id), marked), copy=False)
            if isinstance(node, ast.List | ast.Tuple):
                return [value(item) for item in node.elts]
            if isinstance(node, ast.UnaryOp):
                operand = value(node.operand)
                negated = isinstance(node.op, ast.USub) and np.ndim(operand)
                return _OPERATORS[type(node.op)](1.0 * operand if negated else operand)
            if isinstance(node, ast.BinOp):
                return _OPERATORS[type(node.op)](value(node.left), value(node.right))
            if isinstance(node, ast.Compare):
                return _OPERATORS[type(node.ops[0])](value(node.left), value(node.comparators[0]))
            return call(node)

        def call(node: ast.Call) -> Any:
            name = _called(node)

            def argument(given: Any, position: int) -> Any:
                if name == "C" and position and (coding := _coding(given)):
                    return _functions()[coding]
                return value(given, name == "C" and not position)

            arguments = [argument(given, i) for i, given in enumerate(node.args)]
            options = {str(k.arg): argument(k.value, 1) for k in node.keywords}
            if name == "C":
                arguments[0] = _as_factor(arguments[0], options.pop("levels", None), node, memory)
            elif name in _REMEMBERING:
                # A transform writes to its state, so later calls get a copy.
                state = deepcopy(memory[node]) if node in memory else memory.setdefault(node, {})
                options["_state"] = state
            return _functions()[name](*arguments, **options)

        return value(self._tree)


def _as_factor(values: Any, levels: Any, node: ast.AST, memory: Memory) -> pd.Series:
    values = pd.Series(values)
    if node not in memory:
        memory[node] = values.astype("category").cat.categories if levels is None else levels
    codes = pd.Index(memory[node], tupleize_cols=False).get_indexer(values)
    if (codes < 0).any():
        raise UnseenLevel(codes < 0, memory[node])
    return pd.Series(pd.Categorical.from_codes(codes, memory[node]))


@cache
def _functions() -> dict[str, Callable[..., Any]]:
    from formulaic.transforms import TRANSFORMS

    from . import splines

    return {
        **{name: TRANSFORMS[name] for name in ("C", "Treatment", "Sum", "cr", "cc", "poly")},
        **{name: TRANSFORMS[name] for name in _LINEAR},
        **{f"contr.{name}": getattr(TRANSFORMS["contr"], name) for name in ("treatment", "sum")},
        **{prefix + name: getattr(np, name) for name in _ELEMENTWISE for prefix in ("", "np.")},
        "bs": splines.bs,
        "ns": splines.ns,
    }


def _called(node: ast.Call) -> str:
    return ast.unparse(node.func)


def _coding(node: ast.AST) -> str | None:
    """The coding that an argument of ``C()`` names without calling it, as in ``C(x, Sum)``."""
    name = ast.unparse(node.value if isinstance(node, ast.keyword) else node)
    return name if name in _CODINGS else None


def _degree(node: ast.AST) -> float:
    if isinstance(node, ast.Constant):
        return 0
    if isinstance(node, ast.UnaryOp):
        return _degree(node.operand)
    if isinstance(node, ast.Call) and _called(node) in _LINEAR and node.args:
        return _degree(node.args[0])
    if isinstance(node, ast.Call) and _called(node) in _BASES:
        return 1.5
    if not isinstance(node, ast.BinOp):
        return 1
    left, right = _degree(node.left), _degree(node.right)
    if isinstance(node.op, ast.Pow):
        power = getattr(node.right, "value", None)
        return left * power if isinstance(power, int | float) and power > 1 else 1
    return left + right if isinstance(node.op, ast.Mult | ast.Div) else max(left, right)


def _is_truth(node: ast.AST) -> bool:
    logical = isinstance(getattr(node, "op", None), ast.BitAnd | ast.BitOr | ast.Invert)
    return logical or isinstance(node, ast.Compare)


def _is_small(node: ast.AST) -> bool:
    value = getattr(node, "value", None)
    return isinstance(value, int) and value <= _MOST_BASIS_COLUMNS


def _explosive(node: ast.BinOp) -> bool:
    """Whether arithmetic on literals, such as 9**9**9 or [0] * 10**10, could exhaust a machine."""

    def repeats(side: ast.AST) -> bool:
        if isinstance(side, ast.Call) and _called(side) == "I" and side.args:
            return repeats(side.args[0])
        text = isinstance(side, ast.Constant) and isinstance(side.value, str | bytes)
        return text or isinstance(side, ast.List | ast.Tuple)

    called = {part.func for part in ast.walk(node) if isinstance(part, ast.Call)}
    has_column = any(isinstance(p, ast.Name) and p not in called for p in ast.walk(node))
    huge = isinstance(node.op, ast.Pow) and not has_column
    return huge or repeats(node.left) or repeats(node.right)
