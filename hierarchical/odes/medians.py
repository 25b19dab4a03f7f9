"""Sample a population's median in units of its own uncertainty.

With few groups, the median is known about as well as the groups agree, so it and the SD between
groups form a funnel. A transform that divides by that uncertainty removes the funnel, and leaves
the prior as stated.
"""

from functools import cache
from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pytensor.tensor import TensorVariable

from ltsurv.workflow.inputs import Prior, ReusableDist, distribution

from ..outcomes import Tensors


@cache
def _law(kind: str, keys: tuple[str, ...], log: bool) -> ReusableDist:
    """A transform sees only its variable's parameters, so the centre and width travel with them."""

    def prior(parameters: Any) -> TensorVariable:
        return distribution(kind, **dict(zip(keys, parameters[2:], strict=True)))

    return ReusableDist(
        f"{kind}Median",
        lambda value, *parameters: pm.logp(prior(parameters), value),
        lambda *parameters, size: prior(parameters),
        start=lambda centre, *_: pt.exp(centre) if log else centre,
    )


class _Standardised(Transform):
    """Sample ``(x - centre) / width``, where ``x`` is the variable or its log."""

    name = "standardised"

    def __init__(self, log: bool) -> None:
        self.log = log

    def forward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        centre, width = inputs[1:3]
        return ((pt.log(value) if self.log else value) - centre) / width

    def backward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        centre, width = inputs[1:3]
        return pt.exp(centre + width * value) if self.log else centre + width * value

    def log_jac_det(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        centre, width = inputs[1:3]
        return pt.log(width) + (centre + width * value if self.log else pt.zeros_like(value))


def standardised_median(
    model: pm.Model,
    name: str,
    prior: Prior,
    tensors: Tensors,
    centre: TensorVariable,
    variance: TensorVariable,
) -> TensorVariable:
    """Declare a variable whose prior, with the parameters ``tensors``, has a location and a scale.

    ``centre`` and ``variance`` are on the scale of that location.
    """
    width, log = 1 / pt.sqrt(1 / variance + 1 / tensors["sigma"] ** 2), prior.of_log is not None
    variable = _law(prior.name, tuple(tensors), log)(centre, width, *tensors.values())
    return model.register_rv(variable, name, default_transform=_Standardised(log))
