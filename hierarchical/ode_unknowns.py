"""The estimated quantities of an ODE model, and how they vary between groups."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ltsurv.workflow.graphs import rebuild
from ltsurv.workflow.pooling import Sketch, normal_effects, separate_effects
from ltsurv.workflow.priors import Prior, Support, shared
from ltsurv.workflow.program import Program
from ltsurv.workflow.statement import Statement

from .ode_medians import standardised_median

_NORMAL_ON = {"": "Normal", "log": "LogNormal"}


class Unknown:
    """A parameter or initial value, with the scale on which it is unbounded.

    Attributes
    ----------
    top : str
        The variable that carries the prior: the population's median under partial pooling.
    guide : Prior
        The proper prior from which the search for starting values sets out.
    link : {"", "log", "logit"}
        The scale of that search, and the one on which a population is Normal.
    """

    def __init__(self, name: str, prior: Prior, pooling: str, overrides: Mapping[str, Any]) -> None:
        self.name, self.prior, self.pooling = name, prior, pooling
        self.top = f"{name}_median" if pooling == "partial" else name
        override = overrides.get(self.top)
        self.guide = override if isinstance(override, Prior) and override.proper else prior
        if any(np.ndim(value) for value in self.guide.parameters.values()):
            raise ValueError(f'The prior of "{self.top}" must have single numbers as parameters.')
        self.support: Support = "positive" if prior.bounds[0] >= 0 else "real"
        self.guide.check_support(self.top, self.support)
        self.link = "log" if self.support == "positive" else ""
        if self.guide.name == "Beta":
            self.link = "logit"
        self.sd = f"{name}_{self.link}_sd" if self.link else f"{name}_sd"

    def linked(self, value: Any, xp: Any = pt) -> Any:
        """A value on the unbounded scale. ``xp`` is PyTensor or NumPy."""
        if self.link == "logit":
            return xp.log(value) - xp.log1p(-value)
        return xp.log(value) if self.link else value

    def natural(self, linked: Any, xp: Any = pt) -> Any:
        """The inverse of `linked`."""
        if self.link == "logit":
            return 1 / (1 + xp.exp(-linked))
        return xp.exp(linked) if self.link else linked

    @property
    def limits(self) -> np.ndarray:
        """The ends of the range of values that a group can take, on the unbounded scale."""
        if self.pooling == "partial":
            return np.array([-np.inf, np.inf])
        with np.errstate(divide="ignore"):
            return self.linked(np.array(self.guide.bounds, dtype=float), np)

    @cached_property
    def normal(self) -> tuple[float, float]:
        """The centre and SD of a Normal that resembles the prior on the unbounded scale."""
        prior = self.guide
        if prior.name == _NORMAL_ON.get(self.link):
            return prior.parameters["mu"], prior.parameters["sigma"]
        low, middle, high = self.linked(_quantiles(prior, [0.16, 0.5, 0.84]), np)
        return float(middle), float(high - low) / 2


def _quantiles(prior: Prior, probabilities: Sequence[float]) -> np.ndarray:
    """Rough quantiles from the density on a grid, since not every prior has an inverse CDF."""
    lower, upper = prior.bounds
    grids = [np.exp(np.linspace(-80, 80, 16_000))] if lower >= 0 else []
    if np.isfinite(upper - lower):
        grids.append(np.linspace(lower, upper, 2000))
    if prior.unbounded or prior.name == "TruncatedNormal":
        centre = np.clip(prior.parameters.get("mu", prior.parameters.get("alpha")), lower, upper)
        grids.append(centre + prior.spread * np.linspace(-20, 20, 4000))
    grid = np.unique(np.concatenate(grids))
    grid = grid[(grid > lower) & (grid < upper)]
    value = pt.dvector()
    logp = pm.logp(prior.distribution.dist(**prior.tensors()), value)
    log_mass = Program([value], rebuild([logp], {}))(grid)[0] + np.log(np.gradient(grid))
    mass = np.cumsum(np.nan_to_num(np.exp(log_mass - np.nanmax(log_mass))))
    return np.interp(probabilities, mass / mass[-1], grid)


def declare_unknowns(
    statement: Statement,
    unknowns: Sequence[Unknown],
    values: np.ndarray,
    spreads: np.ndarray,
    errors: np.ndarray,
    sketch: Sketch,
) -> dict[str, TensorVariable]:
    """Declare each unknown: a scalar if it is shared, and else a vector over the groups.

    Parameters
    ----------
    values, spreads, errors : ndarray
        On the unbounded scale: the starting values (group, unknown), their SDs between groups, and
        the standard errors of their means.
    sketch : Sketch
        Each group's likelihood in all the unknowns, on that scale.
    """
    partial = [each for each in unknowns if each.pooling == "partial"]
    unpooled = [each for each in unknowns if each.pooling == "none"]
    # With no population to estimate, the sketch can standardise Normal effects that share nothing.
    sketched = partial or [each for each in unpooled if _is_normal(statement, each)]
    p, means, sds = {}, [], []
    for each, by_group, spread, error in zip(unknowns, values.T, spreads, errors, strict=True):
        if each.pooling == "partial":
            median, sd = _population(statement, each, by_group, spread, error)
            means.append(each.linked(median))
            sds.append(sd)
        elif each in sketched:
            tensors = statement.choose(each.name, each.prior, each.support).tensors()
            means.append(tensors["mu"])
            sds.append(tensors["sigma"])
        elif each.pooling == "none":
            start = each.natural(by_group, np)
            p[each.name] = separate_effects(statement, each.name, each.prior, start, each.support)
        else:
            start = each.natural(by_group[0], np)
            p[each.name] = statement.parameter(
                each.name, each.prior, start, support=each.support, step=error
            )
    if not sketched:
        return p

    for position, each in reversed(list(enumerate(unknowns))):
        if each not in sketched:
            sketch = sketch.given(position, each.linked(p[each.name]))
    names = [each.name for each in sketched]
    root = {(i, i): sd for i, sd in enumerate(sds)}
    link = [each.natural for each in sketched]
    effects = normal_effects(statement, names, means, root, sketch, pooled=bool(partial), link=link)
    return p | dict(zip(names, effects, strict=True))


def _population(
    statement: Statement, unknown: Unknown, values: np.ndarray, spread: float, error: float
) -> tuple[TensorVariable, TensorVariable]:
    """Declare the median of an unknown's population, and its SD on the unbounded scale."""
    expected = 0.5 if unknown.link else unknown.normal[1]
    # One or two groups say next to nothing about the spread.
    guess = spread if len(values) > 2 else expected
    default = Prior("Exponential", lam=1 / expected)
    sd = statement.parameter(unknown.sd, default, guess, support="positive")
    name, start = unknown.top, unknown.natural(values.mean(), np)
    if not _is_normal(statement, unknown):
        return statement.parameter(
            name, unknown.prior, start, support=unknown.support, step=error
        ), sd

    # The part of the median's variance that would remain if the groups were all alike.
    within = max(error**2 - spread**2 / len(values), error**2 / 100)
    variance = shared(within) + sd**2 / shared(len(values))
    prior = statement.choose(name, unknown.prior, unknown.support)
    statement.start[name] = np.asarray(start)
    return standardised_median(statement.model, name, prior, shared(values.mean()), variance), sd


def _is_normal(statement: Statement, unknown: Unknown) -> bool:
    prior = statement.override(unknown.top) or unknown.prior
    return prior.name == _NORMAL_ON.get(unknown.link)


def resting_on_priors(unknowns: Sequence[Unknown], draws: Mapping[str, np.ndarray]) -> list[str]:
    """The variables whose posterior is nearly as wide as their prior."""
    return [
        each.top
        for each in unknowns
        if each.top in draws
        and np.max(each.linked(draws[each.top], np).std(axis=0)) > 0.9 * each.normal[1]
    ]
