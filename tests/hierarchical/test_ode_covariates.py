"""Covariates of an ODE model's unknowns, on simulated decay curves."""

import numpy as np
import pandas as pd
import pytensor.tensor as pt
import pytest
from scipy import optimize, special, stats

import hierarchical as hi

pytestmark = pytest.mark.filterwarnings(
    "error::hierarchical.ConvergenceWarning", "error::hierarchical.PriorWarning"
)
SOLVERS = {
    "exact": {"solution": lambda t, y0, p: {"x": y0.x * pt.exp(-p.k * t)}},
    "cvodes": {"rhs": lambda t, y, p: {"x": -p.k * y.x}},
}
RATE = hi.Prior("LogNormal", mu=-1, sigma=1)


def simulate(spread, groups=16):
    """Shuffled rows of groups of unequal size, and the groups' covariates and true rates."""
    rng = np.random.default_rng(4)
    wells = pd.DataFrame({"diet": np.resize(["a", "b"], groups), "heat": rng.normal(30, 2, groups)})
    mean = -1 + 0.4 * (wells.diet == "b") + 0.1 * (wells.heat - 30)
    wells["k"] = np.exp(rng.normal(mean, spread))
    rows = wells.loc[np.repeat(wells.index, 4 + wells.index % 5)].reset_index(names="well")
    rows["time"] = rng.uniform(1, 4, len(rows))
    rows["x"] = rng.normal(10 * np.exp(-rows.k * rows.time), 0.03)
    return rows.sample(frac=1, random_state=1), wells


def decay(data, solver="exact", **options):
    defaults = {"y": "x", "time": "time", "group": "well", "initial": {"x": 10}}
    defaults |= {"parameters": {"k": RATE}, "formulas": {"k": "diet + heat"}}
    return hi.ode(data, **SOLVERS[solver], **defaults | options)


def sample(model):
    return hi.fit(model, random_seed=1, progressbar=False)


def columns(table):
    return np.column_stack([np.ones(len(table)), table.diet == "b", table.heat])


def coefficients(fit, level):
    return np.column_stack([np.log(fit.draws[level]), fit.draws["k_beta"]])


@pytest.fixture(scope="module")
def partial():
    data, wells = simulate(0.15)
    return data, wells, sample(decay(data))


def test_closely_measured_groups_give_the_regression_of_their_log_rates(partial):
    _, wells, fit = partial
    X = columns(wells)
    estimate, (squares,), *_ = np.linalg.lstsq(X, np.log(wells.k))
    # Under a flat prior on the SD, the coefficients are Student-t with one degree fewer.
    error = np.sqrt(squares / (len(X) - 6) * np.diag(np.linalg.inv(X.T @ X)))
    found = coefficients(fit, "k_median")
    np.testing.assert_array_less(np.abs(found.mean(axis=0) - estimate), 0.2 * error)
    np.testing.assert_allclose(found.std(axis=0), error, rtol=0.1)
    np.testing.assert_allclose(fit.draws["k"].mean(axis=0), wells.k, rtol=0.03)
    assert {"k_beta[diet[T.b]]", "k_beta[heat]"} < set(fit.summary().index)
    assert "Coefficients add to log(k)" in repr(fit)


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_shared_unknown_with_covariates_is_nonlinear_least_squares(solver):
    data, _ = simulate(0, groups=6)
    fit = sample(decay(data, solver, pooling="complete"))

    def curve(rows, *beta):
        return 10 * np.exp(-np.exp(columns(rows) @ beta) * rows.time)

    estimate, covariance = optimize.curve_fit(
        lambda _, *beta: curve(data, *beta), data.time, data.x, [-4, 0.4, 0.1]
    )
    found, error = coefficients(fit, "k"), np.sqrt(np.diag(covariance))
    np.testing.assert_array_less(np.abs(found.mean(axis=0) - estimate), 0.15 * error)
    np.testing.assert_allclose(found.std(axis=0), error, rtol=0.12)
    new = pd.DataFrame({"diet": ["b", "a", "b"], "heat": [28, 28, 33], "time": 2.0})
    np.testing.assert_allclose(hi.predict(fit, new)[0, 0], curve(new, *found[0]), rtol=1e-4)


def test_the_solver_gives_the_closed_forms_gradient():
    data, _ = simulate(0.15, groups=5)
    models = [decay(data, solver) for solver in SOLVERS]
    rng = np.random.default_rng(0)
    point = {k: rng.normal(v, 0.1) for k, v in models[0].initial_point().items()}
    exact, solved = (m.compile_dlogp(mode="FAST_COMPILE")(point) for m in models)
    np.testing.assert_allclose(solved, exact, rtol=0.02, atol=0.05)


def test_a_new_group_comes_from_the_population_at_its_covariates(partial):
    *_, fit = partial
    new = pd.DataFrame({"well": ["p", "q"], "diet": ["b", "a"], "heat": [35, 25], "time": 1.0})
    rates = -np.log(hi.predict(fit, new, random_seed=1).values.reshape(-1, 2) / 10)
    mean = coefficients(fit, "k_median") @ columns(new).T
    standard = (np.log(rates) - mean) / fit.draws["k_log_sd"][:, None]
    assert stats.kstest(standard.ravel(), "norm").pvalue > 0.001


def test_a_fitted_group_keeps_its_covariates_unless_given_others(partial, tmp_path):
    partial[2].save(tmp_path / "decay.nc")
    fit = hi.load(tmp_path / "decay.nc", **SOLVERS["exact"])
    rates = fit.draws["k"][:, [3, 0]]
    own = hi.predict(fit, {"well": [3, 0], "time": 1.0})
    np.testing.assert_allclose(own.values.reshape(-1, 2), 10 * np.exp(-rates))
    moved = hi.predict(fit, {"well": 0, "diet": "b", "time": 1.0})
    faster = rates[:, 1] * np.exp(fit.draws["k_beta"][:, 0])
    np.testing.assert_allclose(moved.values.ravel(), 10 * np.exp(-faster))
    with pytest.raises(hi.DataError, match='no column "diet"'):
        hi.predict(fit, {"well": "new", "time": 1.0})


def test_a_held_out_group_is_scored_at_its_own_covariates(partial):
    data, wells, fit = partial
    score = hi.elpd(fit, "kfold", group="well", folds=2, random_seed=1, progressbar=False)
    # Each well's likelihood, integrated over the population that the rates were drawn from.
    log_rate, true = np.linspace(-2.5, 0.5, 6001), 0.0
    for well, rows in data.groupby("well"):
        curves = 10 * np.exp(-np.exp(log_rate)[:, None] * rows.time.to_numpy())
        population = stats.norm(columns(wells)[well] @ [-4, 0.4, 0.1], 0.15).logpdf(log_rate)
        measured = stats.norm(curves, 0.03).logpdf(rows.x.to_numpy()).sum(axis=1)
        true += special.logsumexp(population + measured, b=log_rate[1] - log_rate[0])
    assert score.elpd == pytest.approx(true, abs=8)


@pytest.mark.parametrize("pooling", ["partial", "complete"])
def test_the_prior_holds_at_the_mean_covariates_unless_priors_gives_it(pooling):
    data, wells = simulate(0.15)
    top = "k_median" if pooling == "partial" else "k"
    for priors, at in [({}, columns(wells).mean(axis=0)), ({top: RATE}, [1, 0, 0])]:
        prior = hi.sample_prior(decay(data, pooling=pooling, priors=priors), random_seed=1)
        assert stats.kstest(coefficients(prior, top) @ at, stats.norm(-1, 1).cdf).pvalue > 0.001


def test_growth_gives_each_group_the_doubling_time_of_its_covariates():
    data = hi.datasets.bacteria().assign(fed=lambda d: d.replicate > 3)
    options = {"group": "replicate", "pooling": "complete", "formulas": {"growth_rate": "fed"}}
    draws = hi.sample_prior(hi.growth(data, y="count", time="time", **options), random_seed=1).draws
    rates = draws["growth_rate"][:, None] * np.exp(draws["growth_rate_beta"] * [0, 0, 0, 1, 1])
    np.testing.assert_allclose(draws["doubling_time"], np.log(2) / rates)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"formulas": {"k": "time"}}, hi.DataError, '"time" changes within a group in rows'),
        ({"formulas": {"k": "x"}}, hi.DataError, "is the outcome"),
        ({"formulas": {"k": "0 + diet"}}, ValueError, "needs its intercept"),
        ({"formulas": {"rate": "diet"}}, ValueError, 'formulas names "rate".*"k"'),
        ({"formulas": "diet"}, TypeError, "must be a dict"),
        ({"pooling": "none"}, ValueError, "nothing to explain"),
        ({"group": None}, ValueError, "group="),
        ({"parameters": {"k": RATE, "k_beta": RATE}}, ValueError, 'uses the name "k_beta"'),
    ],
)
def test_bad_formulas_are_refused_with_a_remedy(options, error, message):
    with pytest.raises(error, match=message):
        decay(simulate(0.15)[0], **options)


def test_a_formula_that_fits_every_group_says_that_the_spread_is_the_priors():
    model = decay(simulate(0.15, groups=3)[0])
    with (
        pytest.warns(hi.PriorWarning, match="k_log_sd rests on its prior"),
        pytest.warns(hi.ConvergenceWarning),
    ):
        hi.fit(model, method="independence", draws=50, random_seed=1, progressbar=False)
