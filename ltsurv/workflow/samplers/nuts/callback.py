"""Hand a C callback to nutpie's sampler. This module holds every use of nutpie's internals."""

import ctypes
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import numba
import numpy as np
from nutpie.compile_pymc import CompiledPyMCModel
from nutpie.compile_pymc import address_as_void_pointer as pointer

from ...imports import numba_can_cache

__all__ = ["SIGNATURE", "Callback", "pointer"]

_DOUBLES = numba.types.CPointer(numba.float64)
SIGNATURE = numba.int64(numba.uint64, _DOUBLES, _DOUBLES, _DOUBLES, numba.types.voidptr)
"""``(size, z, gradient, result, table)``. A positive return value counts as a divergence."""
_ARRAY = ctypes.POINTER(ctypes.c_double)
_IN_C = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_uint64, _ARRAY, _ARRAY, _ARRAY, ctypes.c_void_p)


@numba.cfunc(
    numba.int64(numba.uint64, numba.uint64, _DOUBLES, _DOUBLES, numba.types.voidptr),
    cache=numba_can_cache(),
)
def _copy(size: int, _: int, point: Any, out: Any, __: Any) -> int:
    for i in range(size):
        out[i] = point[i]
    return 0


class Callback(NamedTuple):
    """A function with the `SIGNATURE`, its table, and the arrays whose addresses that holds.

    The sampler moves z. The model sees centre + z, with the leading part of z multiplied by root.
    """

    function: Any
    table: np.ndarray
    arrays: list[np.ndarray]

    @classmethod
    def in_python(cls, evaluate: Callable[[np.ndarray], np.ndarray]) -> "Callback":
        """The callback of a function from z to the log density and its gradient, end to end."""

        @_IN_C
        def call(size: int, z: Any, gradient: Any, result: Any, _: Any) -> int:
            try:
                found = evaluate(np.array(z[:size]))
            except Exception:  # C cannot take an exception.
                return 1
            result[0], np.ctypeslib.as_array(gradient, (size,))[:] = found[0], found[1:]
            return 0 if np.isfinite(found).all() else 3

        address = ctypes.cast(call, ctypes.c_void_p).value
        return cls(SimpleNamespace(ctypes=call, address=address), np.zeros(1, np.int64), [])

    def __call__(self, z: np.ndarray) -> np.ndarray:
        """The log density and its gradient, end to end. They are NaN where an Op fails."""
        found = np.full(1 + len(z), np.nan)
        arrays = (array.ctypes.data_as(_ARRAY) for array in (z, found[1:], found))
        self.function.ctypes(len(z), *arrays, self.table.ctypes.data)
        return found

    def as_model(self, size: int, start: Callable[[int], np.ndarray]) -> CompiledPyMCModel:
        """A model that ``nutpie.sample`` takes, with one variable ``z``."""
        return CompiledPyMCModel(
            dims={},
            compiled_logp_func=self.function,
            compiled_expand_func=_copy,
            initial_point_func=start,
            shared_data={str(i): array for i, array in enumerate(self.arrays)},
            shared_var_keys={},
            user_data=self.table,
            n_expanded=size,
            shape_info=(["z"], [slice(0, size)], [(size,)]),
            logp_func=None,
            expand_func=None,
            _n_dim=size,
            _shapes={"z": (size,)},
            _coords={},
        )
