from importlib.util import find_spec

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from pytensor.compile.mode import Mode
from scipy.integrate import solve_ivp

from hierarchical.cvodes import System, condensed, solve

pytestmark = pytest.mark.skipif(not find_spec("sundials4py"), reason="needs sundials4py")

GUT, BLOOD = range(2)
# Columns: regimen, time, amount, state, duration. The last infusion overlaps the one before.
DOSES = np.array(
    [
        [0, 0, 100, GUT, 0],
        [0, 4, 50, BLOOD, 0],
        [0, 4, 20, GUT, 0],
        [0, 8, 80, BLOOD, 2],
        [0, 9, 30, GUT, 3],
        [0, 12, 60, GUT, 0],
        [2, 1, 40, BLOOD, 0],
        [2, 4, 10, BLOOD, 0],
    ],
    dtype=float,
)
EDGES = np.array([1, 4, 8, 9, 10, 12.0])
TIMES = np.r_[0, EDGES - 1e-9, EDGES, EDGES + 1e-9, 4.5, 20]


def oral(t, y, p):
    return {"gut": -p.ka * y.gut, "blood": p.ka * y.gut - p.ke * y.blood}


def ageing(t, y, p):
    """The same to within rounding, but not the same at all times, so doses cannot be summed."""
    return {state: (1 + 1e-30 * t) * slope for state, slope in oral(t, y, p).items()}


def closed_form(values, regimen, t):
    """The amount in the blood. It takes complex numbers, which give exact derivatives."""
    ka, ke, lag, share, start = values
    total = start * np.exp(-ke * t)
    for _, time, amount, state, duration in DOSES[DOSES[:, 0] == regimen]:
        terms, since = [(1, ke)], t - time
        if state == GUT:
            terms = [(share * ka / (ka - ke), ke), (-share * ka / (ka - ke), ka)]
            since = since - lag
        after = np.where(since.real > duration, since - duration, 0)
        for weight, k in terms:
            left = np.exp(-k * since)
            if duration:
                left = (np.exp(-k * after) - left) / (k * duration)
            total = total + np.where(since.real > 0, amount * weight * left, 0)
    return total


@pytest.mark.parametrize("rhs", [oral, ageing])
@pytest.mark.parametrize("lags", [(0.7, 0.7, 0.7), (0.3, 1.0, 2.2)])
def test_solutions_and_gradients_match_closed_forms_at_and_around_each_dose(rhs, lags):
    system = System.from_rhs(rhs, ["gut", "blood"], ["ka", "ke"])
    system = system.dosed({"gut": "lag"}, {"gut": "share"})
    assert system.linear == (rhs is oral)
    values = np.c_[[1.5, 0.8, 2.0], [0.2, 0.3, 0.1], lags, [0.8, 0.6, 0.9], [5, 0, 3]]
    regimens, group = np.array([0, 2, 0]), np.repeat(range(3), len(TIMES))
    initial, parameters, weights = pt.dmatrix(), pt.dmatrix(), pt.dvector()
    options = {"doses": DOSES, "regimen": regimens[group], "fixed_initial": ["gut"]}
    inputs = initial, parameters, np.zeros((3, 0)), group, np.tile(TIMES, 3)
    blood = solve(system, *inputs, **options)[:, BLOOD]
    outputs = [blood, *pt.grad(blood @ weights, [parameters, initial])]
    function = pytensor.function([initial, parameters, weights], outputs, Mode("py", None))

    found = np.empty((3, 6, len(TIMES)))
    for i, one in enumerate(np.eye(len(TIMES))):
        level, slopes, start = function(values[:, [4, 4]] * [0, 1], values[:, :4], np.tile(one, 3))
        found[:, :, i] = np.c_[level.reshape(3, -1)[:, i], slopes, start[:, BLOOD]]
    for own, regimen, result in zip(values, regimens, found, strict=True):
        slopes = [closed_form(own + 1e-30j * e, regimen, TIMES).imag * 1e30 for e in np.eye(5)]
        exact = np.array([closed_form(own, regimen, TIMES), *slopes])
        scale = np.abs(exact).max(axis=1, keepdims=True).clip(1e-9)
        assert_allclose(result / scale, exact / scale, rtol=0, atol=1e-5)


def test_saturable_clearance_under_doses_matches_scipy():
    system = System.from_rhs(lambda t, y, p: {"x": -p.v * y.x / (2 + y.x)}, ["x"], ["v"]).dosed()
    doses, level, expected = np.array([[0, 3.0 * k, 5, 0, 0] for k in range(6)]), 0.0, []
    for _ in doses:
        run = solve_ivp(lambda t, x: -1.5 * x / (2 + x), (0, 3), [level + 5], rtol=1e-11)
        expected.append(level := run.y[0, -1])
    inputs = [[0.0]], [[1.5]], np.zeros((1, 0)), np.zeros(6, int), doses[:, 1] + 3
    found = solve(system, *inputs, doses=doses).eval(mode=Mode("py", None))
    assert_allclose(found[:, 0], expected, rtol=1e-5)


def test_parameters_that_only_appear_as_a_ratio_become_one():
    def rhs(t, y, p):
        return {"gut": -p.ka * y.gut, "blood": p.ka * y.gut - p.clearance * y.blood / p.volume}

    system = System.from_rhs(rhs, ["gut", "blood"], ["unused", "ka", "clearance", "volume"])
    assert condensed(system)[1] == [{"ka": 1}, {"clearance": 1, "volume": -1}]
