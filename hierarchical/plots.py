"""Shrinkage and trajectory plots. For counts, ArviZ has ``plot_ppc_rootogram``."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ltsurv.workflow.errors import check_choice
from ltsurv.workflow.numerics import statistics
from ltsurv.workflow.results import (
    Fit,
    band,
    canvas,
    colour,
    intervals,
    legend,
    literal,
    new_panels,
    shared_legend,
)
from ltsurv.workflow.seeds import Seed

from .outcomes import OutcomeRecipe, predict, recipe_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PANELS = 18  # groups shown by default
_TIMES = 60
_ACROSS = 6
_TITLE = 20  # characters that fit above a panel


def plot_shrinkage(
    fits: Mapping[str, Fit], var_name: str, *, prob: float = 0.95, ax: "Axes | None" = None
) -> "Axes":
    """Plot each group's effect under several poolings, ordered by the first fit's estimates.

    Parameters
    ----------
    fits : mapping of str to Fit
        Fits to the same groups. One with a single value for all groups is drawn as a band.
    var_name : str
        Such as "effect", "slope" or "group_rate".

    Examples
    --------
    >>> fits = hi.fit_all({p: hi.book.sleep(p) for p in ("none", "complete")}, random_seed=1)
    >>> hi.plot_shrinkage(fits, "slope").get_xlabel()
    'slope'
    """
    separate, common = {}, {}
    for label, fit in fits.items():
        recipe = recipe_of(fit)
        name = var_name if var_name in fit.draws else var_name.removeprefix("group_")
        check_choice("var_name", name, fit.draws)
        if fit.draws[name].ndim == 1:
            common[label] = fit.draws[name]
        elif factors := [each for each in recipe.factors if each.dim in fit.posterior[name].dims]:
            separate[label] = pd.DataFrame(fit.draws[name], columns=factors[0].labels.categories)
            kind = "Trial" if factors[0].dim == "study" else literal(factors[0].column)
        else:
            raise ValueError(f'"{name}" is not a group effect. Try "effect" or "slope".')
    if not separate:
        raise ValueError(f'No fit has "{var_name}" by group. Add one with pooling="partial".')
    order = next(iter(separate.values())).median().sort_values().index
    if any(set(draws.columns) != set(order) for draws in separate.values()):
        raise ValueError("The fits have different groups. Fit each to the same table.")

    with canvas(ax, rows=len(order) * (1 + len(separate)) / 2.5) as ax:
        for position, label in enumerate(fits):
            shade = colour(position)
            if label in common:
                _, _, median, lower, upper = statistics(common[label][:, None], prob)[:, 0]
                ax.axvspan(lower, upper, color=shade, alpha=0.15, linewidth=0)
                ax.axvline(median, color=shade, label=literal(label))
            else:
                offset = 0.6 * (list(separate).index(label) + 0.5) / len(separate) - 0.3
                names, draws = list(order), separate[label][order].to_numpy()
                intervals(ax, names, draws, colour=shade, label=label, prob=prob, offset=offset)
        ax.set(xlabel=literal(var_name), ylabel=kind)
    return ax


def _curves(recipe: OutcomeRecipe, rows: pd.DataFrame, times: np.ndarray) -> list[Any]:
    """For each level of the factors that vary within a group: a name, its rows and a time grid."""
    factors = [name for name, column in rows.items() if column.dtype == "category"]
    varying = [name for name in factors if rows[name].nunique() > 1]
    curves = []
    for key, part in rows.groupby(varying, observed=True) if varying else [((), rows)]:
        part = part.sort_values(recipe.time_column)
        seen = part[recipe.time_column].to_numpy(float)
        grid = {
            name: column.iloc[0] if name in factors else np.interp(times, seen, column)
            for name, column in part.items()
        }
        table = pd.DataFrame(grid | {recipe.time_column: times})
        curves.append((", ".join(map(str, key)), part.index.to_numpy(), table))
    return curves


def _panels(count: int, ax: Any) -> np.ndarray:
    if ax is not None:
        given = np.ravel(ax)
        if 1 < len(given) < count:
            raise ValueError(
                f"ax holds {len(given)} axes for {count} groups. Pass one, or one each."
            )
        return given
    down = -(-count // _ACROSS)
    across = -(-count // down)
    size = (max(6.8, 1.8 * across), 4.2 if count == 1 else 2 * down + 0.8)
    panels = new_panels(down, across, size, sharex=True, sharey=True).ravel()
    for position in range(count, len(panels)):
        panels[position].remove()
        panels[position - across].tick_params(labelbottom=True)
    return panels[:count]


def plot_trajectories(
    fit: Fit,
    groups: Sequence[Any] | None = None,
    *,
    kind: str = "mean",
    outcome: str | None = None,
    times: Any = None,
    prob: float = 0.95,
    random_seed: Seed = 0,
    ax: Any = None,
) -> Any:
    """Plot each group's observations over time, with the fitted median and band.

    Parameters
    ----------
    fit : Fit
        Of `longitudinal`, `growth` or `ode`.
    groups : list, optional
        The default is the first 18. A label that the fit has not seen is a new group, with the
        covariates of the first one, which its title names. Covariates that change in time are
        interpolated.
    kind, outcome, random_seed
        As in `predict`: ``kind="observation"`` gives the band for new observations.
    times : array, optional
        The default spans the fitted times.
    ax : Axes or list of Axes, optional
        One for all groups, or one for each. The default is a new panel for each.

    Returns
    -------
    Axes, or an array of them if there are several.

    Examples
    --------
    >>> fit = hi.fit(hi.book.sleep("partial"), random_seed=1)
    >>> len(hi.plot_trajectories(fit, [308, "new"], kind="observation"))
    2
    """
    recipe, rng = recipe_of(fit), np.random.default_rng(random_seed)
    if recipe.time_column is None:
        raise TypeError(f"A fit of {recipe.factory} has no times. Use hi.predict.")
    fitted = recipe.table.used().reset_index(drop=True)
    time = fitted[recipe.time_column].to_numpy(float)
    times = np.linspace(time.min(), time.max(), _TIMES) if times is None else np.sort(times)
    column, known, codes = None, [None], np.zeros(len(time), int)
    for factor in recipe.factors[:1]:
        column, known, codes = factor.column, factor.labels.categories.tolist(), factor.codes
    if groups is not None and column is None:
        raise ValueError("This model has no groups. Leave groups= out.")
    chosen = known[:_PANELS] if groups is None else list(np.ravel(np.array(groups, dtype=object)))

    roles = [column, recipe.time_column, *map(recipe.outcome_label, recipe.outcome())]
    borrowed = fitted[codes == 0].drop(columns=roles, errors="ignore")
    assumed = "".join(f", {k} = {v.iloc[0]}" for k, v in borrowed.items() if v.nunique() == 1)
    titles = [f"{group}{'' if group in known else assumed}" for group in chosen]

    curves = []
    for position, group in enumerate(chosen):
        rows = fitted[codes == (known.index(group) if group in known else 0)]
        for label, seen, grid in _curves(recipe, rows, times):
            if column is not None:
                grid[column] = pd.Series([group] * len(times), dtype=object)
            curves.append((position, label, seen if group in known else seen[:0], grid))
    # One prediction, so that a new group's curves share its effects.
    new = pd.concat([grid for *_, grid in curves], ignore_index=True)
    draws = predict(fit.thinned(4000), new, kind=kind, outcome=outcome, random_seed=rng)
    name = str(draws.name)
    values = draws.values.reshape(-1, len(curves), len(times))

    panels = _panels(len(chosen), ax)
    overlaid = len(panels) < len(chosen)
    series = list(dict.fromkeys(label for _, label, *_ in curves))
    among = len(curves) if overlaid else len(series)
    for index, (position, label, seen, _) in enumerate(curves):
        panel, group = panels[0 if overlaid else position], chosen[position]
        shade = colour(index if overlaid else series.index(label))
        label = f"{titles[position]} {label}".strip() if overlaid else label
        band(panel, times, values[:, index], colour=shade, label=label, prob=prob, among=among)
        dots = shade if label else "black"
        panel.plot(time[seen], recipe.outcome()[name][seen], ".", color=dots, markersize=4)
        if not overlaid and group is not None:
            title = f"{column} {titles[position]}"
            if len(panels) > 2:
                title = textwrap.fill(title, _TITLE)
            panel.set_title(literal(title), fontsize="medium")
    for panel in panels:
        panel.set(xlabel=literal(recipe.time_column), ylabel=literal(recipe.outcome_label(name)))
        if ax is None:
            panel.xaxis.label.set_visible(panel.xaxis.get_tick_params().get("labelbottom", True))
            panel.yaxis.label.set_visible(panel.get_subplotspec().is_first_col())
    if ax is None and groups is None and len(known) > len(chosen):
        panels[0].figure.suptitle(f"The first {len(chosen)} of {len(known):,} groups")
    if ax is None:
        shared_legend(panels)
    else:
        legend(panels[0])
    return panels[0] if len(panels) == 1 else panels
