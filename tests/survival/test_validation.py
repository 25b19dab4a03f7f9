"""Cross-validated scores against R and a plain loop. See tests/references/scores.R."""

import pickle

import numpy as np
import pandas as pd
import pytest

import ltsurv as lt

VETERAN = lt.datasets.veteran()
OPTIONS = {"time": "time", "event": "status", "family": "exponential"}
SAMPLE = ("chain", "draw")


@pytest.fixture(scope="module")
def fit():
    return lt.fit(lt.regression(VETERAN, "karno", **OPTIONS), random_seed=1)


def test_the_scores_of_the_fitted_rows_are_rs(fit):
    found = lt.concordance(fit, folds=None)
    assert (found, found.se) == pytest.approx((0.7092798728, 0.0225587172))
    assert pickle.loads(pickle.dumps(found)).lower == pytest.approx(found - 1.96 * found.se, 1e-4)
    assert lt.auc(fit, 90, folds=None) == pytest.approx(0.827060803)
    one = fit.thinned(1)
    slope = lt.calibration_slope(one.chosen(np.array([0])), 90, folds=None)
    assert slope * -one.draws["beta"][0, 1] == pytest.approx(-0.0504485104, rel=1e-6)


def test_kaplan_meier_takes_a_table_and_has_rs_intervals(fit):
    steps = lt.kaplan_meier(VETERAN, time="time", event="status")
    pd.testing.assert_frame_equal(steps, lt.kaplan_meier(fit))
    at = steps.set_index("time").asof([30.0, 100, 300])
    np.testing.assert_allclose(at["lower"], [0.616083777, 0.334194691, 0.0672179868])
    np.testing.assert_allclose(at["upper"], [0.769719665, 0.499464987, 0.1818945691])
    sizes = lt.kaplan_meier(fit, ["trt", "prior"]).groupby(["trt", "prior"])["at_risk"].max()
    assert sizes.tolist() == VETERAN.groupby(["trt", "prior"]).size().tolist()


def test_cross_validation_is_a_plain_loop_over_the_folds():
    table, formula = VETERAN.query("status == 1"), "karno + celltype + age + diagtime"
    fold = np.arange(len(table)) % 4
    fit = lt.fit(lt.regression(table, formula, **OPTIONS), random_seed=1)
    risk, pairs = np.empty(len(table)), np.zeros(2)
    for k in range(4):
        rest = lt.fit(lt.regression(table[fold != k], formula, **OPTIONS), random_seed=1)
        own = risk[fold == k] = 1 - lt.survival(rest, table[fold == k], 90).mean(SAMPLE).values
        time = table["time"].to_numpy()[fold == k]
        sooner = time[:, None] < time
        pairs += (sooner & (own[:, None] > own)).sum(), sooner.sum()
    failed = table["time"].to_numpy() <= 90
    brier = lt.brier_score(fit, 90, folds=fold)["brier"].item()
    assert brier == pytest.approx(np.mean((failed - risk) ** 2), abs=0.001)
    assert brier > lt.brier_score(fit, 90, folds=None)["brier"].item() + 0.01
    assert lt.concordance(fit, folds=fold) == pytest.approx(pairs[0] / pairs[1], abs=0.004)
    same = (fold[:, None] == fold) & failed[:, None] & ~failed
    assert lt.auc(fit, 90, folds=fold) == pytest.approx(
        (risk[:, None] > risk)[same].mean(), abs=0.008
    )


def noise(rng, rows, columns, signal=0.0):
    table = pd.DataFrame(rng.normal(size=(rows, columns))).add_prefix("x")
    formula = " + ".join(table)
    time, end = rng.exponential(np.exp(signal * table["x0"])), rng.uniform(1, 4, rows)
    return table.assign(time=np.minimum(time, end), status=time < end), formula


def test_fifty_covariates_of_noise_show_no_skill():
    table, formula = noise(np.random.default_rng(1), 300, 50)
    fit = lt.fit(lt.regression(table, formula, **OPTIONS), draws=400, random_seed=1)
    assert lt.concordance(fit, folds=None).lower > 0.57
    for found in (lt.concordance(fit, folds=5), lt.auc(fit, 0.7, folds=5)):
        assert found.lower < 0.5 < found.upper
    assert lt.brier_score(fit, 0.7, folds=5)["skill"].item() < 0
    slope = lt.calibration_slope(fit, 0.7, folds=5)
    assert slope.lower < 0 < slope.upper < 0.6


def test_the_errors_are_the_spread_over_new_samples():
    rng = np.random.default_rng(2)
    fit = lt.fit(lt.regression(*noise(rng, 300, 1, 0.7), **OPTIONS), random_seed=1).thinned(4)
    found = []
    for new in (noise(rng, 200, 1, 0.7)[0] for _ in range(60)):
        scores = [f(fit, 0.7, new) for f in (lt.auc, lt.calibration_slope)]
        row = lt.brier_score(fit, 0.7, new).iloc[0]
        own = [(row[k], (row[f"{k}_upper"] - row[k]) / 1.96) for k in ("brier", "skill")]
        found.append([*((score, score.se) for score in scores), *own])
    values, errors = np.transpose(found)
    np.testing.assert_allclose(errors.mean(axis=1), values.std(axis=1), rtol=0.3)


def test_a_weighted_row_is_shared_among_the_folds_as_its_copies_would_be():
    counted = VETERAN[:40].assign(n=3)
    copies = counted.loc[counted.index.repeat(3)]
    a = lt.fit(lt.regression(counted, "karno", weights="n", **OPTIONS), random_seed=1)
    b = lt.fit(lt.regression(copies, "karno", **OPTIONS), random_seed=1)
    first, second = (lt.concordance(fit, folds=3) for fit in (a, b))
    assert (first, first.se) == pytest.approx((second, second.se))


def test_a_learned_scale_matches_quadrature_and_survives_saving(tmp_path):
    table, formula = noise(np.random.default_rng(3), 60, 1, 0.4)
    priors = {"beta": lt.Prior("Normal", sigma=lt.Prior("HalfNormal", sigma=0.3))}
    priors["beta[Intercept]"] = lt.Prior("Normal", sigma=2)
    fit = lt.fit(lt.regression(table, formula, priors=priors, **OPTIONS), random_seed=1)
    level, z, scale = np.meshgrid(
        np.linspace(-1, 1, 41), np.linspace(-5, 5, 81), np.arange(0.005, 1.5, 0.01), sparse=True
    )
    log = -(z**2) / 2 - (scale / 0.3) ** 2 / 2 - level**2 / 8
    for x, time, status in table[["x0", "time", "status"]].to_numpy(float):
        eta = level + z * scale * x
        log = log - status * eta - time * np.exp(-eta)
    mass = np.exp(log - log.max()) / np.exp(log - log.max()).sum()
    assert fit.draws["beta_sigma"].mean() == pytest.approx((mass * scale).sum(), abs=0.012)
    assert fit.draws["beta"][:, 1].mean() == pytest.approx((mass * z * scale).sum(), abs=0.012)
    fit.save(tmp_path / "fit.nc")
    assert lt.load(tmp_path / "fit.nc").priors == fit.priors
    with pytest.raises(ValueError, match="neither well defined"):
        lt.elpd(fit, "aic")


def test_the_horseshoe_keeps_a_signal_and_shrinks_noise_in_any_units():
    table, formula = noise(np.random.default_rng(4), 200, 15, 0.8)
    units = 10.0 ** (np.arange(15) % 5 - 2)
    table[formula.split(" + ")] *= units
    plain, shrunk = (
        lt.fit(lt.regression(table, formula, priors=p, **OPTIONS), draws=300, random_seed=1)
        for p in ({}, {"beta": lt.Prior("Horseshoe")})
    )
    plain, shrunk = (fit.draws["beta"][:, 1:].mean(axis=0) * units for fit in (plain, shrunk))
    assert shrunk[0] == pytest.approx(0.8, abs=0.2)
    assert np.linalg.norm(shrunk[1:]) < 0.4 * np.linalg.norm(plain[1:])


def test_a_scalars_prior_may_hold_a_prior_and_bounds_may_not():
    shape = lt.Prior("LogNormal", mu=lt.Prior("Normal", mu=1, sigma=0.3), sigma=0.4)
    model = lt.regression(VETERAN, time="time", event="status", priors={"k": shape})
    logs = np.log(lt.sample_prior(model, draws=2000, random_seed=1).draws["k"])
    assert (logs.mean(), logs.std()) == pytest.approx((1, 0.5), abs=0.04)
    with pytest.raises(ValueError, match="Give a number"):
        lt.Prior("Uniform", upper=lt.Prior("HalfNormal"))
    with pytest.raises(ValueError, match="reaches outside"):
        lt.Prior("Normal", sigma=lt.Prior("Normal"))
    with pytest.raises(ValueError, match="for all the slopes"):
        lt.regression(VETERAN, time="time", event="status", priors={"k": lt.Prior("Horseshoe")})


def test_imputations_pool_by_rubins_rules_and_converge_apart():
    rng, gaps = np.random.default_rng(5), VETERAN.index % 3 == 0
    tables = [
        VETERAN.assign(karno=VETERAN["karno"].mask(gaps, rng.normal(60, 20, 137))) for _ in "abcd"
    ]
    fits = [lt.fit(lt.regression(table, "karno", **OPTIONS), random_seed=1) for table in tables]
    pooled, slopes = lt.pool(fits), np.array([fit.draws["beta"][:, 1] for fit in fits])
    row, between = pooled.summary().loc["beta[karno]"], slopes.mean(axis=1).var()
    assert row["sd"] ** 2 == pytest.approx(slopes.var(axis=1).mean() + between, rel=1e-3)
    assert row["missing_information"] == pytest.approx(between / row["sd"] ** 2, abs=0.01)
    assert pooled.converged
    assert row["r_hat"] < 1.01
    own = [lt.survival(fit, times=90, standardize=True).values for fit in fits]
    np.testing.assert_allclose(lt.survival(pooled, times=90, standardize=True), np.vstack(own))
    assert lt.ratios(pooled).loc["karno", "mean"] == pytest.approx(np.exp(slopes).mean())
    centred = lt.pool(lt.fit(lt.regression(t, "scale(karno)", **OPTIONS)) for t in tables[:2])
    with pytest.raises(ValueError, match="mean something else"):
        centred.summary()
    with pytest.raises(ValueError, match="differ in their model"):
        lt.pool([fits[0], next(iter(centred.fits.values()))])


def test_one_error_names_the_gaps_in_every_column_that_is_used():
    table = VETERAN.mask(VETERAN.index.to_numpy()[:, None] % 40 == np.arange(8)).assign(
        time=1, status=1
    )
    with pytest.raises(lt.DataError, match=r'So is "age" in 4, which makes 8 of the 137 rows'):
        lt.regression(table, "karno + log(age)", **OPTIONS)
