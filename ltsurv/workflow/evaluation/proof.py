"""A fast route proves itself against PyTensor on each new graph, and stands down if it differs."""

import logging
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors

REQUIRED = True
"""Tests turn this off, so that standing down cannot hide a difference."""
FAILURES = (ArithmeticError, AssertionError, IndexError, NotImplementedError, TypeError, ValueError)
"""How an Op refuses its inputs."""

_log = logging.getLogger("ltsurv")

Pairs = Iterable[tuple[Any, Any]]
"""A route's results, each with PyTensor's."""


def tolerance_of(outputs: Sequence[Variable], inputs: Sequence[Variable] = ()) -> float:
    """The relative difference that rounding can explain in a graph, with room for cancellation."""
    dtypes = {getattr(v.type, "dtype", None) for v in ancestors(outputs, blockers=inputs)}
    return 1e-3 if dtypes & {"float16", "float32"} else 1e-7


def agree(found: Any, expected: Any, tolerance: float) -> bool:
    """Whether two arrays have the same shape, dtype and values."""
    if not isinstance(expected, np.ndarray | np.generic):
        return type(found) is type(expected)
    if (found.shape, found.dtype) != (expected.shape, expected.dtype):
        return False
    if expected.dtype.kind not in "fc":
        return np.array_equal(found, expected)
    return np.allclose(found, expected, rtol=tolerance, atol=tolerance, equal_nan=True)


def nearby(value: Any, rng: np.random.Generator) -> Any:
    """A value near another, and of its sign. Zeros and ones would hide too many differences."""
    if not isinstance(value, np.ndarray | np.generic) or value.dtype.kind != "f":
        return value
    step = rng.uniform(-0.3, 0.3, value.shape)
    return np.asarray(np.where(value == 0, step, (1 + step) * np.asarray(value)), value.dtype)


class Proof:
    """The verdict on one route for one structure of graph."""

    def __init__(self, route: str) -> None:
        self._route = route
        self._verdict: bool | None = None

    @property
    def failed(self) -> bool:
        """Whether the route is known to differ."""
        return self._verdict is False

    def holds(self, trial: Callable[[], tuple[Pairs, float]]) -> bool:
        """Whether the route may be used. ``trial`` gives results, and their tolerance."""
        if self._verdict is not None or not REQUIRED:
            return not self.failed
        try:
            results, tolerance = trial()
            pairs = list(results)
        except FAILURES as error:
            _log.info("%s cannot be checked on these inputs: %r", self._route, error)
            return False
        if not all(agree(found, expected, tolerance) for found, expected in pairs):
            _log.info("%s differs from PyTensor on this graph, and stands down.", self._route)
            self._verdict = False
        elif any(_tells(expected) for _, expected in pairs):
            self._verdict = True
        return not self.failed


def _tells(value: Any) -> bool:
    """Agreement on nothing but infinities and NaNs leaves the question for the next call."""
    return not isinstance(value, np.ndarray | np.generic) or bool(np.isfinite(value).any())
