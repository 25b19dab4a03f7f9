import numpy as np
import pandas as pd
import pytensor.tensor as pt
import pytest
from scipy import integrate, stats

import hierarchical as hi
from ltsurv.workflow.errors import DataError, PriorWarning, SamplingError

POSITIVE = hi.Prior("LogNormal", mu=-1, sigma=1)
DOSES = {"a": 10.0, "b": 20.0, "c": 40.0}
ABSORPTION = {"a": 1.0, "b": 1.5, "c": 2.0}
CLOSED_FORM = {"rhs": None, "solution": lambda t, y0, p: {"x": y0.x * pt.exp(-p.k * t)}}


def oral(t, y, p):
    return {"gut": -p.ka * y.gut, "blood": p.ka * y.gut - p.ke * y.blood}


def bateman(time, dose, ka, ke):
    return dose * ka / (ka - ke) * (np.exp(-ke * time) - np.exp(-ka * time))


def decay(t, y, p):
    return {"x": -p.k * y.x}


def predation(t, y, p):
    return {"prey": y.prey * (p.a - 0.5 * y.hunter), "hunter": y.hunter * (0.25 * y.prey - p.c)}


def sample(model):
    return hi.fit(model, random_seed=1, progressbar=False)


def distance(fit, name, truth):
    draws = fit.draws[name]
    return np.abs((draws.mean(axis=0) - truth) / draws.std(axis=0)).max()


def first_draw(fit):
    terms = fit.idata["log_likelihood"]["y"].values[0, 0]
    return {name: values[0] for name, values in fit.draws.items()}, terms


@pytest.fixture(scope="module")
def doses():
    """Unsorted times that repeat and differ by subject."""
    rng = np.random.default_rng(0)
    subject = rng.choice(list(DOSES), 90)
    data = pd.DataFrame({"subject": subject, "time": rng.integers(1, 40, 90) / 4})
    data["dose"] = data["subject"].map(DOSES)
    level = bateman(data["time"], data["dose"], data["subject"].map(ABSORPTION), 0.2)
    return data.assign(level=level * np.exp(0.03 * rng.standard_normal(90)))


def oral_model(data, **changes):
    options = {
        "rhs": oral,
        "y": {"blood": "level"},
        "time": "time",
        "group": "subject",
        "parameters": {"ka": hi.Prior("LogNormal"), "ke": POSITIVE},
        "initial": {"gut": "dose", "blood": 0},
        "pooling": {"ka": "none", "ke": "complete"},
        "error": "lognormal",
    }
    return hi.ode(data, **options | changes)


@pytest.fixture(scope="module")
def oral_fit(doses):
    return sample(oral_model(doses))


@pytest.fixture(scope="module")
def series():
    time = np.linspace(0, 4, 30)
    noise = 0.05 * np.random.default_rng(1).standard_normal(30)
    return pd.DataFrame({"time": time, "x": 3 * np.exp(-0.7 * time) + noise})


def decay_model(data, **changes):
    options = {"rhs": decay, "parameters": {"k": POSITIVE}, "initial": {"x": 3}}
    return hi.ode(data, y="x", time="time", **options | changes)


def test_a_hidden_state_and_a_dose_for_each_group_are_fitted(oral_fit):
    assert oral_fit.diagnostics.converged
    assert distance(oral_fit, "ka", list(ABSORPTION.values())) < 3.5
    assert distance(oral_fit, "ke", 0.2) < 3.5


def test_each_row_has_its_log_normal_density_in_input_order(oral_fit, doses):
    at, terms = first_draw(oral_fit)
    ka = doses["subject"].map(dict(zip(DOSES, at["ka"], strict=True)))
    median = bateman(doses["time"], doses["dose"], ka, at["ke"])
    expected = stats.lognorm(at["sigma"], scale=median).logpdf(doses["level"])
    np.testing.assert_allclose(terms, expected, atol=2e-3)


@pytest.mark.parametrize(("given", "dose"), [({}, [40, 10]), ({"dose": [5, 80]}, [5, 80])])
def test_a_prediction_takes_a_new_dose_or_keeps_the_fitted_one(oral_fit, given, dose):
    new = {"subject": ["c", "a"], "time": [15.0, 0.3]} | given
    at, _ = first_draw(oral_fit)
    median = bateman(np.array(new["time"]), np.array(dose), at["ka"][[2, 0]], at["ke"])
    expected = median * np.exp(at["sigma"] ** 2 / 2)
    np.testing.assert_allclose(hi.predict(oral_fit, new)[0, 0], expected, rtol=1e-4)


def test_a_new_group_needs_its_dose(oral_fit):
    with pytest.raises(DataError, match='no column "dose"'):
        hi.predict(oral_fit, {"subject": ["z"], "time": [1.0]})


def test_fully_pooled_groups_keep_their_own_doses(doses):
    fit = sample(oral_model(doses, pooling="complete"))
    at, _ = first_draw(fit)
    median = bateman(doses["time"], doses["dose"], at["ka"], at["ke"])
    expected = median * np.exp(at["sigma"] ** 2 / 2)
    np.testing.assert_allclose(hi.predict(fit, doses)[0, 0], expected, rtol=1e-4)


def test_loading_needs_the_same_system(oral_fit, tmp_path):
    oral_fit.save(tmp_path / "oral.nc")
    loaded = hi.load(tmp_path / "oral.nc", rhs=oral)
    np.testing.assert_allclose(first_draw(loaded)[1], first_draw(oral_fit)[1])
    with pytest.raises(ValueError, match="not the one that was saved"):
        hi.load(tmp_path / "oral.nc", rhs=lambda t, y, p: oral(t, y, p) | {"gut": -y.gut})


@pytest.mark.parametrize("layout", ["wide", "long"])
def test_two_measured_states_of_an_oscillator_have_their_own_errors(layout):
    time = np.linspace(0, 20, 41)

    def path(a, c, prey):
        def slope(t, y):
            return [y[0] * (a - 0.5 * y[1]), y[1] * (0.25 * y[0] - c)]

        return integrate.solve_ivp(slope, (0, 20), [prey, 1], t_eval=time, rtol=1e-11, atol=1e-11).y

    noise = np.random.default_rng(2).standard_normal((2, 41)) * [[0.4], [0.1]]
    prey, hunter = path(1.1, 0.8, 6) + noise
    data = pd.DataFrame({"time": time, "prey": prey, "hunter": hunter})
    columns = {"y": {"hunter": "hunter", "prey": "prey"}}
    if layout == "long":
        data = data.melt("time").iloc[::2]
        columns = {"y": "value", "state": "variable"}
    parameters = {"a": hi.Prior("LogNormal"), "c": hi.Prior("HalfNormal", sigma=2)}
    initial = {"prey": hi.Prior("Gamma", alpha=4, beta=1), "hunter": 1}
    fit = sample(
        hi.ode(data, predation, **columns, time="time", parameters=parameters, initial=initial)
    )
    truth = {"a": 1.1, "c": 0.8, "prey_0": 6, "sigma_prey": 0.4, "sigma_hunter": 0.1}
    assert max(distance(fit, name, value) for name, value in truth.items()) < 3.5

    at, terms = first_draw(fit)
    sd = [[at["sigma_prey"]], [at["sigma_hunter"]]]
    each = stats.norm(path(at["a"], at["c"], at["prey_0"]), sd).logpdf([prey, hunter])
    expected = each.sum(axis=0) if layout == "wide" else each.ravel()[::2]
    np.testing.assert_allclose(terms, expected, atol=0.02)


@pytest.mark.parametrize("method", [{}, CLOSED_FORM], ids=["solver", "closed form"])
def test_the_posterior_matches_quadrature(series, method):
    later = series.assign(time=series["time"] + 10)
    fit = sample(decay_model(later, t0=10, priors={"sigma": hi.Prior("HalfNormal")}, **method))
    k, sigma = np.linspace(0.6, 0.8, 201)[:, None], np.linspace(0.02, 0.12, 201)
    squares = ((series["x"].values - 3 * np.exp(-k * series["time"].values)) ** 2).sum(axis=1)
    density = np.exp(-squares[:, None] / (2 * sigma**2)) * sigma**-30.0
    mass = (density * stats.lognorm(1, scale=np.exp(-1)).pdf(k) * stats.norm.pdf(sigma)).sum(axis=1)
    mean = np.average(k[:, 0], weights=mass)
    assert distance(fit, "k", mean) < 0.1
    sd = np.sqrt(np.average((k[:, 0] - mean) ** 2, weights=mass))
    assert fit.draws["k"].std() == pytest.approx(sd, rel=0.1)


def test_a_changed_system_is_not_solved_with_the_old_code(series):
    once = sample(decay_model(series))
    twice = sample(decay_model(series, rhs=lambda t, y, p: {"x": -2 * p.k * y.x}))
    assert twice.draws["k"].mean() == pytest.approx(once.draws["k"].mean() / 2, rel=0.01)


@pytest.mark.parametrize(
    ("prior", "sd", "link"),
    [
        (hi.Prior("Normal", mu=0.5, sigma=0.5), "k_sd", lambda k: k),
        (POSITIVE, "k_log_sd", np.log),
        (hi.Prior("Beta", alpha=2, beta=2), "k_logit_sd", stats.logistic.ppf),
    ],
)
def test_a_population_is_normal_on_the_scale_that_its_prior_implies(prior, sd, link):
    rng = np.random.default_rng(4)
    data = pd.DataFrame({"well": np.repeat(range(12), 10), "time": np.tile(range(10), 12)})
    rates = rng.uniform(0.2, 0.8, 12)
    data["x"] = 3 * np.exp(-rates[data["well"]] * data["time"]) + rng.normal(0, 0.02, 120)
    model = decay_model(data, group="well", parameters={"k": prior}, **CLOSED_FORM)
    fit = hi.fit(model, method="independence", random_seed=1, progressbar=False)
    assert distance(fit, "k", rates) < 4
    assert distance(fit, sd, link(rates).std(ddof=1)) < 1
    new = hi.new_group(fit, random_seed=1)["k"].values.ravel()
    standard = (link(new) - link(fit.draws["k_median"])) / fit.draws[sd]
    assert stats.kstest(standard, "norm").pvalue > 0.001


def test_a_parameter_that_the_data_ignore_is_reported(series):
    with pytest.warns(PriorWarning, match='little about "unused"'):
        sample(decay_model(series, parameters={"k": POSITIVE, "unused": POSITIVE}))


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"rhs": lambda t, y, p: {"x": (9 + p.k) * y.x**2}}, SamplingError, "blows up"),
        ({"rhs": lambda t, y, p: {}}, ValueError, "no derivative for"),
        ({"rhs": lambda t, y, p: {"x": p.rate}}, ValueError, 'add "rate" to the parameters'),
        ({"rhs": lambda t, y, p: {"x": np.exp(p.k)}}, TypeError, "sympy.exp"),
        ({"rhs": lambda t, y, p: {"x": p.k if t < 1 else 0}}, TypeError, "Piecewise"),
        ({"rhs": None}, TypeError, "Give one function"),
        ({"rhs": None, "solution": lambda t, y0, p: t}, TypeError, "dict of tensors"),
        ({"rhs": None, "solution": lambda t, y0, p: p.rate}, AttributeError, 'only "k"'),
        ({"parameters": {"k": 0.7}}, TypeError, "constants="),
        ({"parameters": ["k"]}, TypeError, "must be a dict"),
        ({"parameters": {"k": hi.Prior("HalfFlat")}}, ValueError, "proper prior"),
        ({"parameters": {"k": POSITIVE, "sigma": POSITIVE}}, ValueError, "Rename"),
        ({"parameters": {}, "constants": {"k": 1}}, ValueError, "nothing to estimate"),
        ({"constants": {"k": 1}}, ValueError, "Keep it in one"),
        ({"initial": {"x": "x"}}, DataError, "changes within a group"),
        ({"initial": {"x": 3, "z": 0}}, ValueError, "Say which of the states"),
        ({"initial": {"x": POSITIVE}, "pooling": {"x": "none"}}, ValueError, "not estimated"),
        ({"pooling": {"kk": "none"}}, ValueError, 'Did you mean "k"'),
        ({"priors": {"k": hi.Prior("Normal")}}, ValueError, "reaches outside"),
        ({"state": "time"}, DataError, "names no state"),
        ({"t0": 1}, DataError, "earlier t0="),
    ],
)
def test_mistakes_are_refused_with_a_remedy(series, changes, error, message):
    with pytest.raises(error, match=message):
        decay_model(series, **changes)


@pytest.mark.filterwarnings("error::hierarchical.DataWarning")
def test_estimating_an_initial_value_far_before_the_data_needs_confirming():
    late = pd.DataFrame({"day": [10.0, 11, 12, 13], "x": [4.0, 3.1, 2.2, 1.8]})
    options = CLOSED_FORM | {"y": "x", "time": "day", "parameters": {"k": POSITIVE}}
    with pytest.warns(hi.DataWarning, match="Pass t0=10 to start there, or t0=0"):
        hi.ode(late, initial={"x": POSITIVE}, **options)
    hi.ode(late, initial={"x": POSITIVE}, t0=0, **options)
    hi.ode(late, initial={"x": 50}, **options)
