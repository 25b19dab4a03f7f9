"""Repeated measurements, with an intercept and a slope for each group."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ltsurv.workflow.errors import DataError, DataWarning, check_choice, listing, warn
from ltsurv.workflow.inputs import Design, Prior, Table, defaults, shared
from ltsurv.workflow.modelling import (
    POOLINGS,
    Effect,
    ModelBuilder,
    Pooled,
    Root,
    group_effects,
    new_model,
    slopes_of,
)

from ..outcomes import Arrays, Tensors, group_lines, refuse_absorbed, residuals
from .regression import Regression

_EFFECTS = ("intercept", "slope")


class Longitudinal(Regression):
    """The recipe of `longitudinal`.

    Attributes
    ----------
    anchor : float
        The time at which the priors of the groups' spread hold. Far from the data, intercepts and
        slopes are correlated almost perfectly whatever the groups do.
    """

    factory = "longitudinal"

    def __init__(self, data: Any, options: Mapping[str, Any]) -> None:
        super().__init__(data, options)
        self.pooling = options["pooling"]
        check_choice("pooling", self.pooling, POOLINGS)
        self.time_column = options["time"]
        self.read("normal", options["y"])
        self.y, self.time = self.response.values, self.table.numbers(self.time_column)
        if not np.ptp(self.time):
            raise DataError(
                f'Column "{self.time_column}" is constant: every row holds {self.time[0]:g}. A '
                "trend needs different times. Check the column's name."
            )
        self.groups = self.add_factor(options["group"])
        self.anchor = options.get("anchor", float(self.time.min()))
        # Time joins the formula, so that arm:time is coded as a difference of slopes.
        self._with_time = Design(options["formula"], self.table, leading=self.time_column)
        self.design = self._with_time.require_intercept().after_leading()
        self.designs = {"X": self.design}
        if self.pooling == "none":
            why = 'the groups\' own lines. Use pooling="partial", or remove them.'
            refuse_absorbed(self.design, self.groups.codes, self.time, why)
        # A new group's line depends on its covariates, so only the remainder is exchangeable.
        self._of_groups = {}
        if self.pooling == "partial":
            lines = group_lines(self.design, self.table, self.groups.codes, self.time_column)
            self._of_groups = {k: v for k, v in zip(_EFFECTS, lines, strict=True) if v.any()}
        self.exchangeable = [f"adjusted_{k}" if k in self._of_groups else k for k in _EFFECTS]

    @property
    def covariate_columns(self) -> list[Any]:
        return self._with_time.columns

    def vet(self) -> None:
        super().vet()
        nearest = float(np.clip(0, self.time.min(), self.time.max()))
        far = abs(nearest) > np.ptp(self.time) / 2
        if far and self.pooling == "partial" and not self.options["correlated"]:
            warn(
                f'correlated=False makes slopes independent of the level at "{self.time_column}" = '
                f"0, far from the data. Subtract {nearest:g} from it, or use correlated=True.",
                DataWarning,
            )

    def settled(self) -> dict[str, Any]:
        return self.options | {"anchor": self.anchor}

    def predictors(self, table: Table) -> dict[str, np.ndarray]:
        return {"time": table.numbers(self.time_column)} | super().predictors(table)

    def linear(self, p: Tensors, rows: Tensors) -> TensorVariable:
        intercept, slope = (p[name] for name in self.exchangeable)
        if self.pooling != "complete":
            intercept, slope = intercept[rows["group"]], slope[rows["group"]]
        line = intercept + slope * rows["time"]
        return line + rows["X"] @ p["beta"] if self.design.names else line

    def declare(self, builder: ModelBuilder) -> None:
        whole, unit, separate = self._with_time, self.y.std(), self.pooling != "complete"
        # One line through all the rows gives the start.
        slopes = whole.least_squares(self.y, self.weights)
        intercept = self.y.mean() - whole.mean @ slopes
        left = self.y - intercept - whole.matrix @ slopes
        scatter = max(left.std(), 1e-6 * unit)
        noise = residuals(left, self.groups.codes, self.time).std() if separate else scatter
        noise = noise if noise > 1e-6 * unit else scatter / 2
        step = scatter / np.sqrt(len(self.groups) if separate else len(self.y))

        rough = {"information": step**-2, "unit": unit, "slopes": slopes[1:]}
        beta = slopes_of(builder, "beta", self.design, **rough)
        self.family.declare(builder, self.response, noise)
        suffix = "_mean" if self.pooling == "partial" else ""
        names = [f"slope{suffix}", *self.design.labelled("beta")]
        trend = defaults.slopes(whole, names, unit)[0]
        level = defaults.at_centre(defaults.real(self.y.mean(), defaults.WIDE * unit), whole, names)
        if self.pooling == "none":
            priors = self._unrelated(builder, level, trend, intercept)
            starts = zip(priors.items(), (intercept, slopes[0]), strict=True)
            group_effects(builder, self.groups, [Effect(*each, start=x) for each, x in starts])
        else:
            b = builder.parameter(names[0], trend, slopes[0], step=step / self.time.std())
            a = builder.parameter(f"intercept{suffix}", level, intercept, step=step)
        if self.pooling == "partial":
            root = self._root(builder, scatter)
            populations = (Pooled(a, root[0, 0]), Pooled(b, root[1, 1]))
            lines = zip(self.exchangeable, populations, strict=True)
            group_effects(builder, self.groups, [Effect(*each) for each in lines], root)
        for name, matrix in self._of_groups.items():
            own = builder.model[f"adjusted_{name}"] + shared(matrix) @ beta
            pm.Deterministic(name, own, dims="group")
        self.observe(builder, builder.model.named_vars)

    def _unrelated(
        self, builder: ModelBuilder, level: Prior, trend: Prior, start: float
    ) -> dict[str, Prior]:
        """The defaults of lines that share nothing, from those of their mean."""
        lag = residuals(self.time, self.groups.codes)
        # A group that spans a short time may be steep, and so far off at the typical time.
        steep = trend.spread * (self.time.std() / lag.std() if lag.any() else 1)
        reach, plus = np.hypot(level.spread, steep * (self.time - lag).std()), dict(level.plus)
        if (builder.override("slope") or Prior("Normal")).name != "Normal":
            reach = np.hypot(reach, np.hypot(steep * plus.pop("slope"), start - self.y.mean()))
        return {
            "intercept": defaults.unrelated(self.y.mean(), reach).moved(plus, level.where),
            "slope": defaults.unrelated(0, steep).moved(trend.plus, trend.where),
        }

    def _root(self, builder: ModelBuilder, scatter: float) -> Root:
        """A square root of the covariance of the groups' intercepts and slopes."""
        stated = [builder.override(name) for name in ("intercept_sd", "correlation")]
        anchor = self.anchor if self.options["correlated"] and not any(stated) else 0.0
        names = ("level_sd", "level_correlation") if anchor else ("intercept_sd", "correlation")
        where = f"at time {anchor:g}" if anchor else ""

        def sd(name: str, unit: float, start: float, where: str = "") -> TensorVariable:
            prior = defaults.spread(unit, len(self.groups)).noted(where, default=True)
            return builder.parameter(name, prior, start, support="positive")

        steep = self.y.std() / self.time.std()
        slope_sd = sd("slope_sd", steep, scatter / self.time.std() / 3)
        reach = np.hypot(self.y.std(), steep * (self.time.mean() - anchor))
        level_sd = sd(names[0], reach, scatter / 2, where)
        if not self.options["correlated"]:
            if stated[1]:
                raise ValueError('priors= names "correlation", which correlated=False leaves out.')
            return {(0, 0): level_sd, (1, 1): slope_sd}
        uniform = defaults.correlation().noted(where, default=True)
        rho = builder.parameter(names[1], uniform, 0, support="correlation")
        along, across = rho * slope_sd, pt.sqrt(1 - rho**2) * slope_sd
        if not anchor:
            return {(0, 0): level_sd, (1, 0): along, (1, 1): across}
        back = shared(anchor)
        first, second = level_sd - back * along, -back * across
        intercept_sd = pm.Deterministic("intercept_sd", pt.sqrt(first**2 + second**2))
        pm.Deterministic("correlation", (first * along + second * across) / intercept_sd / slope_sd)
        return {(0, 0): first, (0, 1): second, (1, 0): along, (1, 1): across}

    def describe(self) -> dict[str, str]:
        covariates = {"Covariates": self.options["formula"]} if self.design.names else {}
        return {
            "Model": f"{self.options['y']} linear in {self.time_column}, pooling {self.pooling}",
            "Data": f"{len(self.y):,} rows in {len(self.groups):,} groups",
        } | covariates

    def reading(self) -> str:
        covariates = ", with covariates at zero and factors at their first level"
        return f"Intercepts hold at {self.time_column} = 0{covariates * bool(self.design.names)}"

    def review(self, draws: Arrays) -> list[str]:
        times = pd.Series(self.time).groupby(self.groups.codes).nunique().to_numpy()
        notes = []
        if self.pooling == "none" and (times == 1).any():
            notes.append(
                f"Groups {listing(self.groups.labels.categories[times == 1])} were seen at one "
                'time only, so their slopes rest on the prior. Use pooling="partial".'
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
        A group's line includes the covariates that have one value in each group, and
        ``adjusted_intercept`` and ``adjusted_slope`` leave them out.

    Examples
    --------
    >>> model = hi.longitudinal(hi.datasets.sleep(), y="Reaction", time="Days", group="Subject")
    >>> round(float(hi.fit(model, random_seed=1).posterior["sigma"].mean()))
    26
    """
    options = dict(locals())
    return new_model(Longitudinal, options.pop("data"), options)
