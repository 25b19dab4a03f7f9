"""A multi-state model's checked data: a survival regression for each transition."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..censoring import check_background, read_times, read_weights
from ..families import SPLINES, Family
from ..grouping import Grouping
from ..histories import CLOCKS, Move, Pieces, read_entered, read_rows, read_states, refuse_chained
from ..parameters import within
from ..recipe import SurvivalRecipe, size_of
from ..terms import declare_terms
from ..workflow.errors import DataError, check_choice, listing
from ..workflow.evaluation import Draws
from ..workflow.inputs import Design, Table
from ..workflow.modelling import ModelBuilder, Recipe, Subjects

_BY_TRANSITION = ("formula", "family", "shape_formula", "knots")
_SHARED = ("time", "entry", "id", "weights", "frailty")
_EVENT, _ORIGIN = "made the transition", "entered the state at"  # columns of a transition's rows


class MultistateRecipe(Recipe):
    """See `multistate`.

    Attributes
    ----------
    parts : dict of SurvivalRecipe
        Each transition's regression on the rows that are at risk of it, under the prefix of its
        parameters' names, and in the order of ``states.moves``.
    death : int or None
        The state that background mortality leads to.
    """

    factory = "multistate"
    rough_start = True

    def __init__(self, data: Any, options: Mapping[str, Any]) -> None:
        super().__init__(data, options, options["id"])
        table, options = self.table, self.options
        check_choice("clock", options["clock"], CLOCKS)
        if isinstance(options["time"], tuple | list):
            raise ValueError("time= takes one column here: each transition's time must be known.")
        weights = read_weights(table, options["weights"])
        self.weights = self.subjects.shared(options["weights"], weights)
        self.rows = self.read(table, self.subjects, weights)[1]
        self.whole = self.rows.merged()
        self.states = states = read_states(table, self.subjects, self.rows, options)
        self.strata = states.entered[self.rows.first().last_rows]
        self.death = self._death()

        self._each = {name: self._by_move(name) for name in _BY_TRANSITION}
        self.groupings = {
            part: Grouping(self, self._each["formula"][move], weights, part)
            for part, move in zip(self._prefixes(), states.moves, strict=True)
        }
        # Reading the whole table marks the columns to save, and finds gaps in any state's rows.
        formulas = [each.terms.fixed for each in self.groupings.values()]
        for formula in dict.fromkeys([*formulas, *self._each["shape_formula"].values()]):
            try:
                Design(formula or "1", table, weights)
            except DataError as error:
                idle = " In rows of a state whose transitions do not use it, any value will do."
                several = "is missing" in str(error) and isinstance(options["formula"], Mapping)
                raise DataError(f"{error}{idle * several}") from None
        self.parts = dict(zip(self.groupings, map(self._part, states.moves), strict=True))
        self.designs = {
            part + name: design
            for part, recipe in self.parts.items()
            for name, design in recipe.designs.items()
        }
        self.covariates = list({c: 0 for part in self.parts.values() for c in part.covariates})
        self.multimodal = any(part.multimodal for part in self.parts.values())

    def read(
        self, table: Table, subjects: Subjects | None = None, weights: np.ndarray | None = None
    ) -> tuple[Subjects, Pieces]:
        """The people and the outcomes in the fitted table, or in one like it, on its own clock."""
        times = read_times(table, self.options, read_entered(table, self.options)[1] >= 0)
        return read_rows(table, self.options | {"clock": "forward"}, times, subjects, weights)

    @property
    def resets(self) -> bool:
        """Whether entering a state puts the clock back to zero."""
        return self.options["clock"] == "reset"

    def _death(self) -> int | None:
        states, column = self.states, self.options["background_hazard"]
        final = [state for state in range(len(states.labels)) if not states.reachable(state)]
        if self.options["death"] is not None:
            final = [state for state in final if state == states.position(self.options["death"])]
        if len(final) != 1 and (column is not None or self.options["death"] is not None):
            raise ValueError("Pass death=, the final state that background mortality leads to.")
        if column is not None:
            self.table.non_negative(column)
        return final[0] if len(final) == 1 else None

    def _by_move(self, option: str) -> dict[Move, Any]:
        """An option's value for each transition."""
        value, states = self.options[option], self.states
        if not isinstance(value, Mapping):
            return dict.fromkeys(states.moves, value)
        # A key for one transition overrides a key for several.
        keys = sorted(value, key=lambda key: -len(states.named(key)))
        found = {move: value[key] for key in keys for move in states.named(key)}
        missing = [states.name(move) for move in states.moves if move not in found]
        if missing and option in ("formula", "family"):
            raise ValueError(f"{option}= has no entry for {listing(missing)}. Add one.")
        return {move: found.get(move) for move in states.moves}

    def _prefixes(self) -> list[str]:
        names = [re.sub(r"[./\[\]():]", "_", self.states.name(move)) for move in self.states.moves]
        if len(set(names)) < len(names):
            raise DataError(f"The transitions {listing(names)} need distinct names. Rename states.")
        return [f"{name}." for name in names]

    def _part(self, move: Move) -> SurvivalRecipe:
        states, at_risk = self.states, self.states.current == move[0]
        added = {_EVENT: states.entered == move[1], _ORIGIN: states.since}
        options = {name: self.options[name] for name in _SHARED}
        options |= {name: self._each[name][move] for name in _BY_TRANSITION}
        options |= {"event": _EVENT, "censored": None}
        if options["id"] is not None and options["entry"] is not None:
            options |= {"clock": self.options["clock"], "origin": _ORIGIN}
            options["recurrent"] = move[0] in states.reachable(move[1]) or None
        if move[1] == self.death:
            options["background_hazard"] = self.options["background_hazard"]
        if not isinstance(self.options["knots"], Mapping) and options["family"] not in SPLINES:
            options["knots"] = None
        try:
            return SurvivalRecipe(self.table.frame.assign(**added)[at_risk], options)
        except ValueError as error:
            raise type(error)(f'In the transition "{states.name(move)}": {error}') from None

    @property
    def outcome_columns(self) -> list[Any]:
        return [self.options["time"], self.options["event"]]

    @property
    def functions(self) -> list[str]:
        own = any(isinstance(family, Family) for family in self._each["family"].values())
        return ["family"] * own

    def vet(self) -> None:
        super().vet()
        options, rows = self.options, self.rows
        if options["id"] is None:
            refuse_chained(self.table, rows.times, options["entry"])
        for grouping in self.groupings.values():
            grouping.terms.vet(*self.outcome_columns)
        self.states.vet(self.subjects, rows, options)
        if (column := options["background_hazard"]) is not None:
            check_background(column, self.table.non_negative(column)[rows.rows], rows.times)

    def settled(self) -> dict[str, Any]:
        labels = self.states.labels
        parts = zip(self.states.moves, self.parts.values(), strict=True)
        knots = {(labels[a], labels[b]): p.family.knots for (a, b), p in parts if p.is_spline}
        return self.options | {"knots": knots or None}

    def declare(self, builder: ModelBuilder) -> None:
        builder.parts += self.parts
        places = {}
        for (part, recipe), (source, _) in zip(self.parts.items(), self.states.moves, strict=True):
            recipe.declare_parameters(builder, part)
            places[part] = np.flatnonzero(self.states.current == source)[recipe.pieces.rows]
        for part, recipe in self.parts.items():
            owner = self.subjects.codes[places[part]]
            events = np.bincount(owner, recipe.times.failed, len(self.weights))
            self.groupings[part].declare(builder, self.weights * events)
        for part, recipe in self.parts.items():
            owner = self.subjects.codes[places[part]]
            declare_terms(builder, recipe, self.groupings[part], places[part], owner, part)

    @property
    def state_codes(self) -> np.ndarray:
        """A number for each state, and last 0 for none, that any fit of these data would give."""
        names = np.array([*map(str, self.states.labels), ""])
        return np.searchsorted(np.unique(names[np.r_[-1, np.unique(self.states.entered)]]), names)

    def outcome(self) -> dict[str, np.ndarray]:
        observed = self.rows.outcome(self.state_codes[self.states.entered])
        if (column := self.options["background_hazard"]) is not None:
            rates = self.table.non_negative(column)[self.whole.last_rows]
            observed["background_hazard"] = np.bincount(self.whole.person, rates)
        return observed

    def describe(self) -> dict[str, str]:
        states, options = self.states, self.options
        competing = len({source for source, _ in states.moves}) == 1
        facts = {
            "Model": "competing risks" if competing else f"multi-state, clock {options['clock']}",
            "Data": size_of(self),
            "States": ", ".join(map(str, states.labels)),
        }
        for number, (move, part) in enumerate(zip(states.moves, self.parts.values(), strict=True)):
            events = part.times.weights @ part.times.failed
            model = f"{part.family.name} regression on {part.options['formula']}"
            facts[f"Transition {number + 1}"] = (
                f"{states.name(move)}, {events:,.0f} events, {model}"
            )
        for option in ("frailty", "background_hazard"):
            if options[option] is not None:
                facts[option.replace("_", " ").capitalize()] = str(options[option])
        for grouping in self.groupings.values():
            facts |= grouping.terms.describe()
        return facts

    def reading(self) -> str:
        kinds = " or a ".join({part.family.ratio: 0 for part in self.parts.values()})
        return (
            f"exp(beta) is a {kinds} for one transition, among those still at risk of it. For "
            "risks, use cumulative_incidence"
        )

    def review(self, draws: Draws) -> list[str]:
        return [
            f'In the transition "{part[:-1]}": {note}'
            for part, recipe in self.parts.items()
            for note in recipe.review(within(part, draws))
        ]
