"""Copy, split and identify PyTensor graphs, so that work on them is done once per structure."""

import hashlib
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.utils import CheckParameterValue
from pytensor.compile import SharedVariable
from pytensor.compile.ops import ViewOp
from pytensor.graph import Constant, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.type import TensorType

_KEPT = 256
_cache: OrderedDict[Hashable, Any] = OrderedDict()
_lock = threading.RLock()


def cached[T](key: Hashable, build: Callable[[], T]) -> T:
    """Build a value once, keeping the most recently used ones."""
    with _lock:
        if key not in _cache:
            _cache[key] = build()
            if len(_cache) > _KEPT:
                _cache.popitem(last=False)
        _cache.move_to_end(key)
        return _cache[key]


def _constant_key(constant: Constant) -> Hashable:
    if isinstance(constant.data, np.ndarray | np.generic):
        return constant.type, hashlib.blake2b(constant.data.tobytes(), digest_size=16).digest()
    return constant.type, repr(constant.data)


def structure(roots: Sequence[Variable]) -> tuple[Hashable, list[Any]]:
    """A key that is equal for graphs that differ only in their data, and those data variables."""
    numbers: dict[Variable, int] = {}
    parts: list[Any] = []
    data = []

    def number(variable: Variable) -> int:
        if variable not in numbers:
            numbers[variable] = len(numbers)
            parts.append(
                _constant_key(variable) if isinstance(variable, Constant) else variable.type
            )
            if isinstance(variable, SharedVariable) and isinstance(variable.type, TensorType):
                data.append(variable)
        return numbers[variable]

    for node in toposort(roots):
        parts.append((type(node.op), node.op, tuple(map(number, node.inputs))))
        numbers.update({out: len(numbers) + i for i, out in enumerate(node.outputs)})
    ends = tuple((root.name, number(root)) for root in roots)
    return _Key((tuple(parts), ends)), data


class _Key:
    """A long tuple that is hashed once."""

    def __init__(self, parts: Hashable) -> None:
        self._parts, self._hash = parts, hash(parts)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Key) and self._parts == other._parts


def _is_two(variable: Variable) -> bool:
    while variable.owner and isinstance(variable.owner.op, DimShuffle):
        variable = variable.owner.inputs[0]
    return isinstance(variable, Constant) and variable.data.size == 1 and variable.data.item() == 2


def rebuild(
    outputs: Sequence[Variable],
    replacements: Mapping[Any, Any],
    substitute: Callable[[Any, list[Any]], Any] | None = None,
) -> list[Any]:
    """Copy a graph onto new inputs, computing repeated expressions once.

    A parameter outside its range gives a log density of minus infinity, as in PyMC's samplers.
    This is one pass, where PyTensor's rewriter would take longer than a small model's whole fit.
    ``substitute(op, inputs)`` may give another expression for a node's output.
    """
    copies: dict[Any, Any] = dict(replacements)
    seen: dict[Hashable, Any] = {}

    def copy(variable: Variable) -> Any:
        if variable not in copies and isinstance(variable, Constant):
            copies[variable] = seen.setdefault(_constant_key(variable), variable)
        return copies.get(variable, variable)

    for node in toposort(outputs, blockers=replacements):
        inputs = [copy(variable) for variable in node.inputs]
        key = (node.op, *inputs)
        if key in seen:
            pass
        elif substitute and (other := substitute(node.op, inputs)) is not None:
            seen[key] = [other]
        elif isinstance(node.op, ViewOp):
            seen[key] = inputs
        elif isinstance(node.op, CheckParameterValue):
            seen[key] = [
                pt.switch(reduce(pt.and_, map(pt.as_tensor, inputs[1:])), inputs[0], -np.inf)
            ]
        elif node.op == pt.pow and _is_two(inputs[1]) and inputs[0].type == node.outputs[0].type:
            seen[key] = [pt.sqr(inputs[0])]
        else:
            seen[key] = node.clone_with_new_inputs(inputs, strict=False).outputs
        for old, new in zip(node.outputs, seen[key], strict=True):
            copies.setdefault(old, new)
    return [copy(output) for output in outputs]


def dependence(outputs: Sequence[Variable], flags: Mapping[Any, int]) -> dict[Any, int]:
    """For each variable, the bitwise union of the flags of the inputs on which it depends."""
    found = dict(flags)
    for node in toposort(outputs, blockers=flags):
        union = 0
        for variable in node.inputs:
            union |= found.setdefault(variable, 0)
        found.update(dict.fromkeys(node.outputs, union))
    return found


def frontier(outputs: Sequence[Variable], inside: Callable[[Variable], bool]) -> list[Any]:
    """The variables, other than constants, that the inside part of a graph takes from the rest."""
    found: dict[Variable, None] = {}
    visited, waiting = set(), list(outputs)
    while waiting:
        variable = waiting.pop()
        if variable in visited or isinstance(variable, Constant):
            continue
        visited.add(variable)
        if not inside(variable):
            found[variable] = None
        elif variable.owner:
            waiting += variable.owner.inputs
    return list(found)
