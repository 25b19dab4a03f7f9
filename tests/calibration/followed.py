"""People whose marker drives their hazard, simulated without the package."""

from functools import partial

import numpy as np
import pandas as pd
from truth import draw, half_normal, log_normal, normal

import hierarchical as hi
import ltsurv as lt

COLUMNS = {"at": "t", "time": "time", "event": "event", "id": "id"}
OPTIONS = {"marker": "t + (t | id)", "y": "y", "formula": "x", "family": "weibull", **COLUMNS}
TRUTH = {
    "y.beta": np.array([1.0, 0.3]),
    "y.sigma": 0.8,
    "id_sd": np.array([0.8, 0.3]),
    "id_correlation": 0.3,
    "beta": np.array([1.8, -0.4]),
    "k": 1.3,
    "association": 1.0,
}


def tables(rng, truth, people, centre=1.5, every=1.0, counted=False):
    """Visits, and people with their true lines. ``beta`` holds where the marker is ``centre``."""
    (level, slope), rho = truth["id_sd"], truth["id_correlation"]
    first, second = rng.normal(size=(2, people))
    start = truth["y.beta"][0] + level * first
    rise = truth["y.beta"][1] + slope * (rho * first + np.sqrt(1 - rho**2) * second)
    x, end, grid = (
        rng.normal(size=people),
        rng.uniform(3, 6, people),
        np.linspace(0, 1, 601) ** 2 * 6,
    )
    scale = np.exp(truth["beta"][0] + truth["beta"][1] * x)[:, None]
    middle = start[:, None] + rise[:, None] * (grid[1:] + grid[:-1]) / 2
    steps = np.diff((grid / scale) ** truth["k"]) * np.exp(truth["association"] * (middle - centre))
    spent = np.c_[np.zeros(people), steps.cumsum(axis=1)]
    time = np.array([np.interp(rng.exponential(), row, grid) for row in spent])
    table = {"id": np.arange(people), "x": x, "time": np.minimum(time, end), "event": time < end}
    person, visit = np.nonzero(np.arange(0, 6, every) < table["time"][:, None])
    true = start[person] + rise[person] * visit * every
    y = rng.poisson(np.exp(true)) if counted else rng.normal(true, truth["y.sigma"])
    visits = pd.DataFrame({"id": person, "t": visit * every, "y": y})
    return visits, pd.DataFrame(table | {"start": start, "rise": rise})


def joint(rng, counted=False):
    """The hazard's level has its prior at a marker of 1, wherever the data's own mean lies."""
    priors = {"y.beta[Intercept]": normal(1, 0.3), "y.beta": normal(0.2, 0.1)}
    priors |= {} if counted else {"y.sigma": log_normal(0.6, 0.2)}
    priors |= {"id_sd": half_normal(0.4), "id_correlation": lt.Prior("Uniform", lower=-1, upper=1)}
    priors |= {"beta[Intercept]": normal(1.6, 1), "beta": normal(0, 0.4), "k": log_normal(1.2, 0.2)}
    priors |= {"association": normal(0.5, 0.4)}
    truth = draw(priors, rng, id_sd=2)
    for name in ("y.beta", "beta"):
        truth[name] = np.array([truth.pop(f"{name}[Intercept]"), truth[name]])
    visits, people = tables(rng, truth, 60, 1.0, counted=counted)
    family = "poisson" if counted else "normal"
    return hi.joint(
        visits, people, marker_family=family, centre=1.0, priors=priors, **OPTIONS
    ), truth


CASES = {"joint": (joint, "auto"), "joint-counts": (partial(joint, counted=True), "auto")}
