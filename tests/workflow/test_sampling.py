import _thread
import gc
import signal
import sys
import threading

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import stats

import ltsurv as lt
from ltsurv.workflow import parallel
from ltsurv.workflow.evaluation.batched import Batched
from ltsurv.workflow.modelling.flat import FlatPosterior
from ltsurv.workflow.modelling.graph import ModelGraph
from ltsurv.workflow.numerics import diagnostics, psis


@pytest.mark.parametrize("method", ["independence", "nuts"])
def test_a_seed_gives_the_same_draws_on_any_number_of_cores(method):
    a, b, c = (
        lt.fit(lt.paper.model("ltw"), method=method, cores=cores, random_seed=seed).posterior
        for cores, seed in ((1, 5), (2, 5), (2, 6))
    )
    assert a.sizes["chain"] == 4
    assert a.equals(b)
    assert not a.equals(c)


def binomial(successes, trials):
    with pm.Model() as model:
        p = pm.Beta("p", 1, 1)
        pm.Deterministic("odds", p / (1 - p))
        pm.Binomial("y", trials, p, observed=successes)
    return model


@pytest.mark.parametrize("method", ["auto", "nuts"])
def test_a_hand_written_model_gets_its_conjugate_posterior(method):
    fit = lt.fit(binomial(3, 10), method=method, random_seed=1)
    p = fit.posterior["p"].values.ravel()
    assert stats.kstest(p[::5], stats.beta(4, 8).cdf).pvalue > 0.005
    np.testing.assert_allclose(fit.posterior["odds"].values.ravel(), p / (1 - p))


def test_models_that_differ_only_in_a_constant_do_not_share_results():
    means = [lt.fit(binomial(k, 10), random_seed=1).posterior["p"].mean() for k in (1, 9)]
    np.testing.assert_allclose(means, [2 / 12, 10 / 12], atol=0.01)


def test_matrix_and_simplex_parameters_are_sampled():
    with pm.Model() as model:
        pm.Dirichlet("w", [2.0, 3.0, 5.0])
        pm.Normal("m", np.arange(4.0).reshape(2, 2), 0.1)
        pm.MvNormal("v", np.ones(2), cov=np.array([[1, 0.9], [0.9, 1]]))
    means = lt.fit(model, random_seed=1).summary()["mean"]
    np.testing.assert_allclose(means, [0.2, 0.3, 0.5, 0, 1, 2, 3, 1, 1], atol=0.07)


def test_a_model_that_cannot_be_sampled_says_why():
    with pm.Model() as discrete:
        pm.Poisson("n", 3)
    with pytest.raises(lt.SamplingError, match=r"pm\.sample"):
        lt.fit(discrete)
    with pytest.raises(lt.SamplingError, match="not finite at the starting point"):
        lt.fit(binomial(11, 10))


def test_a_potential_added_after_the_factory_is_respected():
    model = lt.paper.model("ltw")
    with model:
        pm.Potential("belief", pm.logp(pm.Normal.dist(1.2, 0.001), model["k"]))
    fit = lt.fit(model, random_seed=1)
    assert fit.posterior["k"].mean() == pytest.approx(1.2, abs=0.002)
    with pytest.raises(ValueError, match="changed after its factory"):
        lt.elpd(fit, "kfold")


def test_a_fit_is_immutable_and_keeps_its_data():
    model = lt.paper.model("lte")
    fit = lt.fit(model, random_seed=1)
    with pytest.raises(AttributeError):
        fit.method = "nuts"
    pm.set_data({"events_row_lower": np.ones(128)}, model=model)
    assert lt.elpd(fit, "waic").elpd == pytest.approx(-734.2, abs=0.4)
    with pytest.raises(ValueError, match="cannot be scored"):
        lt.elpd(lt.fit(model, random_seed=1))


def test_the_display_has_the_facts_and_keeps_labels_as_text():
    data = lt.datasets.veteran().replace({"large": "z<b>$5/$6"})
    fit = lt.fit(lt.regression(data, "celltype", time="time", event="status"), random_seed=1)
    for fact in (
        "137 rows",
        "128 events",
        "9 right-censored",
        "k ~ LogStudentT",
        "R-hat",
        "time ratio",
    ):
        assert fact in repr(fit)
    assert "&lt;b&gt;$5/$6" in fit._repr_html_()
    assert "<b>$5" not in fit._repr_html_()
    theirs = az.summary(fit.idata, ci_prob=0.95, ci_kind="eti", round_to="none")
    ours = fit.summary().drop(columns="ess_tail")  # ArviZ cuts its tails at other quantiles.
    np.testing.assert_allclose(ours, theirs[list(ours)], rtol=0.01)


@pytest.mark.parametrize("method", ["independence", "nuts"])
def test_ctrl_c_stops_a_fit_and_leaves_the_process_usable(method):
    data = lt.datasets.veteran().sample(20_000, replace=True, random_state=1)
    data["time"] += np.linspace(0, 1, len(data))
    model = lt.regression(data, "karno", time="time", event="status")
    small = lt.regression(data[:200], "karno", time="time", event="status")
    before = lt.fit(small, method=method, random_seed=1)
    gc.collect()  # Python drops an interrupt that arrives in another test's finaliser.
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    threading.Timer(1, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        lt.fit(model, method=method, draws=500_000, progressbar=False)
    assert lt.fit(small, method=method, random_seed=1).posterior.equals(before.posterior)


def test_diagnostics_equal_arviz():
    rng = np.random.default_rng(1)
    draws = rng.standard_normal((4, 501, 4))
    for step in range(1, 501):
        draws[:, step] += np.array([0, 0.9, -0.5, 0.3]) * draws[:, step - 1]
    draws[:, :, 3] = np.round(draws[:, :, 3] + np.arange(4)[:, None] / 4, 1)
    idata = az.from_dict({"posterior": {"x": draws}})
    r_hat, bulk, tail = diagnostics.by_parameter(draws)
    np.testing.assert_allclose(r_hat, az.rhat(idata)["x"], rtol=1e-6)
    np.testing.assert_allclose(bulk, az.ess(idata)["x"], rtol=0.01)
    np.testing.assert_allclose(
        tail, az.ess(idata, method="tail", prob=(0.05, 0.95))["x"], rtol=0.03
    )


@pytest.mark.filterwarnings("ignore:Estimated shape")
def test_smoothed_importance_sampling_equals_arviz():
    theta = np.random.default_rng(1).standard_normal((4, 1000, 1))
    values = -((np.array([0, 1, 3, 5]) - theta) ** 2) * np.array([0.01, 0.2, 0.3, 0.5])
    idata = az.from_dict({"posterior": {"theta": theta}, "log_likelihood": {"y": values}})
    theirs = az.loo(idata, pointwise=True, reff=1.0)
    _, elpd, k = psis.within_and_held_out(values.reshape(4000, 4).T.copy())
    np.testing.assert_allclose(elpd, theirs.elpd_i, rtol=1e-8)
    np.testing.assert_allclose(k, theirs.pareto_k, rtol=1e-8)


def test_batched_evaluation_equals_pytensor_across_blocks():
    x, group, beta, effect = pt.dmatrix(), pt.lvector(), pt.dvector(), pt.dvector()
    eta = x @ beta + effect[group]
    term = pt.switch(eta > 0, pt.softplus(eta) * eta, pt.log1mexp(-pt.exp(eta))) + eta[...] ** 2
    term += pt.sigmoid(eta) / (1 + group) + pt.clip(eta, -1, beta[0] ** 2)
    rng = np.random.default_rng(1)
    data = [rng.standard_normal((5000, 3)), rng.integers(7, size=5000)]
    draws = [rng.standard_normal((60, 3)), rng.standard_normal((60, 7))]
    bound = Batched([beta, effect], [x, group], terms=[(term, [x, group])]).bind(data)
    one = pytensor.function([beta, effect, x, group], term, mode="NUMBA")
    expected = np.array([one(b, e, *data) for b, e in zip(*draws, strict=True)])
    np.testing.assert_allclose(bound.pointwise(draws, [np.arange(5000)], 5000), expected)
    np.testing.assert_allclose(bound.total(draws, [np.ones(5000)]), expected.sum(axis=1))


def test_an_op_that_loops_over_draws_is_right_on_many_threads():
    matrix = pt.dmatrix()
    roots = np.tril(np.random.default_rng(1).uniform(1, 2, (40_000, 2, 2)))
    bound = Batched([matrix], [], [pt.linalg.cholesky(matrix)]).bind([])
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with parallel.settings(4):
            (found,) = bound.outputs([roots @ roots.transpose(0, 2, 1)])
    finally:
        sys.setswitchinterval(interval)
    np.testing.assert_allclose(found, roots)


@pytest.mark.parametrize("origin", [0, 2000, 2e4, 1e5])
def test_single_precision_moves_no_estimate_at_any_origin(origin):
    rng = np.random.default_rng(2)
    x = rng.standard_normal(30_000)
    data = {"x": origin + x, "time": np.exp(3 + x / 2) * rng.weibull(1.3, len(x))}
    target = FlatPosterior(ModelGraph(lt.regression(pd.DataFrame(data), "x", time="time")))
    centre, root = target.mode
    z = rng.standard_normal((1000, target.size))
    points = centre + z @ root.T
    error = target.at_proposals(points) - target(points)
    # To first order, these are the shifts of the means, in SDs, and of the variances. The Monte
    # Carlo errors of 4,000 independent draws are 0.016 and 0.022.
    shifts = (error - error.mean()) @ np.column_stack([z, z**2 - 1]) / len(z)
    np.testing.assert_allclose(shifts, 0, atol=0.003)
