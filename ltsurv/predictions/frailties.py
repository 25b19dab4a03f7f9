"""The frailty of the rows to predict: that of a known group, of a new one, or averaged out."""

from typing import Any, Literal, NamedTuple

import numpy as np

from ..workflow import Fit
from ..workflow.errors import check_choice
from ..workflow.groups import effects_for
from ..workflow.tables import Table
from .mixture import evaluate

Frailty = Literal["known", "new", "average"] | None


class Effects(NamedTuple):
    """Row ``i`` adds ``values[:, codes[i]] + sd * node`` to its predictor, over weighted nodes."""

    values: np.ndarray
    codes: np.ndarray
    sd: np.ndarray
    nodes: np.ndarray = np.zeros(1)
    weights: np.ndarray = np.ones(1)


def _hermite(count: int) -> tuple[np.ndarray, np.ndarray]:
    from scipy.special import roots_hermitenorm

    nodes, weights = roots_hermitenorm(count)
    kept = weights > 1e-15
    return nodes[kept], weights[kept] / weights[kept].sum()


def _nodes(fit: Fit, follow_up: float) -> tuple[np.ndarray, np.ndarray]:
    """The smallest Gauss-Hermite rule that averages survival to 1e-6 in the most spread draws."""
    recipe: Any = fit.recipe
    order = np.argsort(fit.draws["frailty_sd"])
    probes = order[(np.linspace(0.9, 0.995, 8) * len(order)).astype(int)]
    draws = {name: values[probes] for name, values in fit.draws.items()}
    row = Table(recipe.table.frame.iloc[:1])
    eta, *shapes = (array[None] for array in recipe.parameters(draws, row))
    times = follow_up * np.geomspace(1e-3, 10, 60).reshape(1, 1, -1)
    last: np.ndarray | float = np.inf
    rule = _hermite(8)
    for count in (8, 12, 18, 28, 44, 70, 110, 180, 300, 500, 1000):
        nodes, weights = _hermite(count)
        shifted = eta + nodes[:, None, None] * draws["frailty_sd"][:, None]
        log_sf = evaluate(recipe.family, ("log_sf",), times, shifted, *shapes)[0]
        average = np.tensordot(weights, np.exp(log_sf), 1)
        if np.abs(average - last).max() < 1e-6:
            break
        last, rule = average, (nodes, weights)
    return rule


def read_effects(
    fit: Fit, table: Table, choice: Frailty, rng: np.random.Generator, follow_up: float
) -> Effects | None:
    """Resolve the option ``frailty=``. A model with no frailty gives None."""
    column = fit.recipe.options.get("frailty")
    if choice is not None:
        check_choice("frailty", choice, ("known", "new", "average"))
        if column is None:
            raise ValueError("This model has no frailty. Leave frailty= out, or fit one that has.")
    if column is None:
        return None
    sd, together = fit.draws["frailty_sd"], np.zeros(len(table), int)
    if choice == "average" or (choice is None and column not in table):
        return Effects(np.zeros((fit.size, 1)), together, sd, *_nodes(fit, follow_up))
    if choice == "new":
        codes = table.groups(column).codes.astype(int) if column in table else together
        return Effects(rng.standard_normal((codes.max() + 1, fit.size)).T * sd[:, None], codes, sd)
    if choice == "known":
        table.codes(column, fit.posterior["group"].values.tolist())
    effects, codes = effects_for(fit, table, column, rng)
    return Effects(effects["frailty"], codes, sd)
