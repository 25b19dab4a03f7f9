"""The rows to predict, checked once and handed out as mixtures in blocks that fit the cache."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from ..recipe import SurvivalRecipe
from ..workflow import Fit, limits
from ..workflow.batched import BLOCK
from ..workflow.errors import DataWarning, warn
from ..workflow.parallel import cores, in_threads, slices
from ..workflow.tables import Table
from .frailties import Frailty, read_effects
from .life_tables import read_background
from .mixture import Mixture

_HELD = 1_000_000
"""Rows times draws of each parameter that a thread holds at once."""

Given = float | str | np.ndarray | None
Seed = int | np.random.Generator | None
Quantity = Callable[[Mixture, slice, slice], np.ndarray]
"""From a mixture, and which rows and draws it holds, to values (row, width, draw)."""


def survival_recipe(fit: Fit) -> SurvivalRecipe:
    """The recipe of a survival regression. Anything else is refused."""
    if not isinstance(fit, Fit):
        raise TypeError(
            f"Expected a Fit, not {type(fit).__name__}. Call lt.fit on the model first."
        )
    if not isinstance(fit.recipe, SurvivalRecipe):
        raise TypeError("This needs a fit of lt.regression. For other models, use hi.predict.")
    return fit.recipe


def last_seen(times: Any) -> np.ndarray:
    """The last finite bound on each row's lifetime."""
    return np.where(np.isfinite(times.upper), times.upper, times.lower)


def numbers(name: str, values: ArrayLike, *, infinite: bool = False) -> np.ndarray:
    """An argument that is a number of at least zero, or a flat list of them."""
    array = np.asarray(values)
    if array.dtype.kind not in "iuf" or array.ndim > 1 or not array.size:
        raise ValueError(f"{name}= takes a number or a flat list of numbers, not {values!r}.")
    bad = ~(array >= 0) | (np.isinf(array) & (not infinite))
    if bad.any():
        finite = "" if infinite else "finite and "
        raise ValueError(f"{name}= must be {finite}at least 0, and holds {array[bad].flat[0]}.")
    return array.astype(float)


def number(name: str, value: Any) -> float:
    """An argument that is one finite number of at least zero."""
    if np.ndim(value):
        raise ValueError(f"{name}= takes one number, not a list.")
    return float(numbers(name, value))


class Population:
    """The rows of a prediction. The arguments are those of `survival`.

    Rows that are alike are computed once, unless ``merge`` is false.
    """

    def __init__(
        self,
        fit: Fit,
        new: Any = None,
        given: Given = None,
        standardize: bool = False,
        frailty: Frailty = None,
        life_table: Any = None,
        draws: int | None = None,
        random_seed: Seed = None,
        *,
        merge: bool = True,
    ) -> None:
        self.recipe = recipe = survival_recipe(fit)
        self.fit, self.standardize = fit.thinned(draws), standardize
        self.rng = np.random.default_rng(random_seed)
        seen = last_seen(recipe.times)
        self.follow_up = float(seen.max())
        self.typical_time = float(np.average(seen, weights=recipe.weights))

        table = Table(recipe.table.frame if new is None else new)
        recipe.parameters(self._draws(slice(1)), table)
        self._effects = read_effects(self.fit, table, frailty, self.rng, self.follow_up)
        self._background = None
        if life_table is not None:
            if recipe.background is None:
                warn(
                    "This model has no background_hazard=, so the life table's deaths are added "
                    "to those it was fitted to. Unless those were of one cause, some count twice.",
                    DataWarning,
                )
            self._background = read_background(life_table, table, self.follow_up)
        self._shared_start = not isinstance(given, str) and not np.ndim(given)
        self._start = self._read_start(given, table)

        used = table.used()
        self._frame, self.index = table.frame[list(used.columns)], table.index
        weights = self._read_weights(table) if standardize else np.ones(len(table))
        if new is None and not used.shape[1] and self._shared_start and merge:
            used, weights, self.index = used.iloc[:1], weights.sum(keepdims=True), pd.RangeIndex(1)
        self._kind = self._kinds(used) if merge else np.arange(len(used))
        self._rows = np.unique(self._kind, return_index=True)[1]
        self._weights = np.bincount(self._kind, weights)
        if standardize:
            self._rows, self._weights = (a[self._weights > 0] for a in (self._rows, self._weights))

    def _read_start(self, given: Given, table: Table) -> np.ndarray:
        if isinstance(given, str):
            return table.non_negative(given)
        start = numbers("given", 0 if given is None else given)
        if start.ndim and len(start) != len(table):
            raise ValueError(
                "given= takes one number, a column's name, or one number for each row."
            )
        return np.broadcast_to(start, len(table))

    def _read_weights(self, table: Table) -> np.ndarray:
        column = self.recipe.options.get("weights")
        if column is None or column not in table:
            return np.ones(len(table))
        weights = table.non_negative(column)
        table.refuse(
            column, np.full(len(table), not weights.any()), "is zero", "Give some row a weight."
        )
        return weights

    def _kinds(self, used: pd.DataFrame) -> np.ndarray:
        """Number the distinct rows in order of appearance."""
        kind = pd.factorize(self._start[: len(used)])[0]
        for _, column in used.items():
            if kind.max() + 1 == len(kind):
                break
            kind = pd.factorize(kind * len(kind) + pd.factorize(column)[0])[0]
        return kind

    def _draws(self, some: slice) -> dict[str, np.ndarray]:
        return {name: values[some] for name, values in self.fit.draws.items()}

    @property
    def _nodes(self) -> int:
        return len(self._effects.nodes) if self._effects else 1

    def _parameters(self, rows: np.ndarray, draws: slice) -> list[np.ndarray]:
        """Each parameter as (row, draw), with the effect of the row's group included."""
        table = Table(self._frame.iloc[rows])
        eta, *shapes = self.recipe.parameters(self._draws(draws), table)
        if self._effects:
            eta = eta + self._effects.values[draws][:, self._effects.codes[rows]]
        arrays = [np.broadcast_to(eta, (len(eta), len(rows))), *shapes]
        return [np.ascontiguousarray(array.T, dtype=float) for array in arrays]

    def _blocks(
        self, which: slice, draws: slice, size: float
    ) -> Iterator[tuple[slice, Mixture, np.ndarray]]:
        """Yield positions among the distinct rows, their mixture, and their log share of all."""
        rows = self._rows[which]
        parameters = self._parameters(rows, draws)
        for part in slices(len(rows), size):
            eta, *shapes = (a[None, part if len(a) > 1 else slice(1), None] for a in parameters)
            log_weight = np.zeros((1, 1, 1, 1))
            if self._effects and self._nodes > 1:
                eta = eta + self._effects.nodes.reshape(-1, 1, 1, 1) * self._effects.sd[draws]
                log_weight = np.log(self._effects.weights).reshape(-1, 1, 1, 1)

            def column(values: np.ndarray, part: slice = part) -> np.ndarray:
                return values[rows[part]].reshape(1, -1, 1, 1)

            start = column(self._start)[:, : 1 if self._shared_start else None]
            background = self._background and self._background.rearranged(column)
            mixture = Mixture(self.recipe.family, [eta, *shapes], log_weight, start, background)
            mixture, log_alive = mixture.conditioned()
            place = slice(which.start + part.start, which.start + part.stop)
            log_share = np.log(self._weights[place]).reshape(-1, 1, 1)
            yield place, mixture, log_share + log_alive if self._shared_start else log_share

    def _tasks(self, width: int) -> list[slice]:
        count = len(self._rows)
        return slices(count, min(_HELD // (self.fit.size * width), max(8, count / (2 * cores()))))

    def coarsen(self, most: int) -> None:
        """Stand for a standardised population by rows evenly spaced in their linear predictor."""
        if len(self._rows) > most:
            some = slice(None, None, max(1, self.fit.size // 16))
            order = np.argsort(self._parameters(self._rows, some)[0].mean(axis=1))
            below = np.cumsum(self._weights[order])
            picked = np.searchsorted(below, (np.arange(most) + 0.5) / most * below[-1])
            self._rows, self._weights = np.unique(self._rows[order[picked]], return_counts=True)

    def check_size(self, width: int) -> None:
        """Refuse a result that is too large to hold."""
        limits.PREDICTION.check(
            self.fit.size * width * (1 if self.standardize else len(self.index)),
            "The prediction would hold",
            "Pass draws=, standardize=True, or fewer rows or times.",
        )

    def compute(self, quantity: Quantity, width: int = 1, *, cost: int | None = None) -> np.ndarray:
        """A quantity as (draw, row, width). ``cost`` is the number of times it evaluates at once."""
        self.check_size(width)
        if not self.standardize:
            return self._by_row(quantity, width, cost or width, self.fit.size)
        result = np.empty((self.fit.size, 1, width))
        everyone = slice(0, len(self._rows))

        def task(draws: slice) -> None:
            _, mixture, log_share = next(self._blocks(everyone, draws, everyone.stop))
            values = quantity(mixture.pooled(log_share), slice(0, 1), draws)
            result[draws] = values.transpose(2, 0, 1)

        size = min(_HELD // (everyone.stop * self._nodes), max(500, self.fit.size / cores()))
        in_threads(task, slices(self.fit.size, size), "Predicting")
        return result

    def posterior_mean(self, quantity: Quantity, width: int = 1) -> np.ndarray:
        """A quantity's mean over draws, as (row, width), without holding the draws."""
        return self._by_row(lambda *a: quantity(*a).mean(axis=2, keepdims=True), width, width, 1)[0]

    def _by_row(self, quantity: Quantity, width: int, cost: int, draws: int) -> np.ndarray:
        result = np.empty((draws, len(self._rows), width))
        size = BLOCK // (self.fit.size * self._nodes * cost)

        def task(which: slice) -> None:
            # Draws come first in the result, so single rows would be written with a long stride.
            found = np.empty((which.stop - which.start, width, draws))
            for rows, mixture, _ in self._blocks(which, slice(None), size):
                own = slice(rows.start - which.start, rows.stop - which.start)
                found[own] = quantity(mixture, rows, slice(None))
            result[:, which] = found.transpose(2, 0, 1)

        in_threads(task, self._tasks(-(-width // 4)), "Predicting")
        return result if len(self._rows) == len(self._kind) else result.take(self._kind, axis=1)

    def expectation(self, quantity: Quantity, width: int, cost: int) -> np.ndarray:
        """As `compute`, for a quantity whose value in a population is the mean over its rows."""
        if not self.standardize:
            return self.compute(quantity, width, cost=cost)
        self.check_size(width)
        size = BLOCK // (self.fit.size * self._nodes * cost)

        def pool(parts: Iterator[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
            log_total, mean = np.full((1, 1, 1), -np.inf), np.zeros((1, 1, 1))
            for log_share, values in parts:
                before = log_total
                log_total = np.logaddexp(before, np.logaddexp.reduce(log_share, keepdims=True))
                added = (np.exp(log_share - log_total) * values).sum(axis=0, keepdims=True)
                mean = np.exp(before - log_total) * mean + added
            return log_total, mean

        def task(some: slice) -> tuple[np.ndarray, np.ndarray]:
            blocks = (b for which in tasks[some] for b in self._blocks(which, slice(None), size))
            return pool((share, quantity(m, rows, slice(None))) for rows, m, share in blocks)

        tasks = self._tasks(1)
        parts = in_threads(task, slices(len(tasks), len(tasks) / 32), "Predicting")
        return pool(iter(parts))[1].transpose(2, 0, 1)

    def label(self, name: str, values: np.ndarray, **axis: np.ndarray) -> xr.DataArray:
        """Label values (draw, row, width). An axis given as one number is not a dimension."""
        lists = {dim: labels for dim, labels in axis.items() if labels.ndim}
        array = self.fit.label(values, None if self.standardize else self.index, **lists)
        return array.assign_coords({k: v for k, v in axis.items() if not v.ndim}).rename(name)
