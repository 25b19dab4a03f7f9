"""Write a PyMC model, and record what fitting and scoring need to know about it."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pytensor.tensor import TensorVariable

from ..errors import listing, suggestion
from ..inputs import Prior, Support, distribution, shared, support_of
from .factors import Factor, GaussianApproximation, Population


def logged(name: str) -> str:
    """The variable that holds the logarithm of a positive one.

    A value at covariates of zero overflows when those lie far from the data, so a model with
    covariates is written in logarithms, and the value is only reported.
    """
    return f"log({name})"


def log_of(variables: Mapping[str, Any], name: str) -> TensorVariable:
    """The logarithm of a positive variable, from its `logged` form if there is one."""
    return variables[logged(name)] if logged(name) in variables else pt.log(variables[name])


class Term(NamedTuple):
    """The log-likelihood of some rows. Element i may depend only on element i of each input."""

    pointwise: TensorVariable
    inputs: tuple[TensorVariable, ...]
    rows: np.ndarray
    """The position of each element's subject, in rising order."""
    variables: tuple[TensorVariable, ...]
    """The observed variables or Potentials through which the term enters the model."""


class Predictor(NamedTuple):
    """The one way in which coefficients and group terms enter a model's only `Term`.

    Row by row, ``value`` is ``matrix @ coefficients`` plus the contribution of the ``terms``.
    """

    value: TensorVariable
    coefficients: str
    matrix: np.ndarray
    terms: Any
    """The `GroupTerms`."""
    rough: np.ndarray
    """What each row alone suggests for its predictor."""
    precision: np.ndarray
    """Of that suggestion."""
    unit: float
    """The size of a large change in it."""


class Rescaled(Transform):
    """Sample a variable in tenths of its prior's scale from its location, free of units."""

    name = "rescaled"

    def forward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        *_, mu, sigma = inputs
        return (value - mu) / (sigma / 10)

    def backward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        *_, mu, sigma = inputs
        return mu + value * (sigma / 10)

    def log_jac_det(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        return pt.zeros_like(value) + pt.log(inputs[-1] / 10)


class ModelBuilder:
    """Declares a model's variables, and keeps the record of them.

    Attributes
    ----------
    weights : ndarray
        The observations that each subject stands for. A fold sets some to 0.
    priors : dict
        The prior in force for each parameter. As ``priors=``, it gives this model again.
    supports : dict
        The values that each of those parameters can take.
    logs : list of str
        The positive variables that have a `logged` form too.
    start : dict
        A plausible value of each free variable.
    latent : list of str
        Free variables that are close to standard normal in the posterior. See `pooling`.
    exact : bool
        Whether they are known to be exactly so, and independent of the other variables.
    parts : list of str
        The prefixes, such as "death.", of the names in a model that is made of several.
    learned : bool
        Whether some prior has parameters that are estimated.
    unscored : dict
        Potentials that hold data from outside the table, with words for those data. They inform
        every fit and refit, and no criterion scores them.
    internal : list of str
        Variables that only restate others, and that a summary leaves out.
    predictor : Predictor or None
        Set by a recipe whose model the Gibbs sampler can take.
    """

    def __init__(
        self, model: pm.Model, weights: np.ndarray, overrides: Mapping[str, Prior]
    ) -> None:
        self.model = model
        self.weights = weights
        self.priors: dict[str, Prior] = {}
        self.supports: dict[str, Support] = {}
        self.logs: list[str] = []
        self.start: dict[str, np.ndarray] = {}
        self.steps: dict[str, Any] = {}
        self.terms: list[Term] = []
        self.factors: dict[str, Factor] = {}
        self.approximations: list[GaussianApproximation] = []
        self.populations: list[Population] = []
        self.latent: list[str] = []
        self.exact = False
        self.parts: list[str] = []
        self.learned = False
        self.unscored: dict[TensorVariable, str] = {}
        self.internal: list[str] = []
        self.predictor: Predictor | None = None
        self._overrides = overrides
        self._settable: list[str] = []

    def override(self, name: str) -> Prior | None:
        """The user's prior for a parameter, if any. One for "k" serves for every "part.k"."""
        bare = next((name.removeprefix(p) for p in self.parts if name.startswith(p)), name)
        self._settable += {name: 0, bare: 0}
        prior = self._overrides.get(name, self._overrides.get(bare))
        if prior is not None and not isinstance(prior, Prior):
            raise TypeError(f'priors["{name}"] must be a Prior, such as Prior("Normal", sigma=1).')
        return prior

    def choose(self, name: str, default: Prior, support: Support = "real") -> Prior:
        """The user's prior for a parameter, or else the default."""
        prior = self.override(name) or default
        prior.check_support(name, support)
        self.priors[name], self.supports[name] = prior, support
        return prior

    def multiples(self, name: str, plus: Mapping[str, float]) -> dict[str, np.ndarray]:
        """The ``plus`` of the prior of ``name``, as an array for each variable that it names."""
        found, left = {}, dict(plus)
        for variable in dict.fromkeys(label.partition("[")[0] for label in plus):
            if variable not in self.model.named_vars or variable == name.partition("[")[0]:
                continue
            if not self.model[variable].ndim:
                found[variable] = np.array(left.pop(variable, 0.0))
            elif (dim := self.model.named_vars_to_dims[variable][0]) not in self.factors:
                labels = self.model.coords[dim] or ()
                found[variable] = np.array([left.pop(f"{variable}[{x}]", 0.0) for x in labels])
        if left:
            raise ValueError(
                f'The prior of "{name}" cannot have {listing(left)} in plus=. Name coefficients '
                'of its own formula, as in "beta[age]"; fit.priors shows those of the defaults.'
            )
        return found

    def tensors(self, name: str, prior: Prior) -> dict[str, TensorVariable]:
        """A prior's parameters as inputs of the graph, with its location less its ``plus``."""
        tensors = {key: self._tensor(name, prior, key) for key in prior.parameters}
        for variable, multiples in self.multiples(name, prior.plus).items():
            location = "mu" if "mu" in tensors else "alpha"
            tensors[location] -= (shared(multiples) * self.model[variable]).sum()
        return tensors

    def _tensor(self, name: str, prior: Prior, key: str) -> TensorVariable:
        if not isinstance(value := prior.parameters[key], Prior):
            return shared(value)
        self.learned, own = True, f"{name}_{key}"
        if own not in self.model.named_vars:
            support, start = support_of(prior.name, key), prior.typical.parameters[key]
            self.parameter(own, value, start, support=support)
        return self.model[own]

    def parameter(
        self,
        name: str,
        default: Prior,
        start: Any,
        *,
        support: Support = "real",
        step: Any = 1.0,
        dims: str | None = None,
    ) -> TensorVariable:
        """Declare a parameter. ``step`` is its rough posterior SD, if it is unbounded."""
        prior = self.choose(name, default, support)
        return self._free(name, prior, start, step, dims, rescaled=prior == default)

    def log_parameter(
        self, name: str, default: Prior, log_start: Any, *, step: Any = 1.0, dims: str | None = None
    ) -> TensorVariable:
        """Declare a positive parameter that covariates multiply, and return its logarithm."""
        prior = self.choose(name, default, "positive")
        if not prior.plus or prior.of_log is None:
            start = np.exp(np.clip(log_start, -100, 100))
            value = self._free(name, prior, start, step, dims, rescaled=False)
            self.logs.append(name)
            return pm.Deterministic(logged(name), pt.log(value), dims=dims)
        log = self._free(logged(name), prior.of_log, log_start, step, dims, rescaled=True)
        self.exponential(name)
        return log

    def exponential(self, name: str) -> None:
        """Report a positive variable whose `logged` form has been declared."""
        self.logs.append(name)
        dims = self.model.named_vars_to_dims.get(logged(name))
        pm.Deterministic(name, pt.exp(self.model[logged(name)]), dims=dims)

    def _free(
        self, name: str, prior: Prior, start: Any, step: Any, dims: str | None, *, rescaled: bool
    ) -> TensorVariable:
        options: dict[str, Any] = {}
        if prior.unbounded and (rescaled or prior.default or prior.plus):
            options["transform"] = Rescaled()
        elif prior.unbounded:
            self.steps[name] = step
        elif prior.of_log is not None:
            options["default_transform"] = pm.distributions.transforms.log
        size = () if dims is None else (len(self.model.coords[dims] or ()),)
        self.start[name] = np.broadcast_to(prior.inside(np.asarray(start, dtype=float)), size)
        shape = None if dims is None else (self.model.dim_lengths[dims],)
        variable = distribution(prior.name, shape, **self.tensors(name, prior))
        return self.model.register_rv(variable, name, dims=dims and (dims,), **options)

    def rows(
        self, dim: str, rows: np.ndarray, arrays: Mapping[str, np.ndarray]
    ) -> dict[str, TensorVariable]:
        """Put some rows of each array into the model as data."""
        self.model.add_coord(dim, length=len(rows))
        inputs = {}
        for name, array in arrays.items():
            inputs[name] = pytensor.shared(array[rows], name=f"{dim}_{name}", borrow=True)
            others = {f"{dim}_{name}_{axis}": n for axis, n in enumerate(array.shape[1:], 1)}
            for other, length in others.items():
                self.model.add_coord(other, length=length)
            self.model.register_data_var(inputs[name], dims=(dim, *others))
        return inputs

    def add_factor(self, factor: Factor) -> None:
        """Give the model a factor's dimension."""
        self.factors[factor.dim] = factor
        self.model.add_coord(factor.dim, factor.labels.categories)

    def shared_by_groups(self, variables: Sequence[Any], factor: Factor | None = None) -> list[Any]:
        """Those that do not have a value for each group of a factor, or by default of any."""
        grouped = set(self.factors if factor is None else [factor.dim])
        dims = self.model.named_vars_to_dims
        return [each for each in variables if grouped.isdisjoint(dims.get(each.name, ()))]

    def effects(self, factor: Factor | None = None) -> list[str]:
        """The variables that a new group draws from its population, in a factor or in all."""
        chosen = (each for each in self.populations if factor is None or each.factor is factor)
        return [name for population in chosen for name in population.names]

    def refuse_unused_priors(self) -> None:
        """Refuse ``priors=`` that named no parameter."""
        for name in self._overrides:
            if name not in self._settable:
                raise ValueError(
                    f'priors= names "{name}", which is not a parameter of this model. Choose from '
                    f"{listing(dict.fromkeys(self._settable), 30)}."
                    f"{suggestion(name, self._settable)}"
                )
