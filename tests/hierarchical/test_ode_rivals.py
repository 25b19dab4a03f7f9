"""Modes that a factory knows of, which the sampler weighs or reports. The data are simulated."""

import numpy as np
import pandas as pd
import pytensor.tensor as pt
import pytest
from scipy import stats

import hierarchical as hi


def oral(t, y0, p):
    decays = pt.exp(-p.ke * t) - pt.exp(-p.ka * t)
    return {"c": y0.c + 10 * p.ka / (p.volume * (p.ka - p.ke)) * decays}


def kinetics(groups, ka, ke, volume, **options):
    rng = np.random.default_rng(1)
    times = pd.Series([0.25, 0.5, 1, 1.5, 2, 3, 4, 6, 8, 12, 16, 24], name="t")
    data = pd.DataFrame({"id": range(groups), "v": rng.lognormal(0, 0.1, groups)})
    data = data.merge(times, "cross")
    data["c"] = rng.normal(10 / 0.8 * (np.exp(-0.2 * data.t) - np.exp(-data.t)) / data.v, 0.1)
    priors = {
        name: hi.Prior("LogNormal", mu=np.log(median), sigma=sd)
        for name, (median, sd) in {"ka": ka, "ke": ke, "volume": volume}.items()
    }
    common = {"y": "c", "time": "t", "parameters": priors, "initial": {"c": 0}}
    return hi.ode(data, solution=oral, **common, **options)


def test_flip_flop_kinetics_get_both_modes_in_the_ratio_of_their_priors():
    draws = hi.fit(kinetics(1, (0.6, 1), (0.4, 1), (0.5, 1)), random_seed=1).draws
    fast = draws["ka"] > draws["ke"]
    # Swapping the rates and scaling the volume by ke / ka leaves the curve as it was.
    ka, ke, volume = (np.log(draws[name][fast]).mean() for name in ("ka", "ke", "volume"))
    prior = stats.multivariate_normal(np.log([0.6, 0.4, 0.5]))
    here, there = prior.pdf([[ka, ke, volume], [ke, ka, volume + ke - ka]])
    assert fast.mean() == pytest.approx(here / (here + there), abs=0.03)


def test_flip_flop_kinetics_in_groups_are_reported():
    model = kinetics(6, (0.6, 1), (0.4, 1), (0.5, 1), group="id", pooling="partial")
    with pytest.warns(hi.ConvergenceWarning, match="modes"):
        hi.fit(model, draws=300, random_seed=1)


def test_priors_that_rule_out_the_flipped_mode_leave_nothing_to_report():
    model = kinetics(6, (1, 0.4), (0.2, 0.4), (1, 1), group="id", pooling="partial")
    fit = hi.fit(model, random_seed=1)
    assert not fit.diagnostics.unweighed
    assert fit.draws["ka_median"].mean() == pytest.approx(1, abs=0.06)
