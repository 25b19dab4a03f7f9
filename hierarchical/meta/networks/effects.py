"""What a network says: every comparison, absolute risks and ranks."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ltsurv.workflow.errors import check_choice
from ltsurv.workflow.evaluation import check_size
from ltsurv.workflow.inputs import Table
from ltsurv.workflow.numerics import as_coordinate, statistics
from ltsurv.workflow.results import Fit, findings
from ltsurv.workflow.seeds import Seed

from ...outcomes import Arrays, recipe_of
from ..deviance import residual_deviance
from ..effects import in_new_trials, in_words, spread_in_words, treated_risk
from ..robustness import pooled_draws
from .recipe import Network

_PRINTED = 12  # treatments


def network_recipe(fit: Fit) -> Network:
    """The recipe of a network."""
    if not isinstance(recipe := recipe_of(fit), Network):
        raise TypeError(f"This needs a fit of hi.network, not of {recipe.factory}.")
    return recipe


def levels(recipe: Network, draws: Arrays, table: Table | None = None) -> np.ndarray:
    """Each treatment's effect (draws, rows, treatments), at a table's or the mean moderators."""
    if "treatment_effect" not in draws:
        raise ValueError(
            "Under consistency=False the treatments have no common scale. Read each comparison "
            'from fit.posterior["direct_effect"], or fit with consistency=True.'
        )
    effects, design = draws["treatment_effect"][:, None], recipe.design
    if table is not None:
        check_size(effects.size * len(table))
        effects = np.repeat(effects, len(table), axis=1)
    if table is not None and design.names:
        slopes = draws["beta"].reshape(len(effects), len(design.names), -1)
        effects += (design.encode(table) - design.mean) @ slopes
    return np.insert(effects, recipe.reference, 0, axis=2)


@pooled_draws.register
def _(recipe: Network, draws: Arrays) -> tuple[np.ndarray, pd.Index]:
    effects = np.delete(levels(recipe, draws)[:, 0], recipe.reference, axis=1)
    return effects, recipe.treatments.delete(recipe.reference).rename("treatment")


def _in_trial(fit: Fit, new: Any, new_trial: bool, seed: Seed) -> tuple[np.ndarray, Any]:
    """The `levels`, in the average trial or in a new one, and the rows' labels."""
    table = None if new is None else Table(new)
    effects = levels(network_recipe(fit), fit.draws, table)
    if new_trial and "effect_sd" in fit.draws:
        spread = fit.draws["effect_sd"][:, None, None] / np.sqrt(2)
        effects = fit.generator(seed).normal(effects, spread)
    return effects, None if table is None else table.index


def _at_one_row(fit: Fit, new: Any) -> np.ndarray:
    effects = _in_trial(fit, new, False, None)[0]
    if effects.shape[1] > 1:
        raise ValueError(f"This takes one row of moderators, and new has {effects.shape[1]}.")
    return effects[:, 0]


def relative_effects(
    fit: Fit, new: Any = None, *, new_trial: bool = False, random_seed: Seed = None
) -> xr.DataArray:
    """The effect of every treatment against every other at each draw, as a ratio or a difference.

    The arguments are those of `pooled_effect`.

    Returns
    -------
    DataArray
        With dimensions (chain, draw, treatment, versus), and ``row`` if there is ``new``.

    Examples
    --------
    >>> model = hi.network(hi.datasets.smoking(), events="quit", n="n", pooling="common")
    >>> ratios = hi.relative_effects(hi.fit(model, random_seed=1))
    >>> round(float(ratios.sel(treatment="ind_counseling", versus="no_contact").median()), 1)
    2.1
    """
    recipe, (effects, rows) = network_recipe(fit), _in_trial(fit, new, new_trial, random_seed)
    check_size(effects.size * effects.shape[2])
    pairs = recipe.measure.natural(effects[..., None] - effects[:, :, None])
    labels = as_coordinate(recipe.treatments)
    return fit.label(pairs, rows, treatment=labels, versus=labels).rename(recipe.measure.name)


def league_table(fit: Fit, new: Any = None, *, prob: float = 0.95, digits: int = 2) -> pd.DataFrame:
    """The effect of each row's treatment against each column's, as text: median (interval).

    For numbers, pass `relative_effects` to `summarize`.

    Parameters
    ----------
    fit : Fit
    new : DataFrame, optional
        One row of moderators. The default is their mean over the trials.
    prob : float
        The probability within the intervals.
    digits : int
        The decimals shown.

    Examples
    --------
    >>> model = hi.network(hi.datasets.smoking(), events="quit", n="n", pooling="common")
    >>> hi.league_table(hi.fit(model, random_seed=1), digits=1).loc["ind_counseling", "no_contact"]
    '2.1 (1.9 to 2.4)'
    """
    recipe, effects = network_recipe(fit), _at_one_row(fit, new)
    form = "{:z.#f} ({:z.#f} to {:z.#f})".replace("#", str(int(digits)))
    cells = np.empty((effects.shape[1],) * 2, object)
    for column, against in enumerate(effects.T):
        ends = recipe.measure.natural(statistics(effects - against[:, None], prob)[2:])
        cells[:, column] = [form.format(*each) for each in ends.T]
    np.fill_diagonal(cells, "")
    return pd.DataFrame(cells, *map(recipe.treatments.rename, ("treatment", "versus")))


def absolute_risk(
    fit: Fit,
    baseline_risk: float,
    new: Any = None,
    *,
    under: Any = None,
    new_trial: bool = False,
    random_seed: Seed = None,
) -> xr.DataArray:
    """The risk under each treatment at each draw, given the risk under one of them.

    Parameters
    ----------
    fit : Fit
    baseline_risk : float
        The risk, among the patients of interest, under the treatment ``under``.
    new, new_trial, random_seed
        As in `pooled_effect`.
    under : optional
        The default is the reference.

    Examples
    --------
    >>> model = hi.network(hi.datasets.smoking(), events="quit", n="n", pooling="common")
    >>> risk = hi.absolute_risk(hi.fit(model, random_seed=1), 0.1, under="no_contact")
    >>> round(float(risk.sel(treatment="ind_counseling").mean()), 2)
    0.19
    """
    recipe, (effects, rows) = network_recipe(fit), _in_trial(fit, new, new_trial, random_seed)
    base = recipe.reference if under is None else recipe.layout.position(under, "under")
    against = recipe.measure.natural(effects - effects[..., [base]])
    risk = treated_risk(recipe.measure, against, baseline_risk)
    return fit.label(risk, rows, treatment=as_coordinate(recipe.treatments)).rename("risk")


def rank_probabilities(fit: Fit, new: Any = None, *, better: str) -> pd.DataFrame:
    """The probability that each treatment is the best, the second best, and so on.

    Parameters
    ----------
    fit : Fit
    new : DataFrame, optional
        One row of moderators. The default is their mean over the trials.
    better : {"higher", "lower"}
        Which is good: "lower" if the event is a harm, or a low score is the aim.

    Returns
    -------
    DataFrame
        A row for each treatment, best first, and a column for each rank from 1. Then the
        ``mean_rank``, and the ``sucra``: the expected share of the other treatments that it beats.

    Examples
    --------
    >>> model = hi.network(hi.datasets.smoking(), events="quit", n="n", pooling="common")
    >>> hi.rank_probabilities(hi.fit(model, random_seed=1), better="higher").index[-1]
    'no_contact'
    """
    check_choice("better", better, ("higher", "lower"))
    treatments, effects = network_recipe(fit).treatments, _at_one_row(fit, new)
    order, count = np.argsort(effects if better == "lower" else -effects), len(treatments)
    shares = np.column_stack([np.bincount(each, minlength=count) for each in order.T]) / len(order)
    table = pd.DataFrame(shares, treatments.rename("treatment"), range(1, count + 1))
    mean = shares @ np.arange(1, count + 1)
    return table.assign(mean_rank=mean, sucra=(count - mean) / (count - 1)).sort_values("mean_rank")


@findings.register
def _(recipe: Network, fit: Fit) -> dict[str, str]:
    lines, natural = {}, recipe.measure.natural
    if "treatment_effect" in fit.draws:
        at = " at the mean moderators" if recipe.design.names else ""
        reference = recipe.treatments[recipe.reference]
        lines["Pooled"] = (
            f"{recipe.measure.label}s against {reference}{at}; median and 95% interval"
        )
        effects, labels = pooled_draws(recipe, fit.draws)
        assert labels is not None
        for label, effect in zip(labels[:_PRINTED], effects.T, strict=False):
            lines[f"  {label}"] = in_words(natural(effect))
            if "effect_sd" in fit.draws:
                new = statistics(natural(in_new_trials(fit, effect[:, None], 0)), 0.95)[3:, 0]
                lines[f"  {label}"] += "; a new trial {:.3g} to {:.3g}".format(*new)
        if len(labels) > _PRINTED:
            lines["  The rest"] = "see hi.league_table"
    total = residual_deviance(fit).sum()
    fits = f"residual deviance {total['deviance']:.1f} on {total['points']:,.0f} data points"
    return lines | spread_in_words(fit) | {"Fit": fits}
