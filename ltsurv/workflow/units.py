"""What a criterion holds out and scores: single observations, or whole groups."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from .density import Density, Draws
from .fits import Fit
from .groups import effect_names
from .likelihood import Likelihood
from .marginal import marginal_log_likelihood
from .parallel import in_threads, slices
from .tables import Table

_BLOCK = 1_000_000  # values of log-likelihood that a thread holds at once
_INTEGRATED_DRAWS = 1000


@dataclass(frozen=True)
class Units:
    """The units of a criterion.

    Attributes
    ----------
    counts : ndarray
        How many times each unit is observed: a row's weight, or 1 for a group.
    codes : ndarray or None
        Each row's unit, when units are groups.
    integrated : bool
        Whether holding out a unit removes whole groups of the model, whose effects are then
        integrated out.
    """

    dim: str
    labels: pd.Index
    counts: np.ndarray
    codes: np.ndarray | None = None
    integrated: bool = False

    @classmethod
    def rows(cls, fit: Fit, *, held_out: bool) -> "Units":
        """Single observations. Where each is a group of its own, holding it out removes a group."""
        index, weights = fit.likelihood.index, fit.likelihood.weights
        groups = fit.recipe.groups if held_out and effect_names(fit.density) else None
        if groups is not None and len(groups.categories) == len(index) and (weights == 1).all():
            return cls("row", index, weights, np.arange(len(index)), integrated=True)
        return cls("row", index, weights)

    @classmethod
    def groups(cls, fit: Fit, labels: pd.Categorical) -> "Units":
        """The groups that ``labels`` mark."""
        codes, own = labels.codes.astype(np.int64), fit.recipe.groups
        nested = bool(effect_names(fit.density)) and own is not None
        if nested and own is not None:
            nested = len(np.unique(own.codes.astype(np.int64) * len(codes) + codes)) == len(
                own.categories
            )
        observed = np.bincount(codes, fit.likelihood.weights) > 0
        if observed.sum() < 2:
            raise ValueError("group= marks only one group, and at least two are needed.")
        return cls("group", labels.categories, observed.astype(np.int64), codes, nested)

    def without(self, weights: np.ndarray, removed: np.ndarray) -> np.ndarray:
        """The rows' weights once each unit has been removed ``removed`` times."""
        return weights - removed if self.codes is None else weights * (removed[self.codes] == 0)

    def over_blocks(
        self,
        density: Density,
        likelihood: Likelihood,
        draws: Draws,
        chosen: np.ndarray,
        statistic: Callable[[np.ndarray], Any],
    ) -> list[Any]:
        """Apply a statistic to the log-likelihood (units, draws) of each block of chosen units."""
        size = len(next(iter(draws.values())))
        if self.integrated:
            draws = thin(draws, _INTEGRATED_DRAWS)
            whole = self._integrated(density, likelihood, draws, chosen)

        def block(part: slice) -> Any:
            if self.integrated:
                values = whole[:, part]
            elif self.codes is None:
                values = likelihood.matrix(draws, chosen[part])
            else:
                count = part.stop - part.start
                values = likelihood.by_group(self._places(chosen[part]), count)(draws)
            with np.errstate(all="ignore"):
                return statistic(np.ascontiguousarray(values.T))

        return in_threads(block, slices(len(chosen), _BLOCK / size), "Scoring")

    def _places(self, chosen: np.ndarray) -> np.ndarray:
        """Each row's position among the chosen units, or -1."""
        place = np.full(len(self.labels), -1)
        place[chosen] = np.arange(len(chosen))
        return place[self.codes]

    def _integrated(
        self, density: Density, likelihood: Likelihood, draws: Draws, chosen: np.ndarray
    ) -> np.ndarray:
        assert density.statement is not None
        own = density.statement.recipe.groups
        assert own is not None
        unit_of_group = np.empty(len(own.categories), dtype=np.int64)
        unit_of_group[own.codes] = self._places(chosen)
        groups = np.flatnonzero(unit_of_group >= 0)
        values = marginal_log_likelihood(density, likelihood, draws, groups)
        total = np.zeros((len(chosen), len(values)))
        np.add.at(total, unit_of_group[groups], values.T)
        return total.T


def thin(draws: Draws, most: int) -> Draws:
    """At most about ``most`` draws, evenly spaced."""
    step = max(1, len(next(iter(draws.values()))) // most)
    return draws if step == 1 else {name: values[::step] for name, values in draws.items()}


def group_labels(fits: list[Fit], group: Any) -> pd.Categorical:
    """Each row's group, from a column of any of the fits' tables or from one label a row."""
    tables = [fit.recipe.table for fit in fits]
    if np.ndim(group) == 0:
        holder = next((table for table in tables if group in table), tables[0])
        # A table of its own, or the column would count as one that the model used.
        return Table(holder.frame).groups(group)
    if len(group) != len(tables[0]):
        raise ValueError(f"group= has {len(group):,} labels for {len(tables[0]):,} rows.")
    labels = pd.Series(getattr(group, "array", group), index=tables[0].index)
    return Table({"group": labels}).groups("group")
