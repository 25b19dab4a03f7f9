"""Lay out a model's effects, and gather its factors into blocks that are cheap to factorise.

Nested factors always share a block, since their Cholesky factor is as sparse as their precision.
Crossed ones share one while that costs no more than a few passes over the rows.
"""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from ...modelling import GroupTerms
from .cholesky import fill_in
from .state import CELL, GROUPS, START, WIDTH, Block

_PRODUCTS_A_ROW, _FREE_PRODUCTS = 3, 10_000  # what one factorisation of crossed factors may cost
_MOST_JOINT = 30  # groups whose effects one proposal can renew together


class Layout:
    """The effects of some rows' groups, as arrays of a `System` and as a sparse matrix."""

    def __init__(self, terms: GroupTerms, rows: np.ndarray) -> None:
        self._factors = terms.factors
        widths = np.array([len(term.effects) for term in terms])
        groups = np.array([len(term.factor) for term in terms])
        starts, columns, cells = (np.cumsum(n) - n for n in (groups * widths, widths, widths**2))
        self.factors = np.column_stack([starts, groups, widths, columns, cells])
        self.size = int(groups @ widths)
        codes = np.array([factor.codes[rows] for factor in self._factors])
        self.places = (starts[:, None] + widths[:, None] * codes).astype(np.uint32)
        matrices = [matrix[rows] for matrix in terms.fitted_matrices()]
        turns = list(map(_orthonormalising, matrices))
        backs = list(map(np.linalg.inv, turns))
        self.turns = np.array(
            [np.concatenate([m.ravel() for m in each]) for each in (turns, backs)]
        )
        self.slopes = np.ascontiguousarray(np.hstack(list(map(np.matmul, matrices, backs))).T)
        places = np.vstack(
            [at + np.arange(d)[:, None] for at, d in zip(self.places, widths, strict=True)]
        )
        by_row = np.arange(len(rows) + 1) * len(places)
        self._matrix = sparse.csr_array(
            (self.slopes.T.ravel(), places.T.ravel(), by_row), (len(rows), self.size)
        )
        present = self._matrix.copy()
        present.data[:] = 1
        # One more than the cell of the prior precision that joins each two effects of a group.
        self._cells = sparse.block_diag(
            [
                sparse.kron(sparse.eye_array(n), 1 + at + np.arange(d * d).reshape(d, d), "csr")
                for n, d, at in self.factors[:, [GROUPS, WIDTH, CELL]]
            ],
            "csr",
        )
        self._links = sparse.csr_array(present.T @ present + self._cells)

    def _where(self, members: Sequence[int]) -> np.ndarray:
        spans = self.factors[list(members)][:, [START, GROUPS, WIDTH]]
        return np.concatenate([at + np.arange(n * d) for at, n, d in spans])

    def _pattern(self, members: Sequence[int], budget: float) -> Any:
        """That of the Cholesky factor of some factors' precision, unless it costs too much."""
        where = self._where(members)
        lower = sparse.tril(self._links[where][:, where], format="csr")
        starts = np.zeros(len(where) + 1, np.int64)
        columns = np.empty(lower.nnz + (int(budget) if np.isfinite(budget) else 0), np.int64)
        if not fill_in(
            lower.indptr.astype(np.int64), lower.indices.astype(np.int64), starts, columns
        ):
            return None
        columns = columns[: starts[-1]]
        if (np.diff(starts) - 1)[columns].sum() > budget:
            return None
        return sparse.csr_array(
            (np.ones(len(columns)), columns, starts), lower.shape
        ).sorted_indices()

    def gathered(self) -> list[tuple[list[int], Any]]:
        """Each block's factors, finest first, and its pattern."""
        factors, budget = self._factors, _FREE_PRODUCTS + _PRODUCTS_A_ROW * self.places.shape[1]
        order = sorted(range(len(factors)), key=lambda f: -len(factors[f]))
        nested = {(f, g) for f, g in combinations(order, 2) if factors[f].within(factors[g].codes)}
        blocks: list[tuple[list[int], Any]] = []
        for f in order:
            if any(f in members for members, _ in blocks):
                continue
            members, pattern = [f], self._pattern([f], np.inf)
            for g in sorted(order, key=lambda g: nested.isdisjoint({(f, g), (g, f)})):
                wider = [each for each in order if each in (*members, g)]
                chain = nested.issuperset(combinations(wider, 2))
                if (
                    g != f
                    and (found := self._pattern(wider, np.inf if chain else budget)) is not None
                ):
                    members, pattern = wider, found
            blocks.append((members, pattern))
        # Crossing joins groups into one part, so a factor that has many also moves alone.
        for f in order:
            held = [(members[: members.index(f) + 1], p) for members, p in blocks if f in members]
            joint = (
                np.bincount(self._parts(*each)[-len(self._where([f])) :]).max() for each in held
            )
            if min(joint) > _MOST_JOINT * self.factors[f, WIDTH]:
                blocks.append(([f], self._pattern([f], np.inf)))
        return blocks

    def _parts(self, members: Sequence[int], pattern: Any) -> np.ndarray:
        """The connected part of each effect of a block's leading factors."""
        end = len(self._where(members))
        return connected_components(pattern[:end, :end], directed=False)[1]

    def block(self, members: list[int], pattern: Any, coefficients: int, parameters: int) -> Block:
        """A block with room for its values and directions, and the coefficients as a last level."""
        effects, levels = pattern.shape[0], len(members)
        where = np.r_[self._where(members), self.size + np.arange(coefficients)]
        lengths = effects + 1 + np.arange(coefficients)
        columns = np.concatenate([pattern.indices, *map(np.arange, lengths)])
        starts = np.r_[pattern.indptr, pattern.nnz + lengths.cumsum()]
        cells = np.zeros(len(columns), np.int64)
        cells[: pattern.nnz] = self._cells[where[pattern.tocoo().row], where[pattern.indices]]
        parts = np.zeros((levels + 1, self.size + coefficients), np.uint32)
        ends = []
        for level in range(levels):
            found = self._parts(members[: level + 1], pattern)
            parts[level, where[: len(found)]] = found
            ends.append(len(found))
        return Block(
            np.array([levels, 0, 0]),
            np.array(members),
            np.array([*ends, len(where)]),
            where.astype(np.uint32),
            starts.astype(np.int64),
            columns.astype(np.uint32),
            np.zeros((2, len(columns))),
            ((cells - 1) % (self.turns.shape[1] + 1)).astype(np.uint32),
            parts,
            parts.max(axis=1).astype(np.int64) + 1,
            np.zeros((3, parameters, parameters)),
        )

    def fill(
        self, blocks: Block, weights: np.ndarray, fixed: np.ndarray, prior: np.ndarray
    ) -> None:
        """Give the blocks the precisions of the surrogate and of the coefficients' prior."""
        weighted = self._matrix.copy()
        weighted.data *= np.repeat(weights, len(self.slopes))
        gram = sparse.csr_array(self._matrix.T @ weighted).sorted_indices()
        dense = np.hstack([(weighted.T @ fixed.T).T, (fixed * weights) @ fixed.T])
        for block in map(Block, *blocks):
            effects, last = block.ends[block.counts[0] - 1 :][:2]
            split, end = block.starts[[effects, last]]
            rows = np.repeat(block.where[:last], np.diff(block.starts[: last + 1])).astype(np.int64)
            columns = block.where[block.columns[:end]].astype(np.int64)
            block.values[0, :split] = gram[rows[:split], columns[:split]]
            at = rows[split:] - self.size, columns[split:]
            block.values[0, split:end] = dense[at]
            block.values[1, split:end] = np.pad(prior, ((0, 0), (self.size, 0)))[at]


def _orthonormalising(matrix: np.ndarray) -> np.ndarray:
    """An invertible R for which ``matrix @ inv(R)`` has uncorrelated columns of size 1."""
    size = np.sqrt((matrix**2).mean(axis=0))
    size[size == 0] = 1
    padded = np.vstack([matrix / size, np.zeros((len(size), len(size)))])
    turn = np.linalg.qr(padded, mode="r") / np.sqrt(len(matrix))
    np.fill_diagonal(turn, np.where(abs(turn.diagonal()) < 1e-10, 1, turn.diagonal()))
    return turn * size


def stacked(blocks: Sequence[Block]) -> Block:
    """Blocks padded along a new first axis, since Numba would compile anew for a longer tuple."""
    fields = []
    for arrays in zip(*blocks, strict=True):
        whole = np.zeros((len(arrays), *np.max([a.shape for a in arrays], axis=0)), arrays[0].dtype)
        for target, array in zip(whole, arrays, strict=True):
            target[tuple(map(slice, array.shape))] = array
        fields.append(whole)
    return Block(*fields)
