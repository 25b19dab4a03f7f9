"""The estimated quantities of an ODE model: their names, priors and scales."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt

from ltsurv.workflow.inputs import Prior, Support
from ltsurv.workflow.modelling import Link, logged


class Unknown:
    """A parameter or initial value, with the scale on which it is unbounded.

    Attributes
    ----------
    top : str
        The variable that carries the prior: the population's median under partial pooling.
    guide : Prior
        The proper prior from which the search for starting values sets out.
    link : Link
        The scale of that search, and the one on which a population is Normal.
    formula : str or None
        Covariates, whose coefficients ``beta`` add to the unknown on that scale.
    adjusted, exchangeable : str
        The variable that holds the unknown less its covariates' part, and the form of it that the
        model reads, which is its logarithm if ``in_logs``.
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
        self.prior = prior
        self.beta = f"{name}_beta"
        self.adjusted = f"adjusted_{name}" if formula and pooling == "partial" else name
        self.top = f"{name}_median" if pooling == "partial" else name
        override = overrides.get(self.top)
        given = isinstance(override, Prior) and override.proper and not override.default
        self.guide: Prior = overrides[self.top] if given else prior
        if any(np.ndim(value) for value in self.guide.parameters.values()):
            raise ValueError(f'The prior of "{self.top}" must have single numbers as parameters.')
        self.support: Support = "positive" if prior.bounds[0] >= 0 else "real"
        self.guide.check_support(self.top, self.support)
        self.link = Link.LOG if self.support == "positive" else Link.IDENTITY
        if self.guide.name == "Beta":
            self.link = Link.LOGIT
        self.linked, self.natural = self.link.linked, self.link.natural
        self.sd = f"{name}_{self.link}_sd" if self.link else f"{name}_sd"
        self.in_logs = bool(formula) and self.link == "log"
        self.exchangeable = logged(self.adjusted) if self.in_logs else self.adjusted

    def shifted(self, value: Any, amount: Any, xp: Any = pt) -> Any:
        """The unknown, from its `exchangeable` form and its covariates' part."""
        return self.natural((value if self.in_logs else self.linked(value, xp)) + amount, xp)

    def on_link(self, prior: Prior) -> Prior | None:
        """A prior as one of the unbounded scale, if it is Normal or StudentT there."""
        if self.link:
            return prior.of_log if self.link == "log" else None
        return prior if prior.name in ("Normal", "StudentT") else None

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

    def at(self, z: np.ndarray) -> np.ndarray:
        """Its values at ``z`` SDs from the centre of its prior, within its limits."""
        return self.natural(np.clip(self.normal[0] + self.normal[1] * z, *self.limits), np)

    @cached_property
    def normal(self) -> tuple[float, float]:
        """The centre and SD of a Normal that resembles the prior on the unbounded scale."""
        prior = self.guide
        if self.on_link(prior):
            return prior.parameters["mu"], prior.parameters["sigma"]
        low, middle, high = self.linked(prior.quantile(np.array([0.16, 0.5, 0.84])), np)
        return float(middle), float(high - low) / 2
