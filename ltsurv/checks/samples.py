"""The people whom a check sets against a fit: their outcomes, and the rows that predict them."""

from collections.abc import Callable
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
from .estimators import censoring
from .folds import Fold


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
    """For each person: when their outcome was settled, if it was the event, and their risk."""

    horizon: float
    sample: Lifetimes
    wanted: np.ndarray
    risk: np.ndarray
    fold: np.ndarray

    def take(self, rows: np.ndarray) -> "Forecasts":
        """Some of the people."""
        arrays = (values[rows] for values in (self.wanted, self.risk, self.fold))
        return Forecasts(self.horizon, self.sample.take(rows), *arrays)

    def outcomes(self) -> tuple[np.ndarray, np.ndarray]:
        """Who had the event by the horizon, and the inverse of each one's chance of being seen."""
        sample, lost = self.sample, censoring(self.sample)
        settled = sample.upper <= self.horizon
        seen = lost.at(np.minimum(sample.upper, self.horizon), "left")
        known = (settled | (sample.lower >= self.horizon)) & (seen > 0)
        inverse = np.divide(lost.at(sample.entry), seen, out=np.zeros(len(seen)), where=known)
        return settled & self.wanted, inverse


def forecasts(
    fit: Fit, folds: Callable[[], list[Fold]], at: np.ndarray, state: Any, **options: Any
) -> list[Forecasts]:
    """Each person's chance of the event by each time, from what was known at their entry."""
    recipe = history_recipe(fit)
    refuse_net(recipe, options["life_table"])
    options |= {"frailty": unfitted(fit, options["frailty"]), "random_seed": 0}
    target = target_of(recipe, state)
    samples, wanted, risks = zip(*(_of_fold(*f, target, at, options) for f in folds()), strict=True)
    sample = Lifetimes(*map(np.concatenate, zip(*samples, strict=True)))
    fold = np.repeat(np.arange(len(wanted)), list(map(len, wanted)))
    return [
        Forecasts(time, sample, np.concatenate(wanted), risk, fold).take(_followed(sample, time))
        for time, risk in zip(at, np.concatenate(risks).T, strict=True)
    ]


def _of_fold(
    fit: Fit, table: Table, pieces: Pieces, target: int | None, at: np.ndarray, options: Any
) -> tuple[Lifetimes, np.ndarray, np.ndarray]:
    if target is not None:
        rows, sample, wanted = _until_settled(history_recipe(fit), table, pieces, target)
        paths = Paths.single(table, rows)
        movers = Population(fit, table.frame, sample.entry, paths=paths, **options)
        risks = posterior_mean(movers, movers.quantity(Measure("incidence", [target], at)))
        return sample, wanted, risks.clip(0, 1)[movers.kind]
    first = pieces.first()
    paths = Paths.single(table, first.rows)
    people = Cohort(fit, table.frame, first.times.entry, paths=paths, **options)
    risk = Quantity(lambda m, *_: -np.expm1(m.log_sf(at[None, :, None])), at.size, smooth="itself")
    return first.times, first.times.failed, posterior_mean(people, risk)[people.kind]


def _followed(sample: Lifetimes, horizon: float) -> np.ndarray:
    """Which rows were under observation before the horizon. Their state there must be clear."""
    if not sample.entry.min() < horizon <= sample.last_seen.max():
        raise ValueError(
            f"horizon={horizon:g} is outside the follow-up, which runs from "
            f"{sample.entry.min():g} to {sample.last_seen.max():g}. Choose a time within it."
        )
    astride = sample.bracketed & (sample.lower < horizon) & (sample.upper > horizon)
    if astride.any():
        raise ValueError(
            f"horizon={horizon:g} falls inside the interval of {astride.sum():,} rows, whose state "
            "is then unknown. Choose a time at which all were inspected (these rows' intervals end "
            f"at {listing(np.unique(sample.upper[astride]).tolist(), 4)}), or use plot_predictive."
        )
    return (sample.entry < horizon) & (sample.last_seen > sample.entry) & (sample.weights > 0)


def target_of(recipe: Any, state: Any) -> int | None:
    """The position of the state whose risk is judged, if a model has several."""
    if not isinstance(recipe, MultistateRecipe):
        if state is not None:
            raise ValueError("This model has one kind of event. Leave state= out.")
        return None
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
