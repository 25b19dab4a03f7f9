"""Survival data from survival functions that are written here, apart from the package's."""

import numpy as np
import pandas as pd
from scipy import special
from scipy.interpolate import BSpline
from truth import draw, half_normal, log_normal, normal

import ltsurv as lt

KNOTS = [0.5, 1.2, 3.0]


def _weibull(t, eta, k=1):
    return np.exp(-((t / np.exp(eta)) ** k))


def _generalised_gamma(t, eta, sigma, Q):
    tail = special.gammaincc if Q > 0 else special.gammainc
    return tail(Q**-2, np.exp(Q * (np.log(t) - eta) / sigma) / Q**2)


def _spline(t, eta, spline_steps):
    """Up to the last knot. The last three B-splines share a weight."""
    walk = np.r_[0, np.cumsum(spline_steps)]
    weights = np.exp(walk - walk.mean())
    hazard = BSpline([0] * 4 + KNOTS + KNOTS[-1:] * 3, np.r_[weights, weights[[-1, -1]]], 3)
    return np.exp(-np.exp(eta) * hazard.antiderivative()(t))


_K = {"k": log_normal(1.2, 0.3)}
_SIGMA = {"sigma": log_normal(0.8, 0.3)}
FAMILIES = {
    "lte": (lambda t, eta: np.log2(1 + _weibull(t, eta)), {}),
    "ltw": (lambda t, eta, k: np.log2(1 + _weibull(t, eta, k)), _K),
    "exponential": (_weibull, {}),
    "weibull": (_weibull, _K),
    "lognormal": (lambda t, eta, sigma: special.ndtr((eta - np.log(t)) / sigma), _SIGMA),
    "loglogistic": (lambda t, eta, k: 1 / (1 + (t / np.exp(eta)) ** k), _K),
    "gamma": (lambda t, eta, k: special.gammaincc(k, t / np.exp(eta)), _K),
    "gompertz": (
        lambda t, eta, shape: np.exp(-np.exp(eta) * np.expm1(shape * t) / shape),
        {"shape": normal(0, 0.5)},
    ),
    "gengamma": (_generalised_gamma, _SIGMA | {"Q": normal(0.3, 0.6)}),
    "spline": (_spline, {"spline_steps": normal(0, 0.5)}),
}


def first_below(survival, level, lower, upper):
    """When each row's survival falls to its level, by bisection on the log scale."""
    for _ in range(40):
        middle = np.sqrt(lower * upper)
        alive = survival(middle) > level
        lower, upper = np.where(alive, middle, lower), np.where(alive, upper, middle)
    return upper


def regression(rng, family, rows=40, follow_up=3.0, groups=0, cure=False, kind="right", every=2):
    """``kind`` is "right", "interval", or "relative" for delayed entry and a background hazard.

    One row in ``every`` is in the second arm.
    """
    baseline, shapes = FAMILIES[family]
    priors, options = {"beta": normal(0, 0.7), **shapes}, {"time": "time", "event": "event"}
    priors |= {"frailty_sd": half_normal(0.7)} if groups else {}
    priors |= {"cure_beta": normal(-0.5, 0.8)} if cure else {}
    truth = draw(priors, rng, beta=3, cure_beta=1, spline_steps=len(KNOTS))

    arm = (np.arange(rows) % every == 1).astype(int)
    table = pd.DataFrame({"x": rng.normal(0.5, 1, rows), "arm": arm})
    eta = truth["beta"][0] + table.to_numpy() @ truth["beta"][1:]
    table["entry"] = table["expected"] = 0.0
    if groups:
        table["centre"] = np.arange(rows) * groups // rows
        truth["frailty"] = rng.normal(0, truth["frailty_sd"], groups)
        eta, options["frailty"] = eta + truth["frailty"][table["centre"]], "centre"
    if kind == "relative":
        table["entry"], table["expected"] = rng.uniform(0, [[0.3], [0.4]], (2, rows))
        options |= {"entry": "entry", "background_hazard": "expected"}
    cured = special.expit(truth["cure_beta"][0]) if cure else 0
    expected = table["expected"].to_numpy()

    def survival(t):
        uncured = baseline(t, eta, **{name: truth[name] for name in shapes})
        return (cured + (1 - cured) * uncured) * np.exp(-expected * t)

    start, end = table["entry"].to_numpy() + 1e-40, follow_up * rng.uniform(0.5, 1, rows)
    with np.errstate(over="ignore"):
        level = rng.uniform(size=rows) * survival(start)
        table["time"] = first_below(survival, level, start, end)
        table["event"] = survival(end) <= level
    if kind == "interval":
        gap = end / 4
        table["lower"] = np.where(table["event"], np.floor(table["time"] / gap) * gap, end)
        table["upper"] = np.where(table["event"], table["lower"] + gap, np.inf)
        options = {"time": ("lower", "upper")}
    priors["beta[Intercept]"] = priors["beta"]
    if cure:
        priors["cure_beta[Intercept]"] = priors.pop("cure_beta")
    options |= {"cure": "1" if cure else None, "knots": KNOTS if family == "spline" else None}
    return lt.regression(table, "x + arm", family=family, priors=priors, **options), truth
