import arviz as az
import numpy as np
import pandas as pd
import pytest
import saved_cases as cases

import hierarchical as hi
import ltsurv as lt
from ltsurv.workflow import limits

NAMES = [
    "regression",
    "spline",
    "meta_analysis",
    "longitudinal",
    "rates",
    "growth",
    "bacteria",
    "ode",
]


@pytest.fixture(scope="module")
def models():
    return cases.models()


@pytest.mark.parametrize("name", NAMES)
def test_the_prior_predicts_a_range_that_covers_the_data(models, name):
    tree = lt.posterior_predictive(
        lt.sample_prior(models[name], draws=200, random_seed=1), random_seed=1
    )
    outcome = next(iter(tree["prior_predictive"].data_vars))
    predicted, observed = (
        tree[group][outcome].values for group in ("prior_predictive", "observed_data")
    )
    assert predicted.shape == (1, 200, len(observed))
    assert np.nanmin(predicted) < np.median(observed) < np.nanmax(predicted)
    if name == "ode":  # Its priors are the user's.
        return
    # The data are ordinary for the defaults: neither in their far tail, nor lost in their width.
    medians = np.median(predicted[0], axis=1)
    assert 0.1 < np.mean(medians < np.median(observed)) < 0.9
    assert np.mean(np.abs(np.log(np.abs(medians / np.median(observed)) + 1e-9)) < np.log(10)) > 0.1


@pytest.mark.parametrize("name", NAMES)
def test_arviz_measures_the_sensitivity_to_prior_and_likelihood(models, name):
    table = az.psense_summary(cases.small_fit(models[name]).idata)[["prior", "likelihood"]]
    assert np.isfinite(table).all(axis=None)
    assert (table.max() > 0).all()


def test_inputs_past_a_limit_are_refused(models):
    many = pd.DataFrame({"time": 1.0, "id": range(limits.GROUPS.most + 1), "count": 1e4})
    with pytest.raises(lt.LimitError, match="50,001 groups"):
        lt.regression(many, time="time", frailty="id")
    with pytest.raises(lt.LimitError, match="weights add up"):
        lt.regression(many, time="time", weights="count")
    with pytest.raises(lt.LimitError, match="10,000,001 rows"):
        hi.rates(pd.DataFrame(index=range(limits.ROWS.most + 1)), count="n")
    with pytest.raises(lt.LimitError, match="fewer draws"):
        lt.fit(models["rates"], draws=10**9)
    fit = cases.small_fit(lt.regression(many[:9].assign(time=range(1, 10)), "id", time="time"))
    with pytest.raises(lt.LimitError, match="prediction would hold"):
        lt.survival(fit, many, times=np.arange(1000))


def test_changing_the_priors_dict_afterwards_changes_no_saved_fit(tmp_path):
    priors = {"k": lt.Prior("HalfNormal")}
    fit = cases.small_fit(
        lt.regression(lt.datasets.veteran()[["time"]], time="time", priors=priors)
    )
    priors["k"] = lt.Prior("LogNormal")
    fit.save(tmp_path / "fit.nc")
    assert "k ~ HalfNormal" in repr(lt.load(tmp_path / "fit.nc"))
