"""A prior as plain data: a PyMC distribution's name and its parameters."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pymc as pm
import pytensor
from pytensor.tensor import TensorVariable

from .errors import check_choice, listing

Support = Literal["real", "positive", "correlation"]

# Each distribution's parameters, with their defaults.
_REAL: dict[str, dict[str, float | None]] = {
    "Normal": {"mu": 0, "sigma": 1},
    "StudentT": {"nu": None, "mu": 0, "sigma": 1},
    "Cauchy": {"alpha": 0, "beta": None},
    "Laplace": {"mu": 0, "b": None},
    "Logistic": {"mu": 0, "s": 1},
    "Flat": {},
}
_POSITIVE: dict[str, dict[str, float | None]] = {
    "HalfNormal": {"sigma": 1},
    "HalfStudentT": {"nu": None, "sigma": 1},
    "HalfCauchy": {"beta": None},
    "LogNormal": {"mu": 0, "sigma": 1},
    "Exponential": {"lam": None},
    "Gamma": {"alpha": None, "beta": None},
    "InverseGamma": {"alpha": None, "beta": None},
    "Weibull": {"alpha": None, "beta": None},
    "HalfFlat": {},
}
_BOUNDED: dict[str, dict[str, float | None]] = {
    "Uniform": {"lower": 0, "upper": 1},
    "Beta": {"alpha": None, "beta": None},
    "TruncatedNormal": {"mu": 0, "sigma": 1, "lower": -np.inf, "upper": np.inf},
}
_DISTRIBUTIONS = _REAL | _POSITIVE | _BOUNDED
_RANGES = {"real": (-np.inf, np.inf), "positive": (0, np.inf), "correlation": (-1, 1)}


def shared(value: Any) -> TensorVariable:
    """Numbers as an input of the graph, so that other numbers reuse the compiled code."""
    return pytensor.shared(np.asarray(value, dtype=float))


@dataclass(frozen=True, init=False, repr=False)
class Prior:
    """A prior distribution, named as in PyMC.

    Parameters
    ----------
    name : str
        Normal, StudentT, Cauchy, Laplace, Logistic, Flat, HalfNormal, HalfStudentT, HalfCauchy,
        LogNormal, Exponential, Gamma, InverseGamma, Weibull, HalfFlat, Uniform, Beta or
        TruncatedNormal.
    **parameters
        Numbers or, for a vector of coefficients, one number for each.

    Examples
    --------
    >>> lt.Prior("Normal", mu=0, sigma=5)
    Normal(mu=0, sigma=5)
    """

    name: str
    parameters: Mapping[str, Any]

    def __init__(self, name: str, **parameters: Any) -> None:
        check_choice("name", name, _DISTRIBUTIONS)
        defaults = _DISTRIBUTIONS[name]
        given = defaults | parameters
        if len(given) > len(defaults) or any(value is None for value in given.values()):
            raise ValueError(
                f"A {name} prior takes {listing(defaults) or 'no parameters'}, "
                f"but was given {listing(parameters) or 'none'}."
            )
        values = {key: np.asarray(value, dtype=float) for key, value in given.items()}
        for key, value in values.items():
            signed = key in ("mu", "lower", "upper") or (name, key) == ("Cauchy", "alpha")
            open_end = name == "TruncatedNormal" and key in ("lower", "upper")
            if not ((signed | (value > 0)) & (np.isfinite(value) | open_end)).all():
                wanted = "finite" if signed else "positive and finite"
                raise ValueError(f"{key} of a {name} prior must be {wanted}, not {value}.")
        if not np.all(values.get("lower", 0) < values.get("upper", 1)):
            raise ValueError(f"lower must be below upper in a {name} prior.")
        kept = {key: value.tolist() for key, value in values.items() if np.isfinite(value).any()}
        object.__setattr__(self, "name", name)
        object.__setattr__(self, "parameters", kept)

    def __repr__(self) -> str:
        def show(value: Any) -> str:
            return f"[{', '.join(map(show, value))}]" if isinstance(value, list) else f"{value:.4g}"

        return f"{self.name}({', '.join(f'{k}={show(v)}' for k, v in self.parameters.items())})"

    @property
    def distribution(self) -> Any:
        """The PyMC class."""
        return getattr(pm, self.name)

    @property
    def proper(self) -> bool:
        """Whether the density integrates to one."""
        return not self.name.endswith("Flat")

    @property
    def bounds(self) -> tuple[Any, Any]:
        """The ends of the support."""
        lower = -np.inf if self.name in _REAL or self.name == "TruncatedNormal" else 0.0
        upper = 1.0 if self.name == "Beta" else np.inf
        return self.parameters.get("lower", lower), self.parameters.get("upper", upper)

    @property
    def unbounded(self) -> bool:
        """Whether the support is the whole real line."""
        return self.name in _REAL

    @property
    def spread(self) -> Any:
        """The scale parameter of an unbounded prior."""
        scales = (self.parameters[k] for k in ("sigma", "beta", "b", "s") if k in self.parameters)
        return next(scales, np.inf)

    def tensors(self) -> dict[str, TensorVariable]:
        """The parameters as inputs of a graph."""
        return {key: shared(value) for key, value in self.parameters.items()}

    def check_support(self, parameter: str, support: Support) -> None:
        """Refuse a prior that allows values which the parameter cannot take."""
        lower, upper = _RANGES[support]
        if np.min(self.bounds[0]) < lower or np.max(self.bounds[1]) > upper:
            raise ValueError(
                f'"{parameter}" lies between {lower} and {upper}, but {self} reaches outside. Use '
                'a prior within that range, such as Prior("TruncatedNormal", ..., lower=, upper=).'
            )

    def inside(self, value: Any) -> np.ndarray:
        """``value`` if the prior allows it, and else a point a little within the support."""
        lower, upper = (np.asarray(bound, dtype=float) for bound in self.bounds)
        with np.errstate(invalid="ignore"):
            margin = np.minimum((upper - lower) / 10, np.maximum(np.abs(value), 1e-3) / 10)
            return np.select(
                [value <= lower, value >= upper], [lower + margin, upper - margin], value
            )
