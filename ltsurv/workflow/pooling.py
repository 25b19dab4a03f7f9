"""Group effects, for every model that has them.

Centred effects mix badly where groups say little, and non-centred ones where they say much. Here
each group is centred as far as its own data warrant. The model gives a Gaussian sketch of each
group's likelihood, and the free variables are the effects standardised by the posterior that this
sketch implies. The prior is exactly the stated one, whatever the sketch: a poor sketch only slows
the sampler. Where the likelihood is Gaussian the sketch is exact, and so the free variables are
independent standard normals that need no sampler at all.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from .priors import Prior, Support
from .statement import Population, Statement

POOLINGS = ("none", "partial", "complete")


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
    root: dict[tuple[int, int], Any],
    sketch: Sketch,
    *,
    pooled: bool = True,
    link: Sequence[Callable[[Any], Any] | None] = (),
) -> list[TensorVariable]:
    """Declare effects that are jointly Normal in each group, and return them by group.

    Parameters
    ----------
    root : dict
        The entries of the lower Cholesky factor of their covariance that are not zero.
    pooled : bool
        Whether the mean or the root is estimated.
    link : optional
        For each effect, a function from the Normal variable to the one reported.
    """
    count, dim = len(names), statement.recipe.group_dim
    size = len(statement.model.coords[dim] or ())
    span = range(count)

    def from_standard(standard: Sequence[TensorVariable]) -> list[TensorVariable]:
        values = [
            pt.add(mean[i], *(c * standard[j] for (row, j), c in root.items() if row == i))
            for i in span
        ]
        return [f(u) if f else u for f, u in zip(link or [None] * count, values, strict=True)]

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

    standard: list[TensorVariable] = []
    for k, name in enumerate(names):
        sharpness = pt.sqrt(precision[k, k])
        centre = pt.add(score[k], *(-precision[k, m] * standard[m] for m in range(k))) / sharpness
        # (raw + centre) / sharpness is standard normal a priori, and raw nearly so a posteriori.
        raw = pm.Normal(f"{name}_raw", -centre, sharpness, dims=dim)
        standard.append((raw + centre) / sharpness)
        statement.latent.append(raw.name)
        statement.start[raw.name] = np.zeros(size)
    statement.exact = sketch.exact
    statement.populations.append(Population(names, from_standard, pooled))
    values = from_standard(standard)
    return [pm.Deterministic(n, u, dims=dim) for n, u in zip(names, values, strict=True)]


def separate_effects(
    statement: Statement, name: str, default: Prior, start: Any, support: Support = "real"
) -> TensorVariable:
    """Declare an effect in each group, under any prior and with no sketch."""
    dim = statement.recipe.group_dim
    effects = statement.parameter(name, default, start, support=support, dims=dim)
    prior = statement.priors[name][0]
    adopt_effects(statement, name, lambda: prior.distribution.dist(**prior.tensors()), pooled=False)
    return effects


def adopt_effects(
    statement: Statement, name: str, distribution: Callable[[], TensorVariable], *, pooled: bool
) -> None:
    """Record that a new group's effect ``name`` is a draw from a PyMC distribution."""

    def from_standard(standard: Sequence[TensorVariable]) -> list[TensorVariable]:
        probability = pt.clip(pt.erfc(-standard[0] / np.sqrt(2)) / 2, 1e-300, 1 - 1e-16)
        try:
            return [pm.icdf(distribution(), probability)]
        except NotImplementedError:
            raise ValueError(
                f'The prior of "{name}" cannot describe a new group. Give it a proper prior.'
            ) from None

    statement.populations.append(Population([name], from_standard, pooled))


def unpooled_effects(
    statement: Statement, defaults: dict[str, Prior], start: Sequence[Any], sketch: Sketch
) -> list[TensorVariable]:
    """Declare real effects that share nothing between groups but their fixed priors."""
    priors = [statement.choose(name, default) for name, default in defaults.items()]
    if any(prior.name != "Normal" for prior in priors):
        return [
            separate_effects(statement, name, default, value)
            for (name, default), value in zip(defaults.items(), start, strict=True)
        ]
    tensors = [prior.tensors() for prior in priors]
    root = {(i, i): each["sigma"] for i, each in enumerate(tensors)}
    mean = [each["mu"] for each in tensors]
    return normal_effects(statement, list(defaults), mean, root, sketch, pooled=False)
