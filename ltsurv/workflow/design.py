"""Turn a formula and a table into a design matrix, and code new rows in the same way."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from . import formulas, limits
from .errors import DataError, listing, refuse_if_new
from .tables import Table

_CONTEXT = {name: getattr(np, name) for name in ("log1p", "sqrt", "abs", "minimum", "maximum")}
_COLLINEAR = 1e-7


class Design:
    """The covariates of one linear predictor. The intercept is not among the columns.

    Attributes
    ----------
    names : list of str
        The columns of ``matrix``.
    intercept : bool
        Whether the formula has an intercept.
    levels : dict
        The levels of each column that is a factor, the reference level first.
    mean, spread : ndarray
        Each column's weighted mean, and its SD or, if it takes two values, their distance.
    """

    def __init__(
        self,
        formula: str,
        table: Table,
        weights: np.ndarray | None = None,
        scores: Mapping[str, Sequence[Any]] | None = None,
    ) -> None:
        self.formula = formula
        self._scores = scores or {}
        terms = formulas.parse(formula)
        self._columns = {
            name: self._numbers(table, name)
            if name in self._scores
            else table.covariate(name, as_factor=as_factor)
            for name, as_factor in terms.columns.items()
        }
        self.levels: dict[str, pd.Index] = {
            name: column.categories
            for name, column in self._columns.items()
            if isinstance(column, pd.Categorical)
        }
        self._check_size(terms, table)
        self.intercept = any(term.degree == 0 for term in terms.formula)
        self._spec: Any = terms.formula
        self.matrix = self._encode(self._columns, table)
        self._summarise(np.ones(len(table)) if weights is None else weights)

    def _numbers(self, table: Table, name: str) -> np.ndarray:
        """A numeric covariate. Labels that have scores count 1, 2, ... in the order given."""
        if name in self._scores and not table.is_numeric(name):
            return table.codes(name, self._scores[name]) + 1.0
        return table.numbers(name)

    @property
    def columns(self) -> list[str]:
        """The table's columns that the formula reads."""
        return list(self._columns)

    def require_intercept(self) -> "Design":
        """Refuse a formula such as ``"0 + x"`` in a model whose level is a named parameter."""
        if not self.intercept:
            raise ValueError(
                f'This model needs its intercept. Remove "0" or "-1" from "{self.formula}".'
            )
        return self

    def excluding(self, *outcomes: Any) -> "Design":
        """Refuse a formula that would explain an outcome by itself."""
        if found := [name for name in outcomes if name in self._columns]:
            problem = f'Column "{found[0]}" is the outcome, so it cannot be a covariate.'
            refuse_if_new(DataError(f'{problem} Remove it from the formula "{self.formula}".'))
        return self

    def _check_size(self, terms: formulas.Terms, table: Table) -> None:
        remedy = "Is one column an identifier? Leave it out, or model it as a group."
        for name, levels in self.levels.items():
            if len(levels) == 1:
                raise DataError(
                    f'Column "{name}" is constant: every row holds {listing(levels)}. '
                    "Remove it from the formula."
                )

        def width(expression: str) -> int:
            read = [name for name in terms.reads[expression] if name in self.levels]
            if expression.startswith("C(") and not read and terms.reads[expression]:
                return len(pd.unique(self._columns[terms.reads[expression][0]]))
            return max(
                (len(self.levels[n]) - 1 for n in read if n not in terms.compared), default=1
            )

        total = sum(prod(width(factor.expr) for factor in term.factors) for term in terms.formula)
        what = f'The formula "{self.formula}" makes'
        limits.DESIGN_COLUMNS.check(total, what, remedy)
        limits.DESIGN_CELLS.check(total * len(table), what, "Use fewer terms, or fewer rows.")

    def _encode(self, columns: dict[str, Any], table: Table) -> np.ndarray:
        from formulaic import ModelSpec
        from formulaic.errors import FormulaicError

        frame = pd.DataFrame(columns, index=pd.RangeIndex(len(table)), copy=False)
        spec = ModelSpec.from_spec(self._spec, output="numpy", na_action="ignore")
        try:
            with np.errstate(all="ignore"):
                coded: Any = spec.get_model_matrix(frame, context=_CONTEXT)
        except FormulaicError as error:
            raise DataError(
                f'Cannot compute the formula "{self.formula}" on these rows. {error} Check the '
                "columns' types. A bs() term needs extrapolation='extend' outside its fitted range."
            ) from None
        self._spec = coded.model_spec
        self.names: list[str] = list(self._spec.column_names)[self.intercept :]
        matrix = np.asarray(coded, dtype=float)[:, self.intercept :]
        matrix = np.ascontiguousarray(matrix).reshape(len(table), len(self.names))
        finite = np.isfinite(matrix)
        if not finite.all():
            first = int(finite.all(axis=0).argmin())
            table.refuse(
                self.names[first],
                ~finite[:, first],
                "is undefined or infinite",
                "Change the term (log1p for a column with zeros, say), or correct those rows.",
            )
        return matrix

    def _summarise(self, weights: np.ndarray) -> None:
        share = weights / weights.sum()
        present = self.matrix if weights.all() else self.matrix[weights > 0]
        low, high = present.min(axis=0), present.max(axis=0)
        constant = high - low <= 1e-13 * np.abs(high)
        if constant.any():
            raise DataError(
                f"The formula's columns {listing(np.array(self.names)[constant].tolist())} are "
                "constant: all rows hold the same value. Remove them from the formula."
            )
        self.mean = share @ self.matrix
        centred = self.matrix - (self.mean if self.intercept else 0)
        centred *= np.sqrt(share)[:, None]
        gram = centred.T @ centred
        size = np.sqrt(np.diag(gram))
        two_valued = ((present == low) | (present == high)).all(axis=0)
        self.spread = np.where(two_valued, high - low, size)
        self._size = size
        self._correlation = gram / np.outer(size, size)
        values, vectors = np.linalg.eigh(self._correlation)
        if values.size and values[0] < _COLLINEAR**2 * 10 * len(values):
            involved = np.array(self.names)[np.abs(vectors[:, 0]) > 1e-4].tolist()
            raise DataError(
                f"The formula's columns {listing(involved)} are collinear: in all rows, one is a "
                "linear combination of the others. Remove one of them from the formula."
            )

    def root(self, information: float, prior_sd: np.ndarray) -> np.ndarray:
        """A triangular square root of the slopes' rough posterior covariance.

        ``information`` is the precision with which the data would fix a lone intercept.
        """
        precision = information * self._correlation + np.diag((prior_sd * self._size) ** -2.0)
        return np.linalg.cholesky(np.linalg.inv(precision)) / self._size[:, None]

    def least_squares(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The slopes of a weighted regression of ``y`` on the columns, to start a search from."""
        share = weights / weights.sum()
        deviation = share * (y - self.intercept * (share @ y))
        ridge = self._correlation + 1e-6 * np.eye(len(self.names))
        return np.linalg.solve(ridge, deviation @ self.matrix / self._size) / self._size

    def encode(self, table: Table) -> np.ndarray:
        """The design matrix of new rows, with the fitted levels, centres and knots."""
        if not self._columns:
            return np.empty((len(table), 0))
        columns = {
            name: pd.Categorical.from_codes(table.codes(name, self.levels[name]), self.levels[name])
            if name in self.levels
            else self._numbers(table, name)
            for name in self._columns
        }
        return self._encode(columns, table)

    def cells_without(self, outcome: np.ndarray) -> list[str]:
        """Name the levels of factors and two-valued columns in which ``outcome`` is all zero."""
        found = []
        for name, column in self._columns.items():
            if name in self.levels or len(pd.unique(column[:1000])) <= 2:
                codes, levels = pd.factorize(column)
                if name in self.levels or len(levels) == 2:
                    empty = np.bincount(codes, outcome) == 0
                    found += [f"{name} = {listing([level])}" for level in levels[empty]]
        products = [i for i, name in enumerate(self.names) if ":" in name]
        unseen = [i for i in products if not self.matrix[outcome > 0, i].any()]
        return found + [self.names[i] for i in unseen]
