import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import hierarchical as hi

pytestmark = pytest.mark.filterwarnings("error::hierarchical.ConvergenceWarning")
SLEEP = hi.datasets.sleep()
COLUMNS = {"y": "Reaction", "time": "Days", "group": "Subject"}


def fitted(data=SLEEP, formula="1", **options):
    return hi.fit(hi.longitudinal(data, formula, **COLUMNS, **options), random_seed=1)


def assert_alike(a, b):
    np.testing.assert_array_less(np.abs(a.mean(axis=0) - b.mean(axis=0)), 0.15 * a.std(axis=0))
    np.testing.assert_allclose(a.std(axis=0), b.std(axis=0), rtol=0.15)


@pytest.fixture(scope="module")
def partial():
    return fitted()


@pytest.fixture(scope="module")
def unbalanced():
    rng = np.random.default_rng(2)
    subject = np.repeat(np.arange(150), rng.integers(1, 8, 150))
    lines = rng.multivariate_normal([10, 2], [[4, -1.2], [-1.2, 1]], 150)[subject]
    days, active, dose = rng.uniform(0, 5, len(subject)), subject % 2, rng.normal(size=len(subject))
    mean = lines[:, 0] + lines[:, 1] * days + active * (3 - 1.5 * days) + 0.5 * dose
    arm = np.where(active, "b", "a")
    return pd.DataFrame(
        {"Reaction": rng.normal(mean), "Days": days, "Subject": subject, "arm": arm, "dose": dose}
    )


def test_correlated_slopes_agree_with_lme4(partial):
    lme4 = {"intercept_mean": 251.41, "slope_mean": 10.47, "intercept_sd": 24.74}
    lme4 |= {"slope_sd": 5.92, "correlation": 0.07, "sigma": 25.59}
    for name, estimate in lme4.items():
        draws = partial.draws[name]
        assert np.median(draws) == pytest.approx(estimate, abs=0.4 * draws.std()), name
    assert partial.draws["intercept_mean"].std() == pytest.approx(6.82, rel=0.15)
    assert partial.draws["slope_mean"].std() == pytest.approx(1.55, rel=0.15)


def test_unbalanced_groups_with_covariates_recover_the_truth(unbalanced):
    assert (unbalanced.Subject.value_counts() == 1).any()
    table = fitted(unbalanced, "arm * Days + dose").summary()
    truth = {"intercept_mean": 10, "slope_mean": 2, "intercept_sd": 2, "slope_sd": 1, "sigma": 1}
    truth |= {"correlation": -0.6, "beta[arm[T.b]]": 3, "beta[dose]": 0.5}
    truth |= {"beta[arm[T.b]:Days]": -1.5}
    for name, value in truth.items():
        assert table.loc[name, "mean"] == pytest.approx(value, abs=3 * table.loc[name, "sd"]), name


def test_no_pooling_gives_each_groups_least_squares_line():
    fit = fitted(pooling="none")
    lines = [np.polyfit(rows.Days, rows.Reaction, 1) for _, rows in SLEEP.groupby("Subject")]
    np.testing.assert_allclose(fit.draws["slope"].mean(axis=0), np.array(lines)[:, 0], atol=0.25)
    np.testing.assert_allclose(fit.draws["intercept"].mean(axis=0), np.array(lines)[:, 1], atol=1.5)


def test_units_row_order_and_labels_do_not_matter(partial):
    data = SLEEP.sample(frac=1, random_state=1)
    data = data.assign(
        Reaction=data.Reaction / 1000, Days=data.Days * 86_400, Subject=-data.Subject
    )
    other = fitted(data)
    assert_alike(partial.draws["slope"], other.draws["slope"][:, ::-1] * 86_400_000)
    assert_alike(partial.draws["intercept_sd"], other.draws["intercept_sd"] * 1000)
    assert_alike(partial.draws["correlation"], other.draws["correlation"])


@pytest.mark.parametrize("pooling", ["none", "partial", "complete"])
def test_calendar_years_give_the_same_lines(pooling):
    near = fitted(pooling=pooling).draws
    far = fitted(SLEEP.assign(Days=SLEEP.Days + 2010), pooling=pooling).draws
    assert_alike(near["slope"], far["slope"])
    assert_alike(near["intercept"], far["intercept"] + 2010 * far["slope"])
    if pooling == "partial":
        a, b = far["intercept_sd"], 2010 * far["slope_sd"]
        assert_alike(near["intercept_sd"], np.sqrt(a**2 + b**2 + 2 * a * b * far["correlation"]))


def test_independence_at_a_distant_origin_is_questioned():
    with pytest.warns(hi.DataWarning, match="Subtract 2010"):
        hi.longitudinal(SLEEP.assign(Days=SLEEP.Days + 2010), **COLUMNS, correlated=False)


def test_group_wise_scores_match_the_gaussian_closed_form(partial):
    fit = partial.thinned(1000)
    p = fit.draws
    design = np.column_stack([np.ones(10), np.arange(10)])
    mean = np.column_stack([p["intercept_mean"], p["slope_mean"]]) @ design.T
    a, b = p["intercept_sd"], p["slope_sd"]
    cross = a * b * p["correlation"]
    between = np.array([[a**2, cross], [cross, b**2]]).transpose(2, 0, 1)
    covariance = design @ between @ design.T + p["sigma"][:, None, None] ** 2 * np.eye(10)
    root = np.linalg.cholesky(covariance)
    standard = np.linalg.solve(root, SLEEP.Reaction.to_numpy().reshape(18, 10).T - mean[:, :, None])
    marginal = stats.norm.logpdf(standard).sum(axis=1) - np.linalg.slogdet(root)[1][:, None]
    waic = special.logsumexp(marginal, axis=0) - np.log(fit.size) - marginal.var(axis=0)
    score = hi.elpd(fit, "waic", group="Subject", random_seed=1)
    np.testing.assert_allclose(score.elpd_i, waic, atol=0.01)


def test_a_group_seen_once_rests_on_the_prior_without_pooling():
    with pytest.warns(hi.PriorWarning, match="Groups 308 were seen at one time only"):
        fitted(SLEEP.iloc[9:], pooling="none")


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"Subject": SLEEP.Subject.mask(SLEEP.index == 4)}, {}, '"Subject" is missing in row 4'),
        ({"Days": 3}, {}, '"Days" is constant'),
        ({"age": SLEEP.Days / 365 + 40}, {"formula": "age"}, '"Days", "age" are collinear'),
        (
            {"age": SLEEP.Subject / 10},
            {"formula": "age", "pooling": "none"},
            "collinear with the groups' own lines",
        ),
    ],
)
def test_unusable_columns_are_named(changes, options, message):
    with pytest.raises(hi.DataError, match=message):
        hi.longitudinal(SLEEP.assign(**changes), **COLUMNS, **options)
