"""Families of arrays, made from a fitted one: along a path, averaged over groups, with a cure."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np

from ..families import Family
from ..recipe import SurvivalRecipe
from .averages import Averaged
from .mixture import Composed, evaluate
from .waning import Waned, Waning


@dataclass(frozen=True)
class Along:
    """A family whose covariates change.

    Its parameters are the first ``eta``, and then for each piece of the path its start, what it
    adds to that ``eta``, and its shapes.
    """

    family: Family
    knots: np.ndarray
    inverse: ClassVar[None] = None

    def __call__(self, names: Sequence[str], *arrays: np.ndarray) -> list[np.ndarray]:
        t, eta, *rest = arrays
        each = 2 + len(self.family.shapes)
        pieces = [rest[i : i + each] for i in range(0, len(rest), each)]
        ends = [*(piece[0] for piece in pieces[1:]), np.inf]
        begun = [(p, end) for p, end in zip(pieces, ends, strict=True) if (t > p[0]).any()]
        follow = self._ageing if self.family.accumulates else self._switching
        with np.errstate(all="ignore"):
            log_sf, log_hazard = follow(t, eta, begun or [(pieces[0], ends[0])], len(names) > 1)
            found = {"log_sf": log_sf, "log_hazard": log_hazard, "log_pdf": log_sf + log_hazard}
        shape = np.broadcast_shapes(*(array.shape for array in arrays))
        return [np.broadcast_to(found[name], shape) for name in names]

    def _ageing(self, t: np.ndarray, eta: np.ndarray, pieces: list, hazard: bool) -> tuple:
        """Each piece sets the pace at which one grows older."""
        age = now = np.zeros(())
        for (start, change, *_), end in pieces:
            age = age + np.maximum(np.minimum(t, end) - start, 0) * np.exp(-change)
            now = np.where(t > start, change, now) if hazard else now
        names, shapes = ("log_sf", "log_hazard")[: 1 + hazard], pieces[0][0][2:]
        log_sf, *rate = evaluate(self.family, names, age, eta, *shapes)
        return log_sf, rate[0] - now if hazard else 0.0

    def _switching(self, t: np.ndarray, eta: np.ndarray, pieces: list, hazard: bool) -> tuple:
        """Each piece has the hazard of one who has always had its covariates."""
        log_sf = log_hazard = np.zeros(())
        for (start, change, *shapes), end in pieces:
            own, names = (eta + change, *shapes), ("log_sf", "log_hazard")[: 1 + hazard]
            lasted, *rate = evaluate(self.family, names, np.minimum(t, end), *own)
            if start.any():
                lasted = np.fmax(lasted - evaluate(self.family, names[:1], start, *own)[0], -np.inf)
            log_sf = log_sf + np.where(t > start, lasted, 0)
            log_hazard = np.where(t > start, rate[0], log_hazard) if hazard else log_hazard
        return log_sf, log_hazard


@dataclass(frozen=True)
class Cured:
    """A family whose last parameter is the logit of a share that never has the event."""

    uncured: Family | Composed
    knots: np.ndarray
    inverse: ClassVar[None] = None

    def __call__(self, names: Sequence[str], *arrays: np.ndarray) -> list[np.ndarray]:
        *own, logit = arrays
        log_sf, *log_hazard = evaluate(self.uncured, names, *own)
        with np.errstate(all="ignore"):
            early = np.log1p(np.expm1(log_sf) / (1 + np.exp(logit)))
            later = np.logaddexp(log_sf, logit) - np.logaddexp(0, logit)
            mixed = np.where(log_sf > -1, early, later)
            return [mixed, *(rate - np.logaddexp(0, logit - log_sf) for rate in log_hazard)]


def family_of(
    recipe: SurvivalRecipe, *, along: bool, averaged: bool, waning: Waning | None
) -> Family | Composed:
    """A regression's family. If it is averaged, the groups' SD follows the first ``eta``."""
    knots, cure = recipe.family.knots, recipe.family is not recipe.uncured
    # An average is more accurate before the cure, but each group's effect wanes after it.
    late_cure = cure and averaged and waning is None
    family: Family | Composed = recipe.uncured if late_cure else recipe.family
    if along:
        family = Along(recipe.uncured, knots)
        family = Cured(family, knots) if cure and not late_cure else family
    if waning is not None:
        knots = np.union1d(knots, [time for time in (waning.start, waning.end) if time])
        family = Waned(family, waning, knots)
    if averaged:
        family = Averaged(partial(evaluate, family), knots)
    return Cured(family, knots) if late_cure else family


def by_piece(
    eta: np.ndarray, others: list[np.ndarray], shapes: int, places: Any, starts: np.ndarray
) -> list[np.ndarray]:
    """Parameters (draw, table's row) in the order that a family takes along a path."""

    def at(values: np.ndarray, piece: int) -> np.ndarray:
        return values if values.shape[1] == 1 else values[:, places[piece]]

    found = [first := eta[:, places[0]]]
    for piece, start in enumerate(starts):
        own = (at(shape, piece) for shape in others[:shapes])
        found += [start[None], eta[:, places[piece]] - first, *own]
    return found + [at(cure, 0) for cure in others[shapes:]]
