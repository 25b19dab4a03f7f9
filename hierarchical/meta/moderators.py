"""How the pooled effect changes with a moderator."""

from typing import Any

import numpy as np
import pandas as pd

from ltsurv.workflow.errors import listing
from ltsurv.workflow.inputs import Table
from ltsurv.workflow.results import Fit

from .effects import mean_effect, meta_recipe, summary_table, two_sided
from .recipe import MetaAnalysis


def factors(recipe: MetaAnalysis) -> list[Any]:
    """The moderators that the formula reads as labels, such as text or numbers within ``C()``."""
    coding = recipe.design.coding
    return [coding.headers[name] for name in coding.levels]


def moderator(recipe: MetaAnalysis, column: Any, *, labels: bool) -> Any:
    """A column of the moderators, of ``labels`` or of numbers. By default it is the only such."""
    kind = "subgroups" if labels else "numbers"
    columns = recipe.design.columns
    if column is None:
        suited = [c for c in columns if (c in factors(recipe)) == labels]
        if len(suited or columns) == 1:
            return (suited or columns)[0]
    elif column in columns:
        return column
    choices = f"Name one of {listing(columns)}." if columns else "Fit with moderators=."
    raise ValueError(f"This needs the column of {kind} among the fit's moderators. {choices}")


def standardised(fit: Fit, column: Any, values: Any) -> np.ndarray:
    """The mean effect (draws, values) if all the trials had each value of one moderator."""
    recipe = meta_recipe(fit)
    used = recipe.table.used()[recipe.design.columns]
    rows = []
    for value in values:
        used[column] = value
        rows.append(recipe.design.encode(Table(used)).mean(axis=0))
    return mean_effect(recipe, fit.draws, np.array(rows))


def subgroups(fit: Fit, by: Any = None, *, prob: float = 0.95) -> pd.DataFrame:
    """The pooled effect in each subgroup, and how it differs from the first.

    The subgroups share ``effect_sd``. Other moderators are averaged over all the trials.

    Parameters
    ----------
    fit : Fit
        Of a meta-analysis whose ``moderators`` include the subgroups' column.
    by : str, optional
        That column, if there is more than one.
    prob : float
        The probability within the intervals.

    Returns
    -------
    DataFrame
        The ``trials``, the effect's ``median``, ``lower`` and ``upper``, and the same for its
        ``contrast`` with the first subgroup: a ratio of ratios or of odds, or else a difference.
        ``p`` is twice the probability that the contrast points the other way.

    Examples
    --------
    >>> trials = pd.DataFrame({"y": [1, 1, 3, 3], "se": 0.1, "age": ["old"] * 2 + ["young"] * 2})
    >>> model = hi.meta_analysis(trials, estimate="y", se="se", moderators="age", pooling="common")
    >>> hi.subgroups(hi.fit(model, random_seed=1))["median"].round(1).to_dict()
    {'old': 1.0, 'young': 3.0}
    """
    recipe = meta_recipe(fit)
    by = moderator(recipe, by, labels=True)
    labels = Table(recipe.table.frame).labels(by, confirmed=True)
    effects, ends = standardised(fit, by, labels.categories), ["median", "lower", "upper"]
    table = summary_table(recipe.measure.natural(effects), prob, labels.categories.rename(by))[ends]
    table.insert(0, "trials", np.bincount(labels.codes))
    gaps = effects[:, 1:] - effects[:, :1]
    contrasts = summary_table(np.exp(gaps) if recipe.measure.link else gaps, prob, table.index[1:])
    table[["contrast", "contrast_lower", "contrast_upper"]] = contrasts[ends].reindex(table.index)
    table["p"] = np.r_[np.nan, two_sided(gaps)]
    return table
