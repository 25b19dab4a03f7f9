"""Write a PyMC model, and record what fitting and scoring need to know about it."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pytensor.tensor import TensorVariable

from .errors import listing, suggestion
from .priors import Prior, Support

if TYPE_CHECKING:
    from .recipe import Recipe

_ATTRIBUTE = "ltsurv_statement"


class Term(NamedTuple):
    """The log-likelihood of some rows. Element i may depend only on element i of each input."""

    pointwise: TensorVariable
    inputs: tuple[TensorVariable, ...]
    rows: np.ndarray
    """The rows' positions in the table."""
    variables: tuple[TensorVariable, ...]
    """The observed variables or Potentials through which the term enters the model."""


class Population(NamedTuple):
    """Group effects, and the map from independent standard normals to those of a new group."""

    names: Sequence[str]
    from_standard: Callable[[Sequence[TensorVariable]], Sequence[TensorVariable]]
    pooled: bool


class Rescaled(Transform):
    """Sample a Normal variable in tenths of its prior SD from its prior mean, free of units."""

    name = "rescaled"

    def forward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        *_, mu, sigma = inputs
        return (value - mu) / (sigma / 10)

    def backward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        *_, mu, sigma = inputs
        return mu + value * (sigma / 10)

    def log_jac_det(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        return pt.zeros_like(value) + pt.log(inputs[-1] / 10)


class Statement:
    """The declarations of one model built from a recipe.

    Attributes
    ----------
    priors : dict
        The prior in force for each parameter, and a remark on where it applies.
    start : dict
        A plausible value of each free variable.
    latent : list of str
        Free variables that are close to standard normal in the posterior. See `pooling`.
    exact : bool
        Whether they are exactly so, and independent of the other variables.
    """

    def __init__(self, recipe: "Recipe", model: pm.Model, weights: np.ndarray) -> None:
        self.recipe = recipe
        self.model = model
        self.weights = weights
        self.priors: dict[str, tuple[Prior, str]] = {}
        self.start: dict[str, np.ndarray] = {}
        self.steps: dict[str, Any] = {}
        self.terms: list[Term] = []
        self.populations: list[Population] = []
        self.latent: list[str] = []
        self.exact = False
        self._overrides: Mapping[str, Prior] = recipe.options.get("priors") or {}
        self._settable: list[str] = []

    def override(self, name: str) -> Prior | None:
        """The user's prior for a parameter, if any."""
        self._settable.append(name)
        prior = self._overrides.get(name)
        if prior is not None and not isinstance(prior, Prior):
            raise TypeError(f'priors["{name}"] must be a Prior, such as Prior("Normal", sigma=1).')
        return prior

    def choose(self, name: str, default: Prior, support: Support = "real") -> Prior:
        """The user's prior for a parameter, or else the default."""
        prior = self.override(name) or default
        prior.check_support(name, support)
        self.priors[name] = (prior, "")
        return prior

    def parameter(
        self,
        name: str,
        default: Prior,
        start: Any,
        *,
        support: Support = "real",
        step: Any = 1.0,
        shift: TensorVariable | None = None,
        dims: str | None = None,
    ) -> TensorVariable:
        """Declare a parameter.

        Parameters
        ----------
        step : float
            The rough posterior SD of an unbounded parameter, as the first step of a search.
        shift : tensor, optional
            The linear predictor's slopes times the mean covariates. The default prior, Normal or
            LogNormal, then holds at those means, so that no covariate's origin matters.
        """
        prior = self.choose(name, default, support)
        arguments: dict[str, Any] = prior.tensors()
        if shift is not None and prior is default:
            self.priors[name] = (prior, "at the mean covariates")
            arguments |= {"mu": arguments["mu"] - shift, "transform": Rescaled()}
        elif prior is default and prior.name == "Normal":
            arguments["transform"] = Rescaled()
        elif prior.unbounded:
            self.steps[name] = step
        shape = () if dims is None else (len(self.model.coords[dims] or ()),)
        self.start[name] = np.broadcast_to(prior.inside(np.asarray(start, dtype=float)), shape)
        return prior.distribution(name, **arguments, dims=dims)

    def rows(
        self, dim: str, rows: np.ndarray, arrays: Mapping[str, np.ndarray]
    ) -> dict[str, TensorVariable]:
        """Put some rows of each array into the model as data."""
        self.model.add_coord(dim, length=len(rows))
        inputs = {}
        for name, array in arrays.items():
            inputs[name] = pytensor.shared(array[rows], name=f"{dim}_{name}", borrow=True)
            dims = (dim, f"{name}_column")[: array.ndim]
            if dims[-1] not in self.model.coords:
                self.model.add_coord(dims[-1], length=array.shape[1])
            self.model.register_data_var(inputs[name], dims=dims)
        return inputs

    def close(self) -> None:
        """Refuse priors that named nothing, and attach the statement to its model."""
        for name in self._overrides:
            if name not in self._settable:
                raise ValueError(
                    f'priors= names "{name}", which is not a parameter of this model. Choose from '
                    f"{listing(self._settable, 30)}.{suggestion(name, self._settable)}"
                )
        self._variables = self._declared()
        self._data = [(data, data.get_value(borrow=True)) for data in self.model.data_vars]
        setattr(self.model, _ATTRIBUTE, self)

    def _declared(self) -> list[Any]:
        return [*self.model.named_vars.values(), *self.model.rvs_to_transforms.values()]

    @property
    def extended(self) -> bool:
        """Whether variables or Potentials were added to the model after the factory."""
        return list(map(id, self._declared())) != list(map(id, self._variables))

    @staticmethod
    def of(model: pm.Model) -> "Statement | None":
        """A model's statement. There is none if no factory made it, or its data were replaced."""
        statement: Statement | None = getattr(model, _ATTRIBUTE, None)
        if statement is None or any(
            data.get_value(borrow=True) is not value for data, value in statement._data
        ):
            return None
        return statement
