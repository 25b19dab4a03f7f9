"""Each group's fitted curve over time, beside its observations."""

import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ltsurv.workflow.inputs import Table
from ltsurv.workflow.results import Fit, band, colour, legend, literal, new_panels, shared_legend
from ltsurv.workflow.seeds import Seed

from .outcomes import OutcomeRecipe, predict, recipe_of

_PANELS = 18  # groups shown by default
_TIMES = 60
_FINER = 12  # times that are tried between each two of those
_VISIBLE = 0.003  # of a curve's range; a straight piece may stray from it by less
_PROBES, _DRAWS = 4, 4000
_MOST_VALUES = 20_000_000  # draws times points, beyond which the draws are thinned further
_ACROSS = 6
_TITLE = 20  # characters that fit above a panel


class _Curve(NamedTuple):
    """One line: its group's position, its name, its observations' rows, and the rows to predict."""

    position: int
    label: str
    seen: np.ndarray
    grid: pd.DataFrame


def _grids(recipe: OutcomeRecipe, rows: pd.DataFrame, times: np.ndarray) -> list[Any]:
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


def _panels(count: int, outcomes: int, ax: Any) -> np.ndarray:
    """The axes, as (outcome, group). Either length is 1 if they share their axes."""
    if ax is not None:
        given = np.ravel(ax)
        if 1 < len(given) < count:
            raise ValueError(
                f"ax holds {len(given)} axes for {count} groups. Pass one, or one each."
            )
        if len(given) >= count * outcomes:
            return given[: count * outcomes].reshape(outcomes, count)
        return given[None, :count]
    down = -(-count // _ACROSS)
    across = -(-count // down)
    size = (max(6.8, 1.8 * across), max(4.2 * (count == 1), 2 * down * outcomes + 0.8))
    blocks = new_panels(down * outcomes, across, size, sharex=True).reshape(outcomes, -1)
    for panels in blocks:
        for position, panel in enumerate(panels[1:count], 1):
            panel.sharey(panels[0])
            panel.tick_params(labelleft=position % across == 0)
        for panel in panels[count:]:
            panel.remove()
    for position in range(count, blocks.shape[1]):
        blocks[-1, position - across].tick_params(labelbottom=True)
    return blocks[:, :count]


def _bends(times: np.ndarray, values: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """The ``kept`` times, and those without which some curves (draw, time) would look different."""
    tolerance = _VISIBLE * np.ptp(values, axis=1, keepdims=True) + 1e-9 * np.abs(values).max()
    while True:
        straight = np.array([np.interp(times, times[kept], curve[kept]) for curve in values])
        with np.errstate(all="ignore"):
            gaps = pd.Series(np.nan_to_num(np.abs(values - straight) / tolerance).max(axis=0))
        worst = gaps[gaps > 1].groupby(kept.cumsum()[gaps > 1]).idxmax()
        if worst.empty:
            return kept
        kept[worst.to_numpy()] = True


def _predicted(fit: Fit, curves: Sequence[_Curve], **options: Any) -> tuple[str, list[np.ndarray]]:
    """The outcome's name and each curve's draws. A new group's curves share its effects."""
    new = pd.concat([curve.grid for curve in curves], ignore_index=True)
    draws = predict(fit.thinned(max(_MOST_VALUES // len(new), 400)), new, **options)
    edges = np.cumsum([len(curve.grid) for curve in curves])[:-1]
    return str(draws.name), np.hsplit(draws.values.reshape(-1, len(new)), edges)


def _curves(
    recipe: OutcomeRecipe, fitted: pd.DataFrame, groups: Sequence[Any], times: Any, doses: Any
) -> tuple[list[_Curve], np.ndarray, Any]:
    """The lines on fine grids, the times that all of them keep, and the doses that they follow."""
    factor = recipe.factors[0] if recipe.factors else None
    known = factor.labels.categories.tolist() if factor else [None]
    codes = factor.codes if factor else np.zeros(len(fitted), int)
    dosed = recipe.asked(None, "mean", doses)[0]
    sources = [fitted[codes == (known.index(g) if g in known else 0)] for g in groups]

    def labelled(rows: pd.DataFrame, group: Any) -> pd.DataFrame:
        rows = rows.copy()
        if factor:
            rows[factor.column] = pd.Series([group] * len(rows), rows.index, dtype=object)
        return rows

    pairs = list(zip(sources, groups, strict=True))
    regimens = [
        dosed.regimen(Table(rows if doses is None else labelled(rows, g))) for rows, g in pairs
    ]
    fine = coarse = None if times is None else np.sort(times)
    if fine is None or coarse is None:
        time = fitted[recipe.time_column].to_numpy(float)
        first = min(time.min(), *(jumps.min(initial=np.inf) for jumps, _ in regimens))
        last = max(
            time.max(), *(j.max(initial=-np.inf) for j, _ in regimens if doses is not None), first
        )
        fine = np.linspace(first, last, (_TIMES - 1) * _FINER + 1)
        coarse = fine[::_FINER]
    curves = []
    for position, ((rows, group), (jumps, _)) in enumerate(zip(pairs, regimens, strict=True)):
        own = fine
        if times is None:
            jumps = np.r_[jumps, jumps + 1e-7 * np.ptp(fine)]
            own = np.union1d(fine, np.r_[jumps[jumps < fine[-1]], rows[recipe.time_column]])
        for label, seen, grid in _grids(recipe, rows, own):
            shown = seen if group in known and doses is None else seen[:0]
            curves.append(_Curve(position, label, shown, labelled(grid, group)))
    if doses is None and regimens[0][1] is not None and any(g not in known for g in groups):
        doses = pd.concat([labelled(r[1], g) for r, g in zip(regimens, groups, strict=True)])
    return curves, coarse, doses


def plot_trajectories(
    fit: Fit,
    groups: Sequence[Any] | None = None,
    *,
    kind: str = "mean",
    outcome: str | None = None,
    doses: Any = None,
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
        covariates and doses of the first one, which its title names. Covariates that change in time
        are interpolated.
    kind, outcome, doses, random_seed
        As in `predict`: ``kind="observation"`` gives the band for new observations. By default
        every measured outcome is shown. Under other ``doses`` the observations are left out.
    times : array, optional
        The default spans the fitted times, and resolves each curve's peaks and troughs.
    ax : Axes or list of Axes, optional
        One for all groups, or one for each. The default is a new panel for each group and outcome.

    Returns
    -------
    Axes, or an array of them if there are several: outcome by outcome, and group by group.

    Examples
    --------
    >>> fit = hi.fit(hi.book.sleep("partial"), random_seed=1)
    >>> len(hi.plot_trajectories(fit, [308, "new"], kind="observation"))
    2
    """
    recipe, rng = recipe_of(fit), np.random.default_rng(random_seed)
    if (clock := recipe.time_column) is None:
        raise TypeError(f"A fit of {recipe.factory} has no times. Use hi.predict.")
    fitted, observed = recipe.table.used().reset_index(drop=True), recipe.outcome()
    column, known, codes = None, [None], np.zeros(len(fitted), int)
    for factor in recipe.factors[:1]:
        column, known, codes = factor.column, factor.labels.categories.tolist(), factor.codes
    if groups is not None and column is None:
        raise ValueError("This model has no groups. Leave groups= out.")
    chosen = known[:_PANELS] if groups is None else list(np.ravel(np.array(groups, dtype=object)))

    roles = [column, clock, *map(recipe.outcome_label, observed)]
    borrowed = fitted[codes == 0].drop(columns=roles, errors="ignore")
    assumed = "".join(f", {k} = {v.iloc[0]}" for k, v in borrowed.items() if v.nunique() == 1)
    titles = [f"{group}{'' if group in known else assumed}" for group in chosen]

    fine, coarse, doses = _curves(recipe, fitted, chosen, times, doses)
    # One seed, so that a new group is the same in every outcome.
    common = {"doses": doses, "random_seed": int(rng.integers(2**31))}
    results = []
    for wanted in observed if outcome is None else [outcome]:
        curves = fine
        if times is None:
            probes = _predicted(fit.thinned(_PROBES), fine, outcome=wanted, **common)[1]
            curves = []
            for curve, values in zip(fine, probes, strict=True):
                at = curve.grid[clock].to_numpy()
                curves.append(
                    curve._replace(grid=curve.grid[_bends(at, values, np.isin(at, coarse))])
                )
        results.append(
            (curves, *_predicted(fit.thinned(_DRAWS), curves, kind=kind, outcome=wanted, **common))
        )

    panels = _panels(len(chosen), len(results), ax)
    overlaid, mixed = panels.shape[1] < len(chosen), len(panels) < len(results)
    lines: dict[tuple[Any, ...], list[Any]] = {}
    for row, (curves, name, draws) in enumerate(results):
        what = recipe.outcome_label(name)
        for curve, values in zip(curves, draws, strict=True):
            panel = panels[0 if mixed else row, 0 if overlaid else curve.position]
            parts = (titles[curve.position] * overlaid, what * mixed, curve.label)
            lines.setdefault(parts, []).append((panel, name, curve, values))
            panel.set(xlabel=literal(clock), ylabel="" if mixed else literal(what))
            if not overlaid and column is not None:
                title = f"{column} {titles[curve.position]}"
                title = textwrap.fill(title, _TITLE) if len(chosen) > 2 else title
                panel.set_title(literal(title), fontsize="medium")
    for index, (parts, members) in enumerate(lines.items()):
        label, shade = " ".join(filter(None, parts)), colour(index)
        for panel, name, curve, values in members:
            at = curve.grid[clock].to_numpy()
            band(panel, at, values, colour=shade, label=label, prob=prob, among=len(lines))
            if name in observed:
                points = fitted[clock].to_numpy(float)[curve.seen], observed[name][curve.seen]
                panel.plot(*points, ".", color=shade if label else "black", markersize=4)
    panels = panels.ravel()
    if ax is not None:
        legend(panels[0])
        return panels[0] if len(panels) == 1 else panels
    for panel in panels:
        panel.xaxis.label.set_visible(panel.xaxis.get_tick_params().get("labelbottom", True))
        panel.yaxis.label.set_visible(panel.get_subplotspec().is_first_col())
    if groups is None and len(known) > len(chosen):
        panels[0].figure.suptitle(f"The first {len(chosen)} of {len(known):,} groups")
    shared_legend(panels)
    return panels[0] if len(panels) == 1 else panels
