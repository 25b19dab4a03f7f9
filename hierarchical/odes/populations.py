"""Declare the unknowns of an ODE model, and how they vary between groups."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pymc as pm
from pytensor.tensor import TensorVariable

from ltsurv.workflow.coefficients import slopes_of
from ltsurv.workflow.pooling import Sketch, normal_effects, separate_effects
from ltsurv.workflow.priors import Prior, shared
from ltsurv.workflow.statement import Statement

from ..grouping import beyond
from .covariates import GroupDesign
from .medians import standardised_median
from .start import LeastSquares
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
    statement: Statement,
    unknowns: Sequence[Unknown],
    designs: Mapping[str, GroupDesign],
    start: LeastSquares,
    sketch: Sketch,
) -> dict[str, TensorVariable]:
    """Declare the unknowns, and return their values: a scalar if shared, and else one a group.

    ``sketch`` is each group's likelihood in all the unknowns, on their unbounded scale.
    """
    partial = [each for each in unknowns if each.pooling == "partial"]
    unpooled = [each for each in unknowns if each.pooling == "none"]
    # With no population to estimate, the sketch can standardise Normal effects that share nothing.
    sketched = partial or [each for each in unpooled if _is_normal(statement, each)]
    p, explained, means, sds = {}, {}, [], []
    for position, each in enumerate(unknowns):
        design, shift = designs.get(each.name), None
        found = start.values[:, position], start.spreads[position], start.errors[position]
        guess = _Guess.of(*found, design)
        if design is not None:
            rough = {"information": guess.step**-2, "unit": each.unit, "slopes": guess.slopes}
            beta, shift = slopes_of(statement, each.beta, design, **rough)
            explained[each] = shared(design.by_group) @ beta
            sketch = beyond(sketch, position, explained[each])
        if each.pooling == "partial":
            median, sd = _population(statement, each, guess, design, shift)
            means.append(each.linked(median))
            sds.append(sd)
        elif each in sketched:
            tensors = statement.choose(each.name, each.prior, each.support).tensors()
            means.append(tensors["mu"])
            sds.append(tensors["sigma"])
        elif each.pooling == "none":
            values = each.natural(guess.values, np)
            p[each.name] = separate_effects(statement, each.name, each.prior, values, each.support)
        else:
            p[each.name] = _level(statement, each, guess, shift)

    if sketched:
        for position, each in reversed(list(enumerate(unknowns))):
            if each not in sketched:
                sketch = sketch.given(position, each.linked(p[each.name]))
        names, link = [each.exchangeable for each in sketched], [each.natural for each in sketched]
        root = {(i, i): sd for i, sd in enumerate(sds)}
        effects = normal_effects(
            statement, names, means, root, sketch, pooled=bool(partial), link=link
        )
        p |= {each.name: effect for each, effect in zip(sketched, effects, strict=True)}
    for each, amount in explained.items():
        p[each.name] = each.shifted(p[each.name], amount)
        if each.pooling == "partial":
            pm.Deterministic(each.name, p[each.name], dims=statement.recipe.group_dim)
    return p


def _level(
    statement: Statement, unknown: Unknown, guess: _Guess, shift: TensorVariable | None
) -> TensorVariable:
    """Declare the one value of an unknown that carries its prior."""
    return statement.parameter(
        unknown.top,
        unknown.prior,
        unknown.natural(guess.values.mean(), np),
        support=unknown.support,
        step=guess.step,
        shift=shift if unknown.is_normal(unknown.prior) else None,
    )


def _population(
    statement: Statement,
    unknown: Unknown,
    guess: _Guess,
    design: GroupDesign | None,
    shift: TensorVariable | None,
) -> tuple[TensorVariable, TensorVariable]:
    """Declare the median of an unknown's population, and its SD on the unbounded scale."""
    count, level = len(guess.values), guess.values.mean()
    # One or two groups say next to nothing about the spread.
    spread = guess.spread if count - len(guess.slopes) > 2 else unknown.unit
    default = Prior("Exponential", lam=1 / unknown.unit)
    sd = statement.parameter(unknown.sd, default, spread, support="positive")
    if not _is_normal(statement, unknown):
        return _level(statement, unknown, guess, shift), sd

    name = unknown.top
    prior = statement.choose(name, unknown.prior, unknown.support)
    statement.start[name] = np.asarray(unknown.natural(level, np))
    tensors, centre = prior.tensors(), shared(level)
    if design is not None:
        # The data fix the level at the mean covariates, whatever the slopes.
        centre = shared(level + design.mean @ guess.slopes) - shift
        if prior is unknown.prior:
            statement.priors[name] = (prior, "at the mean covariates")
            tensors["mu"] = tensors["mu"] - shift
    variance = shared(guess.within) + sd**2 / shared(count)
    return standardised_median(statement.model, name, prior.name, tensors, centre, variance), sd


def _is_normal(statement: Statement, unknown: Unknown) -> bool:
    return unknown.is_normal(statement.override(unknown.top) or unknown.prior)


def resting_on_priors(
    unknowns: Sequence[Unknown], designs: Mapping[str, GroupDesign], draws: Mapping[str, np.ndarray]
) -> list[str]:
    """The variables whose posterior, at the mean covariates, is nearly as wide as their prior."""

    def width(each: Unknown) -> float:
        values = each.linked(draws[each.top], np)
        if each.name in designs:
            values = values + draws[each.beta] @ designs[each.name].mean
        return np.max(values.std(axis=0))

    return [u.top for u in unknowns if u.top in draws and width(u) > 0.9 * u.normal[1]]
