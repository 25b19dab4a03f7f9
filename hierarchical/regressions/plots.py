"""A regression's group effects, the effect of a covariate, and its residuals."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ltsurv.workflow import limits
from ltsurv.workflow.errors import check_choice
from ltsurv.workflow.inputs import Table
from ltsurv.workflow.numerics import statistics
from ltsurv.workflow.results import (
    GUIDE,
    INK,
    MOST_CURVES,
    Choices,
    Fit,
    band,
    canvas,
    colour,
    intervals,
    literal,
)
from ltsurv.workflow.seeds import Seed

from ..outcomes import recipe_of
from .margins import marginal_means, regression_of
from .regression import Regression

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_NAMED = 60  # groups that have room for their labels
_DRAWN = 2000  # intervals, or ten times as many dots, beyond which more only hide each other
_POINTS, _DRAWS = 25, 1000  # of a curve
_FEW_VALUES = 4  # of a numeric column that is drawn as a factor
_BINS = 12


def plot_groups(
    fit: Fit, var_name: str | None = None, *, prob: float = 0.95, ax: "Axes | None" = None
) -> "Axes":
    """Plot a factor's effects in rank order, with their intervals.

    Parameters
    ----------
    fit : Fit
    var_name : str, optional
        A factor, for its first effect, or a variable such as "Subject_slope_Days". The default is
        the first factor. Above 60 groups the labels give way to ranks.

    Examples
    --------
    >>> model = hi.multilevel(hi.datasets.sleep(), "Reaction ~ Days + (Days | Subject)")
    >>> hi.plot_groups(hi.fit(model, random_seed=1), "Subject_slope_Days").get_ylabel()
    'Subject'
    """
    owners = {
        name: factor
        for factor in recipe_of(fit).factors
        for name in fit.shown
        if fit.posterior[name].dims[2:] == (factor.dim,)
    }
    if not owners:
        raise ValueError('This model has no group effects. Add a term such as "(1 | clinic)".')
    firsts = {str(factor.column): name for name, factor in reversed(owners.items())}
    name = next(iter(owners)) if var_name is None else var_name
    check_choice("var_name", name, owners | firsts)
    name = name if name in owners else firsts[name]
    factor, draws = owners[name], fit.draws[name]
    order, kind = np.argsort(-statistics(draws, prob)[2]), factor.column
    with canvas(ax, rows=len(order) if len(order) <= _NAMED else None) as ax:
        if len(order) <= _NAMED:
            intervals(ax, list(factor.labels.categories[order]), draws[:, order], prob=prob)
        else:
            ranks = np.unique(np.linspace(0, len(order) - 1, _DRAWN).round().astype(int))
            _, _, median, lower, upper = statistics(draws[:, order[ranks]], prob)
            width = max(0.2, 150 / len(ranks))
            ax.hlines(ranks + 1, lower, upper, color=colour(0), alpha=0.4, linewidth=width)
            ax.plot(median, ranks + 1, ".", color=colour(0), markersize=2)
            ax.yaxis.set_inverted(True)
            kind = f"Rank among {len(order):,} of {kind}"
        if fit.recipe.factory == "multilevel":
            ax.axvline(0, **GUIDE)
        ax.set(xlabel=literal(name), ylabel=literal(kind or "Group"))
    return ax


def _numbers(recipe: Regression, column: Any) -> np.ndarray | None:
    """A fitted column's values, unless it is better drawn as a set of labels."""
    table = Table(recipe.table.frame)
    coded = column in recipe.group_columns and column not in recipe.covariate_columns
    if coded or column in recipe.design.coding.levels or not table.is_numeric(column):
        return None
    values = table.numbers(column)
    return values if len(np.unique(values)) > _FEW_VALUES else None


def _quantity_label(recipe: Regression, quantity: str) -> str:
    levels = recipe.response.levels
    if quantity == "predictor":
        return "Linear predictor"
    if recipe.axes(quantity):
        return f"Probability of each {recipe.column}"
    if recipe.family.size == "trials":
        return f"Probability of {recipe.column}" + (f" = {levels[1]}" if levels else "")
    per = "" if recipe.size_column is None else f" per unit of {recipe.size_column}"
    return f"Mean {recipe.column}{per}"


def plot_effect(
    fit: Fit,
    column: Any,
    by: Any = None,
    *,
    values: Any = None,
    quantity: str | None = None,
    groups: Choices = None,
    prob: float = 0.95,
    random_seed: Seed = 0,
    ax: "Axes | None" = None,
) -> "Axes":
    """Plot the `marginal_means` along a covariate: a curve, or an interval for each level.

    Parameters
    ----------
    fit : Fit
    column : str
    by : str, optional
        A second covariate, with a series for each of its levels, or for each of its quartiles.
    values : list, optional
        Those of ``column``. The default spans the fitted ones.
    quantity, groups, random_seed
        As in `marginal_means`. An ordinal outcome without ``by`` has a series for each category.

    Examples
    --------
    >>> model = hi.multilevel(hi.datasets.sleep(), "Reaction ~ Days + (Days | Subject)")
    >>> hi.plot_effect(hi.fit(model, random_seed=1), "Days").get_ylabel()
    'Mean Reaction'
    """
    recipe = regression_of(fit)
    if by == column:
        raise ValueError("by= names a second covariate. Leave it out, or name another.")
    quantity = quantity or ("probability" if recipe.axes("probability") and by is None else "mean")
    numbers = _numbers(recipe, column)
    if numbers is not None:
        spanning = np.linspace(numbers.min(), numbers.max(), _POINTS)
        values = spanning if values is None else np.sort(values)
    grid = {column: values}
    if by is not None:
        others = _numbers(recipe, by)
        grid[by] = (
            None if others is None else np.quantile(others, [0.25, 0.5, 0.75], method="nearest")
        )
    means = marginal_means(
        fit.thinned(_DRAWS), grid, quantity, groups=groups, random_seed=random_seed
    )
    along, *rest = means.dims[2:]
    names = {dim: by if dim != "category" else recipe.column for dim in rest}
    series = [
        ", ".join(f"{names[dim]} = {means[dim].values[i]}" for dim, i in zip(rest, at, strict=True))
        for at in np.ndindex(means.shape[3:])
    ]
    limits.Limit(MOST_CURVES, "series").check(
        len(series), "The plot would have", "Use another by=."
    )
    points, label = means[along].values, literal(_quantity_label(recipe, quantity))
    draws = means.values.reshape(-1, len(points), len(series))
    with canvas(ax, None if numbers is not None else len(points) * (1 + len(series)) / 1.5) as ax:
        for k, name in enumerate(series):
            style: dict[str, Any] = {"colour": colour(k), "label": name or None, "prob": prob}
            if numbers is not None:
                band(ax, points.astype(float), draws[..., k], among=len(series), **style)
            else:
                offset = 0.6 * (k + 0.5) / len(series) - 0.3
                intervals(ax, list(points), draws[..., k], offset=offset, **style)
        x, y = (label, literal(column)) if numbers is None else (literal(column), label)
        ax.set(xlabel=x, ylabel=y)
    return ax


def plot_residuals(
    fit: Fit, against: Any = None, *, random_seed: Seed = 0, ax: "Axes | None" = None
) -> "Axes":
    """Plot quantile residuals, which are standard normal in any family if the model is right.

    A row's residual is the normal score of its outcome, with ties broken at random. All come from
    one draw of the posterior: at its mean, shrinkage would leave a trend in a correct model.

    Parameters
    ----------
    fit : Fit
    against : str, optional
        Any column of the fitted table. The default is the linear predictor.
    random_seed : int, optional
        Chooses the draw. A pattern that matters shows under every seed.

    Examples
    --------
    >>> model = hi.multilevel(hi.datasets.sleep(), "Reaction ~ Days + (Days | Subject)")
    >>> hi.plot_residuals(hi.fit(model, random_seed=1), "Days").get_ylabel()
    'Quantile residual'
    """
    recipe, rng = regression_of(fit), fit.generator(random_seed)
    predictor, residual = recipe.quantile_residuals(fit, rng)
    x, labels = predictor if against is None else _numbers(recipe, against), None
    if x is None:
        found = Table(recipe.table.frame).labels(against, confirmed=True)
        labels, bins = found.categories, found.codes
        x = bins + rng.uniform(-0.25, 0.25, len(bins))
    else:
        bins = np.searchsorted(np.quantile(x, np.arange(1, _BINS) / _BINS), x)
    by_bin = pd.DataFrame({"x": x if labels is None else bins, "y": residual}).groupby(bins)
    # The largest residuals are the ones to see, so they are never the ones left out.
    shown = np.r_[np.argsort(-abs(residual))[:_DRAWN], rng.permutation(len(x))[: 10 * _DRAWN]]
    shown = np.unique(shown)
    with canvas(ax) as ax:
        faint = float(np.clip(20 / np.sqrt(len(shown)), 0.15, 0.6))
        ax.plot(
            x[shown], residual[shown], ".", color=INK, alpha=faint, markersize=3 + 6 * faint, mew=0
        )
        ax.axhline(0, **GUIDE)
        means, error = by_bin.mean(), 2 / np.sqrt(by_bin.size())
        style: dict[str, Any] = {"fmt": "o", "color": colour(1), "markersize": 3, "zorder": 3}
        ax.errorbar(means["x"], means["y"], error, label="Mean ± 2 SE", **style)
        if labels is not None:
            ticks = np.arange(0, len(labels), 1 + len(labels) // (_NAMED // 2))
            ax.set_xticks(
                ticks, [literal(labels[i]) for i in ticks], rotation=90 * (len(ticks) > 6)
            )
        xlabel = "Linear predictor" if against is None else literal(against)
        ax.set(xlabel=xlabel, ylabel="Quantile residual")
    return ax
