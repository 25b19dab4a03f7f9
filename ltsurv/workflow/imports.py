"""Import large packages on first use: quickly, and with a clear error if they cannot load."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache


@contextmanager
def without_collection() -> Iterator[None]:
    """Pause the garbage collector, which takes a fifth of a large import or of a compilation."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@contextmanager
def needing_cache() -> Iterator[None]:
    """Name the remedy if PyTensor cannot make the folder for its compiled code."""
    try:
        yield
    except OSError as error:
        raise PermissionError(
            f"This model needs compiled code, and PyTensor cannot write to its cache ({error}). "
            "Before starting Python, set PYTENSOR_FLAGS=base_compiledir=FOLDER to a folder that "
            "you can write to."
        ) from error


@cache
def numba_can_cache() -> bool:
    """Whether Numba has somewhere to keep our own functions. If not, each process compiles them."""
    import numba

    try:
        numba.njit(cache=True)(lambda: None)
    except RuntimeError:
        return False
    return True
