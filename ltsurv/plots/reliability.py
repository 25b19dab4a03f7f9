"""Plots for life tests: probability paper, and life against stress."""

from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..checks.samples import all_cause_recipe
from ..predictions import quantile
from ..predictions.cohort import numbers, survival_recipe
from ..reports import typical_row
from ..workflow import Fit
from ..workflow.errors import check_choice
from ..workflow.inputs import Table
from ..workflow.results import GUIDE, INK, band, canvas, colour, literal, plain_log_ticks
from .groups import (
    By,
    Group,
    described,
    drops,
    estimator_name,
    first_entry,
    group_curve,
    split,
    time_label,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PERCENTS = np.array([0.001, 0.01, 0.1, 0.5, 1, 2, 5, 10, 20, 30, 50, 70, 90, 99, 99.9])
_AT_USE = (0.01, 0.7)  # the shares failed between which a line at use conditions is drawn
_MOST_POINTS = 3000


def _paper(name: str) -> tuple[Any, Any]:
    """From the percentage failed to the scale on which a family is a line, and back."""
    from scipy.special import ndtr, ndtri

    def share(percent: np.ndarray) -> np.ndarray:
        return np.clip(percent / 100, 1e-300, 1 - 1e-16)

    if name == "lognormal":
        return lambda percent: ndtri(share(percent)), lambda y: 100 * ndtr(y)
    return lambda percent: np.log(-np.log1p(-share(percent))), lambda y: -100 * np.expm1(-np.exp(y))


def _conditions(use: Any) -> list[tuple[str, pd.DataFrame]]:
    """Each row of use conditions, with its label."""
    frame = Table(use).frame
    rows = (frame.iloc[[i]] for i in range(len(frame)))
    return [(f"Use: {described(row)}", row) for row in rows]


def plot_probability(
    fit: Fit,
    by: By = None,
    *,
    paper: Literal["weibull", "lognormal"] | None = None,
    use: Any = None,
    life_table: Any = None,
    prob: float = 0.95,
    draws: int | None = 400,
    ax: "Axes | None" = None,
) -> "Axes":
    r"""A probability plot: the share that has failed, against time, with the fit's band.

    Time is on a log scale, and the share on one where the paper's family is a line. A point is at
    the middle of a step of Kaplan-Meier, or on Turnbull's estimate.

    Parameters
    ----------
    paper : {"weibull", "lognormal"}, optional
        The default is log-normal for that family, and else Weibull.
    use : DataFrame, dict or number, optional
        Use conditions, such as ``{"celsius": 130}``, or a value of ``by``. Each gets a dashed line.
    by, life_table, prob, draws, ax
        As in `plot_survival`.

    Examples
    --------
    >>> fit = lt.fit(lt.regression(lt.datasets.motors(), "celsius", time="hours", event="failed"))
    >>> lt.plot_probability(fit, "celsius", use={"celsius": 130}).get_ylabel()
    'Failed (%)'
    """
    recipe = all_cause_recipe(fit, life_table)
    paper = paper or ("lognormal" if recipe.family.name == "lognormal" else "weibull")
    check_choice("paper", paper, ("weibull", "lognormal"))
    groups, shown, options = split(fit, None, by), [], {"life_table": life_table, "draws": draws}
    use = {by: use} if np.isscalar(use) and isinstance(by, str) else use
    conditions = [] if use is None else _conditions(use)
    style: dict[str, Any] = {"prob": prob, "among": len(groups) + len(conditions)}
    with canvas(ax) as ax:
        for j, group in enumerate(groups):
            assert group.sample is not None
            time, survival = drops(group.sample)
            if not group.sample.bracketed.any():
                survival = (survival + np.r_[1, survival][:-1]) / 2
            inside = (survival > 1e-6) & (survival < 1)
            shown += list(100 * (1 - survival[inside]))
            ax.plot(time[inside], 100 * (1 - survival[inside]), "o", markersize=4, color=colour(j))
            seen, start = group.sample.last_seen, first_entry(group)
            earliest = max(seen[seen > start].min() / 1.2, start * 1.001)
            grid = np.geomspace(earliest, seen.max() * 1.2, 60)
            if conditions:  # The lines are then read beside each other, so each spans the paper.
                ends = _span(fit, recipe.table.frame.iloc[group.rows[:100]], options)
                grid = np.geomspace(
                    min(grid[0], max(ends[0], start * 1.001)), max(grid[-1], ends[1]), 60
                )
            failed = 100 * (
                1 - group_curve("survival", fit, None, group, grid, given=start, **options)
            )
            band(ax, grid, failed, colour=colour(j), label=group.label or "Model", **style)
        for j, (label, row) in enumerate(conditions, len(groups)):
            grid, alone = (
                np.geomspace(*_span(fit, row, options), num=60),
                Group("", np.array([0]), None),
            )
            failed = 100 * (1 - group_curve("survival", fit, row, alone, grid, **options))
            band(ax, grid, failed, colour=colour(j), label=label, linestyle="--", **style)
            shown += [200 * _AT_USE[0]]
        ink = INK if len(groups) > 1 else colour(0)
        ax.plot([], [], "o", markersize=4, color=ink, label=estimator_name(recipe.times))
        ax.set_xscale("log")
        ax.set_yscale("function", functions=_paper(paper))
        ax.set_yticks(_PERCENTS, [f"{percent:g}" for percent in _PERCENTS])
        ax.set_ylim(min(shown, default=1) / 2, 100 - (100 - max(shown, default=50)) / 2)
        ax.set(xlabel=time_label(fit), ylabel="Failed (%)")
        plain_log_ticks(ax.xaxis)
        ax.grid(alpha=0.3)
    return ax


def _span(fit: Fit, rows: pd.DataFrame, options: Any) -> tuple[float, float]:
    """The times between which most of the fall in some rows' survival lies."""
    ends = quantile(fit, rows, _AT_USE, standardize=True, random_seed=0, **options)
    early, late = ends.median(("chain", "draw")).values
    if not np.isfinite(early):
        raise ValueError("Under these conditions hardly any unit ever fails, so there is no line.")
    return early, late if np.isfinite(late) else 100 * early


def plot_weibull(
    fit: Fit,
    by: By = None,
    *,
    use: Any = None,
    life_table: Any = None,
    prob: float = 0.95,
    draws: int | None = 400,
    ax: "Axes | None" = None,
) -> "Axes":
    """`plot_probability` on Weibull paper, where that family is a line of slope :math:`k`.

    Examples
    --------
    >>> lt.plot_weibull(lt.fit(lt.paper.model("ltw"), random_seed=1)).get_xscale()
    'log'
    """
    options: dict[str, Any] = {"life_table": life_table, "prob": prob, "draws": draws, "ax": ax}
    return plot_probability(fit, by, paper="weibull", use=use, **options)


def plot_life_stress(
    fit: Fit,
    stress: str,
    *,
    use: Any = None,
    q: ArrayLike = (0.1, 0.5),
    prob: float = 0.95,
    draws: int | None = 400,
    ax: "Axes | None" = None,
) -> "Axes":
    """Plot quantiles of life against a stress, over the failures and the units still running.

    Parameters
    ----------
    stress : str
        A numeric column, which the formula may transform, as in ``I(1/(celsius + 273.15))``.
    use : number or dict, optional
        The stress in use, to which the lines are extended. A dict may set other covariates too.
        Those that it does not are at their median or commonest level.
    q : list
        The shares failed.

    Examples
    --------
    >>> fit = lt.fit(lt.regression(lt.datasets.motors(), "celsius", time="hours", event="failed"))
    >>> lt.plot_life_stress(fit, "celsius", use=130).get_yscale()
    'log'
    """
    recipe, shares = survival_recipe(fit), np.atleast_1d(numbers("q", q))
    use = {stress: use} if np.isscalar(use) else use
    setting, *more = [{}] if use is None else Table(use).frame.to_dict("records")
    if more:
        raise ValueError("use= takes one set of conditions here.")
    for name in (stress, *setting):
        check_choice("stress", name, recipe.covariates)
    levels = Table(recipe.table.frame).numbers(stress)[recipe.whole.last_rows]
    reach = np.r_[levels, setting.get(stress, [])]
    grid = np.linspace(reach.min(), reach.max(), 40)
    rows = typical_row(recipe).iloc[np.zeros(len(grid), int)].assign(**(setting | {stress: grid}))
    lives, sample = (
        quantile(fit, rows, shares, draws=draws, random_seed=0).values,
        recipe.whole.times,
    )
    with canvas(ax) as ax:
        for j, share in enumerate(shares):
            label = "Median life" if share == 0.5 else f"B{100 * share:g} life"
            band(ax, grid, lives[..., j], colour=colour(j), label=label, prob=prob)
        kinds = {
            "Failed": (sample.failed, "o", INK),
            "Still running": (~sample.failed, "^", "none"),
        }
        for label, (which, marker, fill) in kinds.items():
            some = np.flatnonzero(which & (sample.weights > 0) & (sample.typical > 0))
            if (some := some[:: 1 + len(some) // _MOST_POINTS]).size:
                look: dict[str, Any] = {"color": INK, "markerfacecolor": fill, "markersize": 4}
                ax.plot(levels[some], sample.typical[some], marker, label=label, **look)
        if stress in setting:
            ax.axvline(setting[stress], label="Use", **GUIDE)
        if held := described(rows.drop(columns=stress)):
            ax.set_title(literal(f"Lines at {held}; points at every level"), fontsize="medium")
        ax.set(yscale="log", xlabel=literal(stress), ylabel=time_label(fit))
        plain_log_ticks(ax.yaxis)
    return ax
