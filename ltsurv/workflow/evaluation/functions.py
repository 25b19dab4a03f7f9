"""Evaluate a PyTensor graph with NumPy, compiling nothing.

On blocks of tens of thousands of values NumPy's SIMD ufuncs outrun Numba's scalar ``exp`` and
``log``, and they release the GIL. PyTensor's Python linker is not thread-safe, and loops in Python
over each element of Ops that have no ufunc.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.graph import Apply, Constant, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import Dot
from pytensor.tensor.subtensor import AdvancedIncSubtensor

from . import graphs, ops, plain, proof


def narrowed(value: Any) -> Any:
    """A double-precision array in single precision. Anything else is unchanged."""
    with np.errstate(over="ignore"):
        return value.astype(np.float32) if getattr(value, "dtype", None) == np.float64 else value


def _elementwise(node: Apply, single: bool) -> Callable[..., Any] | None:
    dtypes, dtype = [variable.type.dtype for variable in node.inputs], node.outputs[0].type.dtype
    if node.nout > 1 or not ops.DTYPES.issuperset([*dtypes, dtype]):
        return None
    wanted = "float32" if single and dtype == "float64" else dtype
    if select := ops.SELECTIONS.get(type(node.op.scalar_op)):
        return lambda *values: np.asarray(select(*values), wanted)
    if (ufunc := ops.ufunc_of(node.op, node.inputs)) is None:
        return None
    function: Any = ufunc
    if dtype != "bool" and set(dtypes) != {dtype}:
        function = partial(ufunc, dtype=wanted)
    if node.nin != ufunc.nin:  # A sum or a product has any number of operands.
        function = partial(lambda pair, *terms: reduce(pair, terms), function)
    try:  # NumPy may lack a loop for these dtypes, or promote them in another way.
        found = function(*(np.empty(0, each) for each in dtypes)).dtype
        return function if found in (dtype, wanted) else None
    except TypeError:
        return None


def _matmul(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    # One matrix times a batch of vectors is a single matrix product.
    if a.ndim == 3 and len(a) == 1 and b.shape[2] == 1:
        return (b[:, :, 0] @ a[0].T)[:, :, None]
    return a @ b


def _each_in_batch(node: Apply) -> Callable[..., list[np.ndarray]]:
    """A Blockwise as a loop that refuses results of unequal shapes. PyTensor broadcasts them."""
    depth = node.op.batch_ndim(node)
    inputs = [pt.tensor(dtype=v.type.dtype, shape=v.type.shape[depth:]) for v in node.inputs]
    core = Steps(inputs, node.op.core_op.make_node(*inputs).outputs)

    def run(*values: np.ndarray) -> list[np.ndarray]:
        batch = np.broadcast_shapes(*(value.shape[:depth] for value in values))
        wide = [np.broadcast_to(value, batch + value.shape[depth:]) for value in values]
        results = [core(*(value[*index, ...] for value in wide)) for index in np.ndindex(batch)]
        stacks = map(np.stack, zip(*results, strict=True))
        return [stack.reshape(batch + stack.shape[1:]) for stack in stacks]

    return run


def _adds_by_group(node: Apply) -> bool:
    """Whether a node is a batch of ``base[codes] += values`` on vectors, with one set of codes."""
    core = getattr(node.op, "core_op", None)
    if not isinstance(core, AdvancedIncSubtensor) or [v.ndim for v in node.inputs] != [2, 2, 2]:
        return False
    base, values, codes = node.inputs
    plain_sum = not (core.set_instead_of_inc or core.ignore_duplicates) and core.idx_list == (0,)
    one_set = codes.broadcastable[0] and np.dtype(codes.dtype).kind == "i"
    return plain_sum and one_set and base.dtype == values.dtype == "float64"


def _add_by_group(base: np.ndarray, values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    total = np.array(np.broadcast_to(base, (max(len(base), len(values)), base.shape[1])))
    places = np.arange(base.shape[1])[codes[0]]
    order = np.argsort(places, kind="stable")
    groups, starts = np.unique(places[order], return_index=True)
    values = np.broadcast_to(values, (len(values), len(order)))
    total[:, groups] += np.add.reduceat(values[:, order], starts, axis=1)
    return total


def implementation(node: Apply, single: bool = False) -> Callable[..., Any]:
    """A function from the values of a node's inputs to its output, or to a list of several."""
    op, core = node.op, getattr(node.op, "core_op", None)
    if isinstance(op, Elemwise) and (function := _elementwise(node, single)):
        return function
    if isinstance(op, DimShuffle):
        order = [*op.shuffle, *op.drop]
        kept = [None if axis == "x" else slice(None) for axis in op.new_order]
        index: Any = (*kept, *[0] * len(op.drop), ...)
        return lambda x: np.asarray(x).transpose(order)[index]
    if isinstance(core, Dot):
        return _matmul
    if _adds_by_group(node):
        return _add_by_group
    if core and hasattr(core, "batched"):
        return core.batched
    has_gufunc = hasattr(core, "gufunc_signature")
    looped = isinstance(op, Blockwise) and (plain.has_inner_graph(op) or not has_gufunc)
    run = _each_in_batch(node) if looped else plain.perform(node, compiled=True)
    if node.nout > 1:
        return run
    declares_bool = getattr(node.outputs[0], "dtype", None) == "bool"

    def only_output(*values: Any) -> Any:
        (result,) = run(*values)
        # PyTensor's cumulative sum of booleans holds integers, which our steps would not expect.
        if declares_bool and np.result_type(values[0]).kind == "b" != np.result_type(result).kind:
            raise TypeError(f"{op} gives another dtype than it declares.")
        return result

    return only_output


class Scratch:
    """Memory that one thread uses again for each block. Fresh memory costs a page fault."""

    def __init__(self) -> None:
        self._buffers: dict[int, np.ndarray] = {}

    def array(self, number: int, dtype: np.dtype, like: Sequence[Any]) -> np.ndarray:
        """One of the buffers, in the shape to which some arrays broadcast."""
        shape = np.broadcast(*like)
        size = shape.size * dtype.itemsize
        if number not in self._buffers or len(self._buffers[number]) < size:
            self._buffers[number] = np.empty(size + size // 8, np.uint8)  # Blocks vary a little.
        return np.ndarray(shape.shape, dtype, self._buffers[number])


class Steps:
    """A graph as a list of NumPy calls. It holds no state, so threads can share it.

    An Op that is not elementwise can offer a fast path as ``batched``, which takes inputs that
    have one more leading axis. ``single`` steps take `narrowed` inputs, and stay in single
    precision wherever their Ops allow.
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
        # A ufunc's result holds a numbered buffer, which is free again once the result is spent.
        writable: dict[Variable, int] = {}
        free: list[int] = []
        self._steps: list[tuple[Any, ...]] = []
        for node in nodes:
            function, kind = implementation(node, single), node.outputs[0].type
            uses.subtract(node.inputs)
            spent = [v for v in dict.fromkeys(node.inputs) if not uses[v]]
            reuse = buffer = None
            if isinstance(getattr(function, "func", function), np.ufunc) and kind.ndim:
                done = [v for v in spent if v in writable]
                form = (kind.dtype, kind.broadcastable)
                alike = [v for v in done if (v.type.dtype, v.type.broadcastable) == form]
                if alike:
                    reuse, number = slot(alike[0]), writable.pop(alike[0])
                else:
                    number = free.pop() if free else len(self._steps)
                    dtype = "float32" if single and kind.dtype == "float64" else kind.dtype
                    buffer = number, np.dtype(dtype)
                free += [writable.pop(v) for v in done if v in writable]
                writable[node.outputs[0]] = number
            else:
                # Anything but a ufunc may return a view of its input.
                for variable in node.inputs:
                    writable.pop(variable, None)
            reads, writes = list(map(slot, node.inputs)), list(map(slot, node.outputs))
            self._steps.append((function, reads, writes, reuse, buffer, list(map(slot, spent))))
        self._outputs = list(map(slot, outputs))

    def __call__(self, *inputs: Any, scratch: Scratch | None = None) -> list[np.ndarray]:
        """The outputs' values. They may be views of the inputs, or of the ``scratch``."""
        values = [*inputs, *self._initial[self._arity :]]
        for slot, variable in self._shared:
            values[slot] = variable.get_value(borrow=True)
        with np.errstate(all="ignore"):
            np.setbufsize(512)  # With a buffer longer than a row, NumPy copies broadcast operands.
            for function, reads, writes, reuse, buffer, spent in self._steps:
                arguments = [values[slot] for slot in reads]
                if reuse is not None:
                    values[writes[0]] = function(*arguments, out=values[reuse])
                elif scratch and buffer:
                    out = scratch.array(buffer[0], buffer[1], arguments)
                    values[writes[0]] = function(*arguments, out=out)
                elif len(writes) == 1:
                    values[writes[0]] = function(*arguments)
                else:
                    for slot, value in zip(writes, function(*arguments), strict=True):
                        values[slot] = value
                for slot in spent:
                    values[slot] = None
        return [values[slot] for slot in self._outputs]


class NumpyFunction:
    """A graph as a function of arrays: its `Steps` once they prove right, and else PyTensor's."""

    def __init__(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> None:
        self._inputs = [variable.type() for variable in inputs]
        self._outputs = graphs.detach(outputs, dict(zip(inputs, self._inputs, strict=True)))
        self._steps = Steps(self._inputs, graphs.rebuild(self._outputs, {}, ops.spell_out))
        key = graphs.structure(self._outputs, self._inputs)[0]
        unproved = partial(proof.Proof, "The NumPy evaluator")
        self._proof = graphs.cached((key, NumpyFunction), unproved)

    @cached_property
    def _plain(self) -> plain.Plain:
        return plain.Plain(self._inputs, self._outputs)

    def __call__(self, *inputs: Any) -> list[np.ndarray]:
        """The outputs' values. They may be views of the inputs."""
        try:
            found = self._steps(*inputs)
        except proof.FAILURES:
            return self._plain(*inputs)

        def trial() -> tuple[proof.Pairs, float]:
            pairs = list(zip(found, self._plain(*inputs), strict=True))
            rng = np.random.default_rng(0)
            near = [proof.nearby(value, rng) for value in inputs]
            with suppress(*proof.FAILURES):  # It may lie where an Op refuses to go.
                pairs += zip(self._steps(*near), self._plain(*near), strict=True)
            return pairs, proof.tolerance_of(self._outputs)

        return found if self._proof.holds(trial) else self._plain(*inputs)
