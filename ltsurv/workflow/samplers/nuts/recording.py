"""Translate a model's gradient, with its data, into a `Tape`."""

from collections.abc import Callable, Sequence
from functools import cache, partial, reduce
from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.conditional.op import IfElse
from pytensor.graph import Apply, Constant
from pytensor.graph.traversal import toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor import basic, subtensor
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.math import Dot
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape

from ...evaluation import graphs, implementation, ops
from .callback import Callback
from .gradient import Gradient, Problem
from .interpreter import Code
from .tape import Cells, Tape, Unsuited, Value

# A tape holds doubles, with truth as 0 or 1, and NumPy's loops on truths do not give those.
_BY_OTHER_TESTS: dict[Any, Callable[..., Any]] = {
    np.greater: lambda x, y: pt.lt(y, x),
    np.greater_equal: lambda x, y: pt.le(y, x),
    np.not_equal: lambda x, y: ~pt.eq(x, y),
    np.isinf: lambda x: pt.eq(abs(x), np.inf),
    np.isnan: lambda x: ~pt.eq(x, x),
}
_GIVING_TRUTH: dict[Any, Any] = {
    np.less: Code.LESS,
    np.less_equal: Code.AT_MOST,
    np.equal: Code.EQUAL,
    **dict.fromkeys([np.bitwise_and, np.multiply, np.minimum], np.multiply),
    **dict.fromkeys([np.bitwise_or, np.add, np.maximum], np.maximum),
}
# Doubles can stand for wide integers in these. They would neither wrap round nor have bits.
_GIVING_COUNTS = (np.add, np.subtract, np.multiply, np.maximum, np.minimum, np.absolute, np.square)
_NEUTRAL = {np.add: 0, np.subtract: 0, np.multiply: 1, np.divide: 1}
# These pick from their first input, or read only its shape, and so work as well on addresses.
_MOVES = (
    *(DimShuffle, subtensor.Subtensor, subtensor.AdvancedSubtensor, basic.Split, basic.ExtractDiag),
    *(basic.Alloc, Reshape, SpecifyShape, CheckAndRaise),
)
_JOINS = (basic.Join, basic.MakeVector)


def record(problem: Problem) -> Callback | None:
    """The callback for a problem, unless a tape does not suit it."""
    gradient, root = problem.gradient, problem.root
    try:
        tape = Tape(len(problem.centre), problem.rows)
        z, whitened = tape.z.addresses, len(root)
        turned = [tape.product(root, Cells(z[:whitened]))] if whitened else []
        point = tape.apply(np.add, problem.centre, tape.join([*turned, Cells(z[whitened:])]))

        gradient, tracer = graphs.cached((gradient.key, "tape"), partial(_prepare, gradient))
        known = dict(zip(gradient.data, problem.data, strict=True))
        for value, where, size in zip(gradient.values, problem.slices, problem.shapes, strict=True):
            if value.dtype != "float64":
                raise Unsuited
            known[value] = Cells(point.addresses[where].reshape(size)) if where else np.zeros(size)
        log_density, *slopes = tracer(tape, known)
        sampled = sorted((w.start, i) for i, w in enumerate(problem.slices) if w)
        slope = tape.join([slopes[i] for _, i in sampled]).addresses
        turned = [tape.product(root.T, Cells(slope[:whitened]))] if whitened else []
        return tape.finish(tape.join([log_density, *turned, Cells(slope[whitened:])]))
    except Unsuited:
        return None


def _prepare(gradient: Gradient) -> tuple[Gradient, "Tracer"]:
    return gradient, Tracer([gradient.log_density, *gradient.slopes])


class Tracer:
    """Some expressions, in Ops that have instructions, ready to go on any tape."""

    def __init__(self, outputs: Sequence[Any]) -> None:
        self._outputs = graphs.rebuild(
            graphs.rebuild(outputs, {}, ops.spell_out), {}, _by_other_tests
        )
        self._in_numpy = cache(implementation)

    def __call__(self, tape: Tape, known: dict[Any, Value]) -> list[Value]:
        """Record them, given the values of their inputs."""
        with np.errstate(all="ignore"):
            for node in toposort(self._outputs):
                inputs = [v.data if isinstance(v, Constant) else known[v] for v in node.inputs]
                moving = any(isinstance(value, Cells) for value in inputs)
                found = _translate(tape, node, inputs) if moving else self._in_numpy(node)(*inputs)
                known.update(zip(node.outputs, found if node.nout > 1 else [found], strict=True))
        return [v.data if isinstance(v, Constant) else known[v] for v in self._outputs]


def _by_other_tests(op: Any, inputs: Sequence[Any]) -> Any:
    test = _BY_OTHER_TESTS.get(ops.ufunc_of(op, inputs)) if isinstance(op, Elemwise) else None
    return test and test(*inputs)


def _instruction(node: Apply) -> Any:
    """The ufunc or code that gives a node's result exactly, when all its operands are doubles."""
    ufunc, dtype = ops.ufunc_of(node.op, node.inputs), node.outputs[0].type.dtype
    if ufunc and (dtype == "float64" or (dtype == "int64" and ufunc in _GIVING_COUNTS)):
        return ufunc
    if dtype == "bool" and ufunc in _GIVING_TRUTH:
        return _GIVING_TRUTH[ufunc]
    raise Unsuited


def _translate(tape: Tape, node: Apply, inputs: list[Value]) -> Any:
    """Record a node that has a moving input."""
    op, (first, *rest) = node.op, inputs
    if isinstance(op, Shape | Shape_i):
        return implementation(node)(first.addresses)
    if any(0 in np.shape(value) for value in inputs if isinstance(value, Cells)):
        raise Unsuited
    if not all(isinstance(v, Cells | np.ndarray | np.generic | int | None) for v in inputs):
        raise Unsuited
    if hasattr(op, "taped"):
        return op.taped(tape, *inputs)
    if isinstance(op, basic.ScalarFromTensor | basic.TensorFromScalar):
        return first
    if isinstance(op, Elemwise):
        return _elementwise(tape, node, inputs)
    if isinstance(op, CAReduce):
        return _reduction(tape, node, first)
    if isinstance(op, IfElse):
        branches = zip(rest[: node.nout], rest[node.nout :], strict=True)
        chosen = [_branch(tape, first, yes, no) for yes, no in branches]
        return chosen if node.nout > 1 else chosen[0]
    if node.outputs[0].type.dtype != "float64" and not isinstance(op, _MOVES + _JOINS):
        raise Unsuited
    if isinstance(op.core_op if isinstance(op, Blockwise) else op, Dot):
        return _product(tape, *inputs)
    if isinstance(op, basic.Join):
        return Cells(np.concatenate(list(map(tape.addresses, inputs)), axis=op.axis))
    if isinstance(op, basic.MakeVector):
        return tape.join(inputs)
    if isinstance(op, subtensor.IncSubtensor | subtensor.AdvancedIncSubtensor):
        return _update(tape, op, *inputs)
    if isinstance(op, _MOVES) and not any(isinstance(value, Cells) for value in rest):
        moved = implementation(node)(first.addresses, *rest)
        return list(map(Cells, moved)) if node.nout > 1 else Cells(np.asarray(moved))
    raise Unsuited


def _stretched(value: Value, *others: Value) -> Value:
    """A value, broadcast against others."""
    size = np.broadcast_shapes(*map(np.shape, (value, *others)))
    if isinstance(value, Cells):
        return Cells(np.broadcast_to(value.addresses, size))
    return np.broadcast_to(value, size)


def _branch(tape: Tape, condition: Value, yes: Value, no: Value) -> Value:
    if not isinstance(condition, Cells):
        return yes if condition else no
    if np.shape(yes) != np.shape(no):
        raise Unsuited
    return tape.apply(Code.SWITCH, condition, yes, no)


def _elementwise(tape: Tape, node: Apply, inputs: list[Value]) -> Value:
    scalar, (first, *rest) = node.op.scalar_op, inputs
    if any(0 in np.shape(value) for value in inputs):
        raise Unsuited
    before, after = node.inputs[0].type.dtype, node.outputs[0].type.dtype
    if after not in ops.DTYPES:
        raise Unsuited
    if isinstance(scalar, ps.Second):
        return _stretched(rest[0], first)
    if isinstance(scalar, ps.Identity | ps.Cast) and np.can_cast(before, after):
        return first
    if isinstance(scalar, ps.Cast) and after == "bool":
        return tape.apply(Code.SWITCH, first, 1, 0)
    if isinstance(scalar, ps.Switch):
        if isinstance(first, Cells):
            return tape.apply(Code.SWITCH, *inputs)
        if np.all(first) or not np.any(first):
            taken = rest[0] if np.all(first) else rest[1]
            return _stretched(taken if isinstance(taken, Cells) else taken.astype(after), *inputs)
        return Cells(np.where(first, *map(tape.addresses, rest)))
    if after == "bool" and ops.ufunc_of(node.op, node.inputs) is np.invert:
        return tape.apply(np.subtract, 1, first)
    function = _instruction(node)
    if function not in _NEUTRAL:
        if len(inputs) > (function.nin if isinstance(function, np.ufunc) else 2):
            raise Unsuited
        return tape.apply(function, *inputs)

    def pair(x: Value, y: Value) -> Value:
        if not isinstance(y, Cells) and np.all(y == _NEUTRAL[function]):
            return _stretched(x, y)
        return tape.apply(function, x, y)

    if function in (np.add, np.multiply):
        # Constants combine here, and single numbers before arrays.
        inputs = [value for value in inputs if isinstance(value, Cells)]
        inputs.sort(key=lambda cells: bool(np.ptp(cells.addresses)))
        if constants := [np.asarray(v, float) for v in (first, *rest) if not isinstance(v, Cells)]:
            constant = reduce(function, constants)
            inputs.insert(1 if np.ptp(constant) == 0 else len(inputs), constant)
    return reduce(pair, inputs)


def _reduction(tape: Tape, node: Apply, value: Cells) -> Cells:
    op, function = node.op, _instruction(node)
    size = value.addresses.shape
    axes = range(len(size)) if op.axis is None else op.axis
    left = [1 if axis in axes else length for axis, length in enumerate(size)]
    kept = [length for axis, length in enumerate(size) if axis not in axes]
    if np.prod(left) == value.addresses.size:
        return Cells(value.addresses.reshape(kept))
    if np.prod(left) == 1 and isinstance(function, np.ufunc):
        return Cells(tape.reduce(function, value).addresses.reshape(kept))
    if function is not np.add:
        raise Unsuited
    index = np.broadcast_to(np.arange(np.prod(left)).reshape(left), size)
    return Cells(tape.add_at(np.zeros(np.prod(left)), index, value).addresses.reshape(kept))


def _product(tape: Tape, left: Value, right: Value) -> Cells:
    if len(np.shape(left)) != 2 or len(np.shape(right)) != 2 or 0 in np.shape(left):
        raise Unsuited
    columns = map(Cells, right.addresses.T) if isinstance(right, Cells) else right.T
    return Cells(np.stack([tape.product(left, column).addresses for column in columns], axis=1))


def _update(tape: Tape, op: Any, base: Value, value: Value, *indices: Value) -> Cells:
    once = getattr(op, "ignore_duplicates", False)
    if once or any(isinstance(index, Cells) for index in indices):
        raise Unsuited
    index = tuple(subtensor.unflatten_index_variables(indices, op.idx_list))
    if not op.set_instead_of_inc:
        return tape.add_at(base, index, value)
    addresses = tape.addresses(base).copy()
    addresses[index] = tape.addresses(value)
    return Cells(addresses)
