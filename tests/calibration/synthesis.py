"""Simulated reviews and networks. Each function returns the model and the true values."""

from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit, logit
from truth import draw, half_normal, normal

import hierarchical as hi

_POPULATION = {"effect_mean": normal(0, 1), "effect_sd": half_normal(0.5)}
_DESIGNS = ("AB", "AB", "AC", "BC", "ABC", "CD", "AD", "ABCD")


def clusters(rng, rows=14, counts=False):
    """Five uneven clusters, with a moderator."""
    priors = _POPULATION | {"cluster_sd": half_normal(0.5), "beta": normal(0, 0.5)}
    truth = draw(priors, rng, beta=1)
    table = pd.DataFrame({"paper": np.arange(rows) ** 2 % 9 + (np.arange(rows) == 3)})
    table["x"], codes = rng.normal(0.5, 1, rows), np.unique(table["paper"], return_inverse=True)[1]
    truth["cluster_effect"] = rng.normal(0, truth["cluster_sd"], codes.max() + 1)
    mean = truth["effect_mean"] + truth["beta"][0] * table["x"] + truth["cluster_effect"][codes]
    effect = truth["effect"] = rng.normal(mean, truth["effect_sd"])
    options = {"cluster": "paper", "moderators": "x"}
    if counts:
        priors["baseline"] = normal(-1, 1)
        baseline, table["nt"], table["nc"] = rng.normal(-1, 1, rows), 40, 25
        table["rt"] = rng.binomial(40, expit(baseline + effect / 2))
        table["rc"] = rng.binomial(25, expit(baseline - effect / 2))
    else:
        table["se"] = rng.uniform(0.1, 0.8, rows)
        table["y"] = rng.normal(effect, table["se"])
        options |= {"estimate": "y", "se": "se"}
    return hi.meta_analysis(table, **options, priors=priors), truth


def _risks(baseline, effect, compare):
    """The two risks whose log odds average ``baseline``, and that ``compare`` as ``effect``."""
    low, high = np.full((2, len(effect)), [[-40.0], [40.0]])
    for _ in range(60):
        half = (low + high) / 2
        short = compare(expit(baseline + half), expit(baseline - half)) < effect
        low, high = np.where(short, half, low), np.where(short, high, half)
    return expit(baseline + low), expit(baseline - low)


def arms(rng, measure, trials=6):
    scale = 0.1 if measure == "risk_difference" else 0.5
    priors = {"effect_mean": normal(0, scale), "effect_sd": half_normal(scale / 2)}
    priors["baseline"] = normal(-1.5, 1)
    truth = draw(priors, rng, baseline=trials)
    effect = truth["effect"] = rng.normal(truth["effect_mean"], truth["effect_sd"], trials)
    sizes = rng.integers(10, 80, (2, trials))
    if measure == "rate_ratio":
        events = rng.poisson(sizes * np.exp(truth["baseline"] + np.outer([0.5, -0.5], effect)))
    else:
        compare = np.subtract if measure == "risk_difference" else lambda a, b: np.log(a / b)
        events = rng.binomial(sizes, _risks(truth["baseline"], effect, compare))
    table = pd.DataFrame(np.r_[events, sizes].T, columns=["rt", "rc", "nt", "nc"])
    return hi.meta_analysis(table, measure=measure, priors=priors), truth


def proportions(rng, studies=8):
    truth = draw(_POPULATION, rng)
    risk = expit(rng.normal(truth["effect_mean"], truth["effect_sd"], studies))
    table = pd.DataFrame({"n": rng.integers(3, 40, studies)})
    table["x"], truth["effect"] = rng.binomial(table["n"], risk), logit(risk)
    return hi.meta_analysis(table, events="x", n="n", priors=_POPULATION), truth


def network(rng, binary, split=False):
    """Trials of two to four arms. A split adds to C and takes from A where a trial has both."""
    priors = {"treatment_effect": normal(0, 1), "effect_sd": half_normal(0.5)}
    priors |= {"inconsistency": normal(0, 1)} if split else {}
    truth = draw(priors, rng)
    own = dict(zip("ABCD", rng.normal(0, np.sqrt(0.5), 4), strict=True))
    truth["treatment_effect"] = np.array([own[name] - own["A"] for name in "BCD"])
    rows = []
    for study, design in enumerate(_DESIGNS):
        level = rng.normal([own[name] for name in design], truth["effect_sd"] / np.sqrt(2))
        if split and {"A", "C"} <= set(design):
            level += [truth["inconsistency"] / 2 * ((t == "C") - (t == "A")) for t in design]
        level += rng.normal(-1.5, 1) - level.mean()
        n = rng.integers(10, 80, len(design))
        y = rng.binomial(n, expit(level)) if binary else rng.normal(level, 2 / np.sqrt(n))
        rows += zip([study] * len(n), design, y, n, strict=True)
    table = pd.DataFrame(rows, columns=["study", "treatment", "y", "n"]).assign(sd=2)
    options = {"events": "y"} if binary else {"mean": "y", "sd": "sd"}
    options |= {"reference": "A", "split": ("C", "A") if split else None}
    priors |= {"baseline": normal(-1.5, 1)} if binary else {}
    return hi.network(table, n="n", **options, priors=priors), truth


CASES = {
    "network": (partial(network, binary=True), "auto"),
    "network-split": (partial(network, binary=True, split=True), "auto"),
    "clustered-trials": (partial(clusters, counts=True), "auto"),
    "risk-ratio": (partial(arms, measure="risk_ratio"), "auto"),
    "risk-difference": (partial(arms, measure="risk_difference"), "auto"),
    "rate-ratio": (partial(arms, measure="rate_ratio"), "auto"),
    "proportions": (proportions, "auto"),
    "network-means": (partial(network, binary=False), "auto"),
    "three-level": (clusters, "auto"),
}
