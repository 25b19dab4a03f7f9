"""Hand a C callback to nutpie's sampler. This module holds every use of nutpie's internals."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np
from nutpie.compile_pymc import CompiledPyMCModel
from nutpie.compile_pymc import address_as_void_pointer as pointer

__all__ = ["SIGNATURE", "Callback", "pointer"]

_DOUBLES = numba.types.CPointer(numba.float64)
SIGNATURE = numba.int64(numba.uint64, _DOUBLES, _DOUBLES, _DOUBLES, numba.types.voidptr)
"""``(size, z, gradient, result, table)``. A positive return value counts as a divergence."""


@numba.cfunc(
    numba.int64(numba.uint64, numba.uint64, _DOUBLES, _DOUBLES, numba.types.voidptr), cache=True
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
