"""Joint models against stan_jm, quadrature and simulation. See tests/references/joint.R."""

import json
from pathlib import Path

import followed
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from lifetimes import FAMILIES
from scipy import integrate, special, stats

import hierarchical as hi
import ltsurv as lt

pytestmark = pytest.mark.filterwarnings("ignore::ltsurv.ConvergenceWarning")
OPTIONS, TRUTH, SAMPLE = followed.OPTIONS, followed.TRUTH, ("chain", "draw")
VISITS, PEOPLE = followed.tables(np.random.default_rng(1), TRUTH, 350)
CIRRHOSIS = {"at": "year", "time": "years", "id": "id"}


@pytest.fixture(scope="module")
def fit():
    model = hi.joint(VISITS, PEOPLE, centre=1.5, **OPTIONS)
    return hi.fit(model, draws=300, chains=2, random_seed=1)


def test_the_cirrhosis_data_agree_with_stan_jm():
    normal = {"logbili.beta[Intercept]": 11, "logbili.beta": 0.9, "association": 2.3}
    normal |= {"beta[Intercept]": 20, "beta": 2.5}
    cauchy = {"logbili.sigma": 5.6, "k": 2, "id_sd": [11.1, 3.59]}
    priors = {name: lt.Prior("Normal", sigma=sd) for name, sd in normal.items()}
    priors |= {name: lt.Prior("HalfCauchy", beta=scale) for name, scale in cauchy.items()}
    options = {"marker": "year + (year | id)", "y": "logbili", "formula": "age + sex", **CIRRHOSIS}
    model = hi.joint(
        *hi.datasets.cirrhosis(), event="death", family="weibull", priors=priors, **options
    )
    p = hi.fit(model, draws=500, chains=2, random_seed=1).draws
    ours = {
        "Long1|(Intercept)": p["logbili.beta"][:, 0],
        "Long1|year": p["logbili.beta"][:, 1],
        "Long1|sigma": p["logbili.sigma"],
        "Event|age": -p["k"] * p["beta"][:, 1],
        "Event|sexmale": -p["k"] * p["beta"][:, 2],
        "Event|weibull-shape": p["k"],
        "Assoc|Long1|etavalue": p["association"],
        "Sigma[id:Long1|year,Long1|year]": p["id_sd"][:, 1] ** 2,
        "Sigma[id:Long1|year,Long1|(Intercept)]": p["id_sd"].prod(axis=1) * p["id_correlation"],
    }
    stan = json.loads((Path(__file__).parents[1] / "references" / "joint.json").read_text())
    for name, draws in ours.items():
        mean, sd, size = (stan[name][key] for key in ("mean", "sd", "n_eff"))
        assert draws.mean() == pytest.approx(mean, abs=(0.15 + 2 / size**0.5) * sd), name
        assert draws.std() == pytest.approx(sd, rel=0.15), name


def test_the_truth_is_recovered_where_the_last_value_carried_forward_is_biased(fit):
    for name, value in TRUTH.items():
        draws = fit.draws[name]
        assert np.abs((draws.mean(axis=0) - value) / draws.std(axis=0)).max() < 3, name
    columns = {"id": "id", "time": "time", "event": "event"}
    rows = lt.start_stop(PEOPLE.drop(columns="start"), VISITS, at="t", **columns)
    model = lt.regression(
        rows, "x + y", entry="start", family="weibull", **columns | {"time": "stop"}
    )
    carried = np.log(lt.ratios(lt.fit(model, random_seed=1), kind="hazard").loc["y", "upper"])
    assert carried < 0.8 < fit.draws["association"].mean()


def test_without_an_association_the_model_is_the_two_separate_ones():
    visits, people = VISITS.query("id < 60"), PEOPLE[:60]
    both = hi.fit(hi.joint(visits, people, association=None, **OPTIONS), chains=2, random_seed=1)
    marker = hi.fit(hi.multilevel(visits, "t + (t | id)", y="y"), random_seed=1)
    events = lt.fit(lt.regression(people, "x", time="time", event="event", family="weibull"))
    own = {
        name.removeprefix("y."): repr(prior)
        for name, prior in both.priors.items()
        if name[0] in "yi"
    }
    assert own == {name: repr(prior) for name, prior in marker.priors.items()}
    assert {name: both.priors[name] for name in events.priors} == events.priors
    at = {k.removeprefix("y."): v for k, v in both.draws.items() if k[0] in "yi"}
    apart = marker.likelihood.total(at) + events.likelihood.total(both.draws)
    np.testing.assert_allclose(both.likelihood.total(both.draws), apart, rtol=1e-10)
    for name, own in {"y.beta": marker.draws["beta"], "beta": events.draws["beta"]}.items():
        assert np.abs((both.draws[name].mean(0) - own.mean(0)) / own.std(0)).max() < 0.12


def test_the_likelihood_of_a_rich_model_is_that_of_its_formulas(tmp_path):
    visits, people = (table.query("id <= 40") for table in hi.datasets.cirrhosis())
    visits = visits.query("id != 3").sample(frac=1, random_state=1)
    people = people.assign(entry=people["years"] / 4 * (people["id"] % 2)).iloc[::-1]
    model = hi.joint(
        visits,
        people,
        marker={"logbili": "year + I(year**2) + age + (year | id)", "hepato": "year + (1 | id)"},
        marker_family={"hepato": "binomial"},
        association={"logbili": "both"},
        formula="sex",
        event="status",
        censored="alive",
        entry="entry",
        centre={"logbili": 0.5, "hepato": 0},
        nodes=15,
        **CIRRHOSIS,
    )
    fit = hi.fit(model, draws=10, chains=1, tune=60, random_seed=1)
    assert list(fit.posterior["link"].values) == ["logbili value", "logbili slope", "hepato value"]
    assert fit.draws["id_correlation"].shape == (10, 3)
    p, expected = {name: values[-1] for name, values in fit.draws.items()}, []
    for i, person in enumerate(people.sort_values("id").itertuples()):
        level, year, square, age = p["logbili.beta"]
        level += age * person.age + p["logbili.id_effect"][i]
        year += p["logbili.id_slope_year"][i]
        bili = np.polynomial.Polynomial([level, year, square])
        liver = np.polynomial.Polynomial(p["hepato.beta"]) + p["hepato.id_effect"][i]
        own, links = visits[visits["id"] == person.id], (bili - 0.5, bili.deriv(), liver)
        total = stats.norm.logpdf(own["logbili"], bili(own["year"]), p["logbili.sigma"]).sum()
        total += np.nansum(stats.bernoulli.logpmf(own["hepato"], special.expit(liver(own["year"]))))
        for cause in ("dead", "transplant"):
            eta = p[f"{cause}.beta"] @ [1, person.sex == "male"]

            def hazard(t, cause=cause, eta=eta, links=links):
                logs = np.log(
                    FAMILIES["ltw"][0](t * np.array([1 - 1e-4, 1 + 1e-4]), eta, p[f"{cause}.k"])
                )
                factor = np.exp(p[f"{cause}.association"] @ [link(t) for link in links])
                return (logs[0] - logs[1]) / (2e-4 * t) * factor

            total -= integrate.quad(hazard, person.entry, person.years, epsabs=1e-6)[0]
            total += np.log(hazard(person.years)) if person.status == cause else 0
        expected.append(total)
    np.testing.assert_allclose(fit.idata["log_likelihood"]["y"][0, -1], expected, atol=1e-3)

    fit.save(tmp_path / "fit.nc")
    found = [
        hi.forecast(each, visits, people, times=[9, 12], random_seed=1)
        for each in (fit, hi.load(tmp_path / "fit.nc"))
    ]
    xr.testing.assert_allclose(*found)
    assert found[0]["row"].values.tolist() == people["id"].tolist()
    np.testing.assert_allclose(
        found[0]["survival"] + found[0]["cumulative_incidence"].sum("state"), 1
    )
    one = visits.query("id == 2"), people.query("id == 2")
    with pytest.raises(lt.DataError, match='no column "entry"'):
        hi.forecast(fit, one[0], one[1].drop(columns="entry"))
    with pytest.raises(lt.DataError, match="in the same unit"):
        hi.forecast(fit, one[0].assign(year=one[0]["year"] * 365), one[1])
    with pytest.raises(lt.DataError, match='"year" differs between visits'):
        hi.forecast(fit, one[0].merge(one[1]), given="year")
    with pytest.raises(lt.DataError, match="has not seen"):
        hi.landmark_scores(fit, 4, 6, visits, people.replace("dead", "died"), state="dead")
    assert [ax.get_ylabel() for ax in hi.plot_forecast(fit, *one)][1:] == [
        "hepato",
        "Cumulative incidence",
    ]


def test_the_integral_is_accurate_by_default_and_says_when_it_is_not(fit):
    assert fit.recipe.quadrature_error(fit.draws) < 0.005
    coarse = hi.joint(VISITS, PEOPLE, centre=1.5, nodes=2, **OPTIONS)
    with pytest.warns(lt.PriorWarning, match="integral of the hazard.* nodes=6"):
        hi.Fit(coarse, fit.idata)


def brute_force(p, own, x, given, times):
    """A person's expected marker, survival and marginal likelihood, on a grid of their effects."""
    grid = np.linspace(-6, 6, 121)
    first, second = (axis.ravel() for axis in np.meshgrid(grid, grid))
    rho, (level, slope) = p["id_correlation"], p["id_sd"]
    start = p["y.beta"][0] + level * first
    rise = p["y.beta"][1] + slope * (rho * first + np.sqrt(1 - rho**2) * second)
    scale = np.exp(p["beta"] @ [1, x])

    def log_factor(t):
        return p["association"] * (start[:, None] + rise[:, None] * t - 1.5)

    def alive(end):
        edges = np.linspace(0, 1, 201) ** 2 * end
        return np.exp(
            -np.exp(log_factor((edges[1:] + edges[:-1]) / 2)) @ np.diff((edges / scale) ** p["k"])
        )

    means = start[:, None] + rise[:, None] * own["t"].to_numpy()
    weights = stats.norm.pdf(own["y"], means, p["y.sigma"]).prod(axis=1)
    weights *= stats.norm.pdf(first) * stats.norm.pdf(second) * 0.01
    evidence = weights @ alive(given)
    marker = [weights * alive(given) @ (start + rise * t) / evidence for t in times]
    return marker, [weights @ alive(t) / evidence for t in times], evidence


@pytest.mark.parametrize("seen", [3, 0])
def test_a_forecast_is_the_integral_over_the_persons_effects(fit, seen):
    repeated = fit.chosen(np.zeros(6000, int))
    p, times = {name: values[0] for name, values in fit.draws.items()}, [3.0, 5.0]
    own = pd.DataFrame({"id": "new", "t": [0.0, 1, 2, 4], "y": [1.2, 2.9, 2.0, -9], "x": 0.5})
    visits = own if seen else None
    options = {"times": times, "given": 2.5, "draws": None, "random_seed": 1}
    found = hi.forecast(repeated, visits, {"id": ["new"], "x": [0.5]}, **options).isel(row=0)
    marker, survival, _ = brute_force(p, own[:seen], 0.5, 2.5, times)
    for name, expected in {"y": marker, "survival": survival}.items():
        error = (found[name].mean(SAMPLE) - expected) / found[name].std(SAMPLE) * np.sqrt(6000)
        assert np.abs(error).max() < 3.5
    if seen:
        xr.testing.assert_equal(hi.forecast(repeated, own[:3], **options).isel(row=0), found)


def test_loo_integrates_a_persons_effects_out(fit):
    person, few = PEOPLE.query("~event").iloc[0], fit.chosen(np.zeros(40, int))
    p = {name: values[0] for name, values in fit.draws.items()}
    own = VISITS[VISITS["id"] == person["id"]]
    evidence = brute_force(p, own, person["x"], person["time"], [])[2]
    with np.errstate(all="ignore"):
        score = hi.elpd(few, "waic", group="id")
    assert score.n_data_points == len(PEOPLE)
    assert score.elpd_i.sel(group=person["id"]) == pytest.approx(np.log(evidence), abs=2e-3)


def test_forecasts_are_calibrated_and_scored_on_new_people(fit):
    visits, people = followed.tables(np.random.default_rng(2), TRUTH, 1500)
    alive = people.query("time > 1.5")
    early = visits[visits["id"].isin(alive["id"])]
    found = hi.forecast(fit, early, alive, times=3, given=1.5, draws=60, random_seed=1)
    risk, died = 1 - found["survival"].mean(SAMPLE).values, (alive["time"] <= 3).to_numpy()
    for part in np.array_split(np.argsort(risk), 3):
        se = np.sqrt(risk[part].mean() * (1 - risk[part].mean()) / len(part))
        assert died[part].mean() == pytest.approx(risk[part].mean(), abs=3 * se + 0.02)
    row = hi.landmark_scores(fit, 1.5, 3, visits, people, draws=60).iloc[0]
    assert row["at_risk"] == len(alive)
    assert row["brier"] == pytest.approx(np.mean((died - risk) ** 2), abs=0.003)
    assert row["auc"] == pytest.approx((risk[died, None] > risk[~died]).mean(), abs=0.01)


def test_folds_hold_out_whole_people():
    model = hi.joint(VISITS.query("id < 50"), PEOPLE[:50], **(OPTIONS | {"marker": "t + (1 | id)"}))
    fit = hi.fit(model, draws=150, chains=2, random_seed=1)
    folds, loo = hi.elpd(fit, "kfold", folds=2), hi.elpd(fit, max_refits=0)
    assert folds.n_data_points == loo.n_data_points == 50
    assert np.corrcoef(folds.elpd_i, loo.elpd_i)[0, 1] > 0.9
    assert 0.5 < hi.landmark_scores(fit, 1, 3, folds=2, draws=50)["auc"].item() <= 1


@pytest.mark.parametrize(
    ("visits", "people", "message"),
    [
        (
            VISITS.assign(t=VISITS["t"].mask(VISITS.index == 0, 9)),
            PEOPLE,
            '"id" = 0, a measurement comes after',
        ),
        (VISITS.assign(t=VISITS["t"] * 365), PEOPLE, "in one unit"),
        (VISITS, PEOPLE.assign(time=PEOPLE["time"] * 365), "in one unit"),
        (VISITS, PEOPLE.assign(time=PEOPLE["time"] * 7), "the visits stop long before"),
        (VISITS, PEOPLE.drop(index=[4, 7]), '"id" = 4, 7 is not in the table of people'),
        (
            VISITS,
            pd.concat([PEOPLE, PEOPLE[2:3]]),
            '"id" = 2, the table of people has several rows',
        ),
        (VISITS.assign(id=VISITS["id"].astype(str)), PEOPLE, "numbers, and the other text"),
        (VISITS.assign(y=VISITS["y"].mask(VISITS.index == 5)), PEOPLE, '"y" is missing in row 5'),
    ],
)
def test_tables_that_disagree_are_refused_by_name(visits, people, message):
    with pytest.raises(lt.DataError, match=message):
        hi.joint(visits, people, **OPTIONS)


def test_a_markers_covariates_are_fixed_for_each_person():
    later = hi.joint(
        VISITS.assign(x=VISITS["y"]), PEOPLE, **OPTIONS
    )  # The events' are at baseline.
    assert list(later.coords["coef"]) == ["Intercept", "x"]
    with pytest.raises(lt.DataError, match='"dose" differs between visits'):
        hi.joint(
            VISITS.assign(dose=VISITS["y"] > 1), PEOPLE, **(OPTIONS | {"marker": "dose + (1 | id)"})
        )
