"""The arguments of `ode`, checked and given one form."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np

from ltsurv.workflow.errors import check_choice, listing, suggestion
from ltsurv.workflow.inputs import Prior, parse
from ltsurv.workflow.modelling import POOLINGS

from .unknowns import Unknown

_RESERVED = ("y", "sigma", "group", "row", "chain", "draw")


@dataclass(frozen=True)
class Specification:
    """What an ODE model is, apart from its data.

    Attributes
    ----------
    parameters, constants : tuple of str
        The names that the system reads from ``p``.
    initial : dict
        For each state, the name of the unknown or the known that is its initial value.
    knowns : dict
        Numbers, and names of columns.
    y : dict
        Each outcome's column, by state. With a ``state`` column there is one, under "y".
    """

    rhs: Callable[..., Any] | None
    solution: Callable[..., Any] | None
    unknowns: tuple[Unknown, ...]
    knowns: dict[str, float | str]
    parameters: tuple[str, ...]
    constants: tuple[str, ...]
    initial: dict[str, str]
    y: dict[str, Any]
    time: Any
    group: Any
    state: Any
    error: str
    t0: float
    rtol: float
    atol: float | None

    @classmethod
    def of(
        cls,
        *,
        y: Any,
        time: Any,
        parameters: Mapping[str, Prior],
        initial: Mapping[str, Any],
        rhs: Callable[..., Any] | None = None,
        solution: Callable[..., Any] | None = None,
        group: Any = None,
        state: Any = None,
        pooling: str | Mapping[str, str] = "partial",
        formulas: Mapping[str, str] | None = None,
        constants: Mapping[str, float | str] | None = None,
        error: str = "normal",
        t0: float | None = None,
        rtol: float = 1e-6,
        atol: float | None = None,
        priors: Mapping[str, Prior] | None = None,
    ) -> Self:
        """Check the arguments of `ode`."""
        if (rhs is None) == (solution is None) or not callable(rhs or solution):
            raise TypeError(
                "Give one function: rhs(t, y, p) for the solver, or solution=, a closed form."
            )
        check_choice("error", error, ("normal", "lognormal"))
        t0 = 0.0 if t0 is None else t0
        if not _is_number(t0):
            raise ValueError(f"t0 must be a finite number, not {t0!r}.")
        if atol is not None and not (_is_number(atol) and atol > 0):
            raise ValueError(f"atol must be a positive number, not {atol!r}.")
        defaults = _named("parameters", parameters, '{"k": Prior("LogNormal", mu=0, sigma=1)}')
        knowns = _named("constants", constants or {}, '{"dose": "Dose", "g": 9.81}')
        if both := [name for name in defaults if name in knowns]:
            raise ValueError(f"{listing(both)} is in parameters and in constants. Keep it in one.")
        in_system = tuple(defaults), tuple(knowns)

        sources = {}
        for name, value in _named("initial", initial, '{"gut": "Dose", "blood": 0}').items():
            if isinstance(value, str) and value in (*in_system[0], *in_system[1]):
                sources[name] = value
                continue
            sources[name] = f"{name}_0"
            if sources[name] in defaults | knowns:
                raise ValueError(
                    f'"{name}_0" names the initial value of "{name}". Rename the parameter or '
                    f'constant, or use it with initial={{"{name}": "{name}_0"}}.'
                )
            (defaults if isinstance(value, Prior) else knowns)[sources[name]] = value
        if not sources:
            raise ValueError("initial is empty. Give every state its initial value, or a Prior.")
        _check_values(defaults, knowns)

        poolings = _poolings(pooling, list(defaults), grouped=group is not None)
        stated = _formulas(formulas, poolings, grouped=group is not None)
        own = priors or {}
        unknowns = tuple(Unknown(k, defaults[k], poolings[k], stated.get(k), own) for k in defaults)
        columns = _outcomes(y, state, list(sources))
        _check_distinct(unknowns, list(columns))
        return cls(
            *(rhs, solution, unknowns, knowns, *in_system, sources, columns),
            *(time, group, state, error, float(t0), rtol, atol),
        )


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and bool(np.isfinite(float(value)))


def _named(option: str, given: Any, example: str) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        raise TypeError(f"{option} must be a dict, such as {example}, not {given!r}.")
    if bad := [key for key in given if not (isinstance(key, str) and key.isidentifier())]:
        raise ValueError(f"{option} has the name {listing(bad)}. Use letters, digits and _ only.")
    return dict(given)


def _check_values(defaults: Mapping[str, Any], knowns: Mapping[str, Any]) -> None:
    if not defaults:
        raise ValueError("There is nothing to estimate. Give a Prior in parameters or in initial.")
    for name, prior in defaults.items():
        if not isinstance(prior, Prior):
            raise TypeError(
                f'parameters["{name}"] must be a Prior, such as Prior("LogNormal", mu=0, sigma=1), '
                f"not {prior!r}. Put a known value in constants=."
            )
        if not prior.proper:
            raise ValueError(
                f'"{name}" needs a proper prior, not {prior}: the search for starting values '
                "draws from it. Give a wide Normal or LogNormal."
            )
    for name, value in knowns.items():
        if not (isinstance(value, str) or _is_number(value)):
            raise TypeError(f'"{name}" must be a finite number or a column\'s name, not {value!r}.')


def _check_estimated(option: str, name: str, names: list[str]) -> None:
    if name not in names:
        raise ValueError(
            f'{option} names "{name}", which is not estimated. Choose from '
            f"{listing(names, 30)}.{suggestion(name, names)}"
        )


def _poolings(pooling: Any, names: list[str], *, grouped: bool) -> dict[str, str]:
    chosen = dict(pooling) if isinstance(pooling, Mapping) else dict.fromkeys(names, pooling)
    for name, value in chosen.items():
        _check_estimated("pooling", name, names)
        check_choice("pooling", value, POOLINGS)
    if missing := [name for name in names if name not in chosen]:
        raise ValueError(
            f"pooling leaves out {listing(missing)}. Give each one of {listing(POOLINGS)}."
        )
    return chosen if grouped else dict.fromkeys(names, "complete")


def _formulas(given: Any, poolings: Mapping[str, str], *, grouped: bool) -> dict[str, str]:
    """The formulas that have covariates, by unknown."""
    stated = _named("formulas", {} if given is None else given, '{"growth_rate": "diet"}')
    for name in stated:
        _check_estimated("formulas", name, list(poolings))
    stated = {name: text for name, text in stated.items() if list(parse(text).terms) != ["1"]}
    if stated and not grouped:
        raise ValueError("formulas= explains how groups differ. Name their column with group=.")
    if separate := [name for name in stated if poolings[name] == "none"]:
        raise ValueError(
            f'Under pooling="none" each group has its own {listing(separate)}, which leaves '
            'covariates nothing to explain. Use "partial" or "complete", or drop the formula.'
        )
    return stated


def _outcomes(y: Any, state: Any, states: list[str]) -> dict[str, Any]:
    if state is not None:
        if isinstance(y, Mapping):
            raise TypeError("With state=, y is the one column of measurements, not a dict.")
        return {"y": y}
    if not isinstance(y, Mapping) and len(states) == 1:
        return {states[0]: y}
    if not isinstance(y, Mapping) or not y:
        raise ValueError(
            f"Say which of the states {listing(states)} were measured, as in "
            f'y={{"{states[-1]}": "column"}}, or name a column of states with state=.'
        )
    for name in y:
        if name not in states:
            raise ValueError(
                f'y names the state "{name}", but initial has {listing(states)}. Write '
                f"y={{state: column}}.{suggestion(name, states)}"
            )
    return dict(y)


def _check_distinct(unknowns: tuple[Unknown, ...], observed: list[str]) -> None:
    """Refuse names that two of the model's variables would share."""
    names = [*_RESERVED, *(f"sigma_{state}" for state in observed)]
    names += [state for state in observed if state != "y"] if len(observed) > 1 else []
    for each in unknowns:
        names += [each.name, f"{each.exchangeable}_raw"]
        names += {each.beta, each.adjusted} - {each.name} if each.formula else []
        names += [each.top, each.sd] if each.pooling == "partial" else []
    if twice := sorted({name for name in names if names.count(name) > 1}):
        raise ValueError(
            f"The model already uses the name {listing(twice)}. Rename that parameter or state."
        )
