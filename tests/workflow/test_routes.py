"""Unusual graphs get PyTensor's answer, and a fast route that differs from it stands down."""

import logging

import numpy as np
import pymc as pm
import pytensor
import pytensor.scalar as ps
import pytensor.sparse
import pytensor.tensor as pt
import pytest
from numba.core import event
from pytensor.conditional.op import ifelse
from pytensor.tensor.elemwise import Elemwise
from scipy import sparse, special, stats

import ltsurv as lt
from ltsurv.workflow.evaluation import graphs, ops, proof, stages
from ltsurv.workflow.evaluation.batched import Batched
from ltsurv.workflow.evaluation.functions import NumpyFunction
from ltsurv.workflow.modelling.flat import FlatPosterior
from ltsurv.workflow.modelling.graph import ModelGraph
from ltsurv.workflow.samplers.nuts import routes

POINTS = np.array([[-1.2, 0.3], [0.7, 2.5], [1.5, -0.4], [-0.1, -2.0]])


@pytest.fixture(autouse=True)
def _no_verdicts(monkeypatch):
    monkeypatch.setattr(graphs, "_cache", type(graphs._cache)())


def model_of(potential):
    with pm.Model() as model:
        pm.Potential("term", potential(pm.Normal("x", shape=2)))
    return model


def density_of(model):
    return FlatPosterior(ModelGraph(model))(POINTS) - stats.norm.logpdf(POINTS).sum(axis=1)


def callback_of(model):
    return routes.callback_for(FlatPosterior(ModelGraph(model)), np.zeros(2), np.empty((0, 0)))


def test_the_negation_of_data_cast_to_bool_is_logical(monkeypatch):
    monkeypatch.setattr(proof, "REQUIRED", False)
    veteran = lt.datasets.veteran()
    with pm.Model() as model:
        censored = ~pm.Data("status", veteran["status"]).astype(bool)
        scale = pm.LogNormal("scale", 4, 3)
        pm.Potential("y", pt.switch(censored, 0, -pt.log(scale)) - veteran["time"].values / scale)
    expected = veteran["time"].sum() / veteran["status"].sum()
    assert lt.fit(model, random_seed=1).draws["scale"].mean() == pytest.approx(expected, rel=0.02)


COUNTS = np.array([3, 200], "uint8")
ODD = {
    "crossed clip": (lambda x: pt.clip(x, 1, -1), lambda x: np.where(x < 1, 1, -1)),
    "unsigned sigmoid": (
        lambda x: x * pt.sigmoid(pytensor.shared(COUNTS)),
        lambda x: x * special.expit([3, 200]),
    ),
    "sum of truths": (lambda x: pt.add(x > 0, x > 1, x), lambda x: x + (x > 0) + (x > 1)),
    "either truth": (lambda x: (x > 0) + (x > 1) + x, lambda x: x + (x > 0)),
    "sums by group": (
        lambda x: pt.inc_subtensor(pt.ones(4)[np.array([2, -1, 2])], x[[0, 1, 1]]) ** 2,
        lambda x: (1 + x @ np.array([[0, 0, 1, 0], [0, 0, 1, 1]])) ** 2,
    ),
    "ifelse": (lambda x: ifelse(x[0] > 0, x * 2, -x), lambda x: np.where(x[:, :1] > 0, 2 * x, -x)),
}


@pytest.mark.parametrize("name", ODD)
def test_odd_ops_give_the_right_density_without_standing_down(name, monkeypatch):
    monkeypatch.setattr(proof, "REQUIRED", False)
    model, expected = model_of(ODD[name][0]), ODD[name][1](POINTS).sum(axis=1)
    np.testing.assert_allclose(density_of(model), expected, rtol=1e-6, atol=1e-12)
    taped = [callback_of(model)(z)[0] - stats.norm.logpdf(z).sum() for z in POINTS]
    np.testing.assert_allclose(taped, expected, rtol=1e-6, atol=1e-12)


def test_a_mask_that_depends_on_the_draw_fits():
    model = model_of(lambda x: -1.5 * (x[x > 0] ** 2).sum())
    np.testing.assert_allclose(density_of(model), -1.5 * (POINTS.clip(0) ** 2).sum(1), atol=1e-12)
    # Half-normals of SD 1 to the left and 1/2 to the right, with masses of 2/3 and 1/3.
    assert (lt.fit(model, random_seed=1).draws["x"] > 0).mean() == pytest.approx(1 / 3, abs=0.03)


def test_ifelse_on_a_parameter_fits():
    model = model_of(lambda x: ifelse(x[0] > 0, -1.5 * x[0] ** 2, 0 * x[0]))
    draws = lt.fit(model, method="nuts", random_seed=1).draws["x"]
    assert (draws[:, 0] > 0).mean() == pytest.approx(1 / 3, abs=0.04)


def test_an_error_in_a_branch_that_is_not_taken_is_no_error():
    index, table = pt.lscalar(), pt.constant([1.0, 2.0])
    assert NumpyFunction([index], [ifelse(index < 2, table[index], table[0])])(np.array(5)) == [1]


class Times(ps.UnaryScalarOp):
    """Like every scalar Op that does not say otherwise, it equals any other of its class."""

    def __init__(self, factor):
        self.factor = factor

    def impl(self, x):
        return self.factor * x


def diagonal(factor):
    return sparse.csr_matrix(factor * np.eye(2))


HOLDERS = {
    "sparse constant": lambda f, x: pytensor.sparse.as_sparse(diagonal(f)).toarray() @ x,
    "sparse data": lambda f, x: pytensor.shared(diagonal(f)).toarray() @ x,
    "sparse product": lambda f, x: pytensor.sparse.structured_dot(diagonal(f), x[:, None]),
    "a user's Op": lambda f, x: Elemwise(Times(f))(x),
}


@pytest.mark.parametrize("name", HOLDERS)
def test_models_that_differ_in_a_hidden_value_get_their_own_densities(name):
    for factor in (2.0, 3.0):
        model = model_of(lambda x, factor=factor: HOLDERS[name](factor, x).sum())
        np.testing.assert_allclose(density_of(model), factor * POINTS.sum(axis=1))


def test_a_cached_graph_does_not_follow_an_array_that_the_user_changes():
    weights = np.array([1.0, 2.0])
    density_of(model_of(lambda x: weights * x))
    weights[:] = 7
    model = model_of(lambda x: np.array([1.0, 2.0]) * x)
    np.testing.assert_allclose(density_of(model), POINTS @ [1, 2])


@pytest.mark.parametrize("length", [2, 5000])
@pytest.mark.parametrize(
    ("kind", "wrong"), [(ps.Tanh, np.sin), (ps.Softplus, lambda xp, x: xp.maximum(x, 0))]
)
def test_evaluation_stands_down_from_a_wrong_entry_in_the_table(kind, wrong, length, monkeypatch):
    monkeypatch.setitem(ops.MEANINGS, kind, wrong)
    x, row = pt.dscalar(), pt.dvector()
    term = pt.tanh(x * row) + pt.softplus(x * row)
    draws, rows = np.array([0.0, 1.0, -2.0]), np.linspace(-1, 1, length)
    expected = np.tanh(np.outer(draws, rows)) + np.logaddexp(0, np.outer(draws, rows))
    bound = Batched([x], [row], terms=[(term, [row])]).bind([rows])
    np.testing.assert_allclose(bound.pointwise([draws], [np.arange(length)], length), expected)
    np.testing.assert_allclose(NumpyFunction([x, row], [term])(np.array(1.0), rows)[0], expected[1])


def test_evaluation_stands_down_from_a_wrong_vectorisation(monkeypatch):
    vectorize = stages.vectorize_graph
    monkeypatch.setattr(stages, "vectorize_graph", lambda *a: [w[::-1] for w in vectorize(*a)])
    np.testing.assert_allclose(density_of(model_of(pt.tanh)), np.tanh(POINTS).sum(axis=1))


def test_nuts_stands_down_from_a_wrong_tape_and_from_wrong_simd_code(monkeypatch, caplog):
    monkeypatch.setitem(ops.MEANINGS, ps.Tanh, np.expm1)
    with caplog.at_level(logging.INFO, "ltsurv"):
        callback, z = callback_of(model_of(pt.tanh)), POINTS[0]
    assert "The tape differs" in caplog.text
    assert "with SIMD differs" in caplog.text
    density = stats.norm.logpdf(z).sum() + np.tanh(z).sum()
    np.testing.assert_allclose(callback(z), [density, *(np.cosh(z) ** -2 - z)])


def test_nuts_runs_in_python_when_every_fast_route_stands_down(monkeypatch):
    monkeypatch.setattr(routes, "FAST_ROUTES", {})
    fit = lt.fit(model_of(lambda x: 2 * x), method="nuts", draws=400, tune=100, random_seed=1)
    assert fit.draws["x"].mean() == pytest.approx(2, abs=0.12)


def test_a_proof_compiles_nothing_and_is_not_repeated(monkeypatch, caplog):
    veteran, trials, trial = lt.datasets.veteran(), [], stages.looped
    monkeypatch.setattr(stages, "looped", lambda *a: trials.append(a) or trial(*a))
    with (
        event.install_recorder("numba:compiler_lock") as recorder,
        caplog.at_level("INFO", "ltsurv"),
    ):
        for data in (veteran, veteran[:90]):
            done = len(trials)
            lt.fit(lt.regression(data, "karno", time="time", event="status"), random_seed=1)
    assert len(trials) == done > 0
    assert not recorder.buffer
    assert "PyTensor" not in caplog.text
