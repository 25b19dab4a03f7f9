"""The coordinates in which a vector of coefficients is sampled."""

from typing import Any

import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pytensor.tensor import TensorVariable


class Decorrelated(Transform):
    """Sample ``z``, where the coefficients are ``start + root @ z``.

    A transform cannot hold data of its own, so these ride along as the distribution's parameters.
    """

    name = "decorrelated"
    ndim_supp = 1

    def forward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        _size, start, _root, inverse, *_ = inputs
        return inverse @ (value - start)

    def backward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        _size, start, root, *_ = inputs
        return start + root @ value

    def log_jac_det(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        return inputs[4]


class Confined(Decorrelated):
    """The same, with the elements that have bounds then mapped into them.

    The first element, an intercept, makes up for those at the mean covariates.
    """

    def forward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        lower, upper, means = inputs[5:8]
        above, below = _distances(value, lower, upper)
        free = pt.switch(pt.isinf(lower) & pt.isinf(upper), value, pt.log(above) - pt.log(below))
        return super().forward(free[0].inc(means @ value), *inputs)

    def backward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        lower, upper, means = inputs[5:8]
        free = super().backward(value, *inputs)
        u = pt.switch(pt.isinf(lower) & pt.isinf(upper), 0, free)
        low, high = (pt.switch(pt.isinf(bound), 0, bound) for bound in (lower, upper))
        rising = low + pt.switch(pt.isinf(upper), pt.exp(u), (high - low) * pt.sigmoid(u))
        falling = pt.switch(pt.isinf(upper), free, high - pt.exp(-u))
        inside = pt.switch(pt.isinf(lower), falling, rising)
        return inside[0].inc(-(means * inside).sum())

    def log_jac_det(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        lower, upper = inputs[5:7]
        above, below = _distances(self.backward(value, *inputs), lower, upper)
        width = pt.switch(pt.isinf(upper - lower), 1, upper - lower)
        return inputs[4] + pt.log(above * below / width).sum()


class Shrunk(Decorrelated):
    """The same, with each slope then multiplied by the share of it that its prior keeps.

    Where a learned scale is small, the coordinates are then non-centred. The intercept makes up for
    it at the mean covariates. The shares, and a mark for the intercept, take the bounds' places.
    """

    def forward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        whole = value / inputs[5]
        return super().forward(whole + inputs[6] * (inputs[7] * (value - whole)).sum(), *inputs)

    def backward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        whole = super().backward(value, *inputs)
        kept = whole * inputs[5]
        return kept + inputs[6] * (inputs[7] * (whole - kept)).sum()

    def log_jac_det(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        return inputs[4] + pt.log(inputs[5]).sum()


def _distances(value: Any, lower: Any, upper: Any) -> tuple[Any, Any]:
    """How far each value is from its bounds, or 1 where there is none."""
    return (
        pt.switch(pt.isinf(lower), 1, value - pt.switch(pt.isinf(lower), 0, lower)),
        pt.switch(pt.isinf(upper), 1, pt.switch(pt.isinf(upper), 0, upper) - value),
    )
