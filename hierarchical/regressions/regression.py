"""What every regression shares: a family of outcomes about one linear predictor."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from math import prod
from typing import Any

import numpy as np
from pytensor.tensor import TensorVariable

from ltsurv.workflow.errors import DataError, check_choice
from ltsurv.workflow.evaluation import at_draws, check_size
from ltsurv.workflow.inputs import Design, Table
from ltsurv.workflow.modelling import distinct_rows
from ltsurv.workflow.parallel import in_threads, slices
from ltsurv.workflow.results import CHOICES, Choices, Fit, effects_for, population_map

from ..outcomes import FAMILIES, Outcome, OutcomeRecipe, Tensors, probabilities

Moments = Callable[[Any], tuple[np.ndarray, np.ndarray]]
"""From a slice of the draws to the predictor's centre and variance, each (draws, rows or 1).

The variance is that over the groups which are averaged over.
"""

_AT_ONCE = 100_000  # values that stay in the cache over a quadrature's passes


class Regression(OutcomeRecipe):
    """A subclass says what the predictor is, in `linear`, and declares its parameters.

    Attributes
    ----------
    family : Family
    response : Response
    design : Design
        The formula's fixed part.
    """

    design: Design

    def read(self, family: str, column: Any, size: Any = None, levels: Any = None) -> None:
        """Read the outcome's ``column``, and that of its trials or exposure."""
        self.family, self.column, self.size_column = FAMILIES[family], column, size
        sizes = None if size is None else self.sizes(self.table)
        self.response = self.family.read(self.table, column, sizes, levels)
        self.kinds = ("mean", "observation", "predictor") + (
            "probability",
        ) * self.family.categorical

    @abstractmethod
    def linear(self, p: Tensors, rows: Tensors) -> TensorVariable:
        """Each row's predictor, without its exposure."""

    def predictors(self, table: Table) -> dict[str, np.ndarray]:
        """The per-row arrays that `linear` reads, other than the groups' codes."""
        return self.covariates(self.design, table)

    @property
    def covariate_columns(self) -> list[Any]:
        """The table's columns behind the `predictors`."""
        return self.design.columns

    @property
    def group_columns(self) -> list[Any]:
        """The table's columns that label the groups."""
        return [factor.column for factor in self.factors]

    @property
    def outcome_columns(self) -> list[Any]:
        return [self.column]

    def sizes(self, table: Table) -> np.ndarray:
        """Each row's trials or exposure, or else 1."""
        if self.size_column is None:
            return np.ones(len(table))
        if self.size_column not in table and table is not self.table:
            raise DataError(
                f'The table has no column "{self.size_column}", with which the counts scale. Add '
                f"it: a 1 gives the {'risk' if self.family.categorical else 'rate'}."
            )
        if self.family.size == "trials":
            return 1.0 * table.counts(self.size_column, "Give the number of trials.")
        return table.positive(self.size_column)

    def _sized(self, table: Table) -> dict[str, np.ndarray]:
        return {self.family.size: self.sizes(table)} if self.family.size else {}

    def inputs(self, table: Table) -> dict[str, np.ndarray]:
        return self._sized(table) | self.predictors(table)

    def about(self, predictor: TensorVariable, p: Tensors, rows: Tensors) -> Outcome:
        """The rows' distribution, given their predictor."""
        return self.family.outcome("y", predictor, {**p, **self.response.constants}, rows)

    def outcomes(self, p: Tensors, rows: Tensors) -> list[Outcome]:
        return [self.about(self.linear(p, rows), p, rows)]

    def absorbed(self, fit: Fit) -> np.ndarray:
        """The part of `linear` that the reported predictor leaves out, as (draws, 1)."""
        return np.zeros((fit.size, 1))

    def outcome(self) -> dict[str, np.ndarray]:
        return {"y": self.response.values}

    def outcome_label(self, name: str) -> str:
        return str(self.column)

    def moments(self, fit: Fit, table: Table, groups: Choices, rng: np.random.Generator) -> Moments:
        """The predictor of a table's rows. This serves a model of at most one factor."""
        rows = self.predictors(table) | {"group": np.zeros(len(table), np.int64)}

        def at(effects: Mapping[str, np.ndarray]) -> np.ndarray:
            return at_draws(lambda p, data: [self.linear(p, data)], {**fit.draws, **effects}, rows)[
                0
            ]

        populations, variance = fit.graph.declared.populations, np.zeros((fit.size, 1))
        if not populations:
            centre = at({})
            return lambda part: (centre[part], variance[part])
        factor, count = self.factors[0], len(fit.graph.declared.effects())
        if isinstance(groups, Mapping):
            check_choice("factor", next(iter(groups)), [factor.column])
            groups = groups[factor.column]
        if groups is None and factor.column not in table and populations[0].pooled:
            groups = "average"
        check_choice(
            "groups", groups or "known", CHOICES if populations[0].pooled else CHOICES[::2]
        )
        if groups in ("average", "typical"):
            # The predictor is linear in a new group's standardised effects.
            effects = population_map(fit.graph, factor)
            steps = np.broadcast_to(np.eye(count, count + 1, 1), (fit.size, count, count + 1))
            centre = at(effects(fit.draws, steps[..., :1]))
            for k in range(count) if groups == "average" else ():
                variance = variance + (at(effects(fit.draws, steps[..., [k + 1]])) - centre) ** 2
        else:
            own, rows["group"] = effects_for(fit, factor, table, rng, groups)
            centre = at(own)
        return lambda part: (centre[part], variance[part])

    def expected(
        self,
        fit: Fit,
        table: Table,
        kind: str,
        groups: Choices,
        rng: np.random.Generator,
        weights: np.ndarray | None = None,
    ) -> np.ndarray:
        """A prediction (draws, rows, ...) for one trial or one unit of exposure.

        Given ``weights``, it is the rows' weighted mean (draws, ...).
        """
        if weights is not None:
            table, weights = self.merged(table, weights)
        moments, axes = self.moments(fit, table, groups, rng), self.axes(kind)
        shape = (len(table),) * (weights is None) + tuple(map(len, axes.values()))
        check_size(fit.size * prod(shape))
        result, absorbed = np.empty((fit.size, *shape)), self.absorbed(fit)

        def fill(part: slice) -> None:
            centre, variance = moments(part)
            p = {name: fit.draws[name][part] for name in self.family.parameters}
            values = np.broadcast_to(centre, (len(centre), len(table)))
            if kind == "predictor":
                values = values - absorbed[part]
            else:
                mean = probabilities if axes else self.family.mean
                with np.errstate(over="ignore"):
                    values = mean(values, variance, {**p, **self.response.constants})
            result[part] = values if weights is None else np.average(values, 1, weights)

        in_threads(fill, slices(fit.size, _AT_ONCE / len(table)), "Predicting")
        return result

    def merged(
        self, table: Table, weights: np.ndarray, *, groups: bool = True
    ) -> tuple[Table, np.ndarray]:
        """A table's rows without those that repeat others, and their summed weights."""
        present = [column for column in self.group_columns if groups and column in table]
        labels = [table.labels(column, confirmed=True).codes for column in present]
        first, slot = distinct_rows([0 * weights, *labels, *self.predictors(table).values()])
        return Table(table.frame.iloc[first]), np.bincount(slot, weights)

    def quantile_residuals(self, fit: Fit, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        """At one random draw, the fitted rows' predictors and their outcomes' normal scores."""
        from scipy.special import ndtri

        draw = rng.integers(fit.size)
        one = {name: values[draw : draw + 1] for name, values in fit.draws.items()}
        found = at_draws(lambda p, rows: [self.linear(p, rows)], one, self.fitted_rows())[0][0]
        predictor, sizes = np.broadcast_to(found, len(self.table)), self.sizes(self.table)
        p = {name: values[0] for name, values in one.items()} | dict(self.response.constants)
        with np.errstate(over="ignore"):
            below, above = self.family.tails(self.response.values, predictor, sizes, p)
        tied, share = (1 - below - above).clip(0), rng.random(len(predictor))
        below, above = below + share * tied, above + (1 - share) * tied
        nearer = ndtri(np.minimum(below, above).clip(np.finfo(float).tiny))
        return predictor - self.absorbed(fit)[draw], np.where(below < above, nearer, -nearer)

    def axes(self, kind: str) -> dict[str, Any]:
        several = kind == "probability" and "scores" in self.response.constants
        return {"category": list(self.response.levels or ())} if several else {}

    def predicted(
        self,
        fit: Fit,
        table: Table,
        name: str,
        kind: str,
        groups: Choices,
        rng: np.random.Generator,
    ) -> np.ndarray:
        if kind != "observation":
            sizes = self.sizes(table) if kind == "mean" and self.size_column is not None else None
            values = self.expected(fit, table, kind, groups, rng)
            return values if sizes is None else np.multiply(values, sizes, out=values)
        centre, variance = self.moments(fit, table, groups, rng)(slice(None))
        predictor = np.broadcast_to(centre, (fit.size, len(table)))
        if variance.any():
            predictor = predictor + np.sqrt(variance) * rng.standard_normal(predictor.shape)
        draws = {name: fit.draws[name] for name in self.family.parameters}

        def outcome_of(p: Tensors, rows: Tensors) -> Outcome:
            return self.about(p["predictor"][rows["row"]], p, rows)

        rows = {"row": np.arange(len(table))} | self._sized(table)
        return self.simulated(outcome_of, draws | {"predictor": predictor}, rows, rng)
