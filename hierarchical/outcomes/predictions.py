"""Predictions for any rows, in groups that the fit has seen or has not."""

from typing import Any

import xarray as xr

from ltsurv.workflow.errors import check_choice
from ltsurv.workflow.evaluation import check_size
from ltsurv.workflow.inputs import Table
from ltsurv.workflow.results import Choices, Fit, new_effects, told_apart
from ltsurv.workflow.seeds import Seed

from .recipe import OutcomeRecipe


def recipe_of(fit: Fit) -> OutcomeRecipe:
    """The recipe of a fit of one of this package's models."""
    if not isinstance(fit, Fit):
        raise TypeError(f"Expected a Fit, not {type(fit).__name__}. Call hi.fit(model) first.")
    if not isinstance(fit.recipe, OutcomeRecipe):
        raise TypeError("This is a survival fit. Use lt.survival, or for a joint one hi.forecast.")
    return fit.recipe


def predict(
    fit: Fit,
    new: Any = None,
    *,
    kind: str = "mean",
    groups: Choices = None,
    outcome: str | None = None,
    doses: Any = None,
    random_seed: Seed = None,
) -> xr.DataArray:
    """Predict the mean or a new observation of each row, at each draw.

    A group that the fit has not seen is one fresh draw from the population, shared by its rows.
    Under no pooling that population is the prior. In a regression, a factor whose column is absent
    is averaged over. Counts scale with the rows' own exposure, trials or number of patients.

    Parameters
    ----------
    fit : Fit
    new : DataFrame, optional
        With the columns that the model used, other than its outcomes. The default is the fitted
        table. If a meta-analysis has no ``study`` column, each row is a new trial.
    kind : {"mean", "observation", "predictor", "probability", "solution"}
        A regression also gives its linear "predictor", without any exposure. "probability" is that
        of a success in one trial, or of each ordinal ``category``. An ODE's "solution" is its
        curve without any error.
    groups : str or dict, optional
        In a regression, what to do with every grouping factor, or with some by name: insist on
        "known" groups, draw "new" ones, "average" over their population, or take the "typical"
        group, whose effects are zero.
    outcome : str, optional
        In a model with several, such as "treated" and "control". The default is the first.
        In an ODE model, also any state, quantity or expression, such as ``"gut + blood"``.
    doses : DataFrame, optional
        In an ODE model, a regimen in place of the fitted one. Without the group's column, every
        group gets it.
    random_seed : int, optional

    Returns
    -------
    DataArray
        With dimensions (chain, draw, row), and the outcome's name. Rows keep their order and index,
        and carry the columns that tell them apart.

    Examples
    --------
    >>> fit = hi.fit(hi.book.sleep("partial"), random_seed=1)
    >>> new = pd.DataFrame({"Subject": "new", "Days": [0, 9]})
    >>> hi.predict(fit, new, random_seed=1).mean(("chain", "draw")).values.round(-2)
    array([300., 300.])
    """
    recipe, rng = recipe_of(fit), fit.generator(random_seed)
    check_choice("kind", kind, recipe.kinds)
    recipe, name = recipe.asked(outcome, kind, doses)
    table = recipe.table if new is None else Table(new)
    check_size(fit.size * len(table))
    values = recipe.predicted(fit, table, name, kind, groups, rng)
    outcomes = [*recipe.outcome_columns, *map(recipe.outcome_label, recipe.outcome())]
    columns = table.used().drop(columns=outcomes, errors="ignore")
    return told_apart(fit.label(values, table.index, **recipe.axes(kind)).rename(name), columns)


def new_group(fit: Fit, *, random_seed: Seed = None) -> xr.Dataset:
    """Draw the effects of a group that the fit has not seen, once for each draw.

    They come from the estimated population, or from the prior if they are not pooled.

    Examples
    --------
    >>> fit = hi.fit(hi.book.sleep("partial"), random_seed=1)
    >>> list(hi.new_group(fit, random_seed=1))
    ['intercept', 'slope']
    """
    recipe = recipe_of(fit)
    factors, rng = fit.graph.declared.factors.values(), fit.generator(random_seed)
    if not factors:
        raise ValueError(
            "This model has no group effects, so a new group is like every other. Read "
            'fit.posterior, or fit with groups and pooling="partial".'
        )
    drawn = {k: v for factor in factors for k, v in new_effects(fit, factor, 1, rng).items()}
    effects = recipe.reported(drawn, fit.draws)
    return xr.Dataset({name: fit.label(values) for name, values in effects.items()})
