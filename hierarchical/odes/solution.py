"""Expressions of an ODE model's states at each row, from CVODES or from a closed form."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ltsurv.workflow.errors import listing
from ltsurv.workflow.evaluation import Batched
from ltsurv.workflow.inputs import shared

from ..outcomes import Arrays, Tensors
from .algebra import Expression, Width
from .dosing import Regimens
from .specification import Specification
from .unknowns import Unknown

Slopes = Sequence[tuple[Unknown, TensorVariable]]
Wanted = Mapping[str, Expression]


class Solution:
    """Builds the graph of the states, and of what follows from them.

    Parameters
    ----------
    atol : ndarray
        The solver's absolute tolerance for each state.
    """

    def __init__(self, spec: Specification, atol: np.ndarray, doses: Regimens | None) -> None:
        self._spec, self.atol, self._doses = spec, atol, doses
        if spec.rhs is not None:
            from ..cvodes import System, condensed

            system = System.from_rhs(spec.rhs, list(spec.initial), spec.parameters, spec.constants)
            self._system, products = condensed(system)
            self._products = dict(zip(self._system.parameters, products, strict=True))
            if doses is not None:
                known = [name for name in spec.derived if spec.is_known(name)]
                self._system = self._system.dosed(spec.lag, spec.bioavailability, known)

    def __call__(self, p: Tensors, rows: Tensors, wanted: Wanted) -> Tensors:
        """A vector over the rows for each expression, given the model's variables."""
        unknowns = self._spec.unknowns
        values = {each.name: p[each.exchangeable] for each in unknowns}
        return self._at(values, rows, wanted, [(u, p[u.beta]) for u in unknowns if u.formula])

    def on_arrays(
        self,
        rows: Arrays,
        wanted: Wanted,
        combine: Callable[[Tensors, Tensors], Sequence[TensorVariable]],
    ) -> Callable[[list[np.ndarray]], np.ndarray]:
        """A function from each unknown's values (batch, group) to an array (batch, vector, row).

        ``combine(expressions, rows)`` gives those vectors.
        """
        shape = (None,) if "group" in rows else ()
        p = {each.name: pt.tensor(shape=shape) for each in self._spec.unknowns}
        inputs = {k: pt.vector(dtype=str(v.dtype)) for k, v in rows.items() if v.ndim == 1}
        vectors = combine(self._at(p, inputs, wanted), inputs)
        terms = [(vector, list(inputs.values())) for vector in vectors]
        bound = Batched(list(p.values()), list(inputs.values()), (), terms).bind(
            [rows[key] for key in inputs]
        )
        places = np.arange(len(terms) * len(rows["time"])).reshape(len(terms), -1)
        kept = slice(None) if shape else 0

        def evaluate(values: list[np.ndarray]) -> np.ndarray:
            flat = bound.pointwise([v[:, kept] for v in values], [*places], places.size)
            return flat.reshape(len(flat), *places.shape)

        return evaluate

    def _at(self, unknowns: Tensors, rows: Tensors, wanted: Wanted, slopes: Slopes = ()) -> Tensors:
        """The expressions, given each unknown as a scalar or by group, and slopes that shift it."""
        spec = self._spec
        columns = {k: rows[f"known_{k}"] for k, v in spec.knowns.items() if isinstance(v, str)}
        values = {**unknowns, **{k: shared(v) for k, v in spec.knowns.items() if k not in columns}}
        by_row = {k: v[rows["group"]] if v.ndim else v for k, v in values.items()} | columns
        for each, beta in slopes:
            by_row[each.name] = each.shifted(by_row[each.name], rows[f"X_{each.name}"] @ beta)

        t0 = shared(spec.t0)
        times: dict[Width, TensorVariable] = {0.0: rows["time"]}
        for width in (width for each in wanted.values() for width in each.widths):
            length = rows[f"width_{width}"] if isinstance(width, str) else width
            times[width] = pt.maximum(rows["time"] - length, t0)

        @cache
        def states() -> dict[Width, Tensors]:
            if spec.solution is None:
                return self._integrated(values, columns, slopes, rows, times)
            return {k: self._closed(spec.solution, by_row, t - t0) for k, t in times.items()}

        def read(name: str, back: Width) -> TensorVariable:
            if name not in spec.initial:
                return by_row.get(name, times[back])
            if name not in states()[back]:
                raise ValueError(f'solution returns nothing for "{name}". Add it.')
            return states()[back][name]

        found = {name: pt.as_tensor(each(read)) for name, each in wanted.items()}
        return {k: v if v.ndim else v + 0 * rows["time"] for k, v in found.items()}

    def _with_derived(self, values: Tensors) -> dict[str, TensorVariable]:
        derived = self._spec.derived.items()
        return {**values, **{name: pt.as_tensor(each.of(values)) for name, each in derived}}

    def _closed(
        self, solution: Callable[..., Any], values: Tensors, elapsed: TensorVariable
    ) -> Tensors:
        spec, values = self._spec, self._with_derived(values)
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
        return vectors

    def _integrated(
        self,
        values: Tensors,
        columns: Tensors,
        slopes: Slopes,
        rows: Tensors,
        times: Mapping[Any, TensorVariable],
    ) -> dict[Width, Tensors]:
        from ..cvodes import solve

        spec, system = self._spec, self._system
        # Groups that share all their unknowns need one solve for each set of their columns.
        group = rows["group" if any(value.ndim for value in values.values()) else "series"]
        size = group.max() + 1
        values = {k: v[pt.arange(size)] if v.ndim else v for k, v in values.items()}
        values |= {k: pt.zeros(size)[group].set(v) for k, v in columns.items()}
        for each, beta in slopes:
            # Setting X @ beta instead would count a group's gradient once for each of its rows.
            X = rows[f"X_{each.name}"]
            by_group = pt.zeros((size, X.shape[1]))[group].set(X)
            values[each.name] = each.shifted(values[each.name], by_group @ beta)
        values = self._with_derived(values)
        products = {
            name: pt.mul(1.0, *(values[k] ** n if n != 1 else values[k] for k, n in powers.items()))
            for name, powers in self._products.items()
        }

        def matrix(names: Sequence[str], among: Tensors = values | products) -> TensorVariable:
            # A sum and not pt.stack, which cannot mix values that vary by draw with fixed ones.
            unit = np.eye(len(names))
            columns = (among[name][..., None] * unit[i] for i, name in enumerate(names))
            return pt.add(pt.zeros((size, len(names))), *columns)

        def repeated(vector: TensorVariable) -> TensorVariable:
            return pt.concatenate([vector] * len(times))

        dosing: dict[str, Any] = {}
        if self._doses is not None:
            dosing = {"doses": shared(self._doses.matrix), "regimen": repeated(rows["regimen"])}
        states = solve(
            system,
            matrix(list(spec.initial.values())),
            matrix(system.parameters),
            matrix(system.constants),
            repeated(group),
            pt.concatenate(list(times.values())),
            t0=shared(spec.t0),
            rtol=spec.rtol,
            atol=shared(self.atol),
            fixed_initial=[state for state, name in spec.initial.items() if spec.is_known(name)],
            **dosing,
        )
        count = group.shape[0]
        parts = [states[k * count : (k + 1) * count] for k in range(len(times))]
        return {
            back: {state: part[:, i] for i, state in enumerate(spec.initial)}
            for back, part in zip(times, parts if parts[1:] else [states], strict=True)
        }


class _Names(SimpleNamespace):
    """The ``y0`` or ``p`` that a closed form receives."""

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f'solution uses "{name}", but can read only {listing(vars(self), 30)} there. Correct '
            "the name, or add it to parameters, constants or initial."
        )
