"""Copy, split and identify PyTensor graphs, so that work on them is done once per structure."""

import copy
import hashlib
import sys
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
from pytensor.tensor.random.type import RandomType

_KEPT = 512
_SOUND_EQUALITY = ("pytensor.", "pymc.", "ltsurv.", "hierarchical.")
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


def _content(value: Any) -> Any:
    """A key that is equal only for equal values. An unknown object equals only itself."""
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        return value.dtype, value.shape, hashlib.blake2b(value.tobytes(), digest_size=16).digest()
    if isinstance(value, bool | int | float | complex | str | bytes | None):
        return repr(value)
    if isinstance(value, np.ndarray):
        return value.shape, _content(list(value.flat))
    if isinstance(value, list | tuple):
        return type(value), *map(_content, value)
    if isinstance(value, dict):
        return dict, _content(list(value.items()))
    if isinstance(value, slice):
        return slice, _content([value.start, value.stop, value.step])
    if _is_sparse(value):
        entries = value.tocoo()
        return type(value), _content([value.shape, *entries.coords, entries.data])
    return _Identity(value)


def _is_sparse(value: Any) -> bool:
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(value)


class _Identity:
    """An object, compared by its id. Holding it stops another from taking that id."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def __hash__(self) -> int:
        return id(self._value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and self._value is other._value


def _constant_key(constant: Constant) -> Hashable:
    return constant.type, _content(constant.data)


def _op_key(op: Any) -> Any:
    """An Op that a user wrote may hold values that its equality leaves out."""
    inner = getattr(op, "core_op", None) or getattr(op, "scalar_op", None)
    key = [type(op), op, inner and _op_key(inner)]
    if not type(op).__module__.startswith(_SOUND_EQUALITY) and vars(op):
        key += [_Identity(op), _content(vars(op))]
    graphs = getattr(op, "inner_graphs", {}).values()
    return *key, *(structure(graph.outputs, graph.inputs)[0] for graph in graphs)


def structure(
    roots: Sequence[Variable], inputs: Sequence[Variable] = ()
) -> tuple[Hashable, list[Any]]:
    """A key that is equal for graphs that differ only in their data, and those data variables.

    The order of any ``inputs`` is part of the key, and whatever lies behind them is not.
    """
    numbers: dict[Variable, int] = {}
    parts: list[Any] = []
    data = []

    def number(variable: Variable) -> int:
        if variable not in numbers:
            numbers[variable] = len(numbers)
            constant = isinstance(variable, Constant)
            parts.append(_constant_key(variable) if constant else variable.type)
            if isinstance(variable, SharedVariable) and not isinstance(variable.type, RandomType):
                data.append(variable)
        return numbers[variable]

    parts.append(tuple(map(number, inputs)))
    for node in toposort(roots, blockers=inputs):
        parts.append((_op_key(node.op), tuple(map(number, node.inputs))))
        for output in node.outputs:
            numbers.setdefault(output, len(numbers))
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


def detach(outputs: Sequence[Variable], replacements: Mapping[Any, Any]) -> list[Any]:
    """An exact copy of a graph on new inputs, which shares no array with the user.

    A constant is the very array that the user passed, which may change while we keep the graph.
    """
    copies: dict[Any, Any] = dict(replacements)

    def copy_of(variable: Variable) -> Any:
        if variable not in copies and isinstance(variable, Constant):
            copies[variable] = _own(variable)
        return copies.get(variable, variable)

    for node in toposort(outputs, blockers=replacements):
        twin = node.clone_with_new_inputs(list(map(copy_of, node.inputs)), strict=False)
        for old, new in zip(node.outputs, twin.outputs, strict=True):
            copies.setdefault(old, new)
    return list(map(copy_of, outputs))


def _own(constant: Constant) -> Constant:
    if isinstance(constant.data, np.ndarray) or _is_sparse(constant.data):
        return type(constant)(constant.type, copy.deepcopy(constant.data), constant.name)
    return constant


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

    def copy_of(variable: Variable) -> Any:
        if variable not in copies and isinstance(variable, Constant):
            copies[variable] = seen.setdefault(_constant_key(variable), variable)
        return copies.get(variable, variable)

    for node in toposort(outputs, blockers=replacements):
        inputs = list(map(copy_of, node.inputs))
        key = (_op_key(node.op), *inputs)
        if key in seen:
            pass
        elif substitute and (other := substitute(node.op, inputs)) is not None:
            seen[key] = [other]
        elif isinstance(node.op, ViewOp):
            seen[key] = inputs
        elif isinstance(node.op, CheckParameterValue):
            valid = reduce(pt.and_, map(pt.as_tensor, inputs[1:]))
            seen[key] = [pt.switch(valid, inputs[0], -np.inf)]
        elif node.op == pt.pow and _is_two(inputs[1]) and inputs[0].type == node.outputs[0].type:
            seen[key] = [pt.sqr(inputs[0])]
        elif node.op == pt.add and node.outputs[0].dtype == "bool":
            # PyTensor's rewrites would merge this into a longer sum, where True + True is 2.
            seen[key] = [reduce(pt.or_, inputs)]
        else:
            seen[key] = node.clone_with_new_inputs(inputs, strict=False).outputs
        for old, new in zip(node.outputs, seen[key], strict=True):
            copies.setdefault(old, new)
    return list(map(copy_of, outputs))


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
