import arviz as az
import numpy as np
import pymc as pm
import pytest

import ltsurv as lt


@pytest.fixture(scope="module")
def fits():
    return lt.fit_all({name: lt.paper.model(name) for name in ("lte", "ltw")}, random_seed=1)


@pytest.mark.parametrize("method", ["independence", "nuts"])
@pytest.mark.parametrize(("family", "loo"), [("lte", -734.6), ("ltw", -734.3)])
def test_each_sampler_agrees_with_stan(agrees, family, loo, method):
    fit = lt.fit(lt.paper.model(family), method=method, random_seed=2)
    assert fit.method == method
    assert fit.diagnostics.converged
    agrees(fit, f"veteran_{family}")
    assert lt.elpd(fit).elpd == pytest.approx(loo, abs=0.7)


def test_waic_and_the_mean_deviance_are_as_expected(fits):
    table = lt.compare(fits, "waic")
    np.testing.assert_allclose(table.loc[["lte", "ltw"], "elpd"], [-734.2, -733.9], atol=0.4)
    assert table["dse"].max() == pytest.approx(1.4, abs=0.2)
    for fit in fits.values():
        deviance = -2 * fit.idata["log_likelihood"]["y"].sum("row").mean()
        assert deviance == pytest.approx(1458.5, abs=0.4)


def test_cell_types_may_be_given_as_labels_or_as_the_papers_numbers(fits):
    patient = lt.datasets.veteran().query("celltype == 'adeno'")[:1]
    labelled, numbered = (
        lt.survival(fits["ltw"], p, times=[30]) for p in (patient, patient.assign(celltype=3))
    )
    assert labelled.equals(numbered)


def test_arviz_scores_every_row_of_a_fit(fits):
    loo = az.loo(fits["ltw"].idata)
    assert loo.n_data_points == 137
    assert loo.elpd == pytest.approx(lt.elpd(fits["ltw"], max_refits=0).elpd, abs=0.05)


def test_plain_pymc_converges_and_never_scores_the_events_alone(agrees):
    model = lt.paper.model("ltw")
    for seed in range(5):
        idata = pm.sample(model=model, random_seed=seed, progressbar=False, quiet=True)
        assert az.rhat(idata).to_dataset().to_dataarray().max() < 1.01
    with pytest.raises((ValueError, TypeError, KeyError, IndexError)):
        az.loo(pm.compute_log_likelihood(idata.copy(), model=model, progressbar=False))
    adopted = lt.Fit(model, idata)
    agrees(adopted, "veteran_ltw")
    assert adopted.idata["log_likelihood"]["y"].sizes["row"] == 137
    assert lt.elpd(adopted).elpd == pytest.approx(-734.3, abs=0.7)
