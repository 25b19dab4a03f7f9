"""The Gibbs sampler, against quadrature and NUTS, and on the data that make funnels."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from mixed import outcome, regression
from scipy import sparse, special, stats

import hierarchical as hi
from ltsurv.workflow.evaluation import graphs
from ltsurv.workflow.inputs import Table
from ltsurv.workflow.modelling import GroupTerms, ModelGraph
from ltsurv.workflow.samplers.gibbs import cholesky, formulas, sampler
from ltsurv.workflow.samplers.gibbs.blocks import Layout

pytestmark = pytest.mark.filterwarnings("error::hierarchical.ConvergenceWarning")


def test_the_sparse_factor_is_numpys():
    rng = np.random.default_rng(0)
    links = sparse.random_array((40, 40), density=0.05, rng=rng).toarray()
    matrix = links @ links.T + np.eye(40)
    lower, starts, columns = (
        sparse.tril(sparse.csr_array(matrix), format="csr"),
        np.zeros(41, int),
        np.zeros(820, int),
    )
    assert cholesky.fill_in(lower.indptr.astype(int), lower.indices.astype(int), starts, columns)
    pattern = sparse.csr_array(
        (np.ones(starts[-1]), columns[: starts[-1]], starts)
    ).sorted_indices()
    at, expected = pattern.tocoo().coords, np.linalg.cholesky(matrix)
    factor = starts, pattern.indices.astype(np.uint32), matrix[at]
    determinant = cholesky.factorise(*factor, np.zeros(40), 0, 40)
    assert 2 * determinant == pytest.approx(np.linalg.slogdet(matrix)[1])
    for function, product in [
        (cholesky.solve, np.linalg.inv(expected)),
        (cholesky.solve_transposed, np.linalg.inv(expected.T)),
        (cholesky.times_transposed, expected.T),
    ]:
        function(*factor, vector := np.arange(40.0), 40)
        np.testing.assert_allclose(vector, product @ np.arange(40), atol=1e-10)


def test_nested_factors_share_a_block_and_large_crossed_ones_do_not():
    rng, i = np.random.default_rng(0), np.arange(6000)
    table = Table({"pupil": i // 2, "school": i // 60, "marker": rng.integers(0, 300, 6000)})
    layout = Layout(GroupTerms("(1 | school) + (1 | marker) + (1 | pupil)", table), i)
    assert [members for members, _ in layout.gathered()] == [[2, 0], [1]]


@pytest.mark.parametrize("spoiled", [False, True])
def test_skewed_groups_have_the_posterior_of_quadrature_whatever_the_surrogate(
    spoiled, monkeypatch
):
    if spoiled:
        honest = sampler.Sampler._set_surrogate

        def poor(self, weights, targets, *rest, **options):
            honest(self, 1.5 * weights, 1.5 * targets + 0.2 * weights, *rest, **options)

        monkeypatch.setattr(sampler.Sampler, "_set_surrogate", poor)
    counts = np.array([0] * 12 + [1, 1, 1, 2, 3, 5, 9, 40])
    priors = {
        "beta[Intercept]": hi.Prior("Normal", sigma=2),
        "g_sd": hi.Prior("HalfNormal", sigma=2),
    }
    model = hi.multilevel(
        {"y": counts, "g": range(20)}, "y ~ (1 | g)", family="poisson", priors=priors
    )
    p = hi.fit(model, method="gibbs", draws=30_000, random_seed=1).draws

    mu, sd = np.meshgrid(np.linspace(-7, 3, 100), np.linspace(0.5, 8, 100))
    level = np.linspace(-45, 6, 1000)
    population = stats.norm.pdf(level, mu[..., None], sd[..., None])
    likelihoods = stats.poisson.pmf(counts, np.exp(level)[:, None])
    each = population @ likelihoods
    density = stats.norm.pdf(mu, 0, 2) * stats.norm.pdf(sd, 0, 2) * each.prod(axis=-1)
    empty = np.tensordot(density / each[..., 0], population, 2) * likelihoods[:, 0]
    for draws, grid, weights in [
        (p["beta"][:, 0], mu, density),
        (p["g_sd"], sd, density),
        (p["beta"][:, 0] + p["g_effect"][:, 0], level, empty),
    ]:
        mean = np.average(grid, weights=weights)
        spread = np.sqrt(np.average((grid - mean) ** 2, weights=weights))
        assert draws.mean() == pytest.approx(mean, abs=0.04 * spread)
        assert draws.std() == pytest.approx(spread, rel=0.04)


@pytest.mark.parametrize(
    ("family", "terms"),
    [
        ("student_t", "(1 | g) + (1 | h)"),
        ("negative_binomial", "(1 | g) + (1 | a)"),
        ("ordinal", "(1 | g) + (1 | a) + (1 | h)"),
    ],
)
def test_it_agrees_with_nuts(family, terms):
    model, _ = regression(np.random.default_rng(3), family, terms)
    ours, theirs = (hi.fit(model, method=m, draws=2000, random_seed=1) for m in ("gibbs", "nuts"))
    for name, expected in theirs.draws.items():
        distance = stats.ks_2samp(ours.draws[name], expected).statistic
        assert np.max(distance) < 0.05, name


@pytest.mark.parametrize("family", ["normal", "binomial", "poisson"])
def test_small_sds_with_groups_of_one_row_and_of_thousands_converge(family):
    rng, sizes = np.random.default_rng(1), np.r_[[1] * 150, [5] * 20, 2000, 1500]
    g = np.repeat(np.arange(len(sizes)), sizes)
    table = pd.DataFrame({"g": g, "a": g % 12, "h": rng.integers(0, 8, len(g))})
    table["x"], effects = rng.normal(size=len(g)), rng.normal(0, 0.03, len(sizes))
    table["y"] = outcome(rng, family, 0.3 * table.x.to_numpy() + effects[g], {"sigma": 1})
    model = hi.multilevel(table, "y ~ x + (1 | a/g) + (1 | h)", family=family)
    fit = hi.fit(model, random_seed=1)
    assert (fit.method, fit.notes) == ("gibbs", [])
    assert fit.draws["beta"][:, 1].mean() == pytest.approx(
        0.3, abs=3 * fit.draws["beta"][:, 1].std()
    )
    # The two large groups fix this factor, which has no effect at all.
    assert np.quantile(fit.draws["h_sd"], 0.05) < 0.03


def test_an_arm_with_no_successes_has_the_posterior_of_its_prior_and_its_bound():
    rng, i = np.random.default_rng(0), np.arange(300)
    table = pd.DataFrame({"g": i // 10, "arm": i % 2, "y": (rng.random(300) < 0.4) * (1 - i % 2)})
    narrow = {"g_sd": hi.Prior("HalfNormal", sigma=0.01), "beta": hi.Prior("Normal", sigma=5)}
    narrow["beta[Intercept]"] = hi.Prior("Normal", sigma=0.01)
    model = hi.multilevel(table, "y ~ arm + (1 | g)", family="binomial", priors=narrow)
    with pytest.warns(hi.PriorWarning):
        draws = hi.fit(model, method="gibbs", random_seed=1).draws["beta"][:, 1]
    grid = np.linspace(-30, 0, 3000)
    mass = np.cumsum(stats.norm.pdf(grid, 0, 5) * special.expit(-grid) ** 150)
    assert stats.kstest(draws, lambda x: np.interp(x, grid, mass / mass[-1])).statistic < 0.04


def test_the_draws_do_not_depend_on_the_cores():
    model, _ = regression(np.random.default_rng(0), "poisson", "(1 | g) + (1 | h)")
    one, two = (hi.fit(model, method="gibbs", cores=n, random_seed=1) for n in (1, 2))
    assert one.posterior.equals(two.posterior)


def test_it_stands_down_for_bounds_additions_and_a_loop_that_differs(monkeypatch):
    sleep, formula = hi.datasets.sleep(), "Reaction ~ Days + (1 | Subject)"
    bounded = hi.multilevel(sleep, formula, priors={"beta": hi.Prior("HalfNormal", sigma=20)})
    with hi.multilevel(sleep, formula) as extended:
        pm.Potential("more", -extended["sigma"])
    honest = formulas._Loop._applied
    monkeypatch.setattr(graphs, "_cache", type(graphs._cache)())
    wrong = staticmethod(lambda *given: honest(*given).replace("np.square", "np.abs"))
    monkeypatch.setattr(formulas._Loop, "_applied", wrong)
    for model in (bounded, extended, hi.multilevel(sleep, formula)):
        with pytest.raises(hi.SamplingError, match="The Gibbs sampler needs"):
            hi.fit(model, method="gibbs")


@pytest.mark.parametrize("seed", range(1, 5))
def test_no_chain_is_left_at_a_correlation_of_one(seed):
    answers = hi.datasets.verbal_aggression()
    model = hi.multilevel(
        answers, "r2 ~ btype + mode + (mode | id) + (1 | item)", family="binomial"
    )
    chains = sampler.Sampler(ModelGraph(model), 4, np.random.default_rng(seed))
    assert abs(chains.sample(5, 1, 10, climb=True)["id_centred_correlation"]).max() < 0.7
