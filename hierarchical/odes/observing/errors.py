"""How a reading scatters about the solution. Each kind builds on a family of outcomes."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable as Tensor

from ltsurv.workflow.inputs import ReusableDist

from ...outcomes import FAMILIES, Outcome, Sampler, Tensors

_TINY = 1e-50  # stands for 0 where the reading allows it, and leaves every gradient finite
_CERTAIN = 8.0  # SDs beyond which a Normal's CDF is 1 in double precision


class Error(NamedTuple):
    """One kind of error."""

    family: str
    parameters: tuple[str, ...]
    steady: Callable[[np.ndarray, np.ndarray], np.ndarray]
    """``(level, size)`` on a scale where the error's SD is about constant. The size is the number
    of trials, or else a typical reading."""
    predictor: Callable[[Tensor, float], Tensor] = lambda level, least: level
    """The family's, from the solution and the least that it may be."""
    sd: Callable[[Tensor, Tensors], Tensor] | None = None
    """Stands in for the family's ``sigma``."""
    relative: bool = False
    """Whether it vanishes with the solution."""
    counted: bool = False

    def outcome(self, name: str, level: Tensor, p: Tensors, rows: Tensors, limit: Any) -> Outcome:
        """The distribution of the readings, which a ``limit`` censors unless it is None."""
        # A state that decays to nothing can end a rounding error below zero.
        least = _TINY if self.counted or limit is not None else 0
        p = {"sigma": pt.maximum(self.sd(level, p), least)} if self.sd else p
        sizes = {"exposure": 1.0, **rows}
        plain = FAMILIES[self.family].outcome(name, self.predictor(level, least), p, sizes)
        if limit is None:
            return plain
        draw, parameters = plain.numpy_sampler()
        sampler = Sampler(lambda rng, low, *q: np.maximum(draw(rng, *q), low), [limit, *parameters])
        variable = _CENSORED[self.family](limit, *parameters)
        return plain._replace(variable=variable, sampler=sampler)


def _log(level: Tensor, least: float) -> Tensor:
    return pt.log(pt.maximum(level, least))


def _logit(level: Tensor, least: float) -> Tensor:
    return _log(level, least) - _log(1 - level, least)


def _proportional(level: Tensor, p: Tensors) -> Tensor:
    return p["cv"] * abs(level)


def _combined(level: Tensor, p: Tensors) -> Tensor:
    return pt.sqrt(p["sigma"] ** 2 + (p["cv"] * level) ** 2)


ERRORS = {
    "normal": Error("normal", ("sigma",), lambda x, _: x),
    "student_t": Error("student_t", ("sigma", "nu"), lambda x, _: x),
    "lognormal": Error(
        "lognormal", ("sigma",), lambda x, _: np.log(x.clip(0)), _log, relative=True
    ),
    "proportional": Error(
        "normal",
        ("cv",),
        lambda x, size: np.arcsinh(300 * x / size),
        sd=_proportional,
        relative=True,
    ),
    "combined": Error(
        "normal", ("sigma", "cv"), lambda x, size: np.arcsinh(x / size), sd=_combined
    ),
    "poisson": Error(
        "poisson", (), lambda x, _: 2 * np.sqrt(x.clip(0) + 3 / 8), _log, counted=True
    ),
    "negative_binomial": Error(
        "negative_binomial",
        ("kappa",),
        lambda x, _: 2 * np.arcsinh(np.sqrt((x.clip(0) + 3 / 8) / 10)),
        _log,
        counted=True,
    ),
    "binomial": Error(
        "binomial",
        (),
        lambda x, n: 2 * n**0.5 * np.arcsin(x.clip(0, 1) ** 0.5),
        _logit,
        counted=True,
    ),
}


def _normal_logcdf(value: Tensor, mu: Tensor, sigma: Tensor) -> Tensor:
    # One formula for both tails, since a switch between two would put 0 * inf in the gradient.
    z = pt.minimum((value - mu) / sigma, _CERTAIN)
    return pt.log(pt.erfcx(-z / np.sqrt(2)) / 2) - z**2 / 2


def _censored(name: str, dist: Callable[..., Tensor], logcdf: Callable[..., Any]) -> ReusableDist:
    """A distribution whose values at or below a limit are recorded as that limit."""

    def logp(value: Tensor, limit: Tensor, *p: Tensor) -> Tensor:
        return pt.switch(value <= limit, logcdf(value, *p), pm.logp(dist(*p), value))

    return ReusableDist(
        f"Censored{name}", logp, lambda limit, *p, size: pt.maximum(dist(*p, size=size), limit)
    )


def _student_t(nu: Tensor, mu: Tensor, sigma: Tensor, size: Any = None) -> Tensor:
    return pm.StudentT.dist(nu, mu=mu, sigma=sigma, size=size)


_CENSORED = {
    "normal": _censored("Normal", pm.Normal.dist, _normal_logcdf),
    "lognormal": _censored(
        "LogNormal", pm.LogNormal.dist, lambda value, *p: _normal_logcdf(pt.log(value), *p)
    ),
    "student_t": _censored("T", _student_t, lambda value, *p: pm.logcdf(_student_t(*p), value)),
}
