import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import hierarchical as hi

COUNTS = pd.DataFrame({"x": [0, 3, 3, 40, 1_000_000], "n": [2, 5, 5, 900, 3_000_000]})


def pointwise(model, **point):
    values = {f"{name}_log__": np.log(value) for name, value in point.items()}
    return model.compile_logp(model.observed_RVs, sum=False, mode="FAST_COMPILE")(values)[0]


def test_the_poisson_density_is_scipys():
    model = hi.rates(COUNTS, count="x", exposure="n")
    expected = stats.poisson.logpmf(COUNTS.x, 0.3 * COUNTS.n)
    np.testing.assert_allclose(pointwise(model, rate=0.3), expected, rtol=1e-9)


@pytest.mark.parametrize("kappa", [1e-3, 1.5, 1e5])
def test_the_negative_binomial_density_is_scipys(kappa):
    model = hi.rates(COUNTS, count="x", exposure="n", family="negative_binomial")
    expected = stats.nbinom.logpmf(COUNTS.x, kappa, kappa / (kappa + 0.3 * COUNTS.n))
    np.testing.assert_allclose(pointwise(model, rate=0.3, kappa=kappa), expected, rtol=1e-7)


@pytest.mark.filterwarnings("ignore:.*adds the trials up")
def test_a_trials_term_is_the_binomial_density_of_both_arms():
    trials = pd.DataFrame({"rt": [0, 7, 9], "nt": [15, 20, 9], "rc": [2, 0, 4], "nc": [13, 8, 11]})
    fit = hi.fit(hi.meta_analysis(trials, pooling="complete"), random_seed=1)
    baseline, effect = fit.draws["baseline"][:, None], fit.draws["effect"][:, None]
    expected = stats.binom.logpmf(trials.rt, trials.nt, special.expit(baseline + effect / 2))
    expected += stats.binom.logpmf(trials.rc, trials.nc, special.expit(baseline - effect / 2))
    np.testing.assert_allclose(fit.idata["log_likelihood"]["y"].values.reshape(-1, 3), expected)


def test_pymc_draws_negative_binomial_counts_with_the_stated_variance():
    table = pd.DataFrame({"x": np.arange(20_000) % 7})
    model = pm.do(
        hi.rates(table, count="x", family="negative_binomial"), {"rate": 4.0, "kappa": 2.0}
    )
    counts = pm.draw(model["y"], random_seed=1, mode="FAST_COMPILE")
    assert counts.mean() == pytest.approx(4, rel=0.03)
    assert counts.var() == pytest.approx(4 + 4**2 / 2, rel=0.06)


def test_plain_pymc_sampling_and_scoring_agree_with_fit():
    model = hi.book.cancer("negative_binomial", hi.datasets.cancer().head(100))
    idata = pm.sample(model=model, chains=2, cores=1, random_seed=1, progressbar=False)
    pm.compute_log_likelihood(idata, model=model, progressbar=False)
    assert az.loo(idata).elpd == pytest.approx(hi.elpd(hi.fit(model, random_seed=1)).elpd, abs=0.3)
