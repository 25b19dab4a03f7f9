"""A prior as plain data: a PyMC distribution's name and its parameters."""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ..errors import check_choice, listing
from .dists import ReusableDist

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
    "LogStudentT": {"nu": None, "mu": 0, "sigma": 1},
    "Exponential": {"lam": None},
    "Gamma": {"alpha": None, "beta": None},
    "InverseGamma": {"alpha": None, "beta": None},
    "Weibull": {"alpha": None, "beta": None},
    "HalfFlat": {},
}
_BOUNDED: dict[str, dict[str, float | None]] = {
    "Uniform": {"lower": 0, "upper": 1},
    "Beta": {"alpha": None, "beta": None},
    "LKJ": {"eta": 1},
    "TruncatedNormal": {"mu": 0, "sigma": 1, "lower": -np.inf, "upper": np.inf},
}
_FOR_SLOPES: dict[str, dict[str, float | None]] = {"Horseshoe": {"share": 0.2, "slab": 1, "nu": 4}}
_DISTRIBUTIONS = _REAL | _POSITIVE | _BOUNDED | _FOR_SLOPES
_RANGES = {"real": (-np.inf, np.inf), "positive": (0, np.inf), "correlation": (-1, 1)}
_OF_LOG = {"LogNormal": "Normal", "LogStudentT": "StudentT"}

_LOG_STUDENT_T = ReusableDist(
    "LogStudentT",
    lambda x, nu, mu, sigma: pt.switch(
        x > 0, pm.logp(pm.StudentT.dist(nu, mu=mu, sigma=sigma), pt.log(x)) - pt.log(x), -np.inf
    ),
    lambda nu, mu, sigma, size: pt.exp(pm.StudentT.dist(nu, mu=mu, sigma=sigma, size=size)),
    icdf=lambda q, nu, mu, sigma: pt.exp(pm.icdf(pm.StudentT.dist(nu, mu=mu, sigma=sigma), q)),
    start=lambda nu, mu, sigma: pt.exp(mu),
)
_LKJ = ReusableDist(
    "LKJ",
    lambda x, eta: pm.logp(pm.Beta.dist(eta, eta), (x + 1) / 2) - np.log(2),
    lambda eta, size: 2 * pm.Beta.dist(eta, eta, size=size) - 1,
    start=pt.zeros_like,
)
_OUR_OWN = {"LogStudentT": _LOG_STUDENT_T, "LKJ": _LKJ}


def distribution(name: str, shape: Any = None, **parameters: Any) -> TensorVariable:
    """An unnamed random variable of any distribution that a `Prior` may name."""
    if name not in _OUR_OWN:
        return getattr(pm, name).dist(**parameters, shape=shape)
    if shape is not None:
        widened = "mu" if "mu" in parameters else "eta"
        parameters[widened] = pt.broadcast_to(parameters[widened], shape)
    return _OUR_OWN[name](*(parameters[key] for key in _DISTRIBUTIONS[name]))


def support_of(name: str, key: str) -> Support:
    """The values that one parameter of a distribution can take."""
    signed = key in ("mu", "lower", "upper") or (name, key) == ("Cauchy", "alpha")
    return "real" if signed else "positive"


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
        TruncatedNormal. LogStudentT, which PyMC lacks, is that of a number whose log is StudentT.
        LKJ is for the correlations of group effects: ``eta=1`` is uniform, and more shrinks them.
        Horseshoe is the regularised one, for all the slopes of a formula, each per SD of its
        covariate: about a ``share`` of them matter, and those follow a t with the scale ``slab``.
    plus : dict of str to float, optional
        Multiples of other parameters. The prior is then on the sum of the parameter and these, or
        for a LogNormal or LogStudentT on the parameter times their exponential. An intercept with
        ``plus={"beta[age]": 60}`` has its prior at age 60.
    **parameters
        Numbers or, for a vector of coefficients, one number for each. A `Prior` in place of a
        number is learned: ``sigma`` of "beta" is then the parameter ``beta_sigma``.

    Examples
    --------
    >>> lt.Prior("Normal", mu=0, sigma=5)
    Normal(mu=0, sigma=5)
    >>> lt.Prior("Normal", sigma=lt.Prior("HalfNormal"))
    Normal(mu=0, sigma=HalfNormal(sigma=1))
    """

    name: str
    parameters: Mapping[str, Any]
    plus: Mapping[str, float]
    where: str = field(compare=False)
    """Words for where it holds, such as "at the typical covariates"."""
    default: bool = field(compare=False)
    """Whether a factory chose it."""

    def __init__(
        self, name: str, *, plus: Mapping[str, float] | None = None, **parameters: Any
    ) -> None:
        check_choice("name", name, _DISTRIBUTIONS)
        defaults = _DISTRIBUTIONS[name]
        given = defaults | parameters
        if len(given) > len(defaults) or any(value is None for value in given.values()):
            raise ValueError(
                f"A {name} prior takes {listing(defaults) or 'no parameters'}, "
                f"but was given {listing(parameters) or 'none'}."
            )
        held = {key: value for key, value in given.items() if isinstance(value, Prior)}
        for key, inner in held.items():
            if key in ("lower", "upper") or name in ("LKJ", "Horseshoe") or not inner.proper:
                raise ValueError(f"{key} of a {name} prior cannot be {inner}. Give a number.")
            inner.check_support(f"{key} of a {name} prior", support_of(name, key))
        values = {k: np.asarray(1 if k in held else v, dtype=float) for k, v in given.items()}
        if name == "Horseshoe" and (any(map(np.ndim, values.values())) or values["share"] >= 1):
            raise ValueError("A Horseshoe takes single numbers, and a share between 0 and 1.")
        for key, value in values.items():
            signed = support_of(name, key) == "real"
            open_end = name == "TruncatedNormal" and key in ("lower", "upper")
            if not ((signed | (value > 0)) & (np.isfinite(value) | open_end)).all():
                wanted = "finite" if signed else "positive and finite"
                raise ValueError(f"{key} of a {name} prior must be {wanted}, not {value}.")
        if not np.all(values.get("lower", 0) < values.get("upper", 1)):
            raise ValueError(f"lower must be below upper in a {name} prior.")
        kept = {key: value.tolist() for key, value in values.items() if np.isfinite(value).any()}
        vars(self).update(name=name, parameters=kept | held, plus={}, where="", default=False)
        if plus:
            vars(self).update(vars(self.moved(plus)))

    def _with(self, **fields: Any) -> Self:
        changed = copy(self)
        vars(changed).update(fields)
        return changed

    def moved(self, plus: Mapping[str, float], where: str = "") -> Self:
        """The same distribution, for the parameter ``plus`` multiples of others."""
        multiples = {name: float(value) for name, value in plus.items()}
        if multiples and not (self.name in _OF_LOG or (self.unbounded and self.proper)):
            raise ValueError(f"plus= needs a prior with a location to move, not {self.name}.")
        if not np.isfinite(list(multiples.values())).all():
            raise ValueError(f"The multiples in plus= must be finite, not {multiples}.")
        return self._with(plus=multiples, where=where if multiples else "")

    def noted(self, where: str, *, default: bool) -> Self:
        """The same prior, with other words for where it holds and who chose it."""
        return self._with(where=where, default=default)

    def __repr__(self) -> str:
        def show(value: Any) -> str:
            if isinstance(value, Prior):
                return repr(value)
            return f"[{', '.join(map(show, value))}]" if isinstance(value, list) else f"{value:.4g}"

        arguments = [f"{key}={show(value)}" for key, value in self.parameters.items()]
        if self.plus and not self.where:
            arguments.append(f"plus={self.plus}")
        return f"{self.name}({', '.join(arguments)}) {self.where}".strip()

    @property
    def learned(self) -> bool:
        """Whether it has parameters of its own to estimate."""
        held = any(isinstance(value, Prior) for value in self.parameters.values())
        return held or self.name == "Horseshoe"

    @property
    def typical(self) -> Self:
        """The same, with the median of each prior that it holds in its place."""
        items = self.parameters.items()
        held = {k: v.quantile(0.5).tolist() for k, v in items if isinstance(v, Prior)}
        return self._with(parameters={**self.parameters, **held}) if held else self

    @property
    def of_log(self) -> Self | None:
        """The prior of the parameter's logarithm, if that is Normal or StudentT."""
        return self._with(name=_OF_LOG[self.name]) if self.name in _OF_LOG else None

    @property
    def proper(self) -> bool:
        """Whether the density integrates to one."""
        return not self.name.endswith("Flat")

    @property
    def bounds(self) -> tuple[Any, Any]:
        """The ends of the support."""
        if self.name == "LKJ":
            return _RANGES["correlation"]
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
        given = self.typical.parameters
        scales = (given[key] for key in ("sigma", "beta", "b", "s") if key in given)
        return next(scales, np.inf)

    def cdf(self, values: np.ndarray) -> np.ndarray:
        """The distribution function of a proper prior."""
        from .cumulative import CDFS

        with np.errstate(all="ignore"):
            inside = np.clip(values, *self.bounds)
            given = self.typical.parameters
            return CDFS[self.name](inside, **{k: np.array(v) for k, v in given.items()})

    def quantile(self, probability: Any) -> np.ndarray:
        """The inverse of `cdf`, by bisection on a scale that spans all the floats."""
        low, high = np.array(-700.0), np.array(700.0)
        for _ in range(64):
            middle = (low + high) / 2
            short = self.cdf(1e-100 * np.sinh(middle)) < probability
            low, high = np.where(short, middle, low), np.where(short, high, middle)
        return 1e-100 * np.sinh(high)

    def check_support(self, parameter: str, support: Support) -> None:
        """Refuse a prior that allows values which the parameter cannot take."""
        if self.name == "Horseshoe":
            raise ValueError(
                f'A Horseshoe is for all the slopes of a formula, as in "beta", not "{parameter}".'
            )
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
            outside = [value <= lower, value >= upper]
            return np.select(outside, [lower + margin, upper - margin], value)
