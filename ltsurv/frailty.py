"""A Normal effect on the linear predictor for each group."""

from typing import Any, NamedTuple

import numpy as np

from .workflow import defaults
from .workflow.density import Density
from .workflow.likelihood import Likelihood
from .workflow.mode import maximise
from .workflow.pooling import Sketch, normal_effects
from .workflow.priors import shared
from .workflow.statement import Statement
from .workflow.target import Target


class GroupCurves(NamedTuple):
    """Each group's log-likelihood, as a parabola in its linear predictor at its mean covariates."""

    precision: np.ndarray
    score: np.ndarray
    covariates: np.ndarray

    @classmethod
    def flat(cls, groups: int, columns: int) -> "GroupCurves":
        """The sketch that knows nothing, under which the effects are non-centred."""
        return cls(np.zeros(groups), np.zeros(groups), np.zeros((groups, columns)))


def declare_frailty(statement: Statement, curves: GroupCurves, informative: int) -> Any:
    """Declare ``frailty_sd`` and the effects, given the number of groups that have events."""
    sd = statement.parameter("frailty_sd", defaults.spread(1, informative), 0.5, support="positive")
    precision = shared(curves.precision)
    score = shared(curves.score) - precision * (shared(curves.covariates) @ statement.model["beta"])
    return normal_effects(
        statement, ["frailty"], [0.0], {(0, 0): sd}, Sketch([[precision]], [score])
    )[0]


def sketch_groups(plain: Density, x: np.ndarray, failed: np.ndarray) -> GroupCurves:
    """Measure each group's parabola, with the other parameters at their mode without frailty."""
    assert plain.statement is not None
    groups, weights = plain.statement.recipe.groups, plain.statement.weights
    assert groups is not None
    codes, count = groups.codes.astype(np.int64), len(groups.categories)
    target = Target(plain)
    at = target.draws((target.mode or [target.start])[0][None], None)
    total = Likelihood.of(plain, at).by_group(codes, count)

    def height(points: np.ndarray) -> np.ndarray:
        draws = {k: np.broadcast_to(v, (len(points), *v.shape[1:])) for k, v in at.items()}
        # A standard normal prior gives a peak even to a group with no events.
        return total(draws | {"frailty": points[..., 0]}) - points[..., 0] ** 2 / 2

    peak = maximise(height, np.zeros((count, 1)), np.array([[0.3]]), tolerance=0.01, steps=15)
    sound = peak.remaining < 1
    precision = np.where(sound, np.maximum(peak.root[:, 0, 0] ** -2 - 1, 0), 0)
    effect = np.where(sound, peak.point[:, 0], 0)
    share = weights * (failed + 0.1)
    sums = np.column_stack([np.bincount(codes, share * column, count) for column in x.T])
    covariates = sums / np.maximum(np.bincount(codes, share, count), 1e-300)[:, None]
    score = effect + precision * (effect + covariates @ at["beta"][0])
    return GroupCurves(precision, score, covariates)
