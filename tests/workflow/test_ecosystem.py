"""A fit works with pickle, ArviZ and PyMC, and its random parts are its own."""

import pickle
import subprocess
import sys

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import saved_cases as cases
import xarray as xr
from scipy import stats

import hierarchical as hi
import ltsurv as lt

VETERAN = lt.datasets.veteran()


def by_hand():
    with pm.Model(coords={"patient": [f"p{i}" for i in range(137)]}) as model:
        k, scale = pm.LogNormal("k"), pm.LogNormal("scale", mu=5, sigma=2)
        lt.LTW("days", k, scale, observed=VETERAN.time.astype(float), dims="patient")
    return model


def extended():
    with lt.regression(VETERAN, "karno", time="time", event="status") as model:
        pm.Normal("expert", model["k"], 0.1, observed=1.0)
    return model


@pytest.fixture(scope="module")
def fits():
    models = cases.models()
    names = ("regression", "meta_analysis", "longitudinal", "rates", "growth")
    models = {name: models[name] for name in names} | {"hand": by_hand(), "extended": extended()}
    return {name: lt.fit(model, draws=200, random_seed=1) for name, model in models.items()}


pytestmark = pytest.mark.filterwarnings(
    "ignore::ltsurv.ConvergenceWarning",
    "ignore::ltsurv.ReliabilityWarning",
    "ignore:Estimated shape",
)


def test_a_pickled_fit_scores_alike_in_another_process(fits):
    code = (
        "import pickle, sys, ltsurv as lt\n"
        "fits = pickle.load(sys.stdin.buffer)\n"
        "print(*(lt.elpd(fit, 'waic').elpd for fit in fits.values()))"
    )
    printed = subprocess.check_output(
        [sys.executable, "-W", "ignore", "-c", code], input=pickle.dumps(fits)
    )
    expected = [lt.elpd(fit, "waic").elpd for fit in fits.values()]
    assert list(map(float, printed.split())) == pytest.approx(expected)
    again = pickle.loads(pickle.dumps(fits["regression"]))
    assert repr(again) == repr(fits["regression"])
    assert "disease" in again.recipe.table


@pytest.mark.parametrize("name", ["regression", "meta_analysis", "longitudinal", "rates", "growth"])
def test_the_arviz_functions_that_the_manual_lists_work(fits, name):
    idata, replicated = fits[name].idata, lt.posterior_predictive(fits[name], random_seed=1)
    for function in (az.summary, az.ess, az.rhat, az.mcse, az.hdi, az.eti, az.psense_summary):
        assert len(function(idata))
    assert np.isfinite(az.loo(idata).elpd)
    shares = az.loo_pit(replicated)
    assert all(((v >= 0) & (v <= 1)).all() for v in shares.data_vars.values())
    first = next(iter(fits[name].draws))
    for plot in (az.plot_trace, az.plot_dist, az.plot_forest, az.plot_rank):
        plot(idata, var_names=[first])
    az.plot_ppc_dist(replicated, kind="ecdf", num_samples=5)


def test_a_model_of_your_own_keeps_its_observed_names_and_dims(fits):
    for group in ("log_likelihood", "observed_data"):
        assert fits["hand"].idata[group]["days"]["patient"].values[-1] == "p136"


def test_draws_with_any_index_go_to_netcdf_and_are_adopted_again(tmp_path):
    data = (
        hi.datasets.sleep()[:50].set_index(["Subject", "Days"], drop=False).rename_axis(["a", "b"])
    )
    model = hi.longitudinal(data, y="Reaction", time="Days", group="Subject")
    fit = cases.small_fit(model)
    fit.idata.to_netcdf(tmp_path / "draws.nc")
    adopted = lt.Fit(model, az.from_netcdf(tmp_path / "draws.nc"))
    xr.testing.assert_allclose(hi.predict(adopted), hi.predict(fit))


def test_pymc_computes_the_same_likelihood_from_the_free_variables_in_idata(fits):
    fit = fits["longitudinal"]
    options = {"extend_inferencedata": False, "progressbar": False}
    found = pm.compute_log_likelihood(
        fit.idata, model=fit.model, compile_kwargs={"mode": "FAST_COMPILE"}, **options
    )
    mean, sigma = hi.predict(fit).values, fit.posterior["sigma"].values[..., None]
    expected = stats.norm.logpdf(fit.recipe.outcome()["y"], mean, sigma)
    np.testing.assert_allclose(found["y"], expected, rtol=1e-6)


def test_two_fits_predictions_are_independent_under_one_seed_and_each_repeats():
    def simulated(rows):
        fit = lt.fit(lt.regression(rows, time="time", event="status"), random_seed=1)
        return np.log(lt.simulate(fit, pd.DataFrame(index=[0]), random_seed=1))

    def new_trial(rows):
        fit = hi.fit(hi.meta_analysis(rows), random_seed=1)
        return np.log(hi.odds_ratio(fit, new_trial=True, random_seed=1))

    def observed(rows):
        fit = hi.fit(hi.rates(rows, count="X"), random_seed=1)
        return hi.predict(fit, rows[:1], kind="observation", random_seed=1)

    def prior(rows):
        return lt.sample_prior(hi.rates(rows, count="X"), draws=4000, random_seed=1).posterior[
            "rate"
        ]

    counties = hi.datasets.cancer()
    calls = {
        simulated: VETERAN,
        new_trial: hi.datasets.beta_blockers(),
        observed: counties,
        prior: counties,
    }
    for call, table in calls.items():
        first, again, second = (
            call(rows).values.ravel() for rows in (table[::2], table[::2], table[1::2])
        )
        np.testing.assert_array_equal(first, again)
        assert abs(stats.spearmanr(first, second).statistic) < 0.06, call


def test_the_summary_has_no_prose_and_the_printed_fit_explains_the_intercept(fits):
    assert fits["regression"].summary().columns.name is None
    assert "beta[Intercept] is the log of the time scale" in repr(fits["regression"])


def test_prior_draws_past_the_limit_are_refused():
    with pytest.raises(lt.LimitError, match="fewer draws"):
        lt.sample_prior(lt.paper.model("ltw"), draws=10**9)
