"""Plots that set a fit against its data."""

from typing import TYPE_CHECKING, Any

import numpy as np

from ..censoring import Lifetimes
from ..checks import calibration, predictive_check, residuals
from ..checks.proportional import Cox
from ..predictions.cohort import survival_recipe
from ..predictions.frailties import Frailty
from ..workflow import Fit
from ..workflow.errors import check_choice
from ..workflow.results import (
    GUIDE,
    band,
    canvas,
    colour,
    literal,
    plain_log_ticks,
)
from ..workflow.seeds import Seed
from .groups import drops, estimator_name, in_panels, time_label

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_PANELS = 12
_MOST_PERIODS, _EVENTS_PER_PERIOD = 8, 20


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
    state: Any = None,
    bins: int = 5,
    folds: Any = 10,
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
    options: dict[str, Any] = {"frailty": frailty, "life_table": life_table, "draws": draws}
    table = calibration(
        fit, horizon, new, state=state, bins=bins, folds=folds, prob=prob, **options
    )
    predicted = table["predicted"]
    with canvas(ax) as ax:
        ax.vlines(predicted, table["lower"], table["upper"], color=colour(0))
        ax.plot(predicted, table["observed"], "o", color=colour(0), label="Bins of predicted risk")
        ax.axline((0, 0), slope=1, label="Perfect calibration", **GUIDE)
        ax.set(xlabel=f"Predicted risk by {horizon:g}", ylabel="Observed risk")
    return ax


def plot_proportional_hazards(
    fit: Fit, coef: str | None = None, *, prob: float = 0.95, ax: "Axes | None" = None
) -> Any:
    """Plot each coefficient's hazard ratio in successive periods, beside the constant one.

    The periods hold about as many events each. A ratio is one Newton step from the constant one of
    Cox's model, with the other coefficients held. `proportional_hazards` tests for a trend.

    Parameters
    ----------
    coef : str, optional
        One coefficient. Several get a panel each, and the result is then an array of axes.

    Examples
    --------
    >>> model = lt.regression(lt.datasets.veteran(), "karno + trt", time="time", event="status")
    >>> lt.plot_proportional_hazards(lt.fit(model), "karno").get_ylabel()
    'Hazard ratio'
    """
    from scipy.special import ndtri

    cox, names = Cox(fit), survival_recipe(fit).design.names
    if coef is not None:
        check_choice("coef", coef, names)
    shown = names if coef is None else [coef]
    if len(shown) > _MOST_PANELS:
        raise ValueError(f"That makes {len(shown)} panels. Choose one coefficient with coef=.")
    count = np.clip(cox.events.sum() // _EVENTS_PER_PERIOD, 3, _MOST_PERIODS)
    period = ((np.cumsum(cox.events) - cox.events / 2) / cox.events.sum() * count).astype(int)
    periods = [period == each for each in np.unique(period)]
    scores = [cox.scores(1.0 * inside) for inside in periods]
    information = np.array([np.diag(each.information) for each in scores])
    # In a period with nobody of some level at risk, that level's ratio is unknown.
    information[information < 1e-6] = np.nan
    centre = (cox.beta + np.array([each.gradient for each in scores]) / information) / cox.scale
    half = ndtri((1 + prob) / 2) / np.sqrt(information) / cox.scale
    spans = np.array([cox.time[inside][[0, inside.sum() // 2, -1]] for inside in periods])

    def draw(ax: "Axes", name: str) -> None:
        j, shade = names.index(name), colour(0)
        low, ratio, high = (np.exp(centre[:, j] + sign * half[:, j]) for sign in (-1, 0, 1))
        ax.hlines(ratio, spans[:, 0], spans[:, 2], color=shade, alpha=0.35)
        ax.vlines(spans[:, 1], low, high, color=shade)
        ax.plot(spans[:, 1], ratio, "o", color=shade, markersize=4, label="In each period")
        ax.axhline(np.exp(cox.beta[j] / cox.scale[j]), label="Constant", **GUIDE)
        ax.set(yscale="log", xlabel=time_label(fit), ylabel="Hazard ratio", title=literal(name))
        if spans[-1, 2] > 10 * spans[len(spans) // 2, 1]:
            ax.set_xscale("log")
            plain_log_ticks(ax.xaxis)
        plain_log_ticks(ax.yaxis)

    return in_panels(draw, shown, ax)
