"""The rows to predict, checked once and handed out as mixtures."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from ..parameters import within
from ..predictors import Inputs
from ..recipe import SurvivalRecipe
from ..states import MultistateRecipe
from ..workflow import Fit, limits
from ..workflow.ensembles import Average
from ..workflow.errors import DataError, DataWarning, check_choice, listing, warn
from ..workflow.inputs import Table
from ..workflow.modelling import distinct_rows
from ..workflow.results import told_apart
from ..workflow.seeds import Seed
from .averages import NODES
from .composed import by_piece, family_of
from .frailties import Frailty, read_effects
from .life_tables import read_background
from .mixture import Mixture
from .paths import Paths, read_paths
from .waning import Waning

Given = float | str | np.ndarray | None


def history_recipe(fit: Fit) -> Any:
    """The recipe of a survival regression or of a multi-state model. Anything else is refused."""
    if isinstance(fit, Average | Mapping):
        raise TypeError(
            "This takes one fit. Predictions, plot_survival and plot_hazard take several."
        )
    if not isinstance(fit, Fit):
        raise TypeError(
            f"Expected a Fit, not {type(fit).__name__}. Call lt.fit on the model first."
        )
    if not isinstance(fit.recipe, SurvivalRecipe | MultistateRecipe):
        raise TypeError(
            "This needs a fit of lt.regression. For others, use hi.predict or hi.forecast."
        )
    return fit.recipe


def survival_recipe(fit: Fit) -> SurvivalRecipe:
    """The recipe of a survival regression. Anything else is refused."""
    if isinstance(recipe := history_recipe(fit), MultistateRecipe):
        raise TypeError(
            "This model has several kinds of event. For risks, use state_probability, "
            "cumulative_incidence, time_in_state, aalen_johansen, plot_states or plot_incidence. "
            "For the hazard or the checks of one kind, pass lt.transition(fit, which)."
        )
    return recipe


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

    Rows that are alike are merged into one distinct row, unless ``merge`` is false. Given
    ``paths``, those through the table are the rows.

    Attributes
    ----------
    kind, first : ndarray
        Each row's position among the distinct rows, and each distinct row's first position.
    weights : ndarray
        The number of people for whom each distinct row stands.
    depth : int
        The most pieces in a path.
    same_course : bool
        Whether the rows differ only in their parameters, and not in their start or background.
    thinned_to_survivors : bool
        Whether a row's share of the population depends on its chance of reaching the start.
    """

    _checked = staticmethod(survival_recipe)
    _past_events = False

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
        waning: Waning | None = None,
        merge: bool = True,
        paths: Paths | None = None,
    ) -> None:
        self.recipe: Any = self._checked(fit)
        self.fit, self.standardize = fit.thinned(draws), standardize
        self.rng, recipe = fit.generator(random_seed), self.recipe
        seen = recipe.whole.times.last_seen
        self.follow_up = float(seen.max())
        self.typical_time = float(np.average(seen, weights=recipe.whole.times.weights))

        table = Table(recipe.table.frame if new is None else new)
        self._inputs = {part: each.predictors.inputs(table) for part, each in recipe.parts.items()}
        self._reference = None if waning is None else self._read_reference(waning, table)
        self._effects = read_effects(self.fit, table, frailty, self.rng)
        self._averaged = {part for part, each in self._effects.items() if each.averaged}
        self._drawn: np.ndarray | None = None
        self.waning = waning
        self._paths = paths or read_paths(table.frame, recipe, past_events=self._past_events)
        self.index, self.depth = self._paths.labels, int(self._paths.size.max())
        if self.depth > 1:
            self._vet_paths(table, observed=paths is None and standardize)
        self._background = None if life_table is None else self._read_background(life_table, table)
        self._start = self._read_start(given, table)
        course = self._read_course(table)
        self._one_start = all((values == values[0]).all() for values in course)
        self.same_course = self._one_start and life_table is None
        is_number = np.isscalar(given) and not isinstance(given, str)
        self.thinned_to_survivors = bool(is_number and given)
        self._compose()

        self._used, leading = table.used(), self._paths.first
        used = self._used
        weights = self._read_weights(table)[leading] if standardize else np.ones(len(leading))
        if new is None and not used.shape[1] and self._one_start and merge:
            weights, self.index = weights.sum(keepdims=True), pd.RangeIndex(1)
        kept = np.arange(len(self.index))
        columns = [np.where(self._paths.size > 1, self._paths.begin, -1), *course]
        columns += [pd.factorize(column)[0][leading] for _, column in used.items()]
        self.first, self.kind = distinct_rows([c[kept] for c in columns] if merge else [kept])
        self.weights: np.ndarray = np.bincount(self.kind, weights)
        if standardize:
            self.first, self.weights = (a[self.weights > 0] for a in (self.first, self.weights))

    def _compose(self) -> None:
        """Set the ``family``, and about how many ``nodes`` of a frailty it is averaged over."""
        averaged = bool(self._averaged) and self._drawn is None
        self.family = family_of(
            self.recipe, along=self.depth > 1, averaged=averaged, waning=self.waning
        )
        self.nodes = NODES if averaged else 1

    @property
    def costly(self) -> bool:
        """Whether survival is dear enough to interpolate.

        A sum over frailties is. So is a smooth family with no inverse, which is taken to rest on
        special functions. Along a path, survival is not smooth enough.
        """
        special = self.family.inverse is None and not self.family.knots.size
        return self.depth == 1 and (self.nodes > 1 or special)

    def _vet_paths(self, table: Table, observed: bool) -> None:
        """Refuse changes that the model gives no meaning, and warn of paths that events cut off."""
        for part, each in self.recipe.parts.items():
            inputs = self._inputs[part]
            fixed = ["cure_x", *["shape_x"] * each.family.accumulates]
            for name in inputs.keys() & fixed:
                self._refuse_changes(
                    inputs[name], "in this model those of a shape or a cure cannot"
                )
            for term in self.recipe.groupings[part].terms if part in self._averaged else ():
                self._refuse_changes(term.matrix(table), "a slope that is averaged over cannot")
        if observed and all(c in table for c in self.recipe.outcome_columns if c is not None):
            warn(
                "These covariates change in time, and each person's last values are held after "
                "their follow-up ends. If they would have gone on changing, the average is biased. "
                "Pass new=, with the paths to predict along and without the outcome's columns.",
                DataWarning,
            )

    def _refuse_changes(self, matrix: np.ndarray, reason: str) -> None:
        if (varies := self._paths.varies(matrix)).any():
            raise DataError(
                f"Covariates change along the paths of {listing(self.index[varies], 5)}, and "
                f"{reason}. Hold them fixed, as with one row for each person."
            )

    def _read_reference(self, waning: Waning, table: Table) -> dict[str, Inputs]:
        """The rows as they would be without the treatment."""
        if not isinstance(waning, Waning):
            raise TypeError('waning= takes an lt.Waning, such as Waning({"arm": "control"}, 5, 8).')
        if self.recipe.resets:
            raise ValueError("Waning follows the time since the start, and this clock is reset.")
        sloped = [c for each in self.recipe.groupings.values() for c in each.terms.covariates]
        for name in waning.reference:
            check_choice("waning", name, self.recipe.covariates)
            if name in sloped:
                raise ValueError(f'"{name}" has a slope for each group, so it cannot wane.')
        untreated = Table(table.frame.assign(**waning.reference))
        return {part: each.predictors.inputs(untreated) for part, each in self.recipe.parts.items()}

    def _read_background(self, life_table: Any, table: Table) -> Any:
        if self.recipe.options.get("background_hazard") is None:
            warn(
                "This model has no background_hazard=, so the life table's deaths are added "
                "to those it was fitted to. Unless those were of one cause, some count twice.",
                DataWarning,
            )
        background = read_background(life_table, table, self.follow_up)
        return background.rearranged(lambda values: values[self._paths.first])

    def _read_start(self, given: Given, table: Table, option: str = "given") -> np.ndarray:
        if isinstance(given, str):
            ends = [self.recipe.options.get(name) for name in ("entry", "time")]
            return self._paths.shared(table, given, ends if option == "given" else [None] * 2)
        start = numbers(option, 0 if given is None else given)
        if start.ndim and len(start) != len(self.index):
            raise ValueError(
                f"{option}= takes one number, a column's name, or one number for each row."
            )
        return np.broadcast_to(start, len(self.index))

    def _read_course(self, table: Table) -> list[np.ndarray]:
        """What is known of each row at its start."""
        return [self._start]

    def _read_weights(self, table: Table) -> np.ndarray:
        column = self.recipe.options.get("weights")
        if column is None or column not in table:
            return np.ones(len(table))
        weights = table.non_negative(column)
        all_zero = np.full(len(table), not weights.any())
        table.refuse(column, all_zero, "is zero", "Give some row a weight.")
        return weights

    def _draws(self, part: str, some: slice) -> dict[str, np.ndarray]:
        return {name: values[some] for name, values in within(part, self.fit.draws).items()}

    def parameters(self, which: Any, draws: Any) -> list[np.ndarray]:
        """Each parameter of some distinct rows as (row, draw), with their groups' effects."""
        return self._of_part("", which, draws)

    def _of_part(self, part: str, which: Any, draws: Any) -> list[np.ndarray]:
        recipe, some = self.recipe.parts[part], self.first[which]
        pieces, starts = self._paths.padded(some, self.depth)
        rows, places = np.unique(pieces, return_inverse=True) if self.depth > 1 else (pieces[0], ())

        def of_rows(inputs: Inputs) -> list[np.ndarray]:
            own = {name: matrix[rows] for name, matrix in inputs.items()}
            eta, *shapes = recipe.predictors.at(self._draws(part, draws), own)
            if part in self._effects:
                eta = eta + self._effects[part].shift(rows, draws)
            eta = np.broadcast_to(eta, (len(eta), len(rows)))
            if self.depth == 1:
                return [eta, *shapes]
            return by_piece(eta, shapes, len(recipe.uncured.shapes), places, starts)

        eta, *shapes = of_rows(self._inputs[part])
        if self._reference is not None:
            other, *others = of_rows(self._reference[part])
            shapes += [other - eta, *others]
        if part in self._averaged:
            sd = np.sqrt(self._effects[part].variance(pieces[0], draws))
            if self._drawn is None:
                shapes.insert(0, sd)
            else:
                eta = eta + sd * self._drawn[draws][:, some]
        # A shape that is the same in every row, as under cure="1", is kept once.
        shapes = [a[:, :1] if (a == a[:, :1]).all() else a for a in shapes]
        return [np.ascontiguousarray(array.T, dtype=float) for array in (eta, *shapes)]

    def _column(self, values: np.ndarray, which: Any) -> np.ndarray:
        return values[self.first[which]].reshape(1, -1, 1, 1)

    def mixture(self, parameters: list[np.ndarray], which: slice) -> Any:
        """The lifetimes of some distinct rows that have these parameters."""
        arrays, whole = [array[None, :, None] for array in parameters], np.zeros((1, 1, 1, 1))
        start = self._start[0] + whole if self._one_start else self._column(self._start, which)
        background = self._background and self._background.rearranged(
            lambda values: self._column(values, which)
        )
        breaks = list(self._breaks(which)[:, :, None, None])
        return Mixture(self.family, arrays, whole, start, background, breaks).conditioned()

    def _breaks(self, which: Any) -> np.ndarray:
        """When the covariates of some distinct rows change, as (change, row)."""
        if self.depth == 1:
            return np.empty((0, 1))
        return self._paths.padded(self.first[which], self.depth)[1][1:]

    def draw_frailties(self) -> None:
        """Give each row a frailty of its own in place of the average, unless it is a survivor."""
        if self._averaged and not self._start.any():
            self._drawn = self.rng.standard_normal((len(self._start), self.fit.size)).T
            self._compose()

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
        column = self.recipe.options["time"]
        if isinstance(column, str) and "time" in lists and self.recipe.subjects.column is None:
            array["time"].attrs["long_name"] = column
        array = array.assign_coords({k: v for k, v in axis.items() if not v.ndim}).rename(name)
        if self.standardize or self.depth > 1:
            return array
        return told_apart(array, self._used.iloc[self._paths.first[: len(self.index)]])
