"""The estimated quantities of an ODE model: their names, priors and scales."""

from collections.abc import Mapping, Sequence
from copy import copy
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from ltsurv.workflow.graphs import rebuild
from ltsurv.workflow.priors import Prior, Support
from ltsurv.workflow.program import Program

_NORMAL_ON = {"": "Normal", "log": "LogNormal"}


class Unknown:
    """A parameter or initial value, with the scale on which it is unbounded.

    Attributes
    ----------
    top : str
        The variable that carries the prior: the population's median under partial pooling.
    guide : Prior
        The proper prior from which the search for starting values sets out.
    link : {"", "log", "logit"}
        The scale of that search, and the one on which a population is Normal.
    formula : str or None
        Covariates, whose coefficients ``beta`` add to the unknown on that scale.
    exchangeable : str
        The variable that holds the unknown less its covariates' part.
    """

    def __init__(
        self,
        name: str,
        prior: Prior,
        pooling: str,
        formula: str | None,
        overrides: Mapping[str, Any],
    ) -> None:
        self.name, self.pooling, self.formula = name, pooling, formula
        # A default is told from an override by identity, and one Prior may be given as both.
        self.prior = copy(prior)
        self.beta = f"{name}_beta"
        self.exchangeable = f"adjusted_{name}" if formula and pooling == "partial" else name
        self.top = f"{name}_median" if pooling == "partial" else name
        override = overrides.get(self.top)
        self.guide = override if isinstance(override, Prior) and override.proper else prior
        if any(np.ndim(value) for value in self.guide.parameters.values()):
            raise ValueError(f'The prior of "{self.top}" must have single numbers as parameters.')
        self.support: Support = "positive" if prior.bounds[0] >= 0 else "real"
        self.guide.check_support(self.top, self.support)
        self.link = "log" if self.support == "positive" else ""
        if self.guide.name == "Beta":
            self.link = "logit"
        self.sd = f"{name}_{self.link}_sd" if self.link else f"{name}_sd"

    def linked(self, value: Any, xp: Any = pt) -> Any:
        """A value on the unbounded scale. ``xp`` is PyTensor or NumPy."""
        if self.link == "logit":
            return xp.log(value) - xp.log1p(-value)
        return xp.log(value) if self.link else value

    def natural(self, linked: Any, xp: Any = pt) -> Any:
        """The inverse of `linked`."""
        if self.link == "logit":
            return 1 / (1 + xp.exp(-linked))
        return xp.exp(linked) if self.link else linked

    def shifted(self, value: Any, amount: Any) -> Any:
        """A value moved by ``amount`` on the unbounded scale."""
        return self.natural(self.linked(value) + amount)

    def is_normal(self, prior: Prior) -> bool:
        """Whether a prior is Normal on the unbounded scale."""
        return prior.name == _NORMAL_ON.get(self.link)

    @property
    def unit(self) -> float:
        """A plausible difference between groups, on the unbounded scale."""
        return 0.5 if self.link else self.normal[1]

    @property
    def search_pooling(self) -> str:
        """The search for starting values knows no covariates, so it lets their groups part."""
        return "partial" if self.formula else self.pooling

    @property
    def limits(self) -> np.ndarray:
        """The ends of the range of values that a group can take, on the unbounded scale."""
        if self.search_pooling == "partial":
            return np.array([-np.inf, np.inf])
        with np.errstate(divide="ignore"):
            return self.linked(np.array(self.guide.bounds, dtype=float), np)

    @cached_property
    def normal(self) -> tuple[float, float]:
        """The centre and SD of a Normal that resembles the prior on the unbounded scale."""
        prior = self.guide
        if self.is_normal(prior):
            return prior.parameters["mu"], prior.parameters["sigma"]
        low, middle, high = self.linked(_quantiles(prior, [0.16, 0.5, 0.84]), np)
        return float(middle), float(high - low) / 2


def _quantiles(prior: Prior, probabilities: Sequence[float]) -> np.ndarray:
    """Rough quantiles from the density on a grid, since not every prior has an inverse CDF."""
    lower, upper = prior.bounds
    grids = [np.exp(np.linspace(-80, 80, 16_000))] if lower >= 0 else []
    if np.isfinite(upper - lower):
        grids.append(np.linspace(lower, upper, 2000))
    if prior.unbounded or prior.name == "TruncatedNormal":
        centre = np.clip(prior.parameters.get("mu", prior.parameters.get("alpha")), lower, upper)
        grids.append(centre + prior.spread * np.linspace(-20, 20, 4000))
    grid = np.unique(np.concatenate(grids))
    grid = grid[(grid > lower) & (grid < upper)]
    value = pt.dvector()
    logp = pm.logp(prior.distribution.dist(**prior.tensors()), value)
    log_mass = Program([value], rebuild([logp], {}))(grid)[0] + np.log(np.gradient(grid))
    mass = np.cumsum(np.nan_to_num(np.exp(log_mass - np.nanmax(log_mass))))
    return np.interp(probabilities, mass / mass[-1], grid)
