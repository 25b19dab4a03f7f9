"""Multi-state models against R, ODEs and simulation. See tests/references/histories.R."""

from functools import cache

import courses
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import integrate, linalg

import ltsurv as lt

pytestmark = pytest.mark.filterwarnings(
    "ignore::ltsurv.ConvergenceWarning",
    "ignore::ltsurv.PriorWarning",
    "error::ltsurv.ReliabilityWarning",
)
SAMPLE = ("chain", "draw")
CAUSES = {"time": "years", "event": "cause", "censored": "none"}
LUNGS = {"entry": "start", "time": "stop", "event": "entered", "id": "id", "censored": "none"}
STATES = ["well", "ill", "dead"]
NEW = {"x": [0.0]}


def quick(model):
    return lt.fit(model, method="independence", draws=50, chains=2, random_seed=1)


@cache
def mgus():
    model = lt.multistate(lt.datasets.mgus(), "age + sex", family="weibull", **CAUSES)
    return lt.fit(model, random_seed=1)


@cache
def lungs():
    model = lt.multistate(lt.datasets.lung_transplants(), state="state", family="weibull", **LUNGS)
    return lt.fit(model, random_seed=1)


@cache
def simulated(clock, moves=tuple(courses.RECOVERY), groups=0):
    return quick(courses.moving(np.random.default_rng(1), list(moves), clock, groups)[0])


def with_hazards(fit, hazards, sd=None):
    """The fit at two draws, with each transition's scale and shape set by hand."""
    idata = fit.thinned(2).idata.copy(deep=True)
    for (source, target), (eta, k) in hazards.items():
        own = {"beta": [eta, 0.3], "k": k} | ({} if sd is None else {"frailty_sd": sd})
        for name, value in own.items():
            idata["posterior"][f"{source}->{target}.{name}"].values[:] = value
    return lt.Fit(fit.model, idata)


def at_draws_of(fit, model, shift=0.0):
    """A model that is the same but for its names or its unit, at a fit's draws."""
    idata = quick(model).idata.copy(deep=True)
    for ours, (name, values) in zip(
        idata["posterior"].data_vars, fit.idata["posterior"].items(), strict=True
    ):
        idata["posterior"][ours].values[:] = values + shift * name.endswith("beta")
    return lt.Fit(model, idata)


def one(prediction):
    return prediction[0, 0, 0].sel(state=[s for s in STATES if s in prediction["state"]]).values


def last_before(steps, times):
    table = steps.pivot(index="time", columns="state", values="probability")
    return table.asof(np.array(times, dtype=float))


def test_aalen_johansen_is_rs():
    found = last_before(lt.aalen_johansen(mgus()), [10, 20, 30])
    np.testing.assert_allclose(found["progression"], [0.0637221680, 0.0998137159, 0.1340416443])
    np.testing.assert_allclose(found["death"], [0.531817704, 0.724027976, 0.784208247])
    found = last_before(lt.aalen_johansen(lungs()), [1, 5, 10])
    np.testing.assert_allclose(found["bos"], [0.1609963615, 0.2942724106, 0.0397589627])
    np.testing.assert_allclose(found["dead"], [0.0652016117, 0.4329807722, 0.7861194692])


def test_competing_risks_have_survregs_likelihoods_and_the_datas_incidence():
    assert lt.elpd(mgus(), "aic").elpd + 8 == pytest.approx(-633.997 - 2848.839, abs=0.003)
    part = lt.transition(mgus(), "progression")
    assert lt.elpd(part, "aic").elpd + 4 == pytest.approx(-633.997, abs=0.003)
    risk = lt.cumulative_incidence(mgus(), times=[10, 20, 30], standardize=True, draws=400)
    observed = [[0.5318, 0.7240, 0.7842], [0.0637, 0.0998, 0.1340]]
    np.testing.assert_allclose(risk.mean(SAMPLE), observed, atol=0.02)


def test_the_lung_transplants_state_probabilities_are_flexsurvs():
    found = lt.state_probability(lungs(), {"state": ["well"]}, times=5).isel(row=0)
    np.testing.assert_allclose(found.median(SAMPLE), [0.304, 0.252, 0.444], atol=0.008)
    # flexsurv's limits come from 1,000 Normal draws.
    limits = found.sel(state="well").quantile([0.025, 0.975])
    np.testing.assert_allclose(limits, [0.241, 0.358], atol=0.017)


HAZARDS = {
    "mild": [(0.3, 1.2), (1.5, 1.5), (0.5, 0.9), (0.0, 1.1)],
    "singular": [(0.3, 0.4), (1.5, 0.6), (0.5, 0.5), (0.0, 0.45)],
    "sharp": [(0.0, 6.0), (1.5, 3.0), (0.8, 5.0), (-0.3, 2.0)],
    "stiff": [(0.0, 1.0), (2.0, 1.3), (-1.0, 1.0), (-4.5, 1.0)],
}
HAZARDS = {name: dict(zip(courses.RECOVERY, each, strict=True)) for name, each in HAZARDS.items()}


def solved(hazards, times, start=0.0, state=0, rate=0.0, other=lambda t: 0.0):
    """Probabilities and discounted times in each state, by an ODE in the fifth root of time."""

    def slope(u, y):
        t, q = u**5, np.zeros((3, 3))
        for move, (eta, k) in hazards.items():
            q[*map(STATES.index, move)] = k * t ** (k - 1) * np.exp(-k * eta)
        q[:2, 2] += other(t)
        return 5 * u**4 * np.r_[y[:3] @ (q - np.diag(q.sum(axis=1))), y[:3] * np.exp(-rate * t)]

    roots, begin = np.array(times) ** 0.2, np.r_[np.eye(3)[state], 0, 0, 0]
    span = max(start**0.2, 1e-9), roots[-1]
    return integrate.solve_ivp(slope, span, begin, "LSODA", roots, rtol=1e-9, atol=1e-11).y


@pytest.mark.parametrize("case", HAZARDS)
@pytest.mark.parametrize(("given", "state"), [(0, "well"), (0.5, "ill")])
def test_a_forward_clock_solves_kolmogorovs_equations(case, given, state):
    fit, times = with_hazards(simulated("forward"), HAZARDS[case]), [0.6, 1, 3]
    options = {"given": given, "state": state}
    expected = solved(HAZARDS[case], times, given, STATES.index(state), 0.1)
    found = one(lt.state_probability(fit, NEW, times, **options))
    np.testing.assert_allclose(found, expected[:3], atol=5e-5)
    np.testing.assert_allclose(found.sum(axis=0), 1, atol=1e-12)
    spent = one(lt.time_in_state(fit, NEW, horizon=times, discount=0.1, **options))
    np.testing.assert_allclose(spent, expected[3:], atol=1e-4)


@pytest.mark.parametrize("etas", [(0.3, 1.5, 0.5, 0.0), (0.0, 2.0, -1.0, -4.5)])
def test_a_reset_clock_with_constant_hazards_gives_the_matrix_exponential(etas):
    hazards = {move: (eta, 1.0) for move, eta in zip(courses.RECOVERY, etas, strict=True)}
    fit, q = with_hazards(simulated("reset"), hazards), np.zeros((3, 3))
    for move, (eta, _) in hazards.items():
        q[*map(STATES.index, move)] = np.exp(-eta)
    times = np.array([0, 1e-3, 0.1, 1, 20])
    expected = [linalg.expm((q - np.diag(q.sum(axis=1))) * t)[0] for t in times]
    np.testing.assert_allclose(one(lt.state_probability(fit, NEW, times)).T, expected, atol=5e-5)


@pytest.mark.parametrize("case", ["mild", "singular", "sharp"])
def test_a_reset_clock_gives_the_convolution_of_two_stays(case):
    hazards = {move: HAZARDS[case][move] for move in courses.ILLNESS}
    fit = with_hazards(simulated("reset", tuple(courses.ILLNESS)), hazards)
    ill, dead, later = (lambda t, e=e, k=k: (t * np.exp(-e)) ** k for e, k in hazards.values())

    def being_ill(t):
        def density(u):
            return hazards["well", "ill"][1] * ill(u) / u * np.exp(-ill(u) - dead(u) - later(t - u))

        return integrate.quad(density, 0, t, limit=200)[0]

    times = [0.05, 0.9, 2, 5]
    found = one(lt.state_probability(fit, NEW, times))[1]
    np.testing.assert_allclose(found, list(map(being_ill, times)), atol=5e-5)


@pytest.mark.parametrize("clock", ["forward", "reset"])
@pytest.mark.parametrize(
    ("moves", "sd", "start"),
    [
        (courses.RECOVERY, None, {}),
        (courses.RECOVERY, None, {"state": "ill", "given": 0.6, "since": 0.2}),
        (courses.RECOVERY, 0.5, {}),
        (courses.ILLNESS, 0.8, {}),
    ],
)
def test_every_prediction_matches_a_direct_simulation(clock, moves, sd, start):
    hazards = {move: HAZARDS["mild"][move] for move in moves}
    fit = with_hazards(simulated(clock, tuple(moves), 5 if sd else 0), hazards, sd)
    rng, people, end = np.random.default_rng(1), 150_000, 2.5
    frail = {move: (rng.normal(eta, sd or 0, people), k) for move, (eta, k) in hazards.items()}
    begin = start.get("state", "well"), start.get("given", 0), start.get("since")
    stays = courses.wander(rng, frail, clock, np.full(people, end), *begin)
    last = stays.groupby("id").tail(1)
    where = last["state"].where(last["event"] == "none", last["event"])
    spent = (stays["stop"] - stays["start"]).groupby(stays["state"]).sum()
    entered = STATES[len(moves) == 3 :]
    for function, expected, states in [
        (lt.state_probability, where.value_counts(), STATES),
        (lt.cumulative_incidence, stays.groupby("event")["id"].nunique(), entered),
        (lt.mean_count, stays["event"].value_counts(), entered),
    ]:
        found = one(function(fit, NEW, end, **start))
        np.testing.assert_allclose(found, expected[states] / people, atol=0.006)
    found = one(lt.time_in_state(fit, NEW, horizon=end, **start))
    np.testing.assert_allclose(found[:2], spent[STATES[:2]] / people, atol=0.008)
    assert found.sum() == pytest.approx(end - start.get("given", 0), abs=1e-6)


@pytest.mark.filterwarnings("ignore::ltsurv.DataWarning")
def test_a_life_table_leads_from_every_living_state_to_death():
    fit, times = with_hazards(simulated("forward"), HAZARDS["mild"]), [1, 3]
    table = pd.DataFrame({"age": [0, 61, 62.5], "hazard": [0.1, 0.3, 0.5]})
    new = {"x": [0.0, 0.0], "age": [60.3, 70]}
    found = lt.state_probability(fit, new, times, given=0.2, life_table=table)[0, 0]
    for row, age in enumerate(new["age"]):

        def other(t, age=age):
            return table["hazard"][np.searchsorted(table["age"], age + t) - 1]

        expected = solved(HAZARDS["mild"], times, 0.2, other=other)[:3]
        np.testing.assert_allclose(found[row].sel(state=STATES), expected, atol=1e-4)


def test_background_mortality_enters_only_the_transitions_to_death():
    table = lt.datasets.mgus().assign(expected=0.01)
    model = lt.multistate(
        table, background_hazard="expected", death="death", family="lte", **CAUSES
    )
    fit = quick(model)
    alone = table.assign(died=table["cause"] == "death")
    options = {"time": "years", "event": "died", "background_hazard": "expected", "family": "lte"}
    best = lt.elpd(quick(lt.regression(alone, **options)), "aic").elpd
    assert lt.elpd(lt.transition(fit, "death"), "aic").elpd == pytest.approx(best, abs=1e-3)
    assert lt.transition(fit, "progression").recipe.background is None
    with pytest.raises(ValueError, match="Pass life_table="):
        lt.plot_incidence(fit)


def test_competing_risks_follow_a_path():
    rng = np.random.default_rng(1)
    truth = {"beta": np.array([0.3, 0.5, -0.8]), "k": 1.3}
    table = courses.treated_for_a_while(rng, "ltw", truth, 200, True)
    table["event"] = np.where(table["event"], rng.choice(["a", "b"], len(table)), "none")
    families = {"a": "ltw", "b": "gompertz"}
    model = lt.multistate(table, "treated", family=families, censored="none", **courses.COLUMNS)
    fit, path = quick(model).thinned(2), {"id": 1, "start": [0, 0.5, 1.1], "treated": [0, 1, 0]}
    edges = np.linspace(0, 2, 4001)
    a, b = (lt.cumulative_hazard(lt.transition(fit, s), path, edges)[0, 0, 0].values for s in "ab")
    expected = np.trapezoid(np.exp(-a - b), a)
    found = lt.cumulative_incidence(fit, path, 2).sel(state="a")[0, 0, 0]
    assert found == pytest.approx(expected, abs=3e-5)


def test_populations_and_contrasts_are_means_of_their_rows():
    fit, new = mgus().thinned(8), lt.datasets.mgus()[:40]
    each = lt.state_probability(fit, new, [5, 12], given=5)
    reached = lt.state_probability(fit, new, 5).sel(state="start", drop=True).drop_vars("time")
    whole = lt.state_probability(fit, new, [5, 12], given=5, standardize=True)
    np.testing.assert_allclose(whole, each.weighted(reached).mean("row"), atol=5e-5)
    own = lt.state_probability(fit, new.assign(t=np.arange(40) % 3 + 3.0), 12, given="t")
    np.testing.assert_allclose(own[:, :, 2::3], each[:, :, 2::3, :, 1], atol=5e-5)
    arms = [lt.time_in_state(fit, new.assign(sex=s), horizon=9) for s in ("female", "male")]
    gain = lt.contrast(fit, "sex", "time_in_state", new, horizon=9)
    np.testing.assert_allclose(gain[:, :, 0], (arms[1] - arms[0]).mean("row"), atol=2e-4)


def test_interpolating_many_rows_changes_nothing():
    fit, rng = mgus().thinned(4), np.random.default_rng(1)
    new = pd.DataFrame({"age": rng.uniform(40, 90, 3000), "sex": "male"})
    many = lt.cumulative_incidence(fit, new, [10, 30])
    np.testing.assert_allclose(
        many[:, :, :20], lt.cumulative_incidence(fit, new[:20], [10, 30]), atol=5e-5
    )


@pytest.mark.parametrize("clock", ["forward", "reset"])
def test_units_labels_order_and_splitting_change_nothing(clock):
    table = lt.datasets.lung_transplants()
    middle = (table["start"] + table["stop"]) / 2
    halves = pd.concat([table.assign(stop=middle, entered="none"), table.assign(start=middle)])
    codes = {"none": 0, "well": 1, "bos": 2, "dead": 3}
    other = halves.sample(frac=1, random_state=1).replace(codes).infer_objects()
    fits = [quick(lt.multistate(table, initial="well", clock=clock, **LUNGS))]
    coded = lt.multistate(other, state="state", clock=clock, **(LUNGS | {"censored": 0}))
    fits.append(at_draws_of(fits[0], coded))
    for first, second in zip(*(fit.priors.values() for fit in fits), strict=True):
        assert second.parameters == pytest.approx(first.parameters)
    a, b = (lt.state_probability(fit, times=[2, 8]) for fit in fits)
    assert list(b["state"].values) == [1, 2, 3]
    np.testing.assert_allclose(a[:, :, 0], b[:, :, 0], atol=1e-6)
    for check in (lambda f: lt.aalen_johansen(f)["probability"], lambda f: lt.elpd(f, "waic").elpd):
        np.testing.assert_allclose(*map(check, fits), atol=1e-6)
    days = table.assign(start=table["start"] * 365, stop=table["stop"] * 365)
    in_days = lt.multistate(days, initial="well", clock=clock, **LUNGS)
    found = lt.state_probability(at_draws_of(fits[0], in_days, np.log(365)), times=[730, 2920])
    np.testing.assert_allclose(found, a, atol=1e-9)


def test_scores_under_competing_risks_count_another_cause_as_no_event():
    table = lt.datasets.mgus()
    new = table[(table["cause"] != "none") | (table["years"] > 8)]
    risk = lt.cumulative_incidence(mgus().thinned(40), new, 8).sel(state="death").mean(SAMPLE)
    died = ((new["cause"] == "death") & (new["years"] <= 8)).to_numpy()
    found = lt.brier_score(mgus(), 8, new, state="death", draws=40)
    assert found.loc[8, "brier"] == pytest.approx(np.mean((died - risk.values) ** 2), abs=1e-5)
    whole = lt.calibration(mgus(), 10, state="progression", bins=1, draws=40, folds=None)
    assert whole["observed"][0] == pytest.approx(0.0637221680, abs=2e-4)
    whole = lt.calibration(lungs(), 5, state="dead", bins=1, draws=40, folds=3)
    assert whole["observed"][0] == pytest.approx(0.433, abs=0.01)
    with pytest.raises(ValueError, match="Pass state="):
        lt.brier_score(mgus(), 8)


def test_replicates_have_the_datas_shares_of_each_first_move():
    tree = lt.posterior_predictive(lungs(), draws=200, random_seed=1)
    new, old = (tree[group]["state"].values for group in ("posterior_predictive", "observed_data"))
    assert np.bincount(old).tolist() == [72, 103, 29]
    np.testing.assert_allclose(np.bincount(new.ravel()) / 200, [72, 103, 29], rtol=0.15)


def test_the_plots_draw_the_fit_over_the_estimate():
    panels = lt.plot_states(mgus(), by="sex")
    assert [panel.get_title() for panel in panels] == ["sex = female", "sex = male"]
    fitted, observed = lt.plot_incidence(lungs(), state="bos").lines[:2]
    at = np.array([2.0, 5.0])
    steps = observed.get_ydata()[np.searchsorted(observed.get_xdata(), at, "right") - 1]
    np.testing.assert_allclose(np.interp(at, *fitted.get_data()), steps, atol=0.08)
    assert lt.ratios(mgus()).index[2] == "progression: age"


def test_a_group_term_on_each_transition_is_one_factor(tmp_path):
    table = lt.datasets.lung_transplants().assign(centre=lambda d: d["id"] % 6)
    options = {"initial": "well", "family": "exponential", **LUNGS}
    old = quick(lt.multistate(table, frailty="centre", **options))
    new = at_draws_of(old, lt.multistate(table, "(1 | centre)", **options))
    assert len(new.recipe.factors) == 1
    assert new.priors["bos->dead.centre_sd"] == old.priors["bos->dead.frailty_sd"]
    np.testing.assert_allclose(new.idata["log_likelihood"]["y"], old.idata["log_likelihood"]["y"])
    new.save(tmp_path / "fit.nc")
    new = lt.load(tmp_path / "fit.nc")
    for rows in ({"centre": [2]}, {"other": [0]}):
        a, b = (lt.state_probability(fit, rows, 5, draws=4) for fit in (old, new))
        xr.testing.assert_allclose(a, b)
    a, b = (
        lt.hazard(lt.transition(fit, ("bos", "dead")), {"centre": [2]}, 1) for fit in (old, new)
    )
    xr.testing.assert_allclose(a, b)


def test_a_saved_fit_predicts_scores_and_refits_alike(tmp_path):
    table = lt.datasets.lung_transplants().assign(x=lambda d: d["id"] % 2)
    formulas, families = {"bos": "x", "dead": "1"}, {"dead": "ltw", ("well", "bos"): "spline"}
    fit = quick(lt.multistate(table, formulas, family=families, initial="well", **LUNGS))
    fit.save(tmp_path / "fit.nc")
    loaded = lt.load(tmp_path / "fit.nc")
    xr.testing.assert_equal(*(lt.time_in_state(each, horizon=5) for each in (fit, loaded)))
    scores = [lt.elpd(each, "kfold", folds=2, random_seed=1) for each in (fit, loaded)]
    assert scores[0].elpd == pytest.approx(scores[1].elpd)
    assert scores[0].n_data_points == 204


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda d: d, {"id": None}, "Pass id="),
        (lambda d: d, {"censored": None}, "Pass censored="),
        (lambda d: d, {"censored": "None"}, 'Did you mean "none"'),
        (lambda d: d.assign(entered=d.entered.mask(d.index == 0, "dead")), {}, r'"id" = 1, '),
        (lambda d: d.assign(entered=d.entered.mask(d.index == 1, "bos")), {}, "already in"),
        (lambda d: d.drop(index=2), {"state": "state", "initial": None}, None),
        (lambda d: d.assign(state="well"), {"state": "state", "initial": None}, "is not the state"),
        (lambda d: d, {"transitions": [("well", "bos"), ("bos", "dead")]}, "does not allow"),
    ],
)
def test_impossible_histories_are_refused_by_name(change, options, message):
    table, options = change(lt.datasets.lung_transplants()), LUNGS | {"initial": "well"} | options
    if message is None:  # One who joins late, in a later state, is no error.
        assert len(lt.multistate(table, **options).free_RVs) == 6
        return
    with pytest.raises(lt.DataError, match=message):
        lt.multistate(table, **options)


def test_a_function_for_another_kind_of_model_says_which_to_use():
    with pytest.raises(TypeError, match="cumulative_incidence"):
        lt.survival(mgus())
    single = quick(lt.regression(lt.datasets.veteran(), time="time", event="status"))
    with pytest.raises(TypeError, match=r"lt\.multistate"):
        lt.state_probability(single)
    with pytest.raises(ValueError, match="1 - survival"):
        lt.mean_count(single)


@pytest.mark.parametrize("how", [{"state": "state"}, {"initial": "well"}])
def test_a_history_is_in_the_state_that_its_rows_give(how):
    table = lt.datasets.lung_transplants()
    fit = quick(lt.multistate(table, clock="reset", **how, **LUNGS)).thinned(4)
    rows = table.query("id in [5, 24]").iloc[::-1]  # One is still well, and one has BOS.
    onset, last = rows["start"].iloc[0], rows["stop"].iloc[0]
    found = lt.state_probability(fit, rows, 14, given="stop")
    ill = lt.state_probability(fit, {"x": [0]}, 14, state="bos", given=last, since=onset)
    np.testing.assert_allclose(found.sel(row=24), ill.isel(row=0), atol=5e-5)
    assert (found.sel(row=5, state="well") > 0.2).all()
    early = lt.state_probability(fit, rows, 0.5, given=0.5)
    np.testing.assert_allclose(early.sel(state="well"), 1)
    with pytest.raises(lt.DataError, match=r"follow-up has ended for .* Pass state="):
        lt.state_probability(fit, given=6, standardize=True)
    with pytest.raises(lt.DataError, match='"t" changes along the paths of 24'):
        lt.state_probability(fit, rows.assign(t=rows["stop"]), 14, given="t")


def test_one_who_joins_late_in_a_later_state_is_not_put_there_from_the_start():
    table = lt.datasets.lung_transplants().drop(index=2)
    fit = quick(lt.multistate(table, state="state", **LUNGS)).thinned(4)
    with pytest.raises(lt.DataError, match="not yet known for 2"):
        lt.state_probability(fit, standardize=True)
    found = lt.state_probability(fit, table[:3], 0, given="start")
    np.testing.assert_allclose(found.sel(state="bos").mean(SAMPLE), [0, 1])


def test_a_covariate_that_events_set_is_not_held_fixed():
    table = lt.datasets.lung_transplants()
    formulas = {"bos": "1", "dead": "1", ("bos", "dead"): "start"}
    fit = quick(lt.multistate(table, formulas, initial="well", **LUNGS))
    with pytest.raises(ValueError, match='"start" changes with each event'):
        lt.state_probability(fit, {"start": [0]})
    assert lt.state_probability(fit, {"start": [2]}, 5, state="bos", given=2).mean() > 0
    cgd = lt.datasets.cgd().assign(count=lambda d: d.groupby("id").cumcount())
    columns = {"entry": "start", "time": "stop", "event": "infection", "id": "id"}
    with pytest.raises(ValueError, match='"count" changes with each event'):
        lt.plot_mean_count(quick(lt.regression(cgd, "count", **columns)))


def test_recurrences_before_given_do_not_thin_a_population_and_deaths_do():
    moves = ("well", "well"), ("well", "dead")
    table = courses.wander(
        np.random.default_rng(1), dict.fromkeys(moves, (0, 1)), "forward", np.full(80, 3.0), "well"
    ).assign(x=lambda d: d["id"] % 2)
    options = {"initial": "well", "transitions": moves, "censored": "none", **courses.COLUMNS}
    fit, new = quick(lt.multistate(table, "x", **options)).thinned(4), {"x": [-3, 4]}
    alive = lt.state_probability(fit, new, [1, 2], standardize=True).sel(state="well")
    found = lt.state_probability(fit, new, 2, given=1, standardize=True).sel(state="well")
    np.testing.assert_allclose(found, alive[..., 1] / alive[..., 0], atol=1e-4)
