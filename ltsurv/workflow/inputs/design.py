"""The design matrix of a linear predictor, without the columns that its own terms repeat."""

from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any, Self

import numpy as np

from ..errors import DataError, listing
from . import cells, formulas, orders
from .coding import Coding
from .orders import Block
from .tables import Table

_COLLINEAR = 1e-7


class Design:
    """The covariates of one linear predictor. The intercept is not among the columns.

    ``scores`` and ``leading`` are as in `Coding`.

    Attributes
    ----------
    names : list of str
        The columns of ``matrix``.
    dropped : list of str
        Columns that a spline, an empty cell or the leading column makes redundant.
    intercept : bool
        Whether the formula has an intercept.
    mean : ndarray
        Each column's weighted mean.
    remainders : Remainders
        What each column adds to its lower-order terms.
    """

    def __init__(
        self,
        formula: str,
        table: Table,
        weights: np.ndarray | None = None,
        scores: Mapping[str, Sequence[Any]] | None = None,
        leading: Any = None,
    ) -> None:
        coding = self.coding = Coding(formula, table, scores, leading)
        self.formula, self.intercept = formula, coding.intercept
        self.weights = weights = np.ones(len(table)) if weights is None else weights
        self._refuse_undefined(coding.matrix, table)
        blocks = self._blocks(leading)
        found = orders.redundant(coding.matrix, blocks, weights, self.intercept)
        self._kept = [i for i in range(len(coding.names)) if i not in found]
        self.names = [coding.names[i] for i in self._kept]
        self.dropped = [coding.names[i] for i in found]
        self.matrix = self._select(coding.matrix)
        self._refuse_constant()
        # Each dropped column as a sum of the others, which a new row must bear out.
        self._relations = {k: (others, *self._relation(k, others)) for k, others in found.items()}
        place = {column: position for position, column in enumerate(self._kept)}
        blocks = [b._replace(columns=[place[i] for i in b.columns if i in place]) for b in blocks]
        blocks = [block for block in blocks if block.columns]
        self.mean = weights @ self.matrix / weights.sum()
        self.remainders = orders.remainders(
            self.matrix, blocks, coding.numbers, weights, self.intercept
        )
        self._refuse_collinear()
        del coding.matrix

    def _blocks(self, leading: Any) -> list[Block]:
        blocks: list[Block] = []
        level = self.intercept
        for factors, columns in self.coding.terms:
            sources = frozenset(name for each in factors for name in each.columns)
            labelled = [each.text in self.coding.cells for each in factors]
            crossed = len(factors) > 1 and any(labelled)
            overlaps = crossed or any(each.basis for each in factors)
            degree = sum(each.degree for each in factors)
            block = Block(columns, sources, degree, all(labelled), overlaps)
            if leading is not None and not blocks:
                block = block._replace(degree=0.5, overlaps=True)
            if not level and np.allclose(self.coding.matrix[:, columns].sum(axis=1), 1):
                # This term stands in for the intercept, which is below every other.
                block, level = block._replace(sources=frozenset(), degree=0), True
            if any(each.powers for each in factors):
                steps = enumerate(columns)
                blocks += [block._replace(columns=[c], degree=degree + i / 1e4) for i, c in steps]
            else:
                blocks.append(block)
        return blocks

    def _relation(self, column: int, others: list[int]) -> tuple[np.ndarray, np.ndarray]:
        matrix = self.coding.matrix
        return orders.regress(matrix[:, others], matrix[:, [column]], self.weights, self.intercept)

    def _select(self, coded: np.ndarray) -> np.ndarray:
        whole = len(self._kept) == coded.shape[1]
        return coded if whole else np.ascontiguousarray(coded[:, self._kept])

    def _refuse_undefined(self, coded: np.ndarray, table: Table) -> None:
        finite = np.isfinite(coded)
        if not finite.all():
            first = int(finite.all(axis=0).argmin())
            table.refuse(
                self.coding.names[first],
                ~finite[:, first],
                "is undefined or infinite",
                "Change the term (log1p for a column with zeros, say), or correct those rows.",
            )

    def _refuse_constant(self) -> None:
        present = self.matrix if self.weights.all() else self.matrix[self.weights > 0]
        low, high = present.min(axis=0), present.max(axis=0)
        self._largest = np.maximum(-low, high)
        if (constant := high - low <= 1e-13 * self._largest).any():
            raise DataError(
                f"The formula's columns {listing(np.array(self.names)[constant].tolist())} are "
                "constant: all rows hold the same value. Remove them from the formula."
            )

    def _refuse_collinear(self) -> None:
        sums, gram, *_ = self.remainders
        size = np.sqrt(np.diag(gram))
        if (lost := size <= 1e-14 * self._largest).any():
            involved = sums[:, lost.argmax()] != 0
        else:
            values, vectors = np.linalg.eigh(gram / np.outer(size, size))
            if not values.size or values[0] >= _COLLINEAR**2 * 10 * len(values):
                return
            involved = np.abs(vectors[:, 0]) > 1e-4
        raise DataError(
            f"The formula's columns {listing(np.array(self.names)[involved].tolist())} are "
            "collinear: in all rows, one is a linear combination of the others. Remove one of them "
            "from the formula, or center() a covariate that lies very far from zero."
        )

    def after_leading(self) -> Self:
        """The design without its leading column, for a model that has its own term for that."""
        rest = copy(self)
        rest._kept, rest.names, rest.mean = self._kept[1:], self.names[1:], self.mean[1:]
        rest.matrix = np.ascontiguousarray(self.matrix[:, 1:])
        rest.remainders = self.remainders.without(0)
        return rest

    @property
    def columns(self) -> list[Any]:
        """The table's columns that the formula reads."""
        return list(self.coding.headers.values())

    @property
    def terms(self) -> list[tuple[str, list[int], bool]]:
        """Each term's text, its columns, and whether they are part of a curve."""
        found, terms = [], self.coding.terms
        reads = [{name for each in factors for name in each.columns} for factors, _ in terms]
        for (factors, columns), read in zip(terms, reads, strict=True):
            curved = any(each.basis or each.powers for each in factors) or reads.count(read) > 1
            if own := [self._kept.index(column) for column in columns if column in self._kept]:
                found.append((":".join(each.text for each in factors), own, curved))
        return found

    def sources(self, name: str) -> set[Any]:
        """The table's columns behind one of the design's."""
        position = self.coding.names.index(name)
        factors = next(factors for factors, columns in self.coding.terms if position in columns)
        return {self.coding.headers[column] for each in factors for column in each.columns}

    def labelled(self, variable: str) -> list[str]:
        """The names of the elements of a vector that holds this design's coefficients."""
        return [f"{variable}[{name}]" for name in self.names]

    def require_intercept(self) -> Self:
        """Refuse a formula such as ``"0 + x"`` in a model whose level is a named parameter."""
        if not self.intercept:
            raise ValueError(
                f'This model needs its intercept. Remove "0" or "-1" from "{self.formula}".'
            )
        return self

    def refuse_slips(self, *outcomes: Any) -> None:
        """Refuse a formula that would be misread, or would explain an outcome by itself."""
        formulas.refuse_slips(self.formula)
        if found := [name for name in outcomes if name in self.columns]:
            raise DataError(
                f'Column "{found[0]}" is the outcome, so it cannot be a covariate. Remove it from '
                f'the formula "{self.formula}".'
            )
        if found := [text for text, each in self.coding.expressions.items() if each.adds_truths]:
            raise ValueError(
                f'"{found[0]}" adds two comparisons. To count them, write 1*(a > 0) + (b > 0). '
                "For either one, write (a > 0) | (b > 0)."
            )

    def describe_dropped(self) -> str:
        """The dropped columns, and any empty cells behind them."""
        empty = cells.empty(self.coding, self.weights)
        why = f"; no row has {cells.joined(empty)}" if empty else ""
        return f"{listing(self.dropped)}, which other columns make redundant{why}"

    def without(self, outcome: np.ndarray) -> str:
        """Say where the ``outcome`` is all zero, so that a coefficient is bounded on one side."""
        if found := cells.without(self.coding, self.weights, outcome):
            return f"where {cells.joined(found)}"
        free = cells.separating(self.matrix, self.intercept, self.weights, outcome)
        names = np.array(self.names)[free].tolist()
        return f"on one side of a boundary in {listing(names)}" if names else ""

    def least_squares(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The slopes of a weighted regression of ``y`` on the columns, to start a search from."""
        share = weights / weights.sum()
        deviation = share * (y - self.intercept * (share @ y))
        gram, back = self.remainders.gram, orders.undone(self.remainders.sums)
        size = np.sqrt(np.diag(gram))
        ridge = gram / np.outer(size, size) + 1e-6 * np.eye(len(size))
        products = (deviation @ self.matrix - deviation.sum() * self.intercept * self.mean) @ back
        return back @ (np.linalg.solve(ridge, products / size) / size)

    def encode(self, table: Table, *, checked: bool = True) -> np.ndarray:
        """The design matrix of new rows. Unless unchecked, rows that it cannot code are refused."""
        coded = self.coding(table)
        if checked:
            self._refuse_undefined(coded, table)
        for column, (others, level, slopes) in self._relations.items() if checked else ():
            size = np.abs(coded[:, others]) @ np.abs(slopes) + np.abs(level) + 1e-3
            error = np.abs(coded[:, [column]] - level - coded[:, others] @ slopes)
            if (unknown := (error > 1e-6 * size)[:, 0]).any():
                sources = sorted(self.sources(self.coding.names[column]), key=str)
                first = table.frame.iloc[int(unknown.argmax())]
                held = " and ".join(f"{name} = {listing([first[name]])}" for name in sources)
                table.refuse(
                    sources[0],
                    unknown,
                    f"has values that the fitted rows cannot predict, such as {held},",
                    f'The fit dropped "{self.coding.names[column]}" for want of such rows. Leave '
                    "them out, or fit a formula without that term.",
                )
        return self._select(coded)
