"""Data for the hierarchical factories. Each function returns the model and the true values."""

import numpy as np
import pandas as pd
from scipy.special import expit
from truth import draw, half_normal, log_normal, normal

import hierarchical as hi


def _trials(rng, truth):
    """Small trials, in which arms with no events are common."""
    nt, nc = rng.integers(10, 80, (2, len(truth["baseline"])))
    rt = rng.binomial(nt, expit(truth["baseline"] + truth["effect"] / 2))
    rc = rng.binomial(nc, expit(truth["baseline"] - truth["effect"] / 2))
    return pd.DataFrame({"rt": rt, "nt": nt, "rc": rc, "nc": nc})


def meta_analysis(rng, trials=6):
    priors = {"baseline": normal(-2, 1), "effect_mean": normal(0, 1), "effect_sd": half_normal(0.5)}
    truth = draw(priors, rng, baseline=trials)
    truth["effect"] = rng.normal(truth["effect_mean"], truth["effect_sd"], trials)
    return hi.meta_analysis(_trials(rng, truth), priors=priors), truth


def common_effect(rng, trials=6):
    priors = {"baseline": normal(-2, 1), "effect": normal(0, 1)}
    truth = draw(priors, rng, baseline=trials)
    return hi.meta_analysis(_trials(rng, truth), pooling="common", priors=priors), truth


def longitudinal(rng):
    """Eight groups of one to eight rows."""
    priors = {"intercept_mean": normal(0, 2), "slope_mean": normal(0, 1)}
    priors |= {"intercept_sd": half_normal(1), "slope_sd": half_normal(0.5)}
    priors |= {"correlation": hi.Prior("Uniform", lower=-1, upper=1), "sigma": log_normal(0.5, 0.4)}
    truth = draw(priors, rng)
    first, other = rng.normal(size=(2, 8))
    second = truth["correlation"] * first + np.sqrt(1 - truth["correlation"] ** 2) * other
    truth["intercept"] = truth["intercept_mean"] + truth["intercept_sd"] * first
    truth["slope"] = truth["slope_mean"] + truth["slope_sd"] * second
    group = np.repeat(np.arange(8), np.arange(1, 9))
    time = rng.uniform(0, 4, len(group))
    y = rng.normal(truth["intercept"][group] + truth["slope"][group] * time, truth["sigma"])
    table = pd.DataFrame({"y": y, "time": time, "group": group})
    return hi.longitudinal(table, y="y", time="time", group="group", priors=priors), truth


def rates(rng, family, groups=0, rows=24):
    priors = {"rate": log_normal(0.1, 1), "beta": normal(0, 0.5)}
    priors |= {"kappa": log_normal(2, 0.7)} if family == "negative_binomial" else {}
    priors |= {"group_sd": half_normal(0.7)} if groups else {}
    truth = draw(priors, rng, beta=1)
    table = pd.DataFrame({"x": rng.normal(0.5, 1, rows), "N": rng.uniform(5, 50, rows)})
    rate, options = truth["rate"], {"family": family, "priors": priors}
    if groups:
        table["group"], options["group"] = np.arange(rows) % groups, "group"
        truth["group_rate"] = rng.lognormal(np.log(rate), truth["group_sd"], groups)
        rate = truth["group_rate"][table["group"]]
    mean = rate * table["N"] * np.exp(truth["beta"][0] * table["x"])
    if "kappa" in truth:
        mean = rng.gamma(truth["kappa"], mean / truth["kappa"])
    table["X"] = rng.poisson(mean)
    return hi.rates(table, "x", count="X", exposure="N", **options), truth


def growth(rng, wells=4, treated=False):
    """Logistic curves with partially pooled rates, which a treatment may change."""
    priors = {"growth_rate_median": log_normal(1, 0.2), "growth_rate_log_sd": half_normal(0.2)}
    priors |= {"carrying_capacity": log_normal(10, 0.3), "initial_size": log_normal(1, 0.3)}
    priors |= {"sigma": log_normal(0.5, 0.3)}
    priors |= {"growth_rate_beta": normal(0, 0.3)} if treated else {}
    truth = draw(priors, rng, growth_rate_beta=1)
    centre, spread = np.log(truth["growth_rate_median"]), truth["growth_rate_log_sd"]
    centre += truth.get("growth_rate_beta", 0) * (np.arange(wells) % 2)
    truth["growth_rate"] = rng.lognormal(centre, spread, wells)
    well, time = np.repeat(np.arange(wells), 7), np.tile(np.arange(7.0), wells)
    room = truth["carrying_capacity"] / truth["initial_size"] - 1
    size = truth["carrying_capacity"] / (1 + room * np.exp(-truth["growth_rate"][well] * time))
    table = pd.DataFrame({"well": well, "time": time, "y": rng.normal(size, truth["sigma"])})
    pooling = dict.fromkeys(["carrying_capacity", "initial_size"], "complete")
    pooling["growth_rate"] = "partial"
    options = {"pooling": pooling, "priors": priors}
    if treated:
        table["treated"], options["formulas"] = well % 2, {"growth_rate": "treated"}
    return hi.growth(table, y="y", time="time", group="well", **options), truth


def _absorption(t, y, p):
    return {"gut": -p.uptake * y.gut, "blood": p.uptake * y.gut - p.removal * y.blood}


def ode(rng):
    """An oral dose, solved by CVODES in the model and in closed form here."""
    parameters = {"uptake": log_normal(1.5, 0.3), "removal": log_normal(0.3, 0.3)}
    priors = {"sigma": log_normal(0.2, 0.3)}
    truth = draw(parameters | priors, rng)
    time, uptake, removal = np.array([0.25, 0.5, 1, 2, 3, 5, 8]), truth["uptake"], truth["removal"]
    blood = uptake / (uptake - removal) * (np.exp(-removal * time) - np.exp(-uptake * time))
    table = pd.DataFrame({"time": time, "y": rng.lognormal(np.log(blood), truth["sigma"])})
    options = {"parameters": parameters, "initial": {"gut": 1, "blood": 0}, "error": "lognormal"}
    return hi.ode(
        table, _absorption, y={"blood": "y"}, time="time", priors=priors, **options
    ), truth
