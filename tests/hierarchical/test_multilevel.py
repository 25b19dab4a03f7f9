"""Multilevel regression: agreement with R, what its input may be, and what does not matter."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import hierarchical as hi

pytestmark = pytest.mark.filterwarnings("error::hierarchical.ConvergenceWarning")
REFERENCES = Path(__file__).parents[1] / "references"
R = json.loads((REFERENCES / "multilevel.json").read_text())
HERDS, SLEEP = hi.datasets.cbpp(), hi.datasets.sleep()
MODELS = {
    "cbpp": (HERDS, "incidence ~ period + (1 | herd)", {"family": "binomial", "trials": "size"}),
    "penicillin": ("penicillin.csv", "diameter ~ (1 | plate) + (1 | sample)", {}),
    "verbagg": (
        hi.datasets.verbal_aggression(),
        "r2 ~ Anger + Gender + btype + situ + (1 | id) + (1 | item)",
        {"family": "binomial"},
    ),
    "insteval": ("insteval.csv.xz", "y ~ service + (1 | s) + (1 | d) + (1 | dept)", {}),
    "sleep": (SLEEP, "Reaction ~ Days + (Days | Subject)", {}),
}


def published(name, priors=None):
    table, formula, options = MODELS[name]
    table = pd.read_csv(REFERENCES / table) if isinstance(table, str) else table
    return hi.multilevel(table, formula, **options, priors=priors)


@pytest.mark.parametrize("name", MODELS)
def test_default_fits_agree_with_lme4_and_give_no_warning(name):
    fit = hi.fit(published(name), random_seed=1)
    expected, beta = R["lme4"][name], fit.draws["beta"]
    assert not fit.notes
    assert (abs(beta.mean(axis=0) - expected["beta"]) < 0.25 * beta.std(axis=0)).all()
    # lme4 takes the SDs as known, so its errors are too small where the groups are few.
    assert (abs(beta.std(axis=0) / expected["se"] - 1.1) < 0.17).all()
    sds = {f"{factor}_sd": sd for factor, sd in expected["sd"].items()}
    for variable, sd in (sds | {"sigma": expected["sigma"]}).items():
        if variable in fit.draws:
            below = (fit.draws[variable] < sd).mean(axis=0)
            assert (abs(below - 0.5) < 0.32).all(), variable


@pytest.mark.parametrize(
    ("name", "method"),
    [("cbpp", "auto"), ("cbpp", "gibbs"), ("penicillin", "auto"), ("verbagg", "auto")],
)
def test_fits_agree_with_rstanarm_under_its_priors(name, method):
    expected, design = R["rstanarm"][name], hi.sample_prior(published(name), draws=2).recipe.design
    scale, centre = 50 if name == "penicillin" else 5, design.labelled("beta")
    priors = {k: hi.Prior("Exponential", lam=1) for k in expected if k != "beta"}
    priors |= dict.fromkeys(centre, hi.Prior("Normal", sigma=scale))
    plus = dict(zip(centre, design.mean, strict=True))
    priors["beta[Intercept]"] = hi.Prior("Normal", sigma=scale, plus=plus)
    fit = hi.fit(published(name, priors), method=method, random_seed=1)
    for variable, theirs in expected.items():
        draws = fit.draws[variable]
        assert (abs(draws.mean(axis=0) - theirs["mean"]) < 0.15 * draws.std(axis=0)).all(), variable
        np.testing.assert_allclose(draws.std(axis=0), theirs["sd"], rtol=0.1, err_msg=variable)


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"g": np.arange(60) // 6, "x": rng.normal(size=60), "id": range(60)})
    table = table.assign(
        n=rng.integers(5, 9, 60), k=rng.integers(0, 4, 60), b=rng.integers(0, 2, 60)
    )
    return table.assign(y=np.exp(table.x + rng.normal(size=10)[table.g] + rng.normal(size=60)))


def _ordinal(rows, eta, p):
    cuts = p["cutpoints"] + p["beta"][0]
    below = np.c_[0 * eta, special.expit(cuts - eta[:, None]), 0 * eta + 1]
    return stats.multinomial(1, np.diff(below)), np.eye(4)[rows.k], np.diff(below) @ np.arange(4)


def _scipy(law, y):
    return law, y, law.mean()


LAWS = {
    "normal": ({"y": "y"}, lambda d, eta, p: _scipy(stats.norm(eta, p["sigma"]), d.y)),
    "lognormal": (
        {"y": "y"},
        lambda d, eta, p: _scipy(stats.lognorm(p["sigma"], scale=np.exp(eta)), d.y),
    ),
    "student_t": ({"y": "y"}, lambda d, eta, p: (stats.t(p["nu"], eta, p["sigma"]), d.y, eta)),
    "bernoulli": ({"y": "b"}, lambda d, eta, p: _scipy(stats.bernoulli(special.expit(eta)), d.b)),
    "binomial": (
        {"y": "k", "trials": "n"},
        lambda d, eta, p: _scipy(stats.binom(d.n, special.expit(eta)), d.k),
    ),
    "poisson": (
        {"y": "k", "exposure": "n"},
        lambda d, eta, p: _scipy(stats.poisson(d.n * np.exp(eta)), d.k),
    ),
    "negative_binomial": (
        {"y": "k", "exposure": "n"},
        lambda d, eta, p: _scipy(
            stats.nbinom(p["kappa"], p["kappa"] / (p["kappa"] + d.n * np.exp(eta))), d.k
        ),
    ),
    "ordinal": ({"y": "k"}, _ordinal),
}


@pytest.mark.parametrize("family", LAWS)
def test_each_family_has_scipys_density_and_mean_and_is_saved_whole(rows, family, tmp_path):
    options, law_of = LAWS[family]
    model = hi.multilevel(rows, "x + (1 | g)", family=family, **options)
    fit = hi.fit(model, random_seed=1)
    p = {name: values[7] for name, values in fit.draws.items()}
    eta = p["beta"][0] + p["beta"][1] * rows.x.to_numpy() + p["g_effect"][rows.g]
    law, y, mean = law_of(rows, eta, p)
    expected = law.logpmf(y) if hasattr(law, "logpmf") else law.logpdf(y)
    np.testing.assert_allclose(fit.idata["log_likelihood"]["y"][0, 7], expected, rtol=1e-8)
    means = hi.predict(fit)
    np.testing.assert_allclose(means[0, 7], mean, rtol=1e-8)
    np.testing.assert_allclose(fit.recipe.means(fit.draws, fit.recipe.fitted_rows(), "y")[7], mean)

    noise = (hi.predict(fit, kind="observation", random_seed=1) - means).values.ravel()
    assert abs(noise.mean()) < 4 * noise.std() / np.sqrt(noise.size)
    fit.save(tmp_path / "fit.nc")
    np.testing.assert_array_equal(hi.predict(hi.load(tmp_path / "fit.nc")), means)


def test_without_group_terms_it_is_least_squares(rows):
    flat = {"beta": hi.Prior("Flat"), "beta[Intercept]": hi.Prior("Flat")}
    fit = hi.fit(hi.multilevel(rows, "y ~ x", priors=flat), random_seed=1)
    line = stats.linregress(rows.x, rows.y)
    assert fit.draws["beta"][:, 1].mean() == pytest.approx(line.slope, abs=0.08 * line.stderr)
    assert fit.draws["beta"][:, 1].std() == pytest.approx(line.stderr, rel=0.08)


def test_a_lognormal_fit_is_scored_on_the_outcomes_own_scale(rows):
    logs = rows.assign(y=np.log(rows.y))
    models = {k: hi.multilevel(rows, "y ~ x + (1 | g)", family=k) for k in ("normal", "lognormal")}
    table = hi.compare(hi.fit_all(models, random_seed=1))
    on_logs = hi.elpd(hi.fit(hi.multilevel(logs, "y ~ x + (1 | g)"), random_seed=1))
    assert table.index[0] == "lognormal"
    assert table.loc["lognormal", "elpd"] == pytest.approx(on_logs.elpd - logs.y.sum(), abs=0.5)


@pytest.mark.parametrize("seed", [1, 2])
def test_units_origins_labels_and_row_order_do_not_matter(seed):
    rng = np.random.default_rng(seed)
    (a, b), (y0, x0) = 10 ** rng.uniform(-6, 6, 2), rng.uniform(-2000, 2000, 2)
    table = SLEEP.assign(h=np.arange(180) % 7)
    other = table.assign(
        Reaction=a * (table.Reaction + y0), Days=b * (table.Days + x0), Subject=-table.Subject
    ).sample(frac=1, random_state=seed)
    formula = "Reaction ~ Days + (Days | Subject) + (1 | h)"
    first, second = (hi.fit(hi.multilevel(t, formula), random_seed=1) for t in (table, other))
    pairs = [
        (hi.predict(first, table[:9]), hi.predict(second, other.loc[:].sort_index()[:9]) / a - y0),
        (first.posterior["Subject_sd"][..., 1], second.posterior["Subject_sd"][..., 1] * b / a),
    ]
    for x, y in pairs:
        x, y = (np.concatenate(each.values) for each in (x, y))
        assert (abs(x.mean(axis=0) - y.mean(axis=0)) < 0.12 * x.std(axis=0)).all()
        np.testing.assert_allclose(x.std(axis=0), y.std(axis=0), rtol=0.1)


@pytest.mark.parametrize(
    ("values", "levels"),
    [
        ([False, True], None),
        ([0.0, 1.0], None),
        (["No", "Yes"], None),
        (["N", "Y"], None),
        (pd.Categorical(["well", "ill"], ["well", "ill"]), None),
        (["well", "ill"], ["well", "ill"]),
        ([2, 1], np.array([2, 1])),
    ],
)
def test_a_yes_or_no_may_be_written_in_any_usual_way(rows, values, levels):
    table = rows.assign(b=pd.Series(values)[rows.b].array)
    model = hi.multilevel(table, "b ~ x", family="binomial", levels=levels)
    np.testing.assert_array_equal(model["row_observed_y"].get_value(), rows.b)


def test_an_ordinal_outcome_keeps_its_order_and_its_empty_categories(rows):
    order = ["low", "mid", "unused", "high", "top"]
    table = rows.assign(
        k=pd.Categorical(np.array(order)[[0, 1, 3, 4]][rows.k], order, ordered=True)
    )
    with pytest.warns(hi.PriorWarning, match='No row is "unused"'):
        fit = hi.fit(hi.multilevel(table, "k ~ 1", family="ordinal"), random_seed=1)
    shares = hi.marginal_means(fit, quantity="probability").mean(("chain", "draw")).to_series()
    assert list(shares.index) == order
    np.testing.assert_allclose(shares, table.k.value_counts(normalize=True)[order], atol=0.035)
    assert np.isfinite(hi.elpd(fit, "kfold", folds=2).elpd)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ (1 | id)", {}, '"id" has a different label in every row.*identifier'),
        ("b ~ (1 | id)", {"family": "binomial"}, "identifier of rows"),
        ("y ~ name", {}, '"name" has a different label in every row'),
        ("y ~ C(g) + (1 | g)", {}, "nothing is left to pool"),
        ("z ~ (1 | g)", {}, "never changes within a group"),
        ("y ~ (z | g)", {}, "no group can inform its slope"),
        ("n ~ x", {"family": "binomial", "trials": "k"}, "more successes than trials in rows 0"),
        ("y ~ x", {"family": "binomial", "trials": "n"}, "not their proportion"),
        ("k ~ x", {"family": "binomial"}, '"k" is not 0 or 1 in rows.*trials='),
        ("side ~ x", {"family": "binomial"}, "which is the success"),
        ("typo ~ x", {"family": "binomial"}, "third value.* in row 3 "),
        ("typo ~ x", {"family": "ordinal"}, "order is unknown"),
        ("k ~ x", {"family": "ordinal", "levels": [0, 1, 2]}, "is not one of 0, 1, 2 in rows"),
        ("b ~ x", {"family": "ordinal"}, 'Use family="binomial"'),
        ("id ~ x", {"family": "ordinal"}, "60 categories, and the limit is 50"),
        ("x ~ 1", {"family": "lognormal"}, '"x" is not positive in rows'),
        ("y ~ x", {"family": "poisson"}, "not a whole number"),
        ("k ~ x", {"trials": "n"}, 'trials= has no meaning for family="normal"'),
        ("k ~ x", {"family": "poison"}, 'Did you mean "poisson"'),
        ("x + (1 | g)", {}, "Name the outcome"),
        ("y ~ x", {"y": "k"}, "Keep one"),
        ("y ~ y + x", {}, "is the outcome"),
        ("cbind(k, n - k) ~ x", {"family": "binomial"}, "trials="),
    ],
)
def test_bad_input_gets_a_named_error(rows, formula, options, message):
    table = rows.assign(name="p" + rows.id.astype(str), z=rows.g % 3, side=["left", "right"] * 30)
    table["typo"] = table.side.where(table.id != 3, "rihgt")
    with pytest.raises(ValueError, match=message):
        hi.multilevel(table, formula, **options)


def test_the_families_of_brms_are_known_and_an_exposure_is_printed_only_if_given(rows):
    def described(**options):
        return hi.sample_prior(hi.multilevel(rows, "k ~ x", **options), draws=2).recipe.describe()

    assert described(family="cumulative")["Model"].startswith("ordinal")
    plain = described(family="negbinomial")
    assert plain["Model"].startswith("negative binomial")
    assert plain["Data"] == f"60 rows, {rows.k.sum()} events"
    assert described(family="poisson", exposure="n")["Data"].endswith(f"exposure of {rows.n.sum()}")


def test_a_count_may_have_an_effect_for_each_row(rows):
    model = hi.multilevel(rows, "k ~ (1 | id)", family="binomial", trials="n")
    assert len(model.coords["id"]) == 60


def test_the_printed_fit_says_what_is_crossed_and_what_rests_on_the_prior(rows):
    table = rows.assign(room=rows.id % 2, arm=rows.id % 3)
    table["b"] *= table.arm != 2
    model = hi.multilevel(table, "b ~ C(arm) + (1 | g) + (1 | room)", family="binomial")
    with pytest.warns(hi.PriorWarning):
        text = repr(hi.fit(model, random_seed=1))
    assert "Crossed:     g and room" in text
    assert '"b" has no successes where' in text
    assert "room_sd rests on the prior" in text
