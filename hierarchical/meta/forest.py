"""The forest plot."""

from typing import TYPE_CHECKING

import numpy as np

from ltsurv.workflow.numerics import statistics
from ltsurv.workflow.results import (
    GUIDE,
    INK,
    Fit,
    canvas,
    colour,
    intervals,
    plain_log_ticks,
)
from ltsurv.workflow.seeds import Seed

from .effects import mean_effect, meta_recipe, odds_ratio
from .recipe import MetaAnalysis

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _on_their_own(recipe: MetaAnalysis) -> np.ndarray:
    """Evenly spaced quantiles of each trial's odds ratio, from that trial's table alone."""
    from scipy.special import ndtri

    effect, variance = recipe.own_effects()
    standard = ndtri(np.linspace(0, 1, 1001).clip(1e-4, 1 - 1e-4))[:, None]
    return np.exp(effect + standard * np.sqrt(variance))


def plot_forest(
    fit: Fit, *, prob: float = 0.95, random_seed: Seed = 0, ax: "Axes | None" = None
) -> "Axes":
    """Plot each trial's odds ratio, the pooled one, and the prediction interval for a new trial.

    Crosses are the observed odds ratios, which a trial with an empty cell does not have. With
    moderators, the last two lines hold at their mean. Where all trials share one effect, each is
    drawn with the Normal interval of its own log odds ratio, with a half added to each cell.

    Examples
    --------
    >>> fit = hi.fit(hi.book.beta_blockers("complete"), random_seed=1)
    >>> hi.plot_forest(fit).get_xscale()
    'log'
    """
    recipe = meta_recipe(fit, pooled=False)
    key = f"Median and {100 * prob:g}% interval"
    if recipe.pooling == "complete" and not recipe.design.names:
        trials, key = _on_their_own(recipe), f"Trial alone, with {100 * prob:g}% interval"
    elif recipe.pooling == "complete":
        trials = np.exp(mean_effect(recipe, fit.draws, recipe.design.matrix))
    else:
        trials = np.exp(fit.draws["effect"][:, recipe.studies.codes])
    overall = {} if recipe.pooling == "none" else {"Pooled": odds_ratio(fit)}
    if recipe.pooling == "partial":
        overall["New trial"] = odds_ratio(fit, new_trial=True, random_seed=random_seed)

    with np.errstate(all="ignore"):
        odds = [events / (recipe.patients[arm] - events) for arm, events in recipe.events.items()]
        observed = odds[0] / odds[1]
    shown = np.flatnonzero(np.isfinite(observed) & (observed > 0))
    crosses = "Observed" if len(shown) == len(observed) else "Observed, if no cell is empty"
    where = ", at the mean moderators" if recipe.design.names else ""

    count = trials.shape[1]
    with canvas(ax, rows=count + len(overall)) as ax:
        ax.axvline(1, **GUIDE)
        intervals(ax, recipe.studies.labels.tolist(), trials, prob=prob, label=key)
        ax.plot(observed[shown], shown, "x", color=INK, markersize=4, label=crosses)

        ticks, labels = list(ax.get_yticks()), [label.get_text() for label in ax.get_yticklabels()]
        gap = max(1.0, count / 40)
        for position, (label, draws) in enumerate(overall.items(), start=1):
            _, _, median, lower, upper = statistics(draws.values.reshape(-1, 1), prob)
            ticks.append(count - 1 + gap * (position + 0.5))
            labels.append(label + where)
            ax.hlines(ticks[-1], lower, upper, color=colour(1), linewidth=2.5)
            ax.plot(median, ticks[-1], "D", color=colour(1))
        ax.set_yticks(ticks, labels)
        ax.set(xscale="log", xlabel="Odds ratio, treated against control", ylabel="Trial")
        ax.set_ylim(max(ticks[-1], count - 1) + 0.8 * gap, -0.8 * gap)
        plain_log_ticks(ax.xaxis)
    return ax
