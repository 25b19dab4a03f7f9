"""Turn sensitivities into gradients.

One Op does this because the same sum, built from indexing Ops, takes Numba seconds to compile.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_default_op_cache_key


class ChainRule(Op):
    """Gradients in ``initial`` and ``parameters``, given the gradient in the states.

    ``solution`` comes from ``Solve`` with sensitivities, which has checked ``group``. The values of
    ``initial`` and ``parameters`` are not read, only their shapes.
    """

    __props__ = ("unknown",)
    gufunc_signature = "(g,s),(g,p),(n),(n,c,s),(n,s)->(g,s),(g,p)"

    def __init__(self, unknown: tuple[bool, ...]) -> None:
        self.unknown = unknown

    def make_node(self, *inputs: Any) -> Apply:
        tensors = [pt.as_tensor(value) for value in inputs]
        return Apply(self, tensors, [tensors[0].type(), tensors[1].type()])

    def infer_shape(self, node: Apply, shapes: Sequence[Any]) -> list[Any]:
        return list(shapes[:2])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        initial, parameters, group, solution, cotangent = inputs
        by_group = np.zeros((len(initial), solution.shape[1] - 1))
        np.add.at(by_group, group, np.einsum("ncs,ns->nc", solution[:, 1:], cotangent))
        d_initial = np.zeros(initial.shape)
        d_initial[:, list(self.unknown)] = by_group[:, parameters.shape[1] :]
        output_storage[0][0], output_storage[1][0] = d_initial, by_group[:, : parameters.shape[1]]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        raise NotImplementedError(
            "The ODE solver has no second derivatives. Take finite differences of the gradient."
        )


@register_funcify_default_op_cache_key(ChainRule)
def _funcify(op: ChainRule, node: Apply, **kwargs: Any) -> tuple[Callable[..., Any], int]:
    unknown = np.flatnonzero(op.unknown)

    @numba_njit
    def chain_rule(
        initial: Any, parameters: Any, group: Any, solution: Any, cotangent: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        d_initial, d_parameters = np.zeros(initial.shape), np.zeros(parameters.shape)
        n_parameters = parameters.shape[1]
        for point, g in enumerate(group):
            for i in range(initial.shape[1]):
                weight = cotangent[point, i]
                for j in range(n_parameters):
                    d_parameters[g, j] += weight * solution[point, 1 + j, i]
                for j, state in enumerate(unknown):
                    d_initial[g, state] += weight * solution[point, 1 + n_parameters + j, i]
        return d_initial, d_parameters

    cache_version = 1
    return chain_rule, cache_version
