"""Checks of single arguments of `ode`."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from ltsurv.workflow import limits
from ltsurv.workflow.errors import check_choice, listing, suggestion
from ltsurv.workflow.inputs import Prior, parse
from ltsurv.workflow.modelling import POOLINGS

from .observing import ERRORS

Arrays = Mapping[str, list[str]]
"""The scalars that the name of each vector stands for."""


def is_number(value: Any) -> bool:
    """Whether a value is one finite number."""
    return isinstance(value, Real) and bool(np.isfinite(float(value)))


def named(option: str, given: Any, example: str) -> dict[str, Any]:
    """A dict whose keys can be names."""
    if not isinstance(given, Mapping):
        raise TypeError(f"{option} must be a dict, such as {example}, not {given!r}.")
    if bad := [key for key in given if not (isinstance(key, str) and key.isidentifier())]:
        raise ValueError(f"{option} has the name {listing(bad)}. Use letters, digits and _ only.")
    return dict(given)


def check_values(defaults: Mapping[str, Any], knowns: Mapping[str, Any]) -> None:
    """Refuse an unknown without a proper prior, and a known that is no number or column."""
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
        if not (isinstance(value, str) or is_number(value)):
            raise TypeError(f'"{name}" must be a finite number or a column\'s name, not {value!r}.')


def _check_estimated(option: str, name: str, names: list[str]) -> None:
    if name not in names:
        raise ValueError(
            f'{option} names "{name}", which is not estimated. Choose from '
            f"{listing(names, 30)}.{suggestion(name, names)}"
        )


def poolings(pooling: Any, names: list[str], arrays: Arrays, *, grouped: bool) -> dict[str, str]:
    """Each unknown's pooling. A dict names the exceptions to "partial"."""
    stated = pooling if isinstance(pooling, Mapping) else dict.fromkeys(names, pooling)
    chosen = dict.fromkeys(names, "partial")
    for key, value in sorted(stated.items(), key=lambda item: item[0] not in arrays):
        check_choice("pooling", value, POOLINGS)
        for name in [x for x in arrays.get(key, []) if x in names] or [key]:
            _check_estimated("pooling", name, names)
            chosen[name] = value
    return chosen if grouped else dict.fromkeys(names, "complete")


def formulas(given: Any, poolings: Mapping[str, str], *, grouped: bool) -> dict[str, str]:
    """The formulas that have covariates, by unknown."""
    stated = named("formulas", {} if given is None else given, '{"growth_rate": "diet"}')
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


def correlated(given: Any, poolings: Mapping[str, str], arrays: Arrays) -> list[str]:
    """The unknowns whose differences between groups are correlated."""
    if given is None or given is False:
        return []
    partial = [name for name, pooling in poolings.items() if pooling == "partial"]
    if given is not True and not isinstance(given, list | tuple):
        raise TypeError(f"correlated takes True, or a list of names, not {given!r}.")
    names = partial if given is True else [x for name in given for x in arrays.get(name, [name])]
    for name in names:
        _check_estimated("correlated", name, list(poolings))
    if len(set(names)) < 2 or set(names) - set(partial):
        raise ValueError(
            'correlated needs two or more unknowns with group= and pooling="partial", and this '
            f"model has {listing(partial) or 'none'}."
        )
    limits.EFFECTS.check(len(names), "correlated names", "Correlate fewer of them.")
    return names


def _by_outcome(option: str, given: Any, columns: Mapping[str, Any], state: Any) -> dict[str, Any]:
    """One value for all the outcomes, or a dict by their states or their columns."""
    if not isinstance(given, Mapping):
        return dict.fromkeys(columns, given)
    if state is not None:
        raise TypeError(f"With state=, {option} is one choice for all the rows, not a dict.")
    names = {column: name for name, column in columns.items()} | {name: name for name in columns}
    if strangers := [key for key in given if key not in names]:
        raise ValueError(f"{option} names {listing(strangers)}. Choose from {listing(names)}.")
    return {names[key]: value for key, value in given.items()}


def errors(given: Any, columns: Mapping[str, Any], trials: Any, state: Any) -> dict[str, str]:
    """Each outcome's kind of error."""
    chosen = dict.fromkeys(columns, "normal") | _by_outcome("error", given, columns, state)
    for kind in chosen.values():
        check_choice("error", kind, ERRORS)
    if ("binomial" in chosen.values()) != (trials is not None):
        raise ValueError('error="binomial" and trials=, the column of their number, go together.')
    return chosen


def error_parameters(errors: Mapping[str, str]) -> set[str]:
    """The names, other than "sigma", that the errors' parameters may take."""
    own = {(name, p) for name, kind in errors.items() for p in ERRORS[kind].parameters}
    return {each for name, p in own for each in (p, f"{p}_{name}")} - {"sigma"}


def detection_limits(
    given: Any, columns: Mapping[str, Any], errors: Mapping[str, str], state: Any
) -> dict[str, Any]:
    """Each outcome's limit of detection: a number, a column or None."""
    chosen = dict.fromkeys(columns) | _by_outcome("detection_limit", given, columns, state)
    for name, limit in chosen.items():
        if limit is not None and ERRORS[errors[name]].counted:
            raise ValueError(f'Counts have no detection_limit. Leave it out for "{columns[name]}".')
        least = 0 if ERRORS[errors[name]].relative else -np.inf
        if not (limit is None or isinstance(limit, str) or (is_number(limit) and limit > least)):
            raise ValueError(
                f"detection_limit must be a positive number or a column, not {limit!r}."
            )
    return chosen
