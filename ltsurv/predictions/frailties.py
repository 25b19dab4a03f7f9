"""The groups of the rows to predict: known ones, new ones, or the average over them."""

from collections.abc import Mapping
from typing import Any, Literal, Protocol

import numpy as np

from ..workflow import Fit
from ..workflow.errors import check_choice
from ..workflow.inputs import Table
from ..workflow.results import Placement, effects_for

Frailty = Literal["known", "new", "average"] | Mapping[str, str] | None


class Effects(Protocol):
    """What groups add to one predictor of a table's rows, as in `Placement`."""

    averaged: bool

    def shift(self, rows: np.ndarray, draws: slice) -> np.ndarray: ...
    def variance(self, rows: np.ndarray, draws: slice) -> np.ndarray: ...


class _Frailty:
    """Row ``i`` adds ``values[:, codes[i]]``. With no values, the frailty is averaged over."""

    def __init__(self, sd: np.ndarray, values: np.ndarray | None, codes: np.ndarray) -> None:
        self._sd, self._values, self._codes = sd[:, None], values, codes
        self.averaged = values is None

    def shift(self, rows: np.ndarray, draws: slice) -> np.ndarray:
        if self._values is None:
            return np.zeros((1, 1))
        return self._values[draws][:, self._codes[rows]]

    def variance(self, rows: np.ndarray, draws: slice) -> np.ndarray:
        return self._sd[draws] ** 2


def is_averaged(recipe: Any, new: Any, choice: Frailty) -> bool:
    """Whether ``frailty=`` asks for the average over some factor, for these rows."""
    if "average" in (choice.values() if isinstance(choice, Mapping) else [choice]):
        return True
    table = recipe.table if new is None else Table(new)
    columns = (part.column for factor in recipe.factors for part in factor.parts or [factor])
    return not isinstance(choice, str) and not all(column in table for column in columns)


def read_effects(
    fit: Fit, table: Table, choice: Frailty, rng: np.random.Generator
) -> dict[str, Effects]:
    """Resolve the option ``frailty=``, for each part of a model that has groups."""
    groupings = fit.recipe.groupings  # type: ignore[attr-defined]
    if choice is not None and not fit.recipe.factors:
        raise ValueError("This model has no frailty. Leave frailty= out, or fit one that has.")
    if fit.recipe.options.get("frailty") is not None:
        return dict(
            zip(groupings, _frailties(fit, list(groupings), table, choice, rng), strict=True)
        )
    known = [term.name for grouping in groupings.values() for term in grouping.terms]
    for name in choice if isinstance(choice, Mapping) else ():
        check_choice("frailty", name, dict.fromkeys(known))
    found: dict[str, Effects] = {}
    for part, terms in ((part, each.terms) for part, each in groupings.items() if each.terms):
        own = choice
        if isinstance(choice, Mapping):
            own = {term.name: choice[term.name] for term in terms if term.name in choice}
        found[part] = Placement(terms, fit.draws, table, rng, own)
    return found


def _frailties(
    fit: Fit, parts: list[str], table: Table, choice: Frailty, rng: np.random.Generator
) -> list[Effects]:
    column, codes = fit.recipe.options["frailty"], np.zeros(len(table), int)
    spreads = [fit.draws[f"{part}frailty_sd"] for part in parts]
    if choice is not None:
        check_choice("frailty", choice, ("known", "new", "average"))
    if choice == "average" or (choice is None and column not in table):
        return [_Frailty(sd, None, codes) for sd in spreads]
    if choice == "new":
        codes = table.groups(column).codes.astype(int) if column in table else codes
        shape = codes.max() + 1, fit.size
        return [_Frailty(sd, (rng.standard_normal(shape) * sd).T, codes) for sd in spreads]
    if choice == "known":
        table.codes(column, fit.posterior["group"].values.tolist())
    effects, codes = effects_for(fit, fit.recipe.factors[0], table, rng)
    pairs = zip(parts, spreads, strict=True)
    return [_Frailty(sd, effects[f"{part}frailty"], codes) for part, sd in pairs]
