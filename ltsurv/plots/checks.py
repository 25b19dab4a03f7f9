"""Plots that set a fit against its data."""

from typing import TYPE_CHECKING, Any

import numpy as np

from ..checks import calibration, predictive_check, residuals
from ..checks.estimators import Sample
from ..checks.predictive import all_cause_recipe
from ..predictions.population import Seed, last_seen
from ..workflow import Fit
from ..workflow.plotting import axes, band, colour, legend
from .estimates import plain_log_ticks
from .groups import drops, estimator_name, first_entry, group_curve, split, time_label

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PERCENTS = np.array([0.001, 0.01, 0.1, 0.5, 1, 2, 5, 10, 20, 30, 50, 70, 90, 99, 99.9])


def _weibull_paper(percent: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        return np.log(-np.log1p(-np.clip(percent / 100, 1e-300, 1 - 1e-16)))


def plot_weibull(
    fit: Fit,
    by: str | None = None,
    *,
    life_table: Any = None,
    prob: float = 0.95,
    draws: int | None = 400,
    ax: "Axes | None" = None,
) -> "Axes":
    r"""A Weibull probability plot: the share that has failed, against time, with the fit's band.

    The axes are :math:`\log t` and :math:`\log(-\log S)`, on which a Weibull is a line of slope
    :math:`k`. A point is at the middle of a step of Kaplan-Meier, or on Turnbull's estimate. The
    arguments are those of `plot_survival`.

    Examples
    --------
    >>> lt.plot_weibull(lt.fit(lt.paper.model("ltw"), random_seed=1)).get_xscale()
    'log'
    """
    from matplotlib import ticker

    all_cause_recipe(fit, life_table)
    groups, ax, shown = split(fit, None, by), axes(ax), []
    for j, group in enumerate(groups):
        assert group.sample is not None
        time, survival = drops(group.sample)
        if not group.sample.bracketed.any():
            survival = (survival + np.r_[1, survival][:-1]) / 2
        inside = (survival > 1e-6) & (survival < 1)
        shown += list(100 * (1 - survival[inside]))
        ax.plot(time[inside], 100 * (1 - survival[inside]), "o", markersize=4, color=colour(j))
        seen, start = last_seen(group.sample), first_entry(group)
        grid = np.geomspace(
            max(seen[seen > start].min() / 1.2, start * 1.001), seen.max() * 1.2, 60
        )
        options = {"given": start, "life_table": life_table, "draws": draws}
        failed = 100 * (1 - group_curve("survival", fit, None, group, grid, **options))
        band(ax, grid, failed, colour=colour(j), label=group.label or "Model", prob=prob)
    ax.plot([], [], "o", markersize=4, color="0.15", label=estimator_name(Sample.of(fit.recipe)))
    ax.set_xscale("log")
    ax.set_yscale("function", functions=(_weibull_paper, lambda y: -100 * np.expm1(-np.exp(y))))
    ax.yaxis.set_major_locator(ticker.FixedLocator(_PERCENTS.tolist()))
    ax.yaxis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
    ax.set_ylim(min(shown, default=1) / 2, 100 - (100 - max(shown, default=50)) / 2)
    ax.set(xlabel=time_label(fit), ylabel="Failed (%)")
    plain_log_ticks(ax.xaxis)
    ax.grid(alpha=0.3)
    legend(ax)
    return ax


def plot_predictive(
    fit: Fit,
    *,
    life_table: Any = None,
    prob: float = 0.95,
    draws: int | None = 200,
    random_seed: Seed = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Plot the data's survival curve within the band of replicated curves of `predictive_check`.

    Examples
    --------
    >>> lt.plot_predictive(lt.fit(lt.paper.model("ltw"), random_seed=1)).get_ylabel()
    'Survival'
    """
    check = predictive_check(fit, life_table=life_table, draws=draws, random_seed=random_seed)
    time, ax = check["time"].values, axes(ax)
    replicated = check["replicated"].values.reshape(-1, len(time))
    band(ax, time, replicated, colour=colour(0), label="Replicated data", prob=prob)
    sample = Sample.of(fit.recipe)
    style = "o" if sample.bracketed.any() else "-"
    label = f"Observed ({estimator_name(sample)})"
    ax.plot(time, check["observed"], style, color="0.15", markersize=4, linewidth=1.2, label=label)
    ax.set(xlabel=time_label(fit), ylabel="Survival", ylim=(0, 1.02))
    legend(ax)
    return ax


def plot_residuals(
    fit: Fit, *, life_table: Any = None, draws: int | None = 100, ax: "Axes | None" = None
) -> "Axes":
    """Plot the cumulative hazard of the Cox-Snell `residuals`, which should follow the diagonal.

    Examples
    --------
    >>> lt.plot_residuals(lt.fit(lt.paper.model("ltw"), random_seed=1)).get_xlabel()
    'Cox–Snell residual'
    """
    lower, upper, weights = residuals(fit, life_table=life_table, draws=draws).to_numpy(float).T
    residual, survival = drops(Sample(lower, upper, np.zeros(len(lower)), weights))
    kept, ax = survival > 1e-6, axes(ax)
    ax.plot(
        residual[kept],
        -np.log(survival[kept]),
        "o",
        markersize=3,
        color=colour(0),
        label="Observed",
    )
    ax.axline((0, 0), slope=1, color="0.4", linestyle=":", label="Expected")
    ax.set(xlabel="Cox–Snell residual", ylabel="Cumulative hazard of the residuals")
    legend(ax)
    return ax


def plot_calibration(
    fit: Fit,
    horizon: float,
    new: Any = None,
    *,
    bins: int = 5,
    prob: float = 0.95,
    life_table: Any = None,
    draws: int | None = 400,
    ax: "Axes | None" = None,
) -> "Axes":
    """Plot observed against predicted risk by a horizon, with the arguments of `calibration`.

    Examples
    --------
    >>> lt.plot_calibration(lt.fit(lt.paper.model("ltw"), random_seed=1), 90).get_xlabel()
    'Predicted risk by 90'
    """
    table = calibration(fit, horizon, new, bins=bins, prob=prob, life_table=life_table, draws=draws)
    ax = axes(ax)
    ax.vlines(table["predicted"], table["lower"], table["upper"], color=colour(0))
    ax.plot(
        table["predicted"], table["observed"], "o", color=colour(0), label="Bins of predicted risk"
    )
    ax.axline((0, 0), slope=1, color="0.4", linestyle=":", label="Perfect calibration")
    ax.set(xlabel=f"Predicted risk by {horizon:g}", ylabel="Observed risk")
    legend(ax)
    return ax
