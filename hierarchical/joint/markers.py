"""A marker: a multilevel regression whose predictor can be read at any time."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from ltsurv.parameters import within
from ltsurv.workflow.errors import check_choice
from ltsurv.workflow.inputs import Table, formulas, response, split
from ltsurv.workflow.modelling import (
    Effect,
    Factor,
    GroupTerms,
    ModelBuilder,
    Pooled,
    Stacked,
    group_effects,
)

from ..outcomes import FAMILIES
from ..regressions import Multilevel
from .cohort import Cohort

_LINKS = {"value": ["value"], "slope": ["slope"], "both": ["value", "slope"]}
_STEP = 1e-5  # of a time, over which a slope is taken


def own_option(options: Mapping[str, Any], name: str, column: Any, default: Any = None) -> Any:
    """One marker's part of an option that may be a dict by column."""
    value = options[name]
    return value.get(column, default) if isinstance(value, Mapping) else value


class Marker:
    """One marker of a joint model.

    Attributes
    ----------
    part : str
        What the names of its parameters begin with.
    links : list of str
        Whether the hazard depends on its "value" and its "slope".
    covariates : list
        The columns that are fixed for a person.
    """

    def __init__(
        self, column: Any, cohort: Cohort, options: Mapping[str, Any], factor: Factor, several: bool
    ) -> None:
        self.column, self.part, self._at = column, f"{column}.".replace("/", "_"), options["at"]
        self._several, self._factor, formula = (
            several,
            factor,
            own_option(options, "marker", column),
        )
        if (link := own_option(options, "association", column, "value")) is not None:
            check_choice("association", link, _LINKS)
        self.links = _LINKS.get(link, [])
        formula = response(formula)[1]
        fixed, bars = split(formula)
        if not bars or any(bar.columns != (options["id"],) for bar in bars):
            raise ValueError(
                f"A marker's group terms must be for the person, as in ({self._at} | "
                f"{options['id']}), and it needs one. Put other factors among its covariates."
            )
        if several and (len(bars) > 1 or not bars[0].correlated):
            raise ValueError("With several markers, give each one group term with a single bar.")
        read = (formulas.parse(text).columns for text in (fixed, *(bar.formula for bar in bars)))
        self.covariates = list({name: 0 for names in read for name in names if name != self._at})
        own = {name: own_option(options, name, column) for name in ("trials", "exposure")}
        self._sizes = [name for name in own.values() if name is not None]
        own |= {"formula": formula, "y": column, "levels": None, "priors": None}
        own["family"] = own_option(options, "marker_family", column, "normal")
        check_choice("marker_family", own["family"], FAMILIES)
        if own["family"] == "ordinal":
            raise ValueError('A marker cannot be ordinal. Use "binomial", or "normal" for a score.')
        table, self.owner = self.measured(cohort, self.seen(cohort, np.arange(len(cohort.at))))
        self.model = Multilevel(table.frame, own)
        self.terms = GroupTerms(
            formula, self.model.table, None, self.part * several, lambda _: factor
        )
        [self.term], centre = self.terms, own_option(options, "centre", column)
        self.centre = float(self.model.response.level if centre is None else centre)
        self._fitted = self.rows(self.model.table, self.owner, self.model.response.values)
        if "slope" in self.links and self._at not in self.term.covariates:
            raise ValueError(
                f'The slope of "{column}" is the same for all, so it cannot explain who fails. Let '
                f"it vary, as in ({self._at} | {options['id']})."
            )
        for name in (column, *self._sizes):
            cohort.visits.keep(name)

    def seen(self, cohort: Cohort, rows: np.ndarray) -> np.ndarray:
        """Those of some visits at which it was measured."""
        if not (self._several and rows.size):
            return rows
        return rows[cohort.visits.column(self.column).iloc[rows].notna().to_numpy()]

    def measured(self, cohort: Cohort, rows: np.ndarray) -> tuple[Table, np.ndarray]:
        """Some visits with all that its formula reads, and their subjects."""
        table = cohort.measured(cohort.fixed(self.covariates), [self.column, *self._sizes], rows)
        return table, np.sort(cohort.owner[rows])

    def rows(
        self, table: Table | None = None, owner: Any = None, values: Any = None
    ) -> dict[str, np.ndarray]:
        """What `log_density` reads, of the fitted measurements or of others."""
        if table is None:
            return self._fitted
        model = self.model
        if values is None:
            sizes = None if model.size_column is None else model.sizes(table)
            values = model.family.values(table, self.column, sizes, model.response.levels)
        return model.inputs(table) | {self._factor.dim: owner, "observed": values}

    def log_density(self, p: Mapping[str, Any], rows: Mapping[str, Any]) -> Any:
        """That of each measurement."""
        own = within(self.part, p)
        predictor = rows["X"] @ own["beta"] + self.terms.contribution(p, rows)
        return pm.logp(self.model.about(predictor, own, rows).variable, rows["observed"])

    def course(self, fixed: pd.DataFrame, times: np.ndarray, link: str) -> np.ndarray:
        """What the coefficients and then the effects multiply, as (row, time, column)."""
        if link == "slope":
            step = _STEP * times
            later, earlier = (self.course(fixed, times + s, "value") for s in (step, -step))
            return (later - earlier) / (2 * step[:, :, None])
        frame = fixed.iloc[np.arange(len(times)).repeat(times.shape[1])]
        table = Table(frame.assign(**{self._at: times.ravel()}))
        columns = np.hstack([self.model.predictors(table)["X"], self.term.matrix(table)])
        return columns.reshape(*times.shape, -1)

    def level(self, p: Mapping[str, Any], course: Any, person: Any, link: str) -> Any:
        """The predictor or its slope, as (time, row), from a `course`."""
        designs = [self.model.design, *(design for design, _ in self.term.blocks)]
        moves = [
            moving
            for design in designs
            for moving in [False] * design.intercept
            + [self._at in design.sources(name) for name in design.names]
        ]
        beta = p[f"{self.part}beta"]
        factors = [beta[i] for i in range(len(moves) - len(self.term.effects))]
        factors += [p[name][person] for name in self.term.effects]
        steady = [course[:, 0, i] * f for i, f in enumerate(factors) if not moves[i]]
        changing = [course[:, :, i].T * f for i, f in enumerate(factors) if moves[i]]
        changing = changing or [pt.zeros_like(course[:, :, 0].T)]
        return pt.add(*changing, *([pt.add(*steady)] if steady and link == "value" else []))

    def scale(self, link: str) -> float:
        """The size of a large difference in its value or its slope."""
        times = self.model.table.numbers(self._at)
        return self.model.response.unit / (times.std() if link == "slope" else 1)


def declare_effects(builder: ModelBuilder, markers: Sequence[Marker], starts: list[float]) -> None:
    """Declare the people's effects on every marker, all correlated. ``starts`` are rough SDs."""
    first, units = markers[0], [marker.model.response.unit for marker in markers]
    if len(markers) == 1:
        first.terms.declare(builder, unit=units[0], start=starts[0])
        return
    parts = {m.column: (m.term.covariance, unit) for m, unit in zip(markers, units, strict=True)}
    factor = first.term.factor
    builder.add_factor(factor)
    covariance = Stacked(first.term.variable.removeprefix(first.part), parts)
    root = covariance.declare(builder, 1.0, 0.5, len(factor))
    effects = enumerate(name for marker in markers for name in marker.term.effects)
    group_effects(builder, factor, [Effect(k, Pooled(0.0, root[i, i])) for i, k in effects], root)
