"""Marginal means, contrasts, and the share of the variance that each factor holds."""

from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ltsurv.workflow.errors import check_choice
from ltsurv.workflow.inputs import Table
from ltsurv.workflow.results import Choices, Fit, arms, compared, told_apart
from ltsurv.workflow.seeds import Seed

from ..outcomes import recipe_of
from .mixed import Multilevel
from .regression import Regression


def regression_of(fit: Fit) -> Regression:
    """The recipe of a fit that has one linear predictor."""
    recipe = recipe_of(fit)
    if not isinstance(recipe, Regression):
        raise TypeError(
            f"This needs a fit of multilevel, longitudinal or rates, not of {recipe.factory}. "
            "Use hi.predict."
        )
    return recipe


def _population(fit: Fit, new: Any, groups: Choices) -> tuple[pd.DataFrame, np.ndarray]:
    """The rows to average over, and their trials or exposures."""
    recipe = regression_of(fit)
    table = Table(recipe.table.frame if new is None else new)
    sized = recipe.size_column is not None and recipe.size_column in table
    weights, frame = recipe.sizes(table) if sized else np.ones(len(table)), table.frame
    if new is None and any(each.pooled for each in fit.graph.declared.populations):
        # Without its column a factor is averaged over, so only those with a choice keep theirs.
        choices = groups if isinstance(groups, Mapping) else {":".join(map(str, frame)): groups}
        kept = {c for k, v in choices.items() if v in ("known", "new") for c in str(k).split(":")}
        spare = [c for c in recipe.group_columns if c not in recipe.covariate_columns]
        frame = frame.drop(columns=[column for column in spare if str(column) not in kept])
    return frame, weights


def _setter(
    fit: Fit, new: Any, quantity: str, groups: Choices, seed: Seed, *, standardize: bool = True
) -> Callable[[Mapping[Any, Any]], xr.DataArray]:
    """A function from some columns' values to the prediction with every row set to them."""
    recipe = regression_of(fit)
    check_choice("quantity", quantity, [kind for kind in recipe.kinds if kind != "observation"])
    frame, weights = _population(fit, new, groups)
    same = int(fit.generator(seed).integers(2**62))

    def predict(values: Mapping[Any, Any]) -> xr.DataArray:
        table = Table(frame)
        for column, value in values.items():
            table.frame[column] = value
        own = groups
        if new is None and isinstance(groups, Mapping | None) and isinstance(recipe, Multilevel):
            # A factor's column stays in the table if it is a covariate too, as a year may be.
            own = {term.name: "average" for term in recipe.terms} | dict(groups or {}) or None
        rng, axes = np.random.default_rng(same), recipe.axes(quantity)
        if standardize:
            return fit.label(recipe.expected(fit, table, quantity, own, rng, weights), **axes)
        each = fit.label(recipe.expected(fit, table, quantity, own, rng), table.index, **axes)
        return told_apart(each, table.used().drop(columns=list(values), errors="ignore"))

    return predict


def marginal_means(
    fit: Fit,
    by: Any = (),
    quantity: str = "mean",
    new: Any = None,
    *,
    groups: Choices = None,
    random_seed: Seed = None,
) -> xr.DataArray:
    """Predict the mean with everyone set to each value of some covariates.

    The other covariates keep their own values, and the rows are then averaged. Counts are for one
    trial or one unit of exposure, and rows are weighted by their trials or exposure.

    Parameters
    ----------
    fit : Fit
        Of `multilevel`, `longitudinal` or `rates`.
    by : str, list of str, or dict
        Covariates, at their fitted levels, or a dict from each to its values (None for those).
    quantity : {"mean", "probability", "predictor"}
        As ``kind`` in `predict`.
    new : DataFrame, optional
        The population. The default is the fitted table, averaged over all possible groups. In
        another table, a column of groups places each row in its group, as in `predict`.
    groups, random_seed
        As in `predict`. ``groups="known"`` averages over the fitted groups themselves.

    Returns
    -------
    DataArray
        With dimensions (chain, draw), and one for each of ``by``.

    Examples
    --------
    >>> model = hi.multilevel(hi.datasets.sleep(), "Days + (Days | Subject)", y="Reaction")
    >>> means = hi.marginal_means(hi.fit(model, random_seed=1), {"Days": [0, 9]})
    >>> means.mean(("chain", "draw")).values.round(-2)
    array([300., 300.])
    """
    recipe, predict = regression_of(fit), _setter(fit, new, quantity, groups, random_seed)
    if not isinstance(by, Mapping):
        by = dict.fromkeys(by if isinstance(by, list | tuple) else [by])
    values = {}
    for column, given in by.items():
        # One value is a mean, though it is no comparison.
        listed = None if given is None else 2 * np.atleast_1d(np.array(given, object)).tolist()
        found = arms(recipe.table, recipe.covariate_columns, column, listed)
        values[column] = list(dict.fromkeys(found))
    cells = [predict(dict(zip(values, at, strict=True))) for at in product(*values.values())]
    taken = {"mean", "sd", "median", "lower", "upper", *cells[0].dims}
    axes = {f"{column}_" if column in taken else str(column): v for column, v in values.items()}
    means = fit.label(np.stack(cells, axis=2), **axes, **recipe.axes(quantity))
    return means.rename(quantity)


def contrast(
    fit: Fit,
    column: Any,
    quantity: str = "mean",
    new: Any = None,
    *,
    levels: Sequence[Any] | None = None,
    kind: str = "difference",
    standardize: bool = True,
    groups: Choices = None,
    random_seed: Seed = None,
) -> xr.DataArray:
    """Compare the `marginal_means` of a covariate's levels with that of its reference level.

    Parameters
    ----------
    fit, quantity, new, groups, random_seed
        As in `marginal_means`.
    column : str
        The covariate that marks the arms.
    levels : list, optional
        The values to compare, the reference first. The default is the column's fitted levels.
    kind : {"difference", "ratio", "odds_ratio"}
        An odds ratio of averaged risks is nearer 1 than that within a group, ``exp(beta)``.
    standardize : bool
        False gives a contrast for each row.

    Returns
    -------
    DataArray
        With dimensions (chain, draw, contrast), then ``row`` or ``category`` where they apply.

    Examples
    --------
    >>> model = hi.multilevel(hi.datasets.sleep(), "Days + (Days | Subject)", y="Reaction")
    >>> round(float(hi.contrast(hi.fit(model, random_seed=1), "Days", levels=[0, 2]).mean()))
    21
    """
    recipe = regression_of(fit)
    if quantity == "predictor" and kind in ("ratio", "odds_ratio"):
        raise ValueError(
            'Predictors are compared by kind="difference", which on a log or logit scale is the '
            'log of a ratio. For a ratio of means or risks, use quantity="mean".'
        )
    risks = quantity == "probability" or (recipe.family.size == "trials" and quantity == "mean")
    check_choice("kind", kind, ("difference", "ratio", "odds_ratio")[: 2 + risks])
    levels = arms(recipe.table, recipe.covariate_columns, column, levels)
    predict = _setter(fit, new, quantity, groups, random_seed, standardize=standardize)

    def at(level: Any) -> xr.DataArray:
        values = predict({column: level})
        return values / (1 - values) if kind == "odds_ratio" else values

    return compared(at, column, levels, ratio=kind != "difference").rename(f"{quantity}_{kind}")


def variance_shares(fit: Fit, new: Any = None) -> xr.DataArray:
    r"""Split the variance that the covariates leave among the grouping factors and the rows.

    A factor's share is its intraclass correlation (ICC). Shares are on the predictor's scale, where
    the rows' own variance is :math:`\sigma^2` for measurements, :math:`\pi^2 / 3` for a logit, and
    :math:`\log(1 + 1 / \mu + 1 / \kappa)` for counts whose mean is :math:`\mu`.

    Parameters
    ----------
    fit : Fit
        Of `multilevel`, `longitudinal` or `rates`.
    new : DataFrame, optional
        The rows over which to average a variance that depends on covariates, as with group slopes.
        The default is the fitted table.

    Returns
    -------
    DataArray
        With dimensions (chain, draw, source): each factor, and then "residual". They sum to 1.

    Examples
    --------
    >>> model = hi.multilevel(hi.datasets.sleep(), "Days + (1 | Subject)", y="Reaction")
    >>> shares = hi.variance_shares(hi.fit(model, random_seed=1))
    >>> round(float(shares.sel(source="Subject").mean()), 1)
    0.6
    """
    recipe, rng = regression_of(fit), np.random.default_rng(0)
    if not any(each.pooled for each in fit.graph.declared.populations):
        raise ValueError("This model pools no groups, so all of its variance is the rows' own.")
    table, parts = recipe.table if new is None else Table(new), {}
    if isinstance(recipe, Multilevel):
        for term in recipe.terms:
            matrix = term.matrix(table)
            root = np.linalg.qr(matrix, mode="r") @ term.covariance.root(fit.draws)
            parts[term.name] = (root**2).sum(axis=(1, 2)) / len(matrix)
    else:
        table, weights = recipe.merged(Table(table.frame), np.ones(len(table)), groups=False)
        variance = recipe.moments(fit, table, "average", rng)(slice(None))[1]
        parts[str(recipe.group_columns[0])] = (variance * weights).sum(axis=1) / weights.sum()
    expected = max(float(recipe.response.values.mean()), 0.5 / len(recipe.table))
    noise = np.broadcast_to(recipe.family.noise(fit.draws, expected), fit.size)
    between = np.column_stack(list(parts.values()))
    shares = between / (between.sum(axis=1) + noise)[:, None]
    values = np.column_stack([shares, 1 - shares.sum(axis=1)])
    return fit.label(values, source=[*parts, "residual"]).rename("share")
