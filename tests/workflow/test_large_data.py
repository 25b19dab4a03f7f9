"""The shortcuts that the independence sampler takes above a few thousand rows."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import hierarchical as hi
import ltsurv as lt
from ltsurv.workflow.modelling.flat import FlatPosterior
from ltsurv.workflow.modelling.graph import ModelGraph
from ltsurv.workflow.samplers.independence import StudentT

FLAT = {"beta": lt.Prior("Flat")}


def test_levels_with_few_events_get_their_exact_skewed_posteriors():
    # Under a flat prior on its logarithm, a level's rate is Gamma(events, total time).
    rng = np.random.default_rng(1)
    level = np.repeat(np.arange(8), [6000, 2000, 200, 40, 20, 12, 8, 6])
    data = pd.DataFrame({"level": level, "time": rng.exponential(np.exp(level / 4))})
    model = lt.regression(data, "0 + C(level)", time="time", family="exponential", priors=FLAT)
    fit = lt.fit(model, draws=10_000, random_seed=1)
    assert fit.method == "independence"
    exposure = data.groupby("level")["time"]
    exact = stats.gamma(exposure.size(), scale=1 / exposure.sum())
    ranks = exact.cdf(np.exp(-fit.draws["beta"]))
    for share, error in [(0.005, 0.002), (0.025, 0.005), (0.5, 0.015), (0.975, 0.005)]:
        np.testing.assert_allclose((ranks < share).mean(axis=0), share, atol=error)


def test_a_skewed_proposal_draws_from_its_own_density():
    proposal = StudentT(np.array([1.0]), np.array([[2.0]]), 5000, np.array([0.07]))
    grid = np.linspace(-40, 40, 8001)
    cdf = integrate.cumulative_trapezoid(np.exp(proposal.log_density(grid[:, None])), grid)
    assert cdf[-1] == pytest.approx(1, abs=1e-6)
    draws = proposal.draw(20_000, np.random.default_rng(1))[:, 0]
    assert stats.kstest(draws, lambda x: np.interp(x, grid[1:], cdf)).pvalue > 0.01
    assert stats.skew(draws) > 0.3


def lifetimes(rows, origin=0.0):
    rng = np.random.default_rng(2)
    x = rng.standard_normal(rows)
    time = np.exp(3 + x / 2) * rng.weibull(1.3, rows)
    data = pd.DataFrame({"x": origin + x, "time": np.minimum(time, 30), "event": time < 30})
    return lt.regression(data, "x", time="time", event="event")


def counts(rows):
    rng = np.random.default_rng(3)
    people = rng.lognormal(4, 1, rows)
    data = pd.DataFrame({"X": rng.poisson(people * rng.gamma(1, 0.1, rows)), "N": people})
    return hi.rates(data, count="X", exposure="N", family="negative_binomial")


def around_the_mode(model, count):
    target = FlatPosterior(ModelGraph(model))
    centre, root = target.mode
    standard = np.random.default_rng(4).standard_normal((count, target.size))
    return target, standard, centre + standard @ root.T


@pytest.mark.parametrize("factory", [lifetimes, counts])
def test_the_errors_of_single_precision_have_no_trend_across_the_posterior(factory):
    target, z, points = around_the_mode(factory(50_000), 2000)
    error = target.at_proposals(points) - target(points)
    assert 0 < error.std() < 0.005
    # These covariances are, to first order, the shifts of the posterior's means and variances.
    moments = np.column_stack([z, z**2 - 1])
    np.testing.assert_allclose((error - error.mean()) @ moments / len(z), 0, atol=0.002)


def test_single_precision_is_not_used_where_large_numbers_cancel():
    target, _, points = around_the_mode(lifetimes(10_000, origin=1e7), 200)
    np.testing.assert_array_equal(target.at_proposals(points), target(points))


def test_a_point_that_overflows_single_precision_keeps_its_density():
    target, _, points = around_the_mode(lifetimes(10_000), 200)
    draws = target.draws(points[-1:], None)
    points[-1] = target.points(draws | {"beta": draws["beta"] - [100, 0]})
    found = target.at_proposals(points)[-1]
    assert -np.inf < found == target(points[-1:])[0] < -1e40
