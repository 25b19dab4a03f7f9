"""Forest, shrinkage and trajectory plots. For counts, ArviZ has ``plot_ppc_rootogram``."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ltsurv.workflow.errors import check_choice
from ltsurv.workflow.fits import Fit
from ltsurv.workflow.plotting import axes, band, colour, intervals, legend, literal
from ltsurv.workflow.sampling import Seed
from ltsurv.workflow.summaries import statistics

from .outcomes import OutcomeRecipe
from .predictions import predict, recipe_of
from .trials import mean_effect, meta_recipe, odds_ratio

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PANELS = 18  # groups shown by default
_TIMES = 60
_GREY = "0.35"


def _tall(ax: "Axes | None", lines: float) -> "Axes":
    return axes(ax, (6.8, min(1.5 + 0.2 * lines, 14)))


def _legend_above(ax: "Axes") -> None:
    legend(ax, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, fontsize="small")


def plot_forest(
    fit: Fit, *, prob: float = 0.95, random_seed: Seed = 0, ax: "Axes | None" = None
) -> "Axes":
    """Plot each trial's odds ratio, the pooled one, and the prediction interval for a new trial.

    Crosses are the observed odds ratios, which a trial with an empty cell does not have. With
    moderators, the last two lines hold at their mean.

    Examples
    --------
    >>> fit = hi.fit(hi.book.beta_blockers("complete"), random_seed=1)
    >>> hi.plot_forest(fit).get_xscale()
    'log'
    """
    from matplotlib.ticker import LogLocator, NullFormatter

    recipe = meta_recipe(fit, pooled=False)
    if recipe.pooling == "complete":
        own = recipe.design.matrix
        trials = np.exp(mean_effect(recipe, fit.draws, own))
    else:
        trials = np.exp(fit.draws["effect"][:, recipe.groups.codes])
    overall = {} if recipe.pooling == "none" else {"Pooled": odds_ratio(fit)}
    if recipe.pooling == "partial":
        overall["New trial"] = odds_ratio(fit, new_trial=True, random_seed=random_seed)

    count = trials.shape[1]
    ax = _tall(ax, count + len(overall))
    ax.axvline(1, color=_GREY, linewidth=0.8)
    intervals(
        ax, recipe.groups.tolist(), trials, prob=prob, label=f"Median and {prob:.0%} interval"
    )
    with np.errstate(all="ignore"):
        odds = [events / (recipe.patients[arm] - events) for arm, events in recipe.events.items()]
        observed = odds[0] / odds[1]
    shown = np.flatnonzero(np.isfinite(observed) & (observed > 0))
    ax.plot(observed[shown], shown, "x", color=_GREY, markersize=4, label="Observed")

    ticks, labels = list(ax.get_yticks()), [label.get_text() for label in ax.get_yticklabels()]
    gap = max(1.0, count / 40)
    for position, (label, draws) in enumerate(overall.items(), start=1):
        _, _, median, lower, upper = statistics(draws.values.reshape(-1, 1), prob)
        ticks.append(count - 1 + gap * (position + 0.5))
        labels.append(label)
        ax.hlines(ticks[-1], lower, upper, color=colour(1), linewidth=2.5)
        ax.plot(median, ticks[-1], "D", color=colour(1))
    ax.set_yticks(ticks, labels)
    ax.set(xscale="log", xlabel="Odds ratio, treated against control", ylabel="Trial")
    ax.set_ylim(max(ticks[-1], count - 1) + 0.8 * gap, -0.8 * gap)
    decades = np.ptp(np.log10(ax.get_xlim()))
    steps = (1, 1.5, 2, 3, 5, 7) if decades < 1.5 else (1, 2, 5) if decades < 3 else (1,)
    ax.xaxis.set_major_locator(LogLocator(subs=steps))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_formatter(NullFormatter())
    _legend_above(ax)
    return ax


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
        elif recipe.groups is not None and recipe.group_dim in fit.posterior[name].dims:
            separate[label] = pd.DataFrame(fit.draws[name], columns=recipe.groups.categories)
            kind = "Trial" if recipe.group_dim == "study" else literal(recipe.group_column)
        else:
            raise ValueError(f'"{name}" is not a group effect. Try "effect" or "slope".')
    if not separate:
        raise ValueError(f'No fit has "{var_name}" by group. Add one with pooling="partial".')
    order = next(iter(separate.values())).median().sort_values().index
    if any(set(draws.columns) != set(order) for draws in separate.values()):
        raise ValueError("The fits have different groups. Fit each to the same table.")

    ax = _tall(ax, len(order) * (1 + len(separate)) / 2.5)
    for position, label in enumerate(fits):
        if label in common:
            _, _, median, lower, upper = statistics(common[label][:, None], prob)[:, 0]
            ax.axvspan(lower, upper, color=colour(position), alpha=0.15, linewidth=0)
            ax.axvline(median, color=colour(position), label=literal(label))
        else:
            offset = 0.6 * (list(separate).index(label) + 0.5) / len(separate) - 0.3
            draws = separate[label][order].to_numpy()
            intervals(
                ax,
                list(order),
                draws,
                colour=colour(position),
                label=label,
                prob=prob,
                offset=offset,
            )
    ax.set(xlabel=literal(var_name), ylabel=kind)
    _legend_above(ax)
    return ax


def _curves(recipe: OutcomeRecipe, rows: pd.DataFrame, times: np.ndarray) -> list[Any]:
    """For each level of the factors that vary within a group: a name, its rows and a time grid."""
    factors = [name for name, column in rows.items() if column.dtype == "category"]
    varying = [name for name in factors if rows[name].nunique() > 1 and name != recipe.group_column]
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
    if count == 1:
        return np.ravel([axes()])
    import matplotlib.pyplot as plt

    across = count if count <= 5 else min(6, int(np.ceil(np.sqrt(2 * count))))
    down = -(-count // across)
    size = (max(6.8, 1.8 * across), 2 * down + 0.8)
    grid = plt.subplots(down, across, sharex=True, sharey=True, figsize=size, layout="constrained")
    panels = np.ravel(grid[1])
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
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
        covariates of the first one. Covariates that change in time are interpolated.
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
    known = [None] if recipe.groups is None else recipe.groups.categories.tolist()
    if groups is not None and recipe.groups is None:
        raise ValueError("This model has no groups. Leave groups= out.")
    chosen = known[:_PANELS] if groups is None else list(np.ravel(np.array(groups, dtype=object)))
    codes = np.zeros(len(time), int) if recipe.groups is None else recipe.groups.codes

    curves = []
    for position, group in enumerate(chosen):
        rows = fitted[codes == (known.index(group) if group in known else 0)]
        for series, (label, seen, grid) in enumerate(_curves(recipe, rows, times)):
            if recipe.groups is not None:
                grid[recipe.group_column] = pd.Series([group] * len(times), dtype=object)
            curves.append((position, series, label, seen if group in known else seen[:0], grid))
    # One prediction, so that a new group's curves share its effects.
    new = pd.concat([grid for *_, grid in curves], ignore_index=True)
    draws = predict(fit.thinned(4000), new, kind=kind, outcome=outcome, random_seed=rng)
    name = str(draws.name)
    values = draws.values.reshape(-1, len(curves), len(times))

    panels = _panels(len(chosen), ax)
    overlaid = len(panels) < len(chosen)
    for index, (position, series, label, seen, _) in enumerate(curves):
        panel, group = panels[0 if overlaid else position], chosen[position]
        shade = colour(index if overlaid else series)
        label = f"{group} {label}".strip() if overlaid else label
        band(panel, times, values[:, index], colour=shade, label=label or None, prob=prob)
        dots = shade if label else "black"
        panel.plot(time[seen], recipe.outcome()[name][seen], ".", color=dots, markersize=4)
        if not overlaid and group is not None:
            panel.set_title(literal(f"{recipe.group_column} {group}"), fontsize="medium")
    for panel in panels:
        panel.set(xlabel=literal(recipe.time_column), ylabel=literal(recipe.outcome_label(name)))
        if ax is None:
            panel.xaxis.label.set_visible(panel.xaxis.get_tick_params().get("labelbottom", True))
            panel.yaxis.label.set_visible(panel.get_subplotspec().is_first_col())
    if ax is None and groups is None and len(known) > len(chosen):
        panels[0].figure.suptitle(f"The first {len(chosen)} of {len(known):,} groups")
    legend(panels[0])
    return panels[0] if len(panels) == 1 else panels
