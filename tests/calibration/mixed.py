"""Simulated multilevel regressions. Each function returns the model and the true values."""

from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit
from truth import draw, half_normal, log_normal, normal

import hierarchical as hi

SIZES = np.array([1, 1, 1, 1, 2, 2, 3, 3, 4, 6, 10, 30])
OWN = {
    "normal": {"sigma": log_normal(0.7, 0.5)},
    "lognormal": {"sigma": log_normal(0.7, 0.5)},
    "student_t": {"sigma": log_normal(0.7, 0.5), "nu": log_normal(4, 0.5)},
    "negative_binomial": {"kappa": log_normal(2, 0.7)},
    "ordinal": {"gaps": log_normal(1.5, 0.3)},
}


def outcome(rng, family, predictor, truth, size=1):
    """Observations of a family, given their linear predictor."""
    count = len(predictor)
    if family == "binomial":
        return rng.binomial(size, expit(predictor))
    if family in ("poisson", "negative_binomial"):
        noise = rng.gamma(truth["kappa"], 1 / truth["kappa"], count) if "kappa" in truth else 1
        return rng.poisson(size * np.exp(predictor) * noise)
    if family == "ordinal":
        return np.digitize(rng.logistic(predictor), [-truth["gaps"][0], 0, truth["gaps"][1]])
    noise = rng.standard_t(truth["nu"], count) if "nu" in truth else rng.normal(size=count)
    values = predictor + truth["sigma"] * noise
    return np.exp(values) if family == "lognormal" else values


def regression(rng, family, terms):
    """Twelve groups ``g`` of 1 to 30 rows, within four of ``a`` and crossed with five of ``h``."""
    g = np.repeat(np.arange(12), SIZES)
    table = pd.DataFrame({"g": g, "a": g % 4, "h": np.arange(len(g)) % 5})
    table["x"] = rng.normal(0.5, 1, len(g))
    slopes = "(x | g)" in terms
    factors = [name for name in "gah" if f"| {name})" in terms]
    priors = {f"{name}_sd": half_normal(1) for name in factors} | OWN.get(family, {})
    priors |= {"g_correlation": hi.Prior("Uniform", lower=-1, upper=1)} if slopes else {}
    truth = draw(priors | {"beta": normal(0, 0.7)}, rng, beta=2, gaps=2, g_sd=2 if slopes else None)
    priors |= dict.fromkeys(["beta[Intercept]", "beta[x]"], normal(0, 0.7))
    predictor = truth["beta"][0] + truth["beta"][1] * table["x"].to_numpy()
    for name in factors:
        first, other = rng.normal(size=(2, table[name].nunique()))
        truth[f"{name}_effect"] = np.ravel(truth[f"{name}_sd"])[0] * first
        predictor = predictor + truth[f"{name}_effect"][table[name]]
        if slopes and name == "g":
            rho = truth["g_correlation"]
            truth["g_slope_x"] = truth["g_sd"][1] * (rho * first + np.sqrt(1 - rho**2) * other)
            predictor = predictor + truth["g_slope_x"][g] * table["x"].to_numpy()
    table["y"] = outcome(rng, family, predictor, truth)
    options = {"family": family, "priors": priors}
    if family == "ordinal":
        options["levels"] = [0, 1, 2, 3]
        # The intercept is that of the most even split. Selecting on the data alone biases nothing.
        above = [(table["y"] > k).mean() for k in range(3)]
        if np.sum(np.abs(np.array(above) - 0.5) < abs(above[1] - 0.5) + 0.04) > 1:
            return regression(rng, family, terms)
    return hi.multilevel(table, f"y ~ x + {terms}", **options), truth


def _case(family, terms):
    return partial(regression, family=family, terms=terms), "gibbs"


CASES = {
    "multilevel-normal": _case("normal", "(x | g) + (1 | a) + (1 | h)"),
    "multilevel-binary": _case("binomial", "(1 | g) + (1 | h)"),
    "multilevel-poisson": _case("poisson", "(x | g) + (1 | a)"),
    "multilevel-negative-binomial": _case("negative_binomial", "(1 | g) + (1 | a)"),
    "multilevel-student-t": _case("student_t", "(1 | g) + (1 | h)"),
    "multilevel-ordinal": _case("ordinal", "(1 | g)"),
    "multilevel-lognormal": (partial(regression, family="lognormal", terms="(x | g)"), "auto"),
}
