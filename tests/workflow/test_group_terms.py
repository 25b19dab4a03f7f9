"""Group terms in lme4's syntax, as any model of the core composes them."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import hierarchical as hi
from hierarchical.outcomes import Outcome, OutcomeRecipe
from ltsurv.workflow.inputs import Table, split
from ltsurv.workflow.modelling import GroupTerms, new_model
from ltsurv.workflow.results import Placement


class Effects(OutcomeRecipe):
    """Normal rows with unit noise, and no parameters but those of the group terms."""

    factory = "effects"

    def __init__(self, data, options):
        super().__init__(data, options)
        self.terms = GroupTerms(options["formula"], self.table)
        self.factors = self.terms.factors

    def vet(self):
        self.terms.vet("y")

    def inputs(self, table):
        return self.terms.inputs(table)

    def outcomes(self, p, rows):
        mean = self.terms.contribution(p, rows)
        return [Outcome("y", pm.Normal.dist(mean, 1), mean)]

    def declare(self, builder):
        self.terms.declare(builder)
        self.observe(builder, builder.model.named_vars)

    def outcome(self):
        return {"y": self.table.numbers("y")}

    def describe(self):
        return self.terms.describe()


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"a": np.repeat(list("pqrstu"), 12), "b": np.tile(np.repeat([1, 2], 6), 6)})
    return rows.assign(x=rng.normal(5, 1, 72), w=rng.normal(size=72), y=rng.normal(size=72))


def model(data, formula, priors=None):
    return new_model(Effects, data, {"formula": formula, "priors": priors})


@pytest.mark.parametrize(
    ("text", "fixed", "bars"),
    [
        ("I((a > 0) | (b > 0))", "I((a > 0) | (b > 0))", []),
        ("(1|g)", "1", [("1", ("g",), True)]),
        ("~ x + (x || g) - 1", "x - 1", [("x", ("g",), False)]),
        ("(0 + x | a:`b c`) + x*z", "x*z", [("0 + x", ("a", "b c"), True)]),
        ("-1 + (1 | a/b)", "- 1", [("1", ("a",), True), ("1", ("a", "b"), True)]),
        ("`x|y` + (I(x - 1) | g)", "`x|y`", [("I(x - 1)", ("g",), True)]),
    ],
)
def test_a_formula_splits_as_in_lme4(text, fixed, bars):
    assert split(text) == (fixed, bars)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("1 | a", "own brackets"),
        ("x:(1 | a)", "own brackets"),
        ("x - (1 | a)", "own brackets"),
        ("(1 | a | b)", "own brackets"),
        ("(1 | a + b)", "each crossed factor its own term"),
        ("(1 | __import__('os'))", "must be a column"),
        ("(__import__('os') | a)", "not allowed"),
        ("(1 | a) + (x | a)", '"Intercept" twice'),
        ("(0 | a)", "is empty"),
        ("(1 | c)", 'no column "c"'),
        ("(b | a:b)", "no group can inform its slope"),
        ("(1 | a) + (1 | copy)", "cannot be told apart"),
        ("(1 | same)", "Every row has the same"),
        ("(y | a)", "is the outcome"),
    ],
)
def test_bad_terms_are_refused(data, formula, message):
    with pytest.raises(ValueError, match=message):
        model(data.assign(copy=data.a + "!", same=1), formula)


def test_reused_labels_are_reported_as_crossed(data):
    table = Table(data)
    assert GroupTerms("(1 | a) + (1 | b)", table).describe()["Crossed"].startswith("a and b")
    assert GroupTerms("(1 | a/b)", table).describe() == {
        "Groups": "6 of a; 12 of a:b",
        "Nested": "a:b within a",
    }


def test_the_correlations_have_the_lkj_prior(data):
    priors = {"a_correlation": hi.Prior("LKJ", eta=2)}
    prior = hi.sample_prior(model(data, "(x * w | a)", priors), draws=1500, random_seed=1)
    # In d dimensions, each correlation is Beta(eta - 1 + d / 2) on (-1, 1).
    marginal = stats.beta(3, 3, loc=-1, scale=2)
    assert prior.posterior["a_pair"].size == 6
    assert all(stats.kstest(r, marginal.cdf).pvalue > 1e-3 for r in prior.draws["a_correlation"].T)


@pytest.fixture(scope="module")
def prior(data):
    return hi.sample_prior(model(data, "(x + w | a) + (1 | a:b)"), draws=600, random_seed=1)


def covariance(draws):
    r, sd = draws["a_correlation"].T, draws["a_sd"]
    one = np.ones(len(sd))
    matrix = np.array([[one, r[0], r[1]], [r[0], one, r[2]], [r[1], r[2], one]]).transpose(2, 0, 1)
    return matrix * sd[:, None] * sd[:, :, None]


def test_effects_have_the_reported_covariance(prior):
    p = prior.draws
    effects = np.stack([p["a_effect"], p["a_slope_x"], p["a_slope_w"]], axis=1)
    standard = np.linalg.solve(np.linalg.cholesky(covariance(p)), effects)
    np.testing.assert_allclose(np.cov(np.hstack(standard)), np.eye(3), atol=0.08)


def test_new_rows_get_known_effects_and_the_variance_of_the_rest(prior):
    p, terms, rng = prior.draws, prior.recipe.terms, np.random.default_rng(0)
    z = np.array([1, 4, -1])
    spread = covariance(p) @ z @ z

    def placed(choices=None, **columns):
        return Placement(terms, p, Table({"x": 4, "w": -1} | columns), rng, choices)

    own = p["a_effect"][:, 1] + 4 * p["a_slope_x"][:, 1] - p["a_slope_w"][:, 1]
    np.testing.assert_allclose(placed(a="q", b=2).shift()[:, 0], own + p["a:b_effect"][:, 3])
    assert not placed(a="q", b=2).averaged
    np.testing.assert_allclose(placed(a="q").shift()[:, 0], own)
    np.testing.assert_allclose(placed(a="q").variance()[:, 0], p["a:b_sd"] ** 2)
    for everyone in (placed(), placed({"a": "average"}, a="q", b=2)):
        np.testing.assert_allclose(everyone.variance()[:, 0], spread + p["a:b_sd"] ** 2)
        assert not everyone.shift().any()
    for fresh in (placed(a="z", b=2), placed("new", a="q", b=2), placed("new")):
        standard = fresh.shift()[:, 0] / np.sqrt(spread + p["a:b_sd"] ** 2)
        assert stats.kstest(standard, "norm").pvalue > 1e-3
    with pytest.raises(hi.DataError, match='has "b" but not "a"'):
        placed(b=2)
    with pytest.raises(hi.DataError, match="has not seen"):
        placed("known", a="q", b=3)
