"""Evaluate a graph for many draws and many rows, in blocks that stay in the processor's cache."""

from collections.abc import Callable, Iterator, Sequence
from math import sin
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable, vectorize_graph

from . import graphs
from .parallel import in_threads, slices
from .program import Program, narrowed

BLOCK = 196_608
"""Values in one block. With fewer, threads queue for the GIL. More would leave the cache."""
# Once glibc has freed a large array it keeps blocks on its heap. Until then it returns each to the
# system, and the page faults double the cost of evaluation.
np.empty(16 * BLOCK)
_BLOCK_ROWS = 2048
_TASK = 8 * BLOCK
_DRAW, _ROW = 1, 2

RowWise = tuple[Variable, Sequence[Variable]]
"""An expression, and its inputs that have one entry for each row."""


class Batched:
    """Expressions of parameters, prepared for arrays of draws.

    What depends on the draws alone is computed once a draw, and what depends on the rows alone
    once a row. Only the remainder costs draws times rows.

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
        self._single = single
        one = [parameter.type() for parameter in parameters]
        many = [pt.tensor(dtype=p.dtype, shape=(None, *p.type.shape)) for p in parameters]
        inputs = [variable.type() for variable in data]
        fresh = dict(zip([*parameters, *data], [*one, *inputs], strict=True))
        copies = graphs.rebuild([*outputs, *(term for term, _ in terms)], fresh)
        wide = vectorize_graph(copies, dict(zip(one, many, strict=True)))
        wide = [w if w.ndim > c.ndim else w[None] for w, c in zip(wide, copies, strict=True)]
        self._count = len(outputs)
        self._row_inputs = [[data.index(v) for v in by_row] for _, by_row in terms]

        per_draw: dict[Variable, None] = {}
        self._stages = []
        for term, positions in zip(wide[self._count :], self._row_inputs, strict=True):
            flags = dict.fromkeys(many, _DRAW) | {inputs[i]: _ROW for i in positions}
            level = graphs.dependence([term], flags)
            mixed = {v for v, flag in level.items() if flag == _DRAW | _ROW}
            taken = graphs.frontier([term], mixed.__contains__)
            of_rows = [v for v in taken if level[v] == _ROW]
            of_draws = [v for v in taken if level[v] != _ROW]
            per_draw |= dict.fromkeys(of_draws)
            places = [self._count + list(per_draw).index(v) for v in of_draws]
            inner = Program([*of_draws, *of_rows], [term], single=single)
            self._stages.append((Program(inputs, of_rows), places, inner))

        ends = [*wide[: self._count], *per_draw]
        level = graphs.dependence(ends, dict.fromkeys(many, _DRAW))
        fixed = graphs.frontier(ends, lambda v: level.get(v) == _DRAW)
        self._fixed = Program(inputs, fixed)
        self._per_draw = Program([*many, *fixed], ends)

    def bind(self, data: Sequence[np.ndarray], rows: Sequence[Any] | None = None) -> "Bound":
        """Fix the data and, optionally, choose the rows of each term."""
        blocks = []
        for term, positions in enumerate(self._row_inputs):
            chosen = {i: data[i] if rows is None else data[i][rows[term]] for i in positions}
            count = len(chosen[positions[0]])
            for block in slices(count, _BLOCK_ROWS) if count else []:
                values = [chosen[i][block] if i in chosen else v for i, v in enumerate(data)]
                prepare, places, inner = self._stages[term]
                of_rows = [narrowed(v) if self._single else v for v in prepare(*values)]
                blocks.append((term, block, of_rows, places, inner))
        kind = SingleBound if self._single else Bound
        return kind(self._per_draw, self._fixed(*data), self._count, blocks)


class Bound:
    """A `Batched` with its data. Each method takes one array of draws for each parameter."""

    def __init__(self, per_draw: Program, fixed: list[Any], count: int, blocks: list[Any]) -> None:
        self._per_draw, self._fixed, self._count, self._blocks = per_draw, fixed, count, blocks
        sizes = [block.stop - block.start for _, block, *_ in blocks]
        self.rows = sum(sizes)
        self._widest = max(sizes, default=0)

    def _run(self, draws: Sequence[np.ndarray], use: Callable[..., None], label: str) -> None:
        """Call ``use(which draws, outputs, blocks of terms)`` for each block of draws."""
        total = len(draws[0])
        width = max(1, *(array[0].size for array in draws))
        # Without terms, the outputs may hold arrays as long as the data.
        longest = self._widest or max((np.shape(v)[-1:] or (1,))[0] for v in [*self._fixed, 0])
        size = max(1, min(BLOCK // max(longest, 1), 2 * BLOCK // width, 2048))
        # Work that fills only one block is still worth sharing between two threads.
        parts = slices(total, min(size, -(-total // 2)) if total * self.rows > BLOCK else size)

        def task(some: slice) -> None:
            for part in parts[some]:
                values = self._per_draw(*(array[part] for array in draws), *self._fixed)
                use(part, values[: self._count], self._terms(values))

        per_task = _TASK // (size * max(self.rows, longest, width))
        in_threads(task, slices(len(parts), min(per_task, -(-len(parts) // 2))), label)

    def _terms(self, per_draw: list[np.ndarray]) -> Iterator[tuple[int, slice, np.ndarray]]:
        for term, block, of_rows, places, inner in self._blocks:
            yield term, block, inner(*(per_draw[place] for place in places), *of_rows)[0]

    def outputs(self, draws: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The whole expressions."""
        first = self._per_draw(*(array[:1] for array in draws), *self._fixed)[: self._count]
        results = [np.empty((len(draws[0]), *v.shape[1:]), v.dtype) for v in first]

        def use(part: slice, values: list[np.ndarray], _: Any) -> None:
            for result, value in zip(results, values, strict=True):
                result[part] = value

        self._run(draws, use, "Evaluating")
        return results

    def total(self, draws: Sequence[np.ndarray], weights: Sequence[np.ndarray]) -> np.ndarray:
        """The sum of the scalar outputs and of the weighted terms."""
        result = np.zeros(len(draws[0]))

        def use(part: slice, values: list[np.ndarray], terms: Any) -> None:
            with np.errstate(all="ignore"):
                result[part] = sum(values)
                for term, block, of_term in terms:
                    result[part] += np.vecdot(of_term, weights[term][block])

        self._run(draws, use, "Sampling")
        return result

    def pointwise(
        self,
        draws: Sequence[np.ndarray],
        places: Sequence[np.ndarray],
        size: int,
        weights: Sequence[np.ndarray] | None = None,
    ) -> np.ndarray:
        """An array (draws, size), in which each row of each term is added at its place."""
        result = np.zeros((len(draws[0]), size))
        plans = {
            (term, block.start): _scatter(places[term][block]) for term, block, *_ in self._blocks
        }

        def use(part: slice, _: Any, terms: Any) -> None:
            with np.errstate(all="ignore"):
                for term, block, values in terms:
                    weighted = values if weights is None else values * weights[term][block]
                    plans[term, block.start](result[part], weighted)

        self._run(draws, use, "Evaluating")
        return result


class SingleBound(Bound):
    """A `Bound` whose terms are in single precision.

    A number that all rows share is rounded alike in all of them, so its error would grow as their
    count. Nudging it up in some blocks and down in others makes those errors independent.
    """

    _nudges: dict[int, float]

    def dither(self, draws: Sequence[np.ndarray]) -> None:
        """Set the nudges from typical draws: far above rounding, and far below the posterior SD."""
        self._nudges = {
            place: 1e-5 * self.rows**0.5 * values.std()
            for place, values in enumerate(self._per_draw(*draws, *self._fixed))
            if values.dtype == float and values.size == len(draws[0]) and np.isfinite(values).all()
        }

    def _terms(self, per_draw: list[np.ndarray]) -> Iterator[tuple[int, slice, np.ndarray]]:
        rounded = list(map(narrowed, per_draw))
        for count, (term, block, of_rows, places, inner) in enumerate(self._blocks):
            for place in self._nudges.keys() & places:
                rounded[place] = narrowed(per_draw[place] + self._nudges[place] * sin(2.4 * count))
            yield term, block, inner(*(rounded[place] for place in places), *of_rows)[0]


def _scatter(places: np.ndarray) -> Callable[[np.ndarray, np.ndarray], None]:
    """A function that adds column j of its second argument to column ``places[j]`` of its first."""
    order = np.argsort(places, kind="stable")
    targets, starts = np.unique(places[order], return_index=True)
    in_order = bool((np.diff(places) >= 0).all())
    contiguous = targets[-1] - targets[0] + 1 == len(targets)
    where = slice(targets[0], targets[-1] + 1) if contiguous else targets

    def add(result: np.ndarray, values: np.ndarray) -> None:
        values = values if in_order else values[:, order]
        result[:, where] += (
            values if len(targets) == len(order) else np.add.reduceat(values, starts, 1)
        )

    return add
