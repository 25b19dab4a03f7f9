"""Frailty, cure, background hazards and splines recover the values that simulated their data."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import ltsurv as lt

pytestmark = pytest.mark.filterwarnings(
    "error::ltsurv.ConvergenceWarning", "error::ltsurv.PriorWarning"
)

BETA, K = np.array([1.0, 0.5]), 1.4


def patients(rng, rows, frailty=0.0):
    """Two arms with Weibull lifetimes, of scales 2.7 and 4.5."""
    arm = rng.integers(0, 2, rows)
    lifetime = np.exp(BETA[0] + BETA[1] * arm + frailty) * rng.weibull(K, rows)
    return pd.DataFrame({"arm": arm, "lifetime": lifetime})


def fit_to(table, rng, follow_up, family="weibull", **options):
    end = follow_up * rng.uniform(0.6, 1, len(table))
    table = table.assign(time=np.minimum(table["lifetime"], end), event=table["lifetime"] <= end)
    model = lt.regression(table, "arm", time="time", event="event", family=family, **options)
    return lt.fit(model, random_seed=1)


def assert_recovers(draws, truth, within):
    """The truth is within 3.5 posterior SDs, and those SDs are small enough for that to count."""
    np.testing.assert_array_less(abs(draws.mean(axis=0) - truth), 3.5 * draws.std(axis=0))
    np.testing.assert_array_less(draws.std(axis=0), within)


def assert_recovers_weibull(fit, within=0.1):
    assert_recovers(fit.draws["beta"], BETA, within)
    assert_recovers(fit.draws["k"], K, within)


def clustered(rng, groups, each, sd=0.6):
    effects, centre = rng.normal(0, sd, groups), np.repeat(np.arange(groups), each)
    return patients(rng, len(centre), effects[centre]).assign(centre=centre), effects


def test_frailty_in_500_small_groups_is_recovered_without_divergences():
    rng = np.random.default_rng(1)
    table, effects = clustered(rng, 500, 3)
    fit = fit_to(table, rng, 10, frailty="centre")
    assert fit.diagnostics.divergences == 0
    assert_recovers_weibull(fit)
    assert_recovers(fit.draws["frailty_sd"], 0.6, 0.05)
    lower, upper = np.quantile(fit.draws["frailty"], [0.025, 0.975], axis=0)
    assert 0.91 < np.mean((lower < effects) & (effects < upper)) < 0.99


@pytest.mark.parametrize("sd", [0.0, 0.6])
def test_five_groups_give_no_divergences_whether_or_not_they_differ(sd):
    rng = np.random.default_rng(2)
    table, effects = clustered(rng, 5, 60, sd)
    fit = fit_to(table, rng, 10, frailty="centre")
    assert fit.diagnostics.divergences == 0
    # Five groups fix their own levels well, and the population's mean poorly.
    assert_recovers(fit.draws["beta"][:, :1] + fit.draws["frailty"], BETA[0] + effects, 0.2)


def test_a_cure_fraction_that_differs_by_arm_is_recovered():
    rng = np.random.default_rng(3)
    table = patients(rng, 2000)
    table.loc[rng.random(2000) < expit(-1 + 0.8 * table["arm"]), "lifetime"] = np.inf
    fit = fit_to(table, rng, 25, cure="arm")
    assert_recovers_weibull(fit)
    assert_recovers(fit.draws["cure_beta"], [-1, 0.8], 0.15)


def test_frailty_and_cure_are_recovered_together():
    rng = np.random.default_rng(4)
    table, _ = clustered(rng, 40, 20, sd=0.4)
    table.loc[rng.random(len(table)) < expit(-0.8), "lifetime"] = np.inf
    fit = fit_to(table, rng, 40, frailty="centre", cure="1")
    assert fit.diagnostics.divergences == 0
    assert_recovers_weibull(fit)
    assert_recovers(fit.draws["frailty_sd"], 0.4, 0.1)
    assert_recovers(fit.draws["cure_beta"], [-0.8], 0.1)


def test_a_cure_fraction_beyond_the_follow_up_is_reported_as_unidentified():
    rng = np.random.default_rng(5)
    table = patients(rng, 300)
    table.loc[rng.random(300) < 0.3, "lifetime"] = np.inf
    with pytest.warns(lt.PriorWarning, match="cannot identify the cure fraction"):
        fit = fit_to(table, rng, 2, cure="1")
    assert "cannot identify" in repr(fit)


@pytest.mark.parametrize("delayed", [False, True])
def test_the_excess_hazard_is_recovered_beside_a_rising_background(delayed):
    rng = np.random.default_rng(6)
    table = patients(rng, 4000)
    # Other causes have a Gompertz hazard, level * exp(0.1 t).
    level = rng.uniform(0.02, 0.2, len(table))
    other = np.log1p(0.1 * rng.exponential(size=len(table)) / level) / 0.1
    table["lifetime"] = np.minimum(table["lifetime"], other)
    table["expected"] = level * np.exp(0.1 * table["lifetime"])
    table["entry"] = delayed * rng.uniform(0, 2, len(table))
    table = table[table["lifetime"] > table["entry"]]

    fit = fit_to(table, rng, 8, background_hazard="expected", entry="entry")
    assert_recovers_weibull(fit)
    all_causes = fit_to(table, rng, 8, entry="entry").draws["beta"][:, 0]
    assert np.quantile(all_causes, 0.999) < BETA[0]


def test_a_spline_recovers_a_bathtub_hazard_and_its_hazard_ratio():
    rng = np.random.default_rng(7)
    grid = np.linspace(0, 12, 12_001)
    cumulative = 0.4 * -np.expm1(-grid) + 0.03 * grid + (grid / 7) ** 4
    arm = rng.integers(0, 2, 2000)
    lifetime = np.interp(rng.exponential(size=2000) / np.exp(-0.5 * arm), cumulative, grid)
    fit = fit_to(pd.DataFrame({"arm": arm, "lifetime": lifetime}), rng, 10, family="spline")

    assert_recovers(fit.draws["beta"][:, 1], -0.5, 0.07)
    times = [0.5, 1, 2, 4, 6, 8]
    survival = lt.survival(fit, pd.DataFrame({"arm": [0]}), times=times).values.reshape(-1, 6)
    assert_recovers(survival, np.exp(-np.interp(times, grid, cumulative)), 0.02)
