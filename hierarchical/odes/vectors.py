"""sunode's vectors and nested dicts, as single numbers with names of their own.

Element 0 of ``k`` is ``k0``, element (0, 1) of ``A`` is ``A0_1``, and ``a["b"]`` is ``a_b``.
"""

from collections.abc import Callable, Iterator, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from ltsurv.workflow import limits
from ltsurv.workflow.errors import listing
from ltsurv.workflow.inputs import Prior

Layout = dict[str, Any]
"""By the user's name: a scalar's own name, an array of names, or another layout."""


def element(name: str, index: tuple[int, ...]) -> str:
    """The name of one element of an array."""
    return name + "_".join(map(str, index))


def flattened(option: str, given: Mapping[str, Any]) -> tuple[dict[str, Any], Layout]:
    """An option's scalars by name, and how they were arranged."""
    flat: dict[str, Any] = {}

    def visit(name: str, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: visit(f"{name}_{key}", inner) for key, inner in value.items()}
        values = _as_array(value)
        limits.EQUATIONS.check(len(flat) + values.size, f"{option} has", "Simplify the system.")
        names = np.empty(values.shape, object)
        for index in np.ndindex(values.shape):
            names[index] = own = element(name, index)
            if own in flat or not own.isidentifier():
                raise ValueError(f'{option} cannot have an element called "{own}". Rename it.')
            flat[own] = values[index]
        return names if names.ndim else name

    return flat, {name: visit(name, value) for name, value in given.items()}


def _as_array(value: Any) -> np.ndarray:
    if isinstance(value, tuple) and len(value) == 2 and isinstance(value[1], tuple):
        return np.broadcast_to(_as_array(value[0]), value[1])  # sunode's (value, shape)
    if isinstance(value, Prior) and any(map(np.ndim, value.parameters.values())):
        each = np.vectorize(lambda **given: Prior(value.name, **given), otypes=[object])
        return each(**value.parameters)
    return np.array(value, dtype=object)


def members(layout: Layout, prefix: str = "") -> dict[str, list[str]]:
    """The scalars in each array and each dict."""
    found = {}
    for key, part in layout.items():
        if not isinstance(part, str):
            found[prefix + key] = list(_scalars(part))
        if isinstance(part, dict):
            found |= members(part, f"{prefix}{key}_")
    return found


def _scalars(part: Any) -> Iterator[str]:
    if isinstance(part, dict):
        for inner in part.values():
            yield from _scalars(inner)
    else:
        yield from np.ravel(part).tolist()


def on_scalars(function: Callable[..., Any], states: Layout, inputs: Layout) -> Callable[..., Any]:
    """A function ``(t, y, p)`` of vectors and dicts, as one of their scalars."""
    if not members(states) and not members(inputs):
        return function

    def adapted(t: Any, y: Any, p: Any) -> Any:
        result = function(t, _gathered(y, states), _gathered(p, inputs))
        return dict(_spread(result, states)) if isinstance(result, Mapping) else result

    return adapted


def _gathered(scalars: Any, part: Any) -> Any:
    if isinstance(part, str):
        return getattr(scalars, part)
    if isinstance(part, dict):
        return SimpleNamespace(**{key: _gathered(scalars, inner) for key, inner in part.items()})
    values = np.empty(part.shape, object)
    for index in np.ndindex(part.shape):
        values[index] = getattr(scalars, part[index])
    return values


def _spread(result: Any, part: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(part, str):
        yield part, result
    elif isinstance(part, dict):
        if not isinstance(result, Mapping):
            raise ValueError(f"The function must return a dict for the states {listing(part)}.")
        for key, inner in result.items():
            yield from _spread(inner, part.get(key, key))
    else:
        values = np.array(result.tolist() if hasattr(result, "tolist") else result, dtype=object)
        if values.size != part.size:
            raise ValueError(
                f"The function returns {values.size} values for the {part.size} states "
                f"{listing(part.ravel())}. Return one for each."
            )
        yield from zip(part.ravel(), values.ravel(), strict=True)
