import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import hierarchical as hi

pytestmark = pytest.mark.filterwarnings("error::hierarchical.ConvergenceWarning")
TOWNS = pd.DataFrame({"x": [3, 0, 11, 6], "n": [40.0, 5, 90, 70], "town": list("abca")})


def fitted(data, formula="1", **options):
    return hi.fit(hi.rates(data, formula, count="x", exposure="n", **options), random_seed=1)


def assert_alike(a, b):
    np.testing.assert_array_less(np.abs(a.mean(axis=0) - b.mean(axis=0)), 0.15 * a.std(axis=0))
    np.testing.assert_allclose(a.std(axis=0), b.std(axis=0), rtol=0.15)


@pytest.fixture(scope="module")
def clinics():
    rng = np.random.default_rng(5)
    clinic, age, n = rng.integers(0, 25, 400), rng.normal(60, 10, 400), rng.uniform(5, 200, 400)
    mean = n * 0.02 * np.exp(0.03 * age + rng.normal(0, 0.5, 25)[clinic])
    data = pd.DataFrame(
        {"x": rng.poisson(rng.gamma(4, mean / 4)), "n": n, "age": age, "clinic": clinic}
    )
    return data, fitted(data, "age", group="clinic", family="negative_binomial")


def test_a_gamma_prior_gives_the_conjugate_posterior():
    fit = fitted(TOWNS, priors={"rate": hi.Prior("Gamma", alpha=2, beta=10)})
    exact = stats.gamma(2 + 20, scale=1 / (10 + 205))
    assert stats.kstest(fit.draws["rate"], exact.cdf).statistic < 0.03


def test_unpooled_rates_are_conjugate_group_by_group():
    priors = {"group_rate": hi.Prior("Gamma", alpha=2, beta=10)}
    with pytest.warns(hi.PriorWarning, match='Groups "b" have no events'):
        fit = fitted(TOWNS, group="town", pooling="none", priors=priors)
    expected = np.array([11 / 120, 2 / 15, 13 / 100])
    np.testing.assert_allclose(fit.draws["group_rate"].mean(axis=0), expected, rtol=0.05)


def test_pooled_rates_have_the_posterior_of_quadrature():
    priors = {"rate": hi.Prior("LogNormal", mu=-2), "group_sd": hi.Prior("HalfNormal", sigma=0.5)}
    fit = fitted(TOWNS, group="town", priors=priors)
    mu, sd = np.meshgrid(np.linspace(-5, 0, 150), (np.arange(150) + 0.5) / 60)
    nodes, weights = special.roots_hermitenorm(80)
    density = stats.norm.pdf(mu, -2) * stats.norm.pdf(sd, 0, 0.5)
    for count, exposure in [(9, 110), (0, 5), (11, 90)]:
        mean = exposure * np.exp(mu[..., None] + sd[..., None] * nodes)
        density *= stats.poisson.pmf(count, mean) @ weights
    for draws, grid in [(np.log(fit.draws["rate"]), mu), (fit.draws["group_sd"], sd)]:
        assert draws.mean() == pytest.approx(
            np.average(grid, weights=density), abs=0.1 * draws.std()
        )


def test_overdispersed_group_rates_recover_the_truth(clinics):
    table = clinics[1].summary()
    for name, value in {"rate": 0.02, "beta[age]": 0.03, "kappa": 4, "group_sd": 0.5}.items():
        assert table.loc[name, "mean"] == pytest.approx(value, abs=3 * table.loc[name, "sd"]), name
        assert table.loc[name, "sd"] < value / 4, name


def test_units_origins_row_order_and_labels_do_not_matter(clinics):
    data, fit = clinics
    data = data.assign(n=data.n * 1e5, age=12 * (data.age - 60), clinic=-data.clinic)[::-1]
    other = fitted(data, "age", group="clinic", family="negative_binomial").draws
    at_sixty = fit.draws["group_rate"] * np.exp(60 * fit.draws["beta"])
    assert_alike(at_sixty, 1e5 * other["group_rate"][:, ::-1])
    assert_alike(fit.draws["beta"], 12 * other["beta"])
    assert_alike(fit.draws["kappa"], other["kappa"])


def test_no_events_fit_and_say_what_rests_on_the_prior():
    with pytest.warns(hi.PriorWarning, match="There are no events, so"):
        assert np.quantile(fitted(TOWNS.assign(x=0)).draws["rate"], 0.95) < 3 / 205
    with pytest.warns(hi.PriorWarning, match='no events where town = "b"'):
        fitted(TOWNS, "town")


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("x", 0.5, "is not a whole number"),
        ("x", -2, "is negative"),
        ("n", np.nan, "is missing"),
        ("n", 0, "is not positive"),
        ("n", -3, "is not positive"),
        ("town", None, "is missing"),
    ],
)
def test_bad_cells_are_named(column, value, message):
    data = TOWNS.astype({"x": float})
    data.loc[2, column] = value
    with pytest.raises(hi.DataError, match=f'"{column}" {message} in row 2'):
        hi.rates(data, count="x", exposure="n", group="town")


def test_no_pooling_needs_groups_and_covariates_that_vary_within_them():
    with pytest.raises(ValueError, match="group="):
        hi.rates(TOWNS, count="x", pooling="none")
    with pytest.raises(hi.DataError, match="collinear with the groups' own rates"):
        hi.rates(TOWNS.assign(z=[1, 2, 4, 1]), "z", count="x", group="town", pooling="none")


def test_groups_whose_counts_run_from_tens_to_hundreds_of_millions_mix_well():
    log_rates = np.linspace(3, 19, 25)
    data = pd.DataFrame({"g": np.arange(100) // 4})
    data["y"] = np.random.default_rng(1).poisson(np.exp(log_rates[data.g]))
    priors = {"rate": hi.Prior("LogNormal", sigma=100)}
    fit = hi.fit(hi.rates(data, count="y", group="g", priors=priors), random_seed=1)
    assert fit.diagnostics.ess_bulk > 1500
    assert np.log(fit.draws["rate"]).mean() == pytest.approx(log_rates.mean(), abs=0.15)
