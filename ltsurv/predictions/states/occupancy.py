"""Where people will be, what they will have been through, and how often."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from ...recipe import SurvivalRecipe
from ...states import multistate_recipe
from ...workflow import Fit
from ...workflow.ensembles import over_fits
from ...workflow.numerics import as_coordinate
from ...workflow.seeds import Seed
from ..cohort import Given, history_recipe, number, numbers
from ..frailties import Frailty
from ..tiles import predict
from ..waning import Waning
from .population import Population
from .process import Measure


def measured(people: Population, what: Measure) -> np.ndarray:
    """A measure as (draw, row, state, time)."""
    values = predict(people, people.quantity(what))
    values = values.reshape(*values.shape[:2], len(what.states), -1)
    # Extrapolating to cells of no width can overshoot a bound by the tolerance.
    np.clip(values, 0, 1 if what.kind == "incidence" else None, out=values)
    if what.kind == "probability":
        values /= values.sum(axis=2, keepdims=True)
    return values


def entered(people: Population) -> list[int]:
    """The states that some move leads to."""
    return sorted({target for _, target in people.moves})


def _by_state(
    name: str, people: Population, kind: Any, states: Sequence[int], times: Any, rate: float = 0.0
) -> xr.DataArray:
    axis = "horizon" if kind == "time" else "time"
    times = np.linspace(0, people.follow_up, 50) if times is None else times
    at = numbers("horizon" if kind == "time" else "times", times)
    values = measured(people, Measure(kind, states, np.atleast_1d(at), rate))
    if isinstance(people.recipe, SurvivalRecipe):
        return people.label(name, values, **{axis: at})
    labels = as_coordinate([people.recipe.states.labels[state] for state in states])
    return people.label(name, values, state=labels, **{axis: at})


@over_fits
def state_probability(
    fit: Fit,
    new: Any = None,
    times: ArrayLike | None = None,
    *,
    given: Given = None,
    state: Any = None,
    since: Given = None,
    standardize: bool = False,
    frailty: Frailty = None,
    life_table: Any = None,
    waning: Waning | None = None,
    draws: int | None = None,
    random_seed: Seed = None,
) -> xr.DataArray:
    r"""The probability of being in each state at each time.

    It solves :math:`p_s'(t) = \sum_r p_r(t) h_{rs}(t) - p_s(t) \sum_u h_{su}(t)`, or the renewal
    equations if the clock is reset, to about :math:`10^{-5}`.

    Parameters
    ----------
    fit : Fit
        Of `multistate`.
    given : number or str, optional
        The time at which the rows are known to be in ``state``, or its column. Times stay on the
        original clock, and at earlier ones the rows are held in that state.
    state : label or str, optional
        A state, or a column of them. By default a history is in the state that its own rows give
        at that time, a row with the model's ``state=`` column is in that, and any other is in the
        state that most people began in.
    since : number or str, optional
        When that state was entered, which matters if the clock is reset or groups are averaged
        over. The default is what a history's rows give, or else ``given``, or 0 for a state that
        no other leads to. A population is thinned to those who stay from ``since`` to ``given``.
    life_table : DataFrame, optional
        As in `survival`. It acts in every state that can be left, and leads to the model's
        ``death=``.
    new, times, standardize, frailty, waning, draws, random_seed
        As in `survival`.

    Returns
    -------
    DataArray
        With dimensions (chain, draw, row, state, time).

    Examples
    --------
    >>> model = lt.multistate(lt.datasets.mgus(), time="years", event="cause", censored="none")
    >>> found = lt.state_probability(lt.fit(model, random_seed=1), times=10)
    >>> found.mean(("chain", "draw", "row")).to_series().round(1).to_dict()
    {'start': 0.4, 'death': 0.5, 'progression': 0.1}
    """
    every = range(len(multistate_recipe(fit).states.labels))
    options = new, given, standardize, frailty, life_table, draws, random_seed
    people = Population(fit, *options, state=state, since=since, waning=waning)
    return _by_state("state_probability", people, "probability", every, times)


@over_fits
def cumulative_incidence(
    fit: Fit,
    new: Any = None,
    times: ArrayLike | None = None,
    *,
    given: Given = None,
    state: Any = None,
    since: Given = None,
    standardize: bool = False,
    frailty: Frailty = None,
    life_table: Any = None,
    waning: Waning | None = None,
    draws: int | None = None,
    random_seed: Seed = None,
) -> xr.DataArray:
    r"""The probability of having entered each state by each time, whatever came next.

    Among competing risks it is :math:`F_s(t) = \int_0^t S(u) h_s(u)\,du`, where :math:`S` is the
    chance of no event of any kind. The arguments and result are those of `state_probability`,
    for the states that can be entered.

    Examples
    --------
    >>> mgus = lt.datasets.mgus()
    >>> model = lt.multistate(mgus, "age", time="years", event="cause", censored="none")
    >>> risk = lt.cumulative_incidence(lt.fit(model, random_seed=1), {"age": [60]}, times=30)
    >>> round(float(risk.sel(state="progression").mean()), 1)
    0.2
    """
    multistate_recipe(fit)
    options = new, given, standardize, frailty, life_table, draws, random_seed
    people = Population(fit, *options, state=state, since=since, waning=waning)
    return _by_state("cumulative_incidence", people, "incidence", entered(people), times)


@over_fits
def time_in_state(
    fit: Fit,
    new: Any = None,
    *,
    horizon: ArrayLike,
    discount: float = 0.0,
    given: Given = None,
    state: Any = None,
    since: Given = None,
    standardize: bool = False,
    frailty: Frailty = None,
    life_table: Any = None,
    waning: Waning | None = None,
    draws: int | None = None,
    random_seed: Seed = None,
) -> xr.DataArray:
    r"""The expected time in each state, :math:`\int_{\text{given}}^\tau e^{-rt} p_s(t)\,dt`.

    ``horizon`` and ``discount`` are as in `rmst`, except that the horizon is finite. The other
    arguments are those of `state_probability`.

    Examples
    --------
    >>> model = lt.multistate(lt.datasets.mgus(), time="years", event="cause", censored="none")
    >>> years = lt.time_in_state(lt.fit(model, random_seed=1), horizon=10)
    >>> round(float(years.sum("state").mean()), 4)
    10.0
    """
    every, rate = range(len(multistate_recipe(fit).states.labels)), number("discount", discount)
    options = new, given, standardize, frailty, life_table, draws, random_seed
    people = Population(fit, *options, state=state, since=since, waning=waning)
    return _by_state("time_in_state", people, "time", every, numbers("horizon", horizon), rate)


def recurrent_recipe(fit: Fit) -> Any:
    """The recipe of a model in which events can be counted."""
    recipe = history_recipe(fit)
    if isinstance(recipe, SurvivalRecipe) and not recipe.recurs:
        raise ValueError(
            "In this model an event ends the history, so its mean count is 1 - survival. If events "
            "recur, fit it with id= and, should nobody have had two, recurrent=True."
        )
    return recipe


@over_fits
def mean_count(
    fit: Fit,
    new: Any = None,
    times: ArrayLike | None = None,
    *,
    given: Given = None,
    state: Any = None,
    since: Given = None,
    standardize: bool = False,
    frailty: Frailty = None,
    life_table: Any = None,
    waning: Waning | None = None,
    draws: int | None = None,
    random_seed: Seed = None,
) -> xr.DataArray:
    r"""The expected number of recurrent events after ``given``, by each time.

    On calendar time it is the cumulative hazard, and on gap time the renewal function. An average
    over groups is the mean of their counts. For a fit of `multistate` it counts the entries to
    each state, which allows for deaths. The arguments are those of `state_probability`, with
    ``since`` the time of the last event.

    Returns
    -------
    DataArray
        With dimensions (chain, draw, row, time), and ``state`` for a fit of `multistate`.

    Examples
    --------
    >>> columns = dict(entry="start", time="stop", event="infection", id="id")
    >>> fit = lt.fit(lt.regression(lt.datasets.cgd(), "treat", **columns), random_seed=1)
    >>> round(float(lt.mean_count(fit, {"treat": ["placebo"]}, times=300).mean()), 1)
    0.9
    """
    if isinstance(recurrent_recipe(fit), SurvivalRecipe) and state is not None:
        raise ValueError("This model has no states. Leave state= out.")
    options = new, given, standardize, frailty, life_table, draws, random_seed
    people = Population(fit, *options, state=state, since=since, waning=waning)
    return _by_state("mean_count", people, "entries", entered(people), times)
