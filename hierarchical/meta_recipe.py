"""The recipe of a meta-analysis: its checks, priors and binomial likelihood."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from pytensor.tensor import TensorVariable

from ltsurv.workflow import limits
from ltsurv.workflow.coefficients import slopes_of
from ltsurv.workflow.design import Design
from ltsurv.workflow.errors import DataWarning, check_choice, listing, refuse_if_new, warn
from ltsurv.workflow.fits import Fit
from ltsurv.workflow.pooling import (
    POOLINGS,
    Sketch,
    normal_effects,
    separate_effects,
    unpooled_effects,
)
from ltsurv.workflow.priors import Prior, shared
from ltsurv.workflow.statement import Statement
from ltsurv.workflow.tables import Table

from .discrete import binomial
from .grouping import beyond
from .outcomes import Outcome, OutcomeRecipe, Tensors

ARMS = ("treated", "control")
# The multiple of the effect in each arm's log odds.
_CODINGS = {"symmetric": (0.5, -0.5), "control": (1.0, 0.0)}
_EFFECT = Prior("Normal", sigma=2.5)


def empirical_logit(events: Any, patients: Any) -> tuple[Any, Any]:
    """The log odds and their precision, with a half added to each cell. No likelihood uses them."""
    yes, no = events + 0.5, patients - events + 0.5
    return np.log(yes / no), yes * no / (yes + no)


class MetaAnalysis(OutcomeRecipe):
    """The recipe of `meta_analysis`.

    Attributes
    ----------
    pooling : str
        That of the effects, which is "complete" under ``pooling="common"`` too.
    """

    factory = "meta_analysis"
    group_dim = "study"
    groups: pd.Categorical

    def __init__(self, data: Any, options: Mapping[str, Any]) -> None:
        super().__init__(data, options)
        pooling, self.group_column = options["pooling"], options["study"]
        check_choice("pooling", pooling, (*POOLINGS, "common"))
        self.pooling = "complete" if pooling == "common" else pooling
        self.one_baseline = pooling == "complete"
        check_choice("coding", options["coding"], _CODINGS)
        self.shares = dict(zip(ARMS, _CODINGS[options["coding"]], strict=True))
        self.events, self.patients = {}, {}
        for arm in ARMS:
            self.events[arm], self.patients[arm] = self._arm(arm)
        if options["treated"][0] == options["control"][0]:
            refuse_if_new(
                ValueError("treated= and control= name one column of events. Give each its own.")
            )
        self.groups = self._studies()
        self.design = Design(options["moderators"], self.table).require_intercept()
        if self.design.names and self.pooling == "none":
            raise ValueError(
                'Under pooling="none" each trial has its own effect, which leaves moderators '
                'nothing to explain. Use pooling="partial", or drop moderators=.'
            )
        # A new trial's effect depends on its moderators, so only the remainder is exchangeable.
        moderated = self.pooling == "partial" and self.design.names
        self.exchangeable = "adjusted_effect" if moderated else "effect"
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

    def _studies(self) -> pd.Categorical:
        if self.group_column is None:
            limits.GROUPS.check(len(self.table), "The table has", "Is each row a trial?")
            index = self.table.index
            usable = index.is_unique and index.inferred_type in ("integer", "string")
            labels = index.tolist() if usable and not index.hasnans else range(len(index))
            return pd.Categorical.from_codes(np.arange(len(index)), pd.Index(labels))
        studies = self.table.groups(self.group_column)
        self.table.refuse(
            self.group_column,
            pd.Index(studies.codes).duplicated(),
            "repeats a trial",
            "Give one row to each trial, with a label of its own. Merge arms that share a control.",
        )
        return studies

    def own_effects(self) -> tuple[np.ndarray, np.ndarray]:
        """Each trial's empirical log odds ratio, and its variance."""
        logit, precision = np.stack(
            [empirical_logit(self.events[arm], self.patients[arm]) for arm in ARMS], axis=1
        )
        return logit[0] - logit[1], (1 / precision).sum(axis=0)

    def inputs(self, table: Table) -> dict[str, np.ndarray]:
        arrays = {f"{arm}_patients": self._patients(table, arm) for arm in ARMS}
        return arrays | self.covariates(self.design, table)

    def outcomes(self, p: Tensors, rows: Tensors) -> list[Outcome]:
        baseline, effect = p["baseline"], p[self.exchangeable]
        baseline, effect = (v[rows["group"]] if v.ndim else v for v in (baseline, effect))
        if self.design.names:
            effect = effect + rows["X"] @ p["beta"]
        return [
            binomial(arm, rows[f"{arm}_patients"], baseline + share * effect)
            for arm, share in self.shares.items()
        ]

    def declare(self, statement: Statement) -> None:
        statement.model.add_coord("study", self.groups.categories)
        logit, precision = np.transpose(
            [empirical_logit(self.events[arm].sum(), self.patients[arm].sum()) for arm in ARMS]
        )
        information = 1 / (1 / precision).sum()
        level = empirical_logit(*(np.sum([*by.values()]) for by in (self.events, self.patients)))
        baseline = Prior("Normal", mu=level[0], sigma=2.5)
        beta, shift = slopes_of(statement, "beta", self.design, information=information)

        def mean_effect(name: str) -> TensorVariable:
            start, step = logit[0] - logit[1], information**-0.5
            return statement.parameter(name, _EFFECT, start, step=step, shift=shift)

        if self.one_baseline:
            statement.parameter("baseline", baseline, level[0], step=level[1] ** -0.5)
            mean_effect("effect")
        elif self.pooling == "complete":
            sketch = self._sketch(statement, self._explained(beta)).given(1, mean_effect("effect"))
            unpooled_effects(statement, {"baseline": baseline}, [level[0]], sketch)
        elif self.pooling == "none":
            defaults = {"baseline": baseline, "effect": _EFFECT}
            unpooled_effects(statement, defaults, [level[0], 0], self._sketch(statement, None))
        else:
            self._pool(statement, baseline, mean_effect("effect_mean"), beta)
        self.observe(statement, statement.model.named_vars)

    def _pool(
        self,
        statement: Statement,
        default: Prior,
        mean: TensorVariable,
        beta: TensorVariable | None,
    ) -> None:
        """Effects from one population, and baselines that share nothing."""
        sd = statement.parameter(
            "effect_sd", Prior("HalfNormal", sigma=0.5), 0.2, support="positive"
        )
        explained = self._explained(beta)
        sketch = self._sketch(statement, explained)
        prior = statement.choose("baseline", default)
        if prior.name == "Normal":
            fixed = prior.tensors()
            names, root = ["baseline", self.exchangeable], {(0, 0): fixed["sigma"], (1, 1): sd}
            _, effect = normal_effects(statement, names, [fixed["mu"], mean], root, sketch)
        else:
            baseline = separate_effects(statement, "baseline", default, default.parameters["mu"])
            sketch = sketch.given(0, baseline)
            (effect,) = normal_effects(statement, [self.exchangeable], [mean], {(0, 0): sd}, sketch)
        if explained is not None:
            pm.Deterministic("effect", effect + explained, dims="study")

    def _explained(self, beta: TensorVariable | None) -> TensorVariable | None:
        """The moderators' part of each trial's effect."""
        order = np.argsort(self.groups.codes)
        return None if beta is None else shared(self.design.matrix[order]) @ beta

    def _sketch(self, statement: Statement, explained: TensorVariable | None) -> Sketch:
        """Each arm's log-likelihood, expanded to second order about its empirical logit."""
        order = np.argsort(self.groups.codes)
        precision, score = np.zeros((2, 2, len(order))), np.zeros((2, len(order)))
        for arm, share in self.shares.items():
            events, patients = self.events[arm][order], self.patients[arm][order]
            logit, information = empirical_logit(events, patients)
            gradient = events - patients * (events + 0.5) / (patients + 1)
            loading, weights = np.array([1, share]), statement.weights[order]
            precision += np.outer(loading, loading)[:, :, None] * information * weights
            score += loading[:, None] * (information * logit + gradient) * weights
        curvature = [[shared(entry) for entry in row] for row in precision]
        sketch = Sketch(curvature, [shared(entry) for entry in score])
        return sketch if explained is None else beyond(sketch, 1, explained)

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

    def review(self, fit: Fit) -> list[str]:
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
            levels = [level for arm in ARMS for level in self.design.cells_without(cells[arm])]
            if levels:
                notes.append(
                    f"In one arm, no patient {what} where {', '.join(dict.fromkeys(levels))}, so "
                    "the coefficients that compare those trials rest on the prior."
                )
            lacking = np.minimum(*cells.values()) == 0
            if self.pooling == "none" and lacking.any():
                notes.append(
                    f"In an arm of trials {listing(self.groups[lacking].tolist())}, no patient "
                    f'{what}, so their effects rest on the prior. Use pooling="partial".'
                )
        if self.pooling == "partial" and len(self.table) - len(self.design.names) < 3:
            notes.append("With so few trials, effect_sd rests on the prior.")
        return notes
