"""What a criterion holds out and scores: single observations, or whole groups."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..inputs import Table
from ..modelling import Draws, Factor, Likelihood, ModelGraph
from ..parallel import in_threads, slices
from ..results import Fit
from .marginal import Marginal

_NESTED_K, _CROSSED_K = 0.3, 0.5
_CACHED = 400_000  # values of log-likelihood in one statistic, which makes several passes
_BLOCK = 2_000_000  # values that a thread evaluates at once
_SECTION = 40_000_000  # values held where evaluating each block apart would repeat work


@dataclass(frozen=True)
class Holdout:
    """The units of a criterion.

    Attributes
    ----------
    counts : ndarray
        How many times each unit is observed: a row's weight, or 1 for a group.
    codes : ndarray or None
        Each row's unit, when units are groups.
    integrated : Factor or None
        The finest factor of which holding out a unit removes whole groups. Their effects are then
        integrated out.
    doubtful_k : float
        A Pareto k above which to refit, though it passes. Smoothing understates the tails that come
        from the effects of other factors, most of all where a unit holds whole groups of them.
    """

    dim: str
    labels: pd.Index
    counts: np.ndarray
    codes: np.ndarray | None = None
    integrated: Factor | None = None
    doubtful_k: float = np.inf

    @classmethod
    def rows(cls, fit: Fit, *, held_out: bool) -> "Holdout":
        """Single observations. Where each is a group of its own, holding it out removes a group."""
        index, weights = fit.likelihood.index, fit.likelihood.weights
        finest = next(iter(integrable(fit)), None) if held_out else None
        if finest is not None and len(finest) == len(index) and (weights == 1).all():
            return cls("row", index, weights, np.arange(len(index)), finest)
        return cls("row", index, weights)

    @classmethod
    def groups(cls, fit: Fit, labels: pd.Categorical) -> "Holdout":
        """The groups that ``labels`` mark."""
        if not fit.likelihood.tabular:
            raise ValueError(
                "This model has observed variables besides its factory's, and group= cannot say "
                "to which groups they belong. Leave group= out."
            )
        codes = labels.codes.astype(np.int64)
        nested = [factor for factor in integrable(fit) if factor.within(codes)]
        observed = np.bincount(codes, fit.likelihood.weights) > 0
        if observed.sum() < 2:
            raise ValueError("group= marks only one group, and at least two are needed.")
        counts, finest = observed.astype(np.int64), next(iter(nested), None)
        crossed = _CROSSED_K if len(integrable(fit)) > 1 else np.inf
        doubtful = _NESTED_K if len(nested) > 1 else crossed
        return cls("group", labels.categories, counts, codes, finest, doubtful)

    def without(self, weights: np.ndarray, removed: np.ndarray) -> np.ndarray:
        """The rows' weights once each unit has been removed ``removed`` times."""
        return weights - removed if self.codes is None else weights * (removed[self.codes] == 0)

    def over_blocks(
        self,
        graph: ModelGraph,
        likelihood: Likelihood,
        draws: Draws,
        chosen: np.ndarray,
        statistic: Callable[[np.ndarray], Any],
    ) -> list[Any]:
        """Apply a statistic to the log-likelihood (units, draws) of each block of chosen units."""
        size = len(next(iter(draws.values())))

        def apply(values_of: Callable[[slice], np.ndarray], count: int) -> list[Any]:
            def block(part: slice) -> list[Any]:
                values = values_of(part).T
                pieces = slices(len(values), _CACHED / size)
                with np.errstate(all="ignore"):
                    return [statistic(np.ascontiguousarray(values[some])) for some in pieces]

            parts = slices(count, max(_CACHED, min(_BLOCK, count * size / 2)) / size)
            return [result for each in in_threads(block, parts, "Scoring") for result in each]

        def evaluate(units: np.ndarray) -> np.ndarray:
            if self.integrated:
                return self._integrated(Marginal(graph, likelihood, draws, self.integrated), units)
            if self.codes is None:
                return likelihood.matrix(draws, units)
            return likelihood.by_group(self._places(units), len(units))(draws)

        def section(units: np.ndarray) -> list[Any]:
            values = evaluate(units)
            return apply(lambda part: values[:, part], len(units))

        if likelihood.tabular and not self.integrated:
            return apply(lambda part: evaluate(chosen[part]), len(chosen))
        return [r for part in slices(len(chosen), _SECTION / size) for r in section(chosen[part])]

    def _places(self, chosen: np.ndarray) -> np.ndarray:
        """Each row's position among the chosen units, or -1."""
        place = np.full(len(self.labels), -1)
        place[chosen] = np.arange(len(chosen))
        return place[self.codes]

    def _integrated(self, marginal: Marginal, chosen: np.ndarray) -> np.ndarray:
        own = marginal.labels
        unit_of_group = np.empty(len(own.categories), dtype=np.int64)
        unit_of_group[own.codes] = self._places(chosen)
        groups = np.flatnonzero(unit_of_group >= 0)
        values = marginal(groups)
        total = np.zeros((len(chosen), len(values)))
        np.add.at(total, unit_of_group[groups], values.T)
        return total.T


def integrable(fit: Fit) -> list[Factor]:
    """The factors that have effects, finest first, unless some observations are in no group."""
    factors = fit.graph.declared.factors.values() if fit.likelihood.tabular else ()
    return sorted(factors, key=len, reverse=True)


def group_labels(fits: list[Fit], group: Any) -> pd.Categorical:
    """Each subject's group, from any of the fits' columns or factors, or from a list of labels."""
    if np.ndim(group) == 0:
        for recipe in (fit.recipe for fit in fits):
            for factor in recipe.factors:
                if factor.parts and factor.column == group:
                    return recipe.subjects.shared(group, factor.labels)
        recipe = next((f.recipe for f in fits if group in f.recipe.table), fits[0].recipe)
        # A table of its own, or the column would count as one that the model used.
        return recipe.subjects.shared(group, Table(recipe.table.frame).groups(group))
    table, subjects = fits[0].recipe.table, fits[0].recipe.subjects
    if len(group) not in (len(table), len(subjects)):
        raise ValueError(f"group= has {len(group):,} labels for {len(table):,} rows.")
    by_row = len(group) == len(table)
    index = table.index if by_row else subjects.index
    labels = Table({"group": pd.Series(getattr(group, "array", group), index)}).groups("group")
    return subjects.shared("group=", labels) if by_row else labels
