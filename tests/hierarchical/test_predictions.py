import numpy as np
import pandas as pd
import pytest

import hierarchical as hi

SLEEP = hi.datasets.sleep()
TRIALS = hi.datasets.beta_blockers()
SAMPLE = ("chain", "draw")


@pytest.fixture(scope="module")
def sleep():
    return hi.fit_all({p: hi.book.sleep(p) for p in ("none", "partial", "complete")}, random_seed=1)


@pytest.fixture(scope="module")
def counts():
    return hi.fit(hi.book.cancer("negative_binomial"), random_seed=1)


def test_a_known_group_follows_its_own_line_and_rows_keep_their_index(sleep):
    new = pd.DataFrame({"Subject": [372, 308], "Days": [2.5, 12]}, index=["z", "a"])
    mean, posterior = hi.predict(sleep["partial"], new), sleep["partial"].posterior.sel(group=308)
    assert mean.dims == ("chain", "draw", "row")
    assert list(mean["row"].values) == ["z", "a"]
    np.testing.assert_allclose(mean.sel(row="a"), posterior["intercept"] + 12 * posterior["slope"])


def test_the_default_rows_are_the_fitted_ones(sleep):
    np.testing.assert_allclose(hi.predict(sleep["none"]), hi.predict(sleep["none"], SLEEP))


def test_an_unseen_group_is_one_draw_shared_by_its_rows(sleep):
    new = pd.DataFrame({"Subject": ["u", "u", "u", "v", "v"], "Days": [0, 1, 2, 0, 1]})
    mean = hi.predict(sleep["partial"], new, random_seed=1).values.reshape(-1, 5)
    np.testing.assert_allclose(mean[:, 1] - mean[:, 0], mean[:, 2] - mean[:, 1], atol=1e-9)
    slopes = mean[:, [1, 4]] - mean[:, [0, 3]]
    assert slopes.std(axis=0) == pytest.approx([6.3, 6.3], abs=0.4)
    assert abs(np.corrcoef(slopes.T)[0, 1]) < 0.15


def test_without_pooling_an_unseen_group_comes_from_the_prior(sleep):
    mean = hi.predict(sleep["none"], {"Subject": ["u"], "Days": [0]}, random_seed=1)
    assert (float(mean.mean()), float(mean.std())) == pytest.approx((0, 250), abs=15)


def test_complete_pooling_needs_no_group_and_observations_add_the_noise(sleep):
    fit, new = sleep["complete"], {"Days": [3]}
    noise = hi.predict(fit, new, kind="observation", random_seed=1) - hi.predict(fit, new)
    assert float(noise.std()) == pytest.approx(fit.draws["sigma"].mean(), rel=0.05)


def test_counts_scale_with_the_new_exposure(counts):
    new = {"N": [100, 1000]}
    np.testing.assert_allclose(
        hi.predict(counts, new), counts.posterior["rate"].values[..., None] * [100, 1000]
    )
    drawn = hi.predict(counts, new, kind="observation", random_seed=1)
    mean = counts.draws["rate"].mean() * np.array([100, 1000])
    assert drawn.dtype.kind == "i"
    np.testing.assert_allclose(drawn.mean(SAMPLE), mean, rtol=0.06)
    np.testing.assert_allclose(
        drawn.var(SAMPLE), mean + mean**2 / counts.draws["kappa"].mean(), rtol=0.2
    )


def test_trials_without_labels_are_new_and_each_arm_can_be_predicted():
    priors = {
        "baseline": hi.Prior("Normal", mu=-2, sigma=2.5),
        "effect_sd": hi.Prior("HalfNormal", sigma=0.5),
    }
    priors["effect_mean"] = hi.Prior("Normal", sigma=2.5)
    prior = hi.sample_prior(hi.meta_analysis(TRIALS, priors=priors), random_seed=1)
    new = {"nt": [10, 10], "nc": [1000, 1000]}
    treated = hi.predict(prior, new, kind="observation", random_seed=1)
    control = hi.predict(prior, new, kind="observation", outcome="control", random_seed=1)
    assert (treated.name, int(treated.max())) == ("treated", 10)
    assert 10 < control.max() <= 1000
    # The trials share only the mean effect: (2.5 / 2)**2 of a variance near 2.5**2 + (2.5 / 2)**2.
    assert np.corrcoef(control.values[0].T)[0, 1] == pytest.approx(0.2, abs=0.1)


def test_bad_requests_are_refused(sleep, counts):
    with pytest.raises(hi.DataError, match='"N" is not positive'):
        hi.predict(counts, {"N": [0]})
    with pytest.raises(hi.DataError, match='no column "Subject"'):
        hi.predict(sleep["none"], {"Days": [1]})
    with pytest.raises(ValueError, match='Did you mean "observation"'):
        hi.predict(counts, kind="observations")
    with pytest.raises(ValueError, match="no group effects"):
        hi.new_group(counts)
    with pytest.raises(hi.LimitError, match="The prediction would hold"):
        hi.predict(counts, {"N": np.ones(200_000)})


@pytest.mark.parametrize("pooling", ["none", "partial", "complete"])
@pytest.mark.parametrize(
    "build",
    [
        lambda p: hi.meta_analysis(TRIALS, pooling=p),
        lambda p: hi.longitudinal(SLEEP, y="Reaction", time="Days", group="Subject", pooling=p),
        lambda p: hi.rates(
            TRIALS, count="rt", exposure="nt", group="trial", family="negative_binomial", pooling=p
        ),
    ],
    ids=["meta_analysis", "longitudinal", "rates"],
)
def test_default_priors_predict_data_on_both_sides_of_each_observation(build, pooling):
    p_values = hi.p_values(hi.sample_prior(build(pooling), draws=300, random_seed=1), random_seed=1)
    assert (abs(p_values - 0.5) < 0.4).all(axis=None)


def test_a_loaded_fit_predicts_the_same(sleep, tmp_path):
    sleep["partial"].save(tmp_path / "sleep.nc")
    new = {"Subject": [308, 999], "Days": [4, 4]}
    a, b = (
        hi.predict(f, new, random_seed=1)
        for f in (sleep["partial"], hi.load(tmp_path / "sleep.nc"))
    )
    np.testing.assert_array_equal(a, b)
