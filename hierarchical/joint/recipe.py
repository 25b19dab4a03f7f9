"""A joint model's checked data: some markers, and a survival regression for each kind of event."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from ltsurv.events import as_list
from ltsurv.hazards import Modulated, quadrature
from ltsurv.parameters import within
from ltsurv.recipe import SurvivalRecipe
from ltsurv.states import MultistateRecipe
from ltsurv.workflow.evaluation import Draws, at_draws
from ltsurv.workflow.inputs import Table, defaults
from ltsurv.workflow.modelling import Factor, GroupTerms, ModelBuilder, Recipe, Term

from .cohort import Cohort
from .markers import Marker, declare_effects

_EVENTS = ("formula", "time", "event", "family", "entry", "censored", "knots")
_UNUSED = ("id", "initial", "state", "transitions", "weights", "shape_formula", "frailty", "death")
_NODES, _CURVED_NODES, _MOST_NODES = 7, 15, 200
_NOTICEABLE = 0.05  # an SD of the error in the log posterior, which moves a mean by as many SDs
_CHECKED_DRAWS, _CHECKED_PEOPLE = 20, 2000


def _events(people: Table, options: Mapping[str, Any]) -> Any:
    """The recipe of the events alone."""
    if isinstance(options["time"], tuple | list):
        raise ValueError("time= takes one column here: each event's time must be known.")
    own = dict.fromkeys([*_UNUSED, "background_hazard"]) | {k: options[k] for k in _EVENTS}
    if options["censored"] is not None and options["event_value"] is None:
        held = people.labels(options["event"]).categories
        if (~held.isin(as_list(options["censored"]))).sum() > 1:
            return MultistateRecipe(people.frame, own | {"clock": "forward"})
    return SurvivalRecipe(people.frame, own | {"event_value": options["event_value"]})


def _columns(options: Mapping[str, Any]) -> list[Any]:
    """The markers' columns."""
    if isinstance(options["marker"], Mapping) == (options["y"] is not None):
        raise ValueError("Give either y= and one formula, or marker= as a dict by column.")
    columns = as_list(options["y"]) or list(options["marker"])
    if taken := {"survival", "cumulative_incidence"} & set(columns):
        raise ValueError(f"A forecast has its own {taken.pop()!r}. Rename that marker.")
    for name in ("marker_family", "trials", "exposure", "association", "centre"):
        if isinstance(options[name], Mapping) and (odd := options[name].keys() - set(columns)):
            raise ValueError(f"{name}= names {sorted(odd)}, and the markers are {columns}.")
    return columns


class JointRecipe(Recipe):
    """See `joint`. Its table is that of the people.

    Attributes
    ----------
    events : SurvivalRecipe or MultistateRecipe
        Its rows are the people, in the order of the subjects.
    links : list
        Each marker whose value or slope enters the hazard, and which of those it is.
    """

    factory = "joint"
    rough_start = True

    def __init__(self, data: Any, options: Mapping[str, Any]) -> None:
        super().__init__(data, options, options["id"])
        visits = Table(options["visits"], kept=True)
        self.options["visits"] = visits.frame
        self.cohort = Cohort(visits, self.table, options["id"], options["at"])
        self.events = _events(Table(self.table.frame.iloc[self.subjects.first]), options)
        if self.events.factors:
            raise ValueError("The events' formula takes no group terms. Use fixed effects.")
        for name in self.events.table.used():
            self.table.keep(name)
        self.times, self.strata = self.events.rows.times, self.events.strata
        [term] = GroupTerms(f"(1 | `{options['id']}`)", self.table)
        self.factor: Factor = self.add_factor(options["id"], term.factor.dim)
        columns = _columns(options)
        self.markers = [
            Marker(column, self.cohort, options, self.factor, len(columns) > 1)
            for column in columns
        ]
        self.links = [(marker, link) for marker in self.markers for link in marker.links]
        self.designs = dict(self.events.designs) | {m.part: m.model.design for m in self.markers}
        curved = any(part.is_spline for part in self.events.parts.values())
        curved |= any(term[2] for marker in self.markers for term in marker.model.design.terms)
        self.nodes = options["nodes"] or (_CURVED_NODES if curved else _NODES)
        if not (isinstance(self.nodes, int | np.integer) and 2 <= self.nodes <= _MOST_NODES):
            raise ValueError(f"nodes= takes a number from 2 to {_MOST_NODES}, not {self.nodes}.")

    @property
    def tables(self) -> dict[str, Table]:
        return {"data": self.table, "visits": self.cohort.visits}

    def settled(self) -> dict[str, Any]:
        found = {"knots": self.events.settled().get("knots"), "nodes": self.nodes}
        return self.options | found | {"centre": {m.column: m.centre for m in self.markers}}

    def vet(self) -> None:
        self.cohort.refuse_late(self.times.lower, self.options["time"])
        self.events.vet()
        for marker in self.markers:
            marker.model.vet()

    def covariates(self, cohort: Cohort) -> pd.DataFrame:
        """All that is fixed for each person."""
        of_markers = [name for marker in self.markers for name in marker.covariates]
        baseline = [name for name in self.events.covariates if name not in of_markers]
        return cohort.fixed(list(dict.fromkeys([*baseline, *of_markers])), baseline)

    def at_risk(
        self,
        fixed: pd.DataFrame,
        person: np.ndarray,
        start: np.ndarray,
        end: np.ndarray,
        nodes: int,
    ) -> dict[str, np.ndarray]:
        """What `hazards` reads, for periods of some people."""
        times, weights = quadrature(start, end, nodes)
        rows = {"start": start, "end": end, "times": times, "weights": weights, "person": person}
        for number, (marker, link) in enumerate(self.links):
            rows[f"course{number}"] = marker.course(fixed.iloc[person], times, link)
        for part, recipe in self.events.parts.items():
            rows[f"{part}x"] = recipe.predictors.inputs(Table(fixed))["x"][person]
        return rows

    def hazards(self, p: Mapping[str, Any], rows: Mapping[str, Any]) -> list[Modulated]:
        """That of each kind of event."""
        levels = [
            marker.level(p, rows[f"course{number}"], rows["person"], link)
            - marker.centre * (link == "value")
            for number, (marker, link) in enumerate(self.links)
        ]
        found = []
        for part, recipe in self.events.parts.items():
            own = within(part, p)
            each = (
                level * (own["association"][i] if levels[1:] else own["association"])
                for i, level in enumerate(levels)
            )
            factor = pt.add(*each) if levels else pt.zeros_like(rows["times"].T)
            parameters = recipe.predictors(own, {"x": rows[f"{part}x"]})
            period = rows["start"], rows["end"], rows["times"].T, rows["weights"].T
            found.append(Modulated(recipe.family, parameters, *period, factor))
        return found

    def _followed(self, people: np.ndarray, nodes: int) -> dict[str, np.ndarray]:
        period = self.times.entry[people], self.times.lower[people]
        return self.at_risk(self.covariates(self.cohort), people, *period, nodes)

    def _declare_association(self, builder: ModelBuilder, part: str, events: float) -> None:
        scales = np.array([1 / marker.scale(link) for marker, link in self.links])
        dim, scale = ("link", scales) if len(scales) > 1 else (None, scales[0])
        if dim:
            builder.model.add_coord(dim, [f"{marker.column} {link}" for marker, link in self.links])
        prior, step = defaults.real(0, defaults.WIDE * scale), scale / np.sqrt(1 + events)
        builder.parameter(f"{part}association", prior, 0, step=step, dims=dim)

    def declare(self, builder: ModelBuilder) -> None:
        p, parts = builder.model.named_vars, self.events.parts
        starts = [marker.model.declare_fixed(builder, marker.part) for marker in self.markers]
        builder.parts += [part for part in parts if part]
        for part, recipe in parts.items():
            recipe.declare_parameters(builder, part)
            if self.links:
                self._declare_association(builder, part, recipe.times.failed.sum())
        declare_effects(builder, self.markers, starts)

        def add(name: str, owner: np.ndarray, rows: Mapping[str, Any], pointwise: Any) -> None:
            potential = pm.Potential(name, pointwise, dims=f"{name}_row")
            builder.terms.append(Term(pointwise, tuple(rows.values()), owner, (potential,)))

        for marker in self.markers:
            kept, name = np.flatnonzero(builder.weights[marker.owner]), f"{marker.part}measured"
            rows = builder.rows(f"{name}_row", kept, marker.rows())
            add(name, marker.owner[kept], rows, marker.log_density(p, rows))
        kept = np.flatnonzero(builder.weights * self.times.lower)
        arrays = self._followed(kept, self.nodes)
        arrays |= {f"{part}event": 1.0 * each.times.failed[kept] for part, each in parts.items()}
        rows = builder.rows("events_row", np.arange(len(kept)), arrays)
        pairs = zip(parts, self.hazards(p, rows), strict=True)
        terms = (
            each.log_lasting() + rows[f"{part}event"] * each.log_last() for part, each in pairs
        )
        add("events", kept, rows, pt.add(*terms))

    def outcome(self) -> dict[str, np.ndarray]:
        observed = self.events.outcome()
        for marker in sorted(self.markers, key=lambda marker: str(marker.column)):
            values, size = marker.model.response.values, len(self.subjects)
            observed[f"{marker.part}count"] = np.bincount(marker.owner, minlength=size)
            observed[f"{marker.part}sum"] = np.bincount(marker.owner, values, size)
        return observed

    def describe(self) -> dict[str, str]:
        links = ", ".join(f"the {link} of {marker.column}" for marker, link in self.links)
        facts = {"Model": f"joint, with a hazard that depends on {links or 'no marker'}"}
        for number, marker in enumerate(self.markers, 1):
            unseen = len(self.subjects) - len(np.unique(marker.owner))
            facts["Marker" + f" {number}" * (len(self.markers) > 1)] = (
                f"{marker.model.describe()['Model']}; {len(marker.owner):,} measurements"
                + f"; {unseen:,} people have none" * bool(unseen)
            )
        for part, recipe in self.events.parts.items():
            facts[f"Event {part[:-1]}".strip()] = (
                f"{recipe.describe()['Model']}; {recipe.times.failed.sum():,} events among "
                f"{len(self.subjects):,} people"
            )
        return facts

    def reading(self) -> str:
        kinds = " or a ".join({part.family.ratio: 0 for part in self.events.parts.values()})
        valued = (marker for marker, link in self.links if link == "value")
        held = " and ".join(f"the predictor of {m.column} at {m.centre:.3g}" for m in valued)
        return (
            "exp(association) is the hazard ratio for one unit of a marker's predictor, or of its "
            f"slope. exp(beta) is a {kinds}" + f", with {held}" * bool(held)
        )

    def review(self, draws: Draws) -> list[str]:
        notes = self.events.review(draws)
        if (error := self.quadrature_error(draws)) > _NOTICEABLE:
            notes.append(
                f"The integral of the hazard may move estimates by {error:.2g} SDs. Fit again with "
                f"nodes={3 * self.nodes}."
            )
        return notes

    def quadrature_error(self, draws: Draws) -> float:
        """The SD over the draws of the error in the log-likelihood, against a far finer rule."""
        size = len(next(iter(draws.values())))
        few = {name: values[:: max(1, size // _CHECKED_DRAWS)] for name, values in draws.items()}
        everyone = np.flatnonzero(self.times.lower)
        people = everyone[:: 1 + len(everyone) // _CHECKED_PEOPLE]
        own, fine = (
            at_draws(self.log_lasting, few, self._followed(people, nodes))
            for nodes in (self.nodes, 4 * self.nodes)
        )
        errors = np.subtract(own, fine).sum(axis=(0, 2))
        return float(errors.std() * np.sqrt(len(everyone) / len(people)))

    def log_lasting(self, p: Mapping[str, Any], rows: Mapping[str, Any]) -> list[Any]:
        """For each kind of event, the log chance of escaping it over each period."""
        return [hazard.log_lasting() for hazard in self.hazards(p, rows)]
