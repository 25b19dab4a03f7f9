"""The rows to predict, checked once and handed out as mixtures."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from ..families import Family
from ..recipe import SurvivalRecipe
from ..workflow import Fit, limits
from ..workflow.errors import DataWarning, warn
from ..workflow.inputs import Table
from ..workflow.modelling import distinct_rows
from ..workflow.seeds import Seed
from .averages import NODES, Averaged
from .frailties import Effects, Frailty, is_averaged, read_effects
from .life_tables import read_background
from .mixture import Mixture, evaluate

Given = float | str | np.ndarray | None


def survival_recipe(fit: Fit) -> SurvivalRecipe:
    """The recipe of a survival regression. Anything else is refused."""
    if not isinstance(fit, Fit):
        raise TypeError(
            f"Expected a Fit, not {type(fit).__name__}. Call lt.fit on the model first."
        )
    if not isinstance(fit.recipe, SurvivalRecipe):
        raise TypeError("This needs a fit of lt.regression. For other models, use hi.predict.")
    return fit.recipe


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


class Cohort:
    """The rows of a prediction. The arguments are those of `survival`.

    Rows that are alike are merged into one distinct row, unless ``merge`` is false.

    Attributes
    ----------
    kind, first : ndarray
        Each row's position among the distinct rows, and each distinct row's first position.
    weights : ndarray
        The number of people for whom each distinct row stands.
    family : Family or Averaged
    nodes : int
        About how many values of the frailty each row is averaged over.
    same_course : bool
        Whether the rows differ only in their parameters, and not in their start or background.
    thinned_to_survivors : bool
        Whether a row's share of the population depends on its chance of reaching the start.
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
        self.rng = fit.generator(random_seed)
        seen = recipe.times.last_seen
        self.follow_up = float(seen.max())
        self.typical_time = float(np.average(seen, weights=recipe.weights))

        table = Table(recipe.table.frame if new is None else new)
        recipe.parameters(self._draws(slice(1)), table)
        self._effects = read_effects(self.fit, table, frailty, self.rng)
        self._background = None
        if life_table is not None:
            if recipe.background is None:
                warn(
                    "This model has no background_hazard=, so the life table's deaths are added "
                    "to those it was fitted to. Unless those were of one cause, some count twice.",
                    DataWarning,
                )
            self._background = read_background(life_table, table, self.follow_up)
        self._start = self._read_start(given, table)
        self._one_start = bool((self._start == self._start[0]).all())
        self.same_course = self._one_start and life_table is None
        is_number = np.isscalar(given) and not isinstance(given, str)
        self.thinned_to_survivors = bool(is_number and given)
        self.family: Family | Averaged = recipe.family
        self.nodes, family = 1, recipe.family
        if is_averaged(fit, table, frailty):
            cure = family is not recipe.uncured
            self.family = Averaged(partial(evaluate, recipe.uncured), family.knots, cure)
            self.nodes = NODES

        used = table.used()
        self._frame, self.index = table.frame[list(used.columns)], table.index
        weights = self._read_weights(table) if standardize else np.ones(len(table))
        if new is None and not used.shape[1] and self._one_start and merge:
            used, weights, self.index = used.iloc[:1], weights.sum(keepdims=True), pd.RangeIndex(1)
        columns = [self._start[: len(used)], *(pd.factorize(c)[0] for _, c in used.items())]
        self.first, self.kind = distinct_rows(columns if merge else [np.arange(len(used))])
        self.weights: np.ndarray = np.bincount(self.kind, weights)
        if standardize:
            self.first, self.weights = (a[self.weights > 0] for a in (self.first, self.weights))

    @property
    def costly(self) -> bool:
        """Whether survival is dear enough to interpolate.

        A sum over frailties is. So is a smooth family with no inverse, which is taken to rest on
        special functions.
        """
        return self.nodes > 1 or (self.family.inverse is None and not self.family.knots.size)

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
        all_zero = np.full(len(table), not weights.any())
        table.refuse(column, all_zero, "is zero", "Give some row a weight.")
        return weights

    def _draws(self, some: slice) -> dict[str, np.ndarray]:
        return {name: values[some] for name, values in self.fit.draws.items()}

    def parameters(self, which: slice, draws: slice) -> list[np.ndarray]:
        """Each parameter of some distinct rows as (row, draw), with their groups' effects."""
        rows = self.first[which]
        eta, *shapes = self.recipe.parameters(self._draws(draws), Table(self._frame.iloc[rows]))
        if self._effects:
            eta = eta + self._effects.values[draws][:, self._effects.codes[rows]]
        if isinstance(self.family, Averaged):
            shapes.insert(0, self.fit.draws["frailty_sd"][draws, None])
        # A shape that is the same in every row, as under cure="1", is kept once.
        shapes = [a[:, :1] if (a == a[:, :1]).all() else a for a in shapes]
        arrays = [np.broadcast_to(eta, (len(eta), len(rows))), *shapes]
        return [np.ascontiguousarray(array.T, dtype=float) for array in arrays]

    def mixture(self, parameters: list[np.ndarray], which: slice) -> Mixture:
        """The lifetimes of some distinct rows that have these parameters."""
        arrays = [array[None, :, None] for array in parameters]

        def column(values: np.ndarray) -> np.ndarray:
            return values[self.first[which]].reshape(1, -1, 1, 1)

        start = self._start[:1].reshape(1, 1, 1, 1) if self._one_start else column(self._start)
        background = self._background and self._background.rearranged(column)
        return Mixture(self.family, arrays, np.zeros((1, 1, 1, 1)), start, background).conditioned()

    def draw_frailties(self) -> None:
        """Give each row a frailty of its own in place of the average, unless it is a survivor."""
        if isinstance(self.family, Averaged) and not self._start.any():
            standard = self.rng.standard_normal((len(self._start), self.fit.size)).T
            standard *= self.fit.draws["frailty_sd"][:, None]
            self._effects = Effects(standard, np.arange(len(self._start)))
            self.family, self.nodes = self.recipe.family, 1

    def keep(self, picked: np.ndarray) -> None:
        """Let an equally weighted sample of the distinct rows stand for a standardised whole."""
        self.first, self.weights = np.unique(self.first[picked], return_counts=True)

    def forget_start(self) -> np.ndarray:
        """Stop conditioning on survival to each row's start, and return those times."""
        start, self._start = self._start, np.zeros(len(self._start))
        self._one_start, self.same_course = True, self._background is None
        return start

    def check_size(self, width: int) -> None:
        """Refuse a result that is too large to hold."""
        limits.PREDICTION.check(
            self.fit.size * width * (1 if self.standardize else len(self.index)),
            "The prediction would hold",
            "Pass draws=, standardize=True, or fewer rows or times.",
        )

    def label(self, name: str, values: np.ndarray, **axis: np.ndarray) -> xr.DataArray:
        """Label values (draw, row, width). An axis given as one number is not a dimension."""
        lists = {dim: labels for dim, labels in axis.items() if labels.ndim}
        array = self.fit.label(values, None if self.standardize else self.index, **lists)
        if isinstance(column := self.recipe.options["time"], str) and "time" in lists:
            array["time"].attrs["long_name"] = column
        return array.assign_coords({k: v for k, v in axis.items() if not v.ndim}).rename(name)
