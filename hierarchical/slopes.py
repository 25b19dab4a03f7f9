"""Repeated measurements, with an intercept and a slope for each group."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ltsurv.workflow import formulas
from ltsurv.workflow.coefficients import slopes_of
from ltsurv.workflow.design import Design
from ltsurv.workflow.errors import DataError, DataWarning, check_choice, listing, warn
from ltsurv.workflow.fits import Fit
from ltsurv.workflow.pooling import POOLINGS, Sketch, normal_effects, unpooled_effects
from ltsurv.workflow.priors import Prior, shared
from ltsurv.workflow.statement import Statement
from ltsurv.workflow.tables import Table

from .grouping import refuse_absorbed, residuals, totals
from .outcomes import Outcome, OutcomeRecipe, Tensors

_EFFECTS = ("intercept", "slope")
_WIDE = 2.5

Root = dict[tuple[int, int], Any]


class _BesideTime(Design):
    """Covariates in a model that has its own term in time.

    Time joins the formula, so that ``arm:time`` is coded as a difference of slopes, and then its
    column is left out.
    """

    def __init__(self, formula: str, table: Table, time: Any) -> None:
        self._time = time
        mentioned = time in formulas.parse(formula).columns
        super().__init__(f"`{time}` + {formula}" if mentioned else formula, table)

    def _encode(self, columns: dict[str, Any], table: Table) -> np.ndarray:
        matrix = super()._encode(columns, table)
        kept = [name != self._time for name in self.names]
        self.names = [name for name in self.names if name != self._time]
        return np.ascontiguousarray(matrix[:, kept])


class Longitudinal(OutcomeRecipe):
    """The recipe of `longitudinal`."""

    factory = "longitudinal"
    groups: pd.Categorical

    def __init__(self, data: Any, options: Mapping[str, Any]) -> None:
        super().__init__(data, options)
        self.pooling = options["pooling"]
        check_choice("pooling", self.pooling, POOLINGS)
        self.time_column, self.group_column = options["time"], options["group"]
        self.y, self.time = self._varying(options["y"]), self._varying(self.time_column)
        self.groups = self.table.groups(self.group_column)
        design = _BesideTime(options["formula"], self.table, self.time_column)
        self.design = design.require_intercept().excluding(options["y"])
        everyone = np.zeros(len(self.table), int)
        refuse_absorbed(design, everyone, self.time, "time, which has its own slope. Remove them.")
        if self.pooling == "none":
            why = 'the groups\' own lines. Use pooling="partial", or remove them.'
            refuse_absorbed(design, self.groups.codes, self.time, why)

        self.slope_unit = self.y.std() / self.time.std()
        # An intercept is less certain the further the data lie from time 0.
        self.intercept_unit = np.hypot(self.y.std(), self.slope_unit * self.time.mean())
        nearest = float(np.clip(0, self.time.min(), self.time.max()))
        self.anchor = nearest if abs(nearest) > np.ptp(self.time) / 2 else 0.0
        if self.anchor and self.pooling == "partial" and not options["correlated"]:
            warn(
                f'correlated=False makes slopes independent of the level at "{self.time_column}" = '
                f"0, far from the data. Subtract {self.anchor:g} from it, or use correlated=True.",
                DataWarning,
            )

    def _varying(self, column: Any) -> np.ndarray:
        values = self.table.numbers(column)
        if not np.ptp(values):
            raise DataError(
                f'Column "{column}" is constant: every row holds {values[0]:g}. A trend needs '
                "different times and different outcomes. Check the column's name."
            )
        return values

    def inputs(self, table: Table) -> dict[str, np.ndarray]:
        arrays = {"time": table.numbers(self.time_column)}
        return arrays | self.covariates(self.design, table)

    def outcomes(self, p: Tensors, rows: Tensors) -> list[Outcome]:
        intercept, slope = p["intercept"], p["slope"]
        if self.pooling != "complete":
            intercept, slope = intercept[rows["group"]], slope[rows["group"]]
        mean = intercept + slope * rows["time"]
        if self.design.names:
            mean = mean + rows["X"] @ p["beta"]
        return [Outcome("y", pm.Normal.dist(mean, p["sigma"]), mean)]

    def _least_squares(self) -> tuple[float, float, np.ndarray, np.ndarray]:
        """One line through all the rows: intercept, slope, coefficients and residuals."""
        columns = np.column_stack([self.time, self.design.matrix])
        centre, spread = columns.mean(axis=0), columns.std(axis=0)
        slopes = np.linalg.lstsq((columns - centre) / spread, self.y - self.y.mean())[0] / spread
        intercept = self.y.mean() - centre @ slopes
        return intercept, slopes[0], slopes[1:], self.y - intercept - columns @ slopes

    def declare(self, statement: Statement) -> None:
        statement.model.add_coord("group", self.groups.categories)
        intercept, slope, coefficients, left = self._least_squares()
        unit, separate = self.y.std(), self.pooling != "complete"
        scatter = max(left.std(), 1e-6 * unit)
        noise = residuals(left, self.groups.codes, self.time).std() if separate else scatter
        noise = noise if noise > 1e-6 * unit else scatter / 2
        step = scatter / np.sqrt(len(self.groups.categories) if separate else len(self.y))

        beta, shift = slopes_of(
            statement, "beta", self.design, information=step**-2, unit=unit, slopes=coefficients
        )
        shift = 0.0 if shift is None else shift
        level = Prior("Normal", mu=self.y.mean(), sigma=_WIDE * unit)
        trend = Prior("Normal", sigma=_WIDE * self.slope_unit)
        sigma = statement.parameter(
            "sigma", Prior("HalfNormal", sigma=unit), noise, support="positive"
        )
        if self.pooling == "none":
            sketch = self._sketch(statement, beta, sigma)
            self._separate(statement, level, trend, [intercept, slope], shift, sketch)
        else:
            suffix = "_mean" if separate else ""
            b = statement.parameter(f"slope{suffix}", trend, slope, step=step / self.time.std())
            shift = shift + b * shared(self.time.mean())
            a = statement.parameter(f"intercept{suffix}", level, intercept, step=step, shift=shift)
            if separate:
                root, sketch = self._root(statement, scatter), self._sketch(statement, beta, sigma)
                normal_effects(statement, _EFFECTS, [a, b], root, sketch)
        self.observe(statement, statement.model.named_vars)

    def _separate(
        self,
        statement: Statement,
        level: Prior,
        trend: Prior,
        start: list[float],
        shift: Any,
        sketch: Sketch,
    ) -> None:
        """Lines that share nothing. The default prior is on each line's level amid the data."""
        if any(statement.override(name) for name in _EFFECTS):
            reach = np.hypot(self.intercept_unit, start[0] - self.y.mean())
            wide = Prior("Normal", mu=self.y.mean(), sigma=_WIDE * reach)
            unpooled_effects(statement, {"intercept": wide, "slope": trend}, start, sketch)
            return
        statement.priors |= {"intercept": (level, "at the mean covariates"), "slope": (trend, "")}
        a, b = level.tensors(), trend.tensors()
        tilt = -shared(self.time.mean()) * b["sigma"]
        root = {(0, 0): a["sigma"], (0, 1): tilt, (1, 1): b["sigma"]}
        normal_effects(statement, _EFFECTS, [a["mu"] - shift, b["mu"]], root, sketch, pooled=False)

    def _root(self, statement: Statement, scatter: float) -> Root:
        """A square root of the covariance of the groups' intercepts and slopes."""

        def sd(name: str, unit: float, start: float) -> TensorVariable:
            return statement.parameter(
                name, Prior("HalfNormal", sigma=unit), start, support="positive"
            )

        slope_sd = sd("slope_sd", self.slope_unit, scatter / self.time.std() / 3)
        if not self.options["correlated"]:
            return {(0, 0): sd("intercept_sd", self.intercept_unit, scatter / 2), (1, 1): slope_sd}

        # Far from the data, intercepts and slopes are correlated almost perfectly whatever the
        # groups do. The default priors are then stated where the data begin.
        stated = [statement.override(name) for name in ("intercept_sd", "correlation")]
        anchor = 0.0 if any(stated) else self.anchor
        names = ("level_sd", "level_correlation") if anchor else ("intercept_sd", "correlation")
        unit = np.hypot(self.y.std(), self.slope_unit * (self.time.mean() - anchor))
        level_sd = sd(names[0], unit, scatter / 2)
        uniform = Prior("Uniform", lower=-1, upper=1)
        rho = statement.parameter(names[1], uniform, 0, support="correlation")
        along, across = rho * slope_sd, pt.sqrt(1 - rho**2) * slope_sd
        if not anchor:
            return {(0, 0): level_sd, (1, 0): along, (1, 1): across}
        for name in names:
            statement.priors[name] = (statement.priors[name][0], f"at time {anchor:g}")
        back = shared(anchor)
        first, second = level_sd - back * along, -back * across
        intercept_sd = pm.Deterministic("intercept_sd", pt.sqrt(first**2 + second**2))
        pm.Deterministic("correlation", (first * along + second * across) / intercept_sd / slope_sd)
        return {(0, 0): first, (0, 1): second, (1, 0): along, (1, 1): across}

    def _sketch(
        self, statement: Statement, beta: TensorVariable | None, sigma: TensorVariable
    ) -> Sketch:
        """The exact likelihood of each group's line, from sufficient statistics."""

        def moment(power: int, values: np.ndarray) -> TensorVariable:
            return shared(totals(self.groups, statement.weights * self.time**power, values))

        weight = 1 / sigma**2
        sums = [moment(power, np.ones(len(self.y))) * weight for power in range(3)]
        scores = [moment(power, self.y) for power in range(2)]
        if beta is not None:
            scores = [
                s - moment(power, self.design.matrix) @ beta for power, s in enumerate(scores)
            ]
        return Sketch([sums[:2], sums[1:]], [score * weight for score in scores], exact=True)

    def outcome(self) -> dict[str, np.ndarray]:
        return {"y": self.y}

    def outcome_label(self, name: str) -> str:
        return str(self.options["y"])

    def describe(self) -> dict[str, str]:
        covariates = {"Covariates": self.options["formula"]} if self.design.names else {}
        return {
            "Model": f"{self.options['y']} linear in {self.time_column}, pooling {self.pooling}",
            "Data": f"{len(self.y):,} rows in {len(self.groups.categories):,} groups",
        } | covariates

    def review(self, fit: Fit) -> list[str]:
        times = pd.Series(self.time).groupby(self.groups.codes).nunique().to_numpy()
        notes = []
        if self.pooling == "none" and (times == 1).any():
            notes.append(
                f"Groups {listing(self.groups.categories[times == 1])} were seen at one time only, "
                'so their slopes rest on the prior. Use pooling="partial".'
            )
        if self.pooling != "complete" and np.minimum(times, 2).sum() == len(self.y):
            notes.append(
                "Each group's own line can pass through all its rows, so the split between sigma "
                "and the differences among groups rests on the prior."
            )
        if self.pooling == "partial" and len(times) < 3:
            notes.append("With so few groups, intercept_sd and slope_sd rest on the prior.")
        return notes


def longitudinal(
    data: Any,
    formula: str = "1",
    *,
    y: Any,
    time: Any,
    group: Any,
    pooling: str = "partial",
    correlated: bool = True,
    priors: Mapping[str, Prior] | None = None,
) -> pm.Model:
    r"""Build a model of repeated measurements, with a straight line in time for each group.

    .. math::

        y \sim \mathrm{Normal}(a_g + b_g t + x \beta, \sigma), \quad
        (a_g, b_g) \sim \mathrm{Normal}((\bar a, \bar b), \Sigma).

    Groups may have any times and any number of rows, even one.

    Parameters
    ----------
    data : DataFrame
        One row for each measurement.
    formula : str
        Further covariates. ``"arm * Days"`` lets an arm change both the level and the slope.
    y, time, group : str
        The columns of the measurement, its time, and the group's label.
    pooling : {"partial", "none", "complete"}
        Whether the lines come from one population, are unrelated, or are one line.
    correlated : bool
        Whether a partially pooled group's intercept and slope may be correlated.
    priors : dict of Prior, optional
        For any parameter below. ``intercept`` and ``slope`` take one if there is no population.

    Returns
    -------
    pm.Model
        With ``intercept`` (at time 0) and ``slope`` along ``group``, ``intercept_mean``,
        ``intercept_sd``, ``slope_mean``, ``slope_sd``, ``correlation``, ``sigma`` and ``beta``.

    Examples
    --------
    >>> model = hi.longitudinal(hi.datasets.sleep(), y="Reaction", time="Days", group="Subject")
    >>> round(float(hi.fit(model, random_seed=1).posterior["sigma"].mean()))
    26
    """
    options = {"formula": formula, "y": y, "time": time, "group": group, "pooling": pooling}
    return Longitudinal(data, options | {"correlated": correlated, "priors": priors}).model()
