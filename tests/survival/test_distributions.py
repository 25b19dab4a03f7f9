import numpy as np
import pymc as pm
import pytest
from scipy import stats

import ltsurv as lt


def value(expression):
    return expression.eval(mode="FAST_COMPILE")


def ltw_survival(t, k, scale):
    return np.log1p(np.exp(-((t / scale) ** k))) / np.log(2)


def test_lte_has_its_exact_values():
    lte = lt.LTE.dist(scale=1)
    assert value(pm.logp(lte, 1)) == pytest.approx(-0.9467487669, abs=1e-10)
    assert value(pm.logccdf(lte, [1, 800])) == pytest.approx(
        [-0.7942034548, -799.633487079], abs=1e-9
    )
    assert value(pm.logcdf(lte, 1e-12)) == pytest.approx(-27.95765538, abs=1e-8)
    assert value(pm.icdf(lte, 0.5)) == pytest.approx(0.881374, abs=1e-6)


def test_values_outside_the_support_have_no_density():
    ltw, t = lt.LTW.dist(k=2, scale=3), np.array([-1, np.inf])
    np.testing.assert_array_equal(value(pm.logp(ltw, t)), [-np.inf, -np.inf])
    np.testing.assert_array_equal(value(pm.logcdf(ltw, t)), [-np.inf, 0])
    np.testing.assert_array_equal(value(pm.logccdf(ltw, t)), [0, -np.inf])
    with pytest.raises(pm.logprob.utils.ParameterValueError):
        value(pm.logp(lt.LTW.dist(k=-1, scale=3), 1.0))


def test_draws_follow_the_distribution_for_each_parameter():
    ltw = lt.LTW.dist(k=[0.7, 3], scale=2, shape=(4000, 2))
    draws = pm.draw(ltw, random_seed=1, mode="FAST_COMPILE")
    for column, k in zip(draws.T, (0.7, 3), strict=True):
        assert stats.kstest(column, lambda t, k=k: 1 - ltw_survival(t, k, 2)).pvalue > 0.01
    pair = pm.draw(lt.LTE.dist(scale=[1.0, 1.0]), random_seed=1, mode="FAST_COMPILE")
    assert pair[0] != pair[1]


def test_censoring_and_truncation_use_the_stable_tail():
    censored = pm.Censored.dist(lt.LTE.dist(scale=1.0), lower=None, upper=800)
    assert value(pm.logp(censored, 800)) == pytest.approx(-799.633487079)
    truncated = pm.Truncated.dist(lt.LTE.dist(scale=1.0), lower=800)
    assert value(pm.logp(truncated, 801)) == pytest.approx(-1)
    between = pm.Truncated.dist(lt.LTW.dist(k=2.0, scale=1.0), lower=1, upper=2, shape=50)
    draws = pm.draw(between, random_seed=1, mode="FAST_COMPILE")
    assert 1 < draws.min() < draws.max() < 2


def test_a_latent_variable_starts_at_its_median_and_is_sampled_correctly():
    with pm.Model() as model:
        lt.LTE("t", scale=1.0)
    assert np.exp(model.initial_point()["t_log__"]) == pytest.approx(0.881374, abs=1e-6)
    mean = lt.fit(model, random_seed=1).posterior["t"].mean()
    assert mean == pytest.approx(np.pi**2 / (12 * np.log(2)), abs=0.06)


def test_a_hand_written_censored_model_matches_the_factory():
    data = lt.datasets.veteran()
    with pm.Model() as model:
        scale, k = pm.math.exp(pm.Normal("b", 0, 10)), pm.LogNormal("k")
        limit = np.where(data.status == 1, np.inf, data.time)
        pm.Censored("t", lt.LTW.dist(k=k, scale=scale), None, limit, observed=data.time * 1.0)
    factory = lt.regression(data, time="time", event="status")
    scores = [lt.elpd(lt.fit(m, random_seed=1)).elpd for m in (model, factory)]
    assert scores[0] == pytest.approx(scores[1], abs=0.2)
