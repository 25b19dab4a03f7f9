"""Shorten the wait for large packages that are imported on first use."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType
from typing import Any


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


class _Deferred(ModuleType):
    """Stands for a module, and imports it when one of its names is first used."""

    def withdraw(self) -> None:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]

    def __getattr__(self, name: str) -> Any:
        self.withdraw()
        return getattr(import_module(self.__name__), name)


@contextmanager
def deferring(name: str) -> Iterator[None]:
    """Within this, ``import name`` loads nothing until the module is used.

    ``importlib.util.LazyLoader`` does not serve: an import statement makes it load at once.
    """
    deferred = _Deferred(name)
    sys.modules.setdefault(name, deferred)
    try:
        yield
    finally:
        deferred.withdraw()
