import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import integrate, stats
from scipy.special import gammaln, logsumexp

import hierarchical as hi
import ltsurv as lt
from ltsurv.workflow.scoring import criteria
from ltsurv.workflow.scoring.holdout import Holdout

VETERAN = lt.datasets.veteran()
FLAT = {"beta[Intercept]": lt.Prior("Flat")}


def fit_of(data, formula="1", draws=1000, **options):
    model = lt.regression(data, formula, time="time", event="status", **options)
    return lt.fit(model, draws=draws, random_seed=1)


@pytest.fixture(scope="module")
def conjugate():
    """Exponential times with one outlier. A flat prior on the log scale gives a gamma posterior."""
    time = np.r_[np.random.default_rng(1).exponential(size=30), 60]
    data = pd.DataFrame({"time": time, "status": np.arange(31) % 5 != 4})
    return data, fit_of(data, family="exponential", priors=FLAT)


def exact_score(train, test):
    a, b, events = train.status.sum(), train.time.sum(), test.status.sum()
    return (
        a * np.log(b)
        - (a + events) * np.log(b + test.time.sum())
        + gammaln(a + events)
        - gammaln(a)
    )


def test_loo_matches_the_exact_answer_and_flags_what_it_cannot_repair(conjugate):
    data, fit = conjugate
    exact = np.array([exact_score(data.drop(i), data.loc[[i]]) for i in data.index])
    with pytest.warns(lt.ReliabilityWarning, match=r"1 rows \(30\)"):
        raw = lt.elpd(fit, max_refits=0)
    repaired = lt.elpd(fit)
    np.testing.assert_allclose(repaired.elpd_i[:30], exact[:30], atol=0.02)
    assert abs(repaired.elpd_i[30] - exact[30]) < abs(raw.elpd_i[30] - exact[30])
    assert repaired.pareto_k.max() < 0.7


def test_kfold_matches_the_exact_answer(conjugate):
    data = conjugate[0][:30]
    fit, folds = fit_of(data, draws=10_000, family="exponential", priors=FLAT), np.arange(30) % 3
    exact = [exact_score(data[folds != folds[i]], data.loc[[i]]) for i in data.index]
    np.testing.assert_allclose(lt.elpd(fit, "kfold", folds=folds).elpd_i, exact, atol=0.04)


@pytest.mark.parametrize("criterion", ["loo", "kfold"])
def test_groups_are_scored_jointly(conjugate, criterion):
    data = conjugate[0][:30].assign(ward=np.arange(30) // 5)
    exact = [exact_score(data[data.ward != w], data[data.ward == w]) for w in range(6)]
    scores = lt.elpd(fit_of(data, family="exponential", priors=FLAT), criterion, group="ward")
    np.testing.assert_allclose(scores.elpd_i, exact, atol=0.06)


def test_a_frailty_is_integrated_out_of_a_held_out_group():
    data = lt.datasets.kidney()
    fit = fit_of(data[data.id <= 10], family="exponential", frailty="id").thinned(40)
    within = lt.elpd(fit, "waic", group="id")
    beta, sd = (fit.posterior[name].values.ravel() for name in ("beta", "frailty_sd"))
    u = np.linspace(-10, 10, 4001)[:, None]
    for position, (_, rows) in enumerate(data[data.id <= 10].groupby("id")):
        eta = beta + sd * u
        log_p = -rows.status.sum() * eta - rows.time.sum() * np.exp(-eta) + stats.norm.logpdf(u)
        marginal = np.log(integrate.trapezoid(np.exp(log_p), u, axis=0))
        expected = logsumexp(marginal, b=1 / 40) - marginal.var(ddof=1)
        assert within.elpd_i[position] == pytest.approx(expected, abs=1e-3)
    with pytest.raises(ValueError, match="partial pooling"):
        lt.elpd(fit, "aic")


def test_rows_that_sway_their_own_group_are_repaired_without_refits():
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"g": np.arange(160) // 4, "t": np.arange(160) % 4})
    data["y"] = (
        rng.normal(0, 9, 40)[data.g] + rng.normal(0, 5, 40)[data.g] * data.t + rng.normal(size=160)
    )
    fit = lt.fit(hi.longitudinal(data, y="y", time="t", group="g", correlated=False), random_seed=1)
    with pytest.warns(UserWarning, match="Pareto"):
        flagged = az.loo(fit.idata, pointwise=True).pareto_k.values > 0.8
    scores = lt.elpd(fit, max_refits=0)
    # The Gaussian density of a row given the rest of its group, at each draw.
    p = {name: values[::10, None] for name, values in fit.draws.items()}
    for row in np.flatnonzero(flagged)[:5]:
        t, y, own = np.arange(4), data.y[data.g == row // 4].values, row % 4
        covariance = (
            p["intercept_sd"] ** 2
            + p["slope_sd"] ** 2 * np.outer(t, t).ravel()
            + p["sigma"] ** 2 * np.eye(4).ravel()
        )
        precision = np.linalg.inv(covariance.reshape(-1, 4, 4))[:, own]
        pull = (precision * (y - p["intercept_mean"] - p["slope_mean"] * t)).sum(axis=1)
        log_p = stats.norm.logpdf(pull / precision[:, own], scale=precision[:, own] ** -0.5)
        assert scores.elpd_i[row] == pytest.approx(-logsumexp(-log_p, b=1 / len(log_p)), abs=0.1)
    assert flagged.any()
    assert not scores.warning


def test_aic_bic_and_dic_follow_their_formulas(conjugate):
    data, fit = conjugate
    events = data.status.sum()
    best = events * (np.log(events / data.time.sum()) - 1)
    assert lt.elpd(fit, "aic").elpd == pytest.approx(best - 1, abs=1e-3)
    assert lt.elpd(fit, "bic").elpd == pytest.approx(best - np.log(31) / 2, abs=1e-3)
    assert lt.elpd(fit, "dic").elpd == pytest.approx(best - 1, abs=0.25)


def test_folds_share_out_the_events_and_survive_a_lost_level():
    fit = fit_of(VETERAN.assign(rare=VETERAN.index == 3), "rare")
    folds = criteria.assign_folds(fit, Holdout.rows(fit, held_out=True), 3, 0)
    assert np.bincount(folds[VETERAN.status == 0]).tolist() == [3, 3, 3]
    with_level, without = (lt.elpd(f, "kfold", folds=3).elpd for f in (fit, fit_of(VETERAN)))
    assert with_level == pytest.approx(without, abs=2)


def test_stacking_weights_survive_very_low_scores():
    data = pd.concat([VETERAN.assign(copy=i) for i in range(12)])
    data["time"] *= 100
    table = lt.compare({"good": fit_of(data, "karno"), "poor": fit_of(data)}, group="copy")
    assert table["elpd"].max() / 12 < -1000
    assert table.loc["good", "weight"] == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize(
    "other",
    [VETERAN[1:], VETERAN[::-1], VETERAN.assign(time=VETERAN.time / 7), VETERAN.assign(status=1)],
)
def test_fits_of_different_data_are_refused(other):
    a, b = fit_of(VETERAN), fit_of(other)
    with pytest.raises(ValueError, match="different data"):
        lt.compare({"a": a, "b": b})
    with pytest.raises(ValueError, match="different data"):
        lt.bayes_factor(a, b)


@pytest.mark.parametrize("method", ["bridge", "prior"])
def test_the_evidence_of_a_binomial_is_exact(method):
    with pm.Model() as model:
        pm.Binomial("y", 10, pm.Beta("p", 1, 1), observed=3)
    evidence = lt.log_evidence(lt.fit(model, random_seed=1), method)
    assert evidence.error < 0.02
    assert evidence.value == pytest.approx(np.log(1 / 11), abs=4 * evidence.error)


def test_a_model_without_data_has_evidence_one_and_an_improper_prior_has_none(conjugate):
    with pm.Model() as model:
        pm.Normal("x", 0, pm.LogNormal("s", 0, 0.2), shape=2)
    assert lt.log_evidence(lt.fit(model, random_seed=1)).value == pytest.approx(0, abs=0.03)
    with pytest.raises(ValueError, match="improper"):
        lt.log_evidence(conjugate[1])
    with pm.Model() as flat:
        pm.Normal("y", pm.Flat("mean"), observed=1.0)
    with pytest.raises(ValueError, match="improper"):
        lt.log_evidence(lt.fit(flat, random_seed=1))


def test_the_evidence_of_a_regression_matches_quadrature(conjugate):
    data = conjugate[0]
    fit = fit_of(
        data, family="exponential", priors={"beta[Intercept]": lt.Prior("Normal", sigma=2)}
    )
    eta = np.linspace(-2, 5, 2001)
    log_p = -data.status.sum() * eta - data.time.sum() * np.exp(-eta) + stats.norm(0, 2).logpdf(eta)
    assert lt.log_evidence(fit).value == pytest.approx(
        logsumexp(log_p, b=eta[1] - eta[0]), abs=0.02
    )


@pytest.fixture(scope="module")
def serial():
    fit = fit_of(VETERAN, "karno + celltype")
    return fit, lt.elpd(fit, "kfold", folds=4).elpd_i.values


def test_threads_give_the_serial_results(serial):
    models = {name: lt.paper.model(name) for name in ("lte", "ltw")}
    with ThreadPoolExecutor(2) as pool:
        np.testing.assert_array_equal(
            lt.elpd(serial[0], "kfold", folds=4, executor=pool).elpd_i, serial[1]
        )
        threaded = lt.fit_all(models, executor=pool, random_seed=1)
    assert threaded["ltw"].posterior.equals(lt.fit_all(models, random_seed=1)["ltw"].posterior)


def test_a_broken_process_pool_loses_no_fold(serial):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(os._exit, 1)
        with pytest.warns(lt.ReliabilityWarning, match="lost work"):
            scores = lt.elpd(serial[0], "kfold", folds=4, executor=pool)
    np.testing.assert_array_equal(scores.elpd_i, serial[1])


def test_a_dask_cluster_gives_the_serial_results_though_a_worker_is_killed(serial):
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        victim = next(iter(client.run(os.getpid).values()))
        submit, sent = client.submit, []

        def submit_and_kill(*arguments):
            sent.append(submit(*arguments))
            if len(sent) == 3:
                os.kill(victim, 9)
            return sent[-1]

        client.submit = submit_and_kill
        scores = lt.elpd(serial[0], "kfold", folds=4, executor=client)
        assert [future.status for future in sent] == ["finished"] * 4
    np.testing.assert_array_equal(scores.elpd_i, serial[1])
