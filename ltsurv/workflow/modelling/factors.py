"""Grouping factors, and the populations from which their groups' effects come."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ..inputs import Support

Root = dict[tuple[int, int], Any]
"""The entries of a square root of a covariance matrix that are not zero."""


class Link(StrEnum):
    """The scale on which an effect is unbounded. ``xp`` is PyTensor or NumPy."""

    IDENTITY, LOG, LOGIT = "", "log", "logit"

    def linked(self, value: Any, xp: Any = pt) -> Any:
        """A value on this scale."""
        if self is Link.LOGIT:
            return xp.log(value) - xp.log1p(-value)
        return xp.log(value) if self else value

    def natural(self, linked: Any, xp: Any = pt) -> Any:
        """The inverse of `linked`."""
        if self is Link.LOGIT:
            return 1 / (1 + xp.exp(-linked))
        return xp.exp(linked) if self else linked

    @property
    def support(self) -> Support:
        """The values that the effect can take."""
        return "positive" if self else "real"

    @property
    def normal(self) -> str | None:
        """The name of the prior that is Normal on this scale."""
        return {Link.IDENTITY: "Normal", Link.LOG: "LogNormal"}.get(self)


@dataclass(frozen=True, eq=False)
class Factor:
    """One way in which rows fall into groups. A model may have any number, crossed or nested."""

    dim: str
    """The dimension of its effects, and the key of the rows' codes among a term's inputs."""
    column: Any
    """Where a table holds the labels. With None, each row is a group of its own."""
    labels: pd.Categorical

    def __len__(self) -> int:
        return len(self.labels.categories)

    @property
    def codes(self) -> np.ndarray:
        """Each row's position among the groups."""
        return self.labels.codes.astype(np.int64)

    def totals(self, values: np.ndarray) -> np.ndarray:
        """Each group's sum of one value for each row."""
        return np.bincount(self.labels.codes, values, len(self))

    def within(self, codes: np.ndarray) -> bool:
        """Whether no group has rows of two different ``codes``."""
        return len(np.unique(self.codes * len(codes) + codes)) == len(self)


class Coupling(NamedTuple):
    """How a `GaussianApproximation` moves with one shared parameter, on that one's link scale."""

    link: Link
    reference: Any
    """Where it was measured."""
    slopes: list[Any]
    """For each effect, the change in each group's slope, as (group, element)."""
    power: Any
    """The change in the log of the curvature, if the parameter sets a scale or a shape."""


class GaussianApproximation(NamedTuple):
    """Each group's log-likelihood as a quadratic in its effects' deviations from their means.

    ``curvature``, ``slope`` and the couplings are data of the model. They are zero, which leaves
    the effects non-centred, until `measuring` fills them in.
    """

    factor: Factor
    names: Sequence[str]
    links: Sequence[Link]
    mean: Sequence[Any]
    root: Root
    starts: Sequence[Any]
    curvature: Sequence[Sequence[Any]]
    slope: Sequence[Any]
    couplings: dict[str, Coupling]


class Population(NamedTuple):
    """Some of a factor's effects, and the map from standard normals to those of a new group."""

    factor: Factor
    names: Sequence[str]
    from_standard: Callable[[Sequence[TensorVariable]], Sequence[TensorVariable]]
    pooled: bool
    """Whether the population is estimated, and not a fixed prior."""
    alike: bool = True
    """Whether all groups have the same prior."""
    to_latent: Callable[[], dict[str, TensorVariable]] = dict
    """The free variables in which the effects are sampled, as expressions of the effects."""
