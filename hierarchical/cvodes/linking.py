"""Compile the kernel and a system's callbacks, and register them by name in this process.

Everything is cached in PyTensor's directory under a hash of its source. Numba's own cache would
notice a change only in the file that defines a function, not in the files that it calls.
"""

import ctypes
from collections.abc import Callable
from functools import cache
from hashlib import sha256
from importlib.resources import files
from threading import Lock
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import binding
from pytensor import config

from ltsurv.workflow.numba_backend import CACHED_SRC_FUNCTIONS

from . import arithmetic, codegen, kernel, library
from .system import System

_LOCK = Lock()


class Linked(NamedTuple):
    """A compiled system: its descriptor's name and address, and what that address points into."""

    symbol: str
    address: int
    keep_alive: tuple[Any, ...]


def link(system: System, rtol: float, unknown: tuple[bool, ...], n_columns: int) -> Linked:
    """Make a system ready for ``kernel.solve_draw``. It stays so for the life of the process."""
    with _LOCK:
        _link_kernel()
        return _link_system(system, rtol, unknown, n_columns)


@cache
def batch_loop() -> Callable[..., None]:
    """``kernel.solve_draws``, compiled to run without the GIL. Call ``link`` first."""
    return numba.njit(nogil=True, **_options(kernel.solve_draws))(kernel.solve_draws)


@cache
def tape_loop() -> Any:
    """``kernel.solve_taped``, as a C function. Call ``link`` first."""
    return numba.cfunc(kernel.LOOP_SIGNATURE, **_options(kernel.solve_taped))(kernel.solve_taped)


@cache
def _link_arithmetic() -> Any:
    sundials, ours, pairs = library.load(), [], []
    for name, (function, signature) in arithmetic.REPLACEMENTS.items():
        # A sum is vectorised only if its order may change.
        options = _options(function) | {"fastmath": {"reassoc"}}
        ours.append(numba.cfunc(signature, **options)(function))
        theirs = ctypes.cast(getattr(sundials, name, 0), ctypes.c_void_p).value
        pairs += [theirs or -1, ours[-1].address]
    table = np.array(pairs, np.intp)
    binding.add_symbol(arithmetic.SYMBOL, table.ctypes.data)
    return table, ours


@cache
def _link_kernel() -> Any:
    _link_arithmetic()
    compiled = numba.cfunc(kernel.SIGNATURE, **_options(kernel.kernel))(kernel.kernel)
    binding.add_symbol(kernel.SYMBOL, compiled.address)
    return compiled


@cache
def _link_system(system: System, rtol: float, unknown: tuple[bool, ...], n_columns: int) -> Linked:
    source, n_breaks = codegen.write_callbacks(system, n_columns)
    namespace: dict[str, Any] = dict(codegen.NAMESPACE)
    exec(source, namespace)
    callbacks = [
        numba.cfunc(signature, **_options(namespace[name], source))(namespace[name])
        for name, signature in [
            ("rhs", library.RHS_SIGNATURE),
            ("jacobian", library.JACOBIAN_SIGNATURE),
            ("breaks", library.RHS_SIGNATURE),
        ]
    ]
    flags = np.array(unknown, np.float64)
    places = {name: i for i, name in enumerate(system.parameters + system.constants)}
    names = system.routes or [(None, None)] * len(system.states)
    routes = np.array([[places[n] if n else -1 for n in route] for route in names], np.float64)
    addresses = (*(each.address for each in callbacks), flags.ctypes.data, routes.ctypes.data)
    linear = bool(system.routes) and system.linear
    sizes = (len(system.states), len(system.parameters), len(system.constants), n_breaks, n_columns)
    descriptor = np.array([(*addresses, linear, *sizes, rtol)], kernel.DESCRIPTOR)

    symbol = library.PREFIX + _key(repr((system.digest, rtol, unknown, n_columns)))
    binding.add_symbol(symbol, descriptor.ctypes.data)
    return Linked(symbol, descriptor.ctypes.data, (descriptor, flags, routes, callbacks))


def _options(function: Callable[..., Any], source: str = "") -> dict[str, Any]:
    CACHED_SRC_FUNCTIONS[function] = _key(source)
    return {"cache": config.numba__cache, "error_model": "numpy"}


def _key(content: str) -> str:
    return sha256(_package_source() + content.encode()).hexdigest()


@cache
def _package_source() -> bytes:
    modules = sorted(files(__package__).iterdir(), key=lambda file: file.name)
    return b"".join(file.read_bytes() for file in modules if file.name.endswith(".py"))
