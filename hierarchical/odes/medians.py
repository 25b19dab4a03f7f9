"""Sample a population's median in units of its own uncertainty.

With few groups, the median is known about as well as the groups agree, so it and the SD between
groups form a funnel. A transform that divides by that uncertainty removes the funnel, and leaves
the prior as stated.
"""

from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pytensor.tensor import TensorVariable

from ltsurv.workflow.laws import Law

from ..outcomes import Tensors


def _law(distribution: Any, natural: Any) -> Law:
    # A transform sees only its variable's parameters, so the centre and width travel among them.
    return Law(
        f"{distribution.__name__}Median",
        lambda value, mu, sigma, centre, width: pm.logp(distribution.dist(mu, sigma), value),
        lambda mu, sigma, centre, width, size: distribution.dist(mu, sigma, size=size),
        start=lambda mu, sigma, centre, width: natural(centre),
    )


_LAWS = {"Normal": _law(pm.Normal, pt.as_tensor), "LogNormal": _law(pm.LogNormal, pt.exp)}


class _Standardised(Transform):
    """Sample ``(x - centre) / width``, where ``x`` is the variable or its log."""

    name = "standardised"

    def __init__(self, log: bool) -> None:
        self.log = log

    def forward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        centre, width = inputs[3:5]
        return ((pt.log(value) if self.log else value) - centre) / width

    def backward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        centre, width = inputs[3:5]
        return pt.exp(centre + width * value) if self.log else centre + width * value

    def log_jac_det(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        centre, width = inputs[3:5]
        return pt.log(width) + (centre + width * value if self.log else pt.zeros_like(value))


def standardised_median(
    model: pm.Model,
    name: str,
    kind: str,
    tensors: Tensors,
    centre: TensorVariable,
    variance: TensorVariable,
) -> TensorVariable:
    """Declare a Normal or LogNormal variable. ``centre`` and ``variance`` are on its link scale."""
    width = 1 / pt.sqrt(1 / variance + 1 / tensors["sigma"] ** 2)
    variable = _LAWS[kind](tensors["mu"], tensors["sigma"], centre, width)
    transform = _Standardised(log=kind == "LogNormal")
    return model.register_rv(variable, name, default_transform=transform)
