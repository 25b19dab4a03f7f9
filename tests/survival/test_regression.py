import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import ltsurv as lt
from ltsurv.workflow.evaluation.functions import NumpyFunction

VETERAN = lt.datasets.veteran()
FLEXSURV = {
    "exponential": -716.4305,
    "weibull": -715.8573,
    "lognormal": -715.9044,
    "loglogistic": -712.5482,
    "gamma": -715.2015,
    "gompertz": -716.2647,
    "gengamma": -713.2497,
}


def fit_veteran(data=VETERAN, formula="karno + celltype + trt", **options):
    model = lt.regression(data, formula, time="time", event="status", **options)
    return lt.fit(model, random_seed=1)


def maximum(fit):
    aic = lt.elpd(fit, "aic")
    return aic.elpd + aic.p


def assert_same_posterior(a, b):
    a, b = a.summary(), b.summary()
    assert (np.abs(a["mean"].values - b["mean"].values) < 0.12 * a["sd"].values).all()
    np.testing.assert_allclose(a["sd"], b["sd"], rtol=0.1)


@pytest.mark.parametrize("family", FLEXSURV)
def test_maximised_likelihoods_match_flexsurv(family):
    assert maximum(fit_veteran(family=family)) == pytest.approx(FLEXSURV[family], abs=0.01)


INF = np.inf
ROWS = [
    ("exponential", 1, 1, {}, -1),
    ("exponential", 2, 2, {}, -2),
    ("exponential", 3, INF, {}, -3),
    ("exponential", 4, INF, {}, -4),
    ("exponential", 0, 1, {}, -0.458675),
    ("exponential", 1, INF, {}, -1),
    ("exponential", 1, 2, {"weights": 3}, -4.376025),
    ("exponential", 800, 801, {}, -800.458675),
    ("exponential", 3, 3, {"entry": 2}, -1),
    ("exponential", 3, 3, {"entry": 2, "weights": 5}, -5),
    ("exponential", 0, INF, {}, 0),
    ("lognormal", np.exp(40), INF, {}, -804.608442),
    ("exponential", 0, 3, {"entry": 2}, -0.458675),
    ("exponential", 2, 2, {"background_hazard": 0.5}, np.log(1.5) - 2),
    ("exponential", 1, 3, {"background_hazard": 0.5}, np.log1p(-np.exp(-3)) - 1),
]


@pytest.mark.filterwarnings("ignore::ltsurv.ConvergenceWarning")
@pytest.mark.parametrize(("family", "lower", "upper", "more", "expected"), ROWS)
def test_a_row_has_its_exact_log_likelihood_and_a_finite_gradient(
    family, lower, upper, more, expected
):
    data = pd.DataFrame({"lower": [lower, 9], "upper": [upper, 9]} | more)
    model = lt.regression(data, time=("lower", "upper"), family=family, **{k: k for k in more})
    point = {"beta": np.zeros(1), "sigma": np.array(1.0)}
    point = {rv.name: point[rv.name] for rv in model.free_RVs}
    draws = az.from_dict(
        {"posterior": {k: v[None, None] for k, v in point.items()}},
        dims={"beta": ["coef"]},
        coords={"coef": ["Intercept"]},
    )
    got = lt.Fit(model, draws).idata["log_likelihood"]["y"].values[0, 0, 0]
    assert got == pytest.approx(expected, abs=1e-6)
    slopes = pt.grad(pt.add(*(p.sum() for p in model.potentials)), model.free_RVs)
    assert all(np.isfinite(g).all() for g in NumpyFunction(model.free_RVs, slopes)(*point.values()))


def test_weighted_turbine_rows_are_the_same_as_one_row_for_each_part():
    turbine = lt.datasets.turbine()
    plain = turbine.loc[turbine.index.repeat(turbine.parts)]
    weighted, repeated = (
        lt.fit(
            lt.regression(d, time=("lower", "upper"), family="weibull", weights=w), random_seed=1
        )
        for d, w in ((turbine, "parts"), (plain, None))
    )
    assert maximum(weighted) == pytest.approx(-309.6312, abs=0.01)
    assert np.exp(weighted.posterior["beta"].median()) == pytest.approx(2182, rel=0.02)
    assert weighted.posterior["k"].median() == pytest.approx(1.4848, abs=0.04)
    np.testing.assert_allclose(weighted.posterior["k"], repeated.posterior["k"], rtol=1e-6)
    for criterion in ("loo", "waic", "dic", "aic", "bic", "kfold"):
        a, b = lt.elpd(weighted, criterion), lt.elpd(repeated, criterion)
        assert a.n_data_points == 167
        assert (a.elpd, a.se) == pytest.approx((b.elpd, b.se), abs=0.05), criterion


@pytest.mark.parametrize("family", ["ltw", "gompertz", "spline"])
def test_units_and_origins_change_no_curve(family):
    other = VETERAN.assign(time=VETERAN.time / 365.25, karno=(VETERAN.karno + 2000) * 1e6)
    days, years = fit_veteran(family=family), fit_veteran(other, family=family)
    times = np.array([10, 100, 400])
    a = lt.survival(days, VETERAN[::30], times=times)
    b = lt.survival(years, other[::30], times=times / 365.25)
    np.testing.assert_allclose(a.mean(("chain", "draw")), b.mean(("chain", "draw")), atol=0.005)


def test_row_order_changes_nothing_and_scores_follow_their_rows():
    shuffled = VETERAN.sample(frac=1, random_state=1)
    a, b = fit_veteran(), fit_veteran(shuffled)
    assert_same_posterior(a, b)
    scores = [lt.elpd(fit, "waic").elpd_i for fit in (a, b)]
    np.testing.assert_allclose(scores[0].sel(row=shuffled.index), scores[1], atol=0.15)


def test_the_shape_follows_its_covariates():
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"arm": rng.integers(2, size=2000), "status": 1})
    data["time"] = 3 * rng.weibull(np.where(data.arm, 3.0, 1.5))
    posterior = fit_veteran(data, "1", family="weibull", shape_formula="arm").posterior
    assert posterior["k"].mean() == pytest.approx(1.5, abs=0.1)
    assert posterior["shape_beta"].mean() == pytest.approx(np.log(2), abs=0.1)


def test_a_formula_without_an_intercept_gives_the_same_likelihood():
    fit = fit_veteran(formula="0 + celltype + karno + trt", family="weibull")
    assert maximum(fit) == pytest.approx(FLEXSURV["weibull"], abs=0.01)


def hard_cases():
    few = VETERAN[::12].assign(status=[1, 0, 0, 0] * 3)
    empty = VETERAN.assign(status=VETERAN.status.where(VETERAN.celltype != "large", 0))
    return [(few, "trt"), (empty, "karno + celltype")]


@pytest.mark.filterwarnings("ignore::ltsurv.PriorWarning")
@pytest.mark.parametrize(("data", "formula"), hard_cases(), ids=["3 events", "empty level"])
def test_skewed_posteriors_agree_with_a_long_nuts_run_in_the_tails(data, formula):
    model = lt.regression(data, formula, time="time", event="status")
    long = lt.fit(model, method="nuts", draws=15_000, target_accept=0.99, random_seed=1).summary()
    quick = lt.fit(model, random_seed=1).summary()
    for column, tolerance in (("mean", 0.1), ("eti95_lb", 0.3), ("eti95_ub", 0.3)):
        assert ((quick[column] - long[column]).abs() / long["sd"]).max() < tolerance


def test_estimates_without_events_are_said_to_rest_on_the_prior():
    with pytest.warns(lt.PriorWarning, match='celltype = "large"'):
        fit = fit_veteran(hard_cases()[1][0])
    assert "rests on the prior" in repr(fit)
    with pytest.warns(lt.PriorWarning, match="no events"):
        assert fit_veteran(VETERAN.assign(status=0), "trt").diagnostics.r_hat < 1.02


def test_priors_apply_on_the_scale_of_the_data():
    priors = {
        "beta[Intercept]": lt.Prior("Normal", mu=1, sigma=2),
        "beta[karno]": lt.Prior("StudentT", nu=5, mu=0.5, sigma=0.1),
        "k": lt.Prior("Gamma", alpha=9, beta=3),
    }
    model = lt.regression(VETERAN, "karno", time="time", event="status", priors=priors)
    expected = stats.norm(1, 2).logpdf(0.3) + stats.t(5, 0.5, 0.1).logpdf(0.2)
    assert pm.logp(model["beta"], [0.3, 0.2]).eval(mode="FAST_COMPILE") == pytest.approx(expected)
    drawn = lt.sample_prior(model, random_seed=1).summary()
    np.testing.assert_allclose(drawn["mean"], [1, 0.5, 3], rtol=0.15)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"priors": {"kk": lt.Prior("HalfNormal")}}, 'Did you mean "k"'),
        ({"priors": {"k": lt.Prior("Normal")}}, "reaches outside"),
        ({"priors": {"beta": lt.Prior("Normal", mu=[1, 2, 3])}}, "one for each"),
        ({"family": "weibul"}, 'Did you mean "weibull"'),
        ({"family": "lte", "shape_formula": "trt"}, "no shape parameter"),
        ({"knots": 3}, "only to"),
    ],
)
def test_a_wrong_option_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        lt.regression(VETERAN, "karno", time="time", event="status", **options)


def test_arviz_prior_sensitivity_finds_a_conflicting_prior():
    strong = fit_veteran(formula="1", priors={"k": lt.Prior("LogNormal", mu=1, sigma=0.05)})
    weak = fit_veteran(formula="1")
    assert az.psense(strong.idata, group="prior")["k"] > 0.5
    assert az.psense(weak.idata, group="prior")["k"] < 0.05


def test_the_prior_predicts_lifetimes_on_the_scale_of_the_data():
    prior = lt.sample_prior(
        lt.regression(VETERAN, "karno", time="time", event="status"), draws=200, random_seed=1
    )
    times = lt.posterior_predictive(prior, random_seed=1)["prior_predictive"]["lower"]
    assert 10 < times.median() < 1000
