"""The chapter's answers, on the book's own files."""

import numpy as np
import pytest
from scipy import special

import hierarchical as hi

POOLINGS = ("none", "partial", "complete")


def moments(draws):
    return float(draws.mean()), float(draws.std())


@pytest.fixture(scope="module")
def trials(book_data):
    data = book_data("hierarchical_betaBlocker.csv")
    return hi.fit_all({p: hi.book.beta_blockers(p, data) for p in POOLINGS}, random_seed=1)


@pytest.fixture(scope="module")
def sleep(book_data):
    data = book_data("evaluation_sleepstudy.csv")
    return hi.fit_all({p: hi.book.sleep(p, data) for p in POOLINGS}, random_seed=1)


@pytest.fixture(scope="module")
def cancer(book_data):
    data = book_data("hierarchical_cancer.csv")
    families = ("poisson", "negative_binomial")
    return hi.fit_all({f: hi.book.cancer(f, data) for f in families}, random_seed=1)


@pytest.mark.parametrize("pooling", POOLINGS)
def test_beta_blockers_agree_with_stan(trials, agrees, pooling):
    agrees(trials[pooling], f"beta_blockers_{pooling}")


def test_sleep_agrees_with_stan(sleep, agrees):
    agrees(sleep["partial"], "sleep_partial")


@pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
def test_cancer_agrees_with_stan(cancer, agrees, family):
    agrees(cancer[family], f"cancer_{family}")


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("pooling", POOLINGS)
@pytest.mark.parametrize("model", [hi.book.beta_blockers, hi.book.sleep])
def test_default_fits_converge_without_divergences(model, pooling, seed):
    diagnostics = hi.fit(model(pooling), random_seed=seed).diagnostics
    assert diagnostics.divergences == 0
    assert diagnostics.converged


def test_a_new_trials_effect_is_probably_negative(trials):
    longer = hi.fit(trials["partial"].model, draws=10_000, random_seed=1)
    effect = hi.new_group(longer, random_seed=1)["effect"]
    assert moments(effect) == pytest.approx((-0.249, 0.171), abs=0.012)
    assert float((effect < 0).mean()) == pytest.approx(0.93, abs=0.015)


def test_a_new_trial_lowers_the_risk_by_one_and_a_half_points(trials):
    risk = special.expit(-2.5)
    reduction = hi.risk_reduction(trials["partial"], risk, new_trial=True, random_seed=1)
    assert moments(reduction) == pytest.approx((0.015, 0.010), abs=0.001)


def test_only_complete_pooling_has_extreme_p_values(trials):
    def extreme(pooling):
        return (abs(hi.p_values(trials[pooling], random_seed=1) - 0.5) > 0.475).sum().sum()

    assert extreme("complete") > 12
    assert extreme("partial") == 0


def test_common_and_separate_slopes_are_those_of_least_squares(sleep):
    assert sleep["complete"].draws["slope"].mean() == pytest.approx(10.5, abs=0.1)
    slopes = sleep["none"].draws["slope"].mean(axis=0)
    assert (slopes.argmin(), slopes.argmax()) == (8, 0)
    assert (slopes.min(), slopes.max()) == pytest.approx((-2.9, 21.8), abs=0.3)


def test_a_new_subjects_slope_is_wider_than_the_common_one(sleep):
    slope = hi.new_group(sleep["partial"], random_seed=1)["slope"]
    assert moments(slope) == pytest.approx((10.4, 6.3), abs=0.3)


@pytest.mark.parametrize(
    ("family", "criterion", "expected", "tolerance"),
    [
        ("poisson", "dic", -3995.7, 0.2),
        ("poisson", "aic", -3995.72, 0.01),
        ("poisson", "waic", -3998.1, 0.5),
        ("poisson", "loo", -3998.1, 0.5),
        ("poisson", "kfold", -3998.1, 8),
        ("negative_binomial", "loo", -2731.5, 0.3),
    ],
)
def test_criteria_give_the_chapters_scores(cancer, family, criterion, expected, tolerance):
    score = hi.elpd(cancer[family], criterion, random_seed=1)
    assert score.elpd == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize(
    ("family", "expected"), [("poisson", -4000.71), ("negative_binomial", -2736.89)]
)
def test_the_evidence_is_that_of_quadrature(cancer, family, expected):
    assert hi.log_evidence(cancer[family], random_seed=1).value == pytest.approx(expected, abs=0.05)
    naive = hi.log_evidence(cancer[family], method="prior", random_seed=1)
    assert naive.value == pytest.approx(expected, abs=4 * naive.error + 0.01)


def test_the_bayes_factor_favours_the_negative_binomial(cancer):
    factor = hi.bayes_factor(cancer["negative_binomial"], cancer["poisson"], random_seed=1)
    assert factor.log == pytest.approx(1263.8, abs=0.1)


def test_the_bundled_data_give_the_same_model_as_the_books_files(book_data):
    for model, name in [
        (hi.book.beta_blockers, "hierarchical_betaBlocker.csv"),
        (hi.book.sleep, "evaluation_sleepstudy.csv"),
    ]:
        ours, theirs = (
            hi.fit(model("complete", d), random_seed=1) for d in (None, book_data(name))
        )
        np.testing.assert_allclose(ours.summary()["mean"], theirs.summary()["mean"], rtol=1e-3)
