"""Draws from a prior, made by NumPy alone."""

import numpy as np

from ltsurv import Prior


def normal(mu, sigma):
    return Prior("Normal", mu=mu, sigma=sigma)


def half_normal(sigma):
    return Prior("HalfNormal", sigma=sigma)


def log_normal(median, sigma):
    return Prior("LogNormal", mu=np.log(median), sigma=sigma)


def draw(priors, rng, **sizes):
    """One value for each prior, or as many as ``sizes`` says."""
    samplers = {
        "Normal": lambda size, mu, sigma: rng.normal(mu, sigma, size),
        "LogNormal": lambda size, mu, sigma: rng.lognormal(mu, sigma, size),
        "HalfNormal": lambda size, sigma: np.abs(rng.normal(0, sigma, size)),
        "Uniform": lambda size, lower, upper: rng.uniform(lower, upper, size),
    }
    return {
        name: samplers[prior.name](sizes.get(name), **prior.parameters)
        for name, prior in priors.items()
    }
