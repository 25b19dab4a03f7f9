import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import hierarchical as hi
from ltsurv.workflow.modelling import Origin

pytestmark = pytest.mark.filterwarnings("error::hierarchical.ConvergenceWarning")
TRIALS = hi.datasets.beta_blockers()


def fitted(data=TRIALS, *arms, **options):
    return hi.fit(hi.meta_analysis(data, *arms, **options), random_seed=1)


def assert_alike(a, b):
    np.testing.assert_array_less(np.abs(a.mean(axis=0) - b.mean(axis=0)), 0.15 * a.std(axis=0))
    np.testing.assert_allclose(a.std(axis=0), b.std(axis=0), rtol=0.15)


@pytest.fixture(scope="module")
def partial():
    return fitted(study="trial")


@pytest.fixture(scope="module")
def moderated():
    rng = np.random.default_rng(3)
    year = rng.integers(1990, 2020, 30)
    baseline, effect = rng.normal(-1.5, 0.5, 30), rng.normal(-0.04 * (year - 2000), 0.1)
    events = [rng.binomial(2000, special.expit(baseline + s * effect)) for s in (0.5, -0.5)]
    data = pd.DataFrame({"rt": events[0], "rc": events[1], "nt": 2000, "nc": 2000, "year": year})
    data["name"] = rng.permutation(30)
    return data, fitted(data, study="name", moderators="year")


def test_swapping_the_arms_only_flips_the_effects_sign(partial):
    swapped = fitted(TRIALS, ("rc", "nc"), ("rt", "nt"), study="trial")
    for name, sign in {"effect": -1, "effect_mean": -1, "effect_sd": 1, "baseline": 1}.items():
        assert_alike(partial.draws[name], sign * swapped.draws[name])


def test_the_density_is_exactly_symmetric_in_the_arms():
    models = [hi.meta_analysis(TRIALS), hi.meta_analysis(TRIALS, ("rc", "nc"), ("rt", "nt"))]
    for model in models:  # What was measured by finite differences only sets the coordinates.
        for each in Origin.of(model).declared.approximations:
            slopes = [v for coupling in each.couplings.values() for v in coupling.slopes]
            for data in [*each.slope, *(v for row in each.curvature for v in row), *slopes]:
                data.set_value(0 * data.get_value())
    rng = np.random.default_rng(1)
    point = {v.name: rng.normal(size=22 if v.ndim else ()) for v in models[0].value_vars}
    mirror = {
        name: -v if name in ("effect_raw", "effect_mean_rescaled__") else v
        for name, v in point.items()
    }
    a, b = (
        m.compile_logp(mode="FAST_COMPILE")(p) for m, p in zip(models, (point, mirror), strict=True)
    )
    assert a == pytest.approx(b, abs=1e-8)


def test_mirrored_trials_with_an_empty_arm_centre_on_no_effect():
    data = pd.DataFrame({"rt": [0, 2], "nt": [15, 13], "rc": [2, 0], "nc": [13, 15]})
    with pytest.warns(hi.PriorWarning, match="effect_sd rests on the prior"):
        effect = fitted(data).draws["effect_mean"]
    assert abs(effect.mean()) < 0.1 * effect.std()


def test_a_trial_with_an_empty_arm_has_the_posterior_of_quadrature():
    data = pd.DataFrame({"rt": [0, 5], "nt": [15, 40], "rc": [2, 9], "nc": [13, 40]})
    priors = {"baseline": hi.Prior("Normal", mu=-1, sigma=2), "effect": hi.Prior("Normal", sigma=2)}
    with pytest.warns(hi.PriorWarning, match="trials 0, no patient has the event"):
        draws = fitted(data, pooling="none", priors=priors).draws["effect"][:, 0]
    baseline, effect = np.meshgrid(np.linspace(-12, 4, 400), np.linspace(-12, 8, 400))
    density = stats.norm.pdf(baseline, -1, 2) * stats.norm.pdf(effect, 0, 2)
    density *= stats.binom.pmf(0, 15, special.expit(baseline + effect / 2))
    density *= stats.binom.pmf(2, 13, special.expit(baseline - effect / 2))
    mean = np.average(effect, weights=density)
    sd = np.sqrt(np.average((effect - mean) ** 2, weights=density))
    assert (draws.mean(), draws.std()) == pytest.approx((mean, sd), abs=0.1 * sd)


def test_row_order_and_labels_do_not_matter(partial):
    shuffled = TRIALS.sample(frac=1, random_state=1).assign(trial=lambda d: 100 - d.trial)
    other = fitted(shuffled, study="trial")
    assert_alike(partial.draws["effect"], other.draws["effect"][:, ::-1])


def test_a_duplicated_index_still_gives_each_trial_its_own_effect():
    model = hi.meta_analysis(TRIALS.set_axis([7] * 22))
    assert model.coords["study"] == tuple(range(22))


def test_a_moderator_is_recovered_and_each_effect_includes_it(moderated):
    data, fit = moderated
    slope = fit.draws["beta"][:, 0]
    assert slope.mean() == pytest.approx(-0.04, abs=3 * slope.std())
    observed = special.logit(data.rt / data.nt) - special.logit(data.rc / data.nc)
    effects = fit.posterior["effect"].mean(("chain", "draw")).sel(study=data.name.values)
    np.testing.assert_allclose(effects, observed, atol=0.25)


def test_the_odds_ratio_holds_at_the_given_or_the_mean_moderators(moderated):
    data, fit = moderated
    at = hi.odds_ratio(fit, pd.DataFrame({"year": [2000, data.year.mean()]}))
    assert float(at.isel(row=0).median()) == pytest.approx(1, abs=0.1)
    np.testing.assert_allclose(at.isel(row=1), hi.odds_ratio(fit))


def test_the_number_needed_to_treat_inverts_the_risk_reduction(partial):
    ratio = np.exp(np.median(partial.draws["effect_mean"]))
    table = hi.number_needed_to_treat(partial, 0.2).iloc[0]
    assert table["median"] == pytest.approx(1 / (0.2 - ratio / (4 + ratio)), rel=1e-4)
    assert 0 < table["best"] < table["median"] < table["worst"]
    in_a_new_trial = hi.number_needed_to_treat(partial, 0.2, new_trial=True, random_seed=1)
    assert in_a_new_trial["worst"].item() < 0


def test_i_squared_of_equal_trials_compares_tau_with_their_variance():
    data = pd.DataFrame({"rt": [500] * 5, "nt": 1000, "rc": 500, "nc": 1000})
    table = hi.heterogeneity(hi.sample_prior(hi.meta_analysis(data), random_seed=1))["median"]
    tau = table["effect_sd"]
    assert table["i_squared"] == pytest.approx(tau**2 / (tau**2 + 4 / 500), rel=1e-3)


def test_influence_gives_the_odds_ratio_of_the_other_trials():
    data = pd.DataFrame({"rt": [100, 110, 90, 300], "nt": 1000, "rc": 200, "nc": 1000})
    table = hi.influence(fitted(data, pooling="complete"), random_seed=1)
    assert table["shift"].abs().idxmax() == 3
    assert table.loc[3, "odds_ratio"] == pytest.approx((300 / 2700) / (600 / 2400), rel=0.01)


# Each trial's odds ratio is near 0.5, but most treated patients are in the high-risk trial.
SIMPSON = pd.DataFrame(
    {"rt": [600, 11, 100], "nt": [1800, 200, 900], "rc": [100, 180, 200], "nc": [200, 1800, 1000]}
)


def logistic_regression(data, *moderators):
    """Estimates and standard errors of the effect and slopes, with an intercept for each trial."""
    trial, own = np.eye(len(data)), np.column_stack([np.ones(len(data)), *moderators])
    X = np.block([[trial, own], [trial, 0 * own]])
    events, patients = np.r_[data.rt, data.rc], np.r_[data.nt, data.nc]
    estimate = np.zeros(X.shape[1])
    for _ in range(25):
        risk = special.expit(X @ estimate)
        information = X.T * (patients * risk * (1 - risk)) @ X
        estimate += np.linalg.solve(information, X.T @ (events - patients * risk))
    return estimate[len(data) :], np.sqrt(np.diag(np.linalg.inv(information)))[len(data) :]


@pytest.mark.parametrize("data", [SIMPSON, TRIALS], ids=["unequal arms", "beta-blockers"])
def test_a_common_effect_is_that_of_a_logistic_regression_with_trial_intercepts(data):
    fit = fitted(data, pooling="common")
    (estimate,), (error,) = logistic_regression(data)
    effect = np.log(hi.odds_ratio(fit))
    assert (effect.mean(), effect.std()) == pytest.approx((estimate, error), abs=0.12 * error)
    events = hi.predict(fit, outcome="treated") + hi.predict(fit, outcome="control")
    np.testing.assert_allclose(
        events.mean(("chain", "draw")), data.rt + data.rc, rtol=0.02, atol=0.7
    )


def test_a_common_effect_takes_moderators_and_survives_saving(moderated, tmp_path):
    data = moderated[0].head(10)
    fitted(data, study="name", pooling="common", moderators="year").save(tmp_path / "common.nc")
    draws = hi.load(tmp_path / "common.nc").draws
    estimates, errors = logistic_regression(data, data.year)
    found = np.column_stack([draws["effect"], draws["beta"]])
    np.testing.assert_array_less(np.abs(found.mean(axis=0) - estimates), 0.12 * errors)
    np.testing.assert_allclose(found.std(axis=0), errors, rtol=0.1)


def test_complete_pooling_warns_only_if_adding_the_trials_up_changes_the_answer(recwarn):
    hi.meta_analysis(TRIALS, pooling="complete")
    assert not recwarn
    # (711 / 2189) / (480 / 2520) = 1.71
    with pytest.warns(hi.DataWarning, match=r'of 1\.71, but within trials it is 0\.50.*"common"'):
        hi.meta_analysis(SIMPSON, pooling="complete")


def test_an_arm_with_no_events_fits_and_says_that_the_prior_decides():
    with pytest.warns(hi.PriorWarning, match="No treated patient has the event"):
        fit = fitted(TRIALS.head(3).assign(rt=0), pooling="complete")
    assert fit.draws["effect"].mean() < -2


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("rt", 2.5, '"rt" is not a whole number in row 3'),
        ("rc", -1, '"rc" is negative in row 3'),
        ("rt", 5000, '"rt" has more events than "nt" has patients in row 3'),
        ("nc", 0, '"nc" is zero in row 3'),
        ("trial", np.nan, '"trial" is missing in row 3'),
        ("trial", 1, '"trial" repeats a trial in row 3'),
    ],
)
def test_bad_cells_are_named(column, value, message):
    data = TRIALS.astype(float)
    data.loc[3, column] = value
    with pytest.raises(hi.DataError, match=message):
        hi.meta_analysis(data, study="trial")


def test_questions_without_an_answer_are_refused(partial):
    with pytest.raises(ValueError, match="nothing to explain"):
        hi.meta_analysis(TRIALS, pooling="none", moderators="trial")
    with pytest.raises(ValueError, match="two column names"):
        hi.meta_analysis(TRIALS, treated="rt")
    with pytest.raises(ValueError, match="no overall effect"):
        hi.odds_ratio(hi.sample_prior(hi.meta_analysis(TRIALS, pooling="none")))
    with pytest.raises(ValueError, match="between 0 and 1"):
        hi.risk_reduction(partial, 8)
