"""What follows from a multilevel fit: predictions, contrasts, shares, scores and plots."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats

import hierarchical as hi
from hierarchical.outcomes.families import logistic_normal

HERDS, SLEEP = hi.datasets.cbpp(), hi.datasets.sleep()
SAMPLE = ("chain", "draw")
NODES, WEIGHTS = special.roots_hermitenorm(60)


def flat(draws):
    return np.concatenate(draws.values)


def averaged(function, centre, sd):
    return function(centre[..., None] + sd[..., None] * NODES) @ WEIGHTS / WEIGHTS.sum()


@pytest.fixture(scope="module")
def herds():
    options = {"y": "incidence", "family": "binomial", "trials": "size"}
    return hi.fit(hi.multilevel(HERDS, "period + (1 | herd)", **options), random_seed=1)


@pytest.fixture(scope="module")
def pupils():
    """Simulated: five pupils in each of three classes of eight schools, and four markers."""
    rng, i = np.random.default_rng(0), np.arange(120)
    table = pd.DataFrame({"school": i // 15, "room": i // 5 % 3, "marker": i % 4})
    table["x"], table["arm"] = rng.normal(size=120), np.where(i % 2, "$b$", "_a")
    table["y"] = rng.normal(0, 1, 8)[i // 15] + rng.normal(0, 0.5, 24)[i // 5] + table.x
    table["y"] += rng.normal(0, 0.5, 4)[i % 4] + rng.normal(0, 0.7, 120)
    model = hi.multilevel(table, "y ~ x * arm + (1 | school/room) + (1 | marker)")
    return hi.fit(model, random_seed=1)


@pytest.mark.parametrize("sd", [0.01, 0.5, 2, 5, 20])
def test_the_average_risk_is_that_of_adaptive_quadrature(sd):
    for centre in (-12.0, -3.0, 0.4):

        def integrand(z, centre=centre):
            return special.expit(centre + sd * z) * stats.norm.pdf(z)

        exact = integrate.quad(integrand, -12, 12, points=[0, 0.5, 3], epsabs=0, limit=200)[0]
        found = logistic_normal(np.array([centre]), np.array([sd**2]))
        assert found[0] == pytest.approx(exact, rel=1e-5)


def test_a_herd_may_be_known_new_typical_or_averaged_over(herds):
    p, row = herds.draws, {"period": 2, "size": 20}
    centre = p["beta"][:, 0] + p["beta"][:, 1]

    def risk(new, **options):
        return flat(hi.predict(herds, new, random_seed=1, **options))[:, 0] / 20

    np.testing.assert_allclose(
        risk(row | {"herd": 3}), special.expit(centre + p["herd_effect"][:, 2])
    )
    np.testing.assert_allclose(risk(row, groups="typical"), special.expit(centre))
    population = averaged(special.expit, centre, p["herd_sd"])
    np.testing.assert_allclose(risk(row), population, rtol=1e-5)
    np.testing.assert_allclose(risk(row | {"herd": 3}, groups="average"), population, rtol=1e-5)
    fresh = (special.logit(risk(row | {"herd": 99})) - centre) / p["herd_sd"]
    assert stats.kstest(fresh, "norm").pvalue > 1e-3
    assert risk(row, kind="observation").mean() == pytest.approx(population.mean(), abs=0.006)
    np.testing.assert_allclose(20 * risk({"period": 2}, kind="probability"), population, rtol=1e-5)
    with pytest.raises(hi.DataError, match=r'no column "size".*a 1 gives the risk'):
        risk({"period": 2})


def test_each_factor_has_its_own_choice(pupils):
    p, row = pupils.draws, {"x": 0, "arm": "$b$", "school": 2, "room": 1, "marker": 3}
    found = hi.predict(pupils, row, groups={"marker": "average", "school:room": "typical"})
    np.testing.assert_allclose(flat(found)[:, 0], p["beta"][:, 0] + p["school_effect"][:, 2])
    drawn = hi.predict(pupils, row, kind="observation", groups={"school": "new"}, random_seed=1)
    left = flat(drawn)[:, 0] - p["beta"][:, 0] - p["marker_effect"][:, 3]
    sd = np.sqrt(p["school_sd"] ** 2 + p["school:room_sd"] ** 2 + p["sigma"] ** 2)
    assert stats.kstest(left / sd, "norm").pvalue > 1e-3


def test_a_fitted_class_is_not_averaged_over_schools(pupils):
    table = pupils.recipe.table.frame.assign(room=np.arange(120) // 5)
    prior = hi.sample_prior(hi.multilevel(table, "y ~ (1 | school) + (1 | room)"), draws=50)
    with pytest.raises(hi.DataError, match='Each fitted "room" lies within one "school"'):
        hi.predict(prior, {"room": [4]})
    aside = hi.predict(prior, {"room": [4]}, groups={"school": "average"})
    expected = prior.draws["beta"][:, 0] + prior.draws["room_effect"][:, 4]
    np.testing.assert_allclose(flat(aside)[:, 0], expected)
    assert np.isfinite(hi.predict(prior, {"room": [99]})).all()


def test_a_summary_shows_the_covariates_that_tell_its_rows_apart(pupils):
    new = pd.DataFrame({"x": [0, 1], "arm": "_a", "school": [4, 5], "unused": [7, 8]})
    table = hi.summarize(hi.predict(pupils, new))
    assert list(table)[:4] == ["row", "x", "school", "mean"]
    assert table["school"].tolist() == [4, 5]


def test_marginal_means_and_contrasts_standardise_over_the_other_covariates(pupils):
    beta, x = pupils.draws["beta"], pupils.recipe.table.frame.x.mean()
    means = hi.marginal_means(pupils, "arm")
    np.testing.assert_allclose(flat(means.sel(arm="$b$")), beta[:, 0] + beta[:, 1] * x)
    gain = hi.contrast(pupils, "arm")
    assert gain["contrast"].values.tolist() == ["_a - $b$"]
    np.testing.assert_allclose(flat(gain)[:, 0], beta[:, 2] + beta[:, 3] * x, atol=1e-12)
    each = hi.contrast(pupils, "arm", new={"x": [0, 2]}, standardize=False)
    np.testing.assert_allclose(flat(each)[:, 0, 1], beta[:, 2] + 2 * beta[:, 3], atol=1e-12)
    grid = hi.marginal_means(pupils, {"x": [1], "arm": None}, groups={"school": "known"})
    own = beta.sum(axis=1) + pupils.draws["school_effect"].mean(axis=1)
    np.testing.assert_allclose(flat(grid.sel(x=1, arm="_a")), own)
    with pytest.raises(ValueError, match="not among the model's covariates"):
        hi.contrast(pupils, "school")


def test_risks_are_averaged_before_they_are_compared(herds):
    p = herds.draws
    first, last = (
        averaged(special.expit, p["beta"] @ x, p["herd_sd"]) for x in ([1, 0, 0, 0], [1, 0, 0, 1])
    )
    odds = hi.contrast(herds, "period", kind="odds_ratio").sel(contrast="4 / 1")
    np.testing.assert_allclose(flat(odds), last / (1 - last) * (1 - first) / first, rtol=1e-4)
    animals = HERDS.groupby("herd")["size"].sum()
    own = special.expit(p["beta"][:, :1] + p["herd_effect"]) @ animals / animals.sum()
    found = hi.marginal_means(herds, {"period": 1}, groups="known")
    np.testing.assert_allclose(flat(found)[:, 0], own)


def test_an_ordinal_predictor_is_that_of_polr():
    """The tenants of MASS::housing, by their contact with others and their satisfaction."""
    counts = np.array([[262, 178, 273], [305, 268, 395]])
    cells = np.repeat(np.arange(6), counts.ravel())
    table = pd.DataFrame({"contact": cells // 3, "grade": cells % 3})
    fit = hi.fit(hi.multilevel(table, "grade ~ contact", family="ordinal"), random_seed=1)
    eta = flat(hi.predict(fit, {"contact": [0, 1]}, kind="predictor"))
    np.testing.assert_allclose(eta[:, 0], 0, atol=1e-12)
    below = special.expit(fit.draws["cutpoints"][:, None] - eta[..., None]).mean(axis=0)
    shares = counts.cumsum(axis=1) / counts.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(below, shares[:, :2], atol=0.02)
    np.testing.assert_allclose(flat(hi.marginal_means(fit, "contact", "predictor")), eta)
    assert abs(hi.plot_residuals(fit).lines[0].get_xdata()).min() < 1e-12


def test_predictors_have_no_ratio(herds):
    with pytest.raises(ValueError, match="log of a ratio"):
        hi.contrast(herds, "period", "predictor", kind="ratio")


def test_variance_shares_follow_their_formulas(herds, pupils):
    sd = herds.draws["herd_sd"]
    np.testing.assert_allclose(
        flat(hi.variance_shares(herds))[:, 0], sd**2 / (sd**2 + np.pi**2 / 3)
    )
    names = ["school_sd", "school:room_sd", "marker_sd", "sigma"]
    variances = np.column_stack([pupils.draws[name] ** 2 for name in names])
    shares = hi.variance_shares(pupils)
    assert shares["source"].values.tolist() == ["school", "school:room", "marker", "residual"]
    np.testing.assert_allclose(flat(shares), variances / variances.sum(axis=1, keepdims=True))


@pytest.mark.parametrize("named", [False, True])
def test_with_slopes_the_share_depends_on_the_covariate(named):
    if named:
        model = hi.longitudinal(SLEEP, y="Reaction", time="Days", group="Subject")
    else:
        model = hi.multilevel(SLEEP, "Reaction ~ Days + (Days | Subject)")
    fit = hi.fit(model, random_seed=1)
    p = fit.draws
    a, b = (p["intercept_sd"], p["slope_sd"]) if named else p["Subject_sd"].T
    between = a**2 + 18 * a * b * p["correlation" if named else "Subject_correlation"] + 81 * b**2
    found = flat(hi.variance_shares(fit, {"Days": 9}))[:, 0]
    np.testing.assert_allclose(found, between / (between + p["sigma"] ** 2))
    slope = p["slope_mean"] if named else p["beta"][:, 1]
    np.testing.assert_allclose(flat(hi.contrast(fit, "Days", levels=[0, 1]))[:, 0], slope)


def test_rates_average_over_their_groups_too():
    model = hi.rates(HERDS, count="incidence", exposure="size", group="herd")
    fit = hi.fit(model, random_seed=1)
    expected = averaged(np.exp, np.log(10 * fit.draws["rate"]), fit.draws["group_sd"])
    np.testing.assert_allclose(flat(hi.predict(fit, {"size": 10}))[:, 0], expected)


@pytest.mark.parametrize("group", ["school", "school:room", "marker"])
def test_a_new_group_of_any_factor_has_the_score_of_normal_theory(pupils, group):
    table, sds = pupils.recipe.table.frame, {"school": 1, "school:room": 0.5, "marker": 0.5}
    table = table.assign(marker=table.index % 12)
    known = {f"{k}_sd": sd for k, sd in sds.items()} | {"sigma": 0.7}
    priors = {k: hi.Prior("LogNormal", mu=np.log(sd), sigma=0.001) for k, sd in known.items()}
    priors |= dict.fromkeys(["beta", "beta[Intercept]"], hi.Prior("Normal", sigma=2))
    model = hi.multilevel(table, "y ~ x + (1 | school/room) + (1 | marker)", priors=priors)
    score = hi.elpd(hi.fit(model, random_seed=1), group=group)
    assert not score.warning

    # A group's density given the rest is a ratio of two multivariate Normal densities.
    labels = table.assign(**{"school:room": 3 * table.school + table.room})
    covariance = 4 + 4 * np.outer(table.x, table.x) + 0.7**2 * np.eye(120)
    covariance += sum(sd**2 * np.equal.outer(*[labels[k].to_numpy()] * 2) for k, sd in sds.items())

    def density(kept):
        return stats.multivariate_normal.logpdf(table.y[kept], cov=covariance[np.ix_(kept, kept)])

    exact = [density(table.index) - density(labels[group] != k) for k in labels[group].unique()]
    np.testing.assert_allclose(score.elpd_i, exact, atol=0.25)


def test_groups_are_plotted_in_rank_order(herds):
    ax = hi.plot_groups(herds, "herd")
    medians = herds.posterior["herd_effect"].median(SAMPLE).to_series()
    shown = medians[[int(label.get_text()) for label in ax.get_yticklabels()]]
    np.testing.assert_allclose(ax.lines[0].get_xdata(), shown)
    assert shown.is_monotonic_decreasing


def test_an_effect_is_a_curve_or_an_interval_for_each_level_and_labels_stay_text(pupils):
    ax = hi.plot_effect(pupils, "x", by="arm", values=[0, 1])
    assert [line.get_label() for line in ax.lines] == [r"arm = \$b\$", "arm = _a"]
    beta = pupils.draws["beta"]
    expected = np.median(beta[:, :2].cumsum(axis=1), axis=0)
    np.testing.assert_allclose(ax.lines[0].get_ydata(), expected, atol=0.08)
    labels = hi.plot_effect(pupils, "arm").get_yticklabels()
    assert [label.get_text() for label in labels] == [r"\$b\$", " _a"]


@pytest.mark.parametrize(
    "family",
    ["normal", "lognormal", "student_t", "binomial", "poisson", "negative_binomial", "ordinal"],
)
def test_residuals_are_standard_normal_under_the_right_model(family):
    from mixed import outcome

    rng, x = np.random.default_rng(1), np.linspace(-1, 1, 1500)
    truth = {"sigma": 0.5, "gaps": [1, 2]}
    truth |= {"student_t": {"nu": 3}, "negative_binomial": {"kappa": 1}}.get(family, {})
    table = pd.DataFrame({"x": x, "y": outcome(rng, family, 0.5 + x, truth)})
    fit = hi.fit(hi.multilevel(table, "y ~ x", family=family), draws=500, random_seed=1)
    dots = hi.plot_residuals(fit, "x").lines[0]
    np.testing.assert_array_equal(dots.get_xdata(), x)
    assert stats.kstest(dots.get_ydata(), "norm").pvalue > 1e-3
    assert abs(np.corrcoef(x, dots.get_ydata())[0, 1]) < 0.08


@pytest.mark.parametrize("name", ["Herd", "herd "])
def test_a_misspelt_group_column_is_not_averaged_over(herds, name):
    with pytest.raises(hi.DataError, match='read from "herd"'):
        hi.predict(herds, HERDS.rename(columns={"herd": name}))
