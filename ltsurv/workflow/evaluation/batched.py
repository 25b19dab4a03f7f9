"""Evaluate a graph for many draws and many rows, in blocks that stay in the processor's cache."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from math import prod, sin
from typing import Any, NamedTuple

import numpy as np
from pytensor.graph import Variable

from ..parallel import in_threads, slices
from . import graphs, proof, stages
from .functions import Scratch, narrowed
from .plain import Plain
from .stages import Stages, TermStages

BLOCK = 196_608
"""Values in one block. With fewer, threads queue for the GIL. More would leave the cache."""
_BLOCK_ROWS = 2048
_TASK = 8 * BLOCK
_PROOF_ROWS = 16

RowWise = tuple[Variable, Sequence[Variable]]
"""An expression, and its inputs that have one entry for each row."""


class Batched:
    """Expressions of parameters, prepared for arrays of draws.

    What depends on the draws alone is computed once a draw, and what depends on the rows alone
    once a row. Only the remainder costs draws times rows. A graph for which that fails, or
    differs from PyTensor, is evaluated one draw at a time.

    Parameters
    ----------
    parameters : variables
        Inputs that get a leading axis of draws. They may stand in the middle of a graph.
    data : variables
        The other inputs, given to `bind`.
    outputs : variables
        Expressions that are evaluated whole.
    terms : list
        Row-wise expressions, which are evaluated in blocks of rows.
    single : bool
        Compute what costs draws times rows in single precision, which is about twice as fast.
        The caller must hold the results to those in double precision.
    """

    def __init__(
        self,
        parameters: Sequence[Any],
        data: Sequence[Any],
        outputs: Sequence[Variable] = (),
        terms: Sequence[RowWise] = (),
        *,
        single: bool = False,
    ) -> None:
        given = [*parameters, *data]
        fresh = [variable.type() for variable in given]
        expressions = [*outputs, *(term for term, _ in terms)]
        copies = graphs.detach(expressions, dict(zip(given, fresh, strict=True)))
        width, count = len(parameters), len(outputs)
        by_row = [[data.index(v) for v in variables] for _, variables in terms]
        parts = (fresh[:width], fresh[width:], copies[:count], copies[count:])
        self.graph = stages.Expressions(*parts, by_row)
        key = (graphs.structure(copies, fresh)[0], width, count, *map(tuple, by_row))
        self.proof = graphs.cached(key, partial(proof.Proof, "Evaluation of many draws at once"))
        self._kind = SinglePrecisionBatch if single else BoundBatch
        self.vectorised: Stages | None = None
        with suppress(*proof.FAILURES):
            self.vectorised = stages.vectorised(self.graph, single)

    @cached_property
    def looped(self) -> Stages:
        """The slower route."""
        return stages.looped(self.graph)

    def bind(self, data: Sequence[np.ndarray], rows: Sequence[Any] | None = None) -> "BoundBatch":
        """Fix the data and, optionally, choose the rows of each term."""
        chosen = [
            {i: data[i] if rows is None else data[i][rows[term]] for i in positions}
            for term, positions in enumerate(self.graph.row_inputs)
        ]
        return self._kind(self, data, chosen)


class _Block(NamedTuple):
    """Some rows of one term, with what depends on those rows alone."""

    term: int
    rows: slice
    of_rows: list[np.ndarray]
    stages: TermStages


class _Route(NamedTuple):
    """`Stages` with their data."""

    per_draw: stages.Function
    fixed: list[Any]
    blocks: list[_Block]


class BoundBatch:
    """A `Batched` with its data. Each method takes one array of draws for each parameter."""

    def __init__(
        self, batched: Batched, data: Sequence[Any], chosen: list[dict[int, np.ndarray]]
    ) -> None:
        self._batched, self._data, self._chosen = batched, data, chosen
        self._count = len(batched.graph.outputs)
        self._lengths = [len(next(iter(columns.values()))) for columns in chosen]
        # An input (row, step, column) makes each row cost as much as its steps.
        steps = [max(prod(v.shape[1:-1]) for v in columns.values()) for columns in chosen]
        self._pieces = [
            (term, rows)
            for term, length in enumerate(self._lengths)
            for rows in (slices(length, _BLOCK_ROWS * min(1, 8 / steps[term])) if length else [])
        ]
        self.rows = sum(self._lengths)
        self._widest = max(((r.stop - r.start) * steps[t] for t, r in self._pieces), default=0)
        self._fast: _Route | None = None
        if batched.vectorised and not batched.proof.failed:
            with suppress(*proof.FAILURES):
                self._fast = self._bind(batched.vectorised)

    def _data_at(self, term: int, rows: Any) -> list[Any]:
        chosen = self._chosen[term]
        return [chosen[i][rows] if i in chosen else value for i, value in enumerate(self._data)]

    def _block(self, term: int, rows: slice, of_term: TermStages) -> _Block:
        return _Block(term, rows, of_term.of_rows(*self._data_at(term, rows)), of_term)

    def _bind(self, route: Stages) -> _Route:
        blocks = [self._block(term, rows, route.terms[term]) for term, rows in self._pieces]
        return _Route(route.per_draw, route.fixed(*self._data), blocks)

    @cached_property
    def _slow(self) -> _Route:
        return self._bind(self._batched.looped)

    def _trial(self, draws: Sequence[np.ndarray]) -> tuple[proof.Pairs, float]:
        """Results for a few draws and rows, beside PyTensor's."""
        graph, fast = self._batched.graph, self._batched.vectorised
        assert fast is not None
        assert self._fast is not None
        reference = stages.looped(graph, Plain)

        def results(route: Stages, fixed: list[Any], few: list[np.ndarray]) -> list[np.ndarray]:
            per_draw = route.per_draw(*few, *fixed)
            found = per_draw[: self._count]
            for term, (of_rows, places, inner, _) in enumerate(route.terms):
                if length := self._lengths[term]:
                    rows = np.linspace(0, length - 1, min(length, _PROOF_ROWS)).astype(int)
                    data = of_rows(*self._data_at(term, rows))
                    found += inner(*(per_draw[place] for place in places), *data)
            return [np.broadcast_to(v, (len(few[0]), *v.shape[1:])) for v in found]

        try:
            expected = results(reference, list(self._data), few := _with_neighbours(draws))
        except proof.FAILURES:  # A neighbour may lie where an Op refuses to go.
            expected = results(reference, list(self._data), few := [d[[0, -1]] for d in draws])
        pairs = zip(results(fast, self._fast.fixed, few), expected, strict=True)
        return pairs, proof.tolerance_of([*graph.outputs, *graph.terms])

    def _by_best_route[T](self, draws: Sequence[np.ndarray], work: Callable[[_Route], T]) -> T:
        if self._fast and (
            not len(draws[0]) or self._batched.proof.holds(lambda: self._trial(draws))
        ):
            # A shape that depends on the draw may show itself only now. A true error recurs below.
            with suppress(*proof.FAILURES):
                return work(self._fast)
        return work(self._slow)

    def _run(
        self, route: _Route, draws: Sequence[np.ndarray], use: Callable[..., None], label: str
    ) -> None:
        """Call ``use(which draws, outputs, blocks of terms)`` for each block of draws."""
        total = len(draws[0])
        width = max(1, *(array[0].size for array in draws))
        # Without terms, the outputs may hold arrays as long as the data.
        longest = self._widest or max((np.shape(v)[-1:] or (1,))[0] for v in [*route.fixed, 0])
        size = max(1, min(BLOCK // max(longest, 1), 2 * BLOCK // width, 2048))
        # Work that fills only one block is still worth sharing between two threads.
        parts = slices(total, min(size, -(-total // 2)) if total * self.rows > BLOCK else size)

        scratches: dict[int, Scratch] = defaultdict(Scratch)

        def task(some: slice) -> None:
            scratch = scratches[threading.get_ident()] if total * self.rows > BLOCK else None
            for part in parts[some]:
                values = route.per_draw(*(array[part] for array in draws), *route.fixed)
                use(part, values[: self._count], self._terms(route, values, scratch))

        per_task = _TASK // (size * max(self.rows, longest, width))
        in_threads(task, slices(len(parts), min(per_task, -(-len(parts) // 2))), label)

    def _terms(
        self, route: _Route, per_draw: list[np.ndarray], scratch: Scratch | None
    ) -> Iterator[tuple[int, slice, np.ndarray]]:
        for term, rows, of_rows, (_, places, inner, _) in route.blocks:
            of_draws = [per_draw[place] for place in places]
            yield term, rows, inner(*of_draws, *of_rows, scratch=scratch)[0]

    def outputs(self, draws: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The whole expressions."""

        def work(route: _Route) -> list[np.ndarray]:
            first = route.per_draw(*(array[:1] for array in draws), *route.fixed)[: self._count]
            results = [np.empty((len(draws[0]), *v.shape[1:]), v.dtype) for v in first]

            def use(part: slice, values: list[np.ndarray], _: Any) -> None:
                for result, value in zip(results, values, strict=True):
                    if value.shape[1:] != result.shape[1:]:
                        raise ValueError("A result's shape must be the same in every draw.")
                    result[part] = value

            self._run(route, draws, use, "Evaluating")
            return results

        return self._by_best_route(draws, work)

    def total(self, draws: Sequence[np.ndarray], weights: Sequence[np.ndarray]) -> np.ndarray:
        """The sum of the scalar outputs and of the weighted terms."""
        result = np.zeros(len(draws[0]))

        def use(part: slice, values: list[np.ndarray], terms: Any) -> None:
            with np.errstate(all="ignore"):
                result[part] = sum(values)
                for term, block, of_term in terms:
                    result[part] += np.vecdot(of_term, weights[term][block])

        self._by_best_route(draws, lambda route: self._run(route, draws, use, "Sampling"))
        return result

    def pointwise(
        self,
        draws: Sequence[np.ndarray],
        places: Sequence[np.ndarray],
        size: int,
        weights: Sequence[np.ndarray] | None = None,
    ) -> np.ndarray:
        """An array (draws, size), in which each row of each term is added at its place."""
        plans = {(term, rows.start): _scatter(places[term][rows]) for term, rows in self._pieces}

        def work(route: _Route) -> np.ndarray:
            result = np.zeros((len(draws[0]), size))

            def use(part: slice, _: Any, terms: Any) -> None:
                with np.errstate(all="ignore"):
                    for term, block, values in terms:
                        weighted = values if weights is None else values * weights[term][block]
                        plans[term, block.start](result[part], weighted)

            self._run(route, draws, use, "Evaluating")
            return result

        return self._by_best_route(draws, work)


class SinglePrecisionBatch(BoundBatch):
    """A `BoundBatch` whose terms are in single precision, unless it evaluates one draw at a time.

    A number that all rows share is rounded alike in all of them, so its error would grow as their
    count. Nudging it up in some blocks and down in others makes those errors independent.
    """

    _nudges: dict[int, float]

    def _block(self, term: int, rows: slice, of_term: TermStages) -> _Block:
        block = super()._block(term, rows, of_term)
        if of_term.in_single is None:
            return block
        return block._replace(of_rows=list(map(narrowed, block.of_rows)))

    def dither(self, draws: Sequence[np.ndarray]) -> None:
        """Set the nudges from typical draws: far above rounding, and far below the posterior SD."""
        per_draw = self._by_best_route(draws, lambda route: route.per_draw(*draws, *route.fixed))
        self._nudges = {
            place: 1e-5 * self.rows**0.5 * values.std()
            for place, values in enumerate(per_draw)
            if values.dtype == float and values.size == len(draws[0]) and np.isfinite(values).all()
        }

    def _terms(
        self, route: _Route, per_draw: list[np.ndarray], scratch: Scratch | None
    ) -> Iterator[tuple[int, slice, np.ndarray]]:
        if route is not self._fast:
            yield from super()._terms(route, per_draw, scratch)
            return
        rounded = list(map(narrowed, per_draw))
        for count, (term, rows, of_rows, (_, places, _, inner)) in enumerate(route.blocks):
            assert inner is not None
            for place in self._nudges.keys() & places:
                rounded[place] = narrowed(per_draw[place] + self._nudges[place] * sin(2.4 * count))
            of_draws = [rounded[place] for place in places]
            yield term, rows, inner(*of_draws, *of_rows, scratch=scratch)[0]


def _with_neighbours(draws: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The first draw, and two points near the last."""
    rng = np.random.default_rng(0)
    return [np.concatenate([array[:1], proof.nearby(array[[-1, -1]], rng)]) for array in draws]


def _scatter(places: np.ndarray) -> Callable[[np.ndarray, np.ndarray], None]:
    """A function that adds column j of its second argument to column ``places[j]`` of its first."""
    order = np.argsort(places, kind="stable")
    targets, starts = np.unique(places[order], return_index=True)
    in_order = bool((np.diff(places) >= 0).all())
    contiguous = targets[-1] - targets[0] + 1 == len(targets)
    where = slice(targets[0], targets[-1] + 1) if contiguous else targets

    def add(result: np.ndarray, values: np.ndarray) -> None:
        values = values if in_order else values[:, order]
        distinct = len(targets) == len(order)
        result[:, where] += values if distinct else np.add.reduceat(values, starts, 1)

    return add
