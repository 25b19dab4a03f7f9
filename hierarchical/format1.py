"""Open a hierarchical fit of format 1. See `ltsurv.workflow.results.format1`."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from ltsurv.workflow.evaluation import NumpyFunction, rebuild
from ltsurv.workflow.inputs import Prior, distribution
from ltsurv.workflow.modelling import Recipe
from ltsurv.workflow.results import at_mean, coefficients, default, with_factors

from .meta import MetaAnalysis
from .odes import ODERecipe
from .regressions import Longitudinal, Rates

Priors = dict[str, Prior]


def upgrade(kind: type[Recipe], data: pd.DataFrame, options: dict[str, Any]) -> Recipe:
    """The recipe of the model that was fitted."""
    texts = [options.get("formula"), options.get("moderators")]
    data = with_factors(data, [*texts, *(options.get("formulas") or {}).values()])
    if kind is Longitudinal:
        time = data[options["time"]].to_numpy(float)
        nearest = float(np.clip(0, time.min(), time.max()))
        options = options | {"anchor": nearest if abs(nearest) > np.ptp(time) / 2 else 0.0}
    recipe, given = kind(data, options), options["priors"]
    priors = _DEFAULTS[recipe.factory](recipe, given)
    return recipe.under({name: given.get(name, prior) for name, prior in priors.items()})


def _meta_analysis(recipe: MetaAnalysis, given: Priors) -> Priors:
    assert recipe.counts is not None
    level = recipe.counts.summed((0, 1)).levels()[0].item()
    priors = {"baseline": default("Normal", mu=level, sigma=2.5)}
    effect = at_mean(default("Normal", sigma=2.5), recipe.design, "beta")
    if recipe.pooling == "partial":
        priors |= {"effect_mean": effect, "effect_sd": default("HalfNormal", sigma=0.5)}
    else:
        priors["effect"] = effect
    return priors | coefficients(given, "beta", recipe.design)


def _rates(recipe: Rates, given: Priors) -> Priors:
    rate = default("LogNormal", mu=np.log(recipe.crude_rate), sigma=2.5)
    name = "group_rate" if recipe.pooling == "none" else "rate"
    priors = {name: at_mean(rate, recipe.design, "beta")}
    if recipe.overdispersed:
        priors["kappa"] = default("LogNormal", mu=2, sigma=2.5)
    if recipe.pooling == "partial":
        priors["group_sd"] = default("HalfNormal", sigma=1)
    return priors | coefficients(given, "beta", recipe.design)


def _longitudinal(recipe: Longitudinal, given: Priors) -> Priors:
    y, time, design = recipe.y, recipe.time, recipe.design
    unit, steep = y.std(), y.std() / time.std()
    suffix = "_mean" if recipe.pooling == "partial" else ""
    level = default("Normal", mu=y.mean(), sigma=2.5 * unit)
    priors = coefficients(given, "beta", design, unit) | {
        "sigma": default("HalfNormal", sigma=unit),
        f"slope{suffix}": default("Normal", sigma=2.5 * steep),
        f"intercept{suffix}": at_mean(level, design, "beta", **{f"slope{suffix}": time.mean()}),
    }
    if recipe.pooling == "none" and given.keys() & {"intercept", "slope"}:
        columns = np.column_stack([time, design.matrix])
        centre, sd = columns.mean(axis=0), columns.std(axis=0)
        fall = centre @ (np.linalg.lstsq((columns - centre) / sd, y - y.mean())[0] / sd)
        reach = np.hypot(np.hypot(unit, steep * time.mean()), fall)
        priors["intercept"] = default("Normal", mu=y.mean(), sigma=2.5 * reach)
    if recipe.pooling == "partial":
        correlated = recipe.options["correlated"]
        anchored = correlated and not given.keys() & {"intercept_sd", "correlation"}
        anchor = recipe.anchor * anchored
        names = ("level_sd", "level_correlation") if anchor else ("intercept_sd", "correlation")
        spreads = [default("HalfNormal", sigma=np.hypot(unit, steep * (time.mean() - anchor)))]
        spreads += [default("Uniform", lower=-1, upper=1)] * correlated
        where = f"at time {anchor:g}" if anchor else ""
        priors |= {k: v.noted(where, default=True) for k, v in zip(names, spreads, strict=False)}
        priors["slope_sd"] = default("HalfNormal", sigma=steep)
    return priors


def _ode(recipe: ODERecipe, given: Priors, stated: Priors | None = None) -> Priors:
    priors = {}
    for column in recipe.readings:
        for name, values in zip(column.named("sigma"), column.by_source().values(), strict=True):
            scale = values.std() if np.ptp(values) else abs(values[0])
            priors[name] = default("HalfNormal", sigma=scale if column.kind == "normal" else 1)
    for each in recipe.spec.unknowns:
        prior, design = (stated or {}).get(each.name, each.prior), recipe.designs.get(each.name)
        movable = prior.name == {"": "Normal", "log": "LogNormal"}.get(each.link)
        priors[each.top] = at_mean(prior, design, each.beta) if movable else prior
        unit = 0.5 if each.link else _rough_sd(each.guide)
        if each.pooling == "partial":
            priors[each.sd] = default("Exponential", lam=1 / unit)
        if design is not None:
            priors |= coefficients(given, each.beta, design, unit)
    return priors


def _growth(recipe: ODERecipe, given: Priors) -> Priors:
    time, size = (recipe.table.numbers(recipe.options[name]) for name in ("time", "y"))
    first = np.abs(size[time == time.min()]).mean() or size.max() / 1000
    stated = {
        "growth_rate": default("LogNormal", mu=np.log(10 / np.ptp(time)), sigma=1.5),
        "carrying_capacity": default("LogNormal", mu=np.log(size.max()), sigma=1.5),
        "initial_size": default("LogNormal", mu=np.log(first), sigma=3),
        "shape": default("LogNormal", mu=0, sigma=1),
    }
    return _ode(recipe, given, stated)


def _rough_sd(prior: Prior) -> float:
    """Half the distance between a prior's 16% and 84% points, as a grid of its density gave it."""
    if prior.name == "Normal":
        return prior.spread
    lower, upper = prior.bounds
    grids = [np.linspace(lower, upper, 2000)] if np.isfinite(upper - lower) else []
    if prior.name != "Uniform":
        centre = np.clip(prior.parameters.get("mu", prior.parameters.get("alpha")), lower, upper)
        grids.append(centre + prior.spread * np.linspace(-20, 20, 4000))
    grid = np.unique(np.concatenate(grids))
    grid, value = grid[(grid > lower) & (grid < upper)], pt.dvector()
    logp = pm.logp(distribution(prior.name, **prior.parameters), value)
    log_mass = NumpyFunction([value], rebuild([logp], {}))(grid)[0] + np.log(np.gradient(grid))
    mass = np.cumsum(np.nan_to_num(np.exp(log_mass - np.nanmax(log_mass))))
    return float(np.diff(np.interp([0.16, 0.84], mass / mass[-1], grid))[0]) / 2


_DEFAULTS: dict[str, Callable[..., Priors]] = {
    "meta_analysis": _meta_analysis,
    "rates": _rates,
    "longitudinal": _longitudinal,
    "ode": _ode,
    "growth": _growth,
    "book.bacteria": lambda *_: {},  # Its priors are the book's.
}
