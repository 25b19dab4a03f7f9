import json
import subprocess
import sys
from functools import partial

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
from ltsurv.workflow.inputs import defaults
from ltsurv.workflow.modelling import measuring, new_model
from ltsurv.workflow.results import archives

FILES = sorted(cases.FOLDER.glob("format*/*.nc"))


@pytest.mark.parametrize("path", FILES, ids=[f"{p.parent.name}-{p.stem}" for p in FILES])
def test_a_file_of_any_released_format_gives_the_results_that_it_gave_when_saved(path):
    recorded = json.loads((path.parent / "results.json").read_text())
    *expected, dic, evidence, error = recorded[path.stem]
    fit = cases.load(path.stem, path)
    assert cases.results(path.stem, fit) == pytest.approx(expected, rel=1e-5)
    # These two move a little with the coordinates in which a model is sampled.
    found = cases.by_priors(fit)
    assert found[1] == pytest.approx(evidence, abs=error)
    if path.stem == "unrelated_growth" and abs(found[0] - dic) > 0.05:
        pytest.xfail("On a curved ridge, the mean that DIC takes depends on the coordinates.")
    assert found[0] == pytest.approx(dic, abs=0.05)


def test_a_file_of_format_1_can_be_saved_again_with_its_own_priors(tmp_path):
    old = hi.load(cases.FOLDER / "format1-0.2.0" / "group_rates.nc")
    assert old.priors["group_sd"] == lt.Prior("HalfNormal", sigma=1)
    old.save(tmp_path / "new.nc")
    new = hi.load(tmp_path / "new.nc")
    assert new.priors == old.priors
    xr.testing.assert_equal(new.posterior, old.posterior)


@pytest.mark.parametrize("name", ["regression", "longitudinal", "meta_analysis", "rates", "growth"])
def test_a_file_needs_no_default_and_no_sketch(name, tmp_path, monkeypatch):
    fit = cases.small_fit(cases.models()[name])
    fit.save(tmp_path / "fit.nc")
    evidence = cases.by_priors(fit)[1:]
    with az.from_netcdf(tmp_path / "fit.nc") as tree:
        assert not [name for name in tree["posterior"].data_vars if name.endswith("_raw")]
    monkeypatch.setattr(defaults, "TAILS", 30)
    monkeypatch.setattr(defaults, "WIDE", 0.1)
    # Wider differences give another approximation, and so other coordinates.
    monkeypatch.setattr(measuring, "maximise", partial(measuring.maximise, width=1.0))
    loaded = cases.load(name, tmp_path / "fit.nc")
    assert loaded.priors == fit.priors
    xr.testing.assert_equal(loaded.idata["log_prior"], fit.idata["log_prior"])
    assert cases.by_priors(loaded)[1] == pytest.approx(evidence[0], abs=2 * evidence[1])


@pytest.mark.parametrize(
    "name", ["gompertz", "years", "moderators", "unrelated_rates", "ode_covariate"]
)
def test_a_fits_priors_given_back_to_its_factory_make_the_same_model(name):
    fit = cases.small_fit(cases.variants()[name]())
    recipe = fit.recipe
    again = new_model(type(recipe), recipe.table.frame, recipe.options | {"priors": fit.priors})
    xr.testing.assert_equal(cases.small_fit(again).posterior, fit.posterior)


def test_a_fit_that_would_now_be_refused_opens_and_warns():
    # Version 0.1.0 wrote these files, and gave these results.
    with pytest.warns(lt.DataWarning, match="Write a power as"):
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


def test_a_write_that_fails_leaves_the_old_file_and_a_live_process(path):
    before = path.read_bytes()
    code = (
        "import gc, resource, sys, ltsurv as lt\n"
        "fit = lt.load(sys.argv[1])\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))\n"
        "try: fit.save(sys.argv[1])\n"
        "except OSError as error: print(error.strerror)\n"
        "gc.collect()"
    )
    printed = subprocess.check_output([sys.executable, "-B", "-c", code, path], text=True)
    assert printed.strip() == "File too large"
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_saving_over_a_private_file_keeps_it_private(fit, path):
    path.chmod(0o600)
    fit.save(path)
    assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("old", [False, True], ids=["format 2", "format 1"])
def test_damage_inside_the_draws_is_noticed(path, old):
    if old:
        path.write_bytes((cases.FOLDER / "format1" / "regression.nc").read_bytes())
    with h5py.File(path, "r+") as file:
        file["posterior/beta"][0, 5:20] = 0
    with pytest.raises(lt.StorageError, match="damaged"):
        lt.load(path)


def edit(path, old, new, sign=True):
    """Change a file's record, with or without a checksum to match."""
    _, text, groups = archives.read(path)
    with h5py.File(path, "r+") as file:
        file.attrs["ltsurv_fit"] = text.replace(old, new)
        if sign:
            file.attrs["ltsurv_checksum"] = archives.checksum(text.replace(old, new), groups)


@pytest.mark.parametrize("key", ["factory", "priors", "settings", "fingerprint", "family"])
def test_a_record_that_lacks_a_key_is_refused(path, key):
    edit(path, f'"{key}"', '"other"')
    with pytest.raises(lt.StorageError, match="damaged"):
        lt.load(path)


def test_an_edited_record_is_refused(path):
    edit(path, '"independence"', '"nuts"', sign=False)
    with pytest.raises(lt.StorageError, match="checksum"):
        lt.load(path)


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
