"""One table of checks that every family passes, against mpmath. A new family is one more row."""

from functools import cache

import mpmath as mp
import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import integrate

import ltsurv as lt
from ltsurv.families.spline import spline
from ltsurv.families.transforms import with_cure
from ltsurv.workflow.evaluation.functions import NumpyFunction


def weibull(t, eta, k=1):
    return mp.exp(-((t / mp.exp(eta)) ** k))


def lognormal(t, eta, sigma):
    return mp.ncdf(-(mp.log(t) - eta) / sigma)


def gengamma(t, eta, sigma, q):
    a = 1 / q**2
    x = a * mp.exp(q * (mp.log(t) - eta) / sigma)
    return mp.gammainc(a, *((x, mp.inf) if q > 0 else (0, x)), regularized=True)


def gamma(t, eta, k):
    return mp.gammainc(k, t / mp.exp(eta), mp.inf, regularized=True)


def transformed(survival):
    return lambda *arguments: mp.log1p(survival(*arguments)) / mp.log(2)


def gompertz(t, eta, shape):
    return mp.exp(-mp.exp(eta) * mp.expm1(shape * t) / shape)


# The family, its survival function, its shapes, and times over the scale.
WIDE = [1e-12, 1e-5, 0.3, 0.999, 1.001, 4, 39, 41, 800, 1e4]
CASES = [
    ("exponential", weibull, [], WIDE),
    ("lte", transformed(weibull), [], WIDE),
    ("weibull", weibull, [1.7], [1e-12, 0.3, 4, 225]),
    ("ltw", transformed(weibull), [0.6], [*WIDE, 4.6e6]),
    ("ltw", transformed(weibull), [2.5], [1e-12, 1e-3, 0.9, 1.1, 4.5, 39.8]),
    ("lognormal", lognormal, [0.8], [1e-6, 0.3, 1.01, 4, 1e17]),
    ("lt_lognormal", transformed(lognormal), [0.8], [1e-6, 0.3, 4, 1e17]),
    ("loglogistic", lambda t, eta, k: 1 / (1 + (t / mp.exp(eta)) ** k), [2.2], [*WIDE, 1e200]),
    ("gamma", gamma, [2.3], [1e-12, 0.3, 3.2, 3.4, 800]),
    ("gamma", gamma, [0.3], [1e-12, 1.2, 1.4, 1e4]),
    ("gompertz", gompertz, [0.2], [1e-12, 1e-4, 0.3, 4, 25]),
    ("gompertz", gompertz, [-0.1], WIDE),
    ("gompertz", gompertz, [1e-9], [0.3, 4]),
    ("gengamma", gengamma, [0.8, 0.6], [1e-12, 0.3, 1.01, 4, 1e4]),
    ("gengamma", gengamma, [0.8, -1.3], [0.05, 0.3, 1.01, 4, 1e100]),
    ("gengamma", gengamma, [0.8, 0.1], [1e-4, 0.3, 1.01, 4, 1e4]),
]
ETA = 0.4


@cache
def evaluator(name, part, count):
    inputs = [pt.dvector() for _ in range(2 + count)]
    value = getattr(lt.families.lookup(name), part)(*inputs)
    program = NumpyFunction(
        inputs, [value, *pt.grad(value.sum(), inputs[1:], disconnected_inputs="ignore")]
    )
    return lambda *values: np.array(program(*np.broadcast_arrays(*map(np.float64, values))))


def reference(survival, part):
    def density(t, *p):
        return -mp.diff(lambda u: survival(mp.exp(u), *p), mp.log(t), h=mp.mpf(10) ** -30) / t

    return {
        "log_sf": lambda *a: mp.log(survival(*a)),
        "log_cdf": lambda *a: mp.log(1 - survival(*a)),
        "log_pdf": lambda *a: mp.log(density(*a)),
        "log_hazard": lambda *a: mp.log(density(*a) / survival(*a)),
    }[part]


@pytest.mark.parametrize("part", ["log_sf", "log_cdf", "log_pdf", "log_hazard"])
@pytest.mark.parametrize(("name", "survival", "shapes", "times"), CASES, ids=[c[0] for c in CASES])
def test_values_and_gradients_match_mpmath(name, survival, shapes, times, part):
    times = np.exp(ETA) * np.array(times)
    got = evaluator(name, part, len(shapes))(times, ETA, *shapes)
    exact = reference(survival, part)
    with mp.workdps(750 if shapes == [-0.1] else 130):
        for t, column in zip(times, got.T, strict=True):
            t, at = mp.mpf(t), [mp.mpf(v) for v in (ETA, *shapes)]
            slopes = [
                mp.diff(
                    lambda x, i=i, t=t, at=at: exact(t, *at[:i], x, *at[i + 1 :]), at[i], h=1e-25
                )
                for i in range(len(at))
            ]
            expected = np.array([exact(t, *at), *slopes], dtype=float)
            # A log hazard is a difference of two logs that may each be large.
            floor = {"log_sf": 0, "log_cdf": 1e-100, "log_pdf": 1e-13, "log_hazard": 1e-10}[part]
            np.testing.assert_allclose(column, expected, rtol=1e-9, atol=floor, err_msg=f"t={t}")


@pytest.mark.parametrize("q", [-0.0051, -0.0049, -1e-3, 0, 1e-9, 0.0049, 0.0051])
def test_generalised_gamma_is_smooth_through_the_lognormal(q):
    def log_sf(w, q):
        if abs(q) < 1e-6:
            return mp.log(mp.ncdf(-w) - q * (w**2 + 2) * mp.npdf(w) / 6)
        a = 1 / q**2
        front = mp.log(abs(q)) + a * mp.log(a) - mp.loggamma(a)
        steps = [w + step for step in (0, 1, 3, 6, 20)]
        return mp.log(mp.quad(lambda x: mp.exp(front + a * (q * x - mp.exp(q * x))), steps))

    w = np.array([-2, 0.3, 6])
    value, *_, by_q = evaluator("gengamma", "log_sf", 2)(np.exp(w), 0, 1, q)
    with mp.workdps(40):
        q = mp.mpf(q)
        np.testing.assert_allclose(value, [float(log_sf(x, q)) for x in w], rtol=2e-8)
        slopes = [float(mp.diff(lambda r, x=x: log_sf(x, r), q, h=1e-8)) for x in w]
    np.testing.assert_allclose(by_q, slopes, rtol=1e-4)


@pytest.mark.parametrize(("name", "shapes"), [(c[0], c[2]) for c in CASES if "gamma" not in c[0]])
def test_the_inverse_undoes_the_survival_function(name, shapes):
    family, t = lt.families.lookup(name), pt.dvector()
    parameters = [pt.constant(np.float64(v)) for v in (ETA, *shapes)]
    times = np.array([1e-3, 0.5, 3, 12])
    back = NumpyFunction([t], [family.inverse(family.log_sf(t, *parameters), *parameters)])(times)[
        0
    ]
    np.testing.assert_allclose(back, times, rtol=1e-9)


@pytest.mark.parametrize("name", ["ltw", "gamma"])
def test_compiled_code_agrees_with_numpy(name):
    inputs = [pt.dvector() for _ in range(3)]
    value = lt.families.lookup(name).log_sf(*inputs)
    compiled = pytensor.function(inputs, [value, *pt.grad(value.sum(), inputs[1:])], mode="NUMBA")
    values = [np.array(WIDE), np.zeros(10), np.full(10, 0.9)]
    np.testing.assert_allclose(compiled(*values), evaluator(name, "log_sf", 1)(*values), rtol=1e-9)


def on_times(function, times, *parameters):
    t = pt.dvector()
    expression = function(t, *(pt.constant(np.float64(v)) for v in parameters))
    return NumpyFunction([t], [expression])(np.atleast_1d(np.float64(times)))[0]


def test_a_family_needs_only_its_survival_function():
    lomax = lt.Family(
        "lomax", lambda t, eta, k: -k * pt.log1p(t / pt.exp(eta)), shapes=[lt.Shape("k")]
    )
    t = np.array([0.5, 7])
    np.testing.assert_allclose(np.exp(on_times(lomax.log_hazard, t, np.log(2), 3)), 3 / (2 + t))


def test_the_spline_hazard_integrates_to_its_survival_and_is_constant_after_the_last_knot():
    family, weights = spline(np.array([1.0, 2.5, 6.0])), [0.3, 2.0, 0.1, 1.5]

    def hazard(t):
        return np.exp(on_times(family.log_hazard, t, 0.2, *weights))

    for end in (0.4, 2.5, 9):
        grid = np.linspace(0, end, 4001)
        area = integrate.simpson(hazard(grid), x=grid)
        assert on_times(family.log_sf, end, 0.2, *weights)[0] == pytest.approx(-area, rel=1e-8)
    np.testing.assert_allclose(hazard([6, 7, 1e9]), 1.5 * np.exp(0.2))
    np.testing.assert_allclose(
        on_times(family.log_sf, [0.1, 3, 50], 0, 1, 1, 1, 1), [-0.1, -3, -50]
    )


def test_a_cure_mixture_levels_off_at_its_fraction():
    family, t = with_cure(lt.families.lookup("exponential")), np.array([1e-9, 0.5, 3, 900])
    survival, logit = 0.25 + 0.75 * np.exp(-t), np.log(1 / 3)
    np.testing.assert_allclose(np.exp(on_times(family.log_sf, t, 0, logit)), survival)
    np.testing.assert_allclose(on_times(family.log_pdf, t, 0, logit), np.log(0.75) - t)
    np.testing.assert_allclose(
        on_times(family.log_hazard, t, 0, logit), np.log(0.75 / survival) - t
    )
