"""Predictions and checks of frailty fits, against dense integrals and on simulated data."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import ltsurv as lt

pytestmark = pytest.mark.filterwarnings(
    "ignore::ltsurv.ConvergenceWarning", "ignore::ltsurv.PriorWarning"
)


@cache
def fitted(family, formula="1", **options):
    data = lt.datasets.veteran()
    options |= {"time": "time", "event": "status", "family": family, "frailty": "celltype"}
    model = lt.regression(data, formula, **options)
    return lt.fit(model, method="independence", draws=100, random_seed=1)


def with_draws(fit, draws=4, **values):
    """The fit with some parameters set to chosen values."""
    fit = fit.thinned(draws)
    posterior = fit.posterior.copy(deep=True)
    for name, value in values.items():
        posterior[name].values[:] = value
    groups = {"posterior": posterior}
    return lt.Fit.assemble(fit.graph, groups, "adopted", {}, fit.diagnostics, None)


def dense(law, sd, log_time):
    """The cumulative hazard and hazard when log time is Normal(0, sd) plus a variable of a law."""
    lowest, highest = law.ppf(1e-300), law.isf(1e-300)
    near = np.clip((log_time - np.linspace(lowest, highest, 100_001)) / sd, -39, 39)
    z = np.union1d(np.linspace(-39, 39, 100_001), near)
    with np.errstate(all="ignore"):
        sf, cdf, pdf = (
            np.trapezoid(f(log_time - sd * z) * stats.norm.pdf(z), z)
            for f in (law.sf, law.cdf, law.pdf)
        )
    return -np.log(sf) if sf < 0.5 else -np.log1p(-cdf), pdf / sf / np.exp(log_time)


@pytest.mark.parametrize(
    ("family", "shapes", "law"),
    [
        ("weibull", {"k": 1.2}, stats.gumbel_l(scale=1 / 1.2)),
        ("weibull", {"k": 40}, stats.gumbel_l(scale=1 / 40)),
        ("lognormal", {"sigma": 0.01}, stats.norm(scale=0.01)),
        ("loglogistic", {"k": 8}, stats.logistic(scale=1 / 8)),
        ("gamma", {"k": 30}, stats.loggamma(30)),
    ],
    ids=["weibull", "sharp weibull", "lognormal", "loglogistic", "gamma"],
)
@pytest.mark.parametrize("sd", [0.01, 0.5, 3, 30])
def test_the_average_matches_a_dense_integral_into_both_tails(family, shapes, law, sd):
    fit = with_draws(fitted(family), beta=0, frailty_sd=sd, **shapes)
    log_times = law.median() + np.hypot(law.std(), sd) * np.array([-9, -3, -0.4, 0.1, 1.5, 3])
    expected = np.transpose([dense(law, sd, each) for each in log_times])
    for predict, values in zip((lt.cumulative_hazard, lt.hazard), expected, strict=True):
        found = predict(fit, times=np.exp(log_times), frailty="average")
        np.testing.assert_allclose(found[0, 0, 0], values, rtol=2e-5)


@pytest.mark.parametrize(("sigma", "sd"), [(1, 0.5), (0.01, 1), (1, 5), (0.2, 300)])
def test_an_averaged_log_normal_is_a_wider_log_normal(sigma, sd):
    fit = with_draws(fitted("lognormal"), beta=1, frailty_sd=sd, sigma=sigma)
    spread, shares = np.hypot(sigma, sd), np.array([0.2, 0.5, 0.8])
    found = lt.quantile(fit, q=shares, frailty="average")[0, 0, 0]
    np.testing.assert_allclose(np.log(found), stats.norm.ppf(shares, 1, spread), 1e-8, 1e-8)
    z = np.linspace(-1, 1, 201) * min(30, 300 / spread)
    found = lt.cumulative_hazard(fit, times=np.exp(1 + spread * z), frailty="average")[0, 0, 0]
    np.testing.assert_allclose(found, -special.log_ndtr(-z), rtol=1e-8)
    mean = np.exp(1 + spread**2 / 2) if sd < 100 else np.inf
    assert lt.mean(fit, frailty="average").values == pytest.approx(mean, rel=1e-7)


def test_interpolated_averages_match_the_closed_form_in_every_draw():
    fit, new = fitted("lognormal", "karno"), pd.DataFrame({"karno": np.linspace(10, 99, 300)})
    p, times = fit.draws, np.array([5, 50, 500.0])
    mu = (p["beta"] @ [np.ones(300), new["karno"]])[:, :, None]
    spread = np.hypot(p["sigma"], p["frailty_sd"])[:, None, None]
    sf = special.ndtr((mu - np.log(times)) / spread)
    np.testing.assert_allclose(lt.survival(fit, new, times).values.reshape(sf.shape), sf, atol=1e-8)
    pooled = lt.survival(fit, new, times, standardize=True).values.reshape(-1, 3)
    np.testing.assert_allclose(pooled, sf.mean(axis=1), atol=1e-8)
    median = lt.quantile(fit, new).values.reshape(mu.shape)
    np.testing.assert_allclose(median, np.exp(mu), rtol=1e-7)
    outcome = new.assign(time=np.where(new.index % 2, 40, 60), status=1)
    expected = np.mean((outcome["time"] < 50) - (1 - sf[..., 1].mean(axis=0)))
    table = lt.calibration(fit, 50, outcome, bins=1)
    assert (table["observed"] - table["predicted"]).item() == pytest.approx(expected, abs=1e-8)


def test_the_cured_have_no_frailty():
    values = {"beta": 0, "sigma": 0.1, "frailty_sd": 2, "cure_beta": special.logit(0.3)}
    fit, times = with_draws(fitted("lognormal", cure="1"), **values), np.array([0.01, 1, 200])
    law = stats.lognorm(np.hypot(0.1, 2))
    sf, options = 0.3 + 0.7 * law.sf(times), {"frailty": "average"}
    np.testing.assert_allclose(lt.survival(fit, times=times, **options)[0, 0, 0], sf)
    np.testing.assert_allclose(
        lt.hazard(fit, times=times, **options)[0, 0, 0], 0.7 * law.pdf(times) / sf
    )
    np.testing.assert_allclose(lt.cure_fraction(fit, given=1, **options), 0.3 / sf[1])


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("frailty", ["average", "new"])
@pytest.mark.parametrize("family", ["weibull", "ltw", "gompertz", "gengamma", "spline"])
def test_an_enormous_frailty_sd_breaks_no_prediction(family, frailty):
    fit = with_draws(fitted(family), 8, frailty_sd=[0.5, 700])
    options = {"new": {"celltype": list("abc")}, "frailty": frailty, "random_seed": 1}
    for found in (
        lt.survival(fit, times=[0, 10, 500], **options),
        lt.quantile(fit, q=[0.1, 0.9], **options),
        lt.rmst(fit, horizon=100, **options),
        lt.mean(fit, **options),
        lt.simulate(fit, **options),
        lt.hazard(fit, times=[10, 500], **options),
    ):
        assert (found >= 0).all(), found.name


@pytest.fixture(scope="module")
def pairs():
    """Two lifetimes for each person, which depend far more on the person than on x."""
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"id": np.arange(120) // 2, "x": rng.normal(size=120), "status": 1})
    data["time"] = np.exp(0.7 * data.x + rng.normal(0, 1.5, 60)[data.id] + rng.normal(0, 0.3, 120))
    model = lt.regression(data, "x", time="time", event="status", family="lognormal", frailty="id")
    return data, lt.fit(model, draws=100, random_seed=1)


def test_scores_do_not_use_the_effect_that_was_fitted_to_the_same_outcomes(pairs):
    data, fit = pairs
    by_x = (1 + stats.kendalltau(data.x, data.time).statistic) / 2
    assert (
        lt.concordance(fit, folds=None)
        == lt.concordance(fit, data)
        == pytest.approx(by_x, abs=1e-3)
    )
    assert lt.concordance(fit, frailty="known", folds=None) > by_x + 0.2
    p = fit.draws
    mu, spread = p["beta"] @ [np.ones(120), data.x], np.hypot(p["sigma"], p["frailty_sd"])[:, None]
    risk = special.ndtr(-mu / spread).mean(axis=0)
    brier = np.mean(((data.time <= 1) - risk) ** 2)
    assert lt.brier_score(fit, 1, folds=None)["brier"].item() == pytest.approx(brier)
    spent = -special.log_ndtr((mu - np.log(data.time.to_numpy())) / spread).mean(axis=0)
    np.testing.assert_allclose(lt.residuals(fit)["lower"], spent, rtol=1e-7)


def test_replicated_curves_vary_as_new_groups_would(pairs):
    fit = with_draws(pairs[1], 400, beta=0, sigma=0.001, frailty_sd=2)
    replicated = lt.predictive_check(fit, [1], draws=None, random_seed=1)["replicated"]
    assert float(replicated.std()) == pytest.approx(0.5 / np.sqrt(60), rel=0.15)
