"""The one compiled function that plays every `Tape`.

It calls NumPy's and SciPy's own vectorised loops, without Python and without the GIL. This module
holds the only use of NumPy's low-level access to them.
"""

import ctypes
from enum import IntEnum
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from ...imports import numba_can_cache
from .callback import SIGNATURE

WORK = -(2**62)
"""Where the working memory seems to begin. Each call has its own, so chains can share a tape."""
WIDTH = 13
"""An instruction is its `Code`, a count, four addresses, their four strides, and a `loop_of`."""


class Code(IntEnum):
    """What an instruction does with its operands a, b, c and d, for each i below its count."""

    UFUNC = 0  # a ufunc's loop, with its inputs and then its output
    LESS = 1  # c[i] = a[i] < b[i]
    AT_MOST = 2
    EQUAL = 3
    SWITCH = 4  # d[i] = b[i] if a[i] else c[i]
    GATHER = 5  # b[i] = whatever is at the address a[i]
    SCATTER = 6  # add b[i] to whatever is at the address a[i]
    PRODUCT = 7  # c[i] = the i-th row of a, times b


class _CallInfo(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_ssize_t) for name in ("loop", "context", "extra")),
        ("needs_python", ctypes.c_bool),
    )


class Loop(NamedTuple):
    """The addresses that call a ufunc's loop on doubles. They last as long as the ``owner``."""

    addresses: tuple[int, int, int]
    owner: object


def loop_of(ufunc: Any) -> Loop | None:
    """A ufunc's loop, if it runs without Python. Whoever keeps the addresses must keep it too."""
    read = ctypes.PYFUNCTYPE(ctypes.POINTER(_CallInfo), ctypes.py_object, ctypes.c_char_p)
    try:
        floats = (np.dtype(float),) * ufunc.nin + (None,)
        dtypes, capsule = ufunc._resolve_dtypes_and_context(floats)
        ufunc._get_strided_loop(capsule)
        pointer_in = read(("PyCapsule_GetPointer", ctypes.pythonapi))
        info = pointer_in(capsule, b"numpy_1.24_ufunc_call_info")
    except (AttributeError, TypeError, ValueError):
        return None
    if info[0].needs_python or set(dtypes) != {np.dtype(float)}:
        return None
    return Loop((info[0].loop, info[0].context, info[0].extra), capsule)


def _pointer_to(element: Any) -> Any:
    kind = numba.types.CPointer(element)

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        (address,) = arguments
        cast = builder.bitcast if isinstance(address.type, ir.PointerType) else builder.inttoptr
        return cast(address, context.get_value_type(kind))

    return intrinsic(lambda _, address: (kind(address), generate))


_doubles, _integers = _pointer_to(numba.float64), _pointer_to(numba.int64)


@intrinsic
def call(_: Any, loop: Any, context: Any, data: Any, count: Any, strides: Any, extra: Any) -> Any:
    """Call the C function at an address, with five whole numbers or addresses."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(ir.IntType(32), [ir.IntType(64)] * 5)
        return builder.call(builder.inttoptr(arguments[0], kind.as_pointer()), arguments[1:])

    return numba.int32(*[numba.int64] * 6), generate


@numba.cfunc(
    SIGNATURE, cache=numba_can_cache(), error_model="numpy", fastmath={"reassoc", "contract"}
)
def play(size: int, z: Any, gradient: Any, result: Any, table: Any) -> int:
    """The table holds the size of the working memory and the tape's ends.

    The tape finds z at the start of that memory, and its last instruction gathers the outputs.
    """
    header = _integers(table)
    memory = np.empty(4 + header[0])
    origin = np.int64(memory.ctypes.data)
    operands, shift = _integers(origin), origin + 32 - WORK
    for i in range(np.int64(size)):
        memory[4 + i] = z[i]

    for at in range(header[1], header[2], 8 * WIDTH):
        step = _integers(at)
        for k in range(4):
            operands[k] = step[2 + k] + (shift if step[2 + k] < 0 else 0)
        code, count = step[0], step[1]
        if code == Code.UFUNC:
            if call(step[10], step[11], origin, at + 8, at + 48, step[12]):
                return 1
            continue
        a, b, c = _doubles(operands[0]), _doubles(operands[1]), _doubles(operands[2])
        by_a, by_b, by_c = step[6] >> 3, step[7] >> 3, step[8] >> 3
        places = _integers(operands[0])
        if code == Code.SWITCH:
            d = _doubles(operands[3])
            for i in range(count):
                yes, no = b[i * by_b], c[i * by_c]
                d[i] = yes if a[i * by_a] else no
        elif code == Code.GATHER:
            for i in range(count):
                b[i] = _doubles(places[i] + (shift if places[i] < 0 else 0))[0]
        elif code == Code.SCATTER:
            for i in range(count):
                _doubles(places[i] + shift)[0] += b[i * by_b]
        elif code == Code.PRODUCT:
            for i in range(count):
                total = 0.0
                for j in range(by_a):
                    total += a[i * by_a + j] * b[j]
                c[i] = total
        else:
            strictly, equally = code != Code.EQUAL, code != Code.LESS
            for i in range(count):
                x, y = a[i * by_a], b[i * by_b]
                c[i] = (strictly & (x < y)) | (equally & (x == y))

    first = (operands[1] - origin) // 8
    check = result[0] = memory[first]
    for i in range(np.int64(size)):
        gradient[i] = memory[first + 1 + i]
        check += gradient[i]
    return 0 if abs(check) < np.inf else 3
