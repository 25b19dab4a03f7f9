"""Declare the unknowns of an ODE model, and how they vary between groups."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ltsurv.workflow.inputs import Prior, defaults, shared
from ltsurv.workflow.modelling import (
    Correlation,
    Effect,
    Factor,
    ModelBuilder,
    Pooled,
    coefficients,
    group_effects,
    logged,
)

from .covariates import GroupDesign
from .medians import standardised_median
from .searching import LeastSquares
from .unknowns import Unknown


class _Guess(NamedTuple):
    """Where an unknown starts, on its unbounded scale."""

    values: np.ndarray
    """By group, less the covariates' part."""
    spread: float
    """The SD between groups that the covariates leave."""
    within: float
    """The variance of the groups' mean that would remain if they were all alike."""
    step: float
    """The standard error of that mean."""
    slopes: np.ndarray

    @classmethod
    def of(
        cls, values: np.ndarray, spread: float, error: float, design: GroupDesign | None
    ) -> "_Guess":
        within = max(error**2 - spread**2 / len(values), error**2 / 100)
        if design is None:
            return cls(values, spread, within, error, np.empty(0))
        slopes = design.slopes(values)
        explained = design.by_group @ slopes
        left = max(spread**2 - explained.var(), spread**2 / 100)
        step = np.sqrt(within + left / len(values))
        return cls(values - explained, np.sqrt(left), within, step, slopes)


def declare_unknowns(
    builder: ModelBuilder,
    unknowns: Sequence[Unknown],
    designs: Mapping[str, GroupDesign],
    start: LeastSquares,
    factors: Sequence[Factor],
    correlated: Sequence[str],
) -> dict[str, TensorVariable]:
    """Declare the unknowns, and return their values: a scalar if shared, and else one a group."""
    p, explained, effects = builder.model.named_vars, {}, []
    for position, each in enumerate(unknowns):
        design = designs.get(each.name)
        found = start.values[:, position], start.spreads[position], start.errors[position]
        guess, prior = _Guess.of(*found, design), _default(each, design, found[0])
        if design is not None:
            rough: dict[str, Any] = {"information": guess.step**-2, "slopes": guess.slopes}
            beta = coefficients(builder, each.beta, design, unit=each.unit, **rough)
            explained[each] = shared(design.by_group) @ beta
        if each.pooling == "complete":
            _level(builder, each, prior, guess)
            continue
        population: Pooled | Prior = prior
        if each.pooling == "partial":
            sd = _population(builder, each, prior, guess, design)
            population = Pooled(_linked(each, p, each.top), sd)
        effects.append(Effect(each.adjusted, population, each.link, guess.values, each.in_logs))
    root = None
    if correlated:
        linked = [each for each in unknowns if each.name in correlated]
        effects.sort(key=lambda effect: effect.name not in {each.adjusted for each in linked})
        among = Correlation("group", [each.name for each in linked])
        root = among.declare_among(builder, [p[each.sd] for each in linked])
    if effects:
        group_effects(builder, factors[0], effects, root)
    values = {each.name: p[each.exchangeable] for each in unknowns}
    for each, amount in explained.items():
        values[each.name] = each.shifted(values[each.name], amount)
        if each.pooling == "partial":
            pm.Deterministic(each.name, values[each.name], dims=factors[0].dim)
    return values


def _default(unknown: Unknown, design: GroupDesign | None, estimates: np.ndarray) -> Prior:
    """The prior that holds unless ``priors=`` replaces it."""
    prior = unknown.prior
    if unknown.pooling == "none" and prior.default:
        centre, scale = prior.parameters["mu"], prior.spread
        return defaults.unrelated(centre, scale, estimates, log=bool(unknown.link))
    if design is None or not unknown.on_link(prior):
        return prior
    return defaults.at_centre(prior, design, design.labelled(unknown.beta))


def _linked(unknown: Unknown, variables: Mapping[str, Any], name: str, xp: Any = pt) -> Any:
    """One of an unknown's variables on the unbounded scale."""
    return variables[logged(name)] if unknown.in_logs else unknown.linked(variables[name], xp)


def _level(builder: ModelBuilder, unknown: Unknown, default: Prior, guess: _Guess) -> None:
    """Declare the one value of an unknown that carries its prior."""
    name, level = unknown.top, guess.values.mean()
    if unknown.in_logs:
        builder.log_parameter(name, default, level, step=guess.step)
    else:
        start = unknown.natural(level, np)
        builder.parameter(name, default, start, support=unknown.support, step=guess.step)


def _population(
    builder: ModelBuilder,
    unknown: Unknown,
    default: Prior,
    guess: _Guess,
    design: GroupDesign | None,
) -> TensorVariable:
    """Declare the median of an unknown's population, and return its SD on the unbounded scale."""
    name, count, level = unknown.top, len(guess.values), guess.values.mean()
    spare = count - len(guess.slopes)
    # One or two groups say next to nothing about the spread.
    spread = max(guess.spread, unknown.unit / 10) if spare > 2 else unknown.unit
    sd_prior = defaults.spread(unknown.unit, spare)
    sd = builder.parameter(unknown.sd, sd_prior, spread, support="positive")
    prior = builder.choose(name, default, unknown.support)
    if (on_link := unknown.on_link(prior)) is None:
        _level(builder, unknown, default, guess)
        return sd

    tensors, centre = builder.tensors(name, prior), shared(level)
    if design is not None:
        # The data fix the level at the mean covariates, whatever the slopes.
        explained = (shared(design.mean) * builder.model[unknown.beta]).sum()
        centre = shared(level + design.mean @ guess.slopes) - explained
    variance = shared(guess.within) + sd**2 / shared(count)
    if unknown.in_logs:
        standardised_median(builder.model, logged(name), on_link, tensors, centre, variance)
        builder.start[logged(name)] = np.asarray(level)
        builder.exponential(name)
    else:
        standardised_median(builder.model, name, prior, tensors, centre, variance)
        builder.start[name] = np.asarray(unknown.natural(level, np))
    return sd


def resting_on_priors(
    unknowns: Sequence[Unknown], designs: Mapping[str, GroupDesign], draws: Mapping[str, np.ndarray]
) -> list[str]:
    """The variables whose posterior, at the mean covariates, is nearly as wide as their prior."""

    def width(each: Unknown) -> float:
        values = _linked(each, draws, each.top, np)
        if each.name in designs:
            values = values + draws[each.beta] @ designs[each.name].mean
        return np.max(values.std(axis=0))

    return [u.top for u in unknowns if u.top in draws and width(u) > 0.9 * u.normal[1]]
