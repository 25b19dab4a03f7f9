"""Group effects, for every model that has them.

Centred effects mix badly where groups say little, and non-centred ones where they say much. Here
each group is centred as far as its own data warrant. The model gives a Gaussian sketch of each
group's likelihood, and the free variables are the effects standardised by the posterior that this
sketch implies. The prior is exactly the stated one, whatever the sketch: a poor sketch only slows
the sampler. Where the likelihood is Gaussian the sketch is exact, and so the free variables are
independent standard normals that need no sampler at all.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from .priors import Prior, Support, distribution, shared
from .statement import Population, Statement

POOLINGS = ("none", "partial", "complete")

Root = dict[tuple[int, int], Any]
"""The entries of a square root of a covariance matrix that are not zero."""


class Link(NamedTuple):
    """The maps from a reported effect to the scale on which it is Normal, and back."""

    linked: Callable[[Any], Any]
    natural: Callable[[Any], Any]


IDENTITY, LOG = Link(pt.as_tensor, pt.as_tensor), Link(pt.log, pt.exp)


class Sketch(NamedTuple):
    """A group's log-likelihood as ``score @ u - u @ precision @ u / 2`` in its effects ``u``.

    The entries are vectors over groups, and may depend on other parameters.
    """

    precision: Sequence[Sequence[Any]]
    score: Sequence[Any]
    exact: bool = False

    def given(self, position: int, value: Any) -> "Sketch":
        """The sketch of the other effects, with one of them held at ``value``."""
        rest = [i for i in range(len(self.score)) if i != position]
        precision = [[self.precision[i][j] for j in rest] for i in rest]
        score = [self.score[i] - self.precision[i][position] * value for i in rest]
        return Sketch(precision, score, self.exact)


def normal_effects(
    statement: Statement,
    names: Sequence[str],
    mean: Sequence[Any],
    root: Root,
    sketch: Sketch,
    *,
    pooled: bool = True,
    links: Sequence[Link] = (),
) -> list[TensorVariable]:
    """Declare effects that are jointly Normal in each group, and return them by group.

    Parameters
    ----------
    pooled : bool
        Whether the mean or the root is estimated.
    """
    count, dim = len(names), statement.recipe.group_dim
    size = len(statement.model.coords[dim] or ())
    span, links = range(count), links or [IDENTITY] * count

    def from_standard(standard: Sequence[TensorVariable]) -> list[TensorVariable]:
        values = [
            pt.add(mean[i], *(c * standard[j] for (row, j), c in root.items() if row == i))
            for i in span
        ]
        return [link.natural(u) for link, u in zip(links, values, strict=True)]

    # The sketch and the prior together, in the coordinates where the prior is standard normal.
    column = [[(i, c) for (i, j), c in root.items() if j == k] for k in span]
    pull = [
        sketch.score[i] - pt.add(*(sketch.precision[i][j] * mean[j] for j in span)) for i in span
    ]
    score = [pt.add(*(c * pull[i] for i, c in column[k])) for k in span]
    precision = {
        (k, m): pt.add(
            float(k == m),
            *(c * d * sketch.precision[i][j] for i, c in column[k] for j, d in column[m]),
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

    def centre(k: int, standard: Sequence[TensorVariable]) -> TensorVariable:
        return pt.add(score[k], *(-precision[k, m] * standard[m] for m in range(k))) / sharpness[k]

    standard: list[TensorVariable] = []
    latent = [f"{name}_raw" for name in names]
    for k, name in enumerate(latent):
        # (raw + centre) / sharpness is standard normal a priori, and raw nearly so a posteriori.
        middle = centre(k, standard)
        standard.append((pm.Normal(name, -middle, sharpness[k], dims=dim) + middle) / sharpness[k])
        statement.start[name] = np.zeros(size)
    values = zip(names, from_standard(standard), strict=True)
    effects = [pm.Deterministic(name, value, dims=dim) for name, value in values]

    def to_latent() -> dict[str, TensorVariable]:
        standard = _solve(root, [links[i].linked(effects[i]) - mean[i] for i in span])
        return {latent[k]: standard[k] * sharpness[k] - centre(k, standard) for k in span}

    statement.latent += latent
    statement.exact = sketch.exact
    alike = not any(np.ndim(value) for value in (*mean, *root.values()))
    statement.populations.append(Population(names, from_standard, pooled, alike, to_latent))
    return effects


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


def separate_effects(
    statement: Statement, name: str, default: Prior, start: Any, support: Support = "real"
) -> TensorVariable:
    """Declare an effect in each group, under any prior and with no sketch."""
    dim = statement.recipe.group_dim
    effects = statement.parameter(name, default, start, support=support, dims=dim)
    prior = statement.priors[name]

    def population() -> TensorVariable:
        return distribution(prior.name, **statement.tensors(name, prior))

    alike = not any(map(np.ndim, prior.parameters.values()))
    adopt_effects(statement, name, population, pooled=False, alike=alike)
    return effects


def adopt_effects(
    statement: Statement,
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

    statement.populations.append(Population([name], from_standard, pooled, alike))


def unpooled_effects(
    statement: Statement, defaults: Mapping[str, Prior], start: Sequence[Any], sketch: Sketch
) -> list[TensorVariable]:
    """Declare real effects that share nothing between groups but their fixed priors.

    A Normal prior may have a multiple of a later effect in its ``plus``.
    """
    priors = {name: statement.choose(name, default) for name, default in defaults.items()}
    if any(prior.name != "Normal" for prior in priors.values()):
        return [
            separate_effects(statement, name, default, value)
            for (name, default), value in zip(defaults.items(), start, strict=True)
        ]
    names = list(priors)
    mean: dict[int, Any] = {}
    root: Root = {}
    for i, (name, prior) in reversed(list(enumerate(priors.items()))):
        later = {k: multiple for k, multiple in prior.plus.items() if k in names[i + 1 :]}
        rest = {k: multiple for k, multiple in prior.plus.items() if k not in later}
        mean[i], root[i, i] = statement.tensors(name, prior.moved(rest)).values()
        for other, multiple in later.items():
            j, factor = names.index(other), shared(multiple)
            mean[i], root[i, j] = mean[i] - factor * mean[j], -factor * root[j, j]
    means = [mean[i] for i in range(len(names))]
    return normal_effects(statement, names, means, root, sketch, pooled=False)
