"""Scores against closed forms and ArviZ, for large, extended and hand-written models."""

import pickle
from functools import cache

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import optimize, stats
from scipy.special import logsumexp

import hierarchical as hi
import ltsurv as lt
from ltsurv.workflow.modelling import likelihood
from ltsurv.workflow.numerics import psis
from ltsurv.workflow.scoring import holdout

VETERAN = lt.datasets.veteran()


def regression(data=VETERAN, formula="1", **options):
    return lt.regression(data, formula, time="time", event="status", **options)


def test_large_data_are_scored_on_every_draw():
    rng = np.random.default_rng(1)
    x, time = rng.normal(size=2500), rng.lognormal(size=2500)
    data = pd.DataFrame({"x": x, "time": time, "status": 1})
    fit = lt.fit(regression(data, "x", family="lognormal"), random_seed=1)
    beta, sigma = fit.draws["beta"], fit.draws["sigma"][:, None]
    terms = stats.norm.logpdf(np.log(time), beta[:, :1] + beta[:, 1:] * x, sigma) - np.log(time)
    waic = logsumexp(terms, axis=0, b=1 / fit.size) - terms.var(axis=0, ddof=1)
    np.testing.assert_allclose(lt.elpd(fit, "waic").elpd_i, waic, rtol=1e-10)
    assert lt.elpd(fit, "dic").p == pytest.approx(2 * terms.sum(axis=1).var(ddof=1))
    some = {"y": terms[:, ::50].reshape(4, 1000, -1)}
    theirs = az.loo(az.from_dict({"log_likelihood": some}), pointwise=True, reff=1)
    ours = lt.elpd(fit)
    np.testing.assert_allclose(ours.elpd_i[::50], theirs.elpd_i, rtol=1e-10)
    np.testing.assert_allclose(ours.pareto_k[::50], theirs.pareto_k, atol=1e-8)
    assert ours.elpd + ours.p == pytest.approx(logsumexp(terms, axis=0, b=1 / fit.size).sum())


def test_a_likelihood_that_spans_more_than_a_float_keeps_its_mean():
    values = np.random.default_rng(1).normal(size=(2, 1000)) * [[1], [400]]
    within = psis.within_and_held_out(values)[0]
    np.testing.assert_allclose(within, logsumexp(values, axis=1, b=1e-3))


@pytest.mark.filterwarnings("ignore:Estimated shape")
def test_the_threshold_of_pareto_k_is_that_of_arviz():
    fit = lt.fit(lt.paper.model("ltw"), random_seed=1).thinned(100)
    with pytest.warns(lt.ReliabilityWarning, match="above 0.5 for"):
        score = lt.elpd(fit, max_refits=0)
    assert score.good_k == pytest.approx(az.loo(fit.idata).good_k) == pytest.approx(0.5)


def test_a_printed_score_gives_its_deviance_and_explains_its_warning():
    fit = lt.fit(lt.paper.model("ltw"), random_seed=1)
    waic = lt.elpd(fit, "waic")
    text = " ".join(str(pickle.loads(pickle.dumps(waic))).split())
    assert f"lower is better): {-2 * waic.elpd:.2f}" in text
    assert "variance is above 0.4 for" in text
    assert "There has been a warning" not in text
    loo = lt.elpd(fit)
    assert "Pareto k diagnostic" in repr(loo)
    assert az.compare({"a": loo, "b": pickle.loads(pickle.dumps(loo))}).shape[0] == 2


def exponential():
    return regression(
        family="exponential", priors={"beta[Intercept]": lt.Prior("Normal", mu=5, sigma=0.5)}
    )


def log_likelihood(eta, added=True):
    own = -VETERAN.status.sum() * eta - VETERAN.time.sum() * np.exp(-eta)
    return own + added * (stats.norm.logpdf(4.5, eta, 0.2) + stats.norm.logpdf(4.6, eta, 0.2))


@pytest.fixture(scope="module")
def extended():
    with exponential() as model:
        pm.Normal("registry", model["beta"][0], 0.2, observed=[4.5, 4.6])
        pm.Normal("unrelated")
    return lt.fit(model, random_seed=1)


@pytest.mark.parametrize("method", ["bridge", "prior"])
def test_added_observations_count_in_the_evidence(extended, method):
    eta = np.linspace(3, 7, 2001)
    expected = logsumexp(log_likelihood(eta) + stats.norm.logpdf(eta, 5, 0.5), b=eta[1] - eta[0])
    assert lt.log_evidence(extended, method).value == pytest.approx(expected, abs=0.08)


def test_added_observations_count_in_every_score(extended):
    best = -optimize.minimize_scalar(lambda eta: -log_likelihood(eta), (4, 5)).fun
    assert lt.elpd(extended, "aic").elpd == pytest.approx(best - 1, abs=1e-3)
    assert lt.elpd(extended, "bic").elpd == pytest.approx(best - np.log(139) / 2, abs=1e-3)
    assert lt.elpd(extended, "dic").elpd == pytest.approx(best - 1, abs=0.25)
    eta = np.linspace(3, 7, 2001)
    joint = log_likelihood(eta) + stats.norm.logpdf(eta, 5, 0.5)
    last = logsumexp(joint) - logsumexp(joint - stats.norm.logpdf(4.6, eta, 0.2))
    assert float(lt.elpd(extended).elpd_i[-1]) == pytest.approx(last, abs=0.04)
    groups = extended.likelihood.datasets(extended.posterior)
    assert list(groups["log_likelihood"]) == ["y", "registry"]
    assert groups["observed_data"]["registry"].values.tolist() == [4.5, 4.6]


def test_added_observations_make_other_data(extended):
    plain = lt.fit(exponential(), random_seed=1)
    with pytest.raises(ValueError, match="different data: they have 137 and 139"):
        lt.bayes_factor(plain, extended)
    with pytest.raises(ValueError, match="different data"):
        lt.compare({"plain": plain, "extended": extended})
    with pytest.raises(ValueError, match="Leave group= out"):
        lt.elpd(extended, group="celltype")
    with pytest.raises(ValueError, match="changed after its factory"):
        lt.elpd(extended, "kfold")


def test_an_added_potential_is_neither_prior_nor_likelihood():
    with exponential() as model:
        pm.Potential("tilt", -model["beta"][0])
    fit, plain = lt.fit(model, random_seed=1), lt.fit(exponential(), random_seed=1)
    for score in (
        lambda: lt.elpd(fit),
        lambda: lt.elpd(fit, "aic"),
        lambda: lt.bayes_factor(fit, plain),
    ):
        with pytest.raises(ValueError, match=r"Potential \(tilt\) may be part of the prior or"):
            score()
    with pytest.raises(ValueError, match="Potential"):
        lt.log_evidence(fit, "prior")
    with pytest.warns(lt.ReliabilityWarning, match="as part of the likelihood"):
        lt.log_evidence(fit)


@pytest.mark.filterwarnings("ignore::ltsurv.PriorWarning", "ignore::ltsurv.ConvergenceWarning")
def test_a_model_without_a_maximum_is_named_and_the_others_are_ranked():
    data = pd.DataFrame({"time": np.full(20, 3.0), "status": 1})
    priors = {"sigma": lt.Prior("Gamma", alpha=50, beta=50)}
    fits = {
        "spike": lt.fit(regression(data, family="lognormal", priors=priors), random_seed=1),
        "flat": lt.fit(regression(data, family="exponential"), random_seed=1),
    }
    with pytest.warns(lt.ReliabilityWarning, match='"spike": AIC needs the likelihood\'s maximum'):
        table = lt.compare(fits, "aic")
    assert table.index.tolist() == ["flat", "spike"]
    assert table["elpd"].tolist() == pytest.approx([-20 * np.log(3) - 21, np.nan], nan_ok=True)
    with pytest.raises(ValueError, match="maximum"):
        lt.elpd(fits["spike"], "aic")


PAIRS = np.random.default_rng(1).multivariate_normal([0, 0], [[1, 0.7], [0.7, 1]], 30)


@cache
def pairs(correlation):
    with pm.Model(coords={"person": [f"p{i}" for i in range(30)], "eye": ["l", "r"]}) as model:
        mu, options = pm.Normal("mu", dims="eye"), {"observed": PAIRS, "dims": ("person", "eye")}
        if correlation is None:
            pm.Normal("sight", mu, **options)
        else:
            pm.MvNormal("sight", mu, np.array([[1, correlation], [correlation, 1]]), **options)
    return lt.fit(model, random_seed=1)


def exact_loo(correlation):
    covariance = np.array([[1, correlation], [correlation, 1]])
    spread = np.linalg.inv(np.eye(2) + 29 * np.linalg.inv(covariance))
    means = (PAIRS.sum(axis=0) - PAIRS) @ np.linalg.solve(covariance, spread)
    return stats.multivariate_normal(cov=covariance + spread).logpdf(PAIRS - means).sum()


def test_a_multivariate_outcome_is_one_observation():
    fits = {"tied": pairs(0.7), "apart": pairs(0.0)}
    table = lt.compare(fits)
    assert table["elpd"].tolist() == pytest.approx([exact_loo(0.7), exact_loo(0)], abs=0.15)
    singly = pairs(None)
    with pytest.raises(ValueError, match="into 30 and 60 observations"):
        lt.compare(fits | {"singly": singly})
    assert lt.bayes_factor(fits["apart"], singly).log == pytest.approx(0, abs=0.03)


@pytest.mark.parametrize("correlation", [None, 0.7])
def test_a_written_model_keeps_its_names_and_dimensions(correlation, monkeypatch):
    fit = pairs(correlation)
    groups = fit.likelihood.datasets(fit.posterior)
    tree = xr.DataTree.from_dict({"posterior": fit.posterior})
    theirs = pm.compute_log_likelihood(
        tree, model=fit.model, progressbar=False, compile_kwargs={"mode": "FAST_COMPILE"}
    )
    xr.testing.assert_allclose(groups["log_likelihood"]["sight"], theirs["log_likelihood"]["sight"])
    assert groups["observed_data"]["sight"].sel(person="p3", eye="r") == PAIRS[3, 1]
    whole = lt.elpd(fit).elpd_i
    monkeypatch.setattr(holdout, "_SECTION", 50_000)
    monkeypatch.setattr(likelihood, "_HELD", 50_000)
    np.testing.assert_allclose(lt.elpd(fit).elpd_i, whole)


def test_arviz_finds_the_leave_one_out_pit_of_each_outcome():
    fit = lt.fit(regression(VETERAN.assign(status=1), family="exponential"), random_seed=1)
    new = lt.posterior_predictive(fit, random_seed=1)["posterior_predictive"].to_dataset()
    groups = fit.likelihood.datasets(fit.posterior, list(new))
    tree = xr.DataTree.from_dict({"posterior": fit.posterior, "posterior_predictive": new} | groups)
    time = VETERAN["time"].to_numpy()
    expected = stats.lomax(136, scale=time.sum() - time).cdf(time)
    np.testing.assert_allclose(az.loo_pit(tree)["lower"], expected, atol=0.04)


def test_a_dataset_is_summarised_variable_by_variable():
    values = np.arange(24.0).reshape(2, 4, 3)
    draws = xr.Dataset(
        {"a": (("chain", "draw"), values[..., 0]), "b": (("chain", "draw", "g"), values)}
    )
    table = hi.summarize(draws)
    assert list(table)[:3] == ["variable", "g", "mean"]
    assert table["variable"].tolist() == ["a", "b", "b", "b"]
    assert table["mean"].tolist() == [10.5, 10.5, 11.5, 12.5]
    with pytest.raises(TypeError, match="chain and draw"):
        hi.summarize(values)
