"""Grouping factors, and the populations from which their groups' effects come."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from .. import limits
from ..errors import DataError, listing
from ..inputs import Support, Table, folded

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
    parts: tuple["Factor", ...] = ()
    """The factors whose combinations are this one's groups, if it has several columns."""

    @classmethod
    def read(cls, dim: str, table: Table, columns: Sequence[Any]) -> Self:
        """The groups that one column marks, or the combinations of several, labelled "a:b"."""
        parts = tuple(cls(dim, column, table.groups(column)) for column in columns)
        if len(parts) == 1:
            return parts[0]
        name = ":".join(map(str, columns))
        cells, codes = _combinations([part.codes for part in parts])
        limits.GROUPS.check(len(cells), f'"{name}" has', "Is one column an identifier of rows?")
        words = (p.labels.categories.astype(str)[at] for p, at in zip(parts, cells.T, strict=True))
        labels = pd.Index(list(map(":".join, zip(*words, strict=True))))
        if labels.has_duplicates:
            raise DataError(
                f'Different groups of "{name}" would be called '
                f'{listing(labels[labels.duplicated()])}. Replace the ":" in the labels.'
            )
        return cls(dim, name, pd.Categorical.from_codes(codes, labels), parts)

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

    def holds_constant(self, values: np.ndarray) -> bool:
        """Whether all the rows of each group have the same value."""
        last = np.empty(len(self), values.dtype)
        last[self.labels.codes] = values
        return bool((values == last[self.labels.codes]).all())

    def locate(self, table: Table) -> tuple[np.ndarray, np.ndarray]:
        """Each row's code among a table's own groups, and those groups' fitted positions or -1."""
        if self.parts:
            found = [part.locate(table) for part in self.parts]
            cells, codes = _combinations([codes for codes, _ in found])
            asked = [positions[at] for (_, positions), at in zip(found, cells.T, strict=True)]
            fitted = _combinations([part.codes for part in self.parts])[0]
            known, wanted = map(pd.MultiIndex.from_arrays, (fitted.T, asked))
            return codes, known.get_indexer(wanted)
        labels, seen = table.labels(self.column, confirmed=True), self.labels.categories
        known = pd.Index(seen, dtype=object, tupleize_cols=False)
        positions = known.get_indexer(labels.categories.astype(object))
        if (unseen := positions < 0).any():
            # "308" for 308, or "a " for "A", would otherwise pass for a new group.
            alike = folded(labels.categories).isin(folded(seen)).to_numpy()
            table.refuse(
                self.column,
                (unseen & alike)[labels.codes],
                "differs from a fitted group only in type, case, spaces or Unicode form",
                "Spell it as in the fitted table, or give a new group a distinct label.",
            )
        return labels.codes.astype(np.int64), positions


def _combinations(columns: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows of some columns of codes, in order, and each row's position among them."""
    codes = np.zeros(len(columns[0]), dtype=np.int64)
    for column in columns:
        combined = codes * (column.max() + 1) + column
        _, first, codes = np.unique(combined, return_index=True, return_inverse=True)
    return np.column_stack([column[first] for column in columns]), codes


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
    absent: np.ndarray | None = None
    """The groups whose likelihood ignores these effects."""
