"""External data, waning, averages, tables and rebuilt rows, against direct calculations."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from lifetimes import FAMILIES
from scipy import integrate, stats

import ltsurv as lt

pytestmark = pytest.mark.filterwarnings(
    "ignore::ltsurv.ConvergenceWarning", "ignore::ltsurv.PriorWarning"
)
COLON = lt.datasets.colon().assign(
    treated=lambda d: (d["rx"] != "Obs") * 1, ward=lambda d: d.index % 5
)
OPTIONS = {"time": "years", "event": "status"}
SAMPLE = ("chain", "draw")
ARMS = {"treated": [0, 1]}
REGISTRY = pd.DataFrame(
    {
        "start": [0, 10],
        "stop": [10, 25],
        "at_risk": [80, 200],
        "survivors": [30, 41.5],
        "treated": 0,
    }
)


@cache
def colon(family, formula="treated", **options):
    model = lt.regression(COLON, formula, family=family, **OPTIONS, **options)
    return lt.fit(model, method="independence", draws=200, random_seed=1)


@pytest.mark.parametrize("background", [0, 0.03])
def test_external_counts_multiply_the_posterior_by_their_binomial(background):
    table, registry = COLON[:60].assign(rate=background), REGISTRY.assign(rate=background)
    options = {"background_hazard": "rate"} if background else {}
    options |= {"family": "lte", "priors": {"beta[Intercept]": lt.Prior("Flat")}, **OPTIONS}
    fit = lt.fit(lt.regression(table, external=registry, **options), random_seed=1)
    eta = np.linspace(1, 5, 2001)[:, None]

    def alive(t):
        return FAMILIES["lte"][0](np.asarray(t), eta) * np.exp(-background * np.asarray(t))

    years, lasting = table["years"].to_numpy(), alive(registry["stop"]) / alive(registry["start"])
    own = np.where(table["status"], (alive(years) - alive(years + 1e-6)) / 1e-6, alive(years))
    died = (registry["at_risk"] - registry["survivors"]).to_numpy()
    outside = np.log(lasting) @ registry["survivors"] + np.log1p(-lasting) @ died
    log = np.log(own).sum(axis=1) + outside
    mean, square = (np.average(eta[:, 0] ** k, weights=np.exp(log - log.max())) for k in (1, 2))
    draws, sd = fit.draws["beta"], np.sqrt(square - mean**2)
    assert draws.mean() == pytest.approx(mean, abs=0.06 * sd)
    assert draws.std() == pytest.approx(sd, rel=0.05)


def test_criteria_score_the_table_alone_and_say_so(tmp_path):
    model = lt.regression(COLON, "treated", family="spline", external=REGISTRY, **OPTIONS)
    fit, plain = lt.fit(model, draws=250, random_seed=1), colon("spline")
    tail = lt.survival(fit, {"treated": [0]}, 25, given=10)
    assert float(tail.mean()) == pytest.approx(41.5 / 200, abs=0.02)
    fit.save(tmp_path / "fit.nc")
    score = lt.elpd(lt.load(tmp_path / "fit.nc"))
    assert score.n_data_points == len(COLON)
    assert "not scored: 2 external rows" in str(score)
    table = lt.compare({"with": fit, "without": plain})
    assert table["not scored"].sort_index().map(bool).tolist() == [True, False]
    with pytest.raises(ValueError, match="would ignore the external data"):
        lt.elpd(fit, "aic")
    with pytest.raises(ValueError, match="different ones"):
        lt.bayes_factor(fit, plain)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"survivors": [90, 3]}, 'is above "at_risk" in row 0'),
        ({"survivors": [0.4, 0.2]}, "holds shares"),
        ({"stop": [10, 5]}, 'is not after "start" in row 1'),
        ({"stop": [3650, 9000]}, "in one unit"),
        ({"treated": [0, np.nan]}, 'In external=: Column "treated" is missing'),
    ],
)
def test_a_broken_external_table_is_refused(change, message):
    with pytest.raises(lt.DataError, match=message):
        lt.regression(COLON, "treated", external=REGISTRY.assign(**change), **OPTIONS)


@pytest.mark.parametrize(
    ("family", "options", "period"),
    [
        ("weibull", {}, (0, 6)),
        ("ltw", {}, (3, 3)),
        ("lognormal", {"shape_formula": "treated"}, (2, 7)),
        ("spline", {}, (1, 12)),
        ("weibull", {"cure": "treated"}, (2, 5)),
    ],
)
def test_waning_is_the_integral_of_a_hazard_whose_log_ratio_falls_to_zero(family, options, period):
    fit, (start, end) = colon(family, **options).thinned(1).chosen(np.array([0])), period
    edges = np.unique(np.r_[0, np.geomspace(1e-9, 0.1, 2000), np.linspace(0.1, 20, 19_901), period])
    middle = (edges[1:] + edges[:-1]) / 2
    control, treated = lt.hazard(fit, ARMS, np.r_[middle, max(start, 1e-9)]).values[0, 0]
    left = np.interp(middle, [start, end + 1e-12], [1, 0])
    faded = control[:-1] * (treated[-1] / control[-1]) ** left
    rate = np.where(middle < start, treated[:-1], faded)
    curve = np.exp(-np.r_[0, np.cumsum(rate * np.diff(edges))])
    waning, new, times = lt.Waning({"treated": 0}, *period), {"treated": [1]}, [0, 1.5, 4, 6.5, 20]

    def waned(function, **options):
        return function(fit, new, waning=waning, **options).values.ravel()

    np.testing.assert_allclose(
        waned(lt.survival, times=times), np.interp(times, edges, curve), 1e-5
    )
    np.testing.assert_allclose(waned(lt.hazard, times=middle[::999][2:]), rate[::999][2:], 1e-7)
    area = np.trapezoid(curve * np.exp(-0.03 * edges), edges)
    assert waned(lt.rmst, horizon=20, discount=0.03) == pytest.approx(area, rel=1e-5)
    assert waned(lt.quantile, q=0.3) == pytest.approx(np.interp(-0.7, -curve, edges), rel=1e-4)
    gain = lt.contrast(fit, "treated", "rmst", horizon=20, discount=0.03, waning=period)
    untreated = lt.rmst(fit, {"treated": [0]}, horizon=20, discount=0.03)
    assert gain.item() == pytest.approx(area - untreated.item(), abs=1e-4)


def test_waning_acts_within_each_group_and_on_each_transition():
    fit, waning = colon("weibull", frailty="ward").thinned(1), lt.Waning({"treated": 0}, 2, 5)
    (level, slope), k, sd = (fit.draws[name][0] for name in ("beta", "k", "frailty_sd"))

    def rate(t):
        return k * t ** (k - 1) * np.exp(-k * slope * np.interp(t, [2, 5], [1, 0]))

    spent = integrate.quad(rate, 0, 8, points=[2, 5])[0]
    expected = stats.norm(level, sd).expect(lambda eta: np.exp(-spent * np.exp(-k * max(eta, -9))))
    assert lt.survival(fit, {"treated": [1]}, 8, waning=waning)[0, 0, 0] == pytest.approx(expected)

    model = lt.multistate(lt.datasets.mgus(), "sex", time="years", event="cause", censored="none")
    causes, waning = (
        lt.fit(model, draws=100, random_seed=1).thinned(4),
        lt.Waning({"sex": "female"}, 2, 5),
    )
    options = {"new": {"sex": ["male"]}, "times": 9, "waning": waning}
    each = [
        lt.survival(lt.transition(causes, cause), **options) for cause in ("death", "progression")
    ]
    found = lt.state_probability(causes, **options).sel(state="start")
    np.testing.assert_allclose(found, each[0] * each[1], atol=1e-6)


def test_an_average_takes_each_draw_from_one_fit_in_the_stated_shares():
    fits = {name: colon(name) for name in ("weibull", "lognormal", "gompertz")}
    mixed = lt.average(fits, {"weibull": 3, "lognormal": 1, "gompertz": 0}, random_seed=1)
    options = {"horizon": 40, "waning": (5, 8)}
    each, found = (lt.contrast(f, "treated", "rmst", **options) for f in (fits, mixed))
    assert each.dims == ("chain", "draw", "model", "contrast")
    shares = [
        np.isclose(found.values.reshape(-1, 1), each.sel(model=name).values.ravel(), 1e-9)
        .any(axis=1)
        .mean()
        for name in fits
    ]
    np.testing.assert_allclose(shares, [0.75, 0.25, 0], atol=0.005)
    assert lt.quantile(mixed, ARMS, draws=100).shape == (4, 25, 2)
    stacked = lt.average(fits).weights
    np.testing.assert_allclose(stacked, lt.compare(fits)["weight"][list(fits)], atol=1e-9)
    with pytest.raises(ValueError, match='Did you mean "weibull"'):
        lt.average(fits, {"weibul": 1})
    with pytest.raises(ValueError, match='has none for "gompertz"'):
        lt.average(fits, {"weibull": 1, "lognormal": 1})


def test_a_dict_may_hold_fits_of_other_lengths_and_formulas():
    fits = {"plain": colon("weibull", "1").thinned(40), "arms": colon("weibull")}
    found = lt.survival(fits, times=5)
    assert found.shape == (4, 10, 2, len(COLON))
    np.testing.assert_allclose(found[:, :, 0, 7], lt.survival(fits["plain"], times=5)[..., 0])


def test_the_overview_holds_what_the_separate_calls_give():
    fits = {name: colon(name) for name in ("weibull", "lognormal")}
    table = lt.overview(fits | {"both": lt.average(fits)}, "treated", times=[5], horizon=20)
    row, fit, new = table.loc["lognormal", 1], fits["lognormal"], {"treated": [1]}
    gain = lt.contrast(fit, "treated", "rmst", horizon=20)
    expected = {
        "elpd_loo": lt.elpd(fit).elpd,
        "aic": -2 * lt.elpd(fit, "aic").elpd,
        "S(5)": lt.survival(fit, new, 5).median(),
        "median": lt.quantile(fit, new).median(),
        "rmst": lt.rmst(fit, new, horizon=20).median(),
        "gain_upper": gain.quantile(0.975),
    }
    np.testing.assert_allclose(row[list(expected)], list(expected.values()))
    assert table.loc["both", "elpd_loo"].isna().all()


def test_hazard_ratios_are_exact_where_constant_and_else_given_over_time():
    weibull = colon("weibull", "treated + node4")
    exact = np.exp(-weibull.draws["k"] * weibull.draws["beta"][:, 1])
    table = lt.ratios(weibull, kind="hazard")
    assert table.loc["treated", ["kind", "median"]].tolist() == [
        "hazard ratio",
        pytest.approx(np.median(exact)),
    ]
    assert list(table)[:2] == ["kind", "median"]
    for fit in (colon("lognormal"), colon("weibull", shape_formula="treated")):
        found = lt.ratios(fit, kind="hazard", times=[1, 6]).loc["treated", "mean"]
        own = lt.contrast(fit, "treated", "hazard", COLON[:1], times=[1, 6], standardize=False)
        np.testing.assert_allclose(found, own.mean(SAMPLE).values.ravel())
        assert set(lt.summarize(own)["estimand"]) == {"conditional"}
        assert len(lt.ratios(fit, kind="hazard")) == 3
    marginal = lt.contrast(weibull, "treated", "hazard", times=[1, 6])
    assert lt.plot_curves(marginal).get_ylabel() == "Marginal hazard ratio"


def test_a_splines_columns_are_no_ratios_and_its_plot_is_the_ratio_along_it():
    fit = colon("weibull", "treated + ns(age, df=3)")
    assert lt.ratios(fit)["kind"].to_dict() == {
        "treated": "time ratio",
        "ns(age, df=3)": "see plot_ratio",
    }
    age, drawn = lt.plot_ratio(fit, "age", reference=50, kind="hazard").lines[0].get_data()
    rates = lt.hazard(fit, {"age": [50, age[70]], "treated": 1}, 2)
    assert drawn[70] == pytest.approx(float((rates[..., 1] / rates[..., 0]).median()))


def test_families_by_arms_get_panels_with_the_datas_own_hazard():
    fits = {name: colon(name) for name in ("weibull", "lognormal")}
    panels = lt.plot_survival(fits, by="treated", times=40).figure.axes
    assert [panel.get_title() for panel in panels] == ["treated = 0", "treated = 1"]
    assert [text.get_text() for text in panels[0].texts if text.get_text().isdigit()][-1] != "0"
    edges, rates = lt.plot_hazard(fits["weibull"]).lines[1].get_data()
    years = COLON["years"].to_numpy()
    events = COLON["status"][years <= edges[1]].sum()
    assert rates[0] == pytest.approx(events / years.clip(max=edges[1]).sum())


def test_life_test_plots_reach_the_use_conditions():
    options = {"time": "hours", "event": "failed", "family": "lognormal"}
    model = lt.regression(lt.datasets.motors(), "I(1/(celsius + 273.15))", **options)
    fit = lt.fit(model, random_seed=1)
    median = float(lt.quantile(fit, {"celsius": [130]}).median())
    assert median == pytest.approx(47_135, rel=0.12)  # survreg's
    ax = lt.plot_probability(fit, "celsius", use={"celsius": 130}, draws=None)
    hours, failed = next(line for line in ax.lines if line.get_linestyle() == "--").get_data()
    assert np.interp(50, failed, hours) == pytest.approx(median, rel=0.005)
    height = ax.yaxis.get_transform().transform(failed)
    assert np.corrcoef(np.log(hours), height)[0, 1] > 0.9995
    stress, life = lt.plot_life_stress(fit, "celsius", use=130, draws=None).lines[1].get_data()
    assert (stress[0], life[0]) == pytest.approx((130, median))


def hazard_ratio(table):
    options = {"time": "time", "event": "event", "family": "weibull"}
    fit = lt.fit(lt.regression(table, "arm", **options), random_seed=1)
    return lt.ratios(fit, kind="hazard")["median"].item()


@pytest.mark.parametrize("seed", range(3))
def test_rows_rebuilt_from_a_picture_give_the_hazard_ratio_within_two_percent(seed):
    rng, arm = np.random.default_rng(seed), np.arange(600) % 2
    life, end = 20 * rng.weibull(1.3, 600) * 1.4**arm, rng.uniform(6, 48, 600)
    table = pd.DataFrame({"arm": arm, "time": np.minimum(life, end), "event": life < end})
    steps = lt.kaplan_meier(table, "arm", time="time", event="event")
    ends = steps.groupby("arm").last().assign(time=table.groupby("arm")["time"].max()).reset_index()
    curve = pd.concat([steps, ends], ignore_index=True).sample(frac=1, random_state=1)
    # Points are read to the nearest of 600 pixels, in percent.
    curve["time"] = (curve["time"] * 12.5).round() / 12.5
    curve["survival"] = (curve["survival"] * 600).round() / 6
    marks = [
        (a, t, ((arm == a) & (table["time"] >= t)).sum()) for a in (0, 1) for t in range(0, 48, 6)
    ]
    rows = lt.reconstruct(curve, pd.DataFrame(marks, columns=["arm", "time", "at_risk"]), by="arm")
    assert rows.groupby("arm").size().tolist() == [300, 300]
    assert rows["event"].sum() == pytest.approx(table["event"].sum(), rel=0.02)
    assert hazard_ratio(rows) == pytest.approx(hazard_ratio(table), rel=0.02)
    totals = table.groupby("arm")["event"].sum().to_dict()
    sizes = {"arm": [0, 1], "time": 0, "at_risk": 300}
    alone = lt.reconstruct(curve, sizes, by="arm", events=totals).groupby("arm")["event"].sum()
    np.testing.assert_allclose(alone, list(totals.values()), atol=2)
    with pytest.raises(lt.DataError, match="rises over time"):
        lt.reconstruct(curve, {"time": [0], "at_risk": [300]})


@pytest.mark.parametrize(
    ("family", "formula", "options"),
    [
        ("weibull", "C(grade) + scale(age)", {"shape_formula": "grade + age + treated"}),
        ("lognormal", "treated*age + grade", {}),
    ],
)
def test_a_ratio_at_a_time_compares_two_possible_people(family, formula, options):
    table = COLON.assign(grade=COLON["node4"] + 2)
    model = lt.regression(table, formula, family=family, **OPTIONS, **options)
    fit = lt.fit(model, method="independence", draws=50, random_seed=1)
    found = lt.ratios({"own": fit, "other": colon("weibull")}, kind="hazard", times=[1, 6])
    typical = {"age": table["age"].median(), "grade": 2, "treated": 0}
    for name, value in {"age": typical["age"] + 1, "grade": 3, "treated": 1}.items():
        after, before = (lt.hazard(fit, row, [1, 6]) for row in (typical | {name: value}, typical))
        own = found["mean"].xs("own").filter(like=name)
        np.testing.assert_allclose(own, (after / before).mean(SAMPLE).values.ravel())


def test_calls_that_would_mix_unlike_things_are_refused():
    fits = {"years": colon("weibull")}
    days = lt.regression(COLON.assign(years=COLON["years"] * 365), "treated", **OPTIONS)
    with pytest.raises(ValueError, match="different outcomes"):
        lt.average(fits | {"days": lt.fit(days, draws=100)}, {"years": 1, "days": 1})
    with pytest.raises(ValueError, match="one number"):
        lt.overview(fits, "treated", horizon=[10, 30])
    with pytest.raises(ValueError, match="is untreated"):
        lt.contrast(colon("weibull", "rx"), "rx", "rmst", horizon=9, waning=(2, 3))
    assert set(lt.ratios(colon("weibull", "treated + age + I(age**2)"))["kind"][1:]) == {
        "see plot_ratio"
    }
    curve = {"time": [3, 7, 11, 16, 24], "survival": [0.9, 0.75, 0.6, 0.5, 0.5]}
    for scale in (1 / 12, 12):
        with pytest.raises(lt.DataError, match="one unit"):
            lt.reconstruct(curve, {"time": np.array([0, 12, 24]) * scale, "at_risk": [60, 30, 14]})
    rows = lt.reconstruct(curve, {"time": [0, 12, 24, 36], "at_risk": [60, 30, 14, 0]})
    assert (len(rows), rows["time"].max()) == pytest.approx((60, 24))
