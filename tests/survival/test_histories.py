"""Start/stop rows against R and against simulators. See tests/references/histories.R."""

from functools import cache, partial

import courses
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from lifetimes import FAMILIES, KNOTS
from scipy import integrate, stats

import ltsurv as lt

pytestmark = pytest.mark.filterwarnings(
    "ignore::ltsurv.ConvergenceWarning", "ignore::ltsurv.PriorWarning"
)
COLUMNS = courses.COLUMNS
HEART = "age + surgery + transplant"
SAMPLE = ("chain", "draw")
SHAPES = {
    "k": 1.4,
    "sigma": 0.7,
    "Q": 0.5,
    "shape": 0.4,
    "spline_steps": np.array([0.5, -0.4, 0.3]),
}
AGEING = ("lte", "ltw", "lognormal", "loglogistic", "gamma", "gengamma")


def quick(model, draws=50):
    return lt.fit(model, method="independence", draws=draws, chains=2, random_seed=1)


@cache
def heart(family):
    model = lt.regression(lt.datasets.heart(), HEART, family=family, **COLUMNS)
    return lt.fit(model, random_seed=1)


def cut(table, rng, most=3, none=0):
    """The same histories, with each row cut at random times, in a random order."""
    counts = rng.integers(1, most + 1, len(table))
    rows = table.loc[table.index.repeat(counts)].rename_axis("row").reset_index()
    first, last = ~rows["row"].duplicated(), ~rows["row"].duplicated(keep="last")
    share = pd.Series(rng.uniform(0.1, 1, len(rows))).groupby(rows["row"]).cumsum()
    share /= share.groupby(rows["row"]).transform("last")
    rows["stop"] = rows["stop"].where(last, rows["start"] + share * (rows["stop"] - rows["start"]))
    rows["start"] = rows["start"].where(first, rows["stop"].shift())
    rows["event"] = rows["event"].where(last, none)
    return rows.drop(columns="row").sample(frac=1, random_state=1).reset_index(drop=True)


def drawn(ax):
    found = [line.get_xydata().ravel() for line in ax.lines]
    found += [[float(t.get_text().replace(",", ""))] for t in ax.texts if t.get_text().isdigit()]
    plt.close("all")
    return np.concatenate(found)


def everything(fit, by, new):
    """Estimates, scores, predictions, checks and plots, as arrays."""
    horizon = float(np.median(fit.recipe.table.frame.groupby("id")["stop"].max()))
    found = {
        "beta": fit.posterior["beta"],
        **{name: lt.elpd(fit, name).elpd for name in ("loo", "waic", "bic")},
        "survival": lt.survival(fit, times=horizon, standardize=True),
        "each": lt.survival(fit, times=horizon).sortby("row"),
        "rmst": lt.contrast(fit, by, "rmst", horizon=horizon),
        "median": lt.quantile(fit, new),
        "km": lt.kaplan_meier(fit, by),
        "residuals": lt.residuals(fit),
        "concordance": lt.concordance(fit, folds=2),
        "brier": lt.brier_score(fit, horizon, folds=2),
        "calibration": lt.calibration(fit, horizon, folds=None),
        "proportional": lt.proportional_hazards(fit),
        "replicated": lt.predictive_check(fit, draws=10, random_seed=1)["replicated"],
        "plot": drawn(lt.plot_survival(fit, by=by)),
    }
    return {name: np.asarray(values, dtype=float) for name, values in found.items()}


def assert_same(a, b):
    for name, values in a.items():
        np.testing.assert_allclose(b[name], values, rtol=1e-6, atol=1e-8, err_msg=name)


@pytest.mark.filterwarnings("ignore::ltsurv.ReliabilityWarning")
@pytest.mark.parametrize("family", FAMILIES)
def test_splitting_rows_changes_nothing(family):
    rng = np.random.default_rng(list(FAMILIES).index(family))
    whole = lt.datasets.veteran()[::2].reset_index(drop=True)
    whole = whole.assign(id=whole.index, start=0.0, stop=whole["time"], event=whole["status"])
    options, new = {"formula": "karno + trt", "family": family}, {"karno": [50], "trt": [1]}
    plain = quick(lt.regression(whole, time="stop", event="event", **options))
    split = quick(lt.regression(cut(whole, rng), **options, **COLUMNS))
    assert_same(*(everything(fit, "trt", new) for fit in (plain, split)))
    assert lt.compare({"a": plain, "b": split})["elpd_diff"].abs().max() < 1e-9


@pytest.mark.filterwarnings("ignore::ltsurv.DataWarning", "ignore::ltsurv.ReliabilityWarning")
@pytest.mark.parametrize("options", [{}, {"family": "spline"}, {"family": "weibull", "cure": True}])
def test_splitting_rows_changes_nothing_where_covariates_change_too(options):
    table, new = lt.datasets.heart(), {"age": [50], "surgery": [0], "transplant": [1]}
    tables = table, cut(table, np.random.default_rng(1))
    fits = [quick(lt.regression(each, HEART, **options, **COLUMNS)) for each in tables]
    assert_same(*(everything(fit, "surgery", new) for fit in fits))
    folds = [lt.elpd(fit, "kfold", folds=2, random_seed=1) for fit in fits]
    assert folds[0].elpd == pytest.approx(folds[1].elpd)
    assert folds[0].n_data_points == 103


@pytest.mark.parametrize(("family", "loglik"), [("weibull", -490.952), ("gompertz", -493.629)])
def test_the_maximised_likelihood_of_the_heart_data_is_flexsurvs(family, loglik):
    assert lt.elpd(heart(family), "aic").elpd + 5 == pytest.approx(loglik, abs=0.002)


def test_the_heart_posterior_surrounds_flexsurvs_hazard_ratios():
    draws = heart("weibull").draws
    log_ratios = -draws["beta"][:, 1:] * draws["k"][:, None]
    se = np.array([0.0141, 0.358, 0.312])
    assert np.abs((np.median(log_ratios, axis=0) - [0.0348, -0.858, -0.091]) / se).max() < 0.35
    np.testing.assert_allclose(log_ratios.std(axis=0), se, rtol=0.12)


def truth_of(family):
    return {"beta": np.array([0.3, 0.5, -0.8])} | {k: SHAPES[k] for k in FAMILIES[family][1]}


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_recovers_the_truth_from_a_treatment_that_comes_and_goes(family):
    truth, rng = truth_of(family), np.random.default_rng(3)
    table = courses.treated_for_a_while(rng, family, truth, 3000, family in AGEING)
    knots = KNOTS if family == "spline" else None
    model = lt.regression(table, "x + treated", family=family, knots=knots, **COLUMNS)
    fit = quick(model, 200)
    assert fit.draws["beta"][:, 2].std() < 0.08
    for name, value in truth.items():
        draws = fit.draws[name]
        assert np.abs((draws.mean(axis=0) - value) / draws.std(axis=0)).max() < 3.3, name
    found = lt.residuals(fit, draws=20)
    assert found["lower"].sum() == pytest.approx(table["event"].sum(), rel=0.04)


PATHS = pd.DataFrame(
    {"id": ["b", "a", "b", "b"], "start": [0.9, 0, 0, 0.4], "x": 0.2, "treated": [0, 1, 0, 1]}
)


@pytest.mark.parametrize(
    ("family", "cure"),
    [("ltw", False), ("gengamma", False), ("gompertz", False), ("ltw", True), ("weibull", True)],
)
def test_the_likelihood_and_predictions_along_a_path_are_those_of_the_formulas(family, cure):
    ageing, rng = family in AGEING, np.random.default_rng(5)
    table = courses.treated_for_a_while(rng, family, truth_of(family), 150, ageing, 0.3 * cure)
    fit = quick(lt.regression(table, "x + treated", family=family, cure=cure, **COLUMNS)).thinned(2)
    times = np.array([0.2, 0.4, 0.7, 2.0])
    curve, rate = (f(fit, PATHS, times) for f in (lt.survival, lt.hazard))
    area, quartile = lt.rmst(fit, PATHS, horizon=2, given=0.3), lt.quantile(fit, PATHS, 0.25)
    assert list(curve["row"].values) == ["b", "a"]
    for i in range(2):
        p = {name: values[i] for name, values in fit.draws.items()}
        baseline = partial(FAMILIES[family][0], **{k: p[k] for k in FAMILIES[family][1]})
        cured = 1 / (1 + np.exp(-p["cure_beta"][0])) if cure else 0

        def alive(t, rows=PATHS.loc[[2, 3, 0]], p=p, baseline=baseline, cured=cured):
            etas = p["beta"][0] + rows[["x", "treated"]].to_numpy() @ p["beta"][1:]
            edges = np.r_[rows["start"], np.inf][:, None]
            lasted = courses.along(baseline, etas[:, None], edges, ageing, np.atleast_1d(t))
            return cured + (1 - cured) * lasted

        np.testing.assert_allclose(curve[i, 0, 0], alive(times), rtol=1e-9)
        slope = np.log(alive(times - 1e-7) / alive(times)) / 1e-7
        np.testing.assert_allclose(rate[i, 0, 0], slope, rtol=1e-4)
        after = integrate.quad(lambda t: alive(t)[0], 0.3, 2, points=[0.4, 0.9])[0]
        assert area[i, 0, 0] == pytest.approx(0.3 + after / alive(0.3)[0], rel=1e-7)
        assert alive(float(quartile[i, 0, 0])) == pytest.approx(0.75)
        expected = []
        for _, rows in table.groupby("id"):
            end, step = rows["stop"].max(), 1e-7 * rows["stop"].max()
            before, at = alive([end - step, end], rows)
            expected.append(np.log((before - at) / step if rows["event"].any() else at))
        found = fit.idata["log_likelihood"]["y"].values[i, 0]
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_path_is_averaged_over_a_frailty():
    table = lt.datasets.heart().assign(ward=lambda d: d["id"] % 6)
    fit = quick(lt.regression(table, "transplant", frailty="ward", **COLUMNS)).thinned(2)
    path = {"id": 1, "start": [0, 30], "transplant": [0, 1]}
    found = lt.survival(fit, path, times=100).values.ravel()
    for value, (level, slope), k, sd in zip(
        found, *(fit.draws[name] for name in ("beta", "k", "frailty_sd")), strict=True
    ):
        age = 30 + 70 * np.exp(-slope)
        own = stats.norm(level, sd).expect(lambda eta: FAMILIES["ltw"][0](age, eta, k))  # noqa: B023
        assert value == pytest.approx(own, rel=1e-6)


def test_a_population_is_of_people_and_observed_paths_warn():
    fit = heart("weibull")
    each = lt.survival(fit, times=100, draws=8)
    assert each.sizes["row"] == 103
    with pytest.warns(lt.DataWarning, match="last values are held"):
        whole = lt.survival(fit, times=100, standardize=True, draws=8)
    np.testing.assert_allclose(whole, each.mean("row"))
    rows = lt.datasets.heart().query("id == 4")
    later = lt.survival(fit, rows, [39, 500], given="stop", draws=8)
    np.testing.assert_allclose(later, lt.survival(fit, rows, [39, 500], given=39, draws=8))
    with pytest.raises(lt.DataError, match="do not make one path"):
        lt.survival(fit, {"id": 1, "start": 0, "age": 50, "surgery": 0, "transplant": [0, 1]})


def test_concordance_and_the_test_of_proportional_hazards_are_rs():
    by_age = quick(lt.regression(lt.datasets.heart(), "age", **COLUMNS))
    assert lt.concordance(by_age, folds=None) == pytest.approx(0.575459172)
    found = lt.proportional_hazards(heart("gompertz"))["chi2"]
    np.testing.assert_allclose(found, [0.895377, 0.096835, 0.128267, 1.379253], atol=1e-5)
    model = lt.regression(
        lt.datasets.veteran(), "karno + celltype + trt", time="time", event="status"
    )
    found = lt.proportional_hazards(fit := quick(model))
    np.testing.assert_allclose(found["chi2"], [12.81333, 14.53171, 0.20631, 22.85969], atol=1e-4)
    assert found["df"].tolist() == [1, 3, 1, 5]
    ratios = lt.plot_proportional_hazards(fit, "karno").lines[0].get_ydata()
    assert ratios[:3].max() < 0.97 < ratios[3:].min()


@pytest.mark.parametrize("shapes", [(1.0, 1.0), (0.7, 1.6)])
def test_a_splines_hazard_ratio_changes_in_time_only_if_the_datas_does(shapes):
    rng, arm = np.random.default_rng(2), np.arange(2000) % 2
    time = rng.weibull(np.array(shapes)[arm])
    table = pd.DataFrame({"arm": arm, "time": time.clip(max=2), "event": time < 2})
    options = {"time": "time", "event": "event", "family": "spline", "shape_formula": "arm"}
    fit = lt.fit(lt.regression(table, "arm", **options), draws=250, random_seed=1)
    times = np.array([0.2, 0.6, 1.4])
    found = np.log(lt.contrast(fit, "arm", "hazard", times=times)).median(SAMPLE).values[0]
    truth = np.log(shapes[1] / shapes[0] * times ** (shapes[1] - shapes[0]))
    np.testing.assert_allclose(found, truth, atol=0.2)


def test_nelson_aalen_counts_every_infection_and_the_model_follows_it():
    table = lt.datasets.cgd().rename(columns={"infection": "event"})
    fit = lt.fit(lt.regression(table, "treat", frailty="id", **COLUMNS), draws=300, random_seed=1)
    steps = lt.nelson_aalen(fit, "treat")
    assert steps["events"].sum() == 76
    observed = steps.query("time <= 300").groupby("treat")["cumulative_hazard"].last()
    np.testing.assert_allclose(observed, [0.279480207, 0.892971559])
    found = lt.mean_count(fit, {"treat": observed.index}, times=300)
    assert (abs(found.median(SAMPLE) - observed.values) < 0.6 * found.std(SAMPLE)).all()
    assert lt.plot_mean_count(fit, by="treat").lines[1].get_ydata()[-1] > observed.iloc[0]


@pytest.mark.parametrize("clock", ["forward", "reset"])
def test_the_mean_count_is_that_of_a_simulation(clock):
    model, _ = courses.moving(np.random.default_rng(1), [("well", "well")], clock, groups=60)
    fit, rng, people = quick(model).thinned(1), np.random.default_rng(2), 200_000
    found = lt.mean_count(fit, {"x": [0.5]}, times=[1, 4], given=0.5, since=0.5)[0, 0, 0]
    eta = fit.draws["beta"][0] @ [1, 0.5] + rng.normal(0, fit.draws["frailty_sd"][0], people)
    hazards = {("well", "well"): (eta, fit.draws["k"][0])}
    stays = courses.wander(rng, hazards, clock, np.full(people, 4.0), "well", 0.5)
    expected = [((stays["event"] != "none") & (stays["stop"] <= t)).sum() / people for t in (1, 4)]
    np.testing.assert_allclose(found, expected, rtol=0.012)


def test_gap_times_give_the_fit_of_start_and_stop_with_the_clock_reset():
    table = lt.datasets.cgd().assign(gap=lambda d: d["stop"] - d["start"])
    options = {"formula": "treat", "event": "infection", "id": "id"}
    reset = quick(lt.regression(table, entry="start", time="stop", clock="reset", **options))
    gaps = quick(lt.regression(table, time="gap", **options))
    xr.testing.assert_allclose(reset.posterior, gaps.posterior)
    assert lt.survival(gaps, times=100).sizes["row"] == 128


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda d: d, {"id": None}, r'share a "id".* Pass id='),
        (lambda d: d.drop(columns="id"), {"id": None}, "begins where another row ends.* Pass id="),
        (lambda d: pd.concat([d, d[d.id == 7]]), {}, r'"id" = 7, rows overlap'),
        (
            lambda d: d.assign(event=d.event.mask(d.index == 2, 1)),
            {},
            r"= 3, rows follow the event",
        ),
        (lambda d: d.assign(event=d.groupby("id").event.transform("max")), {}, "copied to each"),
        (lambda d: pd.concat([d, d]), {}, "each possible transition has a row"),
        (lambda d: d.assign(stop=d.stop.mask(d.index == 3, 1)), {}, "would lose their events"),
        (lambda d: d, {"entry": None}, "nothing says when each row begins"),
        (lambda d: d, {"frailty": "transplant"}, '"transplant" changes from row to row'),
        (lambda d: d, {"shape_formula": "transplant"}, "shape_formula= change in time"),
        (lambda d: d, {"formula": "(transplant | surgery)"}, "a group term change in time"),
    ],
)
def test_broken_histories_are_refused_by_name(change, options, message):
    with pytest.raises(lt.DataError, match=message):
        lt.regression(change(lt.datasets.heart()), **({"formula": HEART} | COLUMNS | options))


def test_start_stop_rebuilds_the_heart_data_from_its_two_tables():
    table = lt.datasets.heart()
    people = table.groupby("id", as_index=False).last().drop(columns=["start", "transplant"])
    visits = table.query("transplant == 1")[["id", "start", "transplant"]]
    visits = visits.rename(columns={"start": "day"}).sample(frac=1, random_state=1)
    columns = {"id": "id", "time": "stop", "event": "event", "at": "day"}
    found = lt.start_stop(people, visits, initial={"transplant": 0}, **columns)
    pd.testing.assert_frame_equal(found, table, check_dtype=False, check_like=True)
    with pytest.raises(lt.DataError, match="no value at the start"):
        lt.start_stop(people, visits, **columns)

    zero = pd.Timestamp("2020-01-01") + pd.to_timedelta(people["id"], "D")
    dated = people.assign(joined=zero, stop=zero + pd.to_timedelta(people["stop"], "D"))
    visits["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(visits["id"] + visits["day"], "D")
    again = lt.start_stop(dated, visits, entry="joined", initial={"transplant": 0}, **columns)
    pd.testing.assert_frame_equal(again, found)


def test_a_group_term_is_the_frailty_and_its_slopes_are_recovered():
    options = {"time": "time", "event": "status", "family": "weibull"}
    kidney, new = lt.datasets.kidney(), {"sex": ["male"]}
    old = quick(lt.regression(kidney, "sex", frailty="id", **options))
    names = {"frailty": "id_effect", "frailty_sd": "id_sd", "group": "id"}
    draws = xr.DataTree.from_dict({"posterior": old.posterior.rename(names)})
    bars = lt.Fit(lt.regression(kidney, "sex + (1 | id)", **options), draws)
    assert bars.priors["id_sd"] == old.priors["frailty_sd"]
    assert lt.elpd(bars, "waic").elpd == pytest.approx(lt.elpd(old, "waic").elpd)
    for rows in (new, None):
        xr.testing.assert_allclose(lt.survival(bars, rows, 50), lt.survival(old, rows, 50))

    rng, centre, ward = np.random.default_rng(4), np.arange(3000) % 40, np.arange(3000) % 23
    x, effects = rng.normal(size=3000), rng.normal(0, [[0.5], [0.3], [0.4]], (3, 40))
    eta = effects[0, centre] + (0.5 + effects[1, centre]) * x + effects[2, ward]
    table = {"time": np.exp(eta) * rng.weibull(1.5, 3000), "status": 1, "x": x}
    table |= {"centre": centre, "ward": ward}
    model = lt.regression(table, "x + (x | centre) + (1 | ward)", **options)
    fit = lt.fit(model, draws=200, chains=2, random_seed=1)
    assert np.corrcoef(fit.draws["centre_slope_x"].mean(axis=0), effects[1])[0, 1] > 0.9
    few, row = fit.thinned(2), {"x": [2.0], "ward": [3]}
    p = {name: values[0] for name, values in few.draws.items()}
    level, slope = p["centre_sd"] * [1, 2]
    sd = np.sqrt(level**2 + slope**2 + 2 * p["centre_correlation"] * level * slope)
    own = stats.norm(p["beta"] @ [1, 2] + p["ward_effect"][3], sd)
    expected = own.expect(lambda eta: FAMILIES["weibull"][0](2.0, eta, p["k"]))
    assert lt.survival(few, row, 2.0)[0, 0, 0] == pytest.approx(expected, rel=1e-6)
