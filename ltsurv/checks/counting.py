"""Estimates from counts of events and of people at risk: Nelson-Aalen and Aalen-Johansen."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ..censoring import Lifetimes
from ..histories import Pieces, changes
from ..predictions.cohort import history_recipe
from ..states import MultistateRecipe, multistate_recipe
from ..workflow import Fit
from ..workflow.numerics import as_coordinate
from ..workflow.parallel import slices
from .estimators import estimate, groups_of, labelled

_TOGETHER = 4096  # times whose matrices are multiplied at once


class Course(NamedTuple):
    """Values (time, state) that hold from each ``time``. The first is the earliest entry."""

    time: np.ndarray
    values: np.ndarray


def _at_risk(sample: Lifetimes, times: np.ndarray) -> np.ndarray:
    """The number who entered before each time, and last until it."""
    entered, left = (
        np.bincount(np.searchsorted(times, bounds, "right"), sample.weights, len(times) + 1)
        for bounds in (sample.entry, sample.lower)
    )
    return np.cumsum(entered - left)[:-1]


def occupancy(sample: Lifetimes, current: np.ndarray, entered: np.ndarray, states: int) -> Course:
    """The Aalen-Johansen estimate, from each row's state and the one that it enters, or -1."""
    moved = (entered >= 0) & (sample.weights > 0)
    time, place = np.unique(sample.lower[moved], return_inverse=True)
    at_risk = np.array([_at_risk(sample.take(current == s), time) for s in range(states)])
    hazard = sample.weights[moved] / at_risk[current[moved], place]
    early = sample.entry < time[0] if time.size else slice(None)
    start = np.bincount(current[early], sample.weights[early], states)
    found, order = [start[None] / start.sum()], np.argsort(place)
    place, source, target, hazard = (
        a[order] for a in (place, current[moved], entered[moved], hazard)
    )
    for some in slices(len(time), _TOGETHER) if time.size else ():
        steps = np.tile(np.eye(states), (some.stop - some.start, 1, 1))
        own = slice(*np.searchsorted(place, [some.start, some.stop]))
        np.add.at(steps, (place[own] - some.start, source[own], target[own]), hazard[own])
        np.add.at(steps, (place[own] - some.start, source[own], source[own]), -hazard[own])
        for shift in 2 ** np.arange(len(steps).bit_length()):
            steps[shift:] = steps[:-shift] @ steps[shift:]
        found.append(found[-1][-1] @ steps)
    return Course(np.r_[sample.entry.min(), time], np.concatenate(found))


def observed_states(recipe: MultistateRecipe, pieces: Pieces) -> Course:
    """The share in each state."""
    states = recipe.states
    rows = states.current[pieces.rows], states.entered[pieces.last_rows]
    return occupancy(pieces.calendar, *rows, len(states.labels))


def observed_incidence(recipe: MultistateRecipe, pieces: Pieces, state: int) -> Course:
    """The share that has entered a state. Each first entry leads to a new state, which is final."""
    states, count = recipe.states, len(recipe.states.labels)
    arrives = states.entered[recipe.rows.rows] == state
    before = np.cumsum(arrives) - arrives
    fresh = before == np.maximum.accumulate(before * changes(recipe.rows.person))
    pieces = pieces.of_rows(recipe.rows.rows[fresh])
    entered = states.entered[pieces.last_rows]
    entered = np.where(entered == state, count, entered)
    found = occupancy(pieces.calendar, states.current[pieces.rows], entered, count + 1)
    return found._replace(values=found.values[:, -1:])


def aalen_johansen(fit: Fit, by: str | list[str] | None = None) -> pd.DataFrame:
    r"""The nonparametric estimate of the share in each state, from the rows of a multi-state fit.

    It is :math:`\hat p(t) = p(0) \prod_{t_j \le t} (I + \Delta \hat A_j)`, where
    :math:`\Delta \hat A_j` holds the shares of those at risk who make each move at :math:`t_j`.
    Among competing risks it is each cause's cumulative incidence. Each value of ``by`` gets one.

    Returns
    -------
    DataFrame
        ``by`` if given, then ``time``, ``state`` and ``probability``.

    Examples
    --------
    >>> model = lt.multistate(lt.datasets.mgus(), time="years", event="cause", censored="none")
    >>> steps = lt.aalen_johansen(lt.fit(model)).query("time <= 10")
    >>> steps.groupby("state")["probability"].last().round(4).to_dict()
    {'death': 0.5318, 'progression': 0.0637, 'start': 0.4045}
    """
    recipe, parts = multistate_recipe(fit), []
    labels = as_coordinate(recipe.states.labels)
    for label, rows in groups_of(recipe.table, by).items():
        time, values = observed_states(recipe, recipe.rows.of_rows(rows).merged())
        columns = {"time": time.repeat(len(labels)), "state": np.tile(labels, len(time))}
        parts.append(labelled(by, label, columns | {"probability": values.ravel()}))
    return pd.concat(parts, ignore_index=True)


def counted(sample: Lifetimes) -> dict[str, np.ndarray]:
    """The Nelson-Aalen estimate, with the counts behind it."""
    time, at_risk, events, *_ = estimate(sample)
    hazard = np.cumsum(events / np.maximum(at_risk, 1e-12))
    return {"time": time, "at_risk": at_risk, "events": events, "cumulative_hazard": hazard}


def nelson_aalen(fit: Fit, by: str | list[str] | None = None) -> pd.DataFrame:
    r"""The nonparametric cumulative hazard, :math:`\sum_{t_j \le t} d_j / n_j`, of a fit's rows.

    It follows the table's times and counts every event, so for recurrent ones it is their mean
    count. Each value of ``by`` gets one, and so does each transition of a multi-state fit.

    Returns
    -------
    DataFrame
        ``by`` and ``transition`` if there are any, then ``time``, ``at_risk``, ``events`` and
        ``cumulative_hazard``.

    Examples
    --------
    >>> columns = dict(entry="start", time="stop", event="infection", id="id")
    >>> steps = lt.nelson_aalen(lt.fit(lt.regression(lt.datasets.cgd(), **columns)), "treat")
    >>> steps.query("time <= 300").groupby("treat")["cumulative_hazard"].last().round(2).to_dict()
    {'interferon': 0.28, 'placebo': 0.89}
    """
    recipe, parts = history_recipe(fit), []
    for label, rows in groups_of(recipe.table, by).items():
        pieces = recipe.rows.of_rows(rows).merged()
        if not isinstance(recipe, MultistateRecipe):
            parts.append(labelled(by, label, counted(pieces.calendar)))
            continue
        for move in recipe.states.moves:
            own = pieces.take(recipe.states.current[pieces.rows] == move[0])
            made = recipe.states.entered[own.last_rows] == move[1]
            sample = own.calendar._replace(upper=np.where(made, own.calendar.upper, np.inf))
            name = {"transition": recipe.states.name(move)}
            parts.append(labelled(by, label, name | counted(sample)))
    return pd.concat(parts, ignore_index=True)
