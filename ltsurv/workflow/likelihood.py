"""The pointwise log-likelihood, for any draws and any rows, evaluated when it is asked for."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt

from .density import Density, Draws


class Likelihood(ABC):
    """One term for each row, before any weight.

    Attributes
    ----------
    index : Index
        The rows' labels.
    weights : ndarray
        The observations that each row stands for.
    """

    index: pd.Index
    weights: np.ndarray

    @staticmethod
    def defined(density: Density) -> bool:
        """Whether all of a model's likelihood is known to be accounted for."""
        model = density.model
        return density.statement is not None or (bool(model.observed_RVs) and not model.potentials)

    @staticmethod
    def of(density: Density, draws: Draws) -> "Likelihood":
        """The likelihood of a model, as a function of the variables in ``draws``."""
        if not Likelihood.defined(density):
            raise ValueError(
                "This model has no observed variables, or has a Potential that may hold part of "
                "its likelihood, so its rows cannot be scored. Write the likelihood as observed "
                "variables (pm.Censored for censoring), or use a factory."
            )
        return _Stated(density) if density.statement else _Observed(density, draws)

    @property
    def rows(self) -> int:
        """The number of rows."""
        return len(self.index)

    @abstractmethod
    def matrix(self, draws: Draws, rows: np.ndarray | None = None) -> np.ndarray:
        """An array (draws, rows) for the rows at the given positions, or all."""

    @abstractmethod
    def outcome(self) -> np.ndarray:
        """What was observed, as an array (rows, columns)."""

    def total(self, draws: Draws) -> np.ndarray:
        """The log-likelihood of all the data at each draw."""
        return self.matrix(draws).sum(axis=1)

    def by_group(self, codes: np.ndarray, count: int) -> Any:
        """A function from draws to each group's weighted sum. Rows coded -1 are left out."""
        raise ValueError("group= needs a factory's model.")


class _Stated(Likelihood):
    """The terms that a factory stated."""

    def __init__(self, density: Density) -> None:
        assert density.statement is not None
        self._density = density
        self._recipe = density.statement.recipe
        self.index = self._recipe.table.index
        self.weights = density.statement.weights

    def _bind(self, draws: Draws, chosen: list[np.ndarray] | None) -> tuple[Any, list[str]]:
        density = self._density
        terms = [(term.pointwise, term.inputs) for term in density.terms]
        batched, names = density.prepare("pointwise", draws, lambda: ((), terms))
        return batched.bind(density.data, chosen), names

    def matrix(self, draws: Draws, rows: np.ndarray | None = None) -> np.ndarray:
        rows = np.arange(self.rows) if rows is None else rows
        chosen, places = [], []
        for term in self._density.terms:
            nearest = np.minimum(np.searchsorted(term.rows, rows), len(term.rows) - 1)
            places.append(np.flatnonzero(term.rows[nearest] == rows))
            chosen.append(nearest[places[-1]])
        bound, names = self._bind(draws, chosen)
        return bound.pointwise([draws[name] for name in names], places, len(rows))

    def total(self, draws: Draws) -> np.ndarray:
        bound, names = self._bind(draws, None)
        weights = [1.0 * self.weights[term.rows] for term in self._density.terms]
        return bound.total([draws[name] for name in names], weights)

    def by_group(self, codes: np.ndarray, count: int) -> Any:
        chosen, places, weights = [], [], []
        for term in self._density.terms:
            kept = np.flatnonzero(codes[term.rows] >= 0)
            chosen.append(kept[np.argsort(codes[term.rows[kept]], kind="stable")])
            places.append(codes[term.rows[chosen[-1]]])
            weights.append(self.weights[term.rows[chosen[-1]]])
        scale = None if (self.weights == 1).all() else weights
        bindings: list[tuple[Any, list[str]]] = []

        def total(draws: Draws) -> np.ndarray:
            if not bindings:
                bindings.append(self._bind(draws, chosen))
            bound, names = bindings[0]
            return bound.pointwise([draws[name] for name in names], places, count, scale)

        return total

    def outcome(self) -> np.ndarray:
        return np.column_stack(list(self._recipe.outcome().values()))


class _Observed(Likelihood):
    """The observed variables of a model that the user wrote, flattened and laid end to end."""

    def __init__(self, density: Density, draws: Draws) -> None:
        self._density = density
        model = density.model
        observed = [model.rvs_to_values[rv] for rv in model.observed_RVs]
        self._last: tuple[Draws, np.ndarray] | None = None
        first = {name: values[:1] for name, values in draws.items()}
        count = self.matrix(first).shape[1]
        self.index, self.weights = pd.RangeIndex(count), np.ones(count, dtype=np.int64)
        values = density.evaluate("observed", lambda: observed, first)
        self._outcome = np.concatenate([v.ravel() for v in values])

    def matrix(self, draws: Draws, rows: np.ndarray | None = None) -> np.ndarray:
        def build() -> list[Any]:
            densities = self._density.log_densities(self._density.model.observed_RVs)
            return [pt.concatenate([density.ravel() for density in densities])]

        # The graph cannot be cut by rows, so blocks of rows share one evaluation.
        last = self._last
        if last is None or last[0] is not draws:
            last = self._last = (draws, self._density.evaluate("pointwise", build, draws)[0])
        return last[1] if rows is None else last[1][:, rows]

    def outcome(self) -> np.ndarray:
        return self._outcome[:, None]
