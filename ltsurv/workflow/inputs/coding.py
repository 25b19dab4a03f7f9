"""Code a table's rows by a formula. A row's code depends on the fitted rows, and on no others."""

import unicodedata
from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from .. import limits
from ..errors import DataError, listing
from . import formulas
from .expressions import Expression, Memory, UnseenLevel
from .tables import Table


class Coding:
    """A formula, with the levels, centres and knots of the table that it first coded.

    Parameters
    ----------
    scores : dict, optional
        Columns whose labels count 1, 2, ... in the order given.
    leading : column name, optional
        A numeric column to put first, whether or not the formula has it.

    Attributes
    ----------
    names : list of str
        The coded columns. The intercept is not among them.
    terms : list
        Each term's expressions, and the positions of its columns.
    levels : dict
        The levels of each of the table's columns that is a factor, the reference level first.
    numbers : dict
        The fitted values of the table's other columns.
    cells : dict
        The fitted labels of each expression that is a factor, or takes two values.
    """

    def __init__(
        self,
        formula: str,
        table: Table,
        scores: Mapping[str, Sequence[Any]] | None = None,
        leading: Any = None,
    ) -> None:
        from formulaic import ModelSpec, SimpleFormula
        from formulaic.parser.types import Factor, Term

        self.formula, self._scores, parsed = formula, scores or {}, formulas.parse(formula)
        self.intercept = any(term.degree == 0 for term in parsed.terms)
        self.expressions, terms = dict(parsed.expressions), list(parsed.terms)
        self.headers = {name: _header(table, name) for name in parsed.columns}
        if leading is not None:
            first = Term([Factor(str(leading), eval_method="lookup")])
            terms = [*terms[: self.intercept], first, *terms[self.intercept :]]
            self.expressions[str(leading)] = Expression(str(leading), plain=True)
            self.headers[str(leading)] = leading
        self.levels: dict[str, pd.Index] = {}
        self.numbers: dict[str, np.ndarray] = {}
        self._memory: Memory = {}
        values = self._evaluate(table, fitting=True)
        self.cells = {k: c for k, value in values.items() if (c := _cells(value)) is not None}
        self._check_size(terms, values, table)

        # formulaic is left to code factors and multiply, so it looks every value up.
        def looked_up(factor: Any) -> Any:
            return Factor(factor.expr, eval_method="lookup") if factor.expr in values else factor

        plain = [Term(map(looked_up, term.factors)) for term in dict.fromkeys(terms)]
        spec = ModelSpec(SimpleFormula(plain), output="numpy", na_action="ignore")
        coded = spec.get_model_matrix(_blank(table), context=values)
        self._spec = coded.model_spec
        self.names: list[str] = list(self._spec.column_names)[self.intercept :]
        self.terms = [
            (
                [self.expressions[f.expr] for f in term.factors if f.expr in values],
                [i - self.intercept for i in columns],
            )
            for term, columns in self._spec.term_indices.items()
            if term.degree and columns
        ]
        self.matrix = self._as_matrix(coded, table)

    def _read(self, table: Table, name: str, marked: bool, fitting: bool) -> Any:
        header = self.headers[name]
        if header in self._scores:
            labelled = not table.is_numeric(header)
            values = table.codes(header, self._scores[header]) + 1.0 if labelled else None
            values = table.numbers(header) if values is None else values
        elif not fitting:
            if name not in self.levels or (name in self.numbers and not marked):
                return table.numbers(header)
            levels = self.levels[name]
            return pd.Categorical.from_codes(table.codes(header, levels), levels)
        else:
            # C() confirms text wherever it stands, but makes numbers labels only where it stands.
            anywhere = any(each.columns.get(name) for each in self.expressions.values())
            confirmed = marked or (anywhere and not table.is_numeric(header))
            values = table.covariate(header, as_factor=confirmed)
        if fitting and isinstance(values, pd.Categorical):
            self.levels[name] = values.categories
            if len(values.categories) == 1:
                raise DataError(
                    f'Column "{header}" is constant: every row holds {listing(values.categories)}. '
                    "Remove it from the formula."
                )
        elif fitting:
            self.numbers[name] = values
        return values

    def _evaluate(self, table: Table, *, fitting: bool = False) -> dict[str, Any]:
        columns: dict[tuple[str, bool], Any] = {}

        def read(name: str, marked: bool) -> Any:
            if (name, marked) not in columns:
                columns[name, marked] = self._read(table, name, marked, fitting)
            return columns[name, marked]

        values = {}
        for text, expression in self.expressions.items():
            for name, marked in expression.columns.items():
                read(name, marked)
            try:
                with np.errstate(all="ignore"):
                    values[text] = expression.evaluate(read, self._memory)
            except UnseenLevel as unseen:
                remedy = f"Use one of {listing(unseen.levels)}, or fit with rows of that level."
                table.refuse(text, unseen.rows, "holds a level that the fit has not seen", remedy)
            except (ArithmeticError, LookupError, TypeError, ValueError) as error:
                formulas.refuse_slips(self.formula)
                raise DataError(
                    f'Cannot compute "{text}" in the formula on these rows: {error} Check the '
                    "columns' types, and the function's arguments."
                ) from None
        return values

    def _check_size(self, terms: Sequence[Any], values: Mapping[str, Any], table: Table) -> None:
        def width(text: str) -> int:
            if text in self.cells:
                return len(self.cells[text].categories) - 1
            value = values.get(text, 0)
            return len(value) if isinstance(value, dict) else prod(np.shape(value)[1:])

        total = sum(prod(width(factor.expr) for factor in term.factors) for term in terms)
        what = f'The formula "{self.formula}" makes'
        remedy = "Is one column an identifier? Leave it out, or model it as a group."
        limits.DESIGN_COLUMNS.check(total, what, remedy)
        limits.DESIGN_CELLS.check(total * len(table), what, "Use fewer terms, or fewer rows.")

    def _as_matrix(self, coded: Any, table: Table) -> np.ndarray:
        matrix = np.asarray(coded, dtype=float)[:, self.intercept :]
        return np.ascontiguousarray(matrix).reshape(len(table), len(self.names))

    def __call__(self, table: Table) -> np.ndarray:
        """The coded columns of new rows."""
        if not self.expressions:
            return np.empty((len(table), 0))
        coded = self._spec.get_model_matrix(_blank(table), context=self._evaluate(table))
        return self._as_matrix(coded, table)


def _blank(table: Table) -> pd.DataFrame:
    return pd.DataFrame(index=pd.RangeIndex(len(table)))


def _header(table: Table, name: str) -> str:
    """The column that a name means. Python's parser has made a micro sign a mu, and so on."""
    if name in table:
        return name
    alike = [c for c in table.frame if unicodedata.normalize("NFKC", str(c)) == name]
    return alike[0] if len(alike) == 1 else name


def _cells(value: Any) -> pd.Categorical | None:
    """An expression's value as labels, if it is a factor or takes two values."""
    value = getattr(value, "__wrapped__", value)
    if isinstance(getattr(value, "dtype", None), pd.CategoricalDtype):
        return value.array
    if isinstance(value, dict) or np.ndim(value) != 1 or len(pd.unique(value[:1000])) > 2:
        return None
    codes, levels = pd.factorize(np.asarray(value), sort=True)
    if len(levels) != 2:
        return None
    whole = [int(v) if isinstance(v, float) and v.is_integer() else v for v in levels.tolist()]
    return pd.Categorical.from_codes(codes, whole)
