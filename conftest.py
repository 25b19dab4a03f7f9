"""Fixtures for the tests and the docstring examples."""

import json
import os
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest

matplotlib.use("Agg")


@pytest.fixture(autouse=True)
def _examples(request, doctest_namespace):
    if isinstance(request.node, pytest.DoctestItem):
        import hierarchical as hi
        import ltsurv as lt

        doctest_namespace.update(lt=lt, hi=hi, np=np, pd=pd)
    yield
    import matplotlib.pyplot as plt

    plt.close("all")


@pytest.fixture(scope="session")
def book_data():
    """Read one of the textbook's files, which are not ours to distribute."""
    folder = os.environ.get("LTSURV_BOOK_DATA")
    if not folder:
        pytest.skip("LTSURV_BOOK_DATA does not name the folder of the book's data files")
    return lambda name: pd.read_csv(Path(folder) / name)


@pytest.fixture(scope="session")
def agrees():
    """Assert that each mean is within 0.15 SD of Stan's, and each SD within 15%."""
    stan = json.loads((Path(__file__).parent / "tests" / "posteriors.json").read_text())

    def check(fit, case):
        for name, expected in stan[case].items():
            draws, sd = fit.posterior[name], np.array(expected["sd"])
            distance = (draws.mean(("chain", "draw")).values - expected["mean"]) / sd
            assert np.abs(distance).max() < 0.15, name
            np.testing.assert_allclose(draws.std(("chain", "draw")), sd, rtol=0.15, err_msg=name)

    return check
