"""Faster versions of the operations in which CVODES spends two thirds of a small system's solve.

SUNDIALS calls these through tables of function pointers, so that users can supply their own. Its
wheels are built without SIMD, and its band solver does not know that the matrix is a row of small
blocks. An entry is replaced only where the table holds the function that it stands for.
"""

import math
from typing import Any

import numba
import numpy as np
from numba import types

from . import library as c
from .library import address_of, doubles, jit, words

_ptr, _int, _real, _void = types.intp, types.intc, types.float64, types.void
_VECTOR_ENTRIES, _SOLVER_ENTRIES = 36, 12  # of each table; both are longer
_inlined: Any = numba.extending.register_jitable(forceinline=True, error_model="numpy")


@_inlined
def _values(vector: int) -> Any:
    """A serial vector points to its length, a flag and its values."""
    content = words(words(vector)[0])
    return numba.carray(doubles(content[2]), content[0])


@_inlined
def linear_sum(a: float, x: int, b: float, y: int, z: int) -> None:
    first, second, out = _values(x), _values(y), _values(z)
    # The compiler falls back on scalar code where it finds that two of its arrays overlap.
    if z == y:
        for i in range(len(out)):
            out[i] = a * first[i] + b * out[i]
    elif z == x:
        for i in range(len(out)):
            out[i] = a * out[i] + b * second[i]
    else:
        for i in range(len(out)):
            out[i] = a * first[i] + b * second[i]


@_inlined
def scale(a: float, x: int, z: int) -> None:
    values, out = _values(x), _values(z)
    if z == x:
        for i in range(len(out)):
            out[i] *= a
    else:
        for i in range(len(out)):
            out[i] = a * values[i]


def invert(x: int, z: int) -> None:
    values, out = _values(x), _values(z)
    for i in range(len(out)):
        out[i] = 1 / values[i]


def norm(x: int, w: int) -> float:
    values, weights, total = _values(x), _values(w), 0.0
    for i in range(len(values)):
        total += (values[i] * weights[i]) ** 2
    return math.sqrt(total / len(values))


def add_multiples(count: int, a: int, x: int, ys: int, zs: int) -> int:
    for k in range(count):
        linear_sum(doubles(a)[k], x, 1.0, words(ys)[k], words(zs)[k])
    return 0


def combine(count: int, a: int, xs: int, z: int) -> int:
    scale(doubles(a)[0], words(xs)[0], z)
    for k in range(1, count):
        linear_sum(doubles(a)[k], words(xs)[k], 1.0, z, z)
    return 0


@_inlined
def _blocks(matrix: int) -> tuple[Any, int, int]:
    """Where element (i, j) is ``entries[i + j * step]``, and the size of a block."""
    entries = doubles(c.SUNBandMatrix_Column(matrix, 0))
    return entries, c.SUNBandMatrix_LDim(matrix) - 1, c.SUNBandMatrix_UpperBandwidth(matrix) + 1


@jit
def _largest(work: np.ndarray, k: int) -> int:
    """The row, from ``k`` on, whose entry in column ``k`` is furthest from zero."""
    best = k
    for i in range(k + 1, len(work)):
        if abs(work[i, k]) > abs(work[best, k]):
            best = i
    return best


def invert_blocks(solver: int, matrix: int) -> int:
    """Replace each block by its inverse, by Gauss-Jordan elimination with pivoting."""
    entries, step, n = _blocks(matrix)
    work = np.empty((n, 2 * n))
    for first in range(0, c.SUNBandMatrix_Columns(matrix), n):
        corner = first * (step + 1)
        for i in range(n):
            for j in range(n):
                work[i, j], work[i, n + j] = entries[corner + i + j * step], 1.0 * (i == j)
        for k in range(n):
            best = _largest(work, k)
            if work[best, k] == 0:
                return 1  # CVODES tries a shorter step.
            share = 1 / work[best, k]
            for j in range(k, 2 * n):
                pivotal = work[best, j] * share
                work[best, j] = work[k, j]
                work[k, j] = pivotal
            for i in range(n):
                multiple = work[i, k]
                if i != k and multiple != 0:
                    for j in range(k, 2 * n):
                        work[i, j] -= multiple * work[k, j]
        for i in range(n):
            for j in range(n):
                entries[corner + i + j * step] = work[i, n + j]
    return 0


@_inlined
def _multiply(entries: Any, step: int, n: int, given: Any, out: Any, size: int) -> None:
    for block in range(size // n):
        first = block * n
        for i in range(n):
            total = 0.0
            for j in range(n):
                total += entries[first * (step + 1) + i + j * step] * given[first + j]
            out[first + i] = total


def apply_blocks(solver: int, matrix: int, x: int, b: int, tolerance: float) -> int:
    entries, step, n = _blocks(matrix)
    size, out, given = (
        len(_values(x)),
        doubles(_values(x).ctypes.data),
        doubles(_values(b).ctypes.data),
    )
    # A size that the compiler knows leaves no inner loops.
    if n == 1:
        _multiply(entries, step, 1, given, out, size)
    elif n == 2:
        _multiply(entries, step, 2, given, out, size)
    elif n == 3:
        _multiply(entries, step, 3, given, out, size)
    else:
        _multiply(entries, step, n, given, out, size)
    return 0


REPLACEMENTS: dict[str, tuple[Any, Any]] = {
    "N_VLinearSum_Serial": (linear_sum, _void(_real, _ptr, _real, _ptr, _ptr)),
    "N_VScale_Serial": (scale, _void(_real, _ptr, _ptr)),
    "N_VInv_Serial": (invert, _void(_ptr, _ptr)),
    "N_VWrmsNorm_Serial": (norm, _real(_ptr, _ptr)),
    "N_VScaleAddMulti_Serial": (add_multiples, _int(_int, _ptr, _ptr, _ptr, _ptr)),
    "N_VLinearCombination_Serial": (combine, _int(_int, _ptr, _ptr, _ptr)),
    "SUNLinSolSetup_Band": (invert_blocks, _int(_ptr, _ptr)),
    "SUNLinSolSolve_Band": (apply_blocks, _int(_ptr, _ptr, _ptr, _ptr, _real)),
}
SYMBOL = c.PREFIX + "replacements"
"""Names the address of each of SUNDIALS' functions above, followed by that of ours."""
_COUNT = len(REPLACEMENTS)


@jit
def _replace(table: int, length: int, first: int, last: int) -> None:
    """Make the replacements ``first:last`` in a table, all of them or none."""
    entries, pairs, found = words(table), words(address_of(SYMBOL)), 0
    for turn in range(2):
        for i in range(length if turn == 0 or found == last - first else 0):
            for k in range(first, last):
                if entries[i] == pairs[2 * k]:
                    entries[i], found = pairs[2 * k + turn], found + 1


@jit
def speed_up(vector: int, solver: int) -> None:
    """Give our operations to a vector, whose clones inherit them, and to a band solver."""
    if _values(vector).ctypes.data == c.N_VGetArrayPointer(vector):
        _replace(words(vector)[1], _VECTOR_ENTRIES, 0, _COUNT - 2)
        # A solver's table follows its content and a pointer that only Python sets.
        _replace(words(solver)[1] or words(solver)[2], _SOLVER_ENTRIES, _COUNT - 2, _COUNT)
