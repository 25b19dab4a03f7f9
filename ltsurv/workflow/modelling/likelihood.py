"""The pointwise log-likelihood, for any draws and any rows, evaluated when it is asked for."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..numerics import as_coordinate
from ..parallel import slices
from .graph import Draws, ModelGraph

_SAMPLE = ("chain", "draw")
_HELD = 4_000_000  # values of a graph that cannot be cut by rows


def _outside_terms(graph: ModelGraph, variables: Sequence[Any]) -> list[Any]:
    """The observed variables or Potentials that no factory stated."""
    stated = {variable for term in graph.terms for variable in term.variables}
    return [variable for variable in variables if variable not in stated]


def _stacked(outcomes: Sequence[np.ndarray]) -> np.ndarray:
    """Arrays (rows, columns) end to end, with NaN where one has fewer columns."""
    width = max(part.shape[1] for part in outcomes)
    gaps = (np.full((len(part), width - part.shape[1]), np.nan) for part in outcomes)
    return np.vstack([np.hstack(pair) for pair in zip(outcomes, gaps, strict=True)])


class Likelihood(ABC):
    """One term for each row, before any weight. Where subjects own rows, a subject is a row.

    Attributes
    ----------
    index : Index
        The rows' labels.
    weights : ndarray
        The observations that each row stands for.
    tabular : bool
        Whether the rows are those of a factory's table and no others. Some of the rows then cost
        less than all.
    """

    index: pd.Index
    weights: np.ndarray
    tabular = False

    @staticmethod
    def unknown_potentials(graph: ModelGraph) -> list[str]:
        """The Potentials that may be either prior or likelihood."""
        outside = _outside_terms(graph, graph.model.potentials)
        return [v.name for v in outside if v not in graph.declared.unscored]

    @staticmethod
    def defined(graph: ModelGraph) -> bool:
        """Whether all of a model's likelihood is known to be accounted for."""
        observed = graph.origin.has_recipe or bool(graph.model.observed_RVs)
        return observed and not Likelihood.unknown_potentials(graph)

    @staticmethod
    def of(graph: ModelGraph, draws: Draws) -> "Likelihood":
        """The likelihood of a model, as a function of the variables in ``draws``."""
        if unknown := Likelihood.unknown_potentials(graph):
            raise ValueError(
                f"A Potential ({', '.join(unknown)}) may be part of the prior or of the "
                "likelihood, so this model's rows cannot be scored. If it holds data, write them "
                "as an observed variable (pm.Censored for censoring). If it is a prior, state it "
                "as a variable's distribution, or through a factory's priors=."
            )
        if not Likelihood.defined(graph):
            raise ValueError("This model has no observed variables, so there is nothing to score.")
        added = _outside_terms(graph, graph.model.observed_RVs)
        if not graph.origin.has_recipe:
            return _Observed(graph, draws, added)
        stated = _Stated(graph)
        return _Extended(stated, _Observed(graph, draws, added)) if added else stated

    @property
    def rows(self) -> int:
        """The number of rows."""
        return len(self.index)

    @abstractmethod
    def matrix(self, draws: Draws, rows: np.ndarray | None = None) -> np.ndarray:
        """An array (draws, rows) for the rows at the given positions, or all."""

    @abstractmethod
    def outcome(self) -> np.ndarray:
        """What was observed, as an array (rows, columns). Shorter rows end in NaN."""

    @abstractmethod
    def total(self, draws: Draws) -> np.ndarray:
        """The log-likelihood of all the data at each draw."""

    @abstractmethod
    def _labelled(
        self, draws: Draws, shape: list[int], outcomes: Sequence[str] | None
    ) -> tuple[xr.Dataset, xr.Dataset]:
        """The two `datasets`, with the draws cut to ``shape``."""

    def datasets(
        self, posterior: xr.Dataset, outcomes: Sequence[str] | None = None
    ) -> dict[str, xr.Dataset]:
        """ArviZ's ``log_likelihood`` and ``observed_data``, under the model's names and dims.

        A factory's row has one term, times its weight, so that ``az.loo`` leaves out whole rows. It
        takes the name of the row's outcome, or "y" if there are several. ``az.loo_pit`` needs a
        term under each name instead: pass the names that are replicated as ``outcomes``.
        """
        shape = [posterior.sizes[dim] for dim in _SAMPLE]
        draws = {str(k): v.values.reshape(prod(shape), *v.shape[2:]) for k, v in posterior.items()}
        terms, observed = self._labelled(draws, shape, outcomes)
        terms = terms.assign_coords({dim: posterior[dim].values for dim in _SAMPLE})
        return {"log_likelihood": terms, "observed_data": observed}

    def by_group(self, codes: np.ndarray, count: int) -> Any:
        """A function from draws to each group's weighted sum. Rows coded -1 are left out."""
        raise ValueError("group= needs a factory's model.")


class _Stated(Likelihood):
    """The terms that a factory stated."""

    tabular = True

    def __init__(self, graph: ModelGraph) -> None:
        self._graph = graph
        self._recipe = graph.origin.recipe
        self.index = self._recipe.subjects.index
        self.weights = graph.declared.weights

    def _bind(self, draws: Draws, chosen: list[np.ndarray] | None) -> tuple[Any, list[str]]:
        graph = self._graph
        terms = [(term.pointwise, term.inputs) for term in graph.terms]
        batched, names = graph.prepare("pointwise", draws, lambda: ((), terms))
        return batched.bind(graph.data, chosen), names

    def matrix(self, draws: Draws, rows: np.ndarray | None = None) -> np.ndarray:
        rows = np.arange(self.rows) if rows is None else rows
        chosen, places = [], []
        for term in self._graph.terms:
            first, last = (np.searchsorted(term.rows, rows, side) for side in ("left", "right"))
            places.append(np.repeat(np.arange(len(rows)), last - first))
            chosen.append(np.arange(len(places[-1])) + (last - np.cumsum(last - first))[places[-1]])
        bound, names = self._bind(draws, chosen)
        return bound.pointwise([draws[name] for name in names], places, len(rows))

    def total(self, draws: Draws) -> np.ndarray:
        bound, names = self._bind(draws, None)
        weights = [1.0 * self.weights[term.rows] for term in self._graph.terms]
        return bound.total([draws[name] for name in names], weights)

    def by_group(self, codes: np.ndarray, count: int) -> Any:
        chosen, places, weights = [], [], []
        for term in self._graph.terms:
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

    def _labelled(
        self, draws: Draws, shape: list[int], outcomes: Sequence[str] | None
    ) -> tuple[xr.Dataset, xr.Dataset]:
        observed = self._recipe.observed_data()
        if outcomes is None:
            outcomes = list(map(str, observed)) if len(observed) == 1 else ["y"]
        else:
            observed = observed[list(outcomes)]
        term = (*_SAMPLE, "row"), (self.matrix(draws) * self.weights).reshape(*shape, -1)
        return xr.Dataset(dict.fromkeys(outcomes, term), {"row": observed["row"]}), observed


class _Observed(Likelihood):
    """Observed variables that the user wrote, end to end. A multivariate outcome is one row."""

    def __init__(self, graph: ModelGraph, draws: Draws, variables: list[Any]) -> None:
        self._graph, self._variables = graph, variables
        first = {name: values[:1] for name, values in draws.items()}
        self._sizes = [values.size for values in self._terms(first)]
        self.index = pd.RangeIndex(sum(self._sizes))
        self.weights = np.ones(self.rows, dtype=np.int64)
        observed = [graph.model.rvs_to_values[rv] for rv in variables]
        self._values = [v[0] for v in graph.evaluate("observed", lambda: observed, first)]

    def _terms(self, draws: Draws) -> list[np.ndarray]:
        graph = self._graph
        return graph.evaluate("observed terms", lambda: graph.log_densities(self._variables), draws)

    def _reduced(self, draws: Draws, width: int, reduce: Any) -> np.ndarray:
        """An array (draws, width), from the whole matrix at a few draws at a time."""
        result = np.empty((len(next(iter(draws.values()))), width))
        for part in slices(len(result), _HELD / self.rows):
            terms = self._terms({name: values[part] for name, values in draws.items()})
            result[part] = reduce(np.hstack([term.reshape(len(term), -1) for term in terms]))
        return result

    def matrix(self, draws: Draws, rows: np.ndarray | None = None) -> np.ndarray:
        rows = np.arange(self.rows) if rows is None else rows
        return self._reduced(draws, len(rows), lambda values: values.take(rows, axis=1))

    def total(self, draws: Draws) -> np.ndarray:
        return self._reduced(draws, 1, lambda values: values.sum(axis=1, keepdims=True))[:, 0]

    def outcome(self) -> np.ndarray:
        parts = zip(self._values, self._sizes, strict=True)
        return _stacked([values.reshape(size, -1) for values, size in parts if size])

    def _labelled(
        self, draws: Draws, shape: list[int], outcomes: Sequence[str] | None
    ) -> tuple[xr.Dataset, xr.Dataset]:
        model, terms, observed = self._graph.model, {}, {}
        for rv, values, term in zip(self._variables, self._values, self._terms(draws), strict=True):
            stated = model.named_vars_to_dims.get(rv.name) or [None] * values.ndim
            dims = [dim or f"{rv.name}_dim_{axis}" for axis, dim in enumerate(stated)]
            coords = [
                (dim, as_coordinate(model.coords.get(dim) or range(size)))
                for dim, size in zip(dims, values.shape, strict=True)
            ]
            observed[rv.name] = xr.DataArray(values, coords or None)
            # A multivariate density has summed over the last dimensions.
            kept = coords[: term.ndim - 1]
            by_chain = term.reshape(*shape, *term.shape[1:])
            terms[rv.name] = xr.DataArray(by_chain, dict(kept), [*_SAMPLE, *dims[: len(kept)]])
        return xr.Dataset(terms), xr.Dataset(observed)


class _Extended(Likelihood):
    """A factory's rows, followed by the observed variables that were added to its model."""

    def __init__(self, stated: _Stated, added: _Observed) -> None:
        self._stated, self._added = stated, added
        labels = [*stated.index, *(f"added {i}" for i in added.index)]
        self.index = pd.Index(labels, dtype=object, tupleize_cols=False)
        self.weights = np.r_[stated.weights, added.weights]

    def matrix(self, draws: Draws, rows: np.ndarray | None = None) -> np.ndarray:
        rows = np.arange(self.rows) if rows is None else rows
        own, first_added = rows < self._stated.rows, self._stated.rows
        result = np.empty((len(next(iter(draws.values()))), len(rows)))
        if own.any():
            result[:, own] = self._stated.matrix(draws, rows[own])
        if not own.all():
            result[:, ~own] = self._added.matrix(draws, rows[~own] - first_added)
        return result

    def total(self, draws: Draws) -> np.ndarray:
        return self._stated.total(draws) + self._added.total(draws)

    def outcome(self) -> np.ndarray:
        return _stacked([self._stated.outcome(), self._added.outcome()])

    def _labelled(
        self, draws: Draws, shape: list[int], outcomes: Sequence[str] | None
    ) -> tuple[xr.Dataset, xr.Dataset]:
        terms, observed = self._stated._labelled(draws, shape, outcomes)
        if outcomes is not None:
            return terms, observed
        more, added = self._added._labelled(draws, shape, None)
        if "row" in added.dims:  # The model numbers its rows, and the table has labels for them.
            more, added = (part.drop_vars("row", errors="ignore") for part in (more, added))
        if "y" in terms and "y" in more:
            terms = terms.rename(y="table")
        return terms.assign(more), observed.assign(added)
