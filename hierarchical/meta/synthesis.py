"""What pairwise and network meta-analyses share: their priors, and the likelihood of a study."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ltsurv.workflow.inputs import Design, Prior, defaults, shared
from ltsurv.workflow.modelling import Effect, Factor, ModelBuilder, Pooled, Quadratic

from ..outcomes import Outcome, OutcomeRecipe, Tensors
from .arms import Counts
from .measures import Measure

SPREAD = 0.5
"""The scale of the default prior of an SD between studies, in the measure's unit."""
CONFIDENCE = 0.95
"""The level of a table's confidence limits, unless another is given."""


def estimated(name: str, effect: Any, error: TensorVariable) -> Outcome:
    """An estimate whose standard error is known."""
    return Outcome(name, pm.Normal.dist(effect, error), effect + pt.zeros_like(error))


class Synthesis(OutcomeRecipe):
    """A recipe whose subjects are studies, which give either estimates or arms with events.

    Attributes
    ----------
    pooling : str
        That of the effects, which is "complete" under ``pooling="common"`` too.
    unit : float
        The size of a large effect, which scales the default priors.
    counts : Counts or None
        The arms, if the likelihood is that of their events.
    arm_names : list of str
        The names of those arms' outcomes.
    """

    measure: Measure
    pooling: str
    unit: float
    studies: Factor
    design: Design
    counts: Counts | None = None
    arm_names: list[str]

    @property
    def family(self) -> str:
        """The distribution of the data."""
        return "normal" if not self.counts else "binomial" if self.counts.binary else "Poisson"

    @property
    def informative(self) -> np.ndarray:
        """The studies that say something of the effect."""
        return self.counts.informative if self.counts else np.ones(len(self.subjects), bool)

    def vet(self) -> None:
        super().vet()
        if (
            self.options.get("confidence", CONFIDENCE) != CONFIDENCE
            and not self.options["interval"]
        ):
            raise ValueError(
                "confidence= is the level of the limits in interval=, and there are none. For the "
                "level of the results, pass prob= to the function that reports them."
            )

    def points(self) -> np.ndarray:
        """Whether each study has each of the `outcome`, as (study, outcome)."""
        return np.ones((len(self.subjects), len(self.outcome())), bool)

    @abstractmethod
    def typical_variance(self) -> float:
        """The sampling variance of a typical study, or NaN if no study is to spare."""

    @staticmethod
    def variance_about(matrix: np.ndarray, precision: np.ndarray) -> float:
        """Higgins and Thompson's typical variance, of estimates whose means follow a design."""
        weighted = matrix * np.sqrt(precision)[:, None]
        weighted /= np.linalg.norm(weighted, axis=0).clip(1e-300)
        basis, sizes, _ = np.linalg.svd(weighted, full_matrices=False)
        basis = basis[:, sizes > 1e-10 * sizes[0]]
        spare = len(precision) - basis.shape[1]
        return spare / (precision @ (1 - (basis**2).sum(axis=1))) if spare else np.nan

    def by_study(self, values: np.ndarray) -> np.ndarray:
        """The subjects' values, in the order of the model's dimension ``study``."""
        return values[np.argsort(self.studies.codes)]

    def spread(self, builder: ModelBuilder, name: str, count: int) -> TensorVariable:
        """Declare an SD, of which ``count`` studies or clusters tell."""
        scale = SPREAD * self.unit
        return builder.parameter(name, defaults.spread(scale, count), scale, support="positive")

    def evidence(
        self, builder: ModelBuilder, estimate: np.ndarray, precision: np.ndarray, rest: Any = 0.0
    ) -> Quadratic:
        """What the studies in force say of an effect, given the ``rest`` of their expectation."""
        weight = shared(self.by_study(precision * builder.weights))
        return Quadratic(weight, weight * (shared(self.by_study(estimate)) - rest))

    def level(self, builder: ModelBuilder, shifts: Sequence[Any] | None = None) -> Effect:
        """Each study's level. Given the arms' ``shifts``, it is not measured."""
        assert self.counts is not None
        name = "baseline" if builder.override("baseline") else self.counts.overall
        rough, variance = (values[:, 0] for values in self.counts.summed(1).levels())
        centre = self.counts.summed((0, 1)).levels()[0].item()
        prior: Prior | Pooled = defaults.unrelated(centre, defaults.WIDE, rough)
        if name == "weighted_log_odds" and self.pooling != "none":
            # No total is free of a difference. With few events, a prior much wider than the true
            # spread of the levels biases it, by more standard errors the more trials there are.
            mean = builder.parameter("level_mean", defaults.real(centre), centre)
            spread = defaults.spread(1.0, len(rough))
            prior = Pooled(mean, builder.parameter("level_sd", spread, 1.0, support="positive"))
        effect = Effect(name, prior, start=self.by_study(rough))
        if shifts is None:
            return effect
        if name == self.counts.overall or self.measure.name == "risk_difference":
            return effect._replace(known=self.evidence(builder, rough, 1 / variance))
        levels, variances = self.counts.levels()
        precisions = (self.counts.sizes > 0) / variances
        arms = zip(levels.T, precisions.T, shifts, strict=True)
        parts = zip(*(self.evidence(builder, *arm) for arm in arms), strict=True)
        return effect._replace(known=Quadratic(*(pt.add(*terms) for terms in parts)))

    def baseline(self, level: Any, shifts: Sequence[Any], sizes: Sequence[Any]) -> Any:
        """The baseline that goes with the level of all of a study's arms together."""
        assert self.counts is not None
        return self.counts.baseline(level, shifts, sizes)

    def overall_in(self, variables: Any) -> str | None:
        """The name of the studies' overall level, if the baseline follows from that."""
        name = self.counts and self.counts.overall
        return name if name and name in variables else None

    def report_baseline(self, builder: ModelBuilder, shifts: Sequence[Any]) -> None:
        """Add ``baseline`` to a model that samples the overall level."""
        if self.counts and (name := self.overall_in(builder.model.named_vars)):
            sizes = list(map(shared, self.by_study(self.counts.sizes).T))
            baseline = self.baseline(builder.model[name], shifts, sizes)
            pm.Deterministic("baseline", baseline, dims="study")

    def arm_outcomes(self, p: Tensors, rows: Tensors, shifts: Sequence[Any]) -> list[Outcome]:
        """The distribution of each arm's events."""
        assert self.counts is not None
        sizes, overall = [rows[f"{name}_size"] for name in self.arm_names], self.overall_in(p)
        level = p[overall or "baseline"]
        level = level[rows["study"]] if level.ndim else level
        level = self.baseline(level, shifts, sizes) if overall else level
        arms = zip(self.arm_names, sizes, shifts, strict=True)
        return [self.counts.outcome(name, size, level, shift) for name, size, shift in arms]
