import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import hierarchical as hi
from ltsurv.workflow.errors import DataError, PriorWarning

COLUMNS = {"y": "size", "time": "time", "group": "well"}
PER_HEAD = {
    "logistic": lambda share, shape: 1 - share,
    "gompertz": lambda share, shape: -np.log(share),
    "richards": lambda share, shape: 1 - share**shape,
}


def integrated(curve, times, rate, capacity, initial, shape=2.0):
    def slope(t, log_size):
        return rate * PER_HEAD[curve](np.exp(log_size) / capacity, shape)

    solved = integrate.solve_ivp(
        slope, (0, times[-1]), [np.log(initial)], t_eval=times, rtol=1e-10, atol=1e-10
    )
    return np.exp(solved.y[0])


def plate(wells, curve="logistic", *, capacity=1.0, initial=0.02, hour=1.0, noise=0.01, log=False):
    rng = np.random.default_rng(3)
    hours = np.linspace(0, 24, 25)
    rates = 0.5 * np.exp(0.15 * rng.standard_normal(wells))
    tables = []
    for well, rate in enumerate(rates):
        size = integrated(curve, hours, rate, np.exp(0.1 * rng.standard_normal()), initial)
        error = noise * rng.standard_normal(len(hours))
        size = size * np.exp(error) if log else size + error
        tables.append(pd.DataFrame({"well": well, "time": hours * hour, "size": size * capacity}))
    return pd.concat(tables, ignore_index=True), rates / hour


def sample(model):
    return hi.fit(model, random_seed=1, progressbar=False)


def distance(fit, name, truth):
    draws = fit.draws[name]
    return np.abs((draws.mean(axis=0) - truth) / draws.std(axis=0)).max()


@pytest.mark.parametrize("solver", ["exact", "cvodes"])
@pytest.mark.parametrize("curve", PER_HEAD)
def test_each_curve_recovers_its_rate_and_scores_as_scipy_does(curve, solver):
    data, rates = plate(1, curve)
    fit = sample(hi.growth(data, y="size", time="time", curve=curve, solver=solver))
    assert fit.diagnostics.converged
    assert distance(fit, "growth_rate", rates[0]) < 3.5

    at = {name: values[0] for name, values in fit.draws.items()}
    arguments = at["growth_rate"], at["carrying_capacity"], at["initial_size"], at.get("shape")
    size = integrated(curve, data["time"].to_numpy(), *arguments)
    expected = stats.norm(size, at["sigma"]).logpdf(data["size"])
    np.testing.assert_allclose(fit.idata["log_likelihood"]["y"][0, 0], expected, atol=5e-3)

    share = at["initial_size"] / at["carrying_capacity"] if curve == "gompertz" else 0
    fastest = at["growth_rate"] * PER_HEAD[curve](share, 1)
    assert at["doubling_time"] == pytest.approx(np.log(2) / fastest)


@pytest.mark.parametrize(
    ("wells", "design"),
    [
        (4, {"capacity": 0.05, "initial": 0.003, "noise": 0.02, "hour": 3600}),
        (4, {"capacity": 1e9, "initial": 1e-4, "noise": 0.1, "hour": 1 / 24, "log": True}),
        (96, {"capacity": 0.05}),
    ],
    ids=["optical density with negative readings", "counts near 1e9", "96 wells"],
)
def test_defaults_recover_every_well(wells, design):
    data, rates = plate(wells, **design)
    error = "lognormal" if design.get("log") else "normal"
    fit = sample(hi.growth(data, **COLUMNS, error=error))
    assert fit.diagnostics.converged
    assert distance(fit, "growth_rate", rates) < 4
    assert distance(fit, "growth_rate_median", 0.5 / design.get("hour", 1)) < 3
    assert distance(fit, "carrying_capacity_median", design["capacity"]) < 3


def test_units_and_the_origin_of_time_change_no_conclusion():
    data, _ = plate(3)
    other = data.assign(time=1.7e9 + 3600 * data["time"], size=1e9 * data["size"])
    hours, seconds = (sample(hi.growth(d, **COLUMNS, pooling="none")) for d in (data, other))
    for name, factor in {"doubling_time": 3600, "carrying_capacity": 1e9}.items():
        assert distance(seconds, name, factor * hours.draws[name].mean(axis=0)) < 0.15


def test_one_replicate_fits_and_warns_that_the_spread_is_the_priors():
    data, rates = plate(1)
    with pytest.warns(PriorWarning, match="one group"):
        fit = sample(hi.growth(data, **COLUMNS))
    assert fit.diagnostics.converged
    assert distance(fit, "growth_rate", rates) < 3.5

    # The well's rate is known closely, so the population's posterior is a double integral.
    own, prior = np.log(fit.draws["growth_rate"]).mean(), stats.norm(np.log(10 / 24), 1.5)
    sd, standard = np.linspace(0.002, 6, 1500)[:, None], np.linspace(-6, 6, 241)
    median = own + sd * standard
    mass = stats.expon(scale=0.5).pdf(sd) * stats.norm.pdf(standard) * prior.pdf(median)
    mass /= mass.sum()
    assert distance(fit, "growth_rate_log_sd", (mass * sd).sum()) < 0.1
    sampled = np.log(fit.draws["growth_rate_median"]) - own
    assert sampled.mean() == pytest.approx((mass * (median - own)).sum(), abs=0.04)
    assert np.abs(sampled).mean() == pytest.approx((mass * np.abs(median - own)).sum(), rel=0.1)


def test_a_saved_fit_loads_and_predicts_the_same(tmp_path):
    fit = sample(hi.growth(plate(2)[0], **COLUMNS, pooling="complete"))
    fit.save(tmp_path / "growth.nc")
    new = {"well": [0, 1], "time": [3.5, 30.0]}
    again = hi.load(tmp_path / "growth.nc")
    np.testing.assert_array_equal(hi.predict(again, new), hi.predict(fit, new))


@pytest.mark.parametrize(
    ("change", "options", "error", "message"),
    [
        ({"time": 1.0}, {}, DataError, "holds one time"),
        ({"size": -1.0}, {}, DataError, "no value above zero"),
        ({"size": np.arange(25.0)}, {"error": "lognormal"}, DataError, 'error="normal"'),
        ({}, {"curve": "gomperz"}, ValueError, 'Did you mean "gompertz"'),
        ({}, {"solver": "rk45"}, ValueError, '"exact", "cvodes"'),
        ({}, {"t0": 5}, DataError, "earlier t0="),
        ({}, {"priors": {"rate": hi.Prior("LogNormal")}}, ValueError, "growth_rate_median"),
    ],
)
def test_bad_input_is_refused_with_a_remedy(change, options, error, message):
    with pytest.raises(error, match=message):
        hi.growth(plate(1)[0].assign(**change), **COLUMNS, **options)
