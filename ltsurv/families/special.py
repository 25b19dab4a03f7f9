"""Special functions that keep their accuracy, and a finite gradient, in every range.

A branch that is not taken still has its gradient multiplied by zero. So each branch gets an
argument at which it is finite.
"""

from collections.abc import Sequence
from math import factorial
from typing import Any

import numpy as np
import pytensor.tensor as pt

HALF_LOG_2PI = np.log(2 * np.pi) / 2


def polynomial(x: Any, coefficients: Sequence[Any]) -> Any:
    """Horner's rule, with the constant term first."""
    total = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def exprel(x: Any) -> Any:
    """(exp(x) - 1) / x."""
    small = abs(x) < 1e-4
    safe = pt.switch(small, 1.0, x)
    return pt.switch(small, polynomial(x, [1, 1 / 2, 1 / 6, 1 / 24]), pt.expm1(safe) / safe)


def exprel2(x: Any) -> Any:
    """2 (exp(x) - 1 - x) / x^2."""
    small = abs(x) < 0.01
    safe = pt.switch(small, 1.0, x)
    series = polynomial(x, [2 / factorial(n + 2) for n in range(6)])
    return pt.switch(small, series, 2 * (pt.expm1(safe) - safe) / pt.sqr(safe))


def normal_log_sf(z: Any) -> Any:
    """log P(Z > z), with one call of an error function."""
    upper = z > 0
    distance = z * pt.switch(upper, np.sqrt(0.5), -np.sqrt(0.5))
    tail = pt.log(pt.erfcx(distance) / 2) - pt.sqr(distance)
    return pt.switch(upper, tail, pt.log1p(-pt.exp(tail)))
