import numpy as np
import pymc as pm
import pytest
from scipy import stats

import ltsurv as lt
from ltsurv.workflow.numerics.diagnostics import diagnose
from ltsurv.workflow.samplers import independence, nuts
from ltsurv.workflow.samplers.independence import Chains
from ltsurv.workflow.samplers.runs import joined


def normals(count):
    with pm.Model(coords={"place": [f"p{i}" for i in range(count)]}) as model:
        pm.Normal("x", 3, 2, dims="place")
    return model


def autoregressive(correlation, shape, rng):
    """Standard normal chains (chain, draw, parameter), with that correlation at lag 1."""
    z = rng.standard_normal(shape)
    for step in range(1, shape[1]):
        z[:, step] = correlation * z[:, step - 1] + np.sqrt(1 - correlation**2) * z[:, step]
    return z


@pytest.fixture
def slow_nuts(monkeypatch):
    """Put in NUTS's place a sampler of `normals` that is as slow as asked, and list its calls."""

    def install(correlation):
        calls = []

        def sample(target, geometry, *, chains, draws, target_accept, rng, **_):
            z = autoregressive(np.array(correlation), (chains, draws, target.size), rng)
            calls.append((target_accept, 3 + 2 * z))
            return Chains(3 + 2 * z, {"diverging": np.zeros((chains, draws), bool)}, {})

        monkeypatch.setattr(nuts, "sample", sample)
        return calls

    return install


@pytest.mark.filterwarnings("error")
def test_a_short_nuts_run_goes_on_and_is_thinned_to_the_draws_asked_for(slow_nuts):
    calls = slow_nuts([0, 0.92])
    fit = lt.fit(normals(2), method="nuts", random_seed=1)
    x = fit.posterior["x"].values
    assert x.shape == (4, 1000, 2)
    assert len(calls) > 1
    assert {acceptance for acceptance, _ in calls} == {0.8}
    np.testing.assert_array_equal(x[:, 0], calls[0][1][:, 0])
    assert fit.details["thinning"] * 1000 == sum(points.shape[1] for _, points in calls)
    assert stats.kstest(x[:, ::20, 1].ravel(), stats.norm(3, 2).cdf).pvalue > 0.005


def test_a_run_that_stays_too_short_names_its_worst_parameter(slow_nuts):
    slow_nuts([0, 0, 0.998])
    with pytest.warns(lt.ConvergenceWarning, match=r"sample size is \d+ for x\[p2\]"):
        lt.fit(normals(3), method="nuts", random_seed=1)


def test_a_short_run_of_the_independence_sampler_keeps_its_draws(monkeypatch):
    stretches, sample = [], independence.sample

    def sticky(*arguments):
        chains, batch = sample(*arguments)
        if not stretches:
            chains = chains._replace(points=np.repeat(chains.points[:, ::5], 5, axis=1))
        stretches.append(chains.points)
        return chains, batch

    monkeypatch.setattr(independence, "sample", sticky)
    fit = lt.fit(normals(2), random_seed=1)
    assert (fit.method, len(stretches), fit.size) == ("independence", 2, 4000)
    np.testing.assert_array_equal(fit.posterior["x"][:, 0], stretches[0][:, 0])
    assert fit.diagnostics.ess > 1000


def test_thinning_hides_no_divergence():
    first, second = (
        Chains(np.zeros((1, n, 1)), {"diverging": np.arange(n)[None] == n - 1}, {})
        for n in (100, 300)
    )
    assert joined(first, second, 0.25).stats["diverging"].sum() == 2


def test_the_worst_of_many_well_mixed_parameters_passes_and_one_astray_does_not():
    draws = autoregressive(0.55, (4, 1000, 3000), np.random.default_rng(1))
    none = np.zeros((4, 1000), bool)
    found = diagnose({"x": draws.reshape(4000, -1)}, none)
    assert found.r_hat > 1.01
    assert found.converged
    draws[0, :, 1234] += 0.6
    assert "for x[1234]" in diagnose({"x": draws.reshape(4000, -1)}, none).problems()[0]
