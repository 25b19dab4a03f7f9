import numpy as np
import pytensor
import pytensor.tensor as pt
from scipy import special

from ltsurv.workflow.samplers.nuts import simd


def test_vectorised_functions_equal_numpy_over_every_range():
    rng = np.random.default_rng(1)
    sizes = np.r_[
        10 ** rng.uniform(-320, 308, 20_000), rng.uniform(0, 750, 20_000), rng.random(20_000)
    ]
    x = np.r_[sizes, -sizes, 0, 1, -1, np.inf, -np.inf, np.nan, 709.78, 709.79, -745.1, -745.2]
    pairs = [
        (pt.exp, np.exp),
        (pt.expm1, np.expm1),
        (pt.log, np.log),
        (pt.log1p, np.log1p),
        (pt.softplus, lambda v: np.logaddexp(0, v)),
        (pt.sigmoid, special.expit),
    ]
    v = pt.dvector()
    function = pytensor.function([v], simd.vectorise([ours(v) for ours, _ in pairs]), mode="NUMBA")
    assert "Vectorised" in pytensor.dprint(function, file="str")
    with np.errstate(all="ignore"):
        for got, (_, theirs) in zip(function(x), pairs, strict=True):
            np.testing.assert_allclose(got, theirs(x), rtol=1e-15, atol=1e-307)
