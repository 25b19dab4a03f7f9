"""Evaluate a PyTensor graph with NumPy, compiling nothing.

On blocks of tens of thousands of values NumPy's SIMD ufuncs outrun Numba's scalar ``exp`` and
``log``, and they release the GIL. PyTensor's Python linker is not thread-safe, and loops in Python
over each element of Ops that have no ufunc.
"""

import math
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
import pytensor
import pytensor.scalar as ps
from pytensor.compile import SharedVariable
from pytensor.graph import Apply, Constant, Variable
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.traversal import toposort
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import Dot
from pytensor.tensor.random.op import RNGConsumerOp
from pytensor.tensor.utils import import_func_from_string


def _softplus(x: np.ndarray) -> np.ndarray:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def _log1mexp(x: np.ndarray) -> np.ndarray:
    return np.where(x < -math.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x)))


def _switch(condition: np.ndarray, yes: np.ndarray, no: np.ndarray) -> np.ndarray:
    # Most switches guard a range that nothing leaves.
    count = np.count_nonzero(condition)
    if 0 < count < condition.size:
        return np.where(condition, yes, no)
    taken, shape = yes if count else no, np.broadcast(condition, yes, no).shape
    return taken if taken.shape == shape else np.broadcast_to(taken, shape)


def _matmul(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    # One matrix times a batch of vectors is a single matrix product.
    if a.ndim == 3 and len(a) == 1 and b.shape[2] == 1:
        return (b[:, :, 0] @ a[0].T)[:, :, None]
    return a @ b


_SCALAR: dict[type, Callable[..., Any]] = {
    ps.Softplus: _softplus,
    ps.Log1mexp: _log1mexp,
    ps.Sigmoid: lambda x: 1 / (1 + np.exp(-x)),
    ps.Switch: _switch,
    ps.Clip: np.clip,
    ps.Second: lambda a, b: np.broadcast_arrays(a, b)[1],
    ps.Identity: np.asarray,
    ps.Cast: np.asarray,
    ps.Reciprocal: lambda x: 1.0 / x,
    ps.Add: np.add,
    ps.Mul: np.multiply,
}


def narrowed(value: Any) -> Any:
    """A double-precision array in single precision. Anything else is unchanged."""
    with np.errstate(over="ignore"):
        return value.astype(np.float32) if getattr(value, "dtype", None) == np.float64 else value


def array_function(scalar: Any) -> Callable[..., Any] | None:
    """The function on arrays that does what a scalar Op does, if there is one."""
    function = _SCALAR.get(type(scalar)) or getattr(scalar, "on_arrays", None)
    if function is None and getattr(scalar, "nfunc_spec", None):
        return import_func_from_string(scalar.nfunc_spec[0])
    return function


def _elementwise(node: Apply, single: bool) -> Callable[..., Any] | None:
    scalar, dtype = node.op.scalar_op, node.outputs[0].type.dtype
    function = array_function(scalar)
    if function is None or len(node.outputs) > 1:
        return None
    if isinstance(scalar, ps.Add | ps.Mul) and len(node.inputs) != 2:
        function = partial(lambda pair, *terms: reduce(pair, terms), function)
    kinds = {variable.type.dtype for variable in node.inputs}
    if dtype == "bool" or kinds == {dtype}:
        return function
    dtype = "float32" if single and dtype == "float64" else dtype
    if isinstance(function, np.ufunc) and dtype.startswith("float"):
        return partial(function, dtype=dtype)
    return lambda *values: np.asarray(function(*values), dtype=dtype)


def _any_op(node: Apply) -> Callable[..., Any]:
    """Run an Op by its own implementation. The lock guards state, such as a Blockwise's cells."""
    op, lock = node.op, threading.Lock()
    if isinstance(getattr(op, "core_op", getattr(op, "scalar_op", op)), HasInnerGraph):
        free = [variable.type() for variable in node.inputs]
        inputs = [
            v if isinstance(v, Constant) else f for v, f in zip(node.inputs, free, strict=True)
        ]
        outputs = node.clone_with_new_inputs(inputs).outputs
        compiled = pytensor.function(free, outputs, on_unused_input="ignore")

        def run(values: Sequence[Any]) -> list[Any]:
            with lock:
                return compiled(*values)
    else:
        op.prepare_node(node, None, None, "py")

        def run(values: Sequence[Any]) -> list[Any]:
            storage: list[list[Any]] = [[None] for _ in node.outputs]
            with lock:
                op.perform(node, list(values), storage)
            return [cell[0] for cell in storage]

    return (lambda *values: run(values)[0]) if len(node.outputs) == 1 else lambda *v: run(v)


def implementation(node: Apply, single: bool = False) -> Callable[..., Any]:
    """A function from the values of a node's inputs to its output, or to a list of several."""
    op = node.op
    if isinstance(op, RNGConsumerOp):
        raise ValueError(
            f"The model draws from {op} outside its variables, as a Deterministic of a .dist() "
            "does. Make that a variable of the model."
        )
    if isinstance(op, Elemwise) and (function := _elementwise(node, single)):
        return function
    if isinstance(op, DimShuffle):
        order = [*op.shuffle, *op.drop]
        kept = [None if axis == "x" else slice(None) for axis in op.new_order]
        index: Any = (*kept, *[0] * len(op.drop), ...)
        return lambda x: np.asarray(x).transpose(order)[index]
    if isinstance(op, Blockwise) and isinstance(op.core_op, Dot):
        return _matmul
    if isinstance(op, Blockwise) and hasattr(op.core_op, "batched"):
        return op.core_op.batched
    return _any_op(node)


def _ufunc_of(function: Callable[..., Any]) -> bool:
    return isinstance(getattr(function, "func", function), np.ufunc)


class Program:
    """A graph as a list of NumPy calls. It holds no state, so threads can share it.

    An Op can offer a fast path: a scalar Op as ``on_arrays``, and any other as ``batched``, which
    takes inputs that have one more leading axis. A ``single`` program takes `narrowed` inputs, and
    stays in single precision wherever its Ops allow.
    """

    def __init__(
        self, inputs: Sequence[Variable], outputs: Sequence[Variable], *, single: bool = False
    ) -> None:
        nodes = list(toposort(outputs, blockers=inputs))
        slots = {variable: slot for slot, variable in enumerate(inputs)}
        self._arity = len(inputs)
        self._initial: list[Any] = [None] * len(inputs)
        self._shared: list[tuple[int, Any]] = []

        def slot(variable: Variable) -> int:
            if variable not in slots:
                slots[variable] = len(self._initial)
                value = variable.data if isinstance(variable, Constant) else None
                self._initial.append(narrowed(value) if single else value)
                if isinstance(variable, SharedVariable):
                    self._shared.append((slots[variable], variable))
                elif variable.owner is None and not isinstance(variable, Constant):
                    raise ValueError(f"The graph needs a value for {variable}.")
            return slots[variable]

        uses = Counter([*outputs, *(v for node in nodes for v in node.inputs)])
        writable: set[Variable] = set()
        self._steps = []
        for node in nodes:
            function = implementation(node, single)
            uses.subtract(node.inputs)
            spent = [v for v in dict.fromkeys(node.inputs) if not uses[v]]
            reuse = None
            if _ufunc_of(function) and node.outputs[0].type.ndim:
                kind = node.outputs[0].type
                alike = (
                    v
                    for v in spent
                    if v in writable
                    and (v.type.dtype, v.type.broadcastable) == (kind.dtype, kind.broadcastable)
                )
                reuse = next(map(slot, alike), None)
                writable.add(node.outputs[0])
            else:
                # Anything but a ufunc may return a view of its input.
                writable.difference_update(node.inputs)
            reads, writes = list(map(slot, node.inputs)), list(map(slot, node.outputs))
            self._steps.append((function, reads, writes, reuse, list(map(slot, spent))))
        self._outputs = list(map(slot, outputs))

    def __call__(self, *inputs: Any) -> list[np.ndarray]:
        """The outputs' values. They may be views of the inputs."""
        values = [*inputs, *self._initial[self._arity :]]
        for slot, variable in self._shared:
            values[slot] = variable.get_value(borrow=True)
        with np.errstate(all="ignore"):
            np.setbufsize(512)  # With a buffer longer than a row, NumPy copies broadcast operands.
            for function, reads, writes, reuse, spent in self._steps:
                arguments = [values[slot] for slot in reads]
                if reuse is not None:
                    values[writes[0]] = function(*arguments, out=values[reuse])
                elif len(writes) == 1:
                    values[writes[0]] = function(*arguments)
                else:
                    for slot, value in zip(writes, function(*arguments), strict=True):
                        values[slot] = value
                for slot in spent:
                    values[slot] = None
        return [values[slot] for slot in self._outputs]
