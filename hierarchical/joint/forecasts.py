"""Dynamic predictions: a person's outlook, given their measurements and survival so far."""

from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from ltsurv.predictions.cohort import number, numbers
from ltsurv.predictions.states import first_moves
from ltsurv.workflow import Fit
from ltsurv.workflow.evaluation import Draws, at_draws, check_size
from ltsurv.workflow.inputs import Table
from ltsurv.workflow.numerics import as_coordinate, maximise
from ltsurv.workflow.parallel import slices
from ltsurv.workflow.results import population_map
from ltsurv.workflow.seeds import Seed

from .cohort import Cohort
from .recipe import JointRecipe

_CANDIDATES = 24  # for each draw and person, of which one is kept
_TAILS = 6  # degrees of freedom of the candidates
_CELLS = 32  # of time, besides those that end at a time that was asked for
_BEYOND = 3  # times the fitted follow-up, after which a time is likely in another unit
_HELD = 2_000_000  # candidates and rows at once


def joint_recipe(fit: Fit) -> JointRecipe:
    """The recipe of a joint model. Anything else is refused."""
    if not isinstance(fit, Fit) or not isinstance(fit.recipe, JointRecipe):
        raise TypeError("This needs a fit of hi.joint.")
    return fit.recipe


def read_cohort(recipe: JointRecipe, visits: Any, people: Any) -> Cohort:
    """New people. Without their own table, each one's covariates are those of their visits."""
    person, at = recipe.options["id"], recipe.options["at"]
    if visits is None and people is None:
        raise ValueError("Pass the visits so far, or the people, or both.")
    people = None if people is None else Table(people)
    empty = visits is None or (hasattr(visits, "shape") and not len(visits))
    cohort = Cohort(people if empty and people else Table(visits), people, person, at)
    cohort.subjects.refuse(
        cohort.owner[cohort.at > _BEYOND * recipe.times.lower.max()],
        f"a visit is far beyond the fitted follow-up of {recipe.times.lower.max():g}",
        f'Is "{at}" in the same unit?',
    )
    return cohort


def entries(recipe: JointRecipe, cohort: Cohort) -> np.ndarray:
    """When each subject came under observation."""
    column = recipe.options["entry"]
    return np.zeros(len(cohort.subjects)) if column is None else cohort.times(column)


class Outlook:
    """Some people who are alive at their ``given`` times, with their effects drawn afresh."""

    def __init__(
        self, fit: Fit, cohort: Cohort, people: np.ndarray, given: np.ndarray, rng: Any
    ) -> None:
        self.recipe, self.given = joint_recipe(fit), given
        self._fixed, self._each = (
            self.recipe.covariates(cohort).iloc[people],
            np.arange(len(people)),
        )
        shared = fit.graph.declared.shared_by_groups(fit.graph.named)
        self._shared = {v.name: fit.draws[v.name] for v in shared if v.name in fit.draws}
        self._effects = population_map(fit.graph, self.recipe.factor)
        self._count = len(fit.graph.declared.effects())
        self._known = self._evidence(cohort, people)
        rows = sum(len(owner) for _, _, owner in self._known) + self.recipe.nodes * len(people)
        parts = slices(fit.size, _HELD / (_CANDIDATES * rows))
        standard = np.concatenate([self._standard(some, rng) for some in parts])
        self.draws: Draws = self._shared | self._effects(self._shared, standard.transpose(0, 2, 1))

    def _evidence(self, cohort: Cohort, people: np.ndarray) -> list[tuple[Callable, Any, Any]]:
        """Each term of the likelihood so far, with its rows and their people."""
        recipe, place = self.recipe, np.full(len(cohort.subjects), -1)
        place[people] = self._each
        own = place[cohort.owner]
        early = np.flatnonzero((own >= 0) & (cohort.at <= self.given[own]))
        entry = entries(recipe, cohort)[people]
        found: list[tuple[Callable, Any, Any]] = []
        if (alive := np.flatnonzero(self.given > entry)).size:
            period = entry[alive], self.given[alive], 2 * recipe.nodes
            found.append((recipe.log_lasting, recipe.at_risk(self._fixed, alive, *period), alive))
        for marker in recipe.markers:
            if (rows := marker.seen(cohort, early)).size:
                table, owner = marker.measured(cohort, rows)
                density = lambda p, data, own=marker: [own.log_density(p, data)]  # noqa: E731
                found.append((density, marker.rows(table, place[owner]), place[owner]))
        return found

    def _standard(self, some: slice, rng: np.random.Generator) -> np.ndarray:
        """Standardised effects (draw, person, effect), resampled from around each one's mode."""
        size, people, count = some.stop - some.start, len(self._each), self._count

        def height(points: np.ndarray) -> np.ndarray:
            draws = {k: np.concatenate([v[some]] * len(points)) for k, v in self._shared.items()}
            draws |= self._effects(draws, points.reshape(-1, people, count).transpose(0, 2, 1))
            total = np.zeros((len(points) * size, people))
            for function, rows, owner in self._known:
                present, first = np.unique(owner, return_index=True)
                for values in at_draws(function, draws, rows):
                    total[:, present] += np.add.reduceat(values, first, axis=1)
            total = np.where(total < np.inf, total, -np.inf).reshape(points.shape[:2])
            return total - (points**2).sum(axis=2) / 2

        with np.errstate(all="ignore"):
            start = np.zeros((size * people, count))
            peak = maximise(height, start, np.eye(count) / 10, tolerance=0.05, steps=30)
            steps = rng.standard_normal((_CANDIDATES, *start.shape))
            steps /= np.sqrt(rng.chisquare(_TAILS, (_CANDIDATES, len(start), 1)) / _TAILS)
            points = peak.point + np.matvec(peak.root, steps)
            proposal = -(_TAILS + count) / 2 * np.log1p((steps**2).sum(axis=2) / _TAILS)
            weights = height(points) - proposal
        # A short chain through the candidates is exact sooner than choosing one by its weight.
        kept, each = np.zeros(len(start), int), np.arange(len(start))
        for place, chance in enumerate(rng.standard_exponential(weights.shape)):
            kept = np.where(weights[place] + chance > weights[kept, each], place, kept)
        return points[kept, each].reshape(size, people, count)

    def risks(self, times: np.ndarray) -> np.ndarray:
        """The chance of each kind of event by each time, as (draw, person, kind, time)."""
        given, kinds = self.given[:, None], len(self.recipe.events.parts)
        ends = np.maximum(times, given)
        even = (
            given + (ends.max(axis=1, keepdims=True) - given) * np.linspace(0, 1, _CELLS + 1) ** 2
        )
        edges = np.hstack([even, ends])
        places = np.argsort(np.argsort(edges, axis=1, kind="stable"), axis=1)[:, _CELLS + 1 :]
        edges, size = np.sort(edges, axis=1), len(next(iter(self.draws.values())))
        cells = edges.shape[1] - 1
        period = edges[:, :-1].ravel(), np.maximum(edges[:, 1:].ravel(), 1e-100)
        rows = self.recipe.at_risk(self._fixed, self._each.repeat(cells), *period, 4)
        wide = period[1] > period[0] + 1e-100
        found = np.empty((size, len(given), kinds, len(times)))
        rows = {name: values[wide] for name, values in rows.items()}
        for some in slices(size, _HELD / len(wide)):
            steps = np.zeros((kinds, some.stop - some.start, len(wide)))
            if wide.any():
                draws = {name: values[some] for name, values in self.draws.items()}
                steps[:, :, wide] = np.fmin(
                    np.negative(at_draws(self.recipe.log_lasting, draws, rows)), 1e9
                )
            steps = steps.reshape(kinds, -1, len(given), cells).transpose(0, 2, 3, 1)
            flows = first_moves({(0, 1 + kind): step for kind, step in enumerate(steps)}, 0)
            for kind, flow in enumerate(flows.values()):
                total = np.take_along_axis(flow.cumsum(axis=1), places[:, :, None] - 1, axis=1)
                found[some, :, kind] = total.transpose(2, 0, 1)
        return found

    def markers(self, times: np.ndarray) -> dict[Any, np.ndarray]:
        """Each marker's expected value, for one trial or unit of exposure: (draw, person, time)."""
        person, found = self._each.repeat(len(times)), {}
        for marker in self.recipe.markers:
            course = marker.course(
                self._fixed.iloc[person], np.resize(times, (len(person), 1)), "value"
            )

            def level(p: Any, rows: Any, marker: Any = marker) -> list[Any]:
                return [marker.level(p, rows["course"], rows["person"], "value").sum(axis=0)]

            [centre] = at_draws(level, self.draws, {"course": course, "person": person})
            own = {name: self.draws[marker.part + name] for name in marker.model.family.parameters}
            mean = marker.model.family.mean(centre, np.zeros((1, 1)), own)
            found[marker.column] = mean.reshape(len(mean), len(self._each), -1)
        return found


def read_given(recipe: JointRecipe, cohort: Cohort, given: Any) -> np.ndarray:
    """The time to which each subject is known to have lasted."""
    entry = entries(recipe, cohort)
    if given is None:
        last = entry.copy()
        np.maximum.at(last, cohort.owner, cohort.at)
        return last
    now = cohort.times(given) if isinstance(given, str) else number("given", given) + 0 * entry
    cohort.subjects.refuse(
        np.flatnonzero(now < entry), "given= is before entry", "Pass a later one."
    )
    if now.max() > _BEYOND * (last := recipe.times.lower.max()):
        raise ValueError(f"given= is far beyond the follow-up of {last:g}. Is it in the same unit?")
    return now


def forecast(
    fit: Fit,
    visits: Any,
    people: Any = None,
    *,
    times: ArrayLike | None = None,
    given: float | str | None = None,
    draws: int | None = 1000,
    random_seed: Seed = None,
) -> xr.Dataset:
    r"""Predict people's markers and survival, from their measurements so far.

    For each posterior draw, a person's effects are drawn given their measurements up to ``given``
    and their survival to it. Everyone counts as new, whatever their id, and later measurements
    and outcomes are never read.

    Parameters
    ----------
    fit : Fit
        Of `joint`.
    visits : DataFrame or None
        Their measurements, in the form of the fitted ones.
    people : DataFrame, optional
        Their covariates and any entry, if ``visits`` lacks those, or some have no measurement.
    times : list, optional
        On the original clock. The default spans the follow-up.
    given : number or str, optional
        The time now, or its column in ``people``. The default is each person's last visit.
    draws, random_seed : optional

    Returns
    -------
    Dataset
        ``survival``, and each marker's expected value under its own name, as (chain, draw, row,
        time). With competing events it has their ``cumulative_incidence``, by ``state``.

    Examples
    --------
    >>> visits, people = hi.datasets.cirrhosis()
    >>> model = hi.joint(visits.query("id < 40"), people.query("id < 40"), marker="year + (1 | id)",
    ...                  y="logbili", at="year", time="years", event="death", id="id")
    >>> fit = hi.fit(model, random_seed=1)
    >>> hi.forecast(fit, visits.query("id == 70"), times=[8, 10], given=5)["survival"].dims
    ('chain', 'draw', 'row', 'time')
    """
    recipe, fit = joint_recipe(fit), fit.thinned(draws)
    cohort, last = read_cohort(recipe, visits, people), recipe.times.lower.max()
    at = numbers("times", np.linspace(0, last, 50) if times is None else times)
    every, listed = np.arange(len(cohort.subjects)), np.atleast_1d(at)
    check_size(fit.size * len(every) * (listed.size + _CELLS))
    start = read_given(recipe, cohort, given)
    outlook = Outlook(fit, cohort, every, start, fit.generator(random_seed))
    risks, index = outlook.risks(listed), cohort.subjects.index
    found = {"survival": fit.label((1 - risks.sum(axis=2)).clip(0), index, time=listed)}
    if len(recipe.events.parts) > 1:
        states = recipe.events.states
        causes = as_coordinate([states.labels[target] for _, target in states.moves])
        found["cumulative_incidence"] = fit.label(risks, index, state=causes, time=listed)
    found |= {k: fit.label(v, index, time=listed) for k, v in outlook.markers(listed).items()}
    result = xr.Dataset(found).isel(row=np.argsort(cohort.subjects.first))
    return result if at.ndim else result.isel(time=0)
