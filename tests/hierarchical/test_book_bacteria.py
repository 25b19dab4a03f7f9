import numpy as np
import pandas as pd
import pytest
from scipy import stats

import hierarchical as hi
from ltsurv.workflow.errors import DataError


def sample(model, **options):
    return hi.fit(model, random_seed=1, progressbar=False, **options)


@pytest.fixture(scope="module")
def fits():
    poolings = ("complete", "none", "partial")
    return {name: sample(hi.book.bacteria(name, solver="exact")) for name in poolings}


@pytest.mark.parametrize(
    ("solver", "method"), [("exact", "auto"), ("cvodes", "auto"), ("cvodes", "nuts")]
)
def test_the_hierarchical_model_agrees_with_stan(book_data, agrees, solver, method):
    model = hi.book.bacteria("partial", book_data("hierarchical_ode.csv"), solver)
    fit = sample(model, method=method)
    agrees(fit, "bacteria_partial")
    assert fit.diagnostics.divergences == 0


@pytest.mark.parametrize("pooling", ["complete", "none", "partial"])
def test_the_solver_and_the_closed_form_give_one_posterior(fits, pooling):
    fit = sample(hi.book.bacteria(pooling))
    assert fit.diagnostics.converged
    for name, exact in fits[pooling].draws.items():
        gap = (fit.draws[name].mean(axis=0) - exact.mean(axis=0)) / exact.std(axis=0)
        assert np.abs(gap).max() < 0.15, name


def test_parallel_chains_give_the_same_draws_as_serial_ones():
    model = hi.book.bacteria("partial")
    serial, parallel = (
        sample(model, method="nuts", draws=500, chains=2, cores=cores) for cores in (1, 2)
    )
    np.testing.assert_array_equal(serial.draws["alpha"], parallel.draws["alpha"])


def test_a_column_for_each_replicate_reads_as_the_long_table():
    long = hi.datasets.bacteria()
    wide = long.pivot(index="time", columns="replicate", values="count").add_prefix("V")
    fit = sample(hi.book.bacteria("complete", wide.reset_index(), "exact"))
    expected = long.sort_values(["replicate", "time"])["count"]
    np.testing.assert_array_equal(fit.idata["observed_data"]["y"], expected)


def test_a_table_of_neither_form_is_refused():
    with pytest.raises(DataError, match='"V1"'):
        hi.book.bacteria("none", pd.DataFrame({"time": [1.0], "cells": [2.0]}))


def test_a_new_replicate_comes_from_the_gamma_populations(fits):
    fit = fits["partial"]
    alpha = hi.new_group(fit, random_seed=1)["alpha"].values.ravel()
    uniform = stats.gamma(fit.draws["a"], scale=1 / fit.draws["b"]).cdf(alpha)
    assert stats.kstest(uniform, "uniform").pvalue > 0.001


def test_partial_pooling_predicts_a_held_out_replicate_best():
    models = {p: hi.book.bacteria(p, solver="exact") for p in ("complete", "none", "partial")}
    fits = hi.fit_all(models, draws=250, random_seed=1, progressbar=False)
    table = hi.compare(fits, "kfold", group="replicate", progressbar=False)
    assert table.index.tolist() == ["partial", "none", "complete"]


def test_a_saved_fit_loads(fits, tmp_path):
    fits["partial"].save(tmp_path / "bacteria.nc")
    loaded = hi.load(tmp_path / "bacteria.nc")
    np.testing.assert_array_equal(loaded.draws["alpha"], fits["partial"].draws["alpha"])
