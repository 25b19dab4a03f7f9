"""Simulated data whose truths no default prior would draw, and whose likelihood is sharp.

Each case takes a random generator, and returns a function from ``priors=`` to the model.
"""

from functools import partial

import lifetimes
import numpy as np
import pandas as pd
from scipy.special import expit

import hierarchical as hi
import ltsurv as lt

ORDINARY = {"k": 1.5, "sigma": 0.6, "Q": 0.5, "shape": 0.5}
NARROW = {"k": 60, "sigma": 0.004, "Q": 2.0, "shape": 25}
BROAD = {"k": 0.08, "sigma": 15, "Q": -1.5, "shape": -2}


def covariates(rng, kind, rows):
    """A table, a formula, and the true predictor."""
    x, arm = rng.normal(size=rows), np.arange(rows) % 2
    if kind == "strong":
        return pd.DataFrame({"x": x, "arm": arm}), "x + arm", 6 * x - 15 * arm
    if kind == "far":
        year = rng.uniform(2000, 2020, rows)
        eta = 0.2 * arm * (year - 2010) + 0.02 * (year - 2010) ** 2
        return pd.DataFrame({"year": year, "arm": arm}), "arm*year + I(year**2)", eta
    if kind == "skewed":
        x = rng.lognormal(0, 2.5, rows)
        return pd.DataFrame({"x": x}), "x", x
    if kind == "outlier":
        x[0] = 1e4
        return pd.DataFrame({"x": x}), "x", x
    return pd.DataFrame({"arm": arm}), "arm", 0.3 * arm


def _lifetimes(rng, family, eta, shapes, follow_up):
    baseline, names = lifetimes.FAMILIES[family]
    if family == "spline":
        baseline, names = lambda t, eta: np.exp(-np.exp(eta) * t**1.5), ()
    if family in ("gompertz", "spline"):
        eta = -eta

    def survival(t):
        return baseline(t, eta, **{name: shapes[name] for name in names})

    level, end = rng.uniform(size=len(eta)), np.full(len(eta), follow_up)
    with np.errstate(all="ignore"):
        time = lifetimes.first_below(survival, level, np.full(len(eta), 1e-100), end)
        return {"time": time, "event": survival(end) <= level}


def _regression(table, formula, **options):
    return partial(lt.regression, table, formula, time="time", event="event", **options)


def effects(rng, family, kind):
    table, formula, eta = covariates(rng, kind, 600)
    if kind == "strong" and family in ("gompertz", "spline"):
        eta = eta / 3
    follow_up = 1e40 if kind == "strong" and family not in ("gompertz", "spline") else 10.0
    seen = _lifetimes(rng, family, np.minimum(eta, 200), ORDINARY, follow_up)
    return _regression(table.assign(**seen), formula, family=family)


def shape(rng, family, shapes):
    # Lifetimes that span many decades need more rows to fix a slope.
    table, formula, eta = covariates(rng, "plain", 400 if shapes is NARROW else 8000)
    if family == "gamma" and shapes is NARROW:
        shapes = {"k": 3600}
    if family == "gompertz":
        eta = eta + (25 if shapes is NARROW else -1)
    return _regression(
        table.assign(**_lifetimes(rng, family, eta, shapes, 1e30)), formula, family=family
    )


def rare_events(rng, family):
    """One person in a hundred has the event, and a tenth are treated."""
    table = pd.DataFrame({"arm": np.arange(20_000) % 10 == 0})
    seen = _lifetimes(rng, family, -1.0 * table["arm"].to_numpy(), ORDINARY, 1e3)
    end = np.quantile(seen["time"], 0.01)
    table = table.assign(time=np.minimum(seen["time"], end), event=seen["time"] < end)
    return _regression(table, "arm", family=family)


def plateau(rng, family):
    """Nearly all of one arm are cured, and follow-up runs on for long after the last event."""
    table, _, eta = covariates(rng, "plain", 3000)
    seen = _lifetimes(rng, family, eta, ORDINARY, 1e4)
    cured = rng.uniform(size=len(eta)) < expit(-2 + 5.5 * table["arm"])
    table = table.assign(time=np.where(cured, 1e4, seen["time"]), event=~cured & seen["event"])
    return _regression(table, "arm", family=family, cure="arm")


def frailty(rng, sd=4.0):
    group = np.repeat(np.arange(25), 12)
    eta = rng.normal(0, sd, 25)[group]
    table = pd.DataFrame(_lifetimes(rng, "weibull", eta, ORDINARY, 1e30) | {"group": group})
    return _regression(table, "1", family="weibull", frailty="group")


def shapes_by_arm(rng, family):
    arm = np.arange(400) % 2
    shapes = {"k": np.where(arm, 20, 1.0), "shape": np.where(arm, 0.4, 0.1)}
    eta = 85 * shapes["shape"] - np.log(shapes["shape"]) if family == "gompertz" else 0.0 * arm
    table = pd.DataFrame(_lifetimes(rng, family, eta, shapes, 1e4) | {"arm": arm})
    return _regression(table, "arm", family=family, shape_formula="arm")


def trials(rng, count=25, sizes=(2000, 2000), risk=0.3, mean=0.5, sd=0.2, kind=None, **options):
    table, effect = pd.DataFrame(index=range(count)), rng.normal(mean, sd, count)
    if kind:
        table, options["moderators"], eta = covariates(rng, kind, count)
        effect = effect + eta
    control = np.log(risk / (1 - risk)) + rng.normal(0, 0.5, count)
    table["nt"], table["nc"] = sizes
    table["rt"] = rng.binomial(sizes[0], expit(control + effect))
    table["rc"] = rng.binomial(sizes[1], expit(control))
    return partial(hi.meta_analysis, table, **options)


def lines(rng, kind="plain", slope_sd=1.0, window=0.0, **options):
    """``window`` spreads the groups' first times, so that each spans little of the whole."""
    table, formula, eta = covariates(rng, kind, 200)
    group = np.repeat(np.arange(25), 8)
    lag = np.tile(np.arange(8.0), 25)
    y = eta + rng.normal(50, 2, 25)[group] + rng.normal(3, slope_sd, 25)[group] * lag
    table = table.assign(g=group, t=lag + window * rng.normal(size=25)[group])
    table["y"] = rng.normal(y, 0.5)
    return partial(hi.longitudinal, table, formula, y="y", time="t", group="g", **options)


def counts(rng, kind="plain", kappa=None, sd=0.0, rate=20.0, **options):
    table, formula, eta = covariates(rng, kind, 500)
    # Counts fall as x grows, so that none overflows.
    eta = {"strong": eta / 2, "skewed": -eta, "outlier": -eta}.get(kind, eta)
    table["g"] = np.arange(500) // 20
    mean = rate * np.exp(eta + rng.normal(0, sd, 25)[table["g"]])
    table["y"] = rng.poisson(rng.gamma(kappa, mean / kappa) if kappa else mean)
    options |= {"family": "negative_binomial"} if kappa else {}
    return partial(hi.rates, table, formula, count="y", **options | ({"group": "g"} if sd else {}))


def growth(rng, lag=3.0, sd=0.05, wells=12, ratio=1.0, **options):
    """Logistic curves that pass half their plateau after ``lag`` units of time."""
    well, time = np.repeat(np.arange(wells), 40), np.tile(np.linspace(0, lag + 8, 40), wells)
    year = 2000 + 20 * np.arange(wells) / wells
    rate = (rng.lognormal(0, 0.05, wells) * ratio ** ((year - 2010) / 20))[well]
    plateau = rng.lognormal(0, sd, wells)[well]
    size = plateau * expit(rate * time - lag)
    table = pd.DataFrame({"well": well, "time": time, "year": year[well]})
    table["y"] = size * rng.lognormal(0, 0.05, len(size)) if sd > 1 else rng.normal(size, 0.02)
    options = {"error": "lognormal" if sd > 1 else "normal"} | options
    return partial(hi.growth, table, y="y", time="time", group="well", **options)


def _decay(t, y, p):
    return {"c": -p.rate * y.c}


def ode(rng):
    """Clearance that differs a hundredfold between groups, under noise of a factor of 20."""
    group, time = np.repeat(np.arange(16), 12), np.tile(np.arange(12.0), 16)
    start = rng.lognormal(0, 5, 16)[group]
    y = start * np.exp(-1.0 * time) * rng.lognormal(0, 3, len(time))
    return partial(
        hi.ode,
        pd.DataFrame({"g": group, "t": time, "y": y}),
        _decay,
        y="y",
        time="t",
        group="g",
        parameters={"rate": lt.Prior("LogNormal", sigma=3)},
        initial={"c": lt.Prior("LogNormal", sigma=20)},
        pooling={"rate": "complete", "c_0": "partial"},
        error="lognormal",
    )


KINDS = ("strong", "far", "skewed", "outlier")
SHAPED = [name for name, (_, shapes) in lifetimes.FAMILIES.items() if shapes and name != "spline"]
ONE_CURVE = dict.fromkeys(["growth_rate", "carrying_capacity", "initial_size"], "complete")
CASES = {
    **{f"{f}-{k}": partial(effects, family=f, kind=k) for f in lifetimes.FAMILIES for k in KINDS},
    **{f"{f}-narrow": partial(shape, family=f, shapes=NARROW) for f in SHAPED},
    **{f"{f}-broad": partial(shape, family=f, shapes=BROAD) for f in SHAPED},
    **{f"{f}-rare": partial(rare_events, family=f) for f in ("lte", "ltw", "lognormal", "spline")},
    **{f"{f}-plateau": partial(plateau, family=f) for f in ("ltw", "lognormal", "gompertz")},
    **{f"{f}-shapes": partial(shapes_by_arm, family=f) for f in ("weibull", "gompertz")},
    "frailty-large": frailty,
    "trials-varied": partial(trials, mean=1, sd=2),
    "trials-strong": partial(trials, mean=7, risk=0.02),
    "trials-far": partial(trials, kind="far", count=40),
    "trials-rare": partial(trials, count=300, sizes=(600, 200), risk=0.001, sd=0, pooling="common"),
    "trials-control": partial(
        trials,
        count=300,
        sizes=(100, 700),
        risk=0.001,
        mean=1.5,
        sd=0,
        pooling="common",
        coding="control",
    ),
    "trials-unrelated": partial(trials, count=8, mean=7, sd=1, risk=0.02, pooling="none"),
    **{f"lines-{k}": partial(lines, kind=k) for k in KINDS},
    "lines-cohorts": partial(lines, window=200, slope_sd=5),
    "lines-unrelated": partial(lines, window=200, slope_sd=5, pooling="none"),
    **{f"counts-{k}": partial(counts, kind=k) for k in KINDS},
    "counts-dispersed": partial(counts, kappa=0.02, rate=1000),
    "counts-groups": partial(counts, sd=4, rate=1000),
    "counts-unrelated": partial(counts, sd=4, rate=1e4, pooling="none"),
    "growth-late": partial(growth, lag=30, pooling=ONE_CURVE | {"growth_rate": "partial"}),
    "growth-varied": partial(
        growth,
        sd=3,
        wells=20,
        pooling=dict.fromkeys(ONE_CURVE, "partial") | {"growth_rate": "complete"},
    ),
    "growth-far": partial(
        growth,
        ratio=8,
        wells=20,
        formulas={"growth_rate": "year"},
        pooling=ONE_CURVE | {"growth_rate": "partial"},
    ),
    "growth-unrelated": partial(growth, lag=30, wells=2, pooling="none"),
    "ode-varied": ode,
}
