"""Checks against R's survival package (see checks_reference.R), and on simulated data."""

import numpy as np
import pandas as pd
import pytest

import ltsurv as lt
from ltsurv.censoring import Lifetimes
from ltsurv.checks.estimators import estimate
from ltsurv.checks.ranking import harrell
from ltsurv.workflow.results import replicate

pytestmark = pytest.mark.filterwarnings("ignore::ltsurv.ConvergenceWarning")

VETERAN = lt.datasets.veteran()
NUMBER = np.arange(1, 138)
LATE = VETERAN.assign(entry=np.floor(VETERAN["time"] * (NUMBER % 4) / 5), w=1 + NUMBER % 3)


def fitted(data, formula="1", family="weibull", **options):
    options = options or {"time": "time", "event": "status"}
    model = lt.regression(data, formula, family=family, **options)
    return lt.fit(model, method="independence", draws=250, random_seed=1)


def at(table, times):
    return table.set_index("time")["survival"].asof(times).to_numpy()


@pytest.fixture(scope="module")
def plain():
    return fitted(VETERAN, "karno")


@pytest.fixture(scope="module")
def late():
    return fitted(LATE, "karno", time="time", event="status", entry="entry", weights="w")


@pytest.fixture(scope="module")
def turbine():
    return fitted(lt.datasets.turbine(), time=("lower", "upper"), weights="parts")


def test_kaplan_meier_matches_r(plain, late):
    times = [10, 30, 100, 300]
    expected = [0.8978102190, 0.7004350070, 0.4179945072, 0.1170586388]
    assert at(lt.kaplan_meier(plain), times) == pytest.approx(expected)
    expected = [0.71075170967, 0.43070786614, 0.20383575267, 0.03824405898]
    assert at(lt.kaplan_meier(late), times) == pytest.approx(expected)
    assert late.recipe.times.at_risk(np.array(times)).tolist() == [89, 108, 88, 23]
    assert lt.kaplan_meier(plain, "trt").groupby("trt")["at_risk"].max().tolist() == [69, 68]


def test_turnbull_on_one_schedule_is_the_share_not_yet_cracked(turbine):
    expected = 1 - np.cumsum([5, 16, 12, 18, 18, 2, 6, 17]) / 167
    assert lt.kaplan_meier(turbine)["survival"].to_numpy() == pytest.approx(expected)


def test_turnbull_on_overlapping_intervals_matches_r():
    gap, died, time = np.array([20, 30, 50])[NUMBER % 3], VETERAN["status"] == 1, VETERAN["time"]
    lower = np.where(died, (np.ceil(time / gap) - 1) * gap, time)
    steps = estimate(
        Lifetimes(lower, np.where(died, lower + gap, np.inf), np.zeros(137), np.ones(137))
    )
    expected = [0.7728669832, 0.5388492461, 0.4042855015, 0.1167778818]
    assert steps.at([20, 60, 100, 300]) == pytest.approx(expected, abs=1e-3)  # R stops early


@pytest.mark.parametrize("rough", [False, True])
def test_turnbull_allows_for_delayed_entry(rough):
    rng = np.random.default_rng(1)
    time, entry = rng.exponential(size=40_000), rng.integers(0, 100, 40_000) / 100
    lower = entry + np.floor((time - entry) / 0.1) * 0.1
    sample = Lifetimes(lower.round(2), (lower + 0.1).round(2), entry, np.ones(len(time))).take(
        time > entry
    )
    steps, times = estimate(sample, rough=rough), np.array([0.5, 1, 2])
    assert steps.at(times) / steps.at(0.2) == pytest.approx(np.exp(0.2 - times), abs=0.03)


def test_concordance_matches_r(plain, late):
    assert lt.concordance(plain, folds=None) == pytest.approx(0.7092798728)
    assert lt.concordance(late, folds=None) == pytest.approx(0.6542453322)


def test_concordance_compares_only_intervals_that_do_not_overlap():
    sample = Lifetimes(np.array([0, 1, 2.0]), np.array([2, 3, np.inf]), np.zeros(3), np.ones(3))
    assert harrell([(sample, np.array([2, 9, 1]), np.arange(3), np.ones(3))], 0.95) == 1


def test_scores_take_held_out_rows(plain):
    reversed_scores = VETERAN.assign(karno=110 - VETERAN["karno"])
    assert lt.concordance(plain, reversed_scores) == pytest.approx(1 - 0.7092798728)
    assert lt.brier_score(plain, 90, reversed_scores)["skill"].item() < 0


def test_brier_score_matches_r():
    fit = fitted(lt.datasets.colon(), "node4", "exponential", time="years", event="status")
    scales = np.log(-6 / np.log1p(-np.array([0.3712497329, 0.6902554452])))
    idata = fit.idata.copy(deep=True)
    idata["posterior"]["beta"].values[:] = [scales[0], scales[1] - scales[0]]
    score = lt.brier_score(lt.Fit(fit.model, idata), 6, folds=None).loc[6]
    assert score["brier"] == pytest.approx(0.2295031758)
    assert score["skill"] == pytest.approx(0.07441645647)


def test_calibration_in_one_bin_is_kaplan_meier(plain):
    row = lt.calibration(plain, 100, bins=1, folds=None).iloc[0]
    assert row["observed"] == pytest.approx(1 - 0.4179945072)
    assert row["predicted"] == pytest.approx(1 - lt.survival(plain, times=100).mean())
    assert row["upper"] - row["lower"] == pytest.approx(2 * 1.96 * 0.0425, rel=0.05)  # Greenwood's


def test_a_horizon_inside_an_interval_or_beyond_the_data_is_refused(turbine):
    assert lt.brier_score(turbine, 606)["null"].item() == pytest.approx(21 / 167 * 146 / 167)
    with pytest.raises(ValueError, match="inside the interval"):
        lt.brier_score(turbine, 500)
    with pytest.raises(ValueError, match="outside the follow-up"):
        lt.calibration(turbine, 5000)


def test_residuals_are_the_hazard_accumulated_since_entry(late):
    scale, k = (
        np.exp(late.draws["beta"] @ np.c_[np.ones(137), LATE["karno"]].T),
        late.draws["k"][:, None],
    )
    spent = (LATE["time"].to_numpy() / scale) ** k - (LATE["entry"].to_numpy() / scale) ** k
    found = lt.residuals(late, draws=None)
    assert found["lower"].to_numpy() == pytest.approx(spent.mean(axis=0))
    assert (np.isinf(found["upper"]) == (LATE["status"] == 0)).all()


@pytest.fixture(scope="module")
def simulated():
    rng = np.random.default_rng(2)
    time, entry = rng.weibull(2, 1500), rng.uniform(0, 0.5, 1500) * (rng.random(1500) < 0.5)
    end = entry + rng.uniform(0, 2, 1500)
    data = pd.DataFrame({"time": np.minimum(time, end), "status": time < end, "entry": entry})
    return data[time > entry]


def test_replicates_keep_entry_and_censoring(simulated):
    fit = fitted(simulated, time="time", event="status", entry="entry")
    found = replicate(fit.recipe, fit.thinned(100), np.random.default_rng(1))
    lower, censored = found["lower"].values, ~simulated["status"].to_numpy()
    assert (lower > simulated["entry"].to_numpy()).all()
    assert (lower[..., censored] <= simulated["time"].to_numpy()[censored]).all()
    assert np.isinf(found["upper"]).mean().item() == pytest.approx(censored.mean(), abs=0.02)


def test_replicates_of_inspections_are_intervals_on_the_same_schedule(turbine):
    found = replicate(turbine.recipe, turbine, np.random.default_rng(1))
    pairs = set(zip(found["lower"].values.flat, found["upper"].values.flat, strict=True))
    assert pairs == set(
        lt.datasets.turbine()[["lower", "upper"]].itertuples(index=False, name=None)
    )


@pytest.mark.parametrize(("family", "passes"), [("weibull", True), ("exponential", False)])
def test_the_predictive_check_passes_the_true_family_only(simulated, family, passes):
    fit = fitted(simulated, family=family, time="time", event="status", entry="entry")
    check = lt.predictive_check(fit, [0.3, 0.8, 1.5], random_seed=1)
    below = (check["replicated"] < check["observed"]).mean(("chain", "draw"))
    assert bool(((below > 0.01) & (below < 0.99)).all()) == passes


def test_a_weighted_row_is_replicated_as_that_many_lifetimes(turbine):
    spread = lt.predictive_check(turbine, [1932], random_seed=1)["replicated"].std().item()
    binomial = np.sqrt(73 * 94 / 167**3)
    assert spread == pytest.approx(np.sqrt(2) * binomial, rel=0.2)


def test_net_survival_is_not_compared_with_deaths_from_all_causes():
    fit = fitted(VETERAN.assign(b=0.001), time="time", event="status", background_hazard="b")
    with pytest.raises(ValueError, match="life_table="):
        lt.residuals(fit)
    life_table = pd.DataFrame({"time": [0], "hazard": [0.001]})
    assert lt.residuals(fit, life_table=life_table)["lower"].sum() == pytest.approx(128, rel=0.05)
