"""The survival regression's checked data, its PyMC model, and its parameters for new rows."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt

from . import families, histories, review
from .censoring import check_background, read_times, read_weights
from .events import refuse_unread
from .external import External
from .families.spline import place_knots, spline
from .families.transforms import log_transform, with_cure
from .grouping import Grouping
from .histories import Pieces, changes, read_rows
from .parameters import declare_lifetime
from .predictors import Predictors
from .terms import declare_terms
from .workflow.errors import DataError
from .workflow.evaluation import Draws, at_draws
from .workflow.inputs import Design, Table
from .workflow.modelling import ModelBuilder, Recipe, Subjects

_STILL_AT_RISK = 0.05
_FORMULAS = {"shape_x": "shape_formula", "cure_x": "cure"}


class SurvivalRecipe(Recipe):
    """See `regression`.

    Attributes
    ----------
    rows : Pieces
        The table's rows.
    pieces : Pieces
        The same, merged wherever no covariate changes, so that splitting a row changes nothing.
        ``times``, ``background`` and the designs have one row for each.
    """

    factory = "regression"
    rough_start = True

    def __init__(self, data: Any, options: Mapping[str, Any]) -> None:
        super().__init__(data, options, options.get("id"))
        table, get = self.table, self.options.get
        weights = read_weights(table, get("weights"))
        self.weights = self.subjects.shared(get("weights"), weights)
        self.rows = self.pieces = self.read(table, self.subjects, weights)[1]
        if not self.rows.times.weights[self.rows.times.typical > 0].any():
            raise DataError("Every row has a time or a weight of 0, so there is nothing to fit.")
        column = get("background_hazard")
        background = None if column is None else table.non_negative(column)
        self.grouping = Grouping(self, self.options["formula"], weights)

        self.designs: dict[str, Design] = self._designs(table, weights)
        columns = [design.columns for design in self.designs.values()]
        columns.append(self.grouping.terms.covariates)
        self.covariates = list({name: 0 for names in columns for name in names})
        if unused := [name for name in get("scores") or () if name not in self.covariates]:
            raise ValueError(f"scores= names {unused}, which no formula uses.")
        if get("id") is not None:
            self.pieces = self.rows.merged([table.used()[name] for name in self.covariates])
            if not np.array_equal(rows := self.pieces.rows, np.arange(len(table))):
                merged = Table(table.frame[self.covariates].iloc[rows])
                self.designs = self._designs(merged, weights[rows])
        self.design, self.times = self.designs["x"], self.pieces.times
        self.background = None if background is None else background[self.pieces.last_rows]
        self.strata = np.bincount(self.pieces.person, self.times.failed) > 0
        self.external = None if get("external") is None else External(get("external"), self.options)
        if self.external is not None:
            self.options["external"] = self.external.table.frame
        self.uncured = self._baseline()
        self.family = with_cure(self.uncured) if "cure_x" in self.designs else self.uncured
        self.predictors = Predictors(self.uncured, self.designs, self.is_spline)
        # Either can explain away the early deaths or the late ones.
        self.multimodal = self.background is not None or "cure_x" in self.designs
        self._refuse_undefined()

    def read(
        self, table: Table, subjects: Subjects | None = None, weights: np.ndarray | None = None
    ) -> tuple[Subjects, Pieces]:
        """The people and the outcomes in the fitted table, or in one like it."""
        return read_rows(table, self.options, read_times(table, self.options), subjects, weights)

    def _designs(self, table: Table, weights: np.ndarray) -> dict[str, Design]:
        get = self.options.get
        designs = {"x": Design(self.grouping.terms.fixed, table, weights, get("scores"))}
        for name, option in _FORMULAS.items():
            if get(option) is not None:
                designs[name] = Design(get(option), table, weights, get("scores"))  # type: ignore[arg-type]
                designs[name].require_intercept()
        return designs

    @property
    def parts(self) -> dict[str, "SurvivalRecipe"]:
        """As in a multi-state model, the regressions by the prefix of their parameters' names."""
        return {"": self}

    @property
    def groupings(self) -> dict[str, Grouping]:
        """The groups of each of the `parts`."""
        return {"": self.grouping}

    @cached_property
    def whole(self) -> Pieces:
        """Each unbroken stretch of time at risk, whatever its covariates."""
        return self.pieces.merged()

    def _refuse_undefined(self) -> None:
        """Refuse options that make no model together."""
        if "shape_x" in self.designs and not self.uncured.shapes:
            raise ValueError(
                f'The "{self.family.name}" family has no shape parameter for shape_formula=. '
                "Choose a family that has one, such as weibull."
            )
        if self.external and (self.factors or self.recurs):
            raise ValueError(
                "external= counts the survivors of one population. It cannot inform a model that "
                "has groups or recurrent events."
            )
        if "cure_x" in self.designs and self.recurs:
            raise ValueError("One who has had an event is not cured. Drop cure=, or later rows.")
        for name in (*_FORMULAS, "groups") if self.remembers else ():
            which = f"{_FORMULAS[name]}=" if name in _FORMULAS else "a group term"
            self.subjects.refuse(
                self.pieces.person[self._changes(name)],
                f"the covariates of {which} change in time",
                "Keep those fixed, and put the ones that change in the main formula.",
            )

    def _changes(self, name: str) -> np.ndarray:
        """Whether a design's row differs from that of the piece before, on the same clock."""
        if self.subjects.column is None:
            return np.zeros(len(self.pieces), bool)
        spell, columns = self.pieces.spell, []
        if name in self.designs:
            columns = list(self.designs[name].matrix.T)
        elif name == "groups":
            columns = [z[self.pieces.rows] for z in self.grouping.terms.inputs(self.table).values()]
        return changes(spell, *columns) & ~changes(spell)

    @cached_property
    def changing(self) -> bool:
        """Whether anyone's covariates change in time."""
        return any(self._changes(name).any() for name in (*self.designs, "groups"))

    @property
    def remembers(self) -> bool:
        """Whether someone's hazard depends on their earlier covariates, and not just on these."""
        return (self.family.accumulates or self.family is not self.uncured) and self.changing

    @cached_property
    def recurs(self) -> bool:
        """Whether people stay at risk after an event."""
        return bool(self.options.get("recurrent") or self.pieces.earlier_events.any())

    @property
    def resets(self) -> bool:
        """Whether each event puts the clock back to zero."""
        return self.options.get("clock") == "reset" or (self.recurs and not self.options["entry"])

    def until_first_event(self, rows: np.ndarray | None = None) -> Pieces:
        """The time at risk of a first event, in all the table's rows or in some."""
        pieces = self.rows.take(self.rows.earlier_events == 0) if self.recurs else self.rows
        return (pieces if rows is None else pieces.of_rows(rows)).merged()

    @property
    def outcome_columns(self) -> list[Any]:
        time = self.options["time"]
        return [*(time if isinstance(time, tuple | list) else [time]), self.options["event"]]

    def vet(self) -> None:
        super().vet()
        get = self.options.get
        self.grouping.terms.vet(*self.outcome_columns)
        if get("event") is None and not isinstance(get("time"), tuple | list):
            refuse_unread(self.table)
        if self.background is not None:
            check_background(get("background_hazard"), self.background, self.times)
        if self.external:
            self.external.vet(self.times.last_seen.max())
        if get("id") is None:
            if get("clock") is not None or get("recurrent"):
                raise ValueError("clock= and recurrent= need id=, the column of people.")
            histories.refuse_chained(self.table, self.times, get("entry"))
            return
        if get("entry") is None and get("clock") is None:
            histories.refuse_stop_times(self.subjects, self.rows, get("time"))
        recurrent = get("recurrent") if get("clock") != "reset" else get("recurrent") is not False
        histories.refuse_rows_after_events(self.subjects, self.rows, recurrent)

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
        present = (self.times.weights > 0) & (self.times.typical > 0)
        events = present & self.times.failed if (present & self.times.failed).any() else present
        wanted = self.options.get("knots")
        knots = place_knots(self.times.typical[events], self.times.weights[events], wanted)
        if self.external and not np.ndim(wanted):  # type: ignore[arg-type]
            knots = np.r_[knots, self.external.knots(self.times.last_seen.max())]
        return spline(knots) if self.options["family"] == "spline" else log_transform(spline(knots))

    def declare_parameters(self, builder: ModelBuilder, part: str = "") -> None:
        """Declare all but the groups' effects."""
        model, groups = (self.uncured, self.times, self.designs), sum(map(len, self.factors))
        declare_lifetime(builder, *model, groups=groups, spline=self.is_spline, part=part)

    def declare(self, builder: ModelBuilder) -> None:
        self.declare_parameters(builder)
        self.grouping.declare(builder, self.weights * self.strata)  # type: ignore[operator]
        declare_terms(builder, self, self.grouping, self.pieces.rows, self.pieces.person)
        if self.external:
            self.external.declare(builder, self.family, self.predictors)

    @property
    def tables(self) -> dict[str, Table]:
        return super().tables | ({"external": self.external.table} if self.external else {})

    def unscored_outcome(self) -> np.ndarray:
        return self.external.counts if self.external else np.empty(0)

    def outcome(self) -> dict[str, np.ndarray]:
        observed = self.pieces.outcome()
        if self.background is not None:
            last = np.r_[changes(self.pieces.person)[1:], True]
            observed["background_hazard"] = self.background[last]
        return observed

    def describe(self) -> dict[str, str]:
        whole = self.whole.times
        kinds = whole.kinds() | {"right_censored": ~whole.failed}
        kinds["delayed_entry"] &= changes(self.whole.person)
        counts = [
            f"{whole.weights @ rows:,.0f} {kind.replace('_c', '-c').replace('_', ' ')}"
            for kind, rows in kinds.items()
            if rows.any() or kind in ("events", "right_censored")
        ]
        facts = {
            "Model": f"{self.family.name} regression on {self.options['formula']}",
            "Data": f"{size_of(self)}: {', '.join(counts)}",
        }
        if any(self.options.get(name) is not None for name in ("event_value", "censored")):
            column = self.table.used()[self.options["event"]].iloc[self.pieces.last_rows]
            event, others = (
                ", ".join(f"{v:g}" if isinstance(v, float) else str(v) for v in values[:8])
                for values in (
                    column[rows].unique() for rows in (self.times.failed, ~self.times.failed)
                )
            )
            facts["Coding"] = f"event {event or 'none'}; censored {others or 'none'}"
        if self.external:
            facts["External"] = f"{self.external}, which criteria do not score"
        if self.recurs:
            clock = "the time since the last event" if self.resets else "calendar time"
            facts["Events"] = f"recur, on {clock}"
        if self.changing:
            effect = "the pace of ageing" if self.family.accumulates else "the hazard of the moment"
            facts["Covariates"] = f"change in time, and set {effect}"
        for option in ("shape_formula", "cure", "frailty", "background_hazard"):
            if self.options.get(option) is not None:
                facts[option.replace("_", " ").capitalize()] = str(self.options[option])
        if self.family.knots.size:
            facts["Knots"] = ", ".join(f"{knot:.4g}" for knot in self.family.knots)
        return facts | self.grouping.terms.describe()

    def reading(self) -> str:
        among = ", among the uncured" if "cure_x" in self.designs else ""
        within = ", within a group" if self.factors else ""
        excess = ", for the excess hazard" if self.background is not None else ""
        scale = "time scale" if self.family.ratio == "time ratio" else "baseline hazard's level"
        level = (
            f". beta[Intercept] is the log of the {scale}, with covariates at zero and factors at "
            "their first level"
        )
        over_time = self.is_spline and "shape_x" in self.designs
        average = ", averaged over time for shape_formula's terms" if over_time else ""
        ratio = f"exp(beta) is a {self.family.ratio}{among}{within}{excess}{average}"
        return ratio + level * self.design.intercept

    def review(self, draws: Draws) -> list[str]:
        events = self.times.weights * self.times.failed
        if not events.any():
            return [
                "There are no events. The data give only a lower bound on survival, and every "
                f"estimate ({', '.join(draws)}) rests on the prior."
            ]
        notes = review.one_sided(self.times, self.designs) + self.grouping.review()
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
        some = np.flatnonzero(self.times.weights)
        end = self.times.typical[some].max()
        some = some[:: 1 + len(some) // 200]
        rows = {name: matrix[some] for name, matrix in self.predictors.inputs().items()}

        def survival(p: Mapping[str, Any], rows: Mapping[str, Any]) -> list[Any]:
            return [pt.exp(self.uncured.log_sf(pt.constant(end), *self.predictors(p, rows)[:-1]))]

        few = {name: values[:: 1 + len(values) // 400] for name, values in draws.items()}
        values = at_draws(survival, few, rows)[0].mean(axis=0)
        return float(np.average(values, weights=self.times.weights[some]))


def size_of(recipe: Recipe) -> str:
    """How many rows and people a fit has."""
    size = f"{len(recipe.table):,} rows"
    if recipe.subjects.column is not None:
        size += f" of {len(recipe.subjects):,} people"
    if recipe.options.get("weights") is not None:
        size += f" for {recipe.weights.sum():,} observations"
    return size
