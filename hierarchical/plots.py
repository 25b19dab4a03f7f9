"""The shrinkage plot. For counts, ArviZ has ``plot_ppc_rootogram``."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import pandas as pd

from ltsurv.workflow.errors import check_choice
from ltsurv.workflow.numerics import statistics
from ltsurv.workflow.results import (
    Fit,
    canvas,
    colour,
    intervals,
    literal,
)

from .outcomes import recipe_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes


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
