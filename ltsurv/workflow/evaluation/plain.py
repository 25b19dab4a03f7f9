"""PyTensor's own evaluation: each Op's Python implementation, one node at a time.

This is what the fast routes are held to, and what is left when they all stand down. Unlike
PyTensor's Python linker it is thread-safe, and costs almost nothing to set up.
"""

import threading
from collections import Counter
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
import pytensor
import pytensor.scalar as ps
from pymc.logprob.utils import CheckParameterValue
from pytensor.compile import SharedVariable
from pytensor.compile.mode import Mode
from pytensor.conditional.op import IfElse
from pytensor.graph import Apply, Constant, Variable
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.traversal import toposort
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.random.op import RNGConsumerOp

from . import ops, proof

_MOST_LOOPED = 32  # elements for which PyTensor loops in Python, at a few microseconds each


def has_inner_graph(op: Any) -> bool:
    """Whether an Op holds a graph, or applies an Op that does."""
    return isinstance(getattr(op, "core_op", getattr(op, "scalar_op", op)), HasInnerGraph)


def perform(node: Apply, *, compiled: bool = False) -> Callable[..., list[Any]]:
    """A function from the values of a node's inputs to those of its outputs.

    An inner graph runs in Python, unless it is to be ``compiled``.
    """
    op = node.op
    if isinstance(op, RNGConsumerOp):
        raise ValueError(
            f"The model draws from {op} outside its variables, as a Deterministic of a .dist() "
            "does. Make that a variable of the model."
        )
    if isinstance(op, CheckParameterValue):
        return lambda value, *valid: [np.where(all(map(np.all, valid)), value, -np.inf)]
    if isinstance(op, IfElse):
        return lambda taken, *both: list(both[: node.nout] if taken else both[node.nout :])
    if isinstance(op, Elemwise) and isinstance(op.scalar_op, ps.Add | ps.Mul) and node.nin > 2:
        # PyTensor's Python code takes these in pairs, so that True + True + 0.5 is 1.5. Its
        # compiled code, which PyMC samples with, gives 2.5, and takes more than 32 operands.
        pair = np.add if isinstance(op.scalar_op, ps.Add) else np.multiply
        dtype = node.outputs[0].type.dtype
        return lambda *values: [np.asarray(reduce(pair, (np.asarray(v, dtype) for v in values)))]
    if has_inner_graph(op) and (compiled or not isinstance(op, Elemwise)):
        return _by_function(node, None if compiled else Mode("py", "stabilize"))
    return _by_perform(node)


def _by_perform(node: Apply) -> Callable[..., list[Any]]:
    lock = threading.Lock()  # An Op may keep state, as a Blockwise does in its cells.
    node.op.prepare_node(node, None, None, "py")

    def run(*values: Any) -> list[Any]:
        storage: list[list[Any]] = [[None] for _ in node.outputs]
        with lock:
            node.op.perform(node, list(values), storage)
        return [cell[0] for cell in storage]

    return run


def _by_function(node: Apply, mode: Mode | None) -> Callable[..., list[Any]]:
    free, lock = [variable.type() for variable in node.inputs], threading.Lock()
    inputs = [v if isinstance(v, Constant) else f for v, f in zip(node.inputs, free, strict=True)]
    outputs = node.clone_with_new_inputs(inputs).outputs
    function = pytensor.function(free, outputs, mode=mode, on_unused_input="ignore")

    def run(*values: Any) -> list[Any]:
        with lock:
            return function(*values)

    return run


def _spot_checked(node: Apply) -> Callable[..., list[Any]]:
    """Where PyTensor would loop over a long array, it checks some of the table's results."""
    run, op = perform(node), node.op
    if not isinstance(op, Elemwise) or getattr(op.scalar_op, "nfunc_spec", None):
        return run
    dtype, formula = node.outputs[0].type.dtype, ops.formula_of(op, node.inputs)
    function = ops.SELECTIONS.get(type(op.scalar_op)) or ops.ufunc_of(op, node.inputs)

    def checked(*values: Any) -> list[Any]:
        arrays = np.broadcast_arrays(*values)
        if arrays[0].size <= _MOST_LOOPED or not (formula or function):
            return run(*values)
        if formula:
            result = formula(np, *(np.asarray(value, dtype) for value in values))
        elif function:
            result = function(*values)
        result = np.asarray(result, dtype)
        spots = np.linspace(0, result.size - 1, _MOST_LOOPED).astype(int)
        (expected,) = run(*(array.flat[spots] for array in arrays))
        tolerance = 1e-5 if dtype == "float32" else 1e-10
        return [result] if proof.agree(result.flat[spots], expected, tolerance) else run(*values)

    return checked


class Plain:
    """A graph's outputs as a function of its inputs, which may stand in the middle of a graph.

    A parameter outside its range gives a log density of minus infinity, as in PyMC's samplers.
    """

    def __init__(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> None:
        self._inputs, self._outputs = inputs, outputs
        self._steps = [(node, _spot_checked(node)) for node in toposort(outputs, blockers=inputs)]
        self._uses = Counter([*outputs, *(v for node, _ in self._steps for v in node.inputs)])

    def __call__(self, *inputs: Any) -> list[Any]:
        """The outputs' values. An error in a branch that an ``ifelse`` leaves out is no error."""
        known, uses = dict(zip(self._inputs, inputs, strict=True)), self._uses.copy()

        def take(variable: Any) -> Any:
            if variable in known:
                uses[variable] -= 1
                return known[variable] if uses[variable] else known.pop(variable)
            if isinstance(variable, SharedVariable):
                return variable.get_value(borrow=True)
            return variable.data

        with np.errstate(all="ignore"):
            for node, run in self._steps:
                values = list(map(take, node.inputs))
                try:
                    _raise_any(values[:1] if isinstance(node.op, IfElse) else values)
                    results = run(*values)
                except proof.FAILURES as error:
                    results = [error] * node.nout
                for output, result in zip(node.outputs, results, strict=True):
                    known.setdefault(output, result)
        results = list(map(take, self._outputs))
        _raise_any(results)
        return results


def _raise_any(values: Sequence[Any]) -> None:
    for value in values:
        if isinstance(value, Exception):
            raise value
