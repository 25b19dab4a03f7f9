"""The integral over a group's effects against dense grids, on simulated data."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, logsumexp

import hierarchical as hi
import ltsurv as lt
from ltsurv.workflow.modelling.graph import ModelGraph
from ltsurv.workflow.modelling.likelihood import Likelihood
from ltsurv.workflow.numerics import cubature
from ltsurv.workflow.scoring import marginal

DATA = pd.DataFrame(
    {
        "id": [0, 0, 1, 1, 2, 2, 3, 4],
        "lower": [1.0, 2.0, 0.0, 0.0, 1.0, 1.1, 0.7, 0.2],
        "upper": [np.inf, np.inf, 1.0, 2.0, 1.0, np.inf, 0.7, np.inf],
    }
)


def integrated(model, draws, count):
    graph = ModelGraph(model)
    likelihood = Likelihood.of(graph, draws)
    (factor,) = graph.declared.factors.values()
    return marginal.Marginal(graph, likelihood, draws, factor)(np.arange(count))


def frailty_draws(k, sd):
    rng = np.random.default_rng(1)
    spread = np.exp(0.3 * rng.normal(size=(2, 200)))
    return {"beta": rng.normal(0, sd, (200, 1)), "k": k * spread[0], "frailty_sd": sd * spread[1]}


def frailty_model():
    return lt.regression(DATA, time=("lower", "upper"), family="weibull", frailty="id")


@pytest.mark.filterwarnings("error::ltsurv.ReliabilityWarning")
@pytest.mark.parametrize(("k", "sd"), [(1, 0.3), (1, 8), (40, 0.5), (15, 5), (1, 100)])
def test_groups_with_no_events_or_only_bounds_match_a_dense_integral(k, sd):
    draws = frailty_draws(k, sd)
    found = integrated(frailty_model(), draws, 5)
    z, errors = np.linspace(-10, 10, 40_001), []
    for i in range(0, 200, 11):
        shape, eta = draws["k"][i], draws["beta"][i] + draws["frailty_sd"][i] * z
        terms = np.zeros((5, len(z))) + stats.norm.logpdf(z)
        with np.errstate(all="ignore"):
            for group, lower, upper in DATA.itertuples(index=False):
                power = shape * (np.log(lower or upper) - eta)
                term = -np.exp(power) if lower else np.log(-np.expm1(-np.exp(power)))
                terms[group] += term + (np.log(shape / lower) + power if lower == upper else 0)
        errors.append(found[i] - logsumexp(terms, axis=1, b=z[1] - z[0]))
    assert np.abs(errors).mean(axis=0).max() < 2e-3


def test_an_integral_that_does_not_converge_names_its_groups(monkeypatch):
    monkeypatch.setattr(marginal, "ladder", lambda axes: (cubature.ladder(axes)[0][:3], 1))
    with pytest.warns(lt.ReliabilityWarning, match="effects of groups .* has not converged"):
        integrated(frailty_model(), frailty_draws(15, 5), 5)


@pytest.mark.filterwarnings("ignore::ltsurv.ConvergenceWarning", "ignore::ltsurv.PriorWarning")
def test_two_effects_of_trials_with_empty_arms_match_a_dense_integral():
    data = pd.DataFrame({"rt": [0, 0, 30], "nt": 30, "rc": [0, 3, 1], "nc": 30})
    columns = {"treated": ("rt", "nt"), "control": ("rc", "nc")}
    priors = dict.fromkeys(("baseline", "effect"), lt.Prior("Normal", sigma=6))
    model = hi.meta_analysis(data, **columns, pooling="none", priors=priors)
    found = integrated(model, {"effect": np.zeros((2, 3))}, 3)[0]
    z = np.linspace(-40, 40, 801)
    baseline, effect = z[:, None, None], z[:, None]
    terms = stats.binom.logpmf(data.rt, 30, expit(baseline + effect / 2))
    terms += stats.binom.logpmf(data.rc, 30, expit(baseline - effect / 2))
    terms += stats.norm.logpdf(baseline, 0, 6) + stats.norm.logpdf(effect, 0, 6)
    np.testing.assert_allclose(found, logsumexp(terms, axis=(0, 1), b=0.01), atol=2e-3)
