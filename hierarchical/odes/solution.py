"""The states of an ODE model at each row, from CVODES or from a closed form."""

from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ltsurv.workflow.errors import listing
from ltsurv.workflow.inputs import shared

from ..outcomes import Tensors
from .specification import Specification
from .unknowns import Unknown

Slopes = Sequence[tuple[Unknown, TensorVariable]]


class Solution:
    """Builds the graph of the states.

    Parameters
    ----------
    atol : ndarray
        The solver's absolute tolerance for each state.
    """

    def __init__(self, spec: Specification, atol: np.ndarray) -> None:
        self._spec, self._atol = spec, atol
        if spec.rhs is not None:
            from ..cvodes import System

            states = list(spec.initial)
            self._system = System.from_rhs(spec.rhs, states, spec.parameters, spec.constants)

    def __call__(self, p: Tensors, rows: Tensors) -> Tensors:
        """A vector over the rows for each state, given the model's variables."""
        unknowns = self._spec.unknowns
        values = {each.name: p[each.exchangeable] for each in unknowns}
        return self.at_values(values, rows, [(u, p[u.beta]) for u in unknowns if u.formula])

    def at_values(self, unknowns: Tensors, rows: Tensors, slopes: Slopes = ()) -> Tensors:
        """The same, given each unknown as a scalar or by group, and any slopes that shift it."""
        spec = self._spec
        by_row = {k: rows[f"known_{k}"] for k, v in spec.knowns.items() if isinstance(v, str)}
        values = {**unknowns, **{k: shared(v) for k, v in spec.knowns.items() if k not in by_row}}
        if spec.solution is None:
            return self._integrated(values, by_row, slopes, rows)
        values = {k: v[rows["group"]] if v.ndim else v for k, v in values.items()}
        for each, beta in slopes:
            values[each.name] = each.shifted(values[each.name], rows[f"X_{each.name}"] @ beta)
        return self._closed(spec.solution, values | by_row, rows["time"] - shared(spec.t0))

    def _closed(
        self, solution: Callable[..., Any], values: Tensors, elapsed: TensorVariable
    ) -> Tensors:
        spec = self._spec
        initial = _Names(**{state: values[name] for state, name in spec.initial.items()})
        p = _Names(**{name: values[name] for name in spec.parameters + spec.constants})
        states = solution(elapsed, initial, p)
        if not isinstance(states, Mapping) or not states or set(states) - set(spec.initial):
            raise TypeError(
                f"solution must return a dict of tensors by state ({listing(spec.initial)})."
            )
        vectors = {state: pt.as_tensor(value) for state, value in states.items()}
        if bad := [state for state, value in vectors.items() if value.ndim > 1]:
            raise ValueError(f"solution must give {listing(bad)} one value for each element of t.")
        return {k: v if v.ndim else v + 0 * elapsed for k, v in vectors.items()}

    def _integrated(
        self, values: Tensors, by_row: Tensors, slopes: Slopes, rows: Tensors
    ) -> Tensors:
        from ..cvodes import solve

        spec = self._spec
        # Groups that share all their unknowns need one solve for each set of their columns.
        group = rows["group" if any(value.ndim for value in values.values()) else "series"]
        size = group.max() + 1
        values = {k: v[pt.arange(size)] if v.ndim else v for k, v in values.items()}
        values |= {k: pt.zeros(size)[group].set(v) for k, v in by_row.items()}
        for each, beta in slopes:
            # Setting X @ beta instead would count a group's gradient once for each of its rows.
            X = rows[f"X_{each.name}"]
            by_group = pt.zeros((size, X.shape[1]))[group].set(X)
            values[each.name] = each.shifted(values[each.name], by_group @ beta)

        def matrix(names: Sequence[str]) -> TensorVariable:
            # A sum and not pt.stack, which cannot mix values that vary by draw with fixed ones.
            unit = np.eye(len(names))
            columns = (values[name][..., None] * unit[i] for i, name in enumerate(names))
            return pt.add(pt.zeros((size, len(names))), *columns)

        states = solve(
            self._system,
            matrix(list(spec.initial.values())),
            matrix(spec.parameters),
            matrix(spec.constants),
            group,
            rows["time"],
            t0=shared(spec.t0),
            rtol=spec.rtol,
            atol=shared(self._atol),
            fixed_initial=[state for state, name in spec.initial.items() if name in spec.knowns],
        )
        return {state: states[:, i] for i, state in enumerate(spec.initial)}


class _Names(SimpleNamespace):
    """The ``y0`` or ``p`` that a closed form receives."""

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f'solution uses "{name}", but can read only {listing(vars(self), 30)} there. Correct '
            "the name, or add it to parameters, constants or initial."
        )
