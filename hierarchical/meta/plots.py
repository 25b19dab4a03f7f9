"""The funnel and bubble plots, and what they share with the forest."""

from typing import TYPE_CHECKING, Any

import numpy as np

from ltsurv.workflow.modelling import Link
from ltsurv.workflow.numerics import statistics
from ltsurv.workflow.results import GUIDE, INK, Fit, band, canvas, colour, literal, plain_log_ticks
from ltsurv.workflow.seeds import Seed

from .arms import Counts
from .effects import in_new_trials, mean_effect, meta_recipe, weights
from .estimates import Estimates
from .measures import Measure
from .moderators import factors, moderator, standardised
from .recipe import MetaAnalysis
from .robustness import can_test_size, small_study_effects

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Each two-sided p, with the shade and the name of the region just inside it.
_CONTOURS = (
    (0.01, "0.88", "0.01 < p < 0.05"),
    (0.05, "0.74", "0.05 < p < 0.1"),
    (0.1, "white", "p > 0.1"),
)
_GRID = 50


def own_intervals(recipe: MetaAnalysis, prob: float) -> np.ndarray:
    """The rows (estimate, lower, upper) of each trial alone, on the reader's scale."""
    from scipy.special import betaincinv, ndtri

    source, tail = recipe.trials.source, (1 - prob) / 2
    if isinstance(source, Counts) and not recipe.has_baseline:
        yes, no = source.events[:, 0], (source.sizes - source.events)[:, 0]
        lower = np.where(yes, betaincinv(yes, no + 1, tail), 0)
        return np.stack(
            [yes / (yes + no), lower, np.where(no, betaincinv(yes + 1, no, 1 - tail), 1)]
        )
    estimates, variances = recipe.trials.own()
    ends = estimates + np.outer([0, 1, -1], ndtri(tail) * np.sqrt(variances))
    if isinstance(source, Estimates) and source.limits and prob == recipe.options["confidence"]:
        ends[1:] = source.limits
    return np.where(recipe.informative, recipe.measure.natural(ends), np.nan)


def effect_axis(
    ax: "Axes", measure: Measure, axis: str, span: Any = None, *, sides: bool = False
) -> None:
    """Scale and label the axis "x" or "y" for a measure, and mark no effect on it."""
    label = measure.label.capitalize() + ", treated against control" * sides
    logs = measure.link is Link.LOG
    ax.set(**{f"{axis}scale": "log" if logs else "linear", f"{axis}label": label})
    if measure.null is not None:
        (ax.axvline if axis == "x" else ax.axhline)(measure.null, **GUIDE, linewidth=1)
    if span is not None:
        ax.set(**{f"{axis}lim": span})
    if logs:
        ticked = getattr(ax, f"{axis}axis")
        plain_log_ticks(ticked)
        low, high = ticked.get_view_interval()
        ticks = [tick for tick in ticked.get_majorticklocs() if low <= tick <= high]
        if len(ticks) > 6 and axis == "x" and ax.bbox.width < 4 * ax.figure.dpi:
            one = int(np.argmin(np.abs(np.log(ticks))))
            ticked.set_ticks(ticks[one % 2 :: 2])


def plot_funnel(
    fit: Fit, *, test: bool = True, random_seed: Seed = 0, ax: "Axes | None" = None
) -> "Axes":
    """Plot each trial's estimate against its standard error, over contours of significance.

    A gap in the white region, where a trial would not be significant, suggests that such trials
    went unpublished. A gap in the shaded regions has some other cause. Proportions have their
    contours about the pooled value. Estimates are moved to the mean of any moderators.

    Parameters
    ----------
    fit : Fit
    test : bool
        Run `small_study_effects`, which fits another model, and give its result as the title.
    random_seed : int, optional
    ax : Axes, optional

    Examples
    --------
    >>> fit = hi.fit(hi.book.beta_blockers("complete"), random_seed=1)
    >>> hi.plot_funnel(fit, test=False).get_ylabel()
    'Standard error of the log odds ratio'
    """
    from scipy.special import ndtri

    recipe = meta_recipe(fit)
    measure, shown = recipe.measure, recipe.informative
    pooled = np.median(mean_effect(recipe, fit.draws))
    expected = np.median(mean_effect(recipe, fit.draws, recipe.design.matrix), axis=0)
    estimates, variances = recipe.trials.own()
    estimates, errors = (estimates - expected + pooled)[shown], np.sqrt(variances[shown])
    centre = 0.0
    if measure.null is None:
        measure, centre = measure._replace(name="log odds", link=Link.IDENTITY), pooled
    depth = 1.08 * (errors if shown.any() else np.sqrt(variances)).max()
    reach = 1.08 * np.abs(np.r_[estimates, pooled] - centre).max(initial=2 * depth)
    with canvas(ax) as ax:
        ax.axhspan(0, depth, facecolor="0.96", edgecolor="0.7", lw=0.4, label="p < 0.01")
        for p, shade, name in _CONTOURS:
            corners = measure.natural(centre + ndtri(p / 2) * depth * np.array([1, 0, -1]))
            ax.fill(
                corners, [depth, 0, depth], facecolor=shade, edgecolor="0.7", lw=0.4, label=name
            )
        ax.axvline(measure.natural(pooled), color=colour(1), label="Pooled")
        left_out = f" ({(~shown).sum()} not estimable)" * (not shown.all())
        dots: dict[str, Any] = {"color": "black", "markersize": 4, "label": f"Trials{left_out}"}
        ax.plot(measure.natural(estimates), errors, "o", gid="own", **dots)
        effect_axis(ax, measure, "x", measure.natural(centre + np.array([-reach, reach])))
        of = f" of the log {measure.label}" if measure.link else ""
        ax.set(ylim=(depth, 0), ylabel=f"Standard error{of}")
        if recipe.design.names:
            ax.set_xlabel(f"{ax.get_xlabel()}, at the mean moderators")
        if test:
            ax.set_title(_verdict(fit, random_seed), fontsize="medium")
    return ax


def _verdict(fit: Fit, seed: Seed) -> str:
    if not can_test_size(meta_recipe(fit)):
        return "Too few trials of unlike size to test for small-study effects"
    slope = small_study_effects(fit, random_seed=seed).loc["slope"]
    p = f"p = {slope['p']:.2g}" if slope["p"] > 0.005 else "p < 0.005"
    found = "{median:.3g} ({lower:.3g} to {upper:.3g})".format(**slope).replace("-", "−")
    return f"Small-study effects: slope {found}, {p}"


def plot_bubble(
    fit: Fit, x: Any = None, *, prob: float = 0.95, random_seed: Seed = 0, ax: "Axes | None" = None
) -> "Axes":
    """Plot the trials' estimates against a moderator, with the fitted line.

    A bubble has the area of its trial's weight. The line averages over any other moderators.

    Parameters
    ----------
    fit : Fit
    x : str, optional
        A numeric column of the moderators, if there is more than one.
    prob : float
        The probability within the band of the mean, and within the prediction interval.
    random_seed : int, optional
    ax : Axes, optional

    Examples
    --------
    >>> trials = pd.DataFrame({"y": [0.1, 0.5, 0.9, 1.2], "se": 0.2, "dose": [1, 2, 3, 4]})
    >>> model = hi.meta_analysis(trials, estimate="y", se="se", moderators="dose", pooling="common")
    >>> hi.plot_bubble(hi.fit(model, random_seed=1)).get_xlabel()
    'dose'
    """
    recipe = meta_recipe(fit)
    x, natural = moderator(recipe, x, labels=False), recipe.measure.natural
    column = recipe.table.used()[x]
    if x in factors(recipe):
        raise ValueError(f'"{x}" is a factor. Use hi.plot_forest(fit, by="{x}") or hi.subgroups.')
    grid = np.linspace(column.min(), column.max(), _GRID)
    line, share = standardised(fit, x, grid), weights(fit)
    with canvas(ax) as ax:
        band(ax, grid, natural(line), colour=colour(1), label="Mean effect", prob=prob)
        if recipe.pooling == "partial":
            lower, upper = natural(statistics(in_new_trials(fit, line, random_seed), prob)[3:])
            dashed: dict[str, Any] = {"color": colour(1), "linestyle": "--", "linewidth": 0.9}
            ax.plot(grid, lower, label=f"New trial, {100 * prob:g}% interval", **dashed)
            ax.plot(grid, upper, **dashed)
        areas = 8 + min(300, 6000 / len(share)) * share / max(share.max(), 1e-9)
        estimates = own_intervals(recipe, prob)[0]
        ax.scatter(column, estimates, areas, colour(0), alpha=0.45, edgecolors=INK, gid="own")
        ax.set_xlabel(literal(x))
        effect_axis(ax, recipe.measure, "y")
    return ax
