"""Posteriors with several modes. All the data are simulated."""

from itertools import permutations

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import ltsurv as lt

METHODS = ["auto", "nuts"]


def clusters(counts, centres=(100, 130), scale=1.0):
    noise = np.concatenate([stats.norm.ppf((np.arange(n) + 0.5) / n) for n in counts])
    return np.repeat(centres, counts) + scale * noise


def cauchy(y, scale=1.0, prior=lambda: pm.Normal("mu", 0, 100), extra=0):
    with pm.Model() as model:
        pm.Cauchy("y", prior(), scale, observed=y)
        if extra:
            pm.Normal("other", shape=extra)
    return model


def on_a_grid(y, sd=100):
    grid = np.linspace(y.min(), y.max(), 20_001)
    log_density = stats.cauchy.logpdf(y[:, None], grid).sum(axis=0) - (grid / sd) ** 2 / 2
    return grid, special.softmax(log_density)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("centres", "scale", "sd"),
    [
        ((100, 130), 1, 100),
        ((-1e-4, -1.3e-4), 1e-6, 1e-4),
        ((5e6, 5e6 + 30), 1, 1e7),
        ((0, 900), 1, 100),
        ((40, -75), 0.01, None),
    ],
)
def test_a_negligible_mode_nearer_the_start_is_not_the_answer(centres, scale, sd, method):
    y = clusters((45, 55), centres, scale)
    model = cauchy(y, scale, lambda: pm.Normal("mu", 0, sd) if sd else pm.Flat("mu"))
    mu = lt.fit(model, method=method, random_seed=1).draws["mu"]
    near = y[45:].mean() + scale * np.linspace(-3, 3, 2001)
    grid = np.sort(np.r_[near - centres[1] + centres[0], near])
    log_density = stats.cauchy.logpdf(y[:, None], grid, scale).sum(axis=0)
    weights = special.softmax(log_density - (grid / (sd or np.inf)) ** 2 / 2)
    mean = weights @ grid
    assert mu.mean() == pytest.approx(mean, abs=0.03 * scale)
    assert mu.std() == pytest.approx(np.sqrt(weights @ (grid - mean) ** 2), rel=0.1)


def test_modes_of_comparable_mass_get_their_shares():
    y = clusters((50, 50))
    grid, weights = on_a_grid(y, sd=50)
    fit = lt.fit(cauchy(y, prior=lambda: pm.Normal("mu", 0, 50)), random_seed=1)
    assert (fit.draws["mu"] > 115).mean() == pytest.approx(weights[grid > 115].sum(), abs=0.025)
    assert "2 modes" in repr(fit)


@pytest.mark.parametrize("chains", [1, 4])
def test_nuts_says_where_the_modes_are_that_it_cannot_weigh(chains):
    with pytest.warns(lt.ConvergenceWarning, match=r"2 modes, with mu near 100\.\d+, 129\.\d+"):
        fit = lt.fit(cauchy(clusters((50, 50))), method="nuts", chains=chains, random_seed=1)
    assert "has not converged" in repr(fit)
    assert "has not converged" in fit._repr_html_()


def test_modes_that_nuts_crosses_need_no_warning():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x", 0, 3) ** 2, 0.6, observed=1.0)
    fit = lt.fit(model, method="nuts", random_seed=1)
    assert (fit.draws["x"] > 0).mean() == pytest.approx(0.5, abs=0.07)


def test_a_narrow_mode_and_a_wide_one_are_weighed_by_mass_and_not_by_height():
    with pm.Model() as model:
        x = pm.Normal("x", 0, 20, shape=2)
        parts = [pm.logp(pm.Normal.dist(mu, sd), x).sum() for mu, sd in ((-10, 0.05), (10, 2))]
        pm.Potential("both", pm.math.logaddexp(np.log(0.2) + parts[0], np.log(0.8) + parts[1]))
    mass = np.array([0.2, 0.8]) * stats.norm.pdf(10, 0, np.hypot(20, [0.05, 2])) ** 2
    x = lt.fit(model, random_seed=1).draws["x"]
    assert (x[:, 0] < -5).mean() == pytest.approx(mass[0] / mass.sum(), abs=0.025)


@pytest.mark.parametrize("method", METHODS)
def test_a_robust_regression_finds_the_line_that_most_points_follow(method):
    rng = np.random.default_rng(1)
    x = rng.uniform(0, 10, 100)
    y = np.where(np.arange(100) < 40, 1 + 0.5 * x, 60 - 8 * x) + rng.normal(0, 0.3, 100)
    with pm.Model() as model:
        line = pm.Normal("a", 0, 50) + pm.Normal("b", 0, 10) * x
        pm.Cauchy("y", line, 0.3, observed=y)
    draws = lt.fit(model, method=method, random_seed=1).draws
    assert draws["a"].mean() == pytest.approx(60, abs=0.4)
    assert draws["b"].mean() == pytest.approx(-8, abs=0.1)


@pytest.mark.parametrize("components", [2, 3])
def test_every_labelling_of_a_mixture_gets_an_equal_share(components):
    y = clusters((60, 40, 30)[:components], (20, 35, 60)[:components], 2)
    with pm.Model() as model:
        w = pm.Dirichlet("w", np.ones(components))
        mu = pm.Normal("mu", 30, 30, shape=components)
        sd = pm.LogNormal("sd", 1, 0.5, shape=components)
        pm.NormalMixture("y", w, mu, sd, observed=y)
    order = lt.fit(model, random_seed=1).draws["mu"].argsort(axis=1)
    shares = [(order == labels).all(axis=1).mean() for labels in permutations(range(components))]
    np.testing.assert_allclose(shares, 1 / len(shares), atol=0.04)


@pytest.mark.parametrize("frequency", [0.4, 3.0, 11.0])
def test_a_wave_of_unknown_size_and_phase_gets_its_frequency(frequency):
    rng = np.random.default_rng(1)
    t = rng.uniform(0, 60, 150)
    y = 2 * np.cos(frequency * t - 2) + rng.normal(0, 0.5, 150)
    with pm.Model() as model:
        angle, size = pm.LogNormal("w", 0.5, 1) * t, pm.Normal("size", 0, 3, shape=2)
        wave = size[0] * pm.math.cos(angle) + size[1] * pm.math.sin(angle)
        pm.Normal("y", wave, pm.HalfNormal("sd", 2), observed=y)
    assert lt.fit(model, random_seed=1).draws["w"].mean() == pytest.approx(frequency, abs=0.01)


def test_a_model_too_large_to_search_still_leaves_a_negligible_mode():
    y = clusters((45, 55))
    grid, weights = on_a_grid(y)
    fit = lt.fit(cauchy(y, extra=120), random_seed=1)
    assert fit.draws["mu"].mean() == pytest.approx(weights @ grid, abs=0.03)
    with pytest.warns(lt.ConvergenceWarning, match="2 modes, with mu near"):
        lt.fit(cauchy(clusters((50, 50)), extra=120), random_seed=1)


def test_a_mode_with_a_kink_is_found():
    with pm.Model() as model:
        x = pm.Normal("x", 0, 50)
        low, high = (pm.logp(pm.Laplace.dist(mu, 0.5), x) for mu in (3, 70))
        pm.Potential("both", pm.math.logaddexp(low - 30, high))
    assert lt.fit(model, random_seed=1).draws["x"].mean() == pytest.approx(70, abs=0.1)


def test_noise_like_a_solvers_does_not_hide_a_mode():
    with pm.Model() as model:
        x = pm.Normal("x", 5, 1, shape=4)
        pm.Potential("noise", 0.01 * pm.math.sin(1e7 * (x * np.arange(1, 5)).sum()))
    fit = lt.fit(model, method="independence", random_seed=1)
    np.testing.assert_allclose(fit.draws["x"].mean(axis=0), 5, atol=0.07)


def test_more_modes_than_can_be_listed_are_reported():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x", 0, 3, shape=6) ** 2, 0.1, observed=np.arange(3.0, 9))
    with pytest.warns(lt.ConvergenceWarning, match="at least 32 modes"):
        lt.fit(model, method="nuts", draws=200, random_seed=1)


@pytest.mark.filterwarnings("error")
def test_a_funnel_is_not_taken_for_several_modes():
    y = np.random.default_rng(1).normal(0, 3, 20)
    with pm.Model() as model:
        effects = pm.Normal("effect", pm.Normal("mean", 0, 5), pm.HalfNormal("sd", 5), shape=20)
        pm.Normal("y", effects, 1, observed=y)
    sd = np.linspace(0.01, 12, 600)
    log_density = [
        stats.multivariate_normal.logpdf(y, cov=25 + (1 + s**2) * np.eye(20)) - s**2 / 50
        for s in sd
    ]
    found = lt.fit(model, random_seed=1).draws["sd"].mean()
    assert found == pytest.approx(special.softmax(log_density) @ sd, abs=0.04)
