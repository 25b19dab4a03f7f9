import os
import subprocess
import sys

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import sparse

import ltsurv as lt
from ltsurv.workflow.seeds import generator


def normal(y=1.0, sd=10.0, link=pt.sinh):
    with pm.Model() as model:
        pm.Normal("y", link(pm.Normal("mu", 0, sd)), 0.01, observed=y)
    return model


def arm(treatment, **options):
    data = lt.datasets.veteran()
    half = data.iloc[treatment::2]
    return lt.regression(half, time="time", event="status", family="lognormal", **options)


PAIRS = {
    "data": lambda: (normal(), normal(y=1.1)),
    "priors": lambda: (normal(), normal(sd=11.0)),
    "graphs": lambda: (normal(), normal(link=pt.expm1)),
    "arms": lambda: (arm(0), arm(1)),
}


@pytest.mark.parametrize("method", ["independence", "nuts"])
@pytest.mark.parametrize("pair", PAIRS)
def test_different_fits_are_independent_under_one_seed(pair, method):
    a, b = (lt.fit(model, method=method, random_seed=1).draws for model in PAIRS[pair]())
    for name in a:
        # Independent chains with an ESS of 1,000 have a correlation with an SD under 0.03.
        assert abs(np.corrcoef(a[name].ravel(), b[name].ravel())[0, 1]) < 0.1


def test_the_same_call_repeats_in_another_process():
    code = (
        "import ltsurv as lt\n"
        "data = lt.datasets.veteran()\n"
        "model = lt.regression(data, 'celltype + karno', time='time', event='status')\n"
        "found = lt.fit(model, random_seed=1).draws['k'][-3:].tolist()\n"
    )
    here = {}
    exec(code, here)
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    there = subprocess.check_output([sys.executable, "-c", code + "print(found)"], env=environment)
    assert there.decode().strip() == str(here["found"])


def test_a_generator_given_as_the_seed_advances():
    rng = np.random.default_rng(1)
    first, second = (lt.fit(normal(), random_seed=rng).posterior for _ in range(2))
    assert not first.equals(second)
    assert first.equals(lt.fit(normal(), random_seed=np.random.default_rng(1)).posterior)


def test_a_stream_follows_the_content_and_not_its_place_in_memory():
    grid = np.arange(6.0).reshape(2, 3)
    assert generator(1, grid).random() == generator(1, np.asfortranarray(grid)).random()
    assert generator(1, object()).random() == generator(1, object()).random()
    contents = [grid, grid.T, grid.ravel(), ["ab", "c"], ["a", "bc"], {"a": grid}, {"b": grid}]
    contents += [sparse.csr_array(grid), sparse.csr_array(grid[::-1]), np.array(["a"], object)]
    assert len({generator(1, content).random() for content in contents}) == len(contents)
