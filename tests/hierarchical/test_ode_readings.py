import warnings
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, special, stats

import hierarchical as hi
from hierarchical.odes.observing import trend

needs_solver = pytest.mark.skipif(not find_spec("sundials4py"), reason="needs sundials4py")
TIME = np.linspace(0.25, 6, 24)
RATE = hi.Prior("LogNormal", mu=-0.5, sigma=0.5)

# Each error's distribution in SciPy, given the solution and the parameters.
LAWS = {
    "normal": lambda x, p: stats.norm(x, p["sigma"]),
    "lognormal": lambda x, p: stats.lognorm(p["sigma"], scale=x),
    "student_t": lambda x, p: stats.t(p["nu"], x, p["sigma"]),
    "proportional": lambda x, p: stats.norm(x, p["cv"] * x),
    "combined": lambda x, p: stats.norm(x, np.hypot(p["sigma"], p["cv"] * x)),
    "poisson": lambda x, p: stats.poisson(x),
    "negative_binomial": lambda x, p: stats.nbinom(p["kappa"], p["kappa"] / (p["kappa"] + x)),
    "binomial": lambda x, p: stats.binom(40, x / 100),
}
COUNTS = ("poisson", "negative_binomial", "binomial")


def decay(t, y0, p):
    return {"x": y0.x * pt.exp(-p.k * t)}


def simulated(error):
    law = LAWS[error](50 * np.exp(-0.6 * TIME), {"sigma": 0.3, "nu": 4, "cv": 0.1, "kappa": 10})
    return pd.DataFrame({"t": TIME, "y": law.rvs(random_state=1), "n": 40})


def model(data, **changes):
    options = {"solution": decay, "y": "y", "time": "t", "parameters": {"k": RATE}}
    return hi.ode(data, **options | {"initial": {"x": 50}} | changes)


def sample(model, **options):
    return hi.fit(model, random_seed=1, progressbar=False, **options)


def first(fit):
    return {name: values[0] for name, values in fit.draws.items()}


@pytest.mark.parametrize(
    ("error", "limit"), [*((e, None) for e in LAWS), *((e, 4) for e in LAWS if e not in COUNTS)]
)
def test_each_error_scores_and_replicates_as_scipy_does(error, limit, tmp_path):
    data = simulated(error)
    shares = {"y": {"x / 100": "y"}, "trials": "n"} if error == "binomial" else {}
    fit = sample(model(data, error=error, detection_limit=limit, **shares), draws=300)
    assert abs(fit.draws["k"].mean() - 0.6) < 3.5 * fit.draws["k"].std()
    law = LAWS[error](50 * np.exp(-first(fit)["k"] * TIME), first(fit))
    expected = law.logpmf(data["y"]) if error in COUNTS else law.logpdf(data["y"])
    if limit:
        expected = np.where(data["y"] <= limit, law.logcdf(limit), expected)
    assert_allclose(fit.idata["log_likelihood"]["y"][0, 0], expected, atol=1e-8)

    new = hi.predict(fit, kind="observation", random_seed=1).values.reshape(-1, len(TIME))
    draws = {name: values[:, None] for name, values in fit.draws.items()}
    edge = np.maximum(np.median(new, axis=0), limit or 0)
    below = LAWS[error](50 * np.exp(-draws["k"] * TIME), draws).cdf(edge).mean(axis=0)
    assert_allclose((new <= edge).mean(axis=0), below, atol=0.06)
    assert (new.dtype.kind == "i") == (error in COUNTS)
    if limit or error == "binomial":
        fit.save(tmp_path / "fit.nc")
        assert hi.load(tmp_path / "fit.nc", solution=decay).posterior.equals(fit.posterior)


def test_what_is_written_under_the_limit_changes_nothing():
    data = simulated("lognormal")
    written = np.random.default_rng(0).choice([-1, 0, 2, 4], len(data))
    other = data.assign(y=data["y"].where(data["y"] > 4, written))
    fits = [
        sample(model(d, error="lognormal", detection_limit=4), draws=300) for d in (data, other)
    ]
    assert fits[0].posterior.equals(fits[1].posterior)


@pytest.mark.parametrize("error", ["lognormal", "combined"])
def test_nuts_takes_censored_readings_where_the_solution_is_zero(error):
    data = pd.concat([simulated(error), pd.DataFrame({"t": [0], "y": [0]})])
    built = model(data, y={"x * minimum(4 * t, 1)": "y"}, error=error, detection_limit=3)
    exact, nuts = sample(built), sample(built, method="nuts")
    assert abs(nuts.draws["k"].mean() - exact.draws["k"].mean()) < 0.15 * exact.draws["k"].std()


@pytest.mark.parametrize("solver", ["exact", pytest.param("cvodes", marks=needs_solver)])
def test_changes_over_uneven_intervals_and_initial_expressions(solver):
    time = np.array([0.5, 1, 3, 3.5, 6])
    data = pd.DataFrame({"t": time, "width": np.diff(time, prepend=0), "y": [26, 19, 38, 4, 10]})
    options = {"y": {"lost": "y"}, "quantities": {"lost": "-change(x, width)"}, "error": "poisson"}
    if solver == "cvodes":
        options |= {"solution": None, "rhs": lambda t, y, p: {"x": -p.k * y.x}}
    fit = sample(model(data, initial={"x": "60 / k"}, **options), method="nuts", draws=500)
    k = np.linspace(0.3, 1.2, 2000)[:, None]
    means = -np.diff(60 / k * np.exp(-k * np.r_[0, time]))
    weights = stats.poisson(means).pmf(data["y"]).prod(1) * stats.lognorm(0.5, 0, np.exp(-0.5)).pdf(
        k[:, 0]
    )
    exact = np.average(k[:, 0], weights=weights)
    assert abs(fit.draws["k"].mean() - exact) < 0.15 * fit.draws["k"].std()
    k = first(fit)["k"]
    assert_allclose(
        hi.predict(fit, {"t": time}, outcome="x")[0, 0], 60 / k * np.exp(-k * time), 1e-4
    )


def test_each_measured_quantity_has_its_own_error_and_its_own_panel():
    data = simulated("normal").assign(count=simulated("poisson")["y"])
    fit = sample(model(data, y={"x": "y", "1 * x": "count"}, error={"count": "poisson"}))
    assert list(fit.draws) == ["sigma_x", "k"]
    panels = hi.plot_trajectories(fit)
    assert [panel.get_ylabel() for panel in panels] == ["y", "count"]
    assert_allclose(panels[1].lines[-1].get_ydata(), data["count"])


@needs_solver
def test_vectors_and_nested_dicts_are_read_as_sunode_gives_them():
    def rhs(t, y, p):
        flows = p.rates.A @ y.x - p.k * y.x
        return {"x": flows, "lost": {"all": sum(p.k * y.x)}}

    exchange = np.array([[-1, 0.5], [1, -0.5]])
    built = hi.ode(
        simulated("normal"),
        rhs,
        y={"sum(x)": "y"},
        time="t",
        parameters={"k": (RATE, (2,))},
        constants={"rates": {"A": exchange}},
        initial={"x": [50, 0], "lost": {"all": 0}},
    )
    prior = hi.sample_prior(built, draws=2, random_seed=1)
    matrix = exchange - np.diag([first(prior)["k0"], first(prior)["k1"]])
    exact = linalg.expm(2 * matrix) @ [50, 0]
    for outcome, value in {"x[1]": exact[1], "lost.all": 50 - exact.sum()}.items():
        assert hi.predict(prior, {"t": 2}, outcome=outcome)[0, 0, 0] == pytest.approx(value, 1e-4)


def test_correlated_parameters_are_recovered_and_passed_to_new_groups():
    rng = np.random.default_rng(3)
    logs = rng.multivariate_normal([-0.5, 4], [[0.04, -0.032], [-0.032, 0.04]], 25)
    well = np.repeat(range(25), 12)
    data = pd.DataFrame({"well": well, "t": np.tile(TIME[::2], 25)})
    level = np.exp(logs[well, 1] - np.exp(logs[well, 0]) * data["t"]) + 4
    options = {"parameters": {"floor": hi.Prior("LogNormal", mu=1), "k": RATE}, "group": "well"}
    options["pooling"] = {"floor": "complete"}
    options |= {"initial": {"x": hi.Prior("LogNormal", mu=4)}, "y": {"x + floor": "y"}}
    fit = sample(
        model(data.assign(y=rng.normal(level, 0.2)), correlated=["x_0", "k"], **options), draws=400
    )
    found = fit.posterior["group_correlation"]
    assert found.mean() == pytest.approx(np.corrcoef(logs.T)[0, 1], abs=0.1)
    new = hi.new_group(fit, random_seed=1)
    drawn = np.corrcoef(np.log(new["k"].values.ravel()), np.log(new["x_0"].values.ravel()))
    assert drawn[0, 1] == pytest.approx(float(found.mean()), abs=0.07)


def test_three_correlations_have_the_lkj_prior():
    data = pd.concat(simulated("normal").assign(well=well) for well in range(3))
    options = {"parameters": dict.fromkeys(["k", "a", "b"], RATE), "y": {"a * x + b": "y"}}
    built = model(data, group="well", correlated=True, **options)
    found = hi.sample_prior(built, random_seed=1).posterior["group_correlation"]
    assert found["group_pair"].values.tolist() == ["k, a", "k, b", "a, b"]
    for values in found.values[0].T:
        assert stats.kstest(values, stats.beta(1.5, 1.5, -1, 2).cdf).pvalue > 0.001


@needs_solver
def test_the_boarding_school_agrees_with_quadrature_and_predicts_counts():
    def sir(t, y, p):
        return {"S": -p.beta * y.S * y.I / 763, "I": (p.beta * y.S / 763 - p.gamma) * y.I}

    data = hi.datasets.influenza()
    centres = {"beta": 0.5, "gamma": -1}
    options = {
        "parameters": {k: hi.Prior("LogNormal", mu=v, sigma=0.5) for k, v in centres.items()}
    }
    options |= {"initial": {"S": 762, "I": 1}, "priors": {"kappa": hi.Prior("LogNormal", mu=2)}}
    fit = sample(
        hi.ode(data, sir, y={"I": "in_bed"}, time="day", error="negative_binomial", **options)
    )

    axes = np.linspace(0.35, 0.75, 40), np.linspace(-1.1, -0.2, 40), np.linspace(0, 4.5, 30)
    logs = np.meshgrid(*axes, indexing="ij", sparse=True)
    beta, gamma, kappa = map(np.exp, logs)

    def slopes(y):
        return np.stack([-beta * y[0] * y[1] / 763, (beta * y[0] / 763 - gamma) * y[1]])

    y = np.array([762, 1.0]).reshape(2, 1, 1, 1) + 0 * beta * gamma
    height = -2 * (logs[0] - 0.5) ** 2 - 2 * (logs[1] + 1) ** 2 - (logs[2] - 2) ** 2 / 2
    for count in data["in_bed"]:
        for _ in range(200):
            y = y + slopes(y + slopes(y) / 400) / 200
        height = height + stats.nbinom.logpmf(count, kappa, kappa / (kappa + y[1]))
    weights = special.softmax(height)
    for name, grid in zip(("beta", "gamma", "kappa"), logs, strict=True):
        mean, draws = (weights * grid).sum(), np.log(fit.draws[name])
        assert abs(draws.mean() - mean) < 0.1 * draws.std()
        assert draws.std() == pytest.approx(np.sqrt((weights * (grid - mean) ** 2).sum()), rel=0.07)
    assert hi.predict(fit, kind="observation", random_seed=1).min() == 0


def lagged(curve, time, rate=0.6, lag=5, start=0.02, top=1):
    if curve == "zwietering":
        rise = np.log(top / start)
        return start * np.exp(rise * np.exp(-np.exp(rate * np.e / rise * (lag - time) + 1)))
    h = rate * lag
    clock = time + np.log(np.exp(-rate * time) + np.exp(-h) - np.exp(-rate * time - h)) / rate
    return start * np.exp(rate * clock) / (1 + np.expm1(rate * clock) * start / top)


def culture(curve):
    time = np.arange(0, 24, 0.75)
    size = np.random.default_rng(0).lognormal(np.log(lagged(curve, time)), 0.05)
    return pd.DataFrame({"hour": 100 + time, "size": size})


@pytest.mark.parametrize("solver", ["exact", pytest.param("cvodes", marks=needs_solver)])
@pytest.mark.parametrize("curve", ["baranyi", "zwietering"])
def test_a_lag_phase_is_recovered_without_a_warning(curve, solver):
    data = culture(curve)
    options = {"curve": curve, "solver": solver, "error": "lognormal"}
    fit = sample(hi.growth(data, y="size", time="hour", **options), draws=500)
    names = ["growth_rate", "lag_time", "initial_size", "carrying_capacity"]
    for name, value in zip(names, (0.6, 5, 0.02, 1), strict=True):
        assert abs(fit.draws[name].mean() - value) < 3.5 * fit.draws[name].std()
    expected = lagged(curve, data["hour"] - 100, *map(first(fit).get, names))
    assert_allclose(hi.predict(fit.thinned(4), kind="solution")[0, 0], expected, rtol=2e-4)
    assert not fit.notes


def test_a_curve_without_the_lag_says_that_it_does_not_describe_the_data():
    with pytest.warns(hi.FitWarning, match='does not describe .* "size".*curve="baranyi"'):
        sample(hi.growth(culture("baranyi"), y="size", time="hour", error="lognormal"))


@pytest.mark.parametrize(("groups", "times"), [(1, 12), (1, 100), (6, 10), (60, 3)])
def test_noise_is_not_taken_for_a_trend_even_if_its_spread_changes(groups, times):
    rng, time = np.random.default_rng(0), np.tile(np.arange(times), groups)
    noise = rng.standard_t(4, (300, len(time))) * (1 + 3 * time / times)
    assert sum(bool(trend(each, time, np.repeat(range(groups), times))) for each in noise) <= 1


def test_groups_that_stray_in_opposite_ways_show_a_trend():
    time, well = np.tile(np.arange(30), 4), np.repeat(range(4), 30)
    residuals = np.random.default_rng(0).normal((-1) ** well * np.sin(time / 3), 0.4)
    assert "long runs" in trend(residuals, time, well)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"y": {"x / volume": "y"}}, ValueError, 'names "volume", but can read only'),
        ({"y": {"x ^ 2": "y"}}, ValueError, r"cannot hold x \^ 2"),
        ({"y": {"__import__('os').getcwd()": "y"}}, ValueError, "cannot hold"),
        ({"y": {"x" + " + x" * 500: "y"}}, ValueError, "more than 400 terms"),
        ({"y": {"change(x, -1)": "y"}}, ValueError, "positive number or a column"),
        ({"initial": {"x": "2 * x"}}, ValueError, 'names "x"'),
        ({"quantities": {"k": "2 * x"}}, ValueError, "Rename"),
        ({"error": "binomial"}, ValueError, "trials="),
        ({"error": "binomial", "trials": "n"}, hi.DataError, "above its trials in row 0"),
        ({"error": "poisson", "detection_limit": 1}, ValueError, "Counts have no"),
        ({"detection_limit": 99}, hi.DataError, "in every row"),
        ({"error": "poisson", "y": {"x * (t - 0.25)": "y"}}, hi.DataError, "is 0, in row 0 "),
        ({"correlated": True}, ValueError, "two or more"),
        ({"doses": {"t": 1, "amount": 1}}, ValueError, "needs the solver"),
        ({"lag": {"x": "k"}}, ValueError, "act on doses"),
        ({"initial": {"x": np.zeros(10**4)}}, hi.LimitError, "limit is 500"),
    ],
)
def test_mistakes_are_refused_with_a_remedy(changes, error, message):
    data = simulated("poisson")
    with warnings.catch_warnings(action="error"), pytest.raises(error, match=message):
        model(data.assign(n=data["y"].sort_values().iloc[-2]), **changes)
