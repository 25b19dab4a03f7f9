"""The survival regression's checked data, its PyMC model, and its parameters for new rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from . import families, review
from .censoring import check_background, read_times
from .distributions import dist_of
from .events import refuse_unread
from .families.spline import place_knots, spline
from .families.transforms import log_transform, with_cure
from .hazards import Constant, Hazard, OfFamily, log_likelihood
from .parameters import declare_lifetime
from .workflow import limits
from .workflow.errors import DataError
from .workflow.evaluation import Draws, at_draws
from .workflow.inputs import Design, Table, defaults
from .workflow.modelling import Effect, ModelBuilder, Pooled, Recipe, Term, group_effects, log_of

_STILL_AT_RISK = 0.05
_WHOLE_WEIGHTS = (
    "A weight is the number of observations that a row stands for. Sampling or propensity weights "
    "are not counts, and a posterior that took them so would have the wrong width: put what they "
    "adjust for in the formula, and use standardize= in a prediction."
)


class SurvivalRecipe(Recipe):
    """See `regression`."""

    factory = "regression"
    rough_start = True

    def __init__(self, data: Any, options: Mapping[str, Any]) -> None:
        super().__init__(data, options)
        table, get = self.table, self.options.get
        self.times = read_times(table, self.options)
        if get("weights") is not None:
            self.weights = table.counts(get("weights"), _WHOLE_WEIGHTS)
            total = self.weights.sum(dtype=float)
            limits.OBSERVATIONS.check(total, "The weights add up to", "Are they frequencies?")
            self.times = self.times._replace(weights=1.0 * self.weights)
        if not self.weights[self.times.typical > 0].any():
            raise DataError("Every row has a time or a weight of 0, so there is nothing to fit.")
        column = get("background_hazard")
        self.background = None if column is None else table.non_negative(column)
        if get("frailty") is not None:
            self.add_factor(get("frailty"))
        self.strata = self.times.failed

        self.design = Design(self.options["formula"], table, self.weights, get("scores"))
        self.designs: dict[str, Design] = {"x": self.design}
        for name, option in (("shape_x", "shape_formula"), ("cure_x", "cure")):
            if (formula := get(option)) is not None:
                self.designs[name] = Design(formula, table, self.weights, get("scores"))
                self.designs[name].require_intercept()
        self.covariates = list({c: 0 for design in self.designs.values() for c in design.columns})
        if unused := [name for name in get("scores") or () if name not in self.covariates]:
            raise ValueError(f"scores= names {unused}, which no formula uses.")
        self.uncured = self._baseline()
        self.family = with_cure(self.uncured) if "cure_x" in self.designs else self.uncured
        # Either can explain away the early deaths or the late ones.
        self.multimodal = self.background is not None or "cure_x" in self.designs
        if "shape_x" in self.designs and (self.is_spline or not self.uncured.shapes):
            raise ValueError(
                f'The "{self.family.name}" family has no shape parameter for shape_formula=. '
                "Choose a family that has one, such as weibull."
            )

    @property
    def outcome_columns(self) -> list[Any]:
        time = self.options["time"]
        return [*(time if isinstance(time, tuple | list) else [time]), self.options["event"]]

    def vet(self) -> None:
        super().vet()
        if self.options["event"] is None and not isinstance(self.options["time"], tuple | list):
            refuse_unread(self.table)
        if self.background is not None:
            check_background(self.options["background_hazard"], self.background, self.times)

    def settled(self) -> dict[str, Any]:
        return self.options | ({"knots": self.family.knots} if self.is_spline else {})

    @property
    def is_spline(self) -> bool:
        """Whether the baseline hazard is a spline."""
        return self.options["family"] in families.SPLINES

    def _baseline(self) -> families.Family:
        if not self.is_spline:
            if self.options.get("knots") is not None:
                raise ValueError('knots= applies only to family="spline".')
            return families.lookup(self.options["family"])
        present = (self.weights > 0) & (self.times.typical > 0)
        events = present & self.times.failed if (present & self.times.failed).any() else present
        wanted = self.options.get("knots")
        knots = place_knots(self.times.typical[events], self.weights[events], wanted)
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
        if self.is_spline:
            # The log weights are a random walk, centred so that the intercept sets their level.
            count = len(self.uncured.shapes)
            walk = np.tri(count, count - 1, -1)
            weights = pt.exp((walk - walk.mean(axis=0)) @ p["spline_steps"])
            shapes = [weights[j] for j in range(count)]
        else:
            shapes = [p[shape.name] for shape in self.uncured.shapes]
        if "shape_beta" in p:
            first, change = self.uncured.shapes[0], rows["shape_x"] @ p["shape_beta"]
            positive = first.support == "positive"
            shapes[0] = pt.exp(log_of(p, first.name) + change) if positive else shapes[0] + change
        return [eta, *shapes, *([rows["cure_x"] @ p["cure_beta"]] if "cure_x" in rows else [])]

    def parameters(self, draws: Draws, table: Table | None = None) -> list[np.ndarray]:
        """The family's parameters without frailty, each as (draws, rows) or (draws, 1)."""
        return at_draws(self._predictors, draws, self._inputs(table))

    def declare(self, builder: ModelBuilder) -> None:
        groups = sum(map(len, self.factors))
        model = (self.uncured, self.times, self.designs)
        declare_lifetime(builder, *model, groups=groups, spline=self.is_spline)
        p, arrays = builder.model.named_vars, self._inputs()
        for factor in self.factors:
            with_events = np.count_nonzero(factor.totals(self.weights * self.times.failed))
            sd = builder.parameter(
                "frailty_sd", defaults.spread(1, with_events), 1, support="positive"
            )
            group_effects(builder, factor, [Effect("frailty", Pooled(0.0, sd))])
            arrays[factor.dim] = factor.codes
        arrays |= {name: getattr(self.times, name) for name in ("lower", "upper", "entry")}
        if self.background is not None:
            arrays["background"] = self.background
        # The events go in a Potential too. As an observed variable they would be all that
        # pm.compute_log_likelihood saw, and az.loo would score them alone without a word.
        for kind, covered in self.times.kinds().items():
            if (rows := np.flatnonzero(covered & (builder.weights > 0))).size:
                inputs = builder.rows(
                    f"{kind}_row", rows, arrays | {"weight": 1.0 * builder.weights}
                )
                weight = inputs.pop("weight")
                eta, *shapes = self._predictors(p, inputs)
                hazards: list[Hazard] = [OfFamily(dist_of(self.family)(pt.exp(eta), *shapes))]
                hazards += [Constant(inputs["background"])] if "background" in inputs else []
                pointwise = log_likelihood(kind, hazards, inputs)
                potential = pm.Potential(kind, weight * pointwise, dims=f"{kind}_row")
                builder.terms.append(Term(pointwise, tuple(inputs.values()), rows, (potential,)))

    def outcome(self) -> dict[str, np.ndarray]:
        observed = {"lower": self.times.lower, "upper": self.times.upper}
        if self.times.entry.any():
            observed["entry"] = self.times.entry
        if self.background is not None:
            observed["background_hazard"] = self.background
        return observed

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
        if any(self.options.get(name) is not None for name in ("event_value", "censored")):
            column = self.table.used()[self.options["event"]]
            event, others = (
                ", ".join(f"{v:g}" if isinstance(v, float) else str(v) for v in values[:8])
                for values in (
                    column[rows].unique() for rows in (self.times.failed, ~self.times.failed)
                )
            )
            facts["Coding"] = f"event {event or 'none'}; censored {others or 'none'}"
        for option in ("shape_formula", "cure", "frailty", "background_hazard"):
            if self.options.get(option) is not None:
                facts[option.replace("_", " ").capitalize()] = str(self.options[option])
        if self.family.knots.size:
            facts["Knots"] = ", ".join(f"{knot:.4g}" for knot in self.family.knots)
        return facts

    def reading(self) -> str:
        among = ", among the uncured" if "cure_x" in self.designs else ""
        within = ", within a group" if self.factors else ""
        excess = ", for the excess hazard" if self.background is not None else ""
        scale = "time scale" if self.family.ratio == "time ratio" else "baseline hazard's level"
        level = (
            f". beta[Intercept] is the log of the {scale}, with covariates at zero and factors at "
            "their first level"
        )
        ratio = f"exp(beta) is a {self.family.ratio}{among}{within}{excess}"
        return ratio + level * self.design.intercept

    def review(self, draws: Draws) -> list[str]:
        events = self.weights * self.times.failed
        if not events.any():
            return [
                "There are no events. The data give only a lower bound on survival, and every "
                f"estimate ({', '.join(draws)}) rests on the prior."
            ]
        notes = review.one_sided(self.times, self.designs) + review.few_groups(self.factors)
        if not self.is_spline:
            notes += review.shapeless(self.times, self.designs, self.uncured)
        if "cure_x" in self.designs and (left := self._uncured_at_end(draws)) > _STILL_AT_RISK:
            notes.append(
                f"The follow-up cannot identify the cure fraction: {left:.0%} of the uncured are "
                "expected to outlast it, so cure_beta rests on the prior and the family."
            )
        return notes

    def _uncured_at_end(self, draws: Draws) -> float:
        """The posterior mean survival of the uncured at the end of follow-up."""
        end = self.times.typical[self.weights > 0].max()
        some = np.flatnonzero(self.weights)
        some = some[:: 1 + len(some) // 200]
        rows = {name: matrix[some] for name, matrix in self._inputs().items()}

        def survival(p: Mapping[str, Any], rows: Mapping[str, Any]) -> list[Any]:
            return [pt.exp(self.uncured.log_sf(pt.constant(end), *self._predictors(p, rows)[:-1]))]

        few = {name: values[:: 1 + len(values) // 400] for name, values in draws.items()}
        values = at_draws(survival, few, rows)[0].mean(axis=0)
        return float(np.average(values, weights=self.weights[some]))
