"""Group effects, for every model that has them.

Centred effects mix badly where groups say little, and non-centred ones where they say much. Here
each group is centred as far as its own data warrant: the free variables are the effects
standardised by the posterior that a `GaussianApproximation` implies. The prior is the stated
one, whatever that approximation is, and a poor one only slows the sampler. Where it is exact, the
free variables are independent standard normals that need no sampler at all.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable

from ..inputs import Prior, distribution, shared
from .builder import ModelBuilder, logged
from .factors import Coupling, Factor, GaussianApproximation, Link, Population, Root

POOLINGS = ("none", "partial", "complete")


class Pooled(NamedTuple):
    """A Normal population whose mean and SD are expressions of the model's parameters."""

    mean: Any
    sd: Any


class Quadratic(NamedTuple):
    """Each group's log-likelihood, as ``score * effect - precision * effect**2 / 2``.

    Both may be expressions of the parameters, and of effects that were declared earlier.
    """

    precision: Any
    score: Any


class Effect(NamedTuple):
    """A variable that has a value in each group."""

    name: str
    population: Pooled | Prior
    """A Prior is the default for groups that share nothing, and ``priors=`` can replace it."""
    link: Link = Link.IDENTITY
    start: Any = None
    """Rough values on the link's scale. The default is the population's centre."""
    in_logs: bool = False
    """Whether the model reads its `logged` form, as it must if covariates multiply it."""
    known: Quadratic | None = None
    """What the data say of an effect that is declared alone, if that need not be measured."""
    absent: np.ndarray | None = None
    """The groups whose likelihood ignores it, so that their scores need no integral over it."""


def group_effects(
    builder: ModelBuilder, factor: Factor, effects: Sequence[Effect], root: Root | None = None
) -> None:
    """Declare a factor's effects. Declare the likelihood's other parameters first.

    ``root`` is a square root of the covariance of the first `Pooled` effects, if they are
    correlated. A prior that is Normal on the link's scale may have a multiple of a later effect in
    its ``plus``.
    """
    builder.add_factor(factor)
    normal: list[Effect] = []
    for effect in effects:
        if isinstance(effect.population, Prior):
            prior = builder.choose(effect.name, effect.population, effect.link.support)
            effect = effect._replace(population=prior)
            if prior.name != effect.link.normal:
                _separate(builder, factor, effect, prior)
                continue
        normal.append(effect)
    if normal:
        mean, independent = _moments(builder, normal)
        _normal(builder, factor, normal, mean, independent | (root or {}))


def _moments(builder: ModelBuilder, effects: Sequence[Effect]) -> tuple[list[Any], Root]:
    """The effects' means, and a root of their covariance."""
    names = [effect.name for effect in effects]
    mean: dict[int, Any] = {}
    root: Root = {}
    for i, (name, population, *_) in reversed(list(enumerate(effects))):
        if isinstance(population, Pooled):
            mean[i], root[i, i] = map(pt.as_tensor, population)
            continue
        later = {k: multiple for k, multiple in population.plus.items() if k in names[i + 1 :]}
        rest = {k: multiple for k, multiple in population.plus.items() if k not in later}
        mean[i], root[i, i] = builder.tensors(name, population.moved(rest)).values()
        for other, multiple in later.items():
            j, times = names.index(other), shared(multiple)
            mean[i], root[i, j] = mean[i] - times * mean[j], -times * root[j, j]
    return [mean[i] for i in range(len(names))], root


def _normal(
    builder: ModelBuilder, factor: Factor, effects: Sequence[Effect], mean: list[Any], root: Root
) -> None:
    """Declare effects that are jointly Normal on their links' scales."""
    names = [logged(effect.name) if effect.in_logs else effect.name for effect in effects]
    links = [Link.IDENTITY if effect.in_logs else effect.link for effect in effects]
    span, latent = range(len(names)), [f"{name}_raw" for name in names]
    if len(effects) == 1 and (known := effects[0].known):
        slope = known.score - known.precision * mean[0]
        sharpness, centre = _conditionals(root, [[known.precision]], [slope])
    else:
        starts = [effect.start for effect in effects]
        unmeasured = _unmeasured(builder, len(factor), mean, root)
        approximation = GaussianApproximation(factor, names, links, mean, root, starts, *unmeasured)
        builder.approximations.append(approximation)
        sharpness, centre = _conditionals(root, *_at_parameters(builder, approximation))

    def from_standard(standard: Sequence[TensorVariable]) -> list[TensorVariable]:
        values = [
            pt.add(mean[i], *(c * standard[j] for (row, j), c in root.items() if row == i))
            for i in span
        ]
        return [link.natural(value) for link, value in zip(links, values, strict=True)]

    def to_latent() -> dict[str, TensorVariable]:
        deviations = [links[i].linked(builder.model[names[i]]) - mean[i] for i in span]
        standard = _solve(root, deviations)
        return {latent[k]: standard[k] * sharpness[k] - centre(k, standard) for k in span}

    standard: list[TensorVariable] = []
    for k, name in enumerate(latent):
        # (raw + middle) / sharpness is standard normal a priori, and raw nearly so a posteriori.
        middle = centre(k, standard)
        raw = pm.Normal(name, -middle, sharpness[k], dims=factor.dim)
        standard.append((raw + middle) / sharpness[k])
        builder.start[name] = np.zeros(len(factor))
    for effect, name, value in zip(effects, names, from_standard(standard), strict=True):
        pm.Deterministic(name, value, dims=factor.dim)
        if effect.in_logs:
            builder.exponential(effect.name)

    pooled = any(isinstance(effect.population, Pooled) for effect in effects)
    alike = not any(value.ndim for value in (*mean, *root.values()))
    absent = effects[0].absent if len(effects) == 1 else None
    population = Population(factor, names, from_standard, pooled, alike, to_latent, absent)
    builder.populations.append(population)
    builder.latent += latent


def _unmeasured(
    builder: ModelBuilder, groups: int, mean: list[Any], root: Root
) -> tuple[list[list[Any]], list[Any], dict[str, Coupling]]:
    """The data of an approximation that knows nothing yet."""
    span, free = range(len(mean)), builder.model.free_RVs
    in_mean, in_root = (set(ancestors(each, blockers=free)) for each in (mean, root.values()))
    coupled = [v for v in builder.shared_by_groups(free) if v not in in_root]
    positive = {name for name, support in builder.supports.items() if support == "positive"}
    alone = {v.name for v in coupled if not v.ndim and v not in in_mean}
    scales = {name for name in positive if alone & {name, logged(name)}}
    # The curvature follows a scale at the typical covariates, and so its coefficients too.
    moving = {label.partition("[")[0] for name in scales for label in builder.priors[name].plus}
    moving |= {*scales, *map(logged, scales)}
    couplings = {}
    for name in (variable.name for variable in coupled):
        size, link = builder.start[name].size, Link.LOG if name in positive else Link.IDENTITY
        slopes = [shared(np.zeros((groups, size))) for _ in span]
        power = shared(np.zeros(size)) if name in moving else None
        couplings[name] = Coupling(link, shared(np.zeros(size)), slopes, power)
    lower = {(i, j): shared(np.zeros(groups)) for i in span for j in range(i + 1)}
    curvature = [[lower[max(i, j), min(i, j)] for j in span] for i in span]
    return curvature, [shared(np.zeros(groups)) for _ in span], couplings


def _at_parameters(
    builder: ModelBuilder, approximation: GaussianApproximation
) -> tuple[Sequence[Sequence[Any]], Sequence[Any]]:
    """An approximation's curvature and slope, as expressions of the shared parameters."""
    curvature, slope, exponents = approximation.curvature, list(approximation.slope), []
    for name, (link, reference, slopes, power) in approximation.couplings.items():
        value = link.linked(builder.model[name])
        change = value - (reference if value.ndim else reference[0])
        for i, matrix in enumerate(slopes):
            slope[i] = slope[i] + (matrix @ change if value.ndim else matrix[:, 0] * change)
        if power is not None:
            exponents.append(power @ change if value.ndim else power[0] * change)
    if not exponents:
        return curvature, slope
    scale = pt.exp(pt.add(*exponents))
    return [[scale * entry for entry in row] for row in curvature], [scale * v for v in slope]


def _conditionals(
    root: Root, curvature: Sequence[Sequence[Any]], slope: Sequence[Any]
) -> tuple[list[Any], Callable[[int, Sequence[Any]], Any]]:
    """The approximate posterior of each standardised effect, given those before it.

    Return one over its SD, and a function that gives its mean in units of that SD.
    """
    span = range(len(slope))
    column = [[(i, c) for (i, j), c in root.items() if j == k] for k in span]
    score = [pt.add(*(c * slope[i] for i, c in column[k])) for k in span]
    precision = {
        (k, m): pt.add(
            float(k == m), *(c * d * curvature[i][j] for i, c in column[k] for j, d in column[m])
        )
        for k in span
        for m in range(k + 1)
    }
    # Eliminating from the last effect leaves each one's distribution given those before it.
    for k in reversed(span):
        for m in range(k):
            ratio = precision[k, m] / precision[k, k]
            score[m] = score[m] - ratio * score[k]
            for j in range(m + 1):
                precision[m, j] = precision[m, j] - ratio * precision[k, j]
    sharpness = [pt.sqrt(precision[k, k]) for k in span]

    def centre(k: int, earlier: Sequence[TensorVariable]) -> TensorVariable:
        return pt.add(score[k], *(-precision[k, m] * earlier[m] for m in range(k))) / sharpness[k]

    return sharpness, centre


def _solve(root: Root, values: list[Any]) -> list[Any]:
    """The vector that ``root`` maps to ``values``, by Gauss-Jordan elimination."""
    entries, span = dict(root), range(len(values))
    for k in span:
        for i in (i for i in span if i != k and (i, k) in entries):
            ratio = entries.pop((i, k)) / entries[k, k]
            values[i] = values[i] - ratio * values[k]
            for j in (j for j in span if j != k and (k, j) in entries):
                entries[i, j] = entries.get((i, j), 0) - ratio * entries[k, j]
    return [value / entries[k, k] for k, value in enumerate(values)]


def _separate(builder: ModelBuilder, factor: Factor, effect: Effect, prior: Prior) -> None:
    """Declare an effect that is sampled as it stands, since its prior is not Normal."""
    name, link = effect.name, effect.link
    start = link.natural(0.0 if effect.start is None else effect.start, np)
    builder.parameter(name, prior, start, support=link.support, dims=factor.dim)

    def population() -> TensorVariable:
        return distribution(prior.name, **builder.tensors(name, prior))

    alike = not any(map(np.ndim, prior.parameters.values()))
    adopt_effects(builder, factor, name, population, pooled=False, alike=alike)


def adopt_effects(
    builder: ModelBuilder,
    factor: Factor,
    name: str,
    population: Callable[[], TensorVariable],
    *,
    pooled: bool,
    alike: bool = True,
) -> None:
    """Record that a new group's effect ``name`` is a draw from a PyMC distribution."""

    def from_standard(standard: Sequence[TensorVariable]) -> list[TensorVariable]:
        probability = pt.clip(pt.erfc(-standard[0] / np.sqrt(2)) / 2, 1e-300, 1 - 1e-16)
        try:
            return [pm.icdf(population(), probability)]
        except NotImplementedError:
            raise ValueError(
                f'The prior of "{name}" cannot describe a new group. Give it a proper prior.'
            ) from None

    builder.populations.append(Population(factor, [name], from_standard, pooled, alike))
