"""A model whose rows are draws from a distribution, stated once for fitting and for predicting."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable

from ltsurv.workflow.errors import check_choice
from ltsurv.workflow.evaluation import at_draws, check_size
from ltsurv.workflow.inputs import Design, Table
from ltsurv.workflow.modelling import ModelBuilder, Recipe, Term, logged
from ltsurv.workflow.parallel import in_threads, slices
from ltsurv.workflow.results import Choices, Fit, effects_for, replicate

Tensors = Mapping[str, TensorVariable]
Arrays = Mapping[str, np.ndarray]

_AT_ONCE = 1_000_000  # values of each parameter that a thread holds while observations are drawn


class Sampler(NamedTuple):
    """``draw(rng, *parameters)`` makes observations with NumPy, from the parameters' values."""

    draw: Callable[..., np.ndarray]
    parameters: Sequence[TensorVariable]


class Outcome(NamedTuple):
    """The distribution of one observed column, for one draw of the parameters."""

    name: str
    """Its key in ``Recipe.outcome()``, and its variable's name in the model."""
    variable: TensorVariable
    """An unnamed random variable with one element for each row, as ``pm.Normal.dist`` gives."""
    mean: TensorVariable
    sampler: Sampler | None = None
    """Needed only if the variable's Op has no ``rng_fn``."""

    def numpy_sampler(self) -> Sampler:
        """How to draw observations without compiling anything."""
        if self.sampler is not None:
            return self.sampler
        node = self.variable.owner
        return Sampler(lambda rng, *p: node.op.rng_fn(rng, *p, None), node.op.dist_params(node))


class OutcomeRecipe(Recipe):
    """A recipe that `predict`, the predictive checks and the plots can serve.

    Attributes
    ----------
    time_column : column name or None
        Where a table holds each row's time, in a model of trajectories.
    kinds : tuple of str
        What `predict` offers.
    """

    time_column: Any = None
    kinds: tuple[str, ...] = ("mean", "observation")

    @abstractmethod
    def inputs(self, table: Table) -> dict[str, np.ndarray]:
        """The checked per-row arrays of any table, other than outcomes and group codes."""

    @abstractmethod
    def outcomes(self, p: Tensors, rows: Tensors) -> list[Outcome]:
        """The rows' distributions, given one draw ``p`` of the model's named variables.

        ``rows`` holds the `inputs` and, under each factor's ``dim``, each row's
        position along that factor's effects in ``p``. A prediction may have more or fewer groups
        than the fit, in another order.
        """

    def covariates(self, design: Design, table: Table, key: str = "X") -> dict[str, np.ndarray]:
        """A table's design matrix as one of the `inputs`, if the design has any columns."""
        if not design.names:
            return {}
        return {key: design.matrix if table is self.table else design.encode(table)}

    def reported(self, effects: Arrays, draws: Arrays) -> dict[str, np.ndarray]:
        """The effects of a new group in the form that users know, given the fit's ``draws``."""
        names = {logged(name): name for name in draws}
        with np.errstate(over="ignore"):
            return {names.get(k, k): np.exp(v) if k in names else v for k, v in effects.items()}

    def outcome_label(self, name: str) -> str:
        """What the user calls an outcome, for the axis of a plot."""
        return name

    def fitted_rows(self) -> dict[str, np.ndarray]:
        """The `inputs` and the group codes of the recipe's own table."""
        return self.inputs(self.table) | {factor.dim: factor.codes for factor in self.factors}

    def observe(self, builder: ModelBuilder, p: Tensors, outcomes: Any = None) -> None:
        """Add the likelihood of the rows in force: an observed variable for each of `outcomes`."""
        kept = np.flatnonzero(builder.weights > 0)
        observed = {f"observed_{name}": values for name, values in self.outcome().items()}
        rows = builder.rows("row", kept, self.fitted_rows() | observed)
        variables, densities = [], []
        for name, variable, *_ in (outcomes or self.outcomes)(p, rows):
            value = rows[f"observed_{name}"]
            densities.append(pm.logp(variable, value))
            registered = builder.model.register_rv(variable, name, observed=value, dims=("row",))
            variables.append(registered)
        pointwise = pt.add(*densities) if len(densities) > 1 else densities[0]
        # Rows that differ only in an array that the likelihood ignores can then be merged.
        used = set(ancestors([pointwise]))
        inputs = tuple(array for array in rows.values() if array in used)
        builder.terms.append(Term(pointwise, inputs, kept, tuple(variables)))

    def asked(self, outcome: str | None, kind: str, doses: Any) -> tuple[Self, str]:
        """The recipe that makes a prediction, and the name of what it predicts."""
        if doses is not None:
            raise ValueError(f"A fit of {self.factory} takes no doses=. They are for hi.ode.")
        name = next(iter(self.outcome())) if outcome is None else outcome
        check_choice("outcome", name, self.outcome())
        return self, name

    def regimen(self, rows: Table) -> tuple[np.ndarray, Any]:
        """The times at which the first row's curve may jump, and the doses that it follows."""
        return np.empty(0), None

    def predicted(
        self,
        fit: Fit,
        table: Table,
        name: str,
        kind: str,
        groups: Choices,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """One of the `kinds` of prediction for a table's rows, as an array (draws, rows, ...)."""
        if groups is not None:
            raise ValueError(f"A fit of {self.factory} takes no groups=. Label the rows' groups.")
        draws = dict(fit.draws)
        if table is self.table:
            rows = self.fitted_rows()
        else:
            rows = self.inputs(table)
            for factor in self.factors:
                rows[factor.dim] = np.zeros(len(table), dtype=np.int64)
                if fit.graph.declared.effects(factor):
                    effects, rows[factor.dim] = effects_for(fit, factor, table, rng)
                    draws |= effects
        if kind == "observation":
            return self.observations(draws, rows, name, rng)
        return self.means(draws, rows, name)

    def axes(self, kind: str) -> dict[str, Any]:
        """The labels of the axes that a kind of prediction has after its rows."""
        return {}

    def means(self, draws: Arrays, rows: Arrays, name: str) -> np.ndarray:
        """The expected value of an outcome, as an array (draws, rows)."""
        return at_draws(lambda p, data: [self._named(p, data, name).mean], draws, rows)[0]

    def observations(
        self, draws: Arrays, rows: Arrays, name: str, rng: np.random.Generator
    ) -> np.ndarray:
        """New observations of an outcome, as an array (draws, rows)."""
        return self.simulated(lambda p, data: self._named(p, data, name), draws, rows, rng)

    def simulated(
        self,
        outcome_of: Callable[[Tensors, Tensors], Outcome],
        draws: Arrays,
        rows: Arrays,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Observations (draws, rows) of the outcome that a function gives for one draw."""
        samplers, names = [], []

        def parameters(p: Tensors, data: Tensors) -> list[TensorVariable]:
            outcome = outcome_of(p, data)
            names.append(outcome.name)
            samplers.append(outcome.numpy_sampler())
            return list(samplers[-1].parameters)

        shape = len(next(iter(draws.values()))), len(next(iter(rows.values())))
        check_size(shape[0] * shape[1])
        result = np.empty(shape)
        parts = slices(len(result), _AT_ONCE // result.shape[1])

        def draw(task: tuple[slice, np.random.Generator]) -> None:
            part, own = task
            values = at_draws(parameters, {key: v[part] for key, v in draws.items()}, rows)
            values = [np.broadcast_to(value, result[part].shape) for value in values]
            result[part] = samplers[-1].draw(own, *values)

        in_threads(draw, list(zip(parts, rng.spawn(len(parts)), strict=True)), "Simulating")
        # ArviZ tells counts by their type. Those of a wide prior can be too large for it.
        whole = self.outcome()[names[0]].dtype.kind == "i" and result.max() < 2**62
        return result.astype(np.int64) if whole else result

    def _named(self, p: Tensors, rows: Tensors, name: str) -> Outcome:
        return next(outcome for outcome in self.outcomes(p, rows) if outcome.name == name)


@replicate.register
def _(recipe: OutcomeRecipe, fit: Fit, rng: np.random.Generator) -> xr.Dataset:
    rows, index = recipe.fitted_rows(), recipe.table.index
    new = {name: recipe.observations(fit.draws, rows, name, rng) for name in recipe.outcome()}
    return xr.Dataset({name: fit.label(values, index) for name, values in new.items()})
