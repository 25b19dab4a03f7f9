"""The default priors of every factory. They regularise where the data are silent, and yield
where they speak.

A Normal prior pulls harder the further the data lie from it. A Student-t's pull has a ceiling: with
4 degrees of freedom it moves an estimate by at most 1.25 SE**2 / scale, wherever the truth is.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .design import Design
from .priors import Prior

TAILS = 4
"""Degrees of freedom. Fewer would give an estimate that rests on its prior an infinite variance."""
WIDE = 2.5
"""The scale of an effect, in units of a large change in the predictor."""
LEVEL = 5.0
"""The scale of the logarithm of a typical lifetime or rate, about its crude estimate."""
ENOUGH = 5
"""The groups, or spare event times, that can hold down a heavy tail."""
AT_CENTRE = "at the typical covariates"


def _default(name: str, **parameters: Any) -> Prior:
    return Prior(name, plus=None, **parameters).noted("", default=True)


def real(centre: float = 0.0, scale: float = WIDE) -> Prior:
    """For a level or an effect."""
    return _default("StudentT", nu=TAILS, mu=centre, sigma=scale)


def positive(log_centre: float, scale: float, *, heavy: bool = True) -> Prior:
    """For a rate, size or shape. ``heavy`` tails need a likelihood that falls on both sides."""
    if heavy:
        return _default("LogStudentT", nu=TAILS, mu=log_centre, sigma=scale)
    return _default("LogNormal", mu=log_centre, sigma=scale)


def spread(scale: Any, count: Any = 0) -> Prior:
    """For an SD, of which ``count`` groups or rows tell. With enough of them it is half-Cauchy."""
    return _default("HalfStudentT", nu=1 if count >= ENOUGH else TAILS, sigma=scale)


def correlation() -> Prior:
    """For the correlation of two effects."""
    return _default("Uniform", lower=-1, upper=1)


def unrelated(centre: float, scale: float, estimates: Any = (), *, log: bool = False) -> Prior:
    """For effects that share nothing. It is Normal, so that they can be standardised.

    In place of heavy tails it is widened until the groups' rough ``estimates`` lie within 2 SDs.
    """
    reach = np.abs(np.asarray(estimates) - centre).max(initial=0) / 2
    return _default("LogNormal" if log else "Normal", mu=centre, sigma=max(scale, reach))


def slopes(design: Design, names: Sequence[str], unit: float = 1.0) -> list[Prior]:
    """For a design's coefficients, given their ``names`` in the posterior.

    Each is on the coefficient of its column's remainder, so that origins and units drop out.
    """
    priors = []
    for position, sums in enumerate(design.remainders.sums):
        plus = {names[i]: sums[i] for i in np.flatnonzero(sums).tolist() if i != position}
        prior = real(0, WIDE * unit / design.remainders.spread[position])
        priors.append(prior.moved(plus, "averaged over its higher-order terms"))
    return priors


def at_centre(prior: Prior, design: Design | None, names: Sequence[str]) -> Prior:
    """A prior of an intercept, moved to a design's typical covariates."""
    if design is None or not design.names:
        return prior
    centre = dict(zip(names, design.remainders.centre, strict=True))
    return prior.moved({**prior.plus, **centre}, AT_CENTRE)
