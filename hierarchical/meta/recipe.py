"""The recipe of a pairwise meta-analysis."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ltsurv.workflow.errors import DataError, check_choice
from ltsurv.workflow.evaluation import at_draws
from ltsurv.workflow.inputs import Design, Table, defaults, shared
from ltsurv.workflow.modelling import (
    POOLINGS,
    Effect,
    ModelBuilder,
    Pooled,
    Quadratic,
    group_effects,
    slopes_of,
)

from ..outcomes import Arrays, Outcome, Tensors, binomial
from .arms import Counts
from .synthesis import Synthesis, estimated
from .trials import Trials, empty_cells, read_studies, warn_if_confounded

# The multiple of the effect in each arm's log odds.
_CODINGS = {"symmetric": (0.5, -0.5), "control": (1.0, 0.0)}


class MetaAnalysis(Synthesis):
    """The recipe of `meta_analysis`."""

    factory = "meta_analysis"

    def __init__(self, data: Any, options: Mapping[str, Any]) -> None:
        super().__init__(data, options)
        pooling, cluster = options["pooling"], options.get("cluster")
        check_choice("pooling", pooling, (*POOLINGS, "common"))
        check_choice("coding", options["coding"], _CODINGS)
        self.pooling = "complete" if pooling == "common" else pooling
        self.trials = Trials(self.table, self.options)
        self.measure, self.arm_names = self.trials.measure, self.trials.arm_names
        self.counts = self.trials.source if isinstance(self.trials.source, Counts) else None
        self.unit = self.measure.unit_for(*self.trials.own())
        self.has_baseline = self.counts is not None and len(self.arm_names) == 2
        self.one_baseline = self.has_baseline and pooling == "complete"
        self.studies = read_studies(self.table, options["study"], cluster)
        self.factors.append(self.studies)
        self.clusters = None if cluster is None else self.add_factor(cluster, "cluster")
        self.design = Design(options["moderators"], self.table).require_intercept()
        self.designs = {"X": self.design}
        self._refuse_clashes()
        # A new trial's effect depends on its moderators, so only the remainder is exchangeable.
        adjusted = self.pooling == "partial" and (self.design.names or self.clusters)
        self.exchangeable = "adjusted_effect" if adjusted else "effect"

    def _refuse_clashes(self) -> None:
        if self.design.names and self.pooling == "none":
            raise ValueError(
                'Under pooling="none" each trial has its own effect, which leaves moderators '
                'nothing to explain. Use pooling="partial", or drop moderators=.'
            )
        if self.clusters and self.pooling != "partial":
            raise ValueError('cluster= needs pooling="partial", under which effects differ.')
        linear = self.has_baseline and self.measure.name in ("odds_ratio", "rate_ratio")
        if self.options["coding"] == "control" and not linear:
            raise ValueError('coding="control" needs arms with an odds ratio or a rate ratio.')

    def vet(self) -> None:
        super().vet()
        self.trials.vet()
        if self.counts and self.one_baseline and not self.design.names:
            warn_if_confounded(self.counts)
        if self.clusters and len(self.clusters) in (1, len(self.table)):
            how = "one cluster" if len(self.clusters) == 1 else "a cluster for each row"
            raise DataError(
                f'Column "{self.clusters.column}" makes {how}, so cluster_sd cannot be estimated. '
                "Leave cluster= out, or name a column that several rows share."
            )

    def typical_variance(self) -> float:
        variances, centred = self.trials.own(always=True)[1], self.design.matrix - self.design.mean
        return self.variance_about(np.insert(centred, 0, 1, axis=1), 1 / variances)

    def inputs(self, table: Table) -> dict[str, np.ndarray]:
        return self.trials.inputs(table) | self.covariates(self.design, table)

    def outcomes(self, p: Tensors, rows: Tensors) -> list[Outcome]:
        effect = p[self.exchangeable]
        effect = effect[rows["study"]] if effect.ndim else effect
        if self.clusters:
            effect = effect + p["cluster_effect"][rows["cluster"]]
        if self.design.names:
            effect = effect + rows["X"] @ p["beta"]
        if self.has_baseline:
            return self.arm_outcomes(p, rows, self._shifts(effect))
        if self.counts:
            return [binomial("events", rows["events_size"], effect)]
        return [estimated("estimate", effect, rows["estimate_error"])]

    def _shifts(self, effect: Any) -> list[Any]:
        return [share * effect for share in _CODINGS[self.options["coding"]]]

    def baseline(self, level: Any, shifts: Sequence[Any], sizes: Sequence[Any]) -> Any:
        if self.options["coding"] == "symmetric":
            return super().baseline(level, shifts, sizes)
        half = shifts[0] / 2
        return super().baseline(level, [half, -half], sizes) - half

    def reported(self, effects: Arrays, draws: Arrays) -> dict[str, np.ndarray]:
        """A new trial's baseline is that of equal arms."""
        if not (overall := self.overall_in(effects)):
            return dict(effects)

        def baseline(p: Tensors, _: Tensors) -> list[Any]:
            effect = p[self.exchangeable] + p.get("cluster_effect", 0)
            return [self.baseline(p[overall], self._shifts(effect), [1, 1])]

        (found,) = at_draws(baseline, {**draws, **effects}, {})
        return {"baseline": found} | {k: v for k, v in effects.items() if k != overall}

    def _rough(self) -> tuple[float, float]:
        """A start for the mean effect, and its precision if all the studies shared it."""
        if self.counts:
            levels, variances = self.counts.summed(0).own(always=True)
            return levels[0, 0] - levels[0, 1:].sum(), 1 / variances.sum()
        estimates, variances = self.trials.own()
        return np.average(estimates, weights=1 / variances), (1 / variances).sum()

    def declare(self, builder: ModelBuilder) -> None:
        start, information = self._rough()
        if self.pooling == "partial" and self.measure.name != "odds_ratio":
            information = 1 / (1 / information + self.trials.own()[0].var() / len(self.table))
        beta = slopes_of(builder, "beta", self.design, information=information, unit=self.unit)
        moderated = 0.0 if beta is None else shared(self.by_study(self.design.matrix)) @ beta
        if self.counts and self.one_baseline:
            level, variance = (value.item() for value in self.counts.summed((0, 1)).levels())
            builder.parameter("baseline", defaults.real(level), level, step=variance**0.5)
        if self.pooling != "none":
            name = "effect_mean" if self.pooling == "partial" else "effect"
            prior = defaults.real(0, defaults.WIDE * self.unit)
            prior = defaults.at_centre(prior, self.design, self.design.labelled("beta"))
            builder.parameter(name, prior, start, step=information**-0.5)
        effect = self._declare_studies(builder, moderated)
        if self.exchangeable != "effect":
            pm.Deterministic("effect", effect, dims="study")
        self.report_baseline(builder, self._shifts(effect))
        self.observe(builder, builder.model.named_vars)

    def _population(self, builder: ModelBuilder) -> list[Effect]:
        """The studies' effects, unless they share one."""
        if self.pooling == "complete":
            return []
        if self.pooling == "none":
            estimates = self.trials.own(always=True)[0]
            return [Effect("effect", defaults.unrelated(0, defaults.WIDE * self.unit, estimates))]
        count = int(self.informative.sum())
        count -= max(len(self.design.names), len(self.clusters or ()) - 1)
        sd = self.spread(builder, "effect_sd", count)
        return [Effect(self.exchangeable, Pooled(builder.model["effect_mean"], sd))]

    def _declare_studies(self, builder: ModelBuilder, rest: Any) -> TensorVariable:
        """Declare what each study has to itself, and return its whole effect."""
        effects, p = self._population(builder), builder.model.named_vars
        levelled = self.has_baseline and not self.one_baseline
        if not effects or (self.counts and not self.clusters):
            if effects := [self.level(builder), *effects] if levelled else effects:
                group_effects(builder, self.studies, effects)
            return p[self.exchangeable] + rest

        estimates, variances = self.trials.own(always=True)
        precisions = self.informative / variances
        if self.clusters:
            own = self.evidence(builder, estimates, precisions, rest + p["effect_mean"])
            rest = rest + self._declare_clusters(builder, own)
        known = self.evidence(builder, estimates, precisions, rest)
        group_effects(builder, self.studies, [effects[0]._replace(known=known)])
        effect, builder.exact = p[self.exchangeable] + rest, not self.counts
        if levelled:
            group_effects(builder, self.studies, [self.level(builder, self._shifts(effect))])
        return effect

    def _declare_clusters(self, builder: ModelBuilder, own: Quadratic) -> TensorVariable:
        """Declare the clusters' effects, with those of their rows integrated out of ``own``."""
        assert self.clusters is not None
        sd = self.spread(builder, "cluster_sd", len(self.clusters))
        codes = pytensor.shared(self.by_study(self.clusters.codes))
        trust = 1 / (1 + own.precision * builder.model["effect_sd"] ** 2)
        nothing = shared(np.zeros(len(self.clusters)))
        known = Quadratic(*(pt.inc_subtensor(nothing[codes], trust * part) for part in own))
        effect = Effect("cluster_effect", Pooled(0.0, sd), known=known)
        group_effects(builder, self.clusters, [effect])
        return builder.model["cluster_effect"][codes]

    def outcome(self) -> dict[str, np.ndarray]:
        if self.counts:
            return dict(zip(self.arm_names, self.counts.events.T, strict=True))
        return {"estimate": self.trials.own()[0]}

    @property
    def outcome_columns(self) -> list[Any]:
        return [] if self.has_baseline else self.trials.columns

    def outcome_label(self, name: str) -> str:
        return f"Events in the {name} arm" if self.has_baseline else name.capitalize()

    def describe(self) -> dict[str, str]:
        lines = {
            "Model": f"{self.family} meta-analysis, pooling {self.options['pooling']}",
            "Data": self.trials.describe(),
        }
        if self.clusters:
            lines["Clusters"] = f'{len(self.clusters):,}, by "{self.clusters.column}"'
        return lines | ({"Moderators": self.design.formula} if self.design.names else {})

    def reading(self) -> str:
        level = "effect_mean" if self.pooling == "partial" else "effect"
        at = f", and {level} holds where the moderators are zero" if self.design.names else ""
        sides = ", treated against control" if len(self.arm_names) == 2 else ""
        return f"{self.measure.reading}{sides}{at}"

    def review(self, draws: Arrays) -> list[str]:
        unrelated = self.studies.labels if self.pooling == "none" else None
        notes = empty_cells(self.counts, self.design, unrelated) if self.counts else []
        if self.pooling == "partial" and len(self.table) - len(self.design.names) < 3:
            notes.append("With so few trials, effect_sd rests on the prior.")
        if self.clusters and len(self.clusters) < 3:
            notes.append("With so few clusters, cluster_sd rests on the prior.")
        return notes
