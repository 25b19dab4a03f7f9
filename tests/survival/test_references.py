"""Frailty against Stan, and relative survival against flexsurv. See tests/references."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ltsurv as lt

REFERENCES = Path(__file__).parents[1] / "references"


def test_frailty_on_the_kidney_data_agrees_with_stan():
    priors = {
        **dict.fromkeys(["beta", "beta[Intercept]"], lt.Prior("Normal", sigma=5)),
        "k": lt.Prior("LogNormal", sigma=1),
        "frailty_sd": lt.Prior("HalfNormal", sigma=1),
    }
    options = {"time": "time", "event": "status", "family": "weibull", "frailty": "id"}
    model = lt.regression(lt.datasets.kidney(), "age + sex", priors=priors, **options)
    fit = lt.fit(model, random_seed=1)

    assert not fit.diagnostics.divergences
    for name, stan in json.loads((REFERENCES / "kidney_frailty.json").read_text()).items():
        draws, sd = fit.draws[name], np.array(stan["sd"])
        np.testing.assert_array_less(abs(draws.mean(axis=0) - stan["mean"]), 0.15 * sd, name)
        np.testing.assert_allclose(draws.std(axis=0), sd, rtol=0.15, err_msg=name)


@pytest.fixture(scope="module", params=["weibull", "lognormal", "loglogistic"])
def relative(request):
    """A relative survival fit to the colon data, the name of its shape, and flexsurv's fit."""
    colon = lt.datasets.colon()
    colon["age"] = np.floor(colon["age"] + colon["years"]).astype(int)
    colon = colon.merge(lt.datasets.life_table(), on=["age", "sex"], how="left")
    colon["treated"] = (colon["rx"] == "Lev+5FU").astype(int)
    options = {"time": "years", "event": "status", "background_hazard": "hazard"}
    model = lt.regression(colon, "treated + node4", family=request.param, **options)
    flexsurv = pd.read_csv(REFERENCES / "colon_relative.csv", index_col="family")
    shape = "sigma" if request.param == "lognormal" else "k"
    return lt.fit(model, random_seed=1), shape, flexsurv.loc[request.param]


def test_the_relative_survival_posterior_surrounds_flexsurvs_estimates(relative):
    fit, shape, flexsurv = relative
    draws = np.column_stack([fit.draws["beta"], np.log(fit.draws[shape])])
    # A posterior median and a maximum-likelihood estimate differ by O(1 / n).
    distance = (np.median(draws, axis=0) - flexsurv["estimate"]) / flexsurv["se"]
    assert distance.abs().max() < 0.3
    np.testing.assert_allclose(draws.std(axis=0), flexsurv["se"], rtol=0.1)


def test_the_maximised_relative_survival_likelihood_is_flexsurvs(relative):
    fit, _, flexsurv = relative
    # On the elpd scale, AIC is the maximised log-likelihood less the number of parameters.
    maximum = lt.elpd(fit, "aic").elpd + len(flexsurv)
    assert maximum == pytest.approx(flexsurv["loglik"].iloc[0], abs=0.01)
