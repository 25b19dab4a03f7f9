"""A sparse Cholesky factor, computed row by row so that its leading rows serve on their own.

Rows are stored in order with the diagonal last, and that as its reciprocal.
"""

from typing import Any

import numba
import numpy as np

from ...imports import numba_can_cache

compiled = numba.njit(
    cache=numba_can_cache(), nogil=True, error_model="numpy", fastmath={"reassoc", "contract"}
)
ONE = np.uint32(1)
"""Unsigned indices spare Numba its test for a negative one."""
_LONG = 8  # entries from which a row without gaps is worth a vectorised product


@compiled
def fill_in(starts: Any, columns: Any, filled_starts: Any, filled: Any) -> bool:
    """Write the factor's pattern from a matrix's lower triangle. Say whether there was room."""
    size, count = len(starts) - 1, 0
    parent, seen = np.full(size, -1), np.full(size, -1)
    for j in range(size):
        for a in range(starts[j], starts[j + 1]):
            k = np.int64(columns[a])
            while seen[k] != j:
                if count == len(filled):
                    return False
                filled[count], seen[k] = k, j
                count += 1
                if k != j:
                    parent[k] = j if parent[k] < 0 else parent[k]
                    k = parent[k]
        filled_starts[j + 1] = count
    return True


@compiled
def factorise(starts: Any, columns: Any, lower: Any, work: Any, first: int, last: int) -> float:
    """Turn some rows of a matrix into its factor's, and return the log of their diagonal's product.

    ``work`` holds zeros, and is left so. The result is NaN unless the matrix is positive definite.
    """
    total, product = 0.0, 1.0
    for j in range(first, last):
        begin, end = starts[j], starts[j + 1] - 1
        left = lower[end]
        for a in range(np.uint64(begin), np.uint64(end)):
            k = columns[a]
            low, high = starts[k], starts[k + ONE] - 1
            value, count = lower[a], high - low
            if count >= _LONG and np.int64(columns[low]) + count == k:
                row, above = lower[low:high], work[columns[low] : k]
                for m in range(count):
                    value -= row[m] * above[m]
            else:
                for b in range(np.uint64(low), np.uint64(high)):
                    value -= lower[b] * work[columns[b]]
            lower[a] = work[k] = value = value * lower[high]
            left -= value * value
        for a in range(np.uint64(begin), np.uint64(end)):
            work[columns[a]] = 0.0
        lower[end] = 1 / np.sqrt(left)
        product *= left if left > 0 else np.nan
        if not 1e-100 < product < 1e100:
            total, product = total + np.log(product), 1.0
    return (total + np.log(product)) / 2


@compiled
def solve(starts: Any, columns: Any, lower: Any, vector: Any, last: int) -> None:
    """Replace the leading part of a vector x by the y for which L y = x."""
    for j in range(last):
        value, end = vector[j], starts[j + 1] - 1
        for a in range(np.uint64(starts[j]), np.uint64(end)):
            value -= lower[a] * vector[columns[a]]
        vector[j] = value * lower[end]


@compiled
def solve_transposed(starts: Any, columns: Any, lower: Any, vector: Any, last: int) -> None:
    """The same, for the transpose of L."""
    for j in range(last - 1, -1, -1):
        end = starts[j + 1] - 1
        vector[j] = value = vector[j] * lower[end]
        for a in range(np.uint64(starts[j]), np.uint64(end)):
            vector[columns[a]] -= lower[a] * value


@compiled
def times_transposed(starts: Any, columns: Any, lower: Any, vector: Any, last: int) -> None:
    """The inverse of `solve_transposed`."""
    for j in range(last):
        value, end = vector[j], starts[j + 1] - 1
        vector[j] = value / lower[end]
        for a in range(np.uint64(starts[j]), np.uint64(end)):
            vector[columns[a]] += lower[a] * value
