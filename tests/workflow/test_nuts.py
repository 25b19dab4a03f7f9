"""Both ways of computing NUTS's gradient, against PyMC's own density."""

import ctypes

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from numba.core import event

import hierarchical as hi
import ltsurv as lt
from ltsurv.workflow.density import Density
from ltsurv.workflow.nuts import compiled, recording, tape
from ltsurv.workflow.target import Target

KIDNEY = lt.datasets.kidney()


def survival(family, **options):
    return lambda: lt.regression(
        KIDNEY, "age + sex", time="time", event="status", family=family, **options
    )


def intervals():
    turbine = lt.datasets.turbine()
    return lt.regression(turbine, time=("lower", "upper"), weights="parts", family="lognormal")


def by_hand():
    rng = np.random.default_rng(1)
    with pm.Model() as model:
        m = pm.Normal("m", 0, 1, shape=(3, 2))
        share = pm.Beta("share", 2, 3)
        scale = pm.Gamma("scale", 3, 2, shape=2)
        mixed = rng.standard_normal((4, 3)) @ m * scale + (m.T @ m).sum(axis=0)
        mixed = pt.inc_subtensor(mixed[[0, 0, 2]], share)
        mixed = pt.set_subtensor(mixed[1, :1], pt.clip(m[2, 1], -0.05, 0.05))
        mean = pt.concatenate([mixed.ravel(), pt.maximum(scale[::-1], 1) ** share])
        pm.StudentT("y", 3 + scale.max(), mean, observed=rng.standard_normal(10))
        pm.Bernoulli("b", logit_p=m[:, 0], observed=[0, 1, 1])
    return model


def guarded():
    """The gradient divides by zero in rows that a switch leaves out."""
    with pm.Model() as model:
        dose = np.array([0, 1, 2.0])
        pm.Poisson("y", pt.exp(pm.Normal("a")) * dose, observed=[0, 3, 5])
        pm.Binomial("z", 9, 1 - pt.exp(-pm.HalfNormal("h") * dose), observed=[0, 3, 5])
    return model


MODELS = {
    **{family: survival(family) for family in (*lt.FAMILIES, "spline")},
    "frailty and cure": survival("weibull", frailty="id", cure="sex", shape_formula="sex"),
    "intervals": intervals,
    "trials": lambda: hi.meta_analysis(hi.datasets.beta_blockers()),
    "counts": lambda: hi.book.cancer("negative_binomial"),
    "growth": lambda: hi.growth(hi.datasets.bacteria(), y="count", time="time", group="replicate"),
    "by hand": by_hand,
    "guarded": guarded,
}


def call(callback, z):
    gradient, result = np.empty(len(z)), np.empty(1)
    arrays = (a.ctypes.data_as(ctypes.POINTER(ctypes.c_double)) for a in (z, gradient, result))
    failed = callback.function.ctypes(len(z), *arrays, callback.table.ctypes.data)
    return failed, result[0], gradient


def check(model, make):
    target, rng = Target(Density(model)), np.random.default_rng(2)
    root = np.tril(rng.uniform(0.05, 0.1, (target.leading, target.leading)))
    z = rng.standard_normal(target.size) / 3
    failed, density, gradient = call(make(target, target.start, root), z)
    logp = model.compile_logp(mode="FAST_COMPILE")

    def expected(z):
        point = target.start + np.r_[root @ z[: len(root)], z[len(root) :]]
        parts = zip(model.value_vars, target.slices, target.shapes, strict=True)
        return logp({value.name: point[where].reshape(shape) for value, where, shape in parts})

    assert not failed
    assert density == pytest.approx(expected(z), rel=1e-10)
    for step in 1e-5 * rng.standard_normal((3, len(z))):
        change = (expected(z + step) - expected(z - step)) / 2
        assert gradient @ step == pytest.approx(change, rel=1e-5, abs=1e-10)


@pytest.mark.parametrize("name", MODELS)
def test_a_tape_gives_pymcs_density_and_its_slope(name):
    check(MODELS[name](), recording.record)


def test_a_taped_ode_solve_gives_the_closed_forms_density_and_gradient():
    found = []
    for solver in ("exact", "cvodes"):
        options = {"y": "count", "time": "time", "group": "replicate", "solver": solver}
        target = Target(Density(hi.growth(hi.datasets.bacteria(), **options)))
        callback = recording.record(target, target.start, np.empty((0, 0)))
        found.append(np.hstack(call(callback, np.full(target.size, 0.1))))
    np.testing.assert_allclose(*found, rtol=2e-3, atol=5e-3)


@pytest.mark.parametrize("name", ["ltw", "guarded"])
def test_compiled_code_gives_pymcs_density_and_its_slope(name):
    check(MODELS[name](), compiled.compile_callback)


def test_a_density_that_is_not_finite_is_a_divergence():
    target = Target(Density(MODELS["weibull"]()))
    callback = recording.record(target, target.start, np.empty((0, 0)))
    assert call(callback, np.full(target.size, 800.0))[0] > 0


def test_a_model_with_an_empty_term_is_sampled():
    with pm.Model() as model:
        rate = pm.Gamma("rate", 4, 2)
        pm.Potential("censored", pm.logccdf(pm.Exponential.dist(rate), np.empty(0)).sum())
    assert lt.fit(model, method="nuts", random_seed=1).draws["rate"].mean() == pytest.approx(
        2, 0.05
    )


def test_a_new_small_model_compiles_nothing():
    lt.fit(MODELS["trials"](), method="nuts", random_seed=1)
    with event.install_recorder("numba:compiler_lock") as recorder:
        lt.fit(survival("loglogistic", frailty="id")(), method="nuts", random_seed=1)
    assert not recorder.buffer


def test_a_model_too_large_for_a_tape_is_compiled_and_agrees(monkeypatch):
    taped = lt.fit(MODELS["ltw"](), method="nuts", random_seed=1).summary()
    monkeypatch.setattr(tape, "MOST_WORK", 100)
    target = Target(Density(MODELS["ltw"]()))
    assert recording.record(target, *target.mode) is None
    found = lt.fit(MODELS["ltw"](), method="nuts", random_seed=2).summary()
    np.testing.assert_allclose((found["mean"] - taped["mean"]) / taped["sd"], 0, atol=0.1)
