"""A ``pm.CustomDist`` that is defined once and applied many times."""

from collections.abc import Callable
from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pymc.logprob.abstract import _icdf, _logccdf, _logcdf, _logprob
from pytensor.tensor import TensorVariable

Expression = Callable[..., Any]


def registrations(model: pm.Model) -> list[tuple[Any, type, Expression]]:
    """What PyMC's dispatchers hold for a model's CustomDists, which a pickle would leave behind."""
    kinds = {type(rv.owner.op) for rv in model.basic_RVs}
    custom = [kind for kind in kinds if issubclass(kind, CustomDistRV | CustomSymbolicDistRV)]
    dispatchers = (_logprob, _logcdf, _logccdf, _icdf)
    return [(d, k, d.registry[k]) for d in dispatchers for k in custom if k in d.registry]


class ReusableDist:
    """A distribution given by PyTensor expressions of a value and the parameters.

    Each call of ``pm.CustomDist`` makes a new class of Op, so no two models would share compiled
    code. A `ReusableDist` keeps the Op and applies it again.

    Parameters
    ----------
    logp, logcdf, logccdf, icdf : callable
        Functions of the value (or probability) and the parameters.
    draw : callable or None
        ``draw(*parameters, size=)`` gives a random variable built from PyMC's.
    start : callable, optional
        The support point, from the parameters.
    positive : bool
        Whether a latent variable is sampled on the log scale.
    """

    def __init__(
        self,
        name: str,
        logp: Expression,
        draw: Expression | None,
        *,
        logcdf: Expression | None = None,
        logccdf: Expression | None = None,
        icdf: Expression | None = None,
        start: Expression | None = None,
        signature: str | None = None,
        positive: bool = False,
    ) -> None:
        self.draw = draw
        self._options: dict[str, Any] = {"class_name": name, "logp": logp, "logcdf": logcdf}
        self._options["signature"] = signature
        if draw is not None:
            self._options["dist"] = lambda *inputs: draw(*inputs[:-1], size=inputs[-1])
        if start is not None:
            self._options["support_point"] = lambda rv, _, *p: pt.full_like(rv, start(*p))
        self._positive = positive
        self._dispatched = ((_logccdf, logccdf), (_icdf, icdf))  # CustomDist takes neither.
        self._ops: dict[tuple[Any, ...], Any] = {}

    def dist(self, *parameters: Any, **options: Any) -> TensorVariable:
        """A new ``pm.CustomDist.dist``, which takes PyMC's ``size`` and ``shape``."""
        variable = pm.CustomDist.dist(*parameters, **self._options, **options)
        return self._complete(len(parameters), variable)

    def variable(self, name: str, *parameters: Any, **options: Any) -> TensorVariable:
        """A new ``pm.CustomDist`` in the current model."""
        if self._positive and options.get("observed") is None:
            options.setdefault("default_transform", pm.distributions.transforms.log)
        variable = pm.CustomDist(name, *parameters, **self._options, **options)
        return self._complete(len(parameters), variable)

    def _complete(self, count: int, variable: TensorVariable) -> TensorVariable:
        # A symbolic Op's inputs begin with the size, and any other's with the generator as well.
        skip = 1 if self.draw is not None else 2
        for dispatcher, function in self._dispatched:
            if function is not None:
                register = dispatcher.register(type(variable.owner.op))
                register(lambda _, x, *inputs, f=function, **__: f(x, *inputs[skip:][:count]))
        return variable

    def __call__(self, *parameters: TensorVariable) -> TensorVariable:
        """A random variable with the shape of its parameters."""
        key = tuple(parameter.type for parameter in parameters)
        if key not in self._ops:
            node = self.dist(*(kind() for kind in key)).owner
            self._ops[key] = (node.op, node.inputs[self.draw is None], len(node.inputs))
        op, size, count = self._ops[key]
        if self.draw is None:
            return op.make_node(pt.random.shared_rng(seed=None), size, *parameters).default_output()
        generators = [pt.random.shared_rng(seed=None) for _ in range(count - len(key) - 1)]
        return op(size, *parameters, *generators)
