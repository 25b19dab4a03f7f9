"""Both ways of computing NUTS's gradient, against PyMC's own density."""

import ctypes
import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from numba.core import event

import hierarchical as hi
import ltsurv as lt
from ltsurv.workflow.evaluation import graphs
from ltsurv.workflow.evaluation.plain import Plain
from ltsurv.workflow.modelling.flat import FlatPosterior
from ltsurv.workflow.modelling.graph import ModelGraph
from ltsurv.workflow.samplers.nuts import compiled, recording, routes, sampler, tape
from ltsurv.workflow.samplers.nuts.callback import Callback
from ltsurv.workflow.samplers.nuts.gradient import Problem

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
    target, rng = FlatPosterior(ModelGraph(model)), np.random.default_rng(2)
    root = np.tril(rng.uniform(0.05, 0.1, (target.shared_size, target.shared_size)))
    z = rng.standard_normal(target.size) / 3
    failed, density, gradient = call(make(Problem.of(target, target.start, root)), z)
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


@pytest.mark.parametrize("name", MODELS)
def test_a_tape_passes_its_own_proof(name):
    target = FlatPosterior(ModelGraph(MODELS[name]()))
    assert routes.callback_for(target, target.start, np.empty((0, 0))).function is tape.play


def test_a_tape_keeps_numpys_loops_alive(monkeypatch):
    loop_of, owners = tape.loop_of, []

    def watched(ufunc):
        owners.append((loop := loop_of(ufunc)).owner)
        return loop

    monkeypatch.setattr(tape, "loop_of", watched)
    target = FlatPosterior(ModelGraph(MODELS["weibull"]()))
    callback = recording.record(Problem.of(target, target.start, np.empty((0, 0))))
    kept = [owner for array in callback.arrays if array.dtype == object for owner in array]
    assert owners
    assert set(map(id, kept)) == set(map(id, owners))


def test_a_taped_ode_solve_gives_the_closed_forms_density_and_gradient():
    found = []
    for solver in ("exact", "cvodes"):
        # Under partial pooling each model finds its own coordinates, and the points would differ.
        options = {"y": "count", "time": "time", "group": "replicate", "solver": solver}
        options["pooling"] = "none"
        target = FlatPosterior(ModelGraph(hi.growth(hi.datasets.bacteria(), **options)))
        callback = recording.record(Problem.of(target, target.start, np.empty((0, 0))))
        found.append(np.hstack(call(callback, np.full(target.size, 0.1))))
    np.testing.assert_allclose(*found, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("name", MODELS)
def test_the_compiled_routes_graph_gives_pymcs_density_and_its_slope(name, monkeypatch):
    """Everything up to Numba: the layout, the data's own part, and the SIMD substitutes."""
    seen = {}
    monkeypatch.setattr(graphs, "_cache", type(graphs._cache)())
    monkeypatch.setattr(
        compiled, "_compile", lambda inputs, outputs: seen.update(inputs=inputs, outputs=outputs)
    )

    def in_python(problem):
        centre, root, *data = compiled.compile_callback(problem).arrays
        evaluate = Plain(seen["inputs"], seen["outputs"])

        def at(z):
            point = centre + np.r_[root @ z[: len(root)], z[len(root) :]]
            density, slope = evaluate(point, *data)
            return np.r_[density, root.T @ slope[: len(root)], slope[len(root) :]]

        at(np.zeros(len(problem.centre)))  # A callback would swallow an error.
        return Callback.in_python(at)

    check(MODELS[name](), in_python)


# Numba takes 5 to 30 seconds a model. Set LTSURV_COMPILE_ALL=1 to compile them all.
@pytest.mark.parametrize(
    "name", MODELS if os.environ.get("LTSURV_COMPILE_ALL") else ["ltw", "guarded", "by hand"]
)
def test_compiled_code_gives_pymcs_density_and_its_slope(name):
    check(MODELS[name](), compiled.compile_callback)


def test_a_density_that_is_not_finite_is_a_divergence():
    target = FlatPosterior(ModelGraph(MODELS["weibull"]()))
    callback = recording.record(Problem.of(target, target.start, np.empty((0, 0))))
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
    target = FlatPosterior(ModelGraph(MODELS["ltw"]()))
    assert recording.record(Problem.of(target, *target.mode)) is None
    found = lt.fit(MODELS["ltw"](), method="nuts", random_seed=2).summary()
    np.testing.assert_allclose((found["mean"] - taped["mean"]) / taped["sd"], 0, atol=0.1)


def test_two_processes_can_fill_one_compile_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTENSOR_FLAGS", f"base_compiledir={tmp_path}")
    code = (
        "import ltsurv as lt, pymc as pm\n"
        "from ltsurv.workflow.samplers.nuts import compiled, tape\n"
        "tape.MOST_WORK = 0\n"
        "compile, made = compiled._compile, []\n"
        "compiled._compile = lambda *graph: made.append(compile(*graph)) or made[-1]\n"
        "with pm.Model() as m: pm.Normal('x', 3, 0.01)\n"
        "mean = lt.fit(m, method='nuts', random_seed=1).draws['x'].mean()\n"
        "print(mean, len(made), made[0].cache_hits)"
    )

    def run(count):
        command = [sys.executable, "-c", code]
        runs = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(count)]
        return [list(map(float, each.communicate()[0].split())) for each in runs]

    first, second = run(2)
    assert first[:2] == second[:2] == [pytest.approx(3, abs=0.002), 1]
    assert min(first[2], second[2]) == 0
    assert run(1) == [[first[0], 1, 1]]


def test_the_statistics_say_when_a_tree_reached_its_greatest_depth():
    stats = lt.fit(MODELS["weibull"](), method="nuts", random_seed=1).idata["sample_stats"]
    assert stats["reached_max_treedepth"].dtype == bool
    assert stats["tree_depth"].max() < 10
    assert not stats["reached_max_treedepth"].any()


def test_only_a_failure_to_start_is_blamed_on_the_gradient():
    with pm.Model() as model:
        x = pm.Normal("x")
        pm.Potential("kink", pt.sqrt(pm.Data("zero", 0.0) * pt.sin(x)))
    with pytest.raises(lt.SamplingError, match="gradient is not finite"):
        lt.fit(model, method="nuts", random_seed=1)

    def wait(timeout):
        raise RuntimeError("Could not start a thread")

    with pytest.raises(RuntimeError, match=r"^Could not start a thread$"):
        sampler._wait(SimpleNamespace(wait=wait), None)
