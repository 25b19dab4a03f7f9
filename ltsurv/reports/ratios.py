"""Time ratios and hazard ratios between people who differ in one covariate alone."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from ..parameters import within
from ..predictions.cohort import history_recipe, numbers, survival_recipe
from ..predictions.mixture import evaluate
from ..predictors import Inputs
from ..recipe import SurvivalRecipe
from ..workflow import Fit
from ..workflow.ensembles import Several, members, over_fits
from ..workflow.errors import check_choice, listing
from ..workflow.inputs import Table
from ..workflow.numerics import summarize

Kind = Literal["time", "hazard"] | None

_LARGEST_LOG_RATIO = 100  # Not far above this, the square of a ratio overflows.
_PROPORTIONAL = ("exponential", "weibull", "weibull_aft")


def _name(recipe: SurvivalRecipe, kind: Kind) -> str:
    if kind is not None:
        check_choice("kind", kind, ("time", "hazard"))
    if kind == "time" and recipe.family.ratio != "time ratio":
        raise ValueError(
            f'The "{recipe.family.name}" family has no time ratios. Use kind="hazard".'
        )
    return "hazard ratio" if kind == "hazard" else recipe.family.ratio


def _drifts(recipe: SurvivalRecipe, kind: Kind) -> bool:
    """Whether some of the ratios that are asked for change in time."""
    if kind != "hazard":
        return False
    constant = recipe.family.ratio == "hazard ratio" or recipe.family.name in _PROPORTIONAL
    return "shape_x" in recipe.designs or not constant


def _times(recipes: list[SurvivalRecipe], kind: Kind, times: Any) -> np.ndarray | None:
    """Those asked for or, if the ratios need some, the quartiles of the event times."""
    if times is not None:
        if kind != "hazard" or not (at := np.atleast_1d(numbers("times", times))).all():
            raise ValueError('times= must be above 0, and needs kind="hazard".')
        return at
    if not any(_drifts(recipe, kind) for recipe in recipes):
        return None
    sample = recipes[0].whole.times
    weights = sample.weights * (sample.failed | ~sample.failed.any())
    quartiles = np.quantile(
        sample.typical, [0.25, 0.5, 0.75], weights=weights, method="inverted_cdf"
    )
    return np.unique([float(f"{time:.2g}") for time in quartiles])


def _log_ratios(
    recipe: SurvivalRecipe, draws: Any, rows: Inputs, base: Inputs, kind: Kind, times: Any
) -> np.ndarray:
    """Of some rows of the designs to others, among the uncured, as (draw, row, time)."""
    at, found = np.reshape(recipe.times.typical.mean() if times is None else times, (1, 1, -1)), []
    for inputs in (rows, base):
        arrays = [array[:, :, None] for array in recipe.predictors.at(draws, inputs)]
        if kind == "hazard":
            own = arrays[: 1 + len(recipe.uncured.shapes)]
            arrays = evaluate(recipe.uncured, ("log_hazard",), at, *own)
        found.append(arrays[0])
    return found[0] - found[1]


def _of_part(fit: Fit, part: str, recipe: SurvivalRecipe, kind: Kind, times: Any) -> xr.DataArray:
    design, draws = recipe.design, within(part, fit.draws)
    terms = [(column, own) for _, own, curved in design.terms for column in own if not curved]
    shown, spread = [column for column, _ in terms], np.ptp(design.matrix, axis=0)
    unreadable = (np.abs(draws["beta"][:, 1:]).max(axis=0) > _LARGEST_LOG_RATIO) & (spread < 1)
    with np.errstate(divide="ignore"):
        per = np.where(unreadable & (spread > 0), 10 ** np.floor(np.log10(spread)), 1)

    # Each ratio starts from the mean covariates, with its own factor at the first level.
    rows, base = {}, {}
    for name, matrix in recipe.predictors.inputs().items():
        own_design, mean = recipe.designs[name], np.average(matrix, 0, recipe.times.weights)
        first = matrix.shape[1] - len(own_design.names)
        place = {label: first + i for i, label in enumerate(own_design.names)}
        base[name], step = np.tile(mean, (len(terms), 1)), np.zeros((len(terms), len(mean)))
        for row, (column, own) in enumerate(terms):
            if np.isin(design.matrix[:, own], (0, 1)).all():
                for i in (i for i in own if design.names[i] in place):
                    base[name][row, place[design.names[i]]] -= design.mean[i]
            if design.names[column] in place and (kind == "hazard" or name == "x"):
                step[row, place[design.names[column]]] = per[column]
        rows[name] = base[name] + step
    with np.errstate(over="ignore"):
        values = np.exp(_log_ratios(recipe, draws, rows, base, kind, times))
    labels = [f"{part[:-1]}: " * bool(part) + design.names[column] for column in shown]
    found = fit.label(values, coef=labels, **({} if times is None else {"time": times}))
    kinds = np.full(len(shown), _name(recipe, kind), dtype=object)
    return found.assign_coords(per=("coef", per[shown]), kind=("coef", kinds))


def ratio_draws(fit: Several, kind: Kind = None, times: ArrayLike | None = None) -> xr.DataArray:
    """Draws of the `ratios`, with each one's ``kind``, and the change ``per`` which it is."""
    recipes = [part for each in members(fit) for part in history_recipe(each).parts.values()]
    if len(names := {_name(recipe, kind) for recipe in recipes}) > 1 and len(members(fit)) > 1:
        raise ValueError('These fits have different kinds of ratio. Pass kind="hazard".')
    at = _times(recipes, kind, times)

    def of_fit(fit: Fit) -> xr.DataArray:
        parts = {k: each for k, each in history_recipe(fit).parts.items() if each.design.names}
        if not parts:
            raise ValueError("This model has no covariates, and so no ratios. Give it a formula.")
        if not all(each.design.intercept for each in parts.values()):
            raise ValueError("Without an intercept the coefficients are not ratios. Use contrast.")
        parts = {k: r for k, r in parts.items() if not all(t[2] for t in r.design.terms)}
        if not parts:
            raise ValueError("A spline's coefficients are not ratios. Use lt.plot_ratio.")
        return xr.concat([_of_part(fit, *each, kind, at) for each in parts.items()], "coef")

    return over_fits(of_fit)(fit).rename(" or ".join(sorted(names)))


def ratios(
    fit: Several, *, kind: Kind = None, times: ArrayLike | None = None, prob: float = 0.95
) -> pd.DataFrame:
    r"""Summarise each covariate's time ratio or hazard ratio.

    A time ratio above 1 lengthens life, and a hazard ratio above 1 shortens it. Both are
    conditional: they compare people of the same group who are not cured, and who differ in nothing
    else. For a whole population, use `contrast`. A spline of a covariate has no one ratio, so its
    row is empty, and `plot_ratio` draws it.

    A ratio is for one unit of its covariate. Where the data span so little of a unit that the
    ratio would be astronomical, as with ``I(1/kelvin)``, it is for the largest power of ten within
    that span.

    Parameters
    ----------
    kind : {"time", "hazard"}, optional
        The default is the family's own, :math:`e^\beta`, at equal shapes. The exponential and the
        Weibull have a hazard ratio too, :math:`e^{-k\beta}`. In other families of time ratios, or
        with ``shape_formula=``, it changes in time, and is given at the mean covariates.
    times : list, optional
        For a hazard ratio. If it changes, the default is the quartiles of the event times.

    Returns
    -------
    DataFrame
        By coefficient, and any model or time: ``kind``, ``median``, ``lower``, ``upper``, ``mean``,
        ``sd``, and ``per``, the change in the covariate.

    Examples
    --------
    >>> fit = lt.fit(lt.paper.model("ltw"), random_seed=1)
    >>> lt.ratios(fit).loc["karno", "kind"]
    'time ratio'
    >>> lt.ratios(fit, kind="hazard", times=[30, 300]).loc["karno", "median"].round(2).tolist()
    [0.97, 0.97]
    """
    if isinstance(fit, Mapping):
        each = {name: ratios(one, kind=kind, times=times, prob=prob) for name, one in fit.items()}
        return pd.concat(each, names=["model"])
    draws = ratio_draws(fit, kind, times)
    table = summarize(draws, prob=prob).set_index(list(draws.dims[2:]))
    by_coef = draws["coef"].to_index().get_indexer(table.index.get_level_values("coef"))
    table = table.assign(kind=draws["kind"].values[by_coef], per=draws["per"].values[by_coef])
    for part, recipe in history_recipe(members(fit)[0]).parts.items():
        for text in (text for text, _, curved in recipe.design.terms if curved):
            label = f"{part[:-1]}: " * bool(part) + text
            table.loc[(label, np.nan) if "time" in draws.dims else label, "kind"] = "see plot_ratio"
    return table[["kind", "median", "lower", "upper", "mean", "sd", "per"]]


def typical_row(recipe: SurvivalRecipe) -> pd.DataFrame:
    """One row, with each covariate at its median or its commonest level."""
    found, weights = {}, recipe.weights[recipe.subjects.codes]
    for name in recipe.covariates:
        codes, values = pd.factorize(recipe.table.frame[name], sort=True)
        counts = np.bincount(codes, weights)
        middle = np.searchsorted(np.cumsum(counts), counts.sum() / 2)
        found[name] = values[[middle if recipe.table.is_numeric(name) else counts.argmax()]]
    return pd.DataFrame(found, index=[0])


def ratio_curve(
    fit: Several, column: str, values: np.ndarray, reference: float, kind: Kind, time: Any
) -> xr.DataArray:
    """Draws of the ratio at values of a covariate to a reference, with the others typical."""
    recipes = [survival_recipe(each) for each in members(fit)]
    if len(names := {_name(recipe, kind) for recipe in recipes}) > 1:
        raise ValueError('These fits have different kinds of ratio. Pass kind="hazard".')
    times = _times(recipes, kind, time)
    at = None if times is None else times[len(times) // 2]

    def of_fit(fit: Fit) -> xr.DataArray:
        recipe = survival_recipe(fit)
        if column not in recipe.covariates:
            raise ValueError(
                f'"{column}" is not among the covariates, {listing(recipe.covariates)}.'
            )
        frame = typical_row(recipe).iloc[np.zeros(len(values), int)]
        rows, base = (
            recipe.predictors.inputs(Table(frame.assign(**{column: each})))
            for each in (values, reference)
        )
        return fit.label(np.exp(_log_ratios(recipe, fit.draws, rows, base, kind, at)), value=values)

    return over_fits(of_fit)(fit).rename(names.pop() + ("" if at is None else f" at time {at:g}"))
