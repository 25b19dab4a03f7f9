"""A lifetime's hazard as a sum of components, and its likelihood under any kind of censoring."""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple, Protocol

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from .distributions import dist_of
from .families import Family

_ROOT = 2


class Hazard(Protocol):
    """One component of the hazard of some rows."""

    def log_sf(self, t: Any) -> Any:
        """Its log survival from time 0. Any part that holds no parameter may be left out."""

    def log_pdf(self, t: Any) -> Any:
        """Its log hazard, plus `log_sf`."""

    def log_lasting(self, start: Any, end: Any) -> Any:
        """The whole of its log survival between two times. A start of None is time 0."""


class OfFamily(NamedTuple):
    """The hazard of a ``pm.CustomDist``."""

    lifetime: Any

    def log_sf(self, t: Any) -> Any:
        return pm.logccdf(self.lifetime, t)

    def log_pdf(self, t: Any) -> Any:
        return pm.logp(self.lifetime, t)

    def log_lasting(self, start: Any, end: Any) -> Any:
        return self.log_sf(end) - (0 if start is None else self.log_sf(start))


class Carried(NamedTuple):
    """The hazard of a ``pm.CustomDist``, for those whose covariates were different before.

    Its own time is ``age`` at ``begin``, and its log survival is moved by ``offset``.
    """

    lifetime: Any
    begin: Any
    age: Any
    offset: Any

    def log_sf(self, t: Any) -> Any:
        return pm.logccdf(self.lifetime, t - self.begin + self.age) + self.offset

    def log_pdf(self, t: Any) -> Any:
        return pm.logp(self.lifetime, t - self.begin + self.age) + self.offset

    def log_lasting(self, start: Any, end: Any) -> Any:
        return self.log_sf(end) - (0 if start is None else self.log_sf(start))


def quadrature(start: np.ndarray, end: np.ndarray, nodes: int) -> tuple[np.ndarray, np.ndarray]:
    """Times (row, node) and relative weights for each period. The last is its end, with none.

    Near time 0, where a hazard may be infinite, the rule is in a root of time.
    """
    x, weights = np.polynomial.legendre.leggauss(nodes)
    low, high = (bound[:, None] ** (1 / _ROOT) for bound in (start, end))
    roots = low + (high - low) * np.r_[(x + 1) / 2, 1]
    return roots**_ROOT, np.r_[weights, 0] * (roots / high) ** (_ROOT - 1)


class Modulated(NamedTuple):
    """A family's hazard over one period, times a factor that changes in time.

    ``times``, ``weights`` and ``log_factor`` are (node, row), from `quadrature`.
    """

    family: Family
    parameters: Sequence[Any]
    start: Any
    end: Any
    times: Any
    weights: Any
    log_factor: Any

    def log_lasting(self) -> Any:
        """The family's own, which is exact, times the factor's mean where that hazard lies."""
        eta, *shapes = self.parameters
        own = OfFamily(dist_of(self.family)(pt.exp(eta), *shapes))
        shares = self.weights * pt.exp(self.family.log_hazard(self.times, *self.parameters))
        mean = (shares * pt.exp(self.log_factor)).sum(axis=0) / (shares.sum(axis=0) + 1e-300)
        return own.log_lasting(self.start, self.end) * mean

    def log_last(self) -> Any:
        """The log hazard at the end."""
        return self.family.log_hazard(self.end, *self.parameters) + self.log_factor[-1]


class Constant(NamedTuple):
    """A known hazard, such as a population's, which is given at each row's exit."""

    rate: Any

    def log_sf(self, t: Any) -> Any:
        return 0.0

    def log_pdf(self, t: Any) -> Any:
        return pt.log(self.rate)

    def log_lasting(self, start: Any, end: Any) -> Any:
        return -self.rate * (end - (0 if start is None else start))


def log_likelihood(kind: str, hazards: Sequence[Hazard], rows: Mapping[str, Any]) -> Any:
    """One term of the likelihood, for rows of one of the `Lifetimes.kinds`."""
    lower, upper, (first, *others) = rows["lower"], rows["upper"], hazards

    def log_sf(t: Any) -> Any:
        return sum((hazard.log_sf(t) for hazard in others), first.log_sf(t))

    if kind == "delayed_entry":
        return -log_sf(rows["entry"])
    if kind == "right_censored":
        return log_sf(lower)
    if kind == "events" and not others:
        return first.log_pdf(lower)
    if kind == "events":
        rates = (pt.exp(hazard.log_pdf(lower) - hazard.log_sf(lower)) for hazard in hazards)
        return log_sf(lower) + pt.log(reduce(pt.add, rates))
    if kind == "left_censored" and not others and isinstance(first, OfFamily):
        return pm.logcdf(first.lifetime, upper)
    # A ratio of survivals keeps its accuracy where their difference would underflow.
    start, before = (None, 0.0) if kind == "left_censored" else (lower, log_sf(lower))
    lasting = (each.log_lasting(start, upper) for each in hazards)
    return before + pt.log1mexp(reduce(pt.add, lasting))
