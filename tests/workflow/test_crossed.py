"""The core holds a model that has two crossed grouping factors."""

from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import toy_model
import xarray as xr
from scipy import special, stats

import hierarchical as hi


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(1)
    rows = pd.DataFrame({"rater": np.repeat(range(14), 9), "item": np.tile(list("abcdefghi"), 14)})
    rows["x"] = rng.normal(size=126)
    effects = rng.normal(0, 0.6, 14)[rows.rater] + np.tile(rng.normal(0, 0.4, 9), 14)
    return rows.assign(n=rng.poisson(np.exp(1 + 0.3 * rows.x + effects)))


@pytest.fixture(scope="module")
def fit(data):
    return hi.fit(toy_model.crossed(data, "x", y="n", factors=["rater", "item"]), random_seed=1)


def test_the_model_takes_under_a_hundred_lines():
    assert len(Path(toy_model.__file__).read_text().splitlines()) < 100


def test_it_agrees_with_pymc_on_a_model_written_by_hand(data, fit):
    assert fit.diagnostics.converged
    with pm.Model():
        level = pm.StudentT("level", 4, mu=np.log(data.n.mean()), sigma=2.5)
        slope = pm.StudentT("slope", 4, sigma=2.5 / data.x.std(ddof=0))
        log_mean = level + slope * (data.x - data.x.mean()).to_numpy()
        for name in ("rater", "item"):
            codes, labels = pd.factorize(data[name])
            log_mean += pm.Normal(
                f"{name}_effect", 0, pm.HalfCauchy(f"{name}_sd", 1), shape=len(labels)
            )[codes]
        pm.Poisson("n", pm.math.exp(log_mean), observed=data.n)
        plain = pm.sample(3000, chains=2, cores=1, random_seed=1, progressbar=False).posterior
    found = fit.draws | {"slope": fit.draws["beta"][:, 1]}
    for name in ("slope", "rater_sd", "item_sd", "rater_effect", "item_effect"):
        expected = np.concatenate(plain[name].values)
        assert np.abs((found[name].mean(0) - expected.mean(0)) / expected.std(0)).max() < 0.15, name
        np.testing.assert_allclose(found[name].std(0), expected.std(0), rtol=0.15)


def test_each_factor_may_have_a_known_group_or_a_new_one(fit):
    new = {"x": 0.0, "rater": [3, "new", 3, "new"], "item": ["a", "a", "new", "new"]}
    log_mean = np.log(hi.predict(fit, new, random_seed=1).values.reshape(fit.size, 4))
    p = fit.draws
    known = p["beta"][:, 0] + p["rater_effect"][:, 3] + p["item_effect"][:, 0]
    np.testing.assert_allclose(log_mean[:, 0], known)
    rater = (log_mean[:, 1] - known + p["rater_effect"][:, 3]) / p["rater_sd"]
    item = (log_mean[:, 2] - known + p["item_effect"][:, 0]) / p["item_sd"]
    assert all(stats.kstest(z, "norm").pvalue > 0.001 for z in (rater, item))
    np.testing.assert_allclose(log_mean[:, 3], log_mean[:, 1] + log_mean[:, 2] - known)
    assert list(hi.new_group(fit)) == ["rater_effect", "item_effect"]


def test_a_new_rater_is_scored_with_its_effect_integrated_out(data, fit):
    fit = fit.thinned(400)
    p, z = fit.draws, np.linspace(-7, 7, 281)
    first = data[:9]
    fixed = p["beta"] @ np.vstack([np.ones(9), first.x]) + p["item_effect"]
    log_mean = fixed[:, None] + (p["rater_sd"][:, None] * z)[..., None]
    terms = stats.poisson.logpmf(first.n, np.exp(log_mean)).sum(axis=2) + stats.norm.logpdf(z)
    marginal = special.logsumexp(terms, axis=1) + np.log(z[1] - z[0])
    expected = special.logsumexp(marginal) - np.log(400) - marginal.var(ddof=1)
    assert hi.elpd(fit, "waic", group="rater").elpd_i[0] == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("group", [None, "item"])
def test_refits_agree_with_importance_sampling(fit, group):
    folds = 9 if group else 10
    assert hi.elpd(fit, "kfold", folds=folds, group=group).elpd == pytest.approx(
        hi.elpd(fit, group=group).elpd, abs=1 if group else 6
    )


def test_it_is_saved_and_loaded_whole(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    loaded = toy_model.load(tmp_path / "fit.nc")
    xr.testing.assert_equal(loaded.idata, fit.idata)
    assert hi.log_evidence(loaded) == hi.log_evidence(fit)
