"""The recipe behind `ode`, `growth` and the book's bacteria."""

from collections.abc import Callable, Mapping
from copy import copy
from typing import Any, Self

import numpy as np
import pandas as pd
import pymc as pm
from pytensor.tensor import TensorVariable

from ltsurv.workflow.errors import DataWarning, listing, warn
from ltsurv.workflow.evaluation import at_draws
from ltsurv.workflow.inputs import Prior, Table, shared
from ltsurv.workflow.modelling import ModelBuilder, distinct_rows

from ..outcomes import Arrays, Outcome, OutcomeRecipe, Tensors, first_rows
from . import reports
from .algebra import Expression
from .covariates import GroupDesign, group_inputs
from .dosing import Regimens
from .observing import Readings
from .populations import declare_unknowns
from .searching import LeastSquares
from .solution import Solution
from .specification import Specification
from .tolerances import absolute_tolerances

_TRIALS = 48  # solutions across the priors, of which a possible reading suits at least one


class ODERecipe(OutcomeRecipe):
    """Measurements of one system, in groups.

    Attributes
    ----------
    measured : list of str
        The states and quantities that have measurements. Each has its own error.
    designs : dict
        The covariates of each unknown that has any.
    """

    factory = "ode"
    kinds = ("mean", "observation", "solution")
    monotone = False
    """See `LeastSquares`."""
    remedy = "Check the system, and try another error= if the scatter changes with the level."
    """For a curve that does not describe the data."""

    def __init__(self, data: Any, options: Mapping[str, Any]) -> None:
        super().__init__(data, options)
        spec = self.spec = self.specify()
        self.time_column = spec.time
        self.designs: dict[str, GroupDesign] = {}
        self.groups = None if spec.group is None else self.add_factor(spec.group).labels
        self._count = 0 if self.groups is None else len(self.groups.categories)
        if self.groups is not None:
            for each in spec.unknowns:
                if each.formula:
                    self.designs[each.name] = GroupDesign(each.formula, self.table, self.groups)
        if any(y in d.columns for d in self.designs.values() for y in self.outcome_columns):
            super().vet()  # This says why, where a later check would say only that it changes.
        self._doses = self._regimens(self.options.get("doses"))
        if self._doses is None and (spec.lag or spec.bioavailability):
            raise ValueError("lag= and bioavailability= act on doses. Give those in doses=.")
        self.readings = self._read()
        self.measured = [name for each in self.readings for name in each.sources]
        self._wanted = {name: spec.sources[name] for name in self.measured}
        # A copy that predicts may want a column's curve without its error, or no column at all.
        self._curve: Readings | None = None
        self._noisy = True
        self._rows = rows = self.fitted_rows()
        self._refuse_early(self.table, rows["time"])
        atol = absolute_tolerances(spec, rows, self.readings, self._doses)
        self._solution = Solution(spec, atol, self._doses)
        self._curves = self._solution.on_arrays(
            rows, self._wanted, lambda *found: [each.level(*found) for each in self.readings]
        )
        self.start = self._least_squares()
        self.rival_modes = self.start.rival.describe(self.groups) if self.start.rival else ""

    @property
    def outcome_columns(self) -> list[Any]:
        return [each.column for each in self.spec.y.values()]

    @property
    def tables(self) -> dict[str, Table]:
        return super().tables | ({} if self._doses is None else {"doses": self._doses.table})

    def vet(self) -> None:
        super().vet()
        self._warn_if_late(self._rows["time"])
        if self._doses is not None:
            self._doses.vet(self.table)

    def settled(self) -> dict[str, Any]:
        return self.options | ({"t0": self.spec.t0} if "t0" in self.options else {})

    def specify(self) -> Specification:
        """The system and its unknowns. A subclass derives them from its own options."""
        options = {name: value for name, value in self.options.items() if name != "doses"}
        return Specification.of(**options, columns=self.table)

    def title(self) -> str:
        """The name of the model in a printed fit."""
        return f"ODE in {', '.join(self.spec.initial)}"

    def _regimens(self, doses: Any) -> Regimens | None:
        spec = self.spec
        if doses is not None and spec.rhs is None:
            raise ValueError(
                "doses= needs the solver. Give the system as rhs, not as a closed form."
            )
        if doses is None:
            return None
        return Regimens(doses, spec.time, spec.group, list(spec.initial), spec.t0)

    def _read(self) -> list[Readings]:
        spec, table = self.spec, self.table
        if spec.state is not None:
            names = list(spec.sources)
            found, codes = np.unique(self._state_codes(table, names), return_inverse=True)
            return [Readings(table, "y", spec.y["y"], [names[i] for i in found], codes)]
        codes = np.zeros(len(table), np.int64)
        return [
            Readings(table, name if len(spec.y) > 1 else "y", each, [name], codes)
            for name, each in spec.y.items()
        ]

    def _least_squares(self) -> LeastSquares:
        unknowns, readings = self.spec.unknowns, self.readings
        if any(each.error.relative or each.error.counted for each in readings):
            z = np.random.default_rng(0).uniform(-1, 1, (len(unknowns), _TRIALS, 1))
            z = z * np.linspace(0, 5, _TRIALS)[:, None] * np.ones(max(self._count, 1))
            trials = self._curves([each.at(own) for each, own in zip(unknowns, z, strict=True)])
            for i, each in enumerate(readings):
                each.refuse_impossible(trials[:, i])

        def steady(values: list[np.ndarray]) -> np.ndarray:
            levels = self._curves(values)
            return np.hstack([each.steady(levels[:, i]) for i, each in enumerate(readings)])

        group = self._rows.get("group", np.zeros(len(self.table), np.int64))
        observed = np.concatenate([each.steady() for each in readings])
        channel = np.concatenate([i + each.codes for i, each in enumerate(readings)])
        group = np.tile(group, len(readings))
        return LeastSquares(steady, unknowns, observed, group, channel, self.monotone)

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
        estimated = any(not spec.is_known(name) for name in spec.initial.values())
        if self.options.get("t0") is None and estimated and first - spec.t0 > np.ptp(time) / 2:
            warn(
                f'The initial values are estimated at time {spec.t0:g}, and "{spec.time}" begins '
                f"at {first:g}. Pass t0={first:g} to start there, or t0={spec.t0:g} to confirm.",
                DataWarning,
            )

    def inputs(self, table: Table) -> dict[str, np.ndarray]:
        spec = self.spec
        arrays = {"time": table.numbers(spec.time)}
        if self._noisy and spec.state is not None:
            arrays["state"] = self._state_codes(table, self.measured)
        for each in self.readings if self._noisy else ():
            arrays |= each.inputs(table)
        for width in (width for each in self._wanted.values() for width in each.widths):
            arrays |= {f"width_{width}": table.positive(width)} if isinstance(width, str) else {}
        whole, by_group = group_inputs(table, self.table, spec.group, spec.knowns, self.designs)
        for name, design in self.designs.items():
            by_group |= self.covariates(design, whole, f"X_{name}")
        if self._doses is not None:
            by_group["regimen"] = self._doses.codes(table)
        if spec.rhs is not None:
            self._refuse_early(table, arrays["time"])
            columns = np.column_stack([np.zeros(len(table)), *by_group.values()])
            arrays["series"] = distinct_rows(list(columns.T))[1]
        return arrays | by_group

    def noise_prior(self, readings: Readings, values: np.ndarray) -> Prior:
        """The default prior of the error SD of a state with these measurements."""
        return readings.sigma_prior(values)

    def declare(self, builder: ModelBuilder) -> None:
        scatters = np.split(self.start.noise, len(self.readings))
        for each, scatter in zip(self.readings, scatters, strict=True):
            each.declare(builder, scatter, self.noise_prior)
        values = self.declare_system(builder)
        for name, quantity in self.spec.unchanging.items():
            self.report(builder, name, quantity.of, values)
        self.observe(builder, builder.model.named_vars)

    def declare_system(self, builder: ModelBuilder) -> dict[str, TensorVariable]:
        """Declare the parameters and the unknown initial values, and return the groups' values."""
        spec = self.spec
        return declare_unknowns(
            builder, spec.unknowns, self.designs, self.start, self.factors, spec.correlated
        )

    def report(
        self, builder: ModelBuilder, name: str, function: Callable[[Tensors], Any], p: Tensors
    ) -> None:
        """Add a function of the groups' values to the posterior, and its value at the medians."""
        first = first_rows(self._rows["group"]) if self._count else 0
        knowns = {
            key: shared(self._rows[f"known_{key}"][first] if isinstance(value, str) else value)
            for key, value in self.spec.knowns.items()
        }
        value = function({**knowns, **p})
        if value.ndim:  # Covariates tell groups apart even if no parameter has effects.
            builder.model.add_coord("group", self.factors[0].labels.categories)
        pm.Deterministic(name, value, dims="group" if value.ndim else None)
        typical = function(knowns | {u.name: builder.model[u.top] for u in self.spec.unknowns})
        if value.ndim and not typical.ndim:
            pm.Deterministic(f"{name}_median", typical)

    def outcomes(self, p: Tensors, rows: Tensors) -> list[Outcome]:
        levels = self._solution(p, rows, self._wanted)
        return [each.outcome(p, levels, rows) for each in self.readings]

    def outcome(self) -> dict[str, np.ndarray]:
        return {each.name: each.values for each in self.readings}

    def outcome_label(self, name: str) -> str:
        return str({each.name: each.column for each in self.readings}.get(name, name))

    def asked(self, outcome: str | None, kind: str, doses: Any) -> tuple[Self, str]:
        other, first = copy(self), self.readings[0]
        if doses is not None:
            other._doses = self._regimens(doses)
            other._solution = Solution(self.spec, self._solution.atol, other._doses)
        name, known = first.name if outcome is None else outcome, self.spec.sources
        for each in self.readings:
            alone = each.sources if self.spec.state is None else []
            if name in (each.name, *alone) or (name == each.column and name not in known):
                other._curve = each if kind == "solution" else None
                return other, each.name
        if kind == "observation":
            raise ValueError(
                f'"{name}" has no error, so it has no observations. Use kind="mean", or choose '
                f"from {listing(self.outcome())}."
            )
        other._wanted = {name: known.get(name) or Expression(name, self.spec.scope, "outcome=")}
        other._noisy = False
        return other, name

    def means(self, draws: Arrays, rows: Arrays, name: str) -> np.ndarray:
        if self._noisy and self._curve is None:
            return super().means(draws, rows, name)

        def exact(p: Tensors, data: Tensors) -> list[TensorVariable]:
            levels = self._solution(p, data, self._wanted)
            return [self._curve.level(levels, data) if self._curve else levels[name]]

        return at_draws(exact, draws, rows)[0]

    def regimen(self, rows: Table) -> tuple[np.ndarray, Any]:
        if self._doses is None:
            return super().regimen(rows)
        code = self._doses.codes(rows)[0]
        return self._doses.times(code), self._doses.of(code)

    def describe(self) -> dict[str, str]:
        return reports.facts(self.title(), self.spec, self._count, self.readings, self._doses)

    def reading(self) -> str:
        return reports.reading(self.spec)

    def review(self, draws: Arrays) -> list[str]:
        return reports.review(self.spec, self.designs, self._count, draws)

    def misfits(self, draws: Arrays) -> list[str]:
        values = reports.some_values(self.spec, self.designs, self._count, draws)
        levels = np.median(self._curves(values), axis=0)
        return reports.misfits(self.spec, self.readings, levels, self._rows, self.remedy)
