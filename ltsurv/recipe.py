"""The survival regression's checked data, its PyMC model, and its parameters for new rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr

from . import families
from .censoring import log_likelihood, read_times
from .distributions import law_of
from .families.spline import place_knots, spline
from .families.transforms import log_transform, with_cure
from .frailty import GroupCurves, declare_frailty, sketch_groups
from .workflow import limits
from .workflow.coefficients import coefficients, slopes_of
from .workflow.density import Density, Draws
from .workflow.design import Design
from .workflow.errors import DataError
from .workflow.fits import Fit
from .workflow.predictive import at_draws
from .workflow.priors import Prior
from .workflow.recipe import Recipe
from .workflow.statement import Statement, Term
from .workflow.tables import Table

_STILL_AT_RISK = 0.05


class SurvivalRecipe(Recipe):
    """See `regression`."""

    factory = "regression"

    def __init__(self, data: Any, options: Mapping[str, Any]) -> None:
        super().__init__(data, options)
        table, get = self.table, self.options.get
        self.times = read_times(table, get("time"), get("event"), get("event_value"), get("entry"))
        if get("weights") is not None:
            self.weights = table.counts(get("weights"))
            total = self.weights.sum(dtype=float)
            limits.OBSERVATIONS.check(total, "The weights add up to", "Are they frequencies?")
            self.times = self.times._replace(weights=1.0 * self.weights)
        if not self.weights[self.times.typical > 0].any():
            raise DataError("Every row has a time or a weight of 0, so there is nothing to fit.")
        column = get("background_hazard")
        self.background = None if column is None else table.non_negative(column)
        self.groups = None if get("frailty") is None else table.groups(get("frailty"))
        self.strata = self.times.failed

        self.design = Design(self.options["formula"], table, self.weights, get("scores"))
        self.designs = {"x": self.design}
        for name, option in (("shape_x", "shape_formula"), ("cure_x", "cure")):
            if (formula := get(option)) is not None:
                self.designs[name] = Design(
                    formula, table, self.weights, get("scores")
                ).require_intercept()
        time = self.options["time"]
        bounds = time if isinstance(time, tuple | list) else [time]
        for design in self.designs.values():
            design.excluding(*bounds, get("event"))
        self.covariates = list({c: 0 for design in self.designs.values() for c in design.columns})
        if unused := [name for name in get("scores") or () if name not in self.covariates]:
            raise ValueError(f"scores= names {unused}, which no formula uses.")
        self.uncured = self._baseline()
        self.family = with_cure(self.uncured) if "cure_x" in self.designs else self.uncured
        if "shape_x" in self.designs and (self._is_spline or not self.uncured.shapes):
            raise ValueError(
                f'The "{self.family.name}" family has no shape parameter for shape_formula=. '
                "Choose a family that has one, such as weibull."
            )

    @property
    def _is_spline(self) -> bool:
        return self.options["family"] in families.SPLINES

    def _baseline(self) -> families.Family:
        if not self._is_spline:
            if self.options.get("knots") is not None:
                raise ValueError('knots= applies only to family="spline".')
            return families.lookup(self.options["family"])
        present = (self.weights > 0) & (self.times.typical > 0)
        events = present & self.times.failed if (present & self.times.failed).any() else present
        knots = place_knots(
            self.times.typical[events], self.weights[events], self.options.get("knots")
        )
        return spline(knots) if self.options["family"] == "spline" else log_transform(spline(knots))

    def _inputs(self, table: Table | None = None) -> dict[str, np.ndarray]:
        """The design matrices of the fitted table, or of new rows."""
        inputs = {}
        for name, design in self.designs.items():
            matrix = design.matrix if table is None else design.encode(table)
            if design.intercept and name != "shape_x":
                matrix = np.column_stack([np.ones(len(matrix)), matrix])
            inputs[name] = matrix
        return inputs

    def _predictors(self, p: Mapping[str, Any], rows: Mapping[str, Any]) -> list[Any]:
        """The family's parameters for one draw: the linear predictor, and then the shapes."""
        eta = rows["x"] @ p["beta"]
        if "group" in rows:
            eta = eta + p["frailty"][rows["group"]]
        if self._is_spline:
            # The log weights are a random walk, centred so that the intercept sets their level.
            count = len(self.uncured.shapes)
            walk = np.tri(count, count - 1, -1)
            weights = pt.exp((walk - walk.mean(axis=0)) @ p["spline_steps"])
            shapes = [weights[j] for j in range(count)]
        else:
            shapes = [p[shape.name] for shape in self.uncured.shapes]
        if "shape_beta" in p:
            change = rows["shape_x"] @ p["shape_beta"]
            positive = self.uncured.shapes[0].support == "positive"
            shapes[0] = pt.exp(pt.log(shapes[0]) + change) if positive else shapes[0] + change
        return [eta, *shapes, *([rows["cure_x"] @ p["cure_beta"]] if "cure_x" in rows else [])]

    def parameters(self, draws: Draws, table: Table | None = None) -> list[np.ndarray]:
        """The family's parameters without frailty, each as (draws, rows) or (draws, 1)."""
        return at_draws(self._predictors, draws, self._inputs(table))

    def model(self, weights: np.ndarray | None = None) -> pm.Model:
        plain = super().model(weights)
        if self.groups is None:
            return plain
        curves = sketch_groups(Density(plain), self._inputs()["x"], self.times.failed)
        return self.build(lambda statement: self.declare(statement, curves), weights)

    def declare(self, statement: Statement, curves: GroupCurves | None = None) -> None:
        p = self._declare_parameters(statement)
        arrays = self._inputs()
        if self.groups is not None:
            curves = curves or GroupCurves.flat(len(self.groups.categories), arrays["x"].shape[1])
            statement.model.add_coord(self.group_dim, self.groups.categories)
            p["frailty"] = declare_frailty(statement, p["beta"], curves)
            arrays["group"] = self.groups.codes.astype(np.int64)
        arrays |= {name: getattr(self.times, name) for name in ("lower", "upper", "entry")}
        if self.background is not None:
            arrays["background"] = self.background
        # The events go in a Potential too. As an observed variable they would be all that
        # pm.compute_log_likelihood saw, and az.loo would score them alone without a word.
        for kind, covered in self.times.kinds().items():
            if (rows := np.flatnonzero(covered & (statement.weights > 0))).size:
                inputs = statement.rows(
                    f"{kind}_row", rows, arrays | {"weight": 1.0 * statement.weights}
                )
                weight = inputs.pop("weight")
                eta, *shapes = self._predictors(p, inputs)
                pointwise = log_likelihood(kind, law_of(self.family)(pt.exp(eta), *shapes), inputs)
                potential = pm.Potential(kind, weight * pointwise, dims=f"{kind}_row")
                statement.terms.append(Term(pointwise, tuple(inputs.values()), rows, (potential,)))

    def _declare_parameters(self, statement: Statement) -> dict[str, Any]:
        times, weights = self.times, self.weights
        events = max(1.0, weights @ times.failed)
        # The mean lifetime under a constant hazard sets the scale of every default prior.
        lifetime = weights @ (times.typical - times.entry) / events
        sign = 1 if self.family.ratio == "time ratio" else -1
        level = sign * np.log(max(lifetime, weights @ times.typical / weights.sum()))
        log_time = np.log(np.maximum(times.typical, 1e-3 * times.typical.mean()))
        p = {
            "beta": coefficients(
                statement,
                "beta",
                self.design,
                information=events,
                slopes=sign * self.design.least_squares(log_time, weights),
                intercept=Prior("Normal", mu=level, sigma=5),
                level=level,
            )
        }
        step = (1 + events) ** -0.5
        if self._is_spline:
            statement.model.add_coord("step", range(1, len(self.uncured.shapes)))
            smooth = Prior("StudentT", nu=7, sigma=0.5)
            p["spline_steps"] = statement.parameter(
                "spline_steps", smooth, 0, step=step, dims="step"
            )
        typical = np.sqrt(weights @ times.typical**2 / weights.sum())
        for position, shape in enumerate(() if self._is_spline else self.uncured.shapes):
            unit, shift = 1 / typical if shape.per_time else 1.0, None
            if not position and "shape_x" in self.designs:
                slopes, shift = slopes_of(
                    statement,
                    "shape_beta",
                    self.designs["shape_x"],
                    information=events / unit**2,
                    unit=0.2 * unit * shape.sd,
                )
                p |= {} if slopes is None else {"shape_beta": slopes}
            start = float(shape.support == "positive")
            p[shape.name] = statement.parameter(
                shape.name,
                shape.default(typical),
                start,
                support=shape.support,
                step=step * unit,
                shift=shift,
            )
        if "cure_x" in self.designs:
            p["cure_beta"] = coefficients(
                statement,
                "cure_beta",
                self.designs["cure_x"],
                information=events / 10,
                unit=0.6,
                intercept=Prior("Normal", sigma=1.5),
                level=np.log((weights.sum() - events + 1) / (weights.sum() + events + 1)),
            )
        return p

    def outcome(self) -> dict[str, np.ndarray]:
        observed = {"lower": self.times.lower, "upper": self.times.upper}
        if self.times.entry.any():
            observed["entry"] = self.times.entry
        if self.background is not None:
            observed["background_hazard"] = self.background
        return observed

    def replicate(self, fit: Fit, rng: np.random.Generator) -> xr.Dataset:
        from .checks import replicate  # The checks are built on this module.

        return replicate(fit, rng)

    def describe(self) -> dict[str, str]:
        kinds = self.times.kinds() | {"right_censored": ~self.times.failed}
        counts = [
            f"{self.weights @ rows:,} {kind.replace('_c', '-c').replace('_', ' ')}"
            for kind, rows in kinds.items()
            if rows.any() or kind in ("events", "right_censored")
        ]
        size = f"{len(self.table):,} rows"
        if self.options.get("weights") is not None:
            size += f" for {self.weights.sum():,} observations"
        facts = {
            "Model": f"{self.family.name} regression on {self.design.formula}",
            "Data": f"{size}: {', '.join(counts)}",
        }
        if (event := self.options.get("event_value")) is not None:
            others = self.table.used()[self.options["event"]][~self.times.failed].unique()
            others = [f"{value:g}" if isinstance(value, float) else str(value) for value in others]
            facts["Coding"] = f"event {event}; censored {', '.join(others[:8]) or 'none'}"
        for option in ("shape_formula", "cure", "frailty", "background_hazard"):
            if self.options.get(option) is not None:
                facts[option.replace("_", " ").capitalize()] = str(self.options[option])
        if self.family.knots.size:
            facts["Knots"] = ", ".join(f"{knot:.4g}" for knot in self.family.knots)
        return facts

    def reading(self) -> str:
        among = ", among the uncured" if "cure_x" in self.designs else ""
        within = ", within a group" if self.groups is not None else ""
        excess = ", for the excess hazard" if self.background is not None else ""
        return f"exp(beta) is a {self.family.ratio}{among}{within}{excess}"

    def review(self, fit: Fit) -> list[str]:
        events = self.weights * self.times.failed
        if not events.any():
            return [
                "There are no events. The data give only a lower bound on survival, and every "
                f"estimate ({', '.join(fit.draws)}) rests on the prior."
            ]
        notes = []
        cells = {
            cell: 0 for design in self.designs.values() for cell in design.cells_without(events)
        }
        if cells:
            notes.append(
                f"There are no events where {'; '.join(cells)}. The data bound the coefficients "
                "of those rows on one side only, and the other side rests on the prior."
            )
        if "cure_x" in self.designs and (left := self._uncured_at_end(fit)) > _STILL_AT_RISK:
            notes.append(
                f"The follow-up cannot identify the cure fraction: {left:.0%} of the uncured are "
                "expected to outlast it, so cure_beta rests on the prior and the family."
            )
        return notes

    def _uncured_at_end(self, fit: Fit) -> float:
        """The posterior mean survival of the uncured at the end of follow-up."""
        end = self.times.typical[self.weights > 0].max()
        some = np.flatnonzero(self.weights)
        some = some[:: 1 + len(some) // 200]
        rows = {name: matrix[some] for name, matrix in self._inputs().items()}

        def survival(p: Mapping[str, Any], rows: Mapping[str, Any]) -> list[Any]:
            return [pt.exp(self.uncured.log_sf(pt.constant(end), *self._predictors(p, rows)[:-1]))]

        values = at_draws(survival, fit.thinned(400).draws, rows)[0].mean(axis=0)
        return float(np.average(values, weights=self.weights[some]))
