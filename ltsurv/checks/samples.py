"""The people whom a check sets against a fit: their outcomes, and the rows that predict them."""

from typing import Any, NamedTuple

import numpy as np

from ..censoring import Lifetimes
from ..histories import Pieces, changes, read_entered
from ..predictions.cohort import Cohort, history_recipe, survival_recipe
from ..predictions.frailties import Frailty
from ..predictions.paths import Paths
from ..predictions.states import Measure, Population
from ..predictions.tiles import Quantity, posterior_mean
from ..states import MultistateRecipe
from ..workflow import Fit
from ..workflow.errors import listing
from ..workflow.inputs import Table


def refuse_net(recipe: Any, life_table: Any) -> None:
    """Refuse to compare net survival with deaths from every cause."""
    if recipe.options.get("background_hazard") is not None and life_table is None:
        raise ValueError(
            "This model gives net survival, and the data hold deaths from every cause. "
            "Pass life_table= to compare them."
        )


def all_cause_recipe(fit: Fit, life_table: Any) -> Any:
    """A regression's recipe, if its survival can be compared with the data."""
    refuse_net(survival_recipe(fit), life_table)
    return fit.recipe


def unfitted(fit: Fit, choice: Frailty = None, default: Frailty = "average") -> Frailty:
    """The ``frailty=`` of a check. A group's own effect was fitted to the outcomes being judged."""
    return choice or (default if fit.recipe.factors else None)


def scored_rows(fit: Fit, new: Any) -> tuple[Table, Pieces]:
    """The fitted table or a held-out one, and its outcomes."""
    recipe = history_recipe(fit)
    if new is None:
        return recipe.table, recipe.rows
    table = Table(new)
    return table, recipe.read(table)[1]


def along(fit: Fit, pieces: Pieces, **options: Any) -> Cohort:
    """Some fitted pieces from their entry, each with the covariates of its whole spell."""
    recipe = survival_recipe(fit)
    paths = Paths.single(recipe.table, pieces.rows)
    if recipe.changing:
        paths = Paths.through(recipe.table, recipe.covariates, recipe.rows, pieces)
    return Cohort(fit, None, pieces.times.entry, merge=False, paths=paths, **options)


def log_risk(people: Cohort, time: float) -> np.ndarray:
    """Each row's posterior mean log cumulative hazard at a time."""
    at = np.full((1, 1, 1), time)
    risk = Quantity(lambda m, *_: np.log(np.clip(-m.log_sf(at), 1e-300, 1e300)), smooth="itself")
    return posterior_mean(people, risk)[people.kind, 0]


class Forecasts(NamedTuple):
    """For each person: when their outcome was settled, if it was the event, and their risks."""

    sample: Lifetimes
    wanted: np.ndarray
    risks: np.ndarray


def forecasts(fit: Fit, new: Any, state: Any, at: np.ndarray, **options: Any) -> Forecasts:
    """Each person's chance of the event by each time, from what was known at their entry."""
    recipe = history_recipe(fit)
    refuse_net(recipe, options["life_table"])
    table, pieces = scored_rows(fit, new)
    options |= {"frailty": unfitted(fit, options["frailty"]), "random_seed": 0}
    if isinstance(recipe, MultistateRecipe):
        target = _target(recipe, state)
        rows, sample, wanted = _until_settled(recipe, table, pieces, target)
        movers = Population(
            fit, table.frame, sample.entry, paths=Paths.single(table, rows), **options
        )
        risks = posterior_mean(movers, movers.quantity(Measure("incidence", [target], at)))
        return Forecasts(sample, wanted, risks.clip(0, 1)[movers.kind])
    if state is not None:
        raise ValueError("This model has one kind of event. Leave state= out.")
    first = pieces.first()
    paths = Paths.single(table, first.rows)
    people = Cohort(fit, table.frame, first.times.entry, paths=paths, **options)
    risk = Quantity(lambda m, *_: -np.expm1(m.log_sf(at[None, :, None])), at.size, smooth="itself")
    return Forecasts(first.times, first.times.failed, posterior_mean(people, risk)[people.kind])


def _target(recipe: MultistateRecipe, state: Any) -> int:
    labels = recipe.states.labels
    entered = [labels[s] for s in sorted({target for _, target in recipe.states.moves})]
    if state not in entered:
        raise ValueError(f"Pass state=, the one whose risk is judged: one of {listing(entered)}.")
    return labels.index(state)


def _until_settled(
    recipe: MultistateRecipe, table: Table, pieces: Pieces, target: int
) -> tuple[np.ndarray, Lifetimes, np.ndarray]:
    """Each person's first row, and their time until they enter a state or no longer can."""
    states, whole = recipe.states, pieces.merged()
    seen, entered = read_entered(table, recipe.options)
    entered = np.array([*map(states.position, seen), -1])[entered][whole.last_rows]
    open_to = [s for s in range(len(states.labels)) if target in states.reachable(s)]
    settles = (entered == target) | ((entered >= 0) & ~np.isin(entered, open_to))
    times, opens = whole.calendar, changes(whole.person)
    goes_on = np.r_[~opens[1:] & (times.entry[1:] == times.lower[:-1]), False]
    stops = np.flatnonzero(settles | ~goes_on)
    first, last = np.flatnonzero(opens), stops[changes(whole.person[stops])]
    if (column := recipe.options["state"]) is not None:
        able = np.isin(table.codes(column, states.labels)[whole.rows[first]], open_to)
        first, last = first[able], last[able]
    upper = np.where(settles[last], times.upper[last], np.inf)
    sample = Lifetimes(times.lower[last], upper, times.entry[first], times.weights[first])
    return whole.rows[first], sample, entered[last] == target
