"""Plots that set a fit against its data."""

from typing import TYPE_CHECKING, Any

import numpy as np

from ..censoring import Lifetimes
from ..checks import calibration, predictive_check, residuals
from ..checks.predictive import all_cause_recipe
from ..predictions.cohort import survival_recipe
from ..predictions.frailties import Frailty
from ..workflow import Fit
from ..workflow.results import GUIDE, INK, band, canvas, colour, plain_log_ticks
from ..workflow.seeds import Seed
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
    all_cause_recipe(fit, life_table)
    groups, shown = split(fit, None, by), []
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
            options = {"given": start, "life_table": life_table, "draws": draws}
            failed = 100 * (1 - group_curve("survival", fit, None, group, grid, **options))
            label = group.label or "Model"
            band(ax, grid, failed, colour=colour(j), label=label, prob=prob, among=len(groups))
        ink = INK if len(groups) > 1 else colour(0)
        estimator = estimator_name(survival_recipe(fit).times)
        ax.plot([], [], "o", markersize=4, color=ink, label=estimator)
        ax.set_xscale("log")
        ax.set_yscale("function", functions=(_weibull_paper, lambda y: -100 * np.expm1(-np.exp(y))))
        ax.set_yticks(_PERCENTS, [f"{percent:g}" for percent in _PERCENTS])
        ax.set_ylim(min(shown, default=1) / 2, 100 - (100 - max(shown, default=50)) / 2)
        ax.set(xlabel=time_label(fit), ylabel="Failed (%)")
        plain_log_ticks(ax.xaxis)
        ax.grid(alpha=0.3)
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
    time, sample = check["time"].values, survival_recipe(fit).times
    replicated = check["replicated"].values
    style = "o" if sample.bracketed.any() else "-"
    label = f"Observed ({estimator_name(sample)})"
    with canvas(ax) as ax:
        band(ax, time, replicated, colour=colour(0), label="Replicated data", prob=prob)
        ax.plot(time, check["observed"], style, color="black", markersize=4, lw=1.2, label=label)
        ax.set(xlabel=time_label(fit), ylabel="Survival", ylim=(0, 1.02))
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
    residual, survival = drops(Lifetimes(lower, upper, np.zeros(len(lower)), weights))
    kept = survival > 1e-6
    hazard = -np.log(survival[kept])
    with canvas(ax) as ax:
        ax.plot(residual[kept], hazard, "o", markersize=3, color=colour(0), label="Observed")
        ax.axline((0, 0), slope=1, label="Expected", **GUIDE)
        ax.set(xlabel="Cox–Snell residual", ylabel="Cumulative hazard of the residuals")
    return ax


def plot_calibration(
    fit: Fit,
    horizon: float,
    new: Any = None,
    *,
    bins: int = 5,
    prob: float = 0.95,
    frailty: Frailty = None,
    life_table: Any = None,
    draws: int | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Plot observed against predicted risk by a horizon, with the arguments of `calibration`.

    Examples
    --------
    >>> lt.plot_calibration(lt.fit(lt.paper.model("ltw"), random_seed=1), 90).get_xlabel()
    'Predicted risk by 90'
    """
    table = calibration(
        fit, horizon, new, bins=bins, prob=prob, frailty=frailty, life_table=life_table, draws=draws
    )
    predicted = table["predicted"]
    with canvas(ax) as ax:
        ax.vlines(predicted, table["lower"], table["upper"], color=colour(0))
        ax.plot(predicted, table["observed"], "o", color=colour(0), label="Bins of predicted risk")
        ax.axline((0, 0), slope=1, label="Perfect calibration", **GUIDE)
        ax.set(xlabel=f"Predicted risk by {horizon:g}", ylabel="Observed risk")
    return ax
