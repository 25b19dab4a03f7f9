"""The recipe of a meta-analysis: its checks, priors and binomial likelihood."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ltsurv.workflow import limits
from ltsurv.workflow.errors import DataWarning, check_choice, listing, warn
from ltsurv.workflow.evaluation import at_draws
from ltsurv.workflow.inputs import Design, Table, defaults, shared
from ltsurv.workflow.modelling import (
    POOLINGS,
    Effect,
    Factor,
    ModelBuilder,
    Pooled,
    group_effects,
    slopes_of,
)

from ..outcomes import Arrays, Outcome, OutcomeRecipe, Tensors, binomial

ARMS = ("treated", "control")
# The multiple of the effect in each arm's log odds.
_CODINGS = {"symmetric": (0.5, -0.5), "control": (1.0, 0.0)}
_OVERALL = "overall_log_odds"


def empirical_logit(events: Any, patients: Any) -> tuple[Any, Any]:
    """The log odds and their precision, with a half added to each cell. No likelihood uses them."""
    yes, no = events + 0.5, patients - events + 0.5
    return np.log(yes / no), yes * no / (yes + no)


def midway(overall: Any, effect: Any, treated: Any) -> Any:
    """The mean of two arms' log odds, given those of both together and the share ``treated``.

    A trial's total events tell of its overall odds and of nothing else, so a prior on those leaves
    the effect alone, however rare the events or unequal the arms.
    """
    effect = pt.clip(effect, -1000, 1000)  # A heavy-tailed prior reaches where sinh overflows.
    control = (1 - treated) * pt.sinh((overall + effect) / 2)
    arms = treated * pt.sinh((overall - effect) / 2) + control
    return overall / 2 + pt.arcsinh(arms)


class MetaAnalysis(OutcomeRecipe):
    """The recipe of `meta_analysis`.

    Attributes
    ----------
    pooling : str
        That of the effects, which is "complete" under ``pooling="common"`` too.
    """

    factory = "meta_analysis"

    def __init__(self, data: Any, options: Mapping[str, Any]) -> None:
        super().__init__(data, options)
        pooling = options["pooling"]
        check_choice("pooling", pooling, (*POOLINGS, "common"))
        self.pooling = "complete" if pooling == "common" else pooling
        self.one_baseline = pooling == "complete"
        check_choice("coding", options["coding"], _CODINGS)
        self.shares = dict(zip(ARMS, _CODINGS[options["coding"]], strict=True))
        self.events, self.patients = {}, {}
        for arm in ARMS:
            self.events[arm], self.patients[arm] = self._arm(arm)
        self.studies = Factor("study", options["study"], self._studies(options["study"]))
        self.factors.append(self.studies)
        self.design = Design(options["moderators"], self.table).require_intercept()
        self.designs = {"X": self.design}
        if self.design.names and self.pooling == "none":
            raise ValueError(
                'Under pooling="none" each trial has its own effect, which leaves moderators '
                'nothing to explain. Use pooling="partial", or drop moderators=.'
            )
        # A new trial's effect depends on its moderators, so only the remainder is exchangeable.
        moderated = self.pooling == "partial" and self.design.names
        self.exchangeable = "adjusted_effect" if moderated else "effect"

    def vet(self) -> None:
        super().vet()
        if self.options["treated"][0] == self.options["control"][0]:
            raise ValueError("treated= and control= name one column of events. Give each its own.")
        if self.one_baseline and not self.design.names:
            self._warn_if_confounded()

    def _warn_if_confounded(self) -> None:
        """Compare the summed table's odds ratio with Mantel and Haenszel's, made within trials."""
        a, c = (self.events[arm].astype(float) for arm in ARMS)
        b, d = (self.patients[arm] - self.events[arm] for arm in ARMS)
        size, cells = a + b + c + d, np.sum([a, b, c, d], axis=1)
        above, below = (a * d / size).sum(), (b * c / size).sum()
        if not (above and below):
            return
        crude, within = cells[0] * cells[3] / (cells[1] * cells[2]), above / below
        if np.log(crude / within) ** 2 > (1 / cells).sum():
            warn(
                f'pooling="complete" adds the trials up, which gives an odds ratio of {crude:.3g}, '
                f"but within trials it is {within:.3g}. Their baseline risks differ: use "
                'pooling="common" for one effect with a baseline for each trial.',
                DataWarning,
            )

    def _arm(self, arm: str) -> tuple[np.ndarray, np.ndarray]:
        columns = self.options[arm]
        if not isinstance(columns, tuple | list) or len(columns) != 2:
            raise ValueError(f"{arm}= takes two column names, (events, patients), not {columns!r}.")
        events, patients = self.table.counts(columns[0]), self._patients(self.table, arm)
        self.table.refuse(
            columns[0],
            events > patients,
            f'has more events than "{columns[1]}" has patients',
            f"Correct those rows, and check that {arm}= is (events, patients).",
        )
        return events, patients

    def _patients(self, table: Table, arm: str) -> np.ndarray:
        column = self.options[arm][1]
        patients = table.counts(column)
        table.refuse(column, patients == 0, "is zero", "A trial needs patients in both arms.")
        return patients

    def _studies(self, column: Any) -> pd.Categorical:
        if column is None:
            limits.GROUPS.check(len(self.table), "The table has", "Is each row a trial?")
            index = self.table.index
            usable = index.is_unique and index.inferred_type in ("integer", "string")
            labels = index.tolist() if usable and not index.hasnans else range(len(index))
            return pd.Categorical.from_codes(np.arange(len(index)), pd.Index(labels))
        studies = self.table.groups(column)
        self.table.refuse(
            column,
            pd.Index(studies.codes).duplicated(),
            "repeats a trial",
            "Give one row to each trial, with a label of its own. Merge arms that share a control.",
        )
        return studies

    def own_effects(self) -> tuple[np.ndarray, np.ndarray]:
        """Each trial's empirical log odds ratio, and its variance."""
        by_arm = [empirical_logit(self.events[arm], self.patients[arm]) for arm in ARMS]
        logit, precision = np.stack(by_arm, axis=1)
        return logit[0] - logit[1], (1 / precision).sum(axis=0)

    def inputs(self, table: Table) -> dict[str, np.ndarray]:
        arrays = {f"{arm}_patients": self._patients(table, arm) for arm in ARMS}
        return arrays | self.covariates(self.design, table)

    def outcomes(self, p: Tensors, rows: Tensors) -> list[Outcome]:
        level, effect = p[_OVERALL if _OVERALL in p else "baseline"], p[self.exchangeable]
        level, effect = (v[rows["study"]] if v.ndim else v for v in (level, effect))
        if self.design.names:
            effect = effect + rows["X"] @ p["beta"]
        treated, control = (rows[f"{arm}_patients"] for arm in ARMS)
        if _OVERALL in p:
            level = self._baseline(level, effect, treated / (treated + control))
        return [
            binomial(arm, rows[f"{arm}_patients"], level + share * effect)
            for arm, share in self.shares.items()
        ]

    def _baseline(self, overall: Any, effect: Any, treated: Any) -> TensorVariable:
        return midway(overall, effect, treated) - (self.shares["treated"] - 0.5) * effect

    def reported(self, effects: Arrays, draws: Arrays) -> dict[str, np.ndarray]:
        """A new trial's baseline is that of equal arms."""
        if _OVERALL not in effects:
            return dict(effects)
        given = {**draws, **effects}
        (baseline,) = at_draws(
            lambda p, _: [self._baseline(p[_OVERALL], p[self.exchangeable], 0.5)], given, {}
        )
        return {"baseline": baseline} | {k: v for k, v in effects.items() if k != _OVERALL}

    def declare(self, builder: ModelBuilder) -> None:
        summed = [empirical_logit(self.events[arm].sum(), self.patients[arm].sum()) for arm in ARMS]
        logit, precision = np.transpose(summed)
        information = 1 / (1 / precision).sum()
        events, patients = (sum(by.values()) for by in (self.events, self.patients))
        level, certainty = empirical_logit(np.sum(events), np.sum(patients))
        beta = slopes_of(builder, "beta", self.design, information=information)

        def mean_effect(name: str) -> TensorVariable:
            prior = defaults.at_centre(defaults.real(), self.design, self.design.labelled("beta"))
            return builder.parameter(name, prior, logit[0] - logit[1], step=information**-0.5)

        if self.one_baseline:
            builder.parameter("baseline", defaults.real(level), level, step=certainty**-0.5)
            mean_effect("effect")
            self.observe(builder, builder.model.named_vars)
            return
        name = "baseline" if builder.override("baseline") else _OVERALL
        order = np.argsort(self.studies.codes)
        rough = empirical_logit(events, patients)[0][order]
        effects = [Effect(name, defaults.unrelated(level, defaults.WIDE, rough), start=rough)]
        if self.pooling == "complete":
            mean_effect("effect")
        elif self.pooling == "none":
            unrelated = defaults.unrelated(0, defaults.WIDE, self.own_effects()[0])
            effects.append(Effect("effect", unrelated))
        else:
            mean = mean_effect("effect_mean")
            mixed = (events > 0) & (events < patients)
            informative = np.count_nonzero(mixed) - len(self.design.names)
            sd = builder.parameter(
                "effect_sd", defaults.spread(0.5, informative), 0.5, support="positive"
            )
            effects.append(Effect(self.exchangeable, Pooled(mean, sd)))
        group_effects(builder, self.studies, effects)

        p = builder.model.named_vars
        moderated = 0 if beta is None else shared(self.design.matrix[order]) @ beta
        effect = p[self.exchangeable] + moderated
        if self.exchangeable != "effect":
            pm.Deterministic("effect", effect, dims="study")
        if name == _OVERALL:
            treated = shared((self.patients["treated"] / patients)[order])
            pm.Deterministic("baseline", self._baseline(p[name], effect, treated), dims="study")
        self.observe(builder, p)

    def outcome(self) -> dict[str, np.ndarray]:
        return self.events

    def outcome_label(self, name: str) -> str:
        return f"Events in the {name} arm"

    def describe(self) -> dict[str, str]:
        arms = (f"{self.events[arm].sum():,}/{self.patients[arm].sum():,} {arm}" for arm in ARMS)
        moderators = {"Moderators": self.design.formula} if self.design.names else {}
        return {
            "Model": f"binomial meta-analysis, pooling {self.options['pooling']}",
            "Data": f"{len(self.table):,} trials; events in {' and '.join(arms)} patients",
        } | moderators

    def reading(self) -> str:
        level = "effect_mean" if self.pooling == "partial" else "effect"
        at = f", and {level} holds where the moderators are zero" if self.design.names else ""
        return f"Effects are log odds ratios, treated against control{at}"

    def review(self, draws: Arrays) -> list[str]:
        notes = []
        spared = {arm: self.patients[arm] - self.events[arm] for arm in ARMS}
        for what, cells in (("has the event", self.events), ("is free of the event", spared)):
            empty = [arm for arm in ARMS if not cells[arm].any()]
            if empty:
                notes.append(
                    f"No {' or '.join(empty)} patient {what}, so the size of the effect rests on "
                    "the prior."
                )
                continue
            places = {self.design.without(cells[arm]): 0 for arm in ARMS}
            if where := "; ".join(filter(None, places)):
                notes.append(
                    f"In one arm, no patient {what} {where}, so the coefficients that compare "
                    "those trials rest on the prior."
                )
            lacking = np.minimum(*cells.values()) == 0
            if self.pooling == "none" and lacking.any():
                notes.append(
                    f"In an arm of trials {listing(self.studies.labels[lacking].tolist())}, no "
                    f'patient {what}, so their effects rest on the prior. Use pooling="partial".'
                )
        if self.pooling == "partial" and len(self.table) - len(self.design.names) < 3:
            notes.append("With so few trials, effect_sd rests on the prior.")
        return notes
