"""The group terms of a formula, such as ``(1 + dose | clinic)``, as part of a linear predictor."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pytensor.tensor as pt

from .. import limits
from ..errors import DataError, listing
from ..inputs import Bar, Design, Table, formulas, split
from .builder import ModelBuilder
from .covariances import Block, Covariance, labels_of
from .factors import Factor
from .pooling import Effect, Pooled, group_effects

_FEWEST = 3  # groups whose SD the data, and not the prior, set
# Models and ArviZ have other uses for these names, so a factor's dimension cannot take them.
_TAKEN = re.compile(
    r"chain|draw|row|sample|time|state|category|contrast|step|gap|cut|sd|effect|x|X|y|k|nu|sigma"
    r"|kappa|gaps|cutpoints|lower|upper|entry|weight|trials|offset|background|events|.*(coef|beta)"
    r"|exposure|observed_y"
)

Adopt = Callable[[Factor], Factor]


def _plain(label: str) -> str:
    """A label as part of a variable's name, in which netCDF and priors= read some symbols."""
    return re.sub(r"[^\w:.]+", "_", label.replace("[T.", "[")).strip("_") or "_"


class GroupTerm:
    """Everything that varies with one grouping factor.

    Attributes
    ----------
    name : str
        The factor as the formula writes it, such as "school:class".
    effects : list of str
        The variables that hold its effects, one for each of ``covariance.labels``.
    """

    def __init__(
        self, bars: Sequence[Bar], table: Table, weights: np.ndarray, prefix: str, adopt: Adopt
    ) -> None:
        self.columns, self.name = bars[0].columns, ":".join(bars[0].columns)
        plain = self.name.replace("/", "_").replace("[", "(")
        self.variable, dim = prefix + plain, plain + "_group" * bool(_TAKEN.fullmatch(plain))
        self._by_row = Factor.read(dim, table, self.columns)
        self.factor = adopt(self._by_row)
        self._table = table
        self.blocks: list[Block] = [(Design(b.formula, table, weights), b.correlated) for b in bars]
        labels = [label for design, _ in self.blocks for label in labels_of(design)]
        if not all(labels_of(design) for design, _ in self.blocks):
            raise ValueError(f'A group term of "{self.name}" is empty. Write (1 | {self.name}).')
        if twice := [label for label in labels if labels.count(label) > 1]:
            raise ValueError(
                f'The group terms of "{self.name}" hold "{twice[0]}" twice. A term has an '
                f"intercept unless it begins with 0, as in (0 + x | {self.name})."
            )
        limits.EFFECTS.check(len(labels), f'Each "{self.name}" would have', "Let fewer vary.")
        self.covariance = Covariance(self.variable, self.blocks)
        slopes = [_plain(label) for label in labels]
        self.effects = [
            f"{self.variable}_effect"
            if label == "Intercept"
            else f"{self.variable}_slope_{slope}" + f"_{i}" * (slopes.count(slope) > 1)
            for i, (label, slope) in enumerate(zip(labels, slopes, strict=True))
        ]

    @property
    def covariates(self) -> list[Any]:
        """The table's columns whose slopes vary."""
        return [column for design, _ in self.blocks for column in design.columns]

    def matrix(self, table: Table) -> np.ndarray:
        """What each effect multiplies in each row of any table, as an array (row, effect)."""
        parts = []
        for design, _ in self.blocks:
            coded = design.matrix if table is self._table else design.encode(table)
            parts += [np.ones((len(table), int(design.intercept))), coded]
        return np.hstack(parts)

    def slopes(self) -> dict[str, int]:
        """The position of each effect but the intercept, under its key in `GroupTerms.inputs`."""
        labels = enumerate(self.covariance.labels)
        return {f"{self.factor.dim}_z{i}": i for i, label in labels if label != "Intercept"}

    def vet(self) -> None:
        """Refuse a term that the data cannot inform."""
        for design, _ in self.blocks:
            formulas.refuse_slips(design.formula)
        if len(self.factor) == 1:
            raise DataError(
                f'Every row has the same "{self.name}", {listing(self.factor.labels.categories)}, '
                "so nothing can vary between its groups. Remove its term from the formula."
            )
        labels, matrix = self.covariance.labels, self.matrix(self._table)
        # Alone, a slope on what is fixed within groups lets their SD differ, which data can tell.
        paired = {i for pair in self.covariance.pairs for i in pair}
        for i in self.slopes().values():
            if ("Intercept" in labels or i in paired) and self._by_row.holds_constant(matrix[:, i]):
                raise DataError(
                    f'"{labels[i]}" never changes within a group of "{self.name}", so no group can '
                    "inform its slope. Take it out of the group term, and keep it among the "
                    "formula's other terms."
                )


class GroupTerms:
    """A formula, split into its fixed part and its group terms.

    Each factor ``g`` adds the variables ``g_sd``, ``g_effect`` for an intercept, ``g_slope_x`` for
    a slope and, if some are correlated, ``g_correlation``. The effects have mean zero.

    Parameters
    ----------
    weights : ndarray, optional
        The observations that each row stands for.
    prefix : str
        What the names of the variables begin with, in a model that has several predictors.
    adopt : callable, optional
        `Recipe.adopt`, if subjects own several rows or predictors share their factors.

    Attributes
    ----------
    fixed : str
        The formula without its group terms, for a `Design`.
    """

    def __init__(
        self,
        formula: str,
        table: Table,
        weights: np.ndarray | None = None,
        prefix: str = "",
        adopt: Adopt = lambda factor: factor,
    ) -> None:
        self.fixed, bars = split(formula)
        self._table, self._weights = table, np.ones(len(table)) if weights is None else weights
        by_factor: dict[frozenset[str], list[Bar]] = {}
        for bar in dict.fromkeys(bars):
            by_factor.setdefault(frozenset(bar.columns), []).append(bar)
        self._terms = [
            GroupTerm(bars, table, self._weights, prefix, adopt) for bars in by_factor.values()
        ]

    def __iter__(self) -> Iterator[GroupTerm]:
        return iter(self._terms)

    def __len__(self) -> int:
        return len(self._terms)

    @property
    def factors(self) -> list[Factor]:
        """The grouping factors, for `Recipe.factors`."""
        return [term.factor for term in self]

    @property
    def columns(self) -> list[Any]:
        """The table's columns that hold the groups' labels."""
        return list({column: 0 for term in self for column in term.columns})

    @property
    def covariates(self) -> list[Any]:
        """The table's columns whose slopes vary."""
        return list({column: 0 for term in self for column in term.covariates})

    def declare(
        self,
        builder: ModelBuilder,
        *,
        unit: float = 1.0,
        start: float | None = None,
        telling: Callable[[Factor], Any] = len,
    ) -> None:
        """Declare the SDs, correlations and effects, after the likelihood's other parameters.

        Parameters
        ----------
        unit : float
            The size of a large change in the predictor, which is the scale of an SD's prior.
        start : float, optional
            A plausible SD. The default is half of ``unit``.
        telling : callable
            How many of a factor's groups tell of its SD, such as those that have events.
        """
        start = unit / 2 if start is None else start
        for term in self:
            builder.add_factor(term.factor)
        roots = [t.covariance.declare(builder, unit, start, telling(t.factor)) for t in self]
        for term, root in zip(self, roots, strict=True):
            effects = [Effect(name, Pooled(0.0, root[i, i])) for i, name in enumerate(term.effects)]
            group_effects(builder, term.factor, effects, root)

    def inputs(self, table: Table) -> dict[str, np.ndarray]:
        """The per-row arrays that `contribution` reads, other than the groups' codes."""
        arrays: dict[str, np.ndarray] = {}
        for term in (term for term in self if term.slopes()):
            matrix = term.matrix(table)
            arrays |= {key: matrix[:, i].copy() for key, i in term.slopes().items()}
        return arrays

    def fitted_rows(self) -> dict[str, np.ndarray]:
        """All that `contribution` reads, for the fitted table."""
        return self.inputs(self._table) | {factor.dim: factor.codes for factor in self.factors}

    def fitted_matrices(self) -> list[np.ndarray]:
        """Each term's `GroupTerm.matrix` of the fitted table."""
        return [term.matrix(self._table) for term in self]

    def contribution(self, p: Mapping[str, Any], rows: Mapping[str, Any]) -> Any:
        """What the terms add to each row's predictor, given one draw ``p`` of the variables."""
        parts = []
        for term in self:
            own = [p[name][rows[term.factor.dim]] for name in term.effects]
            for key, i in term.slopes().items():
                own[i] = own[i] * rows[key]
            parts += own
        return pt.add(*parts) if parts else 0.0

    def vet(self, *outcomes: Any) -> None:
        """Refuse terms that the data cannot inform or tell apart, or that read the ``outcomes``."""
        if found := [name for name in outcomes if name in self.columns + self.covariates]:
            raise DataError(
                f'Column "{found[0]}" is the outcome, so it cannot be in a group term. Remove it.'
            )
        for term in self:
            term.vet()
        for first, second in combinations(self, 2):
            alike = len(first.factor) == len(second.factor)
            common = set(first.covariance.labels) & set(second.covariance.labels)
            if alike and common and first.factor.within(second.factor.codes):
                raise DataError(
                    f'"{first.name}" and "{second.name}" divide the rows into the same groups, so '
                    "their effects cannot be told apart. Remove one from the formula."
                )

    def review(self) -> list[str]:
        """Say which estimates rest on the prior."""
        few = [term for term in self if len(term.factor) < _FEWEST]
        return [f"With so few groups, {term.variable}_sd rests on the prior." for term in few]

    def describe(self) -> dict[str, str]:
        """Lines for a printed fit: each factor's size, and how the factors relate."""
        if not self._terms:
            return {}
        facts = {"Groups": "; ".join(f"{len(term.factor):,} of {term.name}" for term in self)}
        nested, crossed = [], []
        for coarse, fine in combinations(sorted(self, key=lambda term: len(term.factor)), 2):
            if fine.factor.within(coarse.factor.codes):
                nested.append(f"{fine.name} within {coarse.name}")
            else:
                crossed.append(" and ".join(t.name for t in self if t in (coarse, fine)))
        if nested:
            facts["Nested"] = "; ".join(nested)
        if crossed:
            facts["Crossed"] = (
                f"{'; '.join(crossed)}. One label is one group, wherever it stands. If the labels "
                "of b only count within each a, write (1 | a/b)"
            )
        return facts
