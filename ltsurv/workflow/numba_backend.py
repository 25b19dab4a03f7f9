"""The one place that imports the internals of PyTensor's Numba back end."""

from . import imports

with imports.needing_cache():
    from pytensor.link.numba.cache import CACHED_SRC_FUNCTIONS, compile_numba_function_src
    from pytensor.link.numba.dispatch.basic import (
        numba_funcify_and_cache_key,
        numba_njit,
        register_funcify_and_cache_key,
    )
