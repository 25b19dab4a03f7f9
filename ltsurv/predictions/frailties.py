"""The frailty of the rows to predict: that of a known group, of a new one, or averaged out."""

from typing import Literal, NamedTuple

import numpy as np

from ..workflow import Fit
from ..workflow.errors import check_choice
from ..workflow.inputs import Table
from ..workflow.results import effects_for

Frailty = Literal["known", "new", "average"] | None


class Effects(NamedTuple):
    """Row ``i`` adds ``values[:, codes[i]]`` to its predictor."""

    values: np.ndarray
    codes: np.ndarray


def is_averaged(fit: Fit, table: Table, choice: Frailty) -> bool:
    """Whether the option ``frailty=`` asks for the average over groups."""
    column = fit.recipe.options.get("frailty")
    return column is not None and (choice == "average" or (choice is None and column not in table))


def read_effects(
    fit: Fit, table: Table, choice: Frailty, rng: np.random.Generator
) -> Effects | None:
    """Resolve the option ``frailty=``. No frailty, or the average over it, gives None."""
    column = fit.recipe.options.get("frailty")
    if choice is not None:
        check_choice("frailty", choice, ("known", "new", "average"))
        if column is None:
            raise ValueError("This model has no frailty. Leave frailty= out, or fit one that has.")
    if column is None or is_averaged(fit, table, choice):
        return None
    sd, together = fit.draws["frailty_sd"], np.zeros(len(table), int)
    if choice == "new":
        codes = table.groups(column).codes.astype(int) if column in table else together
        return Effects(rng.standard_normal((codes.max() + 1, fit.size)).T * sd[:, None], codes)
    if choice == "known":
        table.codes(column, fit.posterior["group"].values.tolist())
    effects, codes = effects_for(fit, fit.recipe.factors[0], table, rng)
    return Effects(effects["frailty"], codes)
