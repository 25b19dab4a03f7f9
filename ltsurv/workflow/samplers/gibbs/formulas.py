"""A model's own expressions, as two C functions: a tape of its parameters, and a loop over rows."""

from collections.abc import Sequence
from functools import reduce
from math import prod
from typing import Any, NamedTuple

import numba
import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph import Constant
from pytensor.graph.traversal import ancestors, graph_inputs
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.subtensor import AdvancedSubtensor

from ...evaluation import NumpyFunction, Plain, graphs, ops
from ...modelling import ModelGraph
from ...numba_backend import compile_numba_function_src
from ..nuts import simd
from ..nuts.callback import Callback
from ..nuts.recording import Tracer
from ..nuts.tape import Cells, Tape, Unsuited

_PREDICTOR, _PARAMETERS = 1, 2
_SOURCE = """
def rows(n, predictor, columns, table, out):
    {before}
    for i in range(n):
        {body}
    return 0
"""


class Bound(NamedTuple):
    """The two functions, with a model's data."""

    tape: Callback
    """From the parameters to their log prior, each factor's root, and the loop's ``table``."""
    size: int
    """The length of the tape's input, and of its output after the log prior."""
    columns: np.ndarray


class _Loop:
    """The source of an elementwise expression of the rows' predictor.

    Attributes
    ----------
    columns, numbers, tables : list
        What it reads: vectors of data, single numbers, and vectors that a column indexes.
    """

    def __init__(self, output: Any, predictor: Any, values: Sequence[Any]) -> None:
        flags = {predictor: _PREDICTOR} | dict.fromkeys(values, _PARAMETERS)
        self._moves, self._names = graphs.dependence([output], flags), {predictor: "predictor[i]"}
        self.columns: list[Any] = []
        self.numbers: list[Any] = []
        self.tables: list[tuple[Any, int]] = []
        self._before: list[str] = []
        self._body: list[str] = []
        self._body.append(f"out[i] = {self._name(output)}")
        self.source = _SOURCE.format(
            before="\n    ".join(self._before), body="\n        ".join(self._body)
        )

    def _name(self, variable: Any) -> str:
        if variable not in self._names:
            expression, name = self._expression(variable), f"v{len(self._names)}"
            lines = self._before if all(variable.broadcastable) else self._body
            lines.append(f"{name} = {expression}" + " != 0" * (variable.dtype == "bool"))
            self._names[variable] = name
        return self._names[variable]

    def _expression(self, variable: Any) -> str:
        moves, node = self._moves.get(variable, 0), variable.owner
        if all(variable.broadcastable) and not moves & _PREDICTOR:
            if all(isinstance(leaf, Constant) for leaf in graph_inputs([variable])):
                return repr(float(Plain([], [variable])()[0].item()))
            self.numbers.append(variable)
            return f"table[{len(self.numbers) - 1}]"
        if variable.ndim != 1 or all(variable.broadcastable):
            raise Unsuited
        if not moves:
            return self._column(variable)
        if node and isinstance(node.op, Elemwise):
            return self._applied(node, list(map(self._name, node.inputs)))
        if moves & _PREDICTOR or not (node and isinstance(node.op, AdvancedSubtensor)):
            raise Unsuited
        table, *indices = node.inputs
        if table.ndim != 1 or self._moves.get(indices[0], 0):
            raise Unsuited
        # A look-up would keep the main loop from being vectorised, so it has a loop of its own.
        self.tables.append((table, len(self.columns)))
        held = f"out[{len(self.tables)} * n + i]"
        self._before.append(f"for i in range(n): {held} = table[int({self._column(indices[0])})]")
        return held

    def _column(self, variable: Any) -> str:
        self.columns.append(variable)
        return f"columns[{len(self.columns) - 1} * n + i]"

    @staticmethod
    def _applied(node: Any, names: list[str]) -> str:
        scalar, ufunc = node.op.scalar_op, ops.ufunc_of(node.op, node.inputs)
        if isinstance(scalar, ps.Switch):
            return "({1} if {0} else {2})".format(*names)
        if isinstance(scalar, ps.Second | ps.Identity):
            return names[-1]
        if isinstance(scalar, ps.Cast) and node.outputs[0].dtype == "float64":
            return f"np.float64({names[0]})"
        if ufunc is None or not hasattr(np, ufunc.__name__):
            raise Unsuited
        call = ufunc.__name__ if ufunc.__name__ in simd.KERNELS else f"np.{ufunc.__name__}"
        if ufunc.nin == 1:
            return f"{call}({names[0]})"
        return reduce(lambda first, second: f"{call}({first}, {second})", names)

    def compile(self) -> Any:
        """The C function, which Numba keeps on disk."""
        key = simd.fingerprint(__name__ + self.source)
        scope = {"__name__": __name__, "np": np, "inf": np.inf, "nan": np.nan, **simd.KERNELS}
        function = compile_numba_function_src(self.source, "rows", scope, cache_key=key)
        signature = numba.int64(numba.int64, *[numba.types.CPointer(numba.float64)] * 4)
        options: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract"}}
        return numba.cfunc(signature, cache=True, **options)(function)


class Formulas:
    """The functions of any model with one structure. They take the coefficients first.

    Attributes
    ----------
    order : list of int
        The positions among the model's free variables of those that are not group effects.
    owners : list of int
        For each of those, the factor whose covariance it sets, or -1.
    """

    def __init__(self, graph: ModelGraph) -> None:
        declared, model, free = graph.declared, graph.model, graph.free
        assert declared.predictor is not None
        top = [i for i, rv in enumerate(free) if rv.name not in declared.latent]
        first = declared.predictor.coefficients
        self.order = sorted(top, key=lambda i: free[i].name != first)
        roots = {tuple(each.names): each.root for each in declared.approximations}
        cells = [
            [pt.as_tensor(roots[tuple(term.effects)].get(at, 0.0)) for at in np.ndindex(d, d)]
            for term in declared.predictor.terms
            for d in [len(term.effects)]
        ]
        read = [set(ancestors(entries, blockers=free)) for entries in cells]
        self.owners = [
            next((f for f, r in enumerate(read) if free[i] in r), -1) for i in self.order
        ]

        entries = [entry for each in cells for entry in each]
        stated = [graph.terms[0].pointwise, declared.predictor.value, *entries]
        pointwise, linear, *entries = model.replace_rvs_by_values(stated)
        values, data = ([v.type() for v in each] for each in (graph.values, graph.inputs))
        predictor, weights = linear.type(), pt.vector()
        fresh = dict(zip([*graph.values, *graph.inputs], [*values, *data], strict=True))
        prior = model.logp(vars=[free[i] for i in top])
        outputs = graphs.detach([weights * pointwise, prior, *entries], fresh | {linear: predictor})
        self._values, self._data = [values[i] for i in self.order], [*data, weights]
        self.plain_prior = Plain([*self._values, *data], outputs[1:2])
        weighted, *outputs = graphs.rebuild(graphs.rebuild(outputs, {}), {}, ops.spell_out)
        own = [value for value, f in zip(self._values[1:], self.owners[1:], strict=True) if f < 0]
        if set(ancestors([weighted])) & (set(values) - set(own)):
            raise Unsuited

        self._loop = loop = _Loop(weighted, predictor, values)
        self._columns = NumpyFunction(self._data, loop.columns)
        self._tracer = Tracer([*outputs, *loop.numbers, *(table for table, _ in loop.tables)])
        self.rows, self.scratch = loop.compile(), 1 + len(loop.tables)

    def bind(self, data: Sequence[Any], shapes: Sequence[tuple[int, ...]]) -> Bound:
        """Give them a model's distinct data and weights, and the shapes of its parameters."""
        edges = np.cumsum([0, *map(prod, shapes)])

        def traced(size: int) -> tuple[Tape, list[Any]]:
            tape, known = Tape(size, 0), dict(zip(self._data, data, strict=True))
            for value, first, shape in zip(self._values, edges, shapes, strict=False):
                known[value] = Cells(tape.z.addresses[first : first + prod(shape)].reshape(shape))
            return tape, self._tracer(tape, known)

        # The interpreter copies as many numbers out as in, so both are padded to one length.
        lengths = [prod(np.shape(value)) for value in traced(edges[-1])[1]]
        size = max(edges[-1], sum(lengths) - 1)
        tape, outputs = traced(size)
        callback = tape.finish(tape.join([*outputs, np.zeros(size + 2 - sum(lengths))]))
        columns, first = np.array(self._columns(*data), dtype=float), len(self._loop.numbers)
        for k, (_, column) in enumerate(self._loop.tables, len(lengths) - len(self._loop.tables)):
            columns[column] = first + columns[column] % lengths[k]
            first += lengths[k]
        return Bound(callback, int(size), columns)
