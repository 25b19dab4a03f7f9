"""Random streams that depend on a seed and on what they are used for.

People give every call the same seed. If that alone set the stream, the draws of two fits would be
correlated, and the interval of a difference between them far too narrow.
"""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from pytensor.compile import SharedVariable
from pytensor.graph import Constant, Variable
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.traversal import toposort

Seed = int | np.random.Generator | np.random.SeedSequence | None


def generator(seed: Seed, *content: Any) -> np.random.Generator:
    """A stream that repeats, in any process, for the same seed and content, and for no other.

    Parameters
    ----------
    seed : int, Generator, SeedSequence or None
        A Generator advances, so that two calls with it differ.
    *content
        Arrays, numbers, text and PyTensor expressions, or lists, tuples and dicts of them. Any
        other object counts by the name of its type alone, since its repr may hold an address.
    """
    digest = hashlib.sha256()
    for piece in _pieces(content):
        digest.update(piece)
    entropy = np.random.default_rng(seed).integers(2**32, size=8)
    return np.random.default_rng([*entropy.tolist(), int.from_bytes(digest.digest())])


def _pieces(content: Any) -> Iterator[Any]:
    """Buffers that spell out the content."""
    if content is None or isinstance(content, str | bytes | int | float):
        yield f"{content!r},".encode()
    elif isinstance(content, Variable):
        yield from _pieces(described([content]))
    elif isinstance(content, Mapping):
        yield from _pieces(list(content.items()))
    elif isinstance(content, list | tuple):
        expressions = content and all(isinstance(item, Variable) for item in content)
        yield b"("
        for item in described(content) if expressions else content:
            yield from _pieces(item)
        yield b")"
    elif isinstance(content, slice):
        yield from _pieces((content.start, content.stop, content.step))
    elif hasattr(content, "tocoo"):
        sparse = content.tocoo()
        yield from _pieces((sparse.shape, sparse.row, sparse.col, sparse.data))
    elif hasattr(content, "__array__") and not isinstance(content, type):
        array = np.asarray(content)
        yield f"{array.dtype}{array.shape}".encode()
        if array.dtype.hasobject:
            yield from _pieces(array.ravel().tolist())
        else:
            yield array.ravel().view(np.uint8)
    else:
        yield type(content).__name__.encode()


def described(roots: Sequence[Variable], values: Mapping[Any, Any] | None = None) -> list[Any]:
    """The Ops of some expressions, how they connect, and the values of their constants and data.

    ``values`` stand in for those of some of the data.
    """
    numbers: dict[Variable, int] = {}
    parts: list[Any] = []

    def number(variable: Variable) -> int:
        if variable not in numbers:
            numbers[variable] = len(numbers)
            if isinstance(variable, Constant):
                parts.append(variable.data)
            elif isinstance(variable, SharedVariable):
                parts.append((values or {}).get(variable, variable.get_value(borrow=True)))
        return numbers[variable]

    for node in toposort(roots):
        parts.append(f"{list(map(number, node.inputs))}{list(map(number, node.outputs))}")
        parts.append(_operation(node.op))
    ends = [number(root) for root in roots]
    return [*parts, ends]


def _operation(op: Any) -> list[Any]:
    op = getattr(op, "core_op", op)
    if isinstance(op, HasInnerGraph):
        return [op, list(op.inner_outputs)]
    return [op, *(getattr(op, name, None) for name in getattr(op, "__props__", ()))]
