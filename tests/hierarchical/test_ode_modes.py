"""ODE models whose likelihood has several modes. All the data are simulated."""

import numpy as np
import pandas as pd
import pytensor.tensor as pt
import pytest
from scipy import integrate

import hierarchical as hi
from ltsurv.workflow.modelling import Origin

WIDE = hi.Prior("LogNormal", mu=0.5, sigma=1)


def cosine(t, y0, p):
    return {"x": y0.x * pt.cos(p.w * t)}


def spring(t, y, p):
    return {"x": y.v, "v": -(p.w**2) * y.x - p.damping * y.v}


def waves(frequencies, times, seed=1):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"w": frequencies}).reset_index().merge(pd.Series(times, name="t"), "cross")
    return data.assign(x=rng.normal(np.cos(data.w * data.t), 0.2))


def wave_model(data, prior=WIDE, **options):
    known = {"parameters": {"w": prior}, "initial": {"x": 1}}
    return hi.ode(data, solution=cosine, y="x", time="t", **known, **options)


@pytest.mark.parametrize("frequency", np.linspace(1, 5, 12).round(2))
def test_an_oscillation_gets_its_true_frequency(frequency):
    fit = hi.fit(wave_model(waves([frequency], np.linspace(0, 30, 120))), random_seed=1)
    assert np.median(fit.draws["w"]) == pytest.approx(frequency, abs=0.01)


@pytest.mark.parametrize("method", ["auto", "nuts"])
@pytest.mark.parametrize("prior", [WIDE, hi.Prior("Uniform", lower=0.1, upper=20)])
def test_a_long_series_of_many_cycles_gets_its_frequency(prior, method):
    times = np.random.default_rng(2).uniform(0, 200, 150)
    fit = hi.fit(wave_model(waves([9.0], times), prior), method=method, random_seed=1)
    assert fit.draws["w"].mean() == pytest.approx(9, abs=0.002)


@pytest.mark.parametrize("pooling", ["none", "partial"])
def test_each_group_gets_its_own_frequency(pooling):
    frequencies = [1.0, 1.7, 2.4, 3.3, 4.9]
    data = waves(frequencies, np.random.default_rng(2).uniform(0, 30, 80))
    fit = hi.fit(wave_model(data, group="index", pooling=pooling), random_seed=1)
    np.testing.assert_allclose(fit.draws["w"].mean(axis=0), frequencies, atol=0.01)
    assert fit.diagnostics.converged


def test_a_damped_spring_with_an_unknown_start_is_found_through_the_solver():
    rng = np.random.default_rng(3)
    times = np.sort(rng.uniform(0, 20, 80))
    truth = integrate.solve_ivp(
        lambda t, y: [y[1], -(4.2**2) * y[0] - 0.1 * y[1]],
        (0, 20),
        [-1, 2],
        t_eval=times,
        rtol=1e-9,
    )
    model = hi.ode(
        pd.DataFrame({"t": times, "x": rng.normal(truth.y[0], 0.1)}),
        spring,
        y={"x": "x"},
        time="t",
        parameters={"w": WIDE, "damping": hi.Prior("LogNormal", mu=-2, sigma=1)},
        initial={"x": hi.Prior("Normal", sigma=2), "v": hi.Prior("Normal", sigma=4)},
    )
    start = Origin.of(model).declared.start
    assert start["w"] == pytest.approx(4.2, abs=0.02)
    assert start["x_0"] == pytest.approx(-1, abs=0.15)
