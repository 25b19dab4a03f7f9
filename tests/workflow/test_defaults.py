"""Default priors yield to clear data, and hold a fit together where the data are silent."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yielding
from scipy import optimize, special, stats

import hierarchical as hi
import ltsurv as lt

VETERAN = lt.datasets.veteran()
ROSIGLITAZONE = pd.read_csv(Path(__file__).parents[1] / "references" / "rosiglitazone.csv")


def fitted(model):
    fit = lt.fit(model, random_seed=1)
    assert fit.diagnostics.converged
    return fit


def interval(draws):
    return np.quantile(draws, [0.025, 0.975])


def least_squares(columns, y):
    """Estimates and standard errors."""
    x = np.column_stack([np.ones(len(y)), *columns])
    estimate, squares = np.linalg.lstsq(x, y)[:2]
    return estimate, np.sqrt(squares / (len(y) - x.shape[1]) * np.diag(np.linalg.inv(x.T @ x)))


QUICK = ["ltw-far", "weibull-skewed", "lognormal-outlier", "gompertz-narrow", "lognormal-broad"]
QUICK += ["gompertz-plateau", "gompertz-shapes", "lines-cohorts", "counts-far", "growth-unrelated"]


@pytest.mark.parametrize("case", QUICK)
def test_a_sharp_likelihood_gives_the_estimates_of_a_flat_prior(case):
    distance, variable, converged = yielding.pull(case)
    assert converged
    assert distance < 0.5, variable


@pytest.mark.parametrize("formula", ["arm*year", "year + I(year**2)"])
def test_a_product_of_a_calendar_year_is_the_least_squares_estimate(formula):
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"year": rng.uniform(2000, 2020, 400), "arm": np.arange(400) % 2})
    since = data.year - 2010
    columns = [since, data.arm, data.arm * since] if "arm" in formula else [since, since**2]
    log_time = rng.normal(0.08 * columns[-1], 0.6)
    model = lt.regression(data.assign(t=np.exp(log_time)), formula, time="t", family="lognormal")
    draws, (estimate, error) = fitted(model).draws["beta"][:, -1], least_squares(columns, log_time)
    assert abs(draws.mean() - estimate[-1]) < 0.15 * error[-1]
    assert draws.std() == pytest.approx(error[-1], rel=0.1)


def test_trends_by_continent_in_calendar_years_are_the_groups_mean_slopes():
    rng = np.random.default_rng(1)
    data = pd.DataFrame(
        {"country": np.repeat(range(60), 12), "year": np.tile(range(1952, 2008, 5), 60)}
    )
    data["continent"] = np.where(data.country < 30, "Africa", "Asia")
    slopes = rng.normal(np.repeat([0.29, 0.45], 30), 0.15)
    level = rng.normal(50, 8, 60)[data.country]
    data["life"] = rng.normal(level + slopes[data.country] * (data.year - 1980), 2)
    fit = fitted(hi.longitudinal(data, "continent*year", y="life", time="year", group="country"))
    # With balanced data, the mixed model's estimate is a comparison of the countries' own slopes.
    own = np.polyfit(data.year[:12], data.life.to_numpy().reshape(60, 12).T, 1)[0]
    estimate, error = least_squares([np.arange(60) >= 30], own)
    assert abs(fit.draws["beta"][:, 1].mean() - estimate[1]) < 0.15 * error[1]
    assert fit.draws["beta"][:, 1].std() == pytest.approx(error[1], rel=0.12)
    # Each country's slope includes its continent's part.
    np.testing.assert_allclose(fit.draws["slope"].mean(axis=0), own, atol=0.04)
    assert list(hi.new_group(fit)) == ["adjusted_intercept", "adjusted_slope"]


def test_the_slope_of_a_skewed_covariate_is_the_maximum_likelihood_estimate():
    rng = np.random.default_rng(1)
    x = rng.lognormal(0, 2.5, 200)
    time = np.minimum(rng.exponential(np.exp(np.minimum(x, 100))), 10)

    def loss(b):
        return ((time < 10) * (b[0] + b[1] * x) + time * np.exp(-b[0] - b[1] * x)).sum()

    best = optimize.minimize(loss, [0, 1], method="Nelder-Mead").x
    data = pd.DataFrame({"x": x, "t": time, "d": time < 10})
    draws = fitted(lt.regression(data, "x", time="t", event="d", family="exponential")).draws[
        "beta"
    ]
    assert abs(np.median(draws[:, 1]) - best[1]) < 0.3 * draws[:, 1].std()


def test_a_gompertz_follows_lifetimes_that_are_bunched_far_from_zero():
    wear = stats.weibull_min(60, scale=26)
    data = pd.DataFrame({"t": wear.ppf((np.arange(200) + 0.5) / 200)})
    tenth = lt.quantile(fitted(lt.regression(data, time="t", family="gompertz")), q=0.1)
    assert float(tenth.median()) == pytest.approx(wear.ppf(0.1), abs=0.04)

    ages = stats.gompertz(np.exp(-0.3 * 85), scale=1 / 0.3).rvs(100, random_state=1)
    # This far from zero a Gompertz is a Gumbel distribution of minima.
    best = 1 / stats.gumbel_l.fit(ages)[1]
    shape = fitted(lt.regression({"t": ages}, time="t", family="gompertz")).draws["shape"]
    assert abs(np.median(shape) - best) < 0.3 * shape.std()


def test_ten_very_different_trials_give_about_a_t_interval():
    effects = 1 + 2 * stats.norm.ppf((np.arange(10) + 0.5) / 10) * 1.05
    events = [np.rint(2000 * special.expit(side * effects)) for side in (0.5, -0.5)]
    data = {"rt": events[0], "rc": events[1], "nt": [2000] * 10, "nc": [2000] * 10}
    expected = stats.t(9, effects.mean(), stats.sem(effects)).interval(0.95)
    found = interval(fitted(hi.meta_analysis(data)).draws["effect_mean"])
    np.testing.assert_allclose(found, expected, atol=stats.sem(effects) / 2)

    # The same posterior by quadrature, with each trial's own error taken as Normal.
    mean, sd = np.linspace(-5, 7, 1201), np.linspace(0.5, 12, 800)[:, None]
    density = np.prod([stats.norm.pdf(e, mean, np.hypot(sd, 0.07)) for e in effects], axis=0)
    mass = np.cumsum((density * stats.cauchy.pdf(sd, 0, 0.5)).sum(0) * stats.t.pdf(mean, 4, 0, 2.5))
    np.testing.assert_allclose(found, np.interp([0.025, 0.975], mass / mass[-1], mean), atol=0.15)


def test_a_large_frailty_and_a_large_difference_in_shape_are_found():
    rng = np.random.default_rng(1)
    effects = 4 * stats.norm.ppf((np.arange(8) + 0.5) / 8) / 0.99
    data = pd.DataFrame({"g": np.repeat(range(8), 30), "arm": np.arange(240) % 2})
    data["t"] = rng.exponential(np.exp(effects[data.g]))
    low, high = interval(fitted(lt.regression(data, time="t", frailty="g")).draws["frailty_sd"])
    assert low < 3
    assert high > 6

    data["t"] = rng.weibull(np.where(data.arm, 20, 1))
    shapes = [stats.weibull_min.fit(t, floc=0)[0] for _, t in data.groupby("arm").t]
    model = lt.regression(data, "arm", time="t", family="weibull", shape_formula="arm")
    ratio = fitted(model).draws["shape_beta"]
    assert abs(np.median(ratio) - np.log(shapes[1] / shapes[0])) < 0.3 * ratio.std()


@pytest.mark.parametrize("coding", ["symmetric", "control"])
def test_rare_deaths_give_the_odds_ratio_of_the_conditional_likelihood(coding):
    # metafor's rma.glmm gives 1.66 (0.98, 2.84), with a Wald interval.
    ratio = np.exp(
        fitted(hi.meta_analysis(ROSIGLITAZONE, pooling="common", coding=coding)).draws["effect"]
    )
    assert np.median(ratio) == pytest.approx(1.66, abs=0.05)
    np.testing.assert_allclose(interval(ratio), [0.98, 2.84], rtol=0.06)


def test_unequal_arms_with_rare_events_have_no_effect_when_their_risks_are_equal():
    # 36 events against 12, in arms of 600 and 200.
    data = pd.DataFrame({"rt": [1] * 36 + [0] * 24, "rc": [0] * 28 + [1] * 12 + [0] * 20})
    effect = fitted(hi.meta_analysis(data.assign(nt=600, nc=200), pooling="common")).draws["effect"]
    # Given the total, the treated arm's share of the events has a Beta posterior.
    expected = special.logit(stats.beta(36, 12).ppf([0.1, 0.5, 0.9])) - np.log(3)
    np.testing.assert_allclose(np.quantile(effect, [0.1, 0.5, 0.9]), expected, atol=0.05)


def test_a_prior_on_beta_leaves_the_intercept():
    priors = {"beta": lt.Prior("Normal", sigma=0.2)}
    options = {"time": "time", "event": "status", "family": "exponential", "priors": priors}
    fit = fitted(lt.regression(VETERAN, "scale(age)", **options))
    assert fit.priors["beta[scale(age)]"] == priors["beta"]
    expected = np.log(VETERAN.time.sum() / VETERAN.status.sum())
    assert fit.draws["beta"][:, 0].mean() == pytest.approx(expected, abs=0.03)
    with pytest.warns(lt.PriorWarning, match=r"name it as \"beta\[Intercept\]\""):
        lt.regression(VETERAN, **options)


def test_a_bounded_prior_on_the_slopes_has_the_posterior_of_quadrature():
    priors = {
        "beta[Intercept]": lt.Prior("Normal", mu=5, sigma=1),
        "beta": lt.Prior("TruncatedNormal", sigma=0.3, upper=0),
    }
    options = {"time": "time", "event": "status", "family": "exponential"}
    draws = fitted(lt.regression(VETERAN, "trt", priors=priors, **options)).draws["beta"]
    a, b = np.meshgrid(np.linspace(4, 6.5, 400), np.linspace(-1, 0, 400))
    log = stats.norm.logpdf(a, 5, 1) + stats.norm.logpdf(b, 0, 0.3)
    for trt, arm in VETERAN.groupby("trt"):
        log -= arm.status.sum() * (a + b * trt) + arm.time.sum() * np.exp(-a - b * trt)
    weights = np.exp(log - log.max())
    expected = [np.average(a, weights=weights), np.average(b, weights=weights)]
    np.testing.assert_allclose(draws.mean(axis=0), expected, atol=0.012)


@pytest.mark.filterwarnings("ignore::ltsurv.PriorWarning")
@pytest.mark.parametrize("family", ["ltw", "lognormal", "gompertz", "spline"])
def test_three_events_and_an_arm_with_none_give_finite_estimates(family):
    data = VETERAN[::7].assign(status=[1, 0, 0] * 3 + [0] * 11)
    fit = fitted(lt.regression(data, "trt + karno", time="time", event="status", family=family))
    assert np.isfinite(fit.summary()).all(axis=None)
    effect = fit.draws["beta"][:, 1] * (-1 if family in ("gompertz", "spline") else 1)
    assert 0.5 < np.median(effect) < 5
    assert np.abs(interval(effect)).max() < 15


def test_two_deaths_at_the_end_of_follow_up_do_not_send_the_shape_off():
    data = {"t": [12] * 30, "d": [1, 1] + [0] * 28}
    with pytest.warns(lt.PriorWarning, match="k rests on the prior"):
        assert interval(fitted(lt.regression(data, time="t", event="d")).draws["k"])[1] < 30


def test_three_trials_give_an_interval_between_the_common_effect_and_a_t():
    trials = hi.datasets.beta_blockers().iloc[[6, 9, 13]]
    cells = np.array([trials.rt, trials.nt - trials.rt, trials.rc, trials.nc - trials.rc])
    own = np.log(cells[0] * cells[3] / (cells[1] * cells[2]))
    width = np.ptp(interval(fitted(hi.meta_analysis(trials)).draws["effect_mean"]))
    common = 2 * 1.96 * (1 / (1 / cells).sum(axis=0)).sum() ** -0.5
    assert common < width < 2 * stats.t(2).ppf(0.975) * stats.sem(own)


def survival(**priors):
    return lambda: lt.regression(VETERAN, "karno + trt", time="time", event="status", priors=priors)


CONFLICTS = {
    "beta[karno]": survival(**{"beta[karno]": lt.Prior("Normal", sigma=0.003)}),
    "beta[trt]": survival(**{"beta[trt]": lt.Prior("Normal", mu=3, sigma=0.001)}),
    "beta[Intercept]": survival(**{"beta[Intercept]": lt.Prior("Normal", sigma=0.2)}),
    "k": survival(k=lt.Prior("Uniform", lower=3, upper=9)),
    "effect_mean": lambda: hi.meta_analysis(
        hi.datasets.beta_blockers(), priors={"effect_mean": lt.Prior("Normal", mu=2, sigma=0.05)}
    ),
    "sigma": lambda: hi.longitudinal(
        hi.datasets.sleep(),
        y="Reaction",
        time="Days",
        group="Subject",
        priors={"sigma": lt.Prior("HalfNormal")},
    ),
    "rate": lambda: hi.rates(
        hi.datasets.cancer(), count="X", exposure="N", priors={"rate": lt.Prior("LogNormal", mu=3)}
    ),
}


@pytest.mark.filterwarnings("ignore::ltsurv.ConvergenceWarning")
@pytest.mark.parametrize("name", CONFLICTS)
def test_a_prior_that_the_data_contradict_is_named(name):
    with pytest.warns(lt.PriorWarning, match="sharp conflict") as caught:
        lt.fit(CONFLICTS[name](), random_seed=1)
    assert [f'"{name}"' in str(w.message) for w in caught if w.category is lt.PriorWarning] == [
        True
    ]


@pytest.mark.parametrize(
    "priors",
    [
        {"beta[karno]": lt.Prior("Normal", mu=0.035, sigma=0.0001)},
        {"beta[karno]": lt.Prior("HalfNormal", sigma=1e4)},
        {"beta[trt]": lt.Prior("HalfNormal"), "k": lt.Prior("HalfCauchy", beta=1e5)},
    ],
    ids=["tight and right", "vague", "bounded"],
)
def test_a_prior_that_the_data_allow_passes(priors):
    assert fitted(survival(**priors)()).notes == []


@pytest.mark.parametrize(
    ("prior", "reference"),
    [
        (lt.Prior("StudentT", nu=3, mu=1, sigma=2), stats.t(3, 1, 2)),
        (lt.Prior("Cauchy", alpha=1, beta=2), stats.cauchy(1, 2)),
        (lt.Prior("Laplace", mu=1, b=2), stats.laplace(1, 2)),
        (lt.Prior("Logistic", mu=1, s=2), stats.logistic(1, 2)),
        (lt.Prior("HalfNormal", sigma=2), stats.halfnorm(0, 2)),
        (lt.Prior("HalfStudentT", nu=1, sigma=2), stats.halfcauchy(0, 2)),
        (lt.Prior("HalfCauchy", beta=2), stats.halfcauchy(0, 2)),
        (lt.Prior("LogStudentT", nu=1e12, mu=1, sigma=2), stats.lognorm(2, scale=np.e)),
        (lt.Prior("Exponential", lam=2), stats.expon(scale=0.5)),
        (lt.Prior("Gamma", alpha=3, beta=2), stats.gamma(3, scale=0.5)),
        (lt.Prior("InverseGamma", alpha=3, beta=2), stats.invgamma(3, scale=2)),
        (lt.Prior("Weibull", alpha=3, beta=2), stats.weibull_min(3, scale=2)),
        (lt.Prior("Beta", alpha=3, beta=2), stats.beta(3, 2)),
        (lt.Prior("TruncatedNormal", sigma=2, lower=30), stats.truncnorm(15, np.inf, scale=2)),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_each_priors_quantiles_are_scipys(prior, reference):
    shares = np.array([0.01, 0.5, 0.9])
    np.testing.assert_allclose(prior.quantile(shares), reference.ppf(shares), rtol=1e-8)


def test_the_default_prior_draws_the_quantity_that_it_states():
    model = lt.regression(VETERAN, "trt*age", time="time", event="status")
    prior = lt.sample_prior(model, draws=2000, random_seed=1)
    # The effect of the arm at the mean age, and the log of the shape.
    slope = least_squares([VETERAN.trt, VETERAN.age], VETERAN.trt * VETERAN.age)[0][1]
    effect = prior.draws["beta"][:, 1] + slope * prior.draws["beta"][:, 3]
    assert stats.kstest(effect, stats.t(4, scale=2.5).cdf).pvalue > 0.001
    assert stats.kstest(np.log(prior.draws["k"]), stats.t(4).cdf).pvalue > 0.001
