"""The rows of a prediction of states, and the resolution that their integrals need."""

from dataclasses import replace
from typing import Any

import numpy as np

from ...histories import Move, reachable, set_by_events
from ...recipe import SurvivalRecipe
from ...workflow import Fit
from ...workflow.errors import ReliabilityWarning, listing, warn
from ...workflow.evaluation import BLOCK
from ...workflow.inputs import Table
from ..cohort import Cohort, Given, history_recipe
from ..composed import family_of
from ..tiles import Quantity
from .process import SIDE_BY_SIDE, Measure, Process, Resolution, Transition, gauss_rule
from .starts import states_at

_TOLERANCE = 2e-5  # in a probability, or relative to a larger count or to the time elapsed
_FRAILTY_TOLERANCE = 1e-4
_NOTICEABLE = 1e-3
_DENSITIES = (6, 9, 14, 20, 32, 48, 72, 110, 170, 256)
_NODES = (3, 5, 7, 10, 14, 20, 28, 40, 60, 90)
_MOST_NODES = 4000
_PROBED_ROWS, _PROBED_DRAWS = 200, 12
_MANY = 500  # distinct rows, above which interpolation in the parameters may repay itself


class Population(Cohort):
    """A `Cohort` that moves between states. Events that recur are moves from one state to itself.

    ``state`` and ``since`` are as in `state_probability`.
    """

    _checked = staticmethod(history_recipe)
    _past_events = True

    def __init__(
        self, fit: Fit, *arguments: Any, state: Any = None, since: Given = None, **options: Any
    ) -> None:
        recipe = history_recipe(fit)
        single = isinstance(recipe, SurvivalRecipe)
        self.moves: list[Move] = [(0, 0)] if single else recipe.states.moves
        self._asked = state, since
        super().__init__(fit, *arguments, **options)
        self.follow_up = float(recipe.whole.calendar.last_seen.max())
        self._death = None if single else recipe.death
        if self._background is not None and self._death is None:
            raise ValueError(
                "A life table needs a final state to lead to. Fit lt.multistate with death=."
            )
        times = [each.whole.times for each in recipe.parts.values()]
        exposures = (t.weights @ (t.lower - t.entry) / max(t.weights @ t.failed, 1) for t in times)
        self._scale = min(exposures)
        self._resolution = Resolution()
        self._counts = [len(self._of_part(part, slice(1), slice(1))) for part in recipe.parts]

    def _read_course(self, table: Table) -> list[np.ndarray]:
        state, since = self._asked
        self._state, known = np.zeros(len(self.index), int), np.full(len(self.index), np.nan)
        if not isinstance(self.recipe, SurvivalRecipe):
            is_column = isinstance(state, str) and state in table
            if state is None or (is_column and state not in self.recipe.states.labels):
                column = self.recipe.options["state"] if state is None else state
                self._state, known = states_at(self.recipe, table, self._paths, self._start, column)
            else:
                self._state += self.recipe.states.position(state)
        if final := set(self._state.tolist()) - {source for source, _ in self.moves}:
            label = self.recipe.states.labels[final.pop()]
            raise ValueError(f"Nobody leaves {label!r}. Begin in a state that can be left.")
        self._refuse_set_by_events(set(self._state.tolist()))
        # An event that leaves one in the same state matters only if it resets the clock.
        begun = [target for s, target in self.moves if s != target or self.recipe.resets]
        self._since = np.where(np.isin(self._state, begun), np.fmin(known, self._start), 0)
        if since is not None:
            self._since = self._read_start(since, table, "since")
        if (self._since > self._start).any():
            raise ValueError("since= is when the state was entered, and cannot be after given=.")
        return [self._start, self._state, self._since]

    def _refuse_set_by_events(self, starts: set[int]) -> None:
        """Refuse to hold fixed a covariate that the predicted moves would themselves change."""
        later = set().union(*(reachable(self.moves, state) for state in starts))
        parts = zip(self.moves, self.recipe.parts.values(), strict=True)
        used = list(
            {name: 0 for move, part in parts if move[0] in later for name in part.covariates}
        )
        if found := set_by_events(self.recipe.table, self.recipe.rows, used, self.recipe.options):
            raise ValueError(
                f"{listing(found)} changes with each event, so its future values are not known. "
                'Predict from a fit without it: clock="reset" and frailty= also let the past '
                "matter. Or begin in the last state, with state=."
            )

    def _vet_paths(self, table: Table, observed: bool) -> None:
        for (source, _), (name, part) in zip(self.moves, self.recipe.parts.items(), strict=True):
            later = any(s != source and target == source for s, target in self.moves)
            renews = self.recipe.resets and (later or (source, source) in self.moves)
            reason = "a hazard whose clock is reset cannot follow them"
            if not renews:
                reason = f'"{part.family.name}" cannot follow them in a state that is entered later'
            if renews or (later and part.family.accumulates):
                for matrix in self._inputs[name].values():
                    self._refuse_changes(matrix, reason)
        super()._vet_paths(table, observed)

    def _compose(self) -> None:
        """A frailty that acts on one stay, from its clock's zero, is averaged in its family."""
        self._families, self._summed = {}, set()
        for (source, _), (part, recipe) in zip(self.moves, self.recipe.parts.items(), strict=True):
            once = source not in reachable(self.moves, source)
            from_zero = all(target != source for _, target in self.moves) and not self._since.any()
            if part in self._averaged and not (once and (self.recipe.resets or from_zero)):
                self._summed.add(part)
            averaged = part in self._averaged - self._summed
            self._families[part] = family_of(
                recipe, along=self.depth > 1, averaged=averaged, waning=self.waning
            )

    @property
    def costly(self) -> bool:
        return self.depth == 1 and self.same_course and len(self.weights) > _MANY

    def parameters(self, which: Any, draws: Any) -> list[np.ndarray]:
        """Those of each transition in turn."""
        parts = [self._of_part(part, which, draws) for part in self.recipe.parts]
        for own in parts[1:]:
            own[0] = own[0][:1] if (own[0] == own[0][:1]).all() else own[0]
        return [array for own in parts for array in own]

    def mixture(self, parameters: list[np.ndarray], which: Any) -> Process:
        """Some distinct rows that have one start, or one row."""
        rest, transitions = iter(parameters), {}
        for move, part, count in zip(self.moves, self._families, self._counts, strict=True):
            own = [next(rest) for _ in range(count)]
            sd = own.pop(1) if part in self._summed else None
            transitions[move] = Transition(self._families[part], own, sd)
        row = 0 if self._one_start else self.first[which][0]
        background = self._background and self._background.rearranged(
            lambda values: self._column(values, which)
        )
        course = int(self._state[row]), float(self._since[row]), float(self._start[row])
        fading = [] if self.waning is None else [self.waning.start, self.waning.end]
        mesh = self._scale, np.r_[self._breaks(which).ravel(), fading], self._resolution
        resets, quiet = self.recipe.resets, self._asked[1] is not None
        return Process(transitions, resets, *course, quiet, background, self._death, *mesh)

    def quantity(self, what: Measure) -> Quantity:
        """A measure, of width (state, time), at a resolution that holds its error down."""
        self._resolve(what)

        def measure(process: Process, *_: Any) -> np.ndarray:
            values = process.measure(what)
            return values.reshape(len(values), -1, values.shape[-1])

        # Rows share a mesh only if they share their start and their breaks.
        cost = BLOCK // SIDE_BY_SIDE if self._one_start and self.depth == 1 else BLOCK
        width = len(what.states) * len(what.times)
        return Quantity(measure, width, cost, "itself" if self.costly else None, additive=True)

    def _probes(self) -> list[Process]:
        """The rows and the draws at which each parameter is most extreme, and some other draws."""

        def extremes(arrays: list[np.ndarray], axis: int) -> list[int]:
            means = [a.mean(axis=axis) for a in arrays if np.isfinite(a).all()]
            return [int(find(values)) for values in means for find in (np.argmin, np.argmax)]

        spaced = np.linspace(0, self.fit.size - 1, _PROBED_DRAWS).astype(int)
        rows = np.unique(np.linspace(0, len(self.first) - 1, _PROBED_ROWS).astype(int))
        starts = self._start[self.first[rows], None]
        rows = np.unique(rows[extremes([*self.parameters(rows, spaced), starts], 1)])
        draws = np.union1d(spaced, extremes(self.parameters(rows, slice(None)), 0))
        together = self._one_start and self.depth == 1
        blocks = [rows] if together else np.split(rows, len(rows))
        return [self.mixture(self.parameters(block, draws), block) for block in blocks]

    def _resolve(self, what: Measure) -> None:
        probes = self._probes()
        unit = np.maximum(what.times, 1e-300)[:, None] if what.kind == "time" else 1

        def values(resolution: Resolution) -> np.ndarray:
            found = [replace(each, resolution=resolution).measure(what) for each in probes]
            return np.concatenate(found) / unit

        def distance(a: np.ndarray, b: np.ndarray) -> float:
            return float((np.abs(a - b) / np.maximum(np.abs(b), 1)).max())

        for density in _DENSITIES:
            error = distance(*(values(Resolution(density, split, 2)) for split in (1, 2)))
            if error < _TOLERANCE:
                break
        nodes, left = _NODES[0], 0.0
        if count := probes[0].frailties:
            found, left = values(Resolution(nodes=nodes)), np.inf
            for more in _NODES[1:]:
                if more**count > 100 * _MOST_NODES or gauss_rule(more, count)[1].size > _MOST_NODES:
                    break
                before, found = found, values(Resolution(nodes=more))
                if (left := distance(before, found)) < _FRAILTY_TOLERANCE:
                    break
                nodes = more
            if np.isinf(left):
                raise ValueError(
                    f"An average over the groups of {count} transitions takes too long. Pass "
                    'frailty="new" to draw new groups, or "known".'
                )
        if not max(error, left) < _NOTICEABLE:
            warn(
                f"In the most extreme draws, this prediction may be off by {max(error, left):.2g}. "
                "Predict less far ahead, or narrow the priors.",
                ReliabilityWarning,
            )
        self._resolution = Resolution(density, 1, nodes)
