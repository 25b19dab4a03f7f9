"""Residuals, and data sets replicated from a fit with the entry and censoring of the real one."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from ..censoring import Lifetimes
from ..histories import Pieces
from ..predictions.cohort import numbers, survival_recipe
from ..predictions.frailties import Frailty
from ..predictions.lifetimes import drawn_lifetimes
from ..predictions.tiles import Quantity, posterior_mean
from ..recipe import SurvivalRecipe
from ..states import MultistateRecipe, part_of
from ..workflow import Fit
from ..workflow.errors import DataWarning, warn
from ..workflow.parallel import in_threads, slices
from ..workflow.results import replicate
from ..workflow.seeds import Seed
from .estimators import censoring, estimate
from .samples import all_cause_recipe, along, unfitted

_MOST_REPLICATED = 10_000
_TOGETHER = 500_000  # lifetimes


def residuals(fit: Fit, *, life_table: Any = None, draws: int | None = None) -> pd.DataFrame:
    r"""Cox-Snell residuals, :math:`H(t) - H(\text{entry})`, averaged over the posterior.

    If the model is right, they are a censored sample from the exponential with mean 1. A frailty
    is averaged out unless events recur, when the frail have more of them. With ``id=``, a person
    has one residual for each unbroken stretch of time at risk.

    Parameters
    ----------
    fit : Fit
    life_table : DataFrame, optional
        As in `survival`. A relative-survival fit needs it.
    draws : int, optional
        The number of draws to average over. The default is all.

    Returns
    -------
    DataFrame
        Each row's ``lower`` and ``upper`` bound, which are equal for an event, and its ``weight``.

    Examples
    --------
    >>> found = lt.residuals(lt.fit(lt.paper.model("ltw"), random_seed=1))
    >>> int((found["lower"] == found["upper"]).sum())
    128
    """
    recipe = all_cause_recipe(fit, life_table)
    whole = recipe.whole
    sample = whole.times
    bounds = [sample.lower, sample.last_seen] if sample.bracketed.any() else [sample.lower]
    times = np.stack(bounds, axis=1)[:, :, None]
    frailty = unfitted(fit, default="known" if recipe.recurs else "average")
    people = along(fit, whole, frailty=frailty, life_table=life_table, draws=draws)
    spent = posterior_mean(people, Quantity(lambda m, rows: 0 - m.log_sf(times[rows]), len(bounds)))
    upper = np.where(sample.failed, spent[:, -1], np.inf)
    columns = {"lower": spent[:, 0], "upper": upper, "weight": recipe.weights[whole.person]}
    return pd.DataFrame(columns, recipe.subjects.index[whole.person])


class _Observation:
    """How the study would have recorded other lifetimes of the same people."""

    def __init__(self, sample: Lifetimes) -> None:
        self.lost = censoring(sample)
        self.end = np.inf if sample.failed.all() else sample.last_seen.max()
        bounds = np.r_[0, sample.lower[sample.lower < sample.upper], sample.upper[sample.bracketed]]
        visits, inside = np.unique(bounds), sample.take(sample.bracketed)
        # Where people have their own schedules, any one of them sees only some of all the visits.
        spans = np.searchsorted(visits, inside.upper) - np.searchsorted(visits, inside.lower)
        step = max(1, int(np.median(spans))) if spans.size else 1
        self.visits = np.r_[np.union1d(visits[::step], visits[-1:]), np.inf]
        self.always_inspected = not (sample.lower == sample.upper).any()

    def record(
        self, rows: Lifetimes, times: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Bounds on lifetimes (draw, row)."""
        # One whose event was seen would have been censored at some later time, which is drawn.
        level = self.lost.at(rows.upper, "left") * rng.random(times.shape)
        later = np.r_[self.lost.time, self.end][np.searchsorted(-self.lost.survival, -level)]
        limit = np.where(rows.failed, np.maximum(later, rows.upper), rows.lower)
        lower = upper = times
        if (inspected := rows.bracketed | self.always_inspected).any():
            after = np.maximum(np.searchsorted(self.visits, times), 1)
            low, high = self.visits[after - 1], self.visits[after]
            low = np.where(times > rows.upper, np.maximum(low, rows.upper), low)
            high = np.where(times <= rows.lower, np.minimum(high, rows.lower), high)
            own = rows.bracketed & (times > rows.lower) & (times <= rows.upper)
            low, high = np.where(own, rows.lower, low), np.where(own, rows.upper, high)
            # Beyond the last visit, as above a detection limit, times are exact if any are.
            inspected = inspected & (np.isfinite(high) | self.always_inspected)
            lower = np.where(inspected, np.maximum(low, rows.entry), times)
            upper = np.where(inspected, np.minimum(high, limit), times)
        censored = times >= limit
        return np.where(censored, limit, lower), np.where(censored, np.inf, upper)


def _lifetimes(
    fit: Fit, pieces: Pieces, life_table: Any, rng: np.random.Generator, frailty: Frailty = None
) -> np.ndarray:
    """New times (draw, piece) to the event, from the entry of some fitted pieces."""
    recipe = survival_recipe(fit)
    people = along(fit, pieces, frailty=frailty, life_table=life_table, random_seed=rng)
    if people.depth > 1:
        warn(
            "These covariates change in time, and replicates hold each person's last values after "
            "their follow-up ends. If they would have gone on changing, check residuals instead.",
            DataWarning,
        )
    times = np.ascontiguousarray(drawn_lifetimes(people, True, life_table is not None)[:, :, 0])
    if recipe.background is not None and life_table is None:
        rates = recipe.table.non_negative(recipe.options["background_hazard"])[pieces.last_rows]
        for part in slices(fit.size, _TOGETHER // len(pieces)):
            with np.errstate(divide="ignore"):
                other = rng.standard_exponential(times[part].shape) / rates
            times[part] = np.minimum(times[part], pieces.times.entry + other)
    return times


def _recorded(
    whole: Lifetimes, rows: Any, times: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Bounds on new lifetimes (draw, row) of some people. The lower take the lifetimes' place."""
    sample, observation = whole.take(rows), _Observation(whole.take(whole.weights > 0))
    upper = np.empty_like(times)
    for part in slices(len(times), _TOGETHER // times.shape[1]):
        times[part], upper[part] = observation.record(sample, times[part], rng)
    return times, upper


@replicate.register
def _(recipe: SurvivalRecipe, fit: Fit, rng: np.random.Generator) -> xr.Dataset:
    """New ``lower`` and ``upper`` bounds for each draw and person, censored as the data were.

    A relative-survival fit knows each row's background hazard at one time only, and holds it there.
    """
    first, index = recipe.whole.first(), recipe.subjects.index
    lower, upper = _recorded(first.times, slice(None), _lifetimes(fit, first, None, rng), rng)
    return xr.Dataset({"lower": fit.label(lower, index), "upper": fit.label(upper, index)})


@replicate.register
def _(recipe: MultistateRecipe, fit: Fit, rng: np.random.Generator) -> xr.Dataset:
    """The same for each person's first move, with the ``state`` entered, coded as in the data."""
    first, index = recipe.whole.first(), recipe.subjects.index
    times, entered = np.full((fit.size, len(first)), np.inf), np.full((fit.size, len(first)), -1)
    for position, (source, target) in enumerate(recipe.states.moves):
        part, rows = part_of(fit, position), np.flatnonzero(recipe.states.current == source)
        people = np.flatnonzero(recipe.states.current[first.rows] == source)
        if people.size:
            own = survival_recipe(part).whole.of_rows(np.searchsorted(rows, first.rows[people]))
            drawn = _lifetimes(part, own, None, rng)
            entered[:, people] = np.where(drawn < times[:, people], target, entered[:, people])
            times[:, people] = np.minimum(drawn, times[:, people])
    lower, upper = _recorded(first.times, slice(None), times, rng)
    state = recipe.state_codes[np.where(np.isinf(upper), -1, entered)]
    found = {"lower": lower, "upper": upper, "state": state}
    return xr.Dataset({name: fit.label(values, index) for name, values in found.items()})


def predictive_check(
    fit: Fit,
    times: ArrayLike | None = None,
    *,
    life_table: Any = None,
    draws: int | None = 200,
    random_seed: Seed = None,
) -> xr.Dataset:
    """The Kaplan-Meier (or Turnbull) curve of the data, and of data sets simulated from the fit.

    Each replicate keeps every row's covariates, entry and censoring time. For a row whose event
    was seen, a later censoring time is drawn from the estimated distribution of those times.
    Inspected rows are replicated as intervals. A row of weight 73 is 73 lifetimes. Above 10,000
    lifetimes, both sides use the same random sample of that size. Each replicate draws its groups'
    frailties afresh. With ``id=``, it is of each person's time to a first event.

    Parameters
    ----------
    fit : Fit
    times : list, optional
        The default spans the follow-up, or is the inspection times if there are few.
    life_table : DataFrame, optional
        As in `survival`. A relative-survival fit needs it.
    draws : int, optional
        The number of replicates.
    random_seed : int or Generator, optional

    Returns
    -------
    Dataset
        ``observed`` (time) and ``replicated`` (chain, draw, time).

    Examples
    --------
    >>> fit = lt.fit(lt.paper.model("ltw"), random_seed=1)
    >>> lt.predictive_check(fit, [30, 90], random_seed=1)["replicated"].shape
    (4, 50, 2)
    """
    recipe, rng = all_cause_recipe(fit, life_table), fit.generator(random_seed)
    fit, total = fit.thinned(draws), int(recipe.weights.sum())
    first = recipe.whole.first()
    chosen = np.sort(rng.choice(total, min(total, _MOST_REPLICATED), replace=False))
    rows = np.searchsorted(np.cumsum(recipe.weights), chosen, "right")
    sample = first.times.take(rows)._replace(weights=np.ones(len(rows)))
    if times is None:
        seen = np.union1d(0, sample.last_seen)
        by_inspection = sample.bracketed.any() and len(seen) <= 100
        times = seen if by_inspection else np.linspace(0, seen[-1], 100)
    at = np.atleast_1d(numbers("times", times))
    lifetimes = _lifetimes(fit, first.take(rows), life_table, rng, unfitted(fit, default="new"))
    lower, upper = _recorded(first.times, rows, lifetimes, rng)

    def curve(draw: int) -> np.ndarray:
        return estimate(sample._replace(lower=lower[draw], upper=upper[draw]), rough=True).at(at)

    curves = in_threads(curve, range(fit.size), "Replicating")
    observed = ("time", estimate(sample, rough=True).at(at))
    return xr.Dataset({"observed": observed, "replicated": fit.label(np.array(curves), time=at)})
