import json
import subprocess
import sys
from pathlib import Path

import arviz as az
import h5py
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
import saved_cases as cases
import xarray as xr

import hierarchical as hi
import ltsurv as lt

FILES = sorted(cases.FOLDER.glob("format*/*.nc"))


@pytest.mark.parametrize("path", FILES, ids=[f"{p.parent.name}-{p.stem}" for p in FILES])
def test_a_file_of_any_released_format_gives_the_results_that_it_gave_when_saved(path):
    expected = json.loads((path.parent / "results.json").read_text())[path.stem]
    assert cases.results(path.stem, cases.load(path.stem, path)) == pytest.approx(
        expected, rel=1e-5
    )


def test_a_fit_that_would_now_be_refused_opens_and_warns():
    # Version 0.1.0 wrote these files, and gave these results.
    with (
        pytest.warns(lt.DataWarning, match="Write a power as"),
        pytest.warns(lt.DataWarning, match='"time" is the outcome'),
    ):
        fit = lt.load(cases.FOLDER / "slips" / "formula.nc")
    assert float(lt.survival(fit, times=30).mean()) == pytest.approx(0.2990871169470919)
    with pytest.warns(lt.DataWarning, match="one column of events"):
        fit = hi.load(cases.FOLDER / "slips" / "arms.nc")
    assert float(hi.odds_ratio(fit).mean()) == pytest.approx(1.1864803050652248)
    with pytest.raises(ValueError, match="Write a power as"):
        lt.regression(lt.datasets.kidney(), "age^2", time="time", event="status")


@pytest.mark.filterwarnings("ignore::ltsurv.ConvergenceWarning")
def test_every_factory_predicts_scores_and_refits_alike_in_a_new_process(tmp_path):
    expected = {}
    for name, model in cases.models().items():
        fit = cases.small_fit(model)
        fit.save(tmp_path / f"{name}.nc")
        expected[name] = [*cases.results(name, fit), lt.elpd(fit, "kfold", folds=2).elpd]
    code = (
        "import json, sys, pathlib, ltsurv as lt, saved_cases as cases\n"
        "fits = {p.stem: cases.load(p.stem, p) for p in pathlib.Path(sys.argv[1]).iterdir()}\n"
        "print(json.dumps({n: [*cases.results(n, f), lt.elpd(f, 'kfold', folds=2).elpd]"
        " for n, f in fits.items()}))"
    )
    printed = subprocess.check_output(
        [sys.executable, "-W", "ignore", "-c", code, tmp_path], cwd=cases.FOLDER
    )
    for name, values in json.loads(printed).items():
        assert values == pytest.approx(expected.pop(name), rel=1e-9), name
    assert not expected


@pytest.fixture(scope="module")
def fit():
    data = lt.datasets.veteran().replace({"large": "<a/b> $x$ é"})
    data = data.rename(columns={"time": "days/365"}).assign(secret="confidential")
    data["band"] = pd.cut(data.age, [0, 60, 100])
    data.index = pd.MultiIndex.from_arrays([pd.date_range("2020", periods=137), data.index % 3])
    priors = {"k": lt.Prior("Gamma", alpha=2, beta=2)}
    model = lt.regression(data, "celltype + band", time="days/365", event="status", priors=priors)
    return lt.fit(model, random_seed=1)


@pytest.fixture
def path(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    return tmp_path / "fit.nc"


def test_labels_and_every_group_come_back_whole(fit, path):
    loaded = lt.load(path)
    assert repr(loaded) == repr(fit)
    xr.testing.assert_equal(loaded.idata, fit.idata)
    pd.testing.assert_frame_equal(
        loaded.recipe.table.used(),
        fit.recipe.table.used(),
        check_index_type=False,
        check_categorical=False,
        check_freq=False,
    )


def test_arviz_opens_the_file_and_unused_columns_are_not_in_it(fit, path):
    with az.from_netcdf(path) as tree:
        np.testing.assert_array_equal(tree["posterior"]["k"], fit.posterior["k"])
        assert tree["log_likelihood"].sizes["row"] == 137
        assert len(tree["ltsurv_table"].data_vars) == 4
    assert not any(word in path.read_bytes() for word in (b"confidential", b"secret", b"karno"))


def test_a_failed_write_leaves_the_old_file(fit, path, monkeypatch):
    def fail(_, target, **__):
        Path(target).write_bytes(b"half")
        raise OSError("disk full")

    before = path.read_bytes()
    monkeypatch.setattr(xr.DataTree, "to_netcdf", fail)
    with pytest.raises(OSError, match="disk full"):
        fit.save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def edit(path, old, new):
    with h5py.File(path, "r+") as file:
        file.attrs["ltsurv_fit"] = file.attrs["ltsurv_fit"].replace(old, new)


def test_truncated_foreign_and_newer_files_are_refused(fit, path, tmp_path):
    other = tmp_path / "other.nc"
    other.write_bytes(path.read_bytes()[:50_000])
    with pytest.raises(lt.StorageError, match="truncated"):
        lt.load(other)
    xr.Dataset({"x": 1}).to_netcdf(other, engine="h5netcdf")
    with pytest.raises(lt.StorageError, match="not written by"):
        lt.load(other)
    with pytest.raises(lt.StorageError, match=r"lt\.load or hi\.load"):
        hi.load(path)
    with h5py.File(path, "r+") as file:
        file.attrs["ltsurv_format"] = 99
    with pytest.raises(lt.StorageError, match="newer format 99"):
        lt.load(path)


def test_a_formula_in_a_file_cannot_call_anything_else(path):
    edit(path, "celltype + band", "print(band)")
    with pytest.raises(ValueError, match="not allowed"):
        lt.load(path)


def test_a_file_that_would_rebuild_another_model_is_refused(path):
    edit(path, '"ltw"', '"weibull"')
    with pytest.raises(lt.StorageError, match="not the one that was saved"):
        lt.load(path)


def test_your_own_family_is_passed_again_and_checked(tmp_path):
    def family(power):
        return lt.Family("mine", lambda t, eta: -power * pt.log1p(t / pt.exp(eta)))

    model = lt.regression(lt.datasets.veteran(), time="time", event="status", family=family(3.0))
    fit, path = lt.fit(model, random_seed=1), tmp_path / "mine.nc"
    fit.save(path)
    assert lt.load(path, family=family(3.0)).posterior.equals(fit.posterior)
    with pytest.raises(lt.StorageError, match=r"family=\.\.\."):
        lt.load(path)
    with pytest.raises(lt.StorageError, match='the same "family"'):
        lt.load(path, family=family(2.0))


def test_a_model_changed_after_its_factory_is_not_saved(tmp_path):
    with lt.paper.model("ltw") as model:
        pm.Potential("tilt", -model["k"])
    with pytest.raises(lt.StorageError, match="changed after its factory"):
        lt.fit(model, random_seed=1).save(tmp_path / "fit.nc")
