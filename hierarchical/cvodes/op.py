"""The solver as a PyTensor Op."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import disconnected_type, grad_not_implemented
from pytensor.graph import Apply, FunctionGraph, Op, Variable, node_rewriter
from pytensor.tensor import TensorLike, TensorVariable
from pytensor.tensor.rewriting.basic import register_specialize

from ltsurv.workflow.numba_backend import numba_njit, register_funcify_and_cache_key

from . import library, linking
from .events import N_FIELDS
from .kernel import solve_draw
from .library import address_of
from .stacks import STACK_SIZE
from .system import System

if TYPE_CHECKING:
    from ltsurv.workflow.samplers import Tape

# The Op's inputs, in order, with their types and dimensions.
_INPUTS = {
    "initial": ("float64", ("group", "state")),
    "parameters": ("float64", ("group", "parameter")),
    "constants": ("float64", ("group", "constant")),
    "group": ("int64", ("point",)),
    "time": ("float64", ("point",)),
    "t0": ("float64", ()),
    "atol": ("float64", ("state",)),
    "regimen": ("int64", ("point",)),
    "doses": ("float64", ("dose", "field")),
}
_MANY_DRAWS = 32  # Fewer are solved one by one, so that each result depends on its draw alone.


def solve(
    system: System,
    initial: TensorLike,
    parameters: TensorLike,
    constants: TensorLike,
    group: TensorLike,
    time: TensorLike,
    *,
    t0: TensorLike = 0.0,
    rtol: float = 1e-6,
    atol: TensorLike = 1e-8,
    fixed_initial: Sequence[str] = (),
    doses: TensorLike | None = None,
    regimen: TensorLike | None = None,
) -> TensorVariable:
    """Solve ``system`` for each group by CVODES' BDF method, at the points ``(group, time)``.

    Parameters
    ----------
    system
        The equations.
    initial, parameters, constants
        One row per group, and one column per state, parameter and constant.
    group, time
        The points wanted, in any order: a row number, and a time no earlier than ``t0``.
    t0
        The time at which the states equal ``initial``.
    rtol, atol
        Relative and absolute tolerances. ``atol`` is positive: a scalar or one value per state.
    fixed_initial
        States whose initial value is known. Its gradient is not computed, and reads as zero.
    doses
        For a system that is `dosed`: rows of (regimen, time, amount, state's position, duration),
        sorted by the first two. A duration of 0 is a bolus. A point at a dose's time precedes it.
    regimen
        The regimen of each point's group. The default is the group's own number.

    Returns
    -------
    TensorVariable
        One row per point and one column per state, with first derivatives in ``initial`` and
        ``parameters``. All rows of a group that cannot be solved are NaN.

    Raises
    ------
    SolverUnavailableError
        If ``sundials4py`` or its C functions are missing.
    """
    if strangers := [name for name in fixed_initial if name not in system.states]:
        raise ValueError(f"fixed_initial has {strangers}. Choose from {list(system.states)}.")
    if not 0 < rtol < 1:
        raise ValueError(f"rtol must be between 0 and 1, such as 1e-6, not {rtol}.")
    if doses is not None and not system.routes:
        raise ValueError("This system takes no doses. Pass system.dosed().")
    library.load()
    tolerance = pt.as_tensor(atol, dtype="float64" if isinstance(atol, float) else None)
    if tolerance.ndim == 0:
        tolerance = pt.full((len(system.states),), tolerance)
    op = Solve(system, float(rtol), tuple(name not in fixed_initial for name in system.states))
    dosing = (
        group if regimen is None else regimen,
        np.empty((0, N_FIELDS)) if doses is None else doses,
    )
    inputs = initial, parameters, constants, group, time, t0, tolerance, *dosing
    return cast(TensorVariable, op(*inputs))


class Solve(Op):
    """The states at each point, of shape (point, state).

    With ``sensitivities`` the shape is (point, column, state). The columns are the states, their
    derivatives in each parameter, and their derivatives in each ``unknown`` initial value.
    """

    __props__ = ("system", "rtol", "unknown", "sensitivities")

    def __init__(
        self, system: System, rtol: float, unknown: tuple[bool, ...], sensitivities: bool = False
    ) -> None:
        self.system, self.rtol, self.unknown = system, rtol, unknown
        self.sensitivities = sensitivities
        self.sizes = (len(system.states), len(system.parameters), len(system.constants))
        self.n_columns = 1 + len(system.parameters) + sum(unknown) if sensitivities else 1
        self.point_shape = (self.n_columns, self.sizes[0]) if sensitivities else self.sizes[:1]
        inputs = ",".join(f"({','.join(dims)})" for _, dims in _INPUTS.values())
        self.gufunc_signature = f"{inputs}->(point,{'column,' if sensitivities else ''}state)"

    def __str__(self) -> str:
        return f"CVODES{{{self.system.digest[:8]}, sensitivities={self.sensitivities}}}"

    def link(self) -> linking.Linked:
        return linking.link(self.system, self.rtol, self.unknown, self.n_columns)

    def with_sensitivities(self) -> "Solve":
        return Solve(self.system, self.rtol, self.unknown, sensitivities=True)

    def make_node(self, *inputs: Any) -> Apply:
        tensors = []
        for value, (name, (dtype, dims)) in zip(inputs, _INPUTS.items(), strict=True):
            tensor = pt.as_tensor(value)
            if tensor.ndim != len(dims) or not np.can_cast(tensor.dtype, dtype, "same_kind"):
                raise TypeError(f"{name} must be {dtype} of shape {dims}, not {tensor.type}.")
            tensors.append(tensor.astype(dtype))
        shape = (tensors[4].type.shape[0], *self.point_shape)
        return Apply(self, tensors, [pt.tensor(dtype="float64", shape=shape)])

    def infer_shape(self, node: Apply, shapes: Sequence[Any]) -> list[tuple[Any, ...]]:
        return [(shapes[4][0], *self.point_shape)]

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        output_storage[0][0] = self.batched(*(np.asarray(value)[None] for value in inputs))[0]

    def batched(self, *inputs: np.ndarray) -> np.ndarray:
        """Solve many draws without the GIL. Each input has a leading axis of draws, or of 1."""
        arrays = tuple(
            np.require(value, dtype, ["C", "ALIGNED", "WRITEABLE", "ENSUREARRAY"])
            for value, (dtype, _) in zip(inputs, _INPUTS.values(), strict=True)
        )
        if [array.ndim - 1 for array in arrays] != [len(dims) for _, dims in _INPUTS.values()]:
            raise ValueError("Each input needs exactly one leading axis of draws.")
        (n_draws,) = np.broadcast_shapes(*(array.shape[:1] for array in arrays))
        n_points, n_groups = arrays[4].shape[1], arrays[0].shape[1]
        many = n_draws >= _MANY_DRAWS and all(len(array) == 1 for array in arrays[3:])
        if many and 0 < 2 * n_groups <= STACK_SIZE and _similar(arrays[1]):
            return self._side_by_side(arrays, n_draws).reshape(n_draws, n_points, *self.point_shape)
        out = np.empty((n_draws, n_points, self.n_columns * self.sizes[0]))
        address = self.link().address
        linking.batch_loop()(address, arrays, self.sizes, out)
        return out.reshape(n_draws, n_points, *self.point_shape)

    def _side_by_side(self, arrays: Sequence[np.ndarray], n_draws: int) -> np.ndarray:
        """Solve draws as further groups, so that a model of few groups fills its stacks."""
        *by_group, group, time, t0, atol, regimen, doses = arrays
        n_groups = by_group[0].shape[1]
        if group.size and not 0 <= group.min() <= group.max() < n_groups:
            raise ValueError("group must hold row numbers of initial, counted from 0.")
        rows = [np.concatenate(np.broadcast_to(v, (n_draws, *v.shape[1:])))[None] for v in by_group]
        group = (group + n_groups * np.arange(n_draws)[:, None]).reshape(1, -1)
        time, regimen = np.tile(time, n_draws), np.tile(regimen, n_draws)
        return self.batched(*rows, group, time, t0, atol, regimen, doses)

    def beside_gradient(self, *inputs: Variable) -> Variable | None:
        """The values from the solve with sensitivities, which is then the only one."""
        if self.sensitivities:
            return None
        return pt.as_tensor(self.with_sensitivities()(*inputs))[:, 0]

    def taped(self, tape: "Tape", *inputs: Any) -> Any:
        """Record a solve."""
        initial, parameters, constants, group, time, t0, atol, regimen, doses = inputs
        header = [
            self.link().address,
            np.shape(initial)[0],
            len(time),
            np.size(constants),
            len(doses),
        ]
        known = np.r_[time, np.ravel(constants), t0, np.ravel(doses), atol]
        context = np.r_[header, group, regimen].astype(np.int64)
        size = (len(time), *self.point_shape)
        return tape.call(linking.tape_loop().address, context, [initial, parameters, known], size)

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[name not in ("group", "atol", "regimen", "doses")] for name in _INPUTS]

    def pullback(
        self,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        cotangents: Sequence[Variable],
    ) -> list[Variable]:
        if self.sensitivities:
            raise NotImplementedError(
                "The ODE solver has no second derivatives. Take finite differences of the gradient."
            )
        initial, _, constants, group, time, t0, *_ = map(pt.as_tensor, inputs)
        slopes = pt.as_tensor(self.with_sensitivities()(*inputs))[:, 1:]
        by_point = (slopes * pt.as_tensor(cotangents[0])[:, None]).sum(axis=2)
        by_group = pt.zeros((initial.shape[0], by_point.shape[1]))[group].inc(by_point)
        by_initial, count = pt.zeros_like(initial), self.sizes[1]
        if any(self.unknown):
            by_initial = by_initial[:, np.flatnonzero(self.unknown)].set(by_group[:, count:])
        return [
            by_initial,
            by_group[:, :count],
            grad_not_implemented(self, 2, constants, "Make the constant a parameter."),
            disconnected_type(),
            grad_not_implemented(self, 4, time, "Times must be known."),
            grad_not_implemented(self, 5, t0, "Estimate a lag inside the system instead."),
            *(disconnected_type() for _ in range(3)),
        ]


def _similar(parameters: np.ndarray) -> bool:
    """Whether few draws stand far above the rest. A stack costs what its hardest member does."""
    sizes = np.sort(np.abs(parameters), axis=0)
    return bool((sizes[len(sizes) * 19 // 20] <= 2 * sizes[len(sizes) // 2]).all())


@register_specialize
@node_rewriter([Solve])
def reuse_sensitivity_solve(fgraph: FunctionGraph, node: Apply) -> list[Variable] | None:
    """Read the values from the gradient's solve, where the graph has one."""
    op = cast(Solve, node.op)
    if op.sensitivities:
        return None
    for other, _ in fgraph.clients[node.inputs[0]]:
        if other.op == op.with_sensitivities() and other.inputs == node.inputs:
            return [cast(TensorVariable, other.outputs[0])[:, 0]]
    return None


@register_funcify_and_cache_key(Solve)
def _funcify(op: Solve, node: Apply, **kwargs: Any) -> tuple[Callable[..., Any], str]:
    symbol, sizes, point_shape = op.link().symbol, op.sizes, op.point_shape

    @numba_njit
    def cvodes(
        initial: Any,
        parameters: Any,
        constants: Any,
        group: Any,
        time: Any,
        t0: Any,
        atol: Any,
        regimen: Any,
        doses: Any,
    ) -> np.ndarray:
        inputs = (
            np.ascontiguousarray(initial),
            np.ascontiguousarray(parameters),
            np.ascontiguousarray(constants),
            np.ascontiguousarray(group),
            np.ascontiguousarray(time),
            t0.item(),
            np.ascontiguousarray(atol),
            np.ascontiguousarray(regimen),
            np.ascontiguousarray(doses),
        )
        out = np.empty((len(time), *point_shape))
        solve_draw(address_of(symbol), inputs, sizes, out)
        return out

    return cvodes, f"{symbol}_{op.sensitivities}"
