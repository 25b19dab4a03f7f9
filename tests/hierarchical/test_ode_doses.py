import json
import pickle
from importlib.util import find_spec
from io import StringIO
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import hierarchical as hi

pytestmark = pytest.mark.skipif(not find_spec("sundials4py"), reason="needs sundials4py")

NLME = json.loads((Path(__file__).parents[1] / "references" / "doses.json").read_text())
TRUTH = {"clearance": 2.0, "volume": 10.0, "delay": 0.5}
DOSES = pd.DataFrame(
    {
        "who": ["a", "a", "a", "b", "b", "c"],
        "hour": [0, 6, 12, 1, 6, 0],
        "amount": [100, 100, 50, 200, 80, 0],
        "duration": [0, 0, 0, 2, 0, 0],
    }
)


def intravenous(t, y, p):
    return {"body": -p.clearance / p.volume * y.body}


def concentration(rows, doses, clearance, volume, delay):
    k, total = clearance / volume, np.zeros(len(rows))
    for dose in doses.itertuples():
        since = rows["hour"].to_numpy() - dose.hour - delay
        left = np.exp(-k * since)
        if dose.duration:
            left = (np.exp(-k * (since - dose.duration).clip(0)) - left) / (k * dose.duration)
        own = rows["who"] == dose.who if "who" in doses else True
        total += np.where(own & (since > 0), dose.amount * left / volume, 0)
    return total


@pytest.fixture(scope="module")
def readings():
    rows = pd.merge(pd.Series([*"abc"], name="who"), pd.Series(range(1, 19), name="hour"), "cross")
    return rows.assign(
        conc=np.random.default_rng(0).normal(concentration(rows, DOSES, **TRUTH), 0.2)
    )


def model(data, **changes):
    options = {
        "y": {"body / volume": "conc"},
        "time": "hour",
        "group": "who",
        "parameters": {k: hi.Prior("LogNormal", mu=np.log(v), sigma=0.2) for k, v in TRUTH.items()},
        "initial": {"body": 0},
        "pooling": "complete",
        "quantities": {"half_life": "log(2) * volume / clearance"},
        "doses": DOSES,
        "lag": {"body": "delay"},
    }
    return hi.ode(data, intravenous, **options | changes)


@pytest.fixture(scope="module")
def fit(readings):
    return hi.fit(model(readings), draws=300, random_seed=1, progressbar=False)


def first(fit):
    return {name: fit.draws[name][0] for name in TRUTH}


def test_a_regimen_with_an_estimated_lag_is_recovered_and_scored(fit, readings):
    for name, value in (TRUTH | {"half_life": np.log(2) * 5}).items():
        assert abs(fit.draws[name].mean() - value) < 3.5 * fit.draws[name].std()
    expected = stats.norm(concentration(readings, DOSES, **first(fit)), fit.draws["sigma"][0])
    found = fit.idata["log_likelihood"]["y"][0, 0]
    assert_allclose(found, expected.logpdf(readings["conc"]), atol=1e-3)


def test_predictions_take_another_regimen_and_any_expression(fit):
    doses = pd.DataFrame({"hour": range(0, 240, 8), "amount": 70, "duration": [0, 1.5] * 15})
    new = pd.DataFrame({"who": "new", "hour": [3, 104, 233, 250]})
    expected = concentration(new, doses, **first(fit))
    assert_allclose(hi.predict(fit, new, doses=doses)[0, 0], expected, rtol=1e-5)
    amounts = hi.predict(fit, new, doses=doses, outcome="2 * body")[0, 0]
    assert_allclose(amounts, 2 * expected * first(fit)["volume"], rtol=1e-5)
    with pytest.raises(hi.DataError, match='"who" holds a group that has no doses in rows 0'):
        hi.predict(fit, new)


def test_a_reading_at_the_time_of_a_dose_comes_before_it(readings):
    prior = hi.sample_prior(model(readings, lag=None), draws=2, random_seed=1)
    new = pd.DataFrame({"who": "a", "hour": [0, 1e-9, 6 - 1e-9, 6, 6 + 1e-9]})
    found = hi.predict(prior, new, outcome="body")[0, 0]
    left = 100 * np.exp(-6 * first(prior)["clearance"] / first(prior)["volume"])
    assert_allclose(found, [0, 100, left, left, left + 100], rtol=1e-5)


def test_the_order_of_the_doses_and_their_splitting_change_nothing(fit):
    rng = np.random.default_rng(2)
    share = rng.uniform(0.1, 0.9, len(DOSES))
    parts = pd.concat(DOSES.assign(amount=DOSES["amount"] * s) for s in (share, 1 - share))
    few = fit.thinned(4)
    found = hi.predict(few, doses=parts.sample(frac=1, random_state=rng))
    assert_allclose(found, hi.predict(few), rtol=1e-5)


def test_a_saved_or_pickled_fit_keeps_its_doses(fit, tmp_path):
    fit.save(tmp_path / "doses.nc")
    for again in (hi.load(tmp_path / "doses.nc", rhs=intravenous), pickle.loads(pickle.dumps(fit))):
        assert_allclose(hi.predict(again.thinned(4)), hi.predict(fit.thinned(4)))
        assert "5 doses" in repr(again)


def test_a_plot_reaches_each_peak_and_trough(readings):
    prior = hi.sample_prior(model(readings, lag=None), draws=1, random_seed=1)
    for panel in hi.plot_trajectories(prior, ["a", "new"]):
        time, level = panel.lines[0].get_data()
        near = level[np.abs(time - 6) < 1e-3]
        assert np.ptp(near) == pytest.approx(100 / first(prior)["volume"], rel=1e-3)


@pytest.mark.parametrize(
    ("doses", "message"),
    [
        (DOSES.assign(amount=-DOSES["amount"]), '"amount" is negative in rows 0'),
        (DOSES.assign(state="gut"), '"state" names no state'),
        (DOSES.assign(RATE=5), '"RATE" would be ignored'),
        (DOSES.rename(columns={"who": "Who"}), '"Who" would be ignored'),
        (DOSES.assign(hour=DOSES["hour"] - 1), "before the initial time 0 in rows 0"),
        (DOSES.replace({"duration": {0: np.nan}}), "Write 0 for a bolus"),
        (DOSES[:5], "no doses in rows 36"),
        (pd.concat([DOSES, DOSES[:1]], ignore_index=True), "repeats an earlier dose in row 6"),
    ],
)
def test_a_faulty_table_of_doses_is_refused(readings, doses, message):
    with pytest.raises(hi.DataError, match=message):
        model(readings, doses=doses)


def test_doses_that_reach_no_group_are_reported(readings):
    with pytest.warns(hi.DataWarning, match='"c", which have no readings, in rows 5'):
        model(readings[readings["who"] != "c"])


def test_a_positive_reading_before_any_dose_is_named(readings):
    positive = readings.assign(conc=readings["conc"].abs())[:20]
    with pytest.raises(hi.DataError, match=r'"conc" cannot arise .* is 0, in row 18 '):
        model(positive, error="lognormal", doses=DOSES[:5])


RECORDS = """ID,TIME,DV,AMT,EVID,RATE,ADDL,II,CMT,WT
1,0,0.1,.,0,.,.,.,2,70
1,0,.,100,1,0,2,0.1,1,70
1,0,0.2,0,0,0,0,0,2,70
2,5,.,60,1,30,0,0,2,50
2,9,3.5,.,0,.,.,.,2,50
3,9,0.0,.,0,.,.,.,2,50
"""


def test_nonmem_records_become_readings_and_doses():
    readings, doses = hi.from_nonmem(pd.read_csv(StringIO(RECORDS)), {1: "gut", 2: "blood"})
    assert list(readings) == ["ID", "TIME", "DV", "WT"]
    assert readings["DV"].tolist() == [0.1, 0.2, 3.5, 0]
    assert readings["TIME"].tolist() == [0, 1e-9, 9, 9]
    assert doses.to_numpy().tolist() == [
        *([1, time, 100, "gut", 0] for time in (0, 0.1, 0.2)),
        [2, 5, 60, "blood", 2],
        [3, 9, 0, "gut", 0],
    ]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("WT", "ss", '"ss" is not handled'),
        ("60,1,30", "60,4,30", '"EVID" is not 0, 1 or 2 in row 3'),
        ("60,1,30", "60,1,-2", '"RATE" is negative in row 3'),
        ("2,0.1,1", "2,0,1", "no positive II in row 1"),
        ("2,9,3.5", "2,4,3.5", "runs backwards in row 4"),
        ("2,9,3.5", "2,9,.", '"DV" is missing in row 4'),
        ("2,9,3.5", "2,9,<1", '"DV" holds text'),
        ("0,0,2,50", "0,0,3,50", "not in states= in row 3"),
    ],
)
def test_records_that_cannot_be_honoured_are_refused(old, new, message):
    with pytest.raises(hi.DataError, match=message):
        hi.from_nonmem(pd.read_csv(StringIO(RECORDS.replace(old, new))), {1: "gut", 2: "blood"})


def assert_near_nlme(reference, fixed, sds, sigma):
    for name, draws in fixed.items():
        assert abs(draws.mean() - reference["estimate"][name]) < 0.6 * reference["se"][name]
        assert draws.std() == pytest.approx(reference["se"][name], rel=0.35)
    for estimate, draws in [
        *zip(reference["sd"].values(), sds, strict=True),
        (reference["sigma"], sigma),
    ]:
        assert abs(draws.mean() - estimate) < draws.std()


@pytest.mark.filterwarnings("ignore:The fit has not converged")  # The run is kept short.
def test_phenobarbital_agrees_with_nlme():
    table, names = hi.datasets.phenobarbital(), {"lCl": "clearance", "lV": "volume"}
    infants = hi.ode(
        table.dropna(subset="conc"),
        intravenous,
        y={"body / volume": "conc"},
        time="time",
        group="Subject",
        parameters={"clearance": hi.Prior("LogNormal", mu=-5), "volume": hi.Prior("LogNormal")},
        initial={"body": 0},
        formulas=dict.fromkeys(names.values(), "log(Wt)"),
        doses=table.dropna(subset="dose").rename(columns={"dose": "amount"}),
    )
    draws = hi.fit(infants, draws=300, chains=2, random_seed=1, progressbar=False).draws
    fixed = {f"{k}.(Intercept)": np.log(draws[f"{v}_median"]) for k, v in names.items()}
    fixed |= {f"{k}.log(Wt)": draws[f"{v}_beta"] for k, v in names.items()}
    sds = [draws[f"{name}_log_sd"] for name in names.values()]
    assert_near_nlme(NLME["phenobarbital"], fixed, sds, draws["sigma"])


def test_theophylline_agrees_with_nlme():
    def oral(t, y, p):
        return {"gut": -p.ka * y.gut, "blood": p.ka * y.gut - p.ke * y.blood}

    centres = {"ka": 0.5, "clearance": -3, "ke": -2.5}
    subjects = hi.ode(
        hi.datasets.theophylline(),
        oral,
        y={"blood * ke / clearance": "conc"},
        time="Time",
        group="Subject",
        parameters={k: hi.Prior("LogNormal", mu=mu) for k, mu in centres.items()},
        initial={"gut": "Dose", "blood": 0},
        pooling={"ke": "complete"},
    )
    draws = hi.fit(subjects, draws=300, chains=2, random_seed=1, progressbar=False).draws
    fixed = {"lKa": "ka_median", "lCl": "clearance_median", "lKe": "ke"}
    fixed = {key: np.log(draws[name]) for key, name in fixed.items()}
    sds = [draws["ka_log_sd"], draws["clearance_log_sd"]]
    assert_near_nlme(NLME["theophylline"], fixed, sds, draws["sigma"])
