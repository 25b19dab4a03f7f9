"""Predictions against SciPy's distributions and quadrature, draw by draw."""

import tracemalloc
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, optimize, special, stats

import ltsurv as lt

pytestmark = pytest.mark.filterwarnings(
    "ignore::ltsurv.ConvergenceWarning", "ignore::ltsurv.PriorWarning"
)

NEW = pd.DataFrame({"karno": [80.0, 30.0, 80.0]}, index=["c", "a", "b"])
TIMES = np.array([0, 1, 30, 400.0])
FEW = 8


def quick(model):
    return lt.fit(model, method="independence", draws=250, random_seed=1)


@cache
def veteran(family, formula="karno", **options):
    data = lt.datasets.veteran()
    return quick(
        lt.regression(data, formula, time="time", event="status", family=family, **options)
    )


def with_draws(fit, **values):
    """The fit with some parameters set by hand."""
    idata = fit.idata.copy(deep=True)
    for name, value in values.items():
        idata["posterior"][name].values[:] = value
    with np.errstate(all="ignore"):
        return lt.Fit(fit.model, idata)


def flat(array):
    return array.values.reshape(-1, *array.shape[2:])


def each_draw(fit):
    draws = fit.thinned(FEW).draws
    return [{name: values[i] for name, values in draws.items()} for i in range(FEW)]


def generalised_gamma(eta, p):
    q, sigma = p["Q"], p["sigma"]
    tail = special.gammaincc if q > 0 else special.gammainc
    return lambda t: tail(q**-2, np.exp(q * (np.log(t) - eta) / sigma) / q**2)


SURVIVAL = {
    "exponential": lambda eta, p: stats.expon(scale=np.exp(eta)).sf,
    "weibull": lambda eta, p: stats.weibull_min(p["k"], scale=np.exp(eta)).sf,
    "ltw": lambda eta, p: lambda t: np.log2(1 + np.exp(-((t / np.exp(eta)) ** p["k"]))),
    "lognormal": lambda eta, p: stats.lognorm(p["sigma"], scale=np.exp(eta)).sf,
    "loglogistic": lambda eta, p: lambda t: 1 / (1 + (t / np.exp(eta)) ** p["k"]),
    "gamma": lambda eta, p: lambda t: special.gammaincc(p["k"], t / np.exp(eta)),
    "gompertz": lambda eta, p: (
        lambda t: np.exp(-np.exp(eta) * np.expm1(p["shape"] * t) / p["shape"])
    ),
    "gengamma": generalised_gamma,
}


def references(family):
    """Survival functions by draw, for the second row of NEW."""
    return [SURVIVAL[family](p["beta"] @ [1, 30], p) for p in each_draw(veteran(family))]


def area(function, start, end, points=None):
    return integrate.quad(function, start, end, points=points, limit=400, epsrel=1e-10)[0]


@pytest.mark.parametrize("family", SURVIVAL)
def test_curves_match_scipy(family):
    fit, curves = veteran(family), references(family)
    with np.errstate(divide="ignore"):
        expected = np.array([sf(TIMES) for sf in curves])
    assert flat(lt.survival(fit, NEW, TIMES, draws=FEW))[:, 1] == pytest.approx(expected, abs=1e-12)
    spent = flat(lt.cumulative_hazard(fit, NEW, TIMES[:3], draws=FEW))[:, 1]
    assert spent == pytest.approx(-np.log(expected[:, :3]), rel=1e-8)
    slope = [np.log(sf(29.999) / sf(30.001)) / 0.002 for sf in curves]
    assert flat(lt.hazard(fit, NEW, 30, draws=FEW))[:, 1] == pytest.approx(slope, rel=1e-6)


@pytest.mark.parametrize("given", [None, 20])
@pytest.mark.parametrize("family", SURVIVAL)
def test_quantiles_and_restricted_means_match_scipy(family, given):
    fit, curves, start = veteran(family), references(family), given or 1e-300
    times = flat(lt.quantile(fit, NEW, [0.001, 0.9], given=given, draws=FEW))[:, 1]
    levels = [sf(t) / sf(start) for sf, t in zip(curves, times, strict=True)]
    assert np.array(levels) == pytest.approx(np.tile([0.999, 0.1], (FEW, 1)), rel=1e-9)
    found = lt.rmst(fit, NEW, horizon=365, discount=0.002, given=given, draws=FEW)
    expected = [
        area(lambda t, sf=sf: np.exp(-0.002 * t) * min(1, sf(t) / sf(start)), 0, 365, [20])
        for sf in curves[:3]
    ]
    assert flat(found)[:3, 1] == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize("k", [0.2, 1.0, 60.0])
def test_weibull_mean_is_right_for_flat_and_sharp_shapes(k):
    fit = with_draws(veteran("weibull"), k=k)
    scale = np.exp(fit.draws["beta"] @ [[1, 1], [80, -200]])
    found = lt.mean(fit, {"karno": [80, -200]})
    assert flat(found) == pytest.approx(scale * special.gamma(1 + 1 / k), rel=1e-7)


@pytest.mark.parametrize("k", [0.5, 1.0, 1.001, 1.05, 3.0])
def test_loglogistic_mean_is_finite_only_above_a_shape_of_one(k):
    fit = with_draws(veteran("loglogistic"), k=k)
    factor = np.pi / k / np.sin(np.pi / k) if k > 1 else np.inf
    expected = np.exp(fit.draws["beta"] @ [1, 30]) * factor
    assert flat(lt.mean(fit, NEW))[:, 1] == pytest.approx(expected, rel=1e-6)


def test_generalised_gamma_mean_is_infinite_when_its_tail_is_heavy():
    assert np.isinf(
        lt.mean(with_draws(veteran("gengamma"), sigma=1.5, Q=-0.8), NEW, draws=FEW)
    ).all()
    fit = with_draws(veteran("gengamma"), beta=0, sigma=1.0, Q=-0.8)
    a = 0.8**-2
    expected = a**1.25 * special.gamma(a - 1.25) / special.gamma(a)
    assert lt.mean(fit, NEW, draws=FEW).values == pytest.approx(expected, rel=1e-7)


def test_generalised_gamma_mean_is_finite_when_its_tail_is_very_light():
    # With Q = 1 it is the Weibull of shape 1 / sigma.
    fit = with_draws(veteran("gengamma"), beta=0, sigma=0.3, Q=1.0)
    assert lt.mean(fit, NEW, draws=FEW).values == pytest.approx(special.gamma(1.3), rel=1e-7)


def test_a_contrast_of_infinite_means_says_why_it_is_undefined():
    fit = with_draws(veteran("loglogistic"), k=0.9)
    with pytest.warns(lt.ReliabilityWarning, match='100.0% of the draws.*Compare "rmst"'):
        assert lt.contrast(fit, "karno", "mean", levels=[30, 80], draws=FEW).isnull().all()


def test_a_sharp_generalised_gamma_is_right_far_below_and_beyond_the_typical_time():
    # This is the Weibull of shape 10 and scale 1, and the data's typical time is about 120.
    fit = with_draws(veteran("gengamma"), beta=0, sigma=0.1, Q=1.0)
    assert lt.quantile(fit, NEW, draws=FEW).values == pytest.approx(np.log(2) ** 0.1, rel=1e-8)
    times = np.array([0.5, 4, 6, 400])
    np.testing.assert_allclose(flat(lt.hazard(fit, NEW, times, draws=FEW))[0, 0], 10 * times**9)


@pytest.mark.parametrize("offset", [-0.003, 0, 0.002, 0.005, 0.02])
def test_the_mean_of_a_nearly_constant_lifetime_near_the_typical_time(offset):
    eta = np.log(lt.datasets.veteran()["time"].mean()) + offset
    fit = with_draws(veteran("lognormal"), beta=[eta, 0], sigma=0.001)
    assert lt.mean(fit, NEW, draws=FEW).values == pytest.approx(np.exp(eta + 5e-7), rel=1e-7)


def test_a_gompertz_that_levels_off_has_an_infinite_mean_and_a_finite_rmst():
    fit = with_draws(veteran("gompertz"), beta=[np.log(0.2), 0], shape=-0.1)
    assert lt.survival(fit, NEW, 1e4).values == pytest.approx(0.135335, abs=1e-6)
    assert np.isinf(lt.mean(fit, NEW)).all()
    assert np.isinf(lt.quantile(fit, NEW, 0.9)).all()
    expected = area(lambda t: np.exp(2 * np.expm1(-0.1 * t) - 0.03 * t), 0, np.inf)
    assert lt.rmst(fit, NEW, horizon=np.inf, discount=0.03).values == pytest.approx(
        expected, rel=1e-7
    )


@pytest.mark.parametrize(("k", "limit"), [(0.999, np.inf), (1.0, 1.0), (1.001, 0.0)])
def test_the_hazard_at_time_zero_is_its_limit(k, limit):
    fit = with_draws(veteran("weibull"), beta=0, k=k)
    assert lt.hazard(fit, NEW, [0, 1]).sel(time=0).values == pytest.approx(limit)


@pytest.mark.parametrize("family", ["ltw", "spline"])
def test_one_row_equals_that_row_of_a_batch(family):
    fit = veteran(family, "celltype + bs(karno, df=3) + center(age)")
    new = lt.datasets.veteran().iloc[[90, 3, 50, 3, 120]].assign(since=[0, 5, 200, 5, 30])
    for predict, options in [
        (lt.survival, {"times": TIMES}),
        (lt.quantile, {"q": 0.3}),
        (lt.rmst, {"horizon": [400, 100]}),
        (lt.mean, {}),
    ]:
        batch = predict(fit, new, given="since", draws=40, **options)
        assert batch["row"].values.tolist() == [90, 3, 50, 3, 120]
        for i in (0, 2, 3):
            alone = predict(fit, new.iloc[[i]], given="since", draws=40, **options)
            np.testing.assert_allclose(alone[:, :, 0], batch[:, :, i], rtol=1e-8)


def test_a_spline_mean_is_the_area_under_its_curve():
    fit, grid = veteran("spline"), np.linspace(0, 150, 20_001) ** 2
    expected = integrate.simpson(lt.survival(fit, NEW, grid, draws=FEW), x=grid)
    np.testing.assert_allclose(lt.mean(fit, NEW, draws=FEW), expected, rtol=1e-7)


def test_standardised_predictions_are_those_of_the_mixture_of_rows():
    fit, karno = veteran("weibull"), lt.datasets.veteran()["karno"].to_numpy()
    p = each_draw(fit)[0]
    rows = stats.weibull_min(p["k"], scale=np.exp(p["beta"][0] + p["beta"][1] * karno))

    def first(predict, **options):
        return flat(predict(fit, standardize=True, draws=FEW, **options))[0]

    def sf(t):
        return rows.sf(t).mean()

    assert first(lt.survival, times=100) == pytest.approx(sf(100))
    assert first(lt.survival, times=[10, 100], given=50) == pytest.approx([1, sf(100) / sf(50)])
    assert first(lt.hazard, times=100) == pytest.approx(rows.pdf(100).mean() / sf(100))
    assert first(lt.quantile, q=0.5) == pytest.approx(
        optimize.brentq(lambda t: sf(t) - 0.5, 1, 999)
    )
    assert first(lt.mean) == pytest.approx(rows.mean().mean())
    assert first(lt.rmst, horizon=300, given=50) == pytest.approx(50 + area(sf, 50, 300) / sf(50))
    own = np.minimum(1, rows.sf(60) / rows.sf(karno)).mean()
    assert first(lt.survival, times=60, given="karno") == pytest.approx(own)


def test_standardising_counts_rows_by_their_weights():
    data = lt.datasets.veteran().assign(n=np.arange(137) % 3)
    fit = quick(lt.regression(data, "karno", time="time", event="status", weights="n"))
    expected = np.average(lt.survival(fit, times=90), axis=2, weights=data["n"])
    np.testing.assert_allclose(lt.survival(fit, times=90, standardize=True), expected)


def test_standardising_does_not_hold_draws_times_rows_times_times():
    fit, new = veteran("weibull"), {"karno": np.linspace(10, 99, 10_000)}
    tracemalloc.start()
    lt.survival(fit, new, np.linspace(1, 500, 10), standardize=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 10_000 * 10 * fit.size / 5


def test_simulated_lifetimes_follow_the_survival_curve():
    fit = with_draws(veteran("gamma"), beta=[4, 0], k=2)
    times = lt.simulate(fit, NEW, given=50, random_seed=1)
    law = stats.gamma(2, scale=np.exp(4))
    assert stats.kstest(law.sf(times.values.ravel()) / law.sf(50), "uniform").pvalue > 0.01
    assert (times.sel(row="c") != times.sel(row="b")).all()
    assert times.equals(lt.simulate(fit, NEW, given=50, random_seed=1))


@pytest.mark.parametrize("given", [0, 50, np.linspace(0, 900, 1000)], ids=["0", "50", "own"])
@pytest.mark.parametrize("family", ["gamma", "gengamma"])
def test_lifetimes_simulated_for_many_rows_invert_their_own_uniform_draws(family, given):
    fit, new = veteran(family), pd.DataFrame({"karno": np.linspace(10, 99, 1000)})
    times = flat(lt.simulate(fit, new, given=given, random_seed=1))
    spent = fit.generator(1).standard_exponential((len(new), fit.size)).T
    for i in range(0, fit.size, 37):
        p = {name: values[i] for name, values in fit.draws.items()}
        sf = SURVIVAL[family](p["beta"][0] + p["beta"][1] * new["karno"].to_numpy(), p)
        np.testing.assert_allclose(np.log(sf(given + 1e-300) / sf(times[i])), spent[i], 1e-7, 1e-8)


def test_cure_fraction_rises_among_survivors_and_makes_the_mean_infinite():
    fit = with_draws(veteran("exponential", cure="1"), beta=0, cure_beta=special.logit(0.3))
    assert lt.cure_fraction(fit, NEW).values == pytest.approx(0.3)
    assert lt.cure_fraction(fit, NEW, given=1).values == pytest.approx(0.3 / (0.3 + 0.7 / np.e))
    assert np.isinf(lt.mean(fit, standardize=True, draws=FEW)).all()
    times = lt.quantile(fit, q=[0.35, 0.71], standardize=True)
    assert flat(times)[0] == pytest.approx([np.log(2), np.inf])


@pytest.fixture(scope="module")
def relative():
    data = lt.datasets.colon().assign(expected=0.01)
    options = {"family": "weibull", "cure": "1", "background_hazard": "expected"}
    return quick(lt.regression(data, "node4", time="years", event="status", **options))


def test_a_life_table_multiplies_net_survival_by_that_of_each_age_and_sex(relative):
    life = lt.datasets.life_table()
    new = pd.DataFrame({"node4": [0, 1], "age": [40, 61.3], "sex": ["female", "male"]})
    p = each_draw(relative)[0]
    rates = life.query("sex == 'male'")["hazard"].to_numpy()
    ages, spent = (
        np.r_[np.arange(110), 1110],
        np.r_[0, np.cumsum(rates * np.r_[np.ones(109), 1001])],
    )
    cured, scale = special.expit(p["cure_beta"][0]), np.exp(p["beta"].sum())

    def sf(t):
        net = cured + (1 - cured) * np.exp(-((t / scale) ** p["k"]))
        return net * np.exp(np.interp(61.3, ages, spent) - np.interp(61.3 + t, ages, spent))

    def second(predict, **options):
        return flat(predict(relative, new, life_table=life, draws=FEW, **options))[0, 1]

    birthdays = np.arange(0.7, 50)
    assert second(lt.survival, times=[3, 30, 60]) == pytest.approx(sf(np.array([3, 30, 60])))
    assert second(lt.hazard, times=30) == pytest.approx(rates[91], rel=1e-3)
    assert sf(second(lt.quantile, q=0.9)) == pytest.approx(0.1)
    assert second(lt.mean) == pytest.approx(area(sf, 0, 120, birthdays), rel=1e-6)
    assert second(lt.mean, given=5) == pytest.approx(
        5 + area(sf, 5, 120, birthdays) / sf(5), rel=1e-6
    )
    both = lt.survival(relative, new, [10, 30], life_table=life).mean("row")
    pooled = lt.survival(relative, new, [10, 30], life_table=life, given=10, standardize=True)
    np.testing.assert_allclose(pooled[..., 1], both[..., 1] / both[..., 0])


@pytest.mark.filterwarnings("ignore::ltsurv.DataWarning")
def test_means_with_a_life_table_are_the_same_for_all_draws_as_for_a_few():
    model = lt.regression(lt.datasets.colon(), "node4", time="years", event="status")
    fit, options = quick(model), {"life_table": lt.datasets.life_table()}
    new = {"node4": [0, 1, 1], "age": [40, 61.3, 85], "sex": ["female", "male", "male"]}
    few = lt.mean(fit, new, draws=FEW, **options)
    np.testing.assert_allclose(lt.mean(fit, new, **options).sel(draw=few["draw"]), few, rtol=1e-6)


@pytest.mark.parametrize("given", [0, 4])
def test_simulated_deaths_from_every_cause_are_the_first_of_two(relative, given):
    fit = with_draws(relative, beta=[1.5, 0], k=1.2, cure_beta=0)
    life = pd.DataFrame({"age": [40, 50, 55, 70] * 2, "sex": ["f"] * 4 + ["m"] * 4})
    life["hazard"] = [0.02, 0, 0.05, 0.3, 0.1, 0.1, 0.01, 0]
    new = pd.DataFrame({"node4": 0, "age": [45, 47.5] * 10, "sex": ["f", "m"] * 10})
    times = flat(lt.simulate(fit, new, given=given, life_table=life, random_seed=1))
    at = np.array([0, 1, 5, 9, 15, 27, 60]) + given
    net = 0.5 + 0.5 * stats.weibull_min(1.2, scale=np.exp(1.5)).sf(at)
    for row, spent in enumerate([[0, 0.2, 0.2, 0.95, 30.95], [0, 1, 1.5, 1.65, 1.65]]):
        sf = net * np.exp(-np.interp(new["age"][row] + at, [40, 50, 55, 70, 170], spent))
        found = (times[:, row::2, None] > at).mean(axis=(0, 1))
        assert found == pytest.approx(sf / sf[0], abs=0.015)
    assert np.isinf(times[:, 1]).any()


def test_a_life_table_must_cover_every_row(relative):
    life, new = lt.datasets.life_table(), {"node4": [0], "age": [50], "sex": ["F"]}
    with pytest.raises(lt.DataError, match=r'"sex" has no match.*row 0'):
        lt.survival(relative, new, 1, life_table=life)
    with pytest.raises(lt.DataError, match="below the life table's first age"):
        lt.survival(relative, new | {"sex": ["male"]}, 1, life_table=life.query("age > 60"))
    with pytest.raises(lt.DataError, match="repeated"):
        lt.survival(relative, new, 1, life_table=life.drop(columns="sex"))


def test_a_life_table_warns_of_double_counting_and_refuses_mixed_units(relative):
    new, life = {"karno": [60], "age": [60], "sex": ["male"]}, lt.datasets.life_table()
    with (
        pytest.warns(lt.DataWarning, match="count twice"),
        pytest.raises(lt.DataError, match=r"Follow-up reaches 999.*one unit"),
    ):
        lt.survival(veteran("weibull"), new, 1, life_table=life)
    rows = relative.recipe.table.frame[:2].assign(age=[60, 21_915], sex="male")
    with pytest.raises(
        lt.DataError, match=r'"age" is far above .* 109 in row 1 \(21915\).*one unit'
    ):
        lt.survival(relative, rows, 1, life_table=life)


@pytest.fixture(scope="module")
def frail():
    return veteran("weibull", "1", frailty="celltype")


def test_a_known_group_takes_its_own_effect(frail):
    p = frail.posterior
    scale = np.exp(p["beta"].sel(coef="Intercept") + p["frailty"].sel(group="large"))
    found = lt.survival(frail, {"celltype": ["adeno", "large"]}, 90)[:, :, 1]
    np.testing.assert_allclose(found, np.exp(-((90 / scale) ** p["k"])))
    with pytest.raises(lt.DataError, match="has not seen"):
        lt.survival(frail, {"celltype": ["other"]}, 90, frailty="known")


def test_the_average_over_groups_integrates_the_frailty(frail):
    fit = with_draws(frail, beta=4.0, k=1.5, frailty_sd=1.2)

    def sf(t):
        return area(
            lambda z: stats.norm.pdf(z) * np.exp(-((t / np.exp(4 + 1.2 * z)) ** 1.5)), -9, 9
        )

    found = lt.survival(fit, times=90, given=20, frailty="average")
    assert found.sizes["row"] == 1
    assert found.values == pytest.approx(sf(90) / sf(20), abs=1e-5)
    expected = np.exp(4 + 1.2**2 / 2) * special.gamma(1 + 1 / 1.5)
    assert lt.mean(fit, frailty="average", draws=FEW).values == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("given", [0, 60])
def test_lifetimes_simulated_over_groups_are_those_of_the_survivors(frail, given):
    fit = with_draws(frail, beta=4.0, k=1.5, frailty_sd=1.2)
    found = lt.simulate(fit, {"id": range(20)}, given=given, random_seed=1).values.ravel()
    rng = np.random.default_rng(2)
    everyone = rng.lognormal(4, 1.2, 200_000) * rng.weibull(1.5, 200_000)
    assert stats.ks_2samp(found, everyone[everyone > given]).pvalue > 0.01


@pytest.mark.parametrize("frailty", [None, "new"])
def test_rows_of_one_new_group_share_a_draw_from_the_population(frail, frailty):
    fit = with_draws(frail, beta=0, k=1.0, frailty_sd=0.7)
    means = lt.mean(fit, {"celltype": ["x", "y", "x"]}, frailty=frailty, random_seed=1)
    effects = np.log(flat(means))
    assert (effects[:, 0] == effects[:, 2]).all()
    assert np.std(effects[:, 0] - effects[:, 1]) == pytest.approx(0.7 * np.sqrt(2), rel=0.1)


def test_a_contrast_sets_everyone_to_each_arm():
    fit, data = veteran("exponential", "karno + trt"), lt.datasets.veteran()
    beta = fit.draws["beta"]
    scales = [
        np.exp(beta @ np.c_[np.ones(137), data["karno"], np.full(137, arm)].T) for arm in (1, 2)
    ]
    control, treated = (np.mean(-scale * np.expm1(-365 / scale), axis=1) for scale in scales)
    gain = lt.contrast(fit, "trt", "rmst", horizon=365)
    assert gain["contrast"].values.tolist() == ["2 - 1"]
    assert flat(gain)[:, 0] == pytest.approx(treated - control, abs=1e-5)
    ratio = lt.contrast(fit, "trt", "hazard", NEW, times=[0, 50], standardize=False)
    assert flat(ratio)[:, 0, 1, 1] == pytest.approx(np.exp(-beta[:, 2]))


@pytest.mark.parametrize(
    ("family", "kind"), [("weibull", "time ratio"), ("gompertz", "hazard ratio")]
)
def test_ratios_say_which_kind_they_are(family, kind):
    table = lt.ratios(veteran(family))
    assert table["kind"].to_dict() == {"karno": kind}
    assert table.loc["karno", "mean"] == pytest.approx(
        np.exp(veteran(family).draws["beta"][:, 1]).mean()
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: lt.survival(fit, NEW, [-1]), "times= must be"),
        (lambda fit: lt.survival(fit, NEW, [np.nan]), "times= must be"),
        (lambda fit: lt.quantile(fit, NEW, 50), "between 0 and 1"),
        (lambda fit: lt.survival(fit, {"age": [1]}, 1), 'no column "karno"'),
        (lambda fit: lt.survival(fit, NEW, 1, frailty="new"), "no frailty"),
        (lambda fit: lt.cure_fraction(fit), "no cure fraction"),
        (lambda fit: lt.contrast(fit, "trt", times=1), "not among the model's covariates"),
        (lambda fit: lt.contrast(fit, "karno", times=1), "Pass levels="),
        (lambda fit: lt.survival(fit, times=np.ones(10_000)), "draws="),
    ],
)
def test_bad_arguments_are_refused_with_a_remedy(call, message):
    with pytest.raises(ValueError, match=message):
        call(veteran("weibull"))


@pytest.mark.parametrize("family", ["ltw", "gompertz", "spline"])
def test_many_rows_agree_with_a_few_at_a_time(family):
    fit, new = veteran(family).thinned(20), pd.DataFrame({"karno": np.linspace(0, 100, 500)})
    for predict, options in [
        (lt.quantile, {"q": [0.1, 0.9]}),
        (lt.rmst, {"horizon": 300, "given": 20}),
        (lt.mean, {}),
    ]:
        batch = predict(fit, new, **options).isel(row=slice(None, None, 71))
        np.testing.assert_allclose(batch, predict(fit, new[::71], **options), rtol=1e-8)
    times = np.linspace(20, 900, 50)
    mean = lt.survival(fit, new, times).mean("row")
    pooled = lt.survival(fit, new, times, given=20, standardize=True)
    np.testing.assert_allclose(pooled, mean / mean[..., 0], atol=1e-8)


def test_rows_with_their_own_ages_have_the_weibull_mean_life_in_every_draw():
    fit = veteran("weibull")
    new = pd.DataFrame({"karno": np.linspace(10, 99, 30), "alive": np.linspace(0, 400, 30)})
    k, scale = fit.draws["k"][:, None], np.exp(fit.draws["beta"] @ [np.ones(30), new["karno"]])
    spent = (new["alive"].to_numpy() / scale) ** k
    expected = scale * special.gamma(1 + 1 / k) * special.gammaincc(1 + 1 / k, spent)
    found = flat(lt.mean(fit, new, given="alive"))
    np.testing.assert_allclose(found, expected * np.exp(spent), rtol=2e-8)


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("ltw", {}),
        ("gengamma", {}),
        ("weibull", {"shape_formula": "age"}),
        ("gamma", {"cure": "age"}),
    ],
    ids=str,
)
def test_a_grid_over_all_draws_agrees_with_rows_and_draws_taken_a_few_at_a_time(family, options):
    fit, rng = veteran(family, **options), np.random.default_rng(1)
    new = pd.DataFrame({"karno": rng.uniform(10, 99, 600), "age": rng.uniform(40, 80, 600)})
    new.loc[[149, 150], "karno"] = [-100, 250]
    for predict, arguments in [
        (lt.survival, {"times": [0, 30, 400]}),
        (lt.hazard, {"times": [5, 30, 400], "given": 20}),
        (lt.rmst, {"horizon": [100, 300]}),
        (lt.mean, {}),
        (lt.rmst, {"horizon": [60, 300], "given": "age"}),
        (lt.survival, {"times": [60, 300], "given": "age"}),
    ]:
        few = predict(fit, new[::149], draws=FEW, **arguments)
        batch = predict(fit, new, **arguments).sel(row=few["row"], draw=few["draw"])
        np.testing.assert_allclose(batch, few, rtol=5e-8, atol=1e-12)
    times = np.linspace(20, 900, 40)
    pooled = lt.survival(fit, new, times, standardize=True)
    each = lt.survival(fit, new, times, draws=FEW)
    np.testing.assert_allclose(pooled.sel(draw=each["draw"]), each.mean("row"), atol=1e-8)


@pytest.mark.filterwarnings("ignore::ltsurv.DataWarning")
@pytest.mark.parametrize("given", [30, "karno"])
def test_frailty_cure_life_table_and_standardising_combine(given):
    fit = veteran("weibull", frailty="celltype", cure="trt").thinned(4)
    life = pd.DataFrame({"time": [0, 100, 400], "hazard": [0.001, 0.004, 0.002]})
    new = NEW.assign(trt=[1, 2, 2])
    options = {"frailty": "average", "life_table": life, "given": given, "standardize": True}
    grid = np.arange(0, 600.01, 0.5)
    expected = integrate.simpson(lt.survival(fit, new, grid, **options), x=grid)
    np.testing.assert_allclose(lt.rmst(fit, new, horizon=600, **options), expected, rtol=1e-6)
    median = lt.quantile(fit, new, **options)[0, 0].item()
    assert lt.survival(fit, new, median, **options)[0, 0] == pytest.approx(0.5)


def test_a_covariate_with_a_tiny_range_gets_its_ratio_for_a_step_within_it():
    rng = np.random.default_rng(1)
    kelvin = np.repeat([400, 440, 480], 100)
    data = pd.DataFrame({"kelvin": kelvin, "t": np.exp(8000 / kelvin - 15) * rng.weibull(3, 300)})
    fit = quick(lt.regression(data, "I(1/kelvin)", time="t", family="weibull"))
    row = lt.ratios(fit).iloc[0]
    assert row["per"] == pytest.approx(1e-4)
    assert row["mean"] == pytest.approx(np.exp(0.8), rel=0.04)
    assert lt.plot_coefficients(fit).get_yticklabels()[0].get_text().endswith("per 0.0001")
