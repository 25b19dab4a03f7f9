"""Time ratios and hazard ratios between people who differ in one covariate alone."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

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


class _Found(NamedTuple):
    """Some ratios' names, the changes that they are for, and their logs by draw."""

    labels: list[str]
    per: np.ndarray
    logs: np.ndarray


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


def _per(recipe: SurvivalRecipe, slopes: np.ndarray) -> np.ndarray:
    """The change in each column that its ratio is for."""
    spread = np.ptp(recipe.design.matrix, axis=0)
    unreadable = (np.abs(slopes).max(axis=0) > _LARGEST_LOG_RATIO) & (spread < 1)
    with np.errstate(divide="ignore"):
        return np.where(unreadable & (spread > 0), 10 ** np.floor(np.log10(spread)), 1)


def _by_coefficient(recipe: SurvivalRecipe, draws: Any, kind: Kind) -> _Found:
    """Ratios that hold at all times."""
    shown = [column for _, own, curved in recipe.design.terms for column in own if not curved]
    slopes = draws["beta"][:, 1:]
    per = _per(recipe, slopes)
    if kind == "hazard" and recipe.family.ratio == "time ratio":
        slopes = -slopes * np.reshape(draws.get("k", 1.0), (-1, 1))
    return _Found([recipe.design.names[i] for i in shown], per[shown], (slopes * per)[:, shown])


def _by_covariate(recipe: SurvivalRecipe, draws: Any, times: np.ndarray) -> _Found:
    """Hazard ratios between the typical row's twins, who differ in one of the table's columns."""
    design, typical, steps = recipe.design, typical_row(recipe), []
    curves = (design.names[own[0]] for _, own, curved in design.terms if curved)
    skipped = {next(iter(found)) for name in curves if len(found := design.sources(name)) == 1}
    factors = {d.coding.headers[name] for d in recipe.designs.values() for name in d.coding.levels}
    for name in (name for name in recipe.covariates if name not in skipped):
        levels = Table(recipe.table.frame).labels(name, confirmed=True).categories
        if name in factors or not recipe.table.is_numeric(name):
            steps += [(f"{name}[T.{level}]", name, levels[0], level, 1.0) for level in levels[1:]]
        elif len(levels) == 2:
            steps.append(
                (str(name), name, levels[0], levels[1], float(levels[1]) - float(levels[0]))
            )
        else:
            per = min(1.0, 10 ** np.floor(np.log10(levels[-1] - levels[0])))
            steps.append((str(name), name, typical[name][0], typical[name][0] + per, per))
    if not steps:
        return _Found([], np.empty(0), np.empty(0))
    base, rows = (
        recipe.predictors.inputs(Table(pd.concat(typical.assign(**{s[1]: s[side]}) for s in steps)))
        for side in (2, 3)
    )
    values = _log_ratios(recipe, draws, rows, base, "hazard", times)
    return _Found([step[0] for step in steps], np.array([step[4] for step in steps]), values)


def _of_part(
    fit: Fit, part: str, recipe: SurvivalRecipe, kind: Kind, times: Any
) -> xr.DataArray | None:
    draws = within(part, fit.draws)
    if times is None:
        labels, per, logs = _by_coefficient(recipe, draws, kind)
    else:
        labels, per, logs = _by_covariate(recipe, draws, times)
    if not labels:
        return None
    labels = [f"{part[:-1]}: " * bool(part) + label for label in labels]
    with np.errstate(over="ignore"):
        found = fit.label(np.exp(logs), coef=labels, **({} if times is None else {"time": times}))
    kinds = np.full(len(labels), _name(recipe, kind), dtype=object)
    return found.assign_coords(per=("coef", per), kind=("coef", kinds))


def ratio_draws(fit: Several, kind: Kind = None, times: ArrayLike | None = None) -> xr.DataArray:
    """Draws of the `ratios`, with each one's ``kind``, and the change ``per`` which it is."""
    recipes = [part for each in members(fit) for part in history_recipe(each).parts.values()]
    if len(names := {_name(recipe, kind) for recipe in recipes}) > 1 and len(members(fit)) > 1:
        raise ValueError('These fits have different kinds of ratio. Pass kind="hazard".')
    at = _times(recipes, kind, times)

    def of_fit(fit: Fit) -> xr.DataArray:
        parts = {k: each for k, each in history_recipe(fit).parts.items() if each.covariates}
        if not parts:
            raise ValueError("This model has no covariates, and so no ratios. Give it a formula.")
        if not all(each.design.intercept for each in parts.values()):
            raise ValueError("Without an intercept the coefficients are not ratios. Use contrast.")
        found = [a for each in parts.items() if (a := _of_part(fit, *each, kind, at)) is not None]
        if not found:
            raise ValueError("These coefficients describe a curve, not ratios. Use lt.plot_ratio.")
        return xr.concat(found, "coef")

    return over_fits(of_fit)(fit).rename(" or ".join(sorted(names)))


def ratios(
    fit: Several, *, kind: Kind = None, times: ArrayLike | None = None, prob: float = 0.95
) -> pd.DataFrame:
    r"""Summarise each covariate's time ratio or hazard ratio.

    A time ratio above 1 lengthens life, and a hazard ratio above 1 shortens it. Both are
    conditional: they compare people of the same group who are not cured, and who differ in nothing
    else. For a whole population, use `contrast`. A spline or a polynomial has no one ratio, so its
    row is empty, and `plot_ratio` draws it.

    A ratio is for one unit of its covariate. Where the data span so little of a unit that the
    ratio would be astronomical, as with ``I(1/kelvin)``, it is for the largest power of ten within
    that span.

    Parameters
    ----------
    kind : {"time", "hazard"}, optional
        The default is the family's own, :math:`e^\beta`, at equal shapes. The exponential and the
        Weibull have a hazard ratio too, :math:`e^{-k\beta}`. In other families of time ratios, or
        with ``shape_formula=``, it changes in time.
    times : list, optional
        For a hazard ratio. If it changes, the default is the quartiles of the event times. A ratio
        at a time is for a column of the table, whatever terms it is in: from the first level or the
        median, with the other columns at their median or commonest level.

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
        recipes = [part for one in members(fit) for part in history_recipe(one).parts.values()]
        times = _times(recipes, kind, times)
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
