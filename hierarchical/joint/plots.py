"""A picture of one person's dynamic prediction."""

from typing import Any

import numpy as np

from ltsurv.workflow import Fit
from ltsurv.workflow.results import GUIDE, INK, band, colour, legend, literal, new_panels
from ltsurv.workflow.seeds import Seed

from .forecasts import entries, forecast, joint_recipe, read_cohort, read_given


def plot_forecast(
    fit: Fit,
    visits: Any,
    people: Any = None,
    *,
    given: float | str | None = None,
    until: float | None = None,
    prob: float = 0.95,
    draws: int | None = 1000,
    random_seed: Seed = None,
) -> np.ndarray:
    """Plot one person's `forecast`: each marker's course, above their survival.

    The survival line is the posterior mean, which is the person's predicted chance. Measurements
    after ``given`` are drawn hollow, and are not used. ``until`` is where the plot ends. The result
    is an array of axes.

    Examples
    --------
    >>> visits, people = hi.datasets.cirrhosis()
    >>> model = hi.joint(visits.query("id < 40"), people.query("id < 40"), marker="year + (1 | id)",
    ...                  y="logbili", at="year", time="years", event="death", id="id")
    >>> hi.plot_forecast(hi.fit(model), visits.query("id == 70"), given=3)[1].get_ylabel()
    'Survival'
    """
    recipe = joint_recipe(fit)
    cohort = read_cohort(recipe, visits, people)
    if len(cohort.subjects) > 1:
        raise ValueError(f"This plots one person, and was given {len(cohort.subjects):,}.")
    [now], end = read_given(recipe, cohort, given), until or recipe.times.lower.max()
    if not end > now:
        raise ValueError(
            f"The plot would end at {end:g}, before the forecast. Pass a later until=."
        )
    times = np.union1d(np.linspace(min(now, *entries(recipe, cohort), *cohort.at), end, 60), now)
    options: dict[str, Any] = {"given": given, "draws": draws, "random_seed": random_seed}
    found = forecast(fit, visits, people, times=times, **options).isel(row=0)
    count = len(recipe.markers)
    panels = new_panels(count + 1, 1, (6.4, 0.6 + 2.1 * (count + 1)), sharex=True)[:, 0]
    for marker, ax in zip(recipe.markers, panels, strict=False):
        band(ax, times, found[marker.column].values, colour=colour(0), prob=prob)
        size = marker.model.size_column
        ax.set_ylabel(literal(marker.column if size is None else f"{marker.column} / {size}"))
        if (rows := marker.seen(cohort, np.arange(len(cohort.at)))).size:
            table, owner = marker.measured(cohort, rows)
            at = table.numbers(recipe.options["at"])
            values = marker.rows(table, owner)["observed"] / marker.model.sizes(table)
            for label, some, fill in [("Measured", at <= now, INK), ("Later", at > now, "white")]:
                if some.any():
                    look: dict[str, Any] = {"color": INK, "markerfacecolor": fill, "markersize": 4}
                    ax.plot(at[some], values[some], "o", label=label, **look)
    later, ax = found.sel(time=times >= now), panels[-1]
    curves = {"Survival": later["survival"]}
    if "cumulative_incidence" in found:
        risks = later["cumulative_incidence"]
        curves = {str(state): risks.sel(state=state) for state in risks["state"].values}
    for j, (name, curve) in enumerate(curves.items(), 1):
        label = name if len(curves) > 1 else ""
        band(ax, later["time"].values, curve.values, colour=colour(j), prob=prob, linewidth=0)
        ax.plot(later["time"], curve.mean(("chain", "draw")), color=colour(j), label=literal(label))
    ax.set(ylim=(0, 1.02), xlabel=literal(recipe.options["at"]))
    ax.set_ylabel("Cumulative incidence" if len(curves) > 1 else "Survival")
    for panel in panels:
        panel.axvline(now, **GUIDE)
        legend(panel)
    return panels
