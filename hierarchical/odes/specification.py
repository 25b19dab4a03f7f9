"""The arguments of `ode`, checked and given one form."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from ltsurv.workflow.errors import listing
from ltsurv.workflow.inputs import Prior

from . import arguments, vectors
from .algebra import Expression, Scope
from .arguments import is_number, named
from .observing import Measured
from .unknowns import Unknown

_RESERVED = ("y", "sigma", "group", "row", "chain", "draw")


@dataclass(frozen=True)
class Specification:
    """What an ODE model is, apart from its data.

    Attributes
    ----------
    rhs, solution : callable or None
        The user's function, as one of scalars.
    parameters, constants : tuple of str
        The names that the system reads from ``p``.
    initial, lag, bioavailability : dict
        By state, the name of an unknown, a known or a derived value.
    knowns : dict
        Numbers, and names of columns.
    derived : dict
        Expressions of the unknowns and the knowns.
    sources : dict
        What can be measured, by name: the states, the quantities, and the expressions in ``y``.
    y : dict
        The measurements of each source. With a ``state`` column there is one entry, "y".
    """

    rhs: Callable[..., Any] | None
    solution: Callable[..., Any] | None
    unknowns: tuple[Unknown, ...]
    knowns: dict[str, float | str]
    parameters: tuple[str, ...]
    constants: tuple[str, ...]
    initial: dict[str, str]
    lag: dict[str, str]
    bioavailability: dict[str, str]
    derived: dict[str, Expression]
    scope: Scope
    sources: dict[str, Expression]
    y: dict[str, Measured]
    correlated: list[str]
    time: Any
    group: Any
    state: Any
    t0: float
    rtol: float
    atol: float | None

    @classmethod
    def of(
        cls,
        *,
        y: Any,
        time: Any,
        parameters: Mapping[str, Any],
        initial: Mapping[str, Any],
        rhs: Callable[..., Any] | None = None,
        solution: Callable[..., Any] | None = None,
        group: Any = None,
        state: Any = None,
        pooling: str | Mapping[str, str] = "partial",
        correlated: bool | Sequence[str] = False,
        formulas: Mapping[str, str] | None = None,
        constants: Mapping[str, Any] | None = None,
        quantities: Mapping[str, str] | None = None,
        lag: Mapping[str, float | str] | None = None,
        bioavailability: Mapping[str, float | str] | None = None,
        error: str | Mapping[str, str] = "normal",
        trials: Any = None,
        detection_limit: Any = None,
        t0: float | None = None,
        rtol: float = 1e-6,
        atol: float | None = None,
        priors: Mapping[str, Prior] | None = None,
        columns: Container[Any] = (),
    ) -> Self:
        """Check the arguments of `ode`, given the ``columns`` of its table."""
        if (rhs is None) == (solution is None) or not callable(function := rhs or solution):
            raise TypeError(
                "Give one function: rhs(t, y, p) for the solver, or solution=, a closed form."
            )
        t0 = 0.0 if t0 is None else t0
        if not is_number(t0):
            raise ValueError(f"t0 must be a finite number, not {t0!r}.")
        if atol is not None and not (is_number(atol) and atol > 0):
            raise ValueError(f"atol must be a positive number, not {atol!r}.")
        defaults, estimated = _flat("parameters", parameters, '{"k": Prior("LogNormal")}')
        knowns, fixed = _flat("constants", constants or {}, '{"dose": "Dose", "g": 9.81}')
        if both := [name for name in defaults if name in knowns] or list(estimated.keys() & fixed):
            raise ValueError(f"{listing(both)} is in parameters and in constants. Keep it in one.")
        in_system = tuple(defaults), tuple(knowns)
        starts, states = _flat("initial", initial, '{"gut": "Dose", "blood": 0}')
        function = vectors.on_scalars(function, states, estimated | fixed)
        arrays = vectors.members(estimated | fixed)

        sources, texts = _initial_values(starts, defaults, knowns, columns)
        arguments.check_values(defaults, knowns)
        unchanging = Scope([*defaults, *knowns], arrays)
        derived = {
            name: Expression(text, unchanging, "An initial value that is not a column")
            for name, text in texts.items()
        }
        lags, shares = [
            _routes(option, given, list(sources), unchanging, derived)
            for option, given in (("lag", lag), ("bioavailability", bioavailability))
        ]
        scope = Scope([*sources, *unchanging.names, "t"], arrays | vectors.members(states), {})
        scope = _with_quantities(scope, quantities)
        measurable = {name: Expression(name, scope, name) for name in [*sources, *scope.quantities]}
        outcomes = _outcomes(y, state, measurable, scope, len(sources) == 1)
        errors = arguments.errors(error, outcomes, trials, state)
        limits = arguments.detection_limits(detection_limit, outcomes, errors, state)

        grouped = group is not None
        arrays |= {f"{k}_0": [f"{x}_0" for x in v] for k, v in vectors.members(states).items()}
        poolings = arguments.poolings(pooling, list(defaults), arrays, grouped=grouped)
        stated = arguments.formulas(formulas, poolings, grouped=grouped)
        own = priors or {}
        unknowns = tuple(Unknown(k, defaults[k], poolings[k], stated.get(k), own) for k in defaults)
        _check_distinct(unknowns, errors, scope)
        measured = {k: Measured(outcomes[k], errors[k], limits[k], trials) for k in outcomes}
        linked = arguments.correlated(correlated, poolings, arrays)
        rhs, solution = (function, None) if solution is None else (None, function)
        return cls(
            *(rhs, solution, unknowns, knowns, *in_system, sources, lags, shares, derived, scope),
            *(measurable, measured, linked, time, group, state, float(t0), rtol, atol),
        )

    def is_known(self, name: str) -> bool:
        """Whether a value owes nothing to the unknowns."""
        parts = self.derived[name].names if name in self.derived else [name]
        return all(part in self.knowns for part in parts)

    @property
    def unchanging(self) -> dict[str, Expression]:
        """The quantities that are estimated, and depend on neither the states nor time."""
        steady = {each.name for each in self.unknowns} | set(self.knowns)
        return {
            name: each
            for name, each in self.scope.quantities.items()
            if set(each.names) <= steady - set(self.initial) and set(each.names) - set(self.knowns)
        }


def _flat(option: str, given: Any, example: str) -> tuple[dict[str, Any], vectors.Layout]:
    return vectors.flattened(option, named(option, given, example))


def _initial_values(
    given: Mapping[str, Any], defaults: dict[str, Any], knowns: dict[str, Any], columns: Any
) -> tuple[dict[str, str], dict[str, str]]:
    """The name of each state's initial value, and the text of those that are expressions.

    The others that are new are added to ``defaults`` or ``knowns``.
    """
    in_system, sources = [*defaults, *knowns], {}
    texts: dict[str, Any] = {}
    for name, value in given.items():
        if isinstance(value, str) and value in in_system:
            sources[name] = value
            continue
        sources[name] = f"{name}_0"
        if sources[name] in in_system:
            raise ValueError(
                f'"{name}_0" names the initial value of "{name}". Rename the parameter or '
                f'constant, or use it with initial={{"{name}": "{name}_0"}}.'
            )
        written = isinstance(value, str) and not value.isidentifier() and value not in columns
        (texts if written else defaults if isinstance(value, Prior) else knowns)[f"{name}_0"] = (
            value
        )
    if not sources:
        raise ValueError("initial is empty. Give every state its initial value, or a Prior.")
    return sources, texts


def _routes(
    option: str, given: Any, states: list[str], scope: Scope, derived: dict[str, Expression]
) -> dict[str, str]:
    """The name of each state's lag or bioavailability, which is added to ``derived``."""
    names = {}
    for state, value in named(option, given or {}, '{"gut": "a_parameter"}').items():
        if state not in states:
            raise ValueError(f'{option} names "{state}", but the states are {listing(states)}.')
        if isinstance(value, Prior) or (is_number(value) and value < 0):
            raise ValueError(
                f'{option}["{state}"] takes a number that is not negative, or an expression. To '
                "estimate it, put its Prior in parameters, and give that name here."
            )
        names[state] = f"{option} of {state}"
        text = repr(float(value)) if is_number(value) else value
        derived[names[state]] = Expression(text, scope, f"The {names[state]}")
    return names


def _with_quantities(scope: Scope, given: Any) -> Scope:
    """Each quantity may name those before it."""
    for name, text in named("quantities", given or {}, '{"R0": "beta / gamma"}').items():
        if name in scope.names or name in scope.vectors:
            raise ValueError(f'The model already uses the name "{name}". Rename that quantity.')
        quantity = Expression(text, scope, f'The quantity "{name}"')
        scope = scope._replace(quantities={**scope.quantities, name: quantity})
    return scope


def _outcomes(
    y: Any, state: Any, measurable: dict[str, Expression], scope: Scope, one_state: bool
) -> dict[str, Any]:
    """Each source's column. An expression is added to ``measurable``, under its column's name."""
    if state is not None:
        if isinstance(y, Mapping):
            raise TypeError("With state=, y is the one column of measurements, not a dict.")
        return {"y": y}
    names = list(measurable)
    if not isinstance(y, Mapping) and one_state and not scope.quantities:
        return {names[0]: y}
    if not isinstance(y, Mapping) or not y:
        raise ValueError(
            f"Say which of the states {listing(names)} were measured, as in "
            f'y={{"{names[-1]}": "column"}}, or name a column of states with state=.'
        )
    columns = {}
    for key, column in y.items():
        name = key
        if key not in names:
            name = str(column) if str(column) not in {*scope.names, *measurable} else f"{column}_y"
            measurable[name] = Expression(key, scope, "In y={state: column}, the state")
        columns[name] = column
    return columns


def _check_distinct(unknowns: tuple[Unknown, ...], errors: Mapping[str, str], scope: Scope) -> None:
    """Refuse names that two of the model's variables would share."""
    names = [*_RESERVED, *arguments.error_parameters(errors)]
    observed = [name for name in errors if name != "y"] if len(errors) > 1 else []
    names += {*observed, *scope.quantities}
    for each in unknowns:
        names += [each.name, f"{each.exchangeable}_raw"]
        names += {each.beta, each.adjusted} - {each.name} if each.formula else []
        names += [each.top, each.sd] if each.pooling == "partial" else []
    if twice := sorted({name for name in names if names.count(name) > 1}):
        raise ValueError(
            f"The model already uses the name {listing(twice)}. Rename that parameter or state."
        )
