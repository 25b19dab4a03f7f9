"""Epidemics, regimens and lagged cultures, simulated from their priors without the package."""

import numpy as np
import pandas as pd
from scipy.integrate import solve_ivp
from truth import draw, half_normal, log_normal

import hierarchical as hi


def _sir(t, y, p):
    infections = p.beta * y.S * y.I / 1000
    return {"S": -infections, "I": infections - p.gamma * y.I}


def epidemic(rng):
    """Negative binomial counts of each day's new cases, from an unknown seed."""
    parameters = {"beta": log_normal(1.2, 0.2), "gamma": log_normal(0.4, 0.2)}
    parameters["seed"], priors = log_normal(5, 0.4), {"kappa": log_normal(20, 0.5)}
    truth = draw(parameters | priors, rng)
    beta, gamma, seed, kappa = truth.values()

    def slopes(t, y):
        return -beta * y[0] * y[1] / 1000, beta * y[0] * y[1] / 1000 - gamma * y[1]

    left = solve_ivp(slopes, (0, 16), [1000 - seed, seed], t_eval=range(17), rtol=1e-9).y[0]
    cases = rng.poisson(rng.gamma(kappa, -np.diff(left) / kappa))
    return hi.ode(
        pd.DataFrame({"day": range(1, 17), "cases": cases}),
        _sir,
        y={"-change(S, 1)": "cases"},
        time="day",
        parameters=parameters,
        initial={"S": "1000 - seed", "I": "seed"},
        error="negative_binomial",
        priors=priors,
    ), truth


def _oral(t, y, p):
    return {"gut": -p.uptake * y.gut, "blood": p.uptake * y.gut - p.removal * y.blood}


def regimen(rng):
    """Three oral doses with a lag, combined error, and troughs under a limit of detection."""
    parameters = {"uptake": log_normal(2, 0.2), "removal": log_normal(0.3, 0.2)}
    parameters |= {"volume": log_normal(10, 0.3), "delay": log_normal(0.4, 0.3)}
    priors = {"sigma": log_normal(0.3, 0.3), "cv": log_normal(0.1, 0.3)}
    truth = draw(parameters | priors, rng)
    uptake, removal, volume, delay, sigma, cv = truth.values()
    time, given = np.array([1, 1.5, 2, 4, 8, 9, 12, 16, 17, 18, 22, 28]), np.array([0, 8, 16])
    since = (time[:, None] - given - delay).clip(0)
    left = (np.exp(-removal * since) - np.exp(-uptake * since)).sum(axis=1)
    level = 100 / volume * uptake / (uptake - removal) * left
    return hi.ode(
        pd.DataFrame({"time": time, "conc": rng.normal(level, np.hypot(sigma, cv * level))}),
        _oral,
        y={"blood / volume": "conc"},
        time="time",
        parameters=parameters,
        initial={"gut": 0, "blood": 0},
        doses={"time": given, "amount": 100, "state": "gut"},
        lag={"gut": "delay"},
        error="combined",
        detection_limit=1.2,
        priors=priors,
    ), truth


def lagged_cultures(rng, wells=5):
    """Baranyi curves whose rates and lags are correlated between wells."""
    priors = {"growth_rate_median": log_normal(0.8, 0.2), "growth_rate_log_sd": half_normal(0.2)}
    priors |= {"lag_time_median": log_normal(3, 0.2), "lag_time_log_sd": half_normal(0.2)}
    priors |= {"carrying_capacity": log_normal(100, 0.3), "initial_size": log_normal(1, 0.3)}
    priors |= {"sigma": log_normal(0.1, 0.3)}
    priors["group_correlation"] = hi.Prior("Uniform", lower=-1, upper=1)
    truth = draw(priors, rng)
    rho, z = truth["group_correlation"], rng.standard_normal((2, wells))
    z[1] = rho * z[0] + np.sqrt(1 - rho**2) * z[1]
    for name, own in zip(("growth_rate", "lag_time"), z, strict=True):
        truth[name] = truth[f"{name}_median"] * np.exp(truth[f"{name}_log_sd"] * own)
    well, time = np.repeat(np.arange(wells), 8), np.tile(np.arange(0.0, 16, 2), wells)
    rate, lag = truth["growth_rate"][well], truth["lag_time"][well]
    rise = 1 + np.exp(-rate * lag) * np.expm1(rate * time)
    size = rise / (1 / truth["initial_size"] + (rise - 1) / truth["carrying_capacity"])
    table = pd.DataFrame(
        {"well": well, "t": time, "y": rng.lognormal(np.log(size), truth["sigma"])}
    )
    options = {"curve": "baranyi", "error": "lognormal", "correlated": True, "priors": priors}
    pooling = dict.fromkeys(["carrying_capacity", "initial_size"], "complete")
    return hi.growth(table, y="y", time="t", group="well", pooling=pooling, **options), truth


CASES = {
    "lagged-cultures": (lagged_cultures, "auto"),
    "regimen": (regimen, "auto"),
    "epidemic": (epidemic, "auto"),
}
