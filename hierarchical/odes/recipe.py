"""The recipe behind `ode`, `growth` and the book's bacteria."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ltsurv.workflow.errors import DataError, DataWarning, listing, warn
from ltsurv.workflow.evaluation import Batched
from ltsurv.workflow.inputs import Prior, Table, defaults
from ltsurv.workflow.modelling import POOLINGS, ModelBuilder, distinct_rows

from ..outcomes import FAMILIES, Arrays, Outcome, OutcomeRecipe, Tensors
from .covariates import GroupDesign, completed, refuse_changes
from .populations import declare_unknowns, resting_on_priors
from .solution import Solution
from .specification import Specification
from .start import Curves, LeastSquares
from .tolerances import absolute_tolerances

_POOLING_WORDS = {"none": "separate", "partial": "partly pooled", "complete": "shared"}
_ONE_CONSTANT = (
    "A constant or initial value has one value in each group. Repeat it on every row, give each "
    "value a group of its own, or write the change into rhs as a function of t."
)
_ONE_COVARIATE = (
    "A covariate in formulas= has one value in each group. Give each value a group of its own, or "
    "use one value for the group, such as its first."
)


class ODERecipe(OutcomeRecipe):
    """Measurements of the states of one system, in groups.

    Attributes
    ----------
    measured : list of str
        The states that have measurements. Each has its own error SD.
    designs : dict
        The covariates of each unknown that has any.
    """

    factory = "ode"

    def __init__(self, data: Any, options: Mapping[str, Any]) -> None:
        super().__init__(data, options)
        spec = self.spec = self.specify()
        self.time_column = spec.time
        self.designs: dict[str, GroupDesign] = {}
        self.groups = None if spec.group is None else self.add_factor(spec.group).labels
        if self.groups is not None:
            for each in spec.unknowns:
                if each.formula:
                    self.designs[each.name] = GroupDesign(each.formula, self.table, self.groups)
        if any(y in design.columns for design in self.designs.values() for y in spec.y.values()):
            super().vet()  # This says why, where a later check would say only that it changes.
        self._values = [self._measurements(column) for column in spec.y.values()]
        self.measured = list(spec.y)
        if spec.state is not None:
            states = list(spec.initial)
            self.measured = [states[i] for i in np.unique(self._state_codes(self.table, states))]
        self._rows = rows = self.fitted_rows()
        self._refuse_early(self.table, rows["time"])

        count = len(self._values)
        observed = np.concatenate(self._values)
        channel = rows.get("state", np.repeat(np.arange(count), len(self.table)))
        self.by_state = {state: observed[channel == i] for i, state in enumerate(self.measured)}
        self._solution = Solution(spec, absolute_tolerances(spec, rows, self.by_state))
        self.start = LeastSquares(
            self._curves(),
            spec.unknowns,
            np.log(observed) if spec.error == "lognormal" else observed,
            np.tile(rows.get("group", np.zeros(len(self.table), np.int64)), count),
            channel,
        )
        self.rival_modes = self.start.rival.describe(self.groups) if self.start.rival else ""

    @property
    def outcome_columns(self) -> list[Any]:
        return list(self.spec.y.values())

    def vet(self) -> None:
        super().vet()
        self._warn_if_late(self._rows["time"])

    def settled(self) -> dict[str, Any]:
        return self.options | ({"t0": self.spec.t0} if "t0" in self.options else {})

    def specify(self) -> Specification:
        """The system and its unknowns. A subclass derives them from its own options."""
        return Specification.of(**self.options)

    def title(self) -> str:
        """The name of the model in a printed fit."""
        return f"ODE in {', '.join(self.spec.initial)}"

    def _measurements(self, column: Any) -> np.ndarray:
        remedy = "Drop those rows."
        if len(self.spec.y) > 1:
            remedy = "Give one row for each measurement, and name its state in a column: state=."
        values = self.table.numbers(column, gap_remedy=remedy)
        if self.spec.error == "lognormal":
            remedy = 'Use error="normal", or drop those rows.'
            self.table.refuse(column, values <= 0, "is not positive", remedy)
        return values

    def _state_codes(self, table: Table, states: list[str]) -> np.ndarray:
        labels = table.labels(self.spec.state, confirmed=True)
        codes = pd.Index(states).get_indexer(labels.categories.astype(str))[labels.codes]
        table.refuse(self.spec.state, codes < 0, "names no state", f"Use {listing(states)}.")
        return codes

    def _refuse_early(self, table: Table, time: np.ndarray) -> None:
        problem = f"is before the initial time {self.spec.t0:g}"
        table.refuse(self.spec.time, time < self.spec.t0, problem, "Fit with an earlier t0=.")

    def _warn_if_late(self, time: np.ndarray) -> None:
        """An initial value that is estimated means something else at a time far from the data."""
        spec, first = self.spec, time.min()
        estimated = any(name not in spec.knowns for name in spec.initial.values())
        if self.options.get("t0") is None and estimated and first - spec.t0 > np.ptp(time) / 2:
            warn(
                f'The initial values are estimated at time {spec.t0:g}, and "{spec.time}" begins '
                f"at {first:g}. Pass t0={first:g} to start there, or t0={spec.t0:g} to confirm.",
                DataWarning,
            )

    def inputs(self, table: Table) -> dict[str, np.ndarray]:
        spec = self.spec
        arrays = {"time": table.numbers(spec.time)}
        if spec.state is not None:
            arrays["state"] = self._state_codes(table, self.measured)
        by_group = self._group_inputs(table)
        if spec.rhs is not None:
            self._refuse_early(table, arrays["time"])
            columns = np.column_stack([np.zeros(len(table)), *by_group.values()])
            arrays["series"] = distinct_rows(list(columns.T))[1]
        return arrays | by_group

    def _group_inputs(self, table: Table) -> dict[str, np.ndarray]:
        """The constants and covariates of each row. A fitted group's need not be given again."""
        group = self.spec.group
        knowns = {name: v for name, v in self.spec.knowns.items() if isinstance(v, str)}
        covariates = [column for design in self.designs.values() for column in design.columns]
        table = completed(table, self.table, group, [*knowns.values(), *covariates])
        arrays = {f"known_{name}": table.numbers(column) for name, column in knowns.items()}
        for name, design in self.designs.items():
            arrays |= self.covariates(design, table, f"X_{name}")
        codes = np.zeros(len(table), np.int64)
        if group is not None and group in table:
            codes = table.labels(group, confirmed=True).codes
            for column in covariates:
                refuse_changes(table, column, codes, _ONE_COVARIATE)
        for column in knowns.values():
            refuse_changes(table, column, codes, _ONE_CONSTANT)
        return arrays

    def _levels(self, states: Tensors, rows: Tensors) -> list[TensorVariable]:
        """Each outcome's true value, on the scale of its error."""
        if missing := [state for state in self.measured if state not in states]:
            raise ValueError(f"solution returns nothing for {listing(missing)}. Add it.")
        levels = [states[state] for state in self.measured]
        if self.spec.state is not None:
            levels = [_of_each_row(levels, rows["state"])]
        if self.spec.error == "normal":
            return levels
        # A state that decays to nothing can end a rounding error below zero.
        return [pt.log(pt.maximum(level, 0)) for level in levels]

    def _curves(self) -> Curves:
        shape = () if self.groups is None else (None,)
        p = {each.name: pt.tensor(shape=shape) for each in self.spec.unknowns}
        rows = {k: pt.vector(dtype=str(v.dtype)) for k, v in self._rows.items() if v.ndim == 1}
        levels = self._levels(self._solution.at_values(p, rows), rows)
        terms = [(level, list(rows.values())) for level in levels]
        batched = Batched(list(p.values()), list(rows.values()), (), terms)
        bound = batched.bind([self._rows[key] for key in rows])
        places = np.arange(len(terms) * len(self.table)).reshape(len(terms), -1)
        kept = slice(None) if shape else 0
        return lambda values: bound.pointwise([v[:, kept] for v in values], [*places], places.size)

    @property
    def noise_names(self) -> list[str]:
        """The variable of each measured state's error SD."""
        return ["sigma"] if len(self.measured) == 1 else [f"sigma_{s}" for s in self.measured]

    def noise_prior(self, values: np.ndarray) -> Prior:
        """The default prior of the error SD of a state with these measurements."""
        if self.spec.error == "lognormal":
            return defaults.spread(1, len(values))
        if not np.ptp(values) and not values[0]:
            raise DataError(
                "A state's measurements are all 0, so they have no scale. Leave it out."
            )
        return defaults.spread(values.std() if np.ptp(values) else abs(values[0]))

    def declare(self, builder: ModelBuilder) -> None:
        noise = zip(self.noise_names, self.by_state.values(), self.start.noise, strict=True)
        for name, values, start in noise:
            builder.parameter(name, self.noise_prior(values), start, support="positive")
        self.declare_system(builder)
        self.observe(builder, builder.model.named_vars)

    def declare_system(self, builder: ModelBuilder) -> dict[str, TensorVariable]:
        """Declare the parameters and the unknown initial values, and return the groups' values."""
        return declare_unknowns(builder, self.spec.unknowns, self.designs, self.start, self.factors)

    def outcomes(self, p: Tensors, rows: Tensors) -> list[Outcome]:
        sigmas = [p[name] for name in self.noise_names]
        if self.spec.state is not None:
            sigmas = [_of_each_row(sigmas, rows["state"])]
        levels = self._levels(self._solution(p, rows), rows)
        parts = zip(self.outcome(), levels, sigmas, strict=True)
        family = FAMILIES[self.spec.error]
        return [family.outcome(name, level, {"sigma": sd}, rows) for name, level, sd in parts]

    def outcome(self) -> dict[str, np.ndarray]:
        names = ["y"] if len(self._values) == 1 else self.measured
        return dict(zip(names, self._values, strict=True))

    def outcome_label(self, name: str) -> str:
        return str(dict(zip(self.outcome(), self.spec.y.values(), strict=True))[name])

    def describe(self) -> dict[str, str]:
        spec = self.spec
        method = "in closed form" if spec.rhs is None else "by CVODES"
        count = 0 if self.groups is None else len(self.groups.categories)
        groups = f" in {count:,} groups" if count > 1 else ""
        facts = {
            "Model": f"{self.title()}, solved {method} from time {spec.t0:g}; {spec.error} error",
            "Data": f"{len(self.table):,} rows{groups}",
        }
        if self.groups is not None:
            names = {k: [u.name for u in spec.unknowns if u.pooling == k] for k in POOLINGS}
            facts["Pooling"] = "; ".join(
                f"{', '.join(found)} {_POOLING_WORDS[k]}" for k, found in names.items() if found
            )
        if self.designs:
            facts["Covariates"] = "; ".join(f"{k} ~ {d.formula}" for k, d in self.designs.items())
        return facts

    def reading(self) -> str:
        scales = [
            f"{u.link}({u.name})" if u.link else u.name for u in self.spec.unknowns if u.formula
        ]
        at = ", and medians and shared values hold where the covariates are zero"
        return f"Coefficients add to {' and '.join(scales)}{at}" if scales else ""

    def review(self, draws: Arrays) -> list[str]:
        notes = []
        if vague := resting_on_priors(self.spec.unknowns, self.designs, draws):
            notes.append(
                f"The data say little about {listing(vague)}: the posterior is about as wide as "
                "the prior. Check that prior, or measure where the curve depends on it."
            )
        partial = any(each.pooling == "partial" for each in self.spec.unknowns)
        if partial and self.groups is not None and len(self.groups.categories) == 1:
            notes.append(
                "With one group, the spread between groups rests on its prior. Use "
                'pooling="complete" unless you need to predict a new group.'
            )
        for each in self.spec.unknowns:
            if each.formula and each.pooling == "partial":
                groups, slopes = self.designs[each.name].by_group.shape
                if groups == slopes + 1:
                    notes.append(
                        f'The formula of "{each.name}" can fit every group exactly, so {each.sd} '
                        "rests on its prior, and with it the width of the coefficients."
                    )
        return notes


def _of_each_row(by_state: list[TensorVariable], state: TensorVariable) -> TensorVariable:
    chosen = by_state[0]
    for code, value in enumerate(by_state[1:], 1):
        chosen = pt.switch(pt.eq(state, code), value, chosen)
    return chosen
