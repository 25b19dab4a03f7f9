"""Translate a model's gradient, with its data, into a `Tape`."""

from collections.abc import Callable
from functools import cache, partial, reduce
from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph import Apply, Constant
from pytensor.graph.traversal import toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor import basic, subtensor
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.math import Dot
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape

from .. import graphs
from ..program import array_function, implementation
from ..target import Target
from .callback import Callback
from .gradient import Gradient, gradient_of
from .interpreter import Code
from .tape import Cells, Tape, Unsuited, Value, shape_of

# Functions that have no instruction of their own, in terms of those that do. Truth is 0 or 1.
_SPELT_OUT: dict[Any, Callable[..., Any]] = {
    pt.softplus: lambda x: pt.maximum(x, 0) + pt.log1p(pt.exp(-abs(x))),
    pt.sigmoid: lambda x: 1 / (1 + pt.exp(-x)),
    pt.log1mexp: lambda x: pt.switch(x < -np.log(2), pt.log1p(-pt.exp(x)), pt.log(-pt.expm1(x))),
    pt.clip: lambda x, low, high: pt.minimum(pt.maximum(x, low), high),
    pt.gt: lambda x, y: pt.lt(y, x),
    pt.ge: lambda x, y: pt.le(y, x),
    pt.neq: lambda x, y: ~pt.eq(x, y),
    Elemwise(ps.isinf): lambda x: pt.eq(abs(x), np.inf),
    Elemwise(ps.isnan): lambda x: ~pt.eq(x, x),
}
_FUNCTIONS: dict[type, Any] = {
    ps.LT: Code.LESS,
    ps.LE: Code.AT_MOST,
    ps.EQ: Code.EQUAL,
    ps.AND: np.multiply,
    ps.OR: np.maximum,
    ps.Reciprocal: np.reciprocal,
}
_NEUTRAL = {np.add: 0, np.subtract: 0, np.multiply: 1, np.divide: 1}
# These pick from their first input, or read only its shape, and so work as well on addresses.
_MOVES = (
    *(DimShuffle, subtensor.Subtensor, subtensor.AdvancedSubtensor, basic.Split, basic.ExtractDiag),
    *(basic.Alloc, Reshape, SpecifyShape, CheckAndRaise),
)


def record(target: Target, centre: np.ndarray, root: np.ndarray) -> Callback | None:
    """The callback for a target, unless a tape does not suit it."""
    density = target.density
    try:
        tape = Tape(target.size, target.rows)
        z, leading = tape.z.addresses, len(root)
        turned = [tape.product(root, Cells(z[:leading]))] if leading else []
        point = tape.apply(np.add, centre, tape.join([*turned, Cells(z[leading:])]))

        gradient = gradient_of(density)
        outputs = density.cached("spelt out", partial(_spell_out, gradient))
        prepared = density.cached("implementations", lambda: cache(implementation))
        known = dict(
            zip(gradient.data, [v for part in density.distinct for v in part], strict=True)
        )
        for value, where, size in zip(gradient.values, target.slices, target.shapes, strict=True):
            # Integrated effects are not sampled, and stay at zero.
            known[value] = Cells(point.addresses[where].reshape(size)) if where else np.zeros(size)
        with np.errstate(all="ignore"):
            for node in toposort(outputs):
                inputs = [v.data if isinstance(v, Constant) else known[v] for v in node.inputs]
                moving = any(isinstance(value, Cells) for value in inputs)
                found = _translate(tape, node, inputs) if moving else prepared(node)(*inputs)
                known.update(zip(node.outputs, found if node.nout > 1 else [found], strict=True))

        log_density, *slopes = (v.data if isinstance(v, Constant) else known[v] for v in outputs)
        sampled = sorted((w.start, i) for i, w in enumerate(target.slices) if w)
        slope = tape.join([slopes[i] for _, i in sampled]).addresses
        turned = [tape.product(root.T, Cells(slope[:leading]))] if leading else []
        return tape.finish(tape.join([log_density, *turned, Cells(slope[leading:])]))
    except Unsuited:
        return None


def _spell_out(gradient: Gradient) -> list[Any]:
    return graphs.rebuild(
        [gradient.log_density, *gradient.slopes],
        {},
        lambda op, inputs: _SPELT_OUT[op](*inputs) if op in _SPELT_OUT else None,
    )


def _translate(tape: Tape, node: Apply, inputs: list[Value]) -> Any:
    """Record a node that has a moving input."""
    op, (first, *rest) = node.op, inputs
    if isinstance(op, Shape | Shape_i):
        return implementation(node)(first.addresses)
    if any(0 in shape_of(value) for value in inputs if isinstance(value, Cells)):
        raise Unsuited
    if hasattr(op, "taped"):
        return op.taped(tape, *inputs)
    if isinstance(op, Elemwise):
        return _elementwise(tape, node, inputs)
    if isinstance(op, CAReduce):
        return _reduction(tape, op, first)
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
    size = np.broadcast_shapes(*map(shape_of, (value, *others)))
    if isinstance(value, Cells):
        return Cells(np.broadcast_to(value.addresses, size))
    return np.broadcast_to(value, size)


def _elementwise(tape: Tape, node: Apply, inputs: list[Value]) -> Value:
    scalar, (first, *rest) = node.op.scalar_op, inputs
    if any(0 in shape_of(value) for value in inputs):
        raise Unsuited
    before, after = (np.dtype(v.type.dtype).kind for v in (node.inputs[0], node.outputs[0]))
    if isinstance(scalar, ps.Second):
        return _stretched(rest[0], first)
    if isinstance(scalar, ps.Identity | ps.Cast) and (after in ("f", before) or before == "b"):
        return first
    if isinstance(scalar, ps.Switch):
        if isinstance(first, Cells):
            return tape.apply(Code.SWITCH, *inputs)
        if np.all(first) or not np.any(first):
            return _stretched(rest[0] if np.all(first) else rest[1], *inputs)
        return Cells(np.where(first, *map(tape.addresses, rest)))
    # Doubles cannot stand for complex numbers, for bits of integers, or for sums that saturate.
    if after == "c" or isinstance(scalar, ps.Add if after == "b" else ps.AND | ps.OR | ps.Invert):
        raise Unsuited
    if isinstance(scalar, ps.Invert):
        return tape.apply(np.subtract, 1, first)
    function = _FUNCTIONS.get(type(scalar)) or array_function(scalar)
    if function not in _NEUTRAL:
        if isinstance(function, np.ufunc | Code) and node.nout == 1 and len(inputs) < 4:
            return tape.apply(function, *inputs)
        raise Unsuited

    def pair(x: Value, y: Value) -> Value:
        if not isinstance(y, Cells) and np.all(y == _NEUTRAL[function]):
            return _stretched(x, y)
        return tape.apply(function, x, y)

    if function in (np.add, np.multiply):
        # Constants combine here, and single numbers before arrays.
        inputs = sorted((v for v in inputs if isinstance(v, Cells)), key=_spans)
        if constants := [np.asarray(v, float) for v in (first, *rest) if not isinstance(v, Cells)]:
            constant = reduce(function, constants)
            inputs.insert(1 if np.ptp(constant) == 0 else len(inputs), constant)
    return reduce(pair, inputs)


def _spans(value: Cells) -> bool:
    return bool(np.ptp(value.addresses))


def _reduction(tape: Tape, op: CAReduce, value: Cells) -> Cells:
    function = _FUNCTIONS.get(type(op.scalar_op)) or array_function(op.scalar_op)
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
    if len(shape_of(left)) != 2 or len(shape_of(right)) != 2 or 0 in shape_of(left):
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
