"""Record array operations as instructions for the `interpreter`.

An array that depends on the parameters is known by its elements' addresses. Indexing, reshaping and
broadcasting those addresses is done here, once, and costs the interpreter nothing.
"""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from .callback import Callback
from .interpreter import WIDTH, WORK, Code, Loop, loop_of, play

MOST_WORK = 300_000
"""Elements written for one gradient. Beyond this, compiling repays itself within ten fits."""


class Unsuited(Exception):
    """The graph is too large for a tape, or has an Op that no instruction computes."""


class Cells(NamedTuple):
    """An array that depends on the parameters."""

    addresses: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        """What ``np.shape`` reads."""
        return self.addresses.shape


Value = Any
"""`Cells`, or a constant array."""


class _Run(NamedTuple):
    """Evenly spaced addresses."""

    first: int
    stride: int


class Tape:
    """A list of instructions that begins with a vector ``z`` in its working memory."""

    def __init__(self, size: int, rows: int) -> None:
        if 10 * rows > MOST_WORK:  # No gradient takes fewer passes over the rows.
            raise Unsuited
        self._instructions: list[list[int]] = []
        self._arrays: dict[Any, np.ndarray] = {}
        self._done: dict[Any, np.ndarray] = {}
        self._loops: dict[np.ufunc, Loop] = {}
        self._used, self._limit = 0, MOST_WORK
        self.z = Cells(self._allocate(size))

    def _allocate(self, count: int) -> np.ndarray:
        first = self._used
        self._used += count
        if self._used > self._limit:
            raise Unsuited
        return WORK + 8 * np.arange(first, self._used)

    def _keep(self, array: np.ndarray) -> int:
        """The address of a copy that lasts as long as the tape."""
        key = (array.dtype, array.tobytes())
        return self._arrays.setdefault(key, np.array(array, order="C")).ctypes.data

    def _loop(self, ufunc: np.ufunc) -> tuple[int, int, int]:
        if (loop := self._loops.get(ufunc) or loop_of(ufunc)) is None:
            raise Unsuited
        return self._loops.setdefault(ufunc, loop).addresses

    def addresses(self, value: Value) -> np.ndarray:
        """Where each element of either kind of value is."""
        if isinstance(value, Cells):
            return value.addresses
        array = np.asarray(value, dtype=float)
        # Comparing bits tells the zeros apart, whose reciprocals differ.
        if array.size and (array.view(np.int64) == array.flat[0].view(np.int64)).all():
            return np.full(array.shape, self._keep(array.flat[0]))
        return self._keep(array) + 8 * np.arange(array.size).reshape(array.shape)

    def _emit(self, code: Code, count: int, runs: Sequence[_Run], loop: Sequence[int] = ()) -> None:
        firsts, strides = zip(*runs, *[(0, 0)] * (4 - len(runs)), strict=True)
        self._instructions.append([code, count, *firsts, *strides, *loop, 0, 0, 0][:WIDTH])

    def _new(
        self, code: Code, count: int, runs: list[_Run], loop: Sequence[int] = ()
    ) -> np.ndarray:
        """The addresses of an instruction's result. An instruction that is repeated runs once."""
        key = (code, count, *runs, *loop)
        if key not in self._done:
            self._done[key] = out = self._allocate(count)
            self._emit(code, count, [*runs, _Run(out[0], 8)], loop)
        return self._done[key]

    def _run(self, addresses: np.ndarray, *, packed: bool = False) -> _Run:
        """Elements in order and evenly spaced or, if ``packed``, adjacent. It may take a copy."""
        flat = addresses.ravel()
        if not flat.size:
            raise Unsuited
        steps = np.diff(flat)
        stride = int(steps[0]) if steps.size else 8 * packed
        if (steps == stride).all() and (stride == 8 if packed else 0 <= stride < 2**24):
            return _Run(flat[0], stride)
        return _Run(self._new(Code.GATHER, flat.size, [_Run(self._keep(flat), 8)])[0], 8)

    def _packed(self, value: Value) -> _Run:
        if isinstance(value, Cells):
            return self._run(value.addresses, packed=True)
        return _Run(self._keep(np.asarray(value, dtype=float)), 8)

    def _copy(self, addresses: np.ndarray) -> np.ndarray:
        """A copy that nothing else shares, to be changed in place."""
        out = self._allocate(addresses.size)
        self._emit(Code.GATHER, out.size, [_Run(self._keep(addresses), 8), _Run(out[0], 8)])
        return out.reshape(addresses.shape)

    def apply(self, function: np.ufunc | Code, *values: Value) -> Cells:
        """A ufunc, a comparison or a switch, with broadcasting."""
        arrays = np.broadcast_arrays(*map(self.addresses, values))
        shape, runs = arrays[0].shape, [self._run(array) for array in arrays]
        count = arrays[0].size if any(run.stride for run in runs) else 1
        if isinstance(function, Code):
            out = self._new(function, count, runs)
        else:
            out = self._new(Code.UFUNC, count, runs, self._loop(function))
        return Cells(np.resize(out, shape) if count > 1 else np.full(shape, out[0]))

    def reduce(self, ufunc: np.ufunc, value: Cells) -> Cells:
        """Combine all of an array's elements."""
        flat = value.addresses.ravel()
        if flat.size == 1:
            return Cells(flat.reshape(()))
        rest, out = self._run(flat), self._copy(flat[:1])
        runs = [_Run(out[0], 0), _Run(rest.first + rest.stride, rest.stride), _Run(out[0], 0)]
        self._emit(Code.UFUNC, flat.size - 1, runs, self._loop(ufunc))
        return Cells(out.reshape(()))

    def add_at(self, base: Value, index: Any, value: Value) -> Cells:
        """A copy of ``base`` after ``np.add.at(base, index, value)``."""
        out = self._copy(self.addresses(base))
        places = np.asarray(out[index])
        if places.size:
            added = self._run(np.broadcast_to(self.addresses(value), places.shape))
            self._emit(Code.SCATTER, places.size, [_Run(self._keep(places), 8), added])
        return Cells(out)

    def product(self, matrix: Value, vector: Value) -> Cells:
        """A matrix times a vector."""
        count, width = np.shape(matrix)
        runs = [self._packed(matrix)._replace(stride=8 * width), self._packed(vector)]
        return Cells(self._new(Code.PRODUCT, count, runs))

    def call(
        self, function: int, context: np.ndarray, values: Sequence[Value], shape: tuple[int, ...]
    ) -> Cells:
        """Call a costly C function that has the signature of a NumPy loop, on up to three arrays.

        An Op uses this in a method ``taped(tape, *inputs)``.
        """
        # Next to such a function, compiling the arithmetic around it would gain little.
        self._limit += MOST_WORK
        runs, loop = list(map(self._packed, values)), (function, self._keep(context), 0)
        return Cells(self._new(Code.UFUNC, prod(shape), runs, loop).reshape(shape))

    def join(self, values: Sequence[Value]) -> Cells:
        """The elements of several arrays as one vector."""
        return Cells(np.concatenate([self.addresses(value).ravel() for value in values]))

    def finish(self, outputs: Cells) -> Callback:
        """The callback whose log density and gradient are ``outputs``, end to end."""
        self._copy(outputs.addresses)
        steps = np.array(self._instructions, np.int64)
        table = np.array([self._used, steps.ctypes.data, steps.ctypes.data + steps.nbytes])
        owners = np.array([loop.owner for loop in self._loops.values()], dtype=object)
        return Callback(play, table, [steps, owners, *self._arrays.values()])
