"""Two ways to evaluate expressions for many draws: all at once, or one draw at a time."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable, vectorize_graph

from . import graphs, ops
from .functions import NumpyFunction, Steps

_DRAW, _ROW = 1, 2

Function = Callable[..., list[np.ndarray]]


class Expressions(NamedTuple):
    """Whole ``outputs`` and row-wise ``terms``, with the positions of each term's rows in data."""

    parameters: list[Variable]
    data: list[Variable]
    outputs: list[Variable]
    terms: list[Variable]
    row_inputs: list[list[int]]


class TermStages(NamedTuple):
    """A term is ``inner`` of the per-draw values at ``places``, and of ``of_rows(*data)``."""

    of_rows: Function
    places: list[int]
    inner: Function
    in_single: Function | None = None


class Stages(NamedTuple):
    """``per_draw(*draws, *fixed(*data))`` gives the outputs, and then what the terms need."""

    fixed: Function
    per_draw: Function
    terms: list[TermStages]


def vectorised(graph: Expressions, single: bool) -> Stages:
    """What depends on the draws alone is computed once a draw, and on the rows alone once a row."""
    many = [pt.tensor(dtype=p.dtype, shape=(None, *p.type.shape)) for p in graph.parameters]
    copies = graphs.rebuild([*graph.outputs, *graph.terms], {}, ops.spell_out)
    wide = vectorize_graph(copies, dict(zip(graph.parameters, many, strict=True)))
    wide = [w if w.ndim > c.ndim else w[None] for w, c in zip(wide, copies, strict=True)]
    count = len(graph.outputs)

    per_draw: dict[Variable, None] = {}
    terms = []
    for term, positions in zip(wide[count:], graph.row_inputs, strict=True):
        flags = dict.fromkeys(many, _DRAW) | {graph.data[i]: _ROW for i in positions}
        level = graphs.dependence([term], flags)
        mixed = {v for v, flag in level.items() if flag == _DRAW | _ROW}
        taken = graphs.frontier([term], mixed.__contains__)
        of_rows = [v for v in taken if level[v] == _ROW]
        of_draws = [v for v in taken if level[v] != _ROW]
        per_draw |= dict.fromkeys(of_draws)
        places = [count + list(per_draw).index(v) for v in of_draws]
        inner = partial(Steps, [*of_draws, *of_rows], [term])
        in_single = inner(single=True) if single else None
        terms.append(TermStages(Steps(graph.data, of_rows), places, inner(), in_single))

    ends = [*wide[:count], *per_draw]
    level = graphs.dependence(ends, dict.fromkeys(many, _DRAW))
    fixed = graphs.frontier(ends, lambda v: level.get(v) == _DRAW)
    return Stages(Steps(graph.data, fixed), Steps([*many, *fixed], ends), terms)


def looped(graph: Expressions, evaluator: Callable[..., Function] = NumpyFunction) -> Stages:
    """Each draw in turn, which serves any graph, such as one whose shapes depend on the draw."""
    width, count = len(graph.parameters), len(graph.outputs)

    def over_draws(outputs: Sequence[Variable]) -> Function:
        one = evaluator([*graph.parameters, *graph.data], outputs)

        def run(*values: Any, scratch: Any = None) -> list[np.ndarray]:
            draws, data = values[:width], values[width:]
            results = [one(*(d[i, ...] for d in draws), *data) for i in range(len(draws[0]))]
            return list(map(np.stack, zip(*results, strict=True)))

        return run

    def unchanged(*data: Any) -> list[Any]:
        return list(data)

    whole, places = over_draws(graph.outputs), list(range(count, count + width))
    terms = [TermStages(unchanged, places, over_draws([term])) for term in graph.terms]
    return Stages(unchanged, lambda *values: [*whole(*values), *values[:width]], terms)
