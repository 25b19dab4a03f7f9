"""Plots of states, of cumulative incidence and of recurrent events, over the data's own."""

from collections.abc import Iterator
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ..checks.counting import Course, counted, observed_incidence, observed_states
from ..checks.samples import refuse_net
from ..histories import Pieces, changes
from ..predictions.frailties import Frailty
from ..predictions.paths import Paths
from ..predictions.states import Measure, Population, measured, recurrent_recipe
from ..predictions.tiles import coarsen
from ..recipe import SurvivalRecipe
from ..states import multistate_recipe
from ..workflow import Fit
from ..workflow.inputs import Table
from ..workflow.results import (
    GUIDE,
    INK,
    band,
    canvas,
    colour,
    literal,
)
from .groups import (
    MOST_READ,
    MOST_STEPS,
    By,
    in_panels,
    labelled_rows,
    time_grid,
    time_label,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_AVERAGED = 300


class _Curve:
    """One group's population, its times, and its outcomes if its rows are fitted ones."""

    def __init__(self, fit: Fit, new: Any, rows: np.ndarray, times: Any, **options: Any) -> None:
        recipe: Any = fit.recipe
        self.pieces: Pieces | None = None
        self.start, self.follow_up = 0.0, float(recipe.whole.calendar.last_seen.max())
        options |= {"standardize": True, "random_seed": 0}
        if new is None:
            self.pieces = recipe.rows.of_rows(rows).merged()
            self.start = float(self.pieces.calendar.entry.min())
            paths = Paths.single(recipe.table, _beginners(recipe, self.pieces))
            self.people = Population(fit, None, self.start, paths=paths, **options)
        else:
            self.people = Population(fit, Table(new).frame.iloc[rows], **options)
        self.grid = time_grid(times, self.start, self.follow_up, 40)

    def values(self, kind: Any, states: list[int]) -> np.ndarray:
        """Draws (draw, state, time), to the precision of a picture."""
        if len(self.people.weights) > _MOST_AVERAGED:
            ranking = Measure(kind, states[-1:], self.grid[len(self.grid) // 2 :][:1])
            coarsen(self.people, _MOST_AVERAGED, self.people.quantity(ranking))
        return measured(self.people, Measure(kind, states, self.grid))[:, 0]

    def draw(self, ax: "Axes", course: Course, **line: Any) -> None:
        """Draw an estimate as steps, to the end of these rows' follow-up."""
        assert self.pieces is not None
        count = len(course.time)
        kept = np.linspace(0, count - 1, min(count, MOST_STEPS)).round().astype(int)
        time = np.r_[course.time[kept], self.pieces.calendar.last_seen.max()]
        ax.step(time, course.values[np.r_[kept, -1]], where="post", linewidth=1, zorder=3, **line)

    def finish(self, ax: "Axes", fit: Fit, estimator: str, ylabel: str) -> None:
        """Add the estimate's key and the axes' labels."""
        if self.pieces is not None:
            ax.plot([], [], color=INK, linewidth=1, label=estimator)
        if self.grid[-1] > self.follow_up:
            ax.axvline(self.follow_up, label="End of follow-up", **GUIDE)
        if self.pieces is not None and any(p.changing for p in self.people.recipe.parts.values()):
            ylabel += ", at the first covariates"
        ax.set(xlim=self.grid[[0, -1]], ylim=(0, None), xlabel=time_label(fit), ylabel=ylabel)


def _beginners(recipe: Any, pieces: Pieces) -> np.ndarray:
    """Each person's first row, but for those who join late and in a later state."""
    first = pieces.take(changes(pieces.person))
    rows = first.rows
    if not isinstance(recipe, SurvivalRecipe):
        current, entry = recipe.states.current[rows], first.calendar.entry
        rows = rows[np.isin(current, current[entry == entry.min()])]
    if len(rows) > MOST_READ and np.ptp(first.times.weights) == 0:
        return np.random.default_rng(0).choice(rows, MOST_READ, replace=False)
    return rows


def _curves(fit: Fit, new: Any, by: By, times: Any, **options: Any) -> Iterator[tuple[str, _Curve]]:
    if new is None:
        refuse_net(fit.recipe, options["life_table"])
    for label, rows in labelled_rows(fit, new, by):
        yield label, _Curve(fit, new, rows, times, **options)


def plot_states(
    fit: Fit,
    new: Any = None,
    by: By = None,
    *,
    times: ArrayLike | None = None,
    frailty: Frailty = None,
    life_table: Any = None,
    draws: int | None = 200,
    ax: "Axes | None" = None,
) -> Any:
    """Stack the fitted probabilities of the states, under the Aalen-Johansen estimate.

    The arguments are those of `plot_survival`. Fitted people keep the covariates of their first
    row. Several groups get a panel each, and the result is then an array of axes.

    Examples
    --------
    >>> model = lt.multistate(lt.datasets.mgus(), time="years", event="cause", censored="none")
    >>> lt.plot_states(lt.fit(model, random_seed=1)).get_ylabel()
    'Probability'
    """
    recipe, options = multistate_recipe(fit), {"frailty": frailty, "life_table": life_table}
    curves = list(_curves(fit, new, by, times, draws=draws, **options))
    labels = recipe.states.labels

    def draw(ax: "Axes", group: tuple[str, _Curve]) -> None:
        title, curve = group
        shares = curve.values("probability", list(range(len(labels)))).mean(axis=0)
        shades = [colour(state) for state in range(len(labels))]
        ax.stackplot(
            curve.grid, shares, labels=list(map(literal, labels)), colors=shades, alpha=0.55
        )
        if curve.pieces is not None:
            time, values = observed_states(recipe, curve.pieces)
            curve.draw(ax, Course(time, values.cumsum(axis=1)[:, :-1]), color="0.1")
        curve.finish(ax, fit, "Aalen–Johansen", "Probability")
        ax.set(ylim=(0, 1), title=literal(title))

    return in_panels(draw, curves, ax)


def plot_incidence(
    fit: Fit,
    new: Any = None,
    by: By = None,
    *,
    state: Any = None,
    times: ArrayLike | None = None,
    frailty: Frailty = None,
    life_table: Any = None,
    prob: float | None = 0.95,
    draws: int | None = 200,
    ax: "Axes | None" = None,
) -> Any:
    """Plot the fitted `cumulative_incidence` of each state, over the Aalen-Johansen estimate.

    ``state`` chooses one. With several states and several groups, each state gets a panel, and the
    result is an array of axes. The other arguments are those of `plot_survival`. Fitted people keep
    the covariates of their first row.

    Examples
    --------
    >>> model = lt.multistate(lt.datasets.mgus(), time="years", event="cause", censored="none")
    >>> lt.plot_incidence(lt.fit(model, random_seed=1), by="sex")[0].get_ylabel()
    'Cumulative incidence'
    """
    recipe, options = multistate_recipe(fit), {"frailty": frailty, "life_table": life_table}
    states = sorted({target for _, target in recipe.states.moves})
    states = states if state is None else [recipe.states.named(state)[0][1]]
    curves = list(_curves(fit, new, by, times, draws=draws, **options))
    values = [curve.values("incidence", states) for _, curve in curves]
    apart = len(curves) > 1 and len(states) > 1

    def draw(ax: "Axes", shown: list[int]) -> None:
        style: dict[str, Any] = {"prob": prob, "among": len(curves) * len(shown)}
        for (j, (title, curve)), each in product(enumerate(curves), shown):
            name, shade = str(recipe.states.labels[each]), colour(j + shown.index(each))
            label = title if len(curves) > 1 else name
            band(
                ax, curve.grid, values[j][:, states.index(each)], colour=shade, label=label, **style
            )
            if curve.pieces is not None:
                curve.draw(ax, observed_incidence(recipe, curve.pieces, each), color=shade)
        earliest = min((curve for _, curve in curves), key=lambda curve: curve.start)
        earliest.finish(ax, fit, "Aalen–Johansen", "Cumulative incidence")
        ax.set_title(literal(name) if len(curves) > 1 else "")

    return in_panels(draw, [[each] for each in states] if apart else [states], ax)


def plot_mean_count(
    fit: Fit,
    new: Any = None,
    by: By = None,
    *,
    times: ArrayLike | None = None,
    frailty: Frailty = None,
    prob: float | None = 0.95,
    draws: int | None = 200,
    ax: "Axes | None" = None,
) -> "Axes":
    """Plot the fitted `mean_count` of recurrent events, over the Nelson-Aalen estimate.

    The arguments are those of `plot_survival`. Fitted people keep the covariates of their first
    row.

    Examples
    --------
    >>> columns = dict(entry="start", time="stop", event="infection", id="id")
    >>> fit = lt.fit(lt.regression(lt.datasets.cgd(), "treat", **columns), random_seed=1)
    >>> lt.plot_mean_count(fit, by="treat").get_ylabel()
    'Mean count'
    """
    if not isinstance(recurrent_recipe(fit), SurvivalRecipe):
        raise TypeError("For a multi-state fit, pass mean_count's result to plot_curves.")
    curves = list(_curves(fit, new, by, times, frailty=frailty, life_table=None, draws=draws))
    with canvas(ax) as ax:
        for j, (title, curve) in enumerate(curves):
            style: dict[str, Any] = {"label": title or "Model", "prob": prob, "among": len(curves)}
            band(ax, curve.grid, curve.values("entries", [0]), colour=colour(j), **style)
            if curve.pieces is not None:
                steps = counted(curve.pieces.calendar)
                time, count = (
                    np.r_[curve.start, steps["time"]],
                    np.r_[0, steps["cumulative_hazard"]],
                )
                curve.draw(ax, Course(time, count), color=colour(j))
        earliest = min((curve for _, curve in curves), key=lambda curve: curve.start)
        earliest.finish(ax, fit, "Nelson–Aalen", "Mean count")
    return ax
