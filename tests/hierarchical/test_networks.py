from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import hierarchical as hi

pytestmark = pytest.mark.filterwarnings("error::hierarchical.ConvergenceWarning")
SMOKING, QUIT = hi.datasets.smoking(), {"events": "quit", "n": "n"}
PARKINSONS = pd.read_csv(Path(__file__).parents[1] / "references" / "parkinsons.csv")
MEANS = {"mean": "mean", "sd": "sd", "n": "n"}
CONTRASTS = {"versus": "versus", "estimate": "y", "se": "se"}
WIDE = hi.Prior("Normal", sigma=100)


def fitted(data, **options):
    return hi.fit(hi.network(data, **options), random_seed=1)


def assert_alike(a, b, within=0.15):
    np.testing.assert_array_less(np.abs(a.mean(axis=0) - b.mean(axis=0)), within * a.std(axis=0))
    np.testing.assert_allclose(a.std(axis=0), b.std(axis=0), rtol=within)


def every_pair(fit, new=None):
    """Draws of the effects below the league table's diagonal, and of any tau."""
    effects = hi.relative_effects(fit, new).sortby(["treatment", "versus"])
    effects = np.log(effects) if "ratio" in effects.name else effects
    count = effects.sizes["versus"]
    pairs = effects.values.reshape(fit.size, count, count)[:, *np.tril_indices(count, -1)]
    return np.column_stack([pairs, *(v for k, v in fit.draws.items() if k == "effect_sd")])


def as_contrasts(arms, pairs=lambda rows: combinations(rows, 2)):
    rows = []
    for study, part in arms.assign(v=arms.sd**2 / arms.n).groupby("study"):
        for a, b in pairs(list(part.itertuples())):
            shared = np.sqrt(a.v) if len(part) > 2 else np.nan
            rows.append(
                (study, b.treatment, a.treatment, b.mean - a.mean, (a.v + b.v) ** 0.5, shared)
            )
    return pd.DataFrame(rows, columns=["study", "treatment", "versus", "y", "se", "base"])


def simulated(rng, designs, planted=0.0, tau=0.2):
    """Arms with means. ``planted`` is added to C in the trials of A and C alone."""
    rows = []
    for study, design in enumerate(designs):
        level, x = rng.normal(0, 3), rng.uniform(10, 20)
        for treatment in design:
            n = rng.integers(20, 200)
            mean = level + 0.4 * "ABCDE".index(treatment) + planted * (design + treatment == "ACC")
            rows.append((study, treatment, rng.normal(mean, np.sqrt(tau**2 / 2 + 1 / n)), 1, n, x))
    return pd.DataFrame(rows, columns=["study", "treatment", "mean", "sd", "n", "x"])


MIXED = simulated(
    np.random.default_rng(1), ["AB", "ABCD", "BCD", "AC", "CD", "ABD", "BC", "AD"] * 2
)


@pytest.fixture(scope="module")
def smoking():
    return fitted(SMOKING, **QUIT, reference="no_contact")


@pytest.fixture(scope="module")
def mixed():
    return fitted(MIXED, **MEANS)


def test_the_smoking_network_has_the_published_values_under_the_published_priors():
    priors = {
        "treatment_effect": WIDE,
        "baseline": WIDE,
        "effect_sd": hi.Prior("HalfNormal", sigma=5),
    }
    fit = fitted(SMOKING, **QUIT, reference="no_contact", priors=priors)
    table = fit.summary("treatment_effect")
    np.testing.assert_allclose(table["mean"], [1.10, 0.84, 0.49], atol=0.035)
    np.testing.assert_allclose(table["sd"], [0.44, 0.24, 0.40], atol=0.025)
    tau = np.quantile(fit.draws["effect_sd"], [0.5, 0.025, 0.975])
    np.testing.assert_allclose(tau, [0.82, 0.55, 1.27], rtol=0.04)
    assert hi.residual_deviance(fit)["deviance"].sum() == pytest.approx(54.0, abs=1)


def test_the_default_priors_leave_the_smoking_networks_tau_alone(smoking):
    assert np.median(smoking.draws["effect_sd"]) > 0.7


def test_the_parkinsons_network_has_the_published_values():
    options = {"reference": "Placebo", "pooling": "common", "priors": {"treatment_effect": WIDE}}
    table = fitted(PARKINSONS, **MEANS, **options).summary("treatment_effect")
    np.testing.assert_allclose(table["mean"], [-0.52, -0.82, -1.81, -0.47], atol=0.035)
    np.testing.assert_allclose(table["sd"], [0.48, 0.52, 0.33, 0.49], atol=0.025)


def test_trials_of_many_arms_have_the_posterior_and_evidence_of_dense_algebra():
    priors = {"treatment_effect": hi.Prior("Normal", sigma=2), "effect_sd": hi.Prior("HalfNormal")}
    fit = fitted(MIXED, **MEANS, reference="A", priors=priors)
    first = MIXED.groupby("study").cumcount() == 0
    minus = np.eye(len(MIXED)) - np.equal.outer(*[MIXED.study.values] * 2) * first.values
    minus = minus[~first]
    y, X = minus @ MIXED["mean"], minus @ pd.get_dummies(MIXED.treatment).values[:, 1:]
    prior, taus, heights, means = 2 * (1 + np.eye(3)), np.linspace(0.0025, 0.7975, 160), [], []
    for tau in taus:
        total = X @ prior @ X.T + minus * (1 / MIXED.n.values + tau**2 / 2) @ minus.T
        heights.append(stats.multivariate_normal.pdf(y, cov=total) * stats.halfnorm.pdf(tau))
        means.append(prior @ X.T @ np.linalg.solve(total, y))
    expected = np.average(np.column_stack([means, taus]), axis=0, weights=heights)
    found = np.column_stack([fit.draws["treatment_effect"], fit.draws["effect_sd"]])
    np.testing.assert_array_less(np.abs(found.mean(axis=0) - expected), 0.08 * found.std(axis=0))
    # Orthonormal contrasts span another volume than differences from one arm do.
    arms = MIXED.groupby("study").size()
    volume = (np.log(arms) - (arms - 1) * np.log(2)).sum() / 2
    evidence = np.log(np.sum(heights) * 0.005) + volume
    assert hi.log_evidence(fit).value == pytest.approx(evidence, abs=0.03)


def test_the_reference_and_the_order_of_rows_and_arms_do_not_matter(smoking):
    shuffled = SMOKING.sample(frac=1, random_state=1).assign(study=lambda d: 100 - d.study)
    order = ["self_help", "ind_counseling", "no_contact", "grp_counseling"]
    shuffled["treatment"] = pd.Categorical(shuffled.treatment, order)
    other = fitted(shuffled, **QUIT, reference="grp_counseling")
    assert_alike(every_pair(smoking), every_pair(other))


@pytest.mark.parametrize("priors", [{}, {"treatment_effect": hi.Prior("Normal", sigma=0.3)}])
def test_the_prior_is_the_same_from_any_reference_even_where_it_matters(priors):
    vague = MIXED.head(9).assign(mean=lambda d: d["mean"] / 10, n=2)
    options = MEANS | {"measure": "SMD", "pooling": "common", "priors": priors}
    a, b = (every_pair(fitted(vague, **options, reference=name)) for name in "AC")
    assert_alike(a, b, 0.1)


def test_the_default_prior_of_every_difference_is_the_pairwise_one():
    prior = hi.sample_prior(hi.network(SMOKING, **QUIT, pooling="common"), random_seed=1)
    for draws in every_pair(prior).T:
        assert stats.kstest(draws, stats.t(4, scale=2.5).cdf).pvalue > 0.001
    point = prior.draws["treatment_effect"][0]
    expected = stats.multivariate_t(shape=2.5**2 * (1 + np.eye(3)) / 2, df=4).logpdf(point)
    assert float(prior.idata["log_prior"]["treatment_effect"][0, 0]) == pytest.approx(expected)


@pytest.mark.parametrize("form", ["every pair", "against the last arm"])
def test_arms_and_contrasts_agree(mixed, form):
    if form == "every pair":
        other = fitted(as_contrasts(MIXED).sample(frac=1, random_state=1), **CONTRASTS)
    else:
        table = as_contrasts(MIXED, lambda rows: [(rows[-1], row) for row in rows[:-1]])
        other = fitted(table, **CONTRASTS, versus_se="base")
    np.testing.assert_allclose(
        other.likelihood.total(mixed.draws), mixed.likelihood.total(mixed.draws)
    )
    assert_alike(every_pair(mixed), every_pair(other))


@pytest.mark.parametrize("measure", ["odds_ratio", "rate_ratio", "standardised_difference"])
def test_a_network_of_two_treatments_is_the_pairwise_model(measure):
    wide = hi.datasets.beta_blockers().head(8).assign(st=20.0, sc=25.0)
    arms = [wide[["trial", f"r{a}", f"s{a}", f"n{a}"]].assign(treatment=a) for a in "tc"]
    long = pd.concat(arm.set_axis(["study", "r", "s", "n", "treatment"], axis=1) for arm in arms)
    columns, parts = {
        "odds_ratio": ({"events": "r", "n": "n"}, "rn"),
        "rate_ratio": ({"events": "r", "exposure": "n"}, "rn"),
        "standardised_difference": ({"mean": "r", "sd": "s", "n": "n"}, "rsn"),
    }[measure]
    network = fitted(long, **columns, measure=measure, reference="c")
    sides = ([part + arm for part in parts] for arm in "tc")
    pairwise = hi.fit(hi.meta_analysis(wide, *sides, measure=measure), random_seed=1)
    assert_alike(pairwise.draws["effect_mean"], network.draws["treatment_effect"][:, 0])
    assert_alike(pairwise.draws["effect_sd"], network.draws["effect_sd"])
    for table in (hi.heterogeneity, hi.residual_deviance):
        np.testing.assert_allclose(
            table(network).mean(), table(pairwise).mean(), rtol=0.1, atol=0.005
        )


def test_moderators_are_recovered_from_any_reference():
    slope = MIXED.treatment.map({"A": 0, "B": 0.2, "C": 0.2, "D": -0.1})
    data, new = MIXED.assign(mean=MIXED["mean"] + slope * (MIXED.x - 15)), pd.DataFrame({"x": [20]})
    a, b = (fitted(data, **MEANS, moderators="x", reference=name) for name in "AD")
    slopes = a.draws["beta"]
    np.testing.assert_array_less(np.abs(slopes.mean(axis=0) - [0.2, 0.2, -0.1]), 3 * slopes.std(0))
    assert_alike(every_pair(a, new), every_pair(b, new))
    assert every_pair(a, new)[:, 0].mean() == pytest.approx(0.4 + 5 * 0.2, abs=0.5)


def test_a_common_slope_applies_to_all_but_the_reference():
    data = MIXED.assign(mean=MIXED["mean"] + 0.3 * (MIXED.treatment != "A") * MIXED.x)
    fit = fitted(data, **MEANS, moderators="x", interactions="common", reference="A")
    assert fit.draws["beta"].mean() == pytest.approx(0.3, abs=3 * fit.draws["beta"].std())
    effects = hi.relative_effects(fit, pd.DataFrame({"x": [10, 20]})).sel(treatment="C")
    change = effects.diff("row").values.reshape(fit.size, -1)
    np.testing.assert_allclose(change, fit.draws["beta"] * [10, 0, 0, 0], atol=1e-9)


LOOP = ["AB", "BC", "AC", "CD", "AD"] * 4 + ["ABD", "DE"]


def test_node_splitting_and_unrelated_means_find_a_planted_inconsistency():
    data = simulated(np.random.default_rng(1), LOOP, planted=1.5)
    fit = fitted(data, **MEANS, reference="A")
    table = hi.node_split(fit, random_seed=1)
    assert ("E", "D") not in table.index
    row = table.loc["C", "A"]
    assert row["p"] == table["p"].min() < 0.002
    assert row["inconsistency_lower"] < 1.5 < row["inconsistency_upper"]
    assert row["indirect_lower"] < 0.8 < row["indirect_upper"]
    unrelated = fitted(data, **MEANS, reference="A", consistency=False)
    direct = unrelated.posterior["direct_effect"].sel(comparison="C vs A")
    assert float(direct.mean()) == pytest.approx(2.3, abs=3 * float(direct.std()))
    assert hi.compare({"consistent": fit, "unrelated": unrelated}).index[0] == "unrelated"


def test_a_split_of_one_loop_is_buchers_comparison():
    trials = pd.DataFrame({"study": [1, 2, 3], "treatment": [*"BCC"], "versus": [*"ABA"]})
    trials = trials.assign(y=[1, 1, 2.5], se=[0.1, 0.2, 0.2])
    table = hi.node_split(fitted(trials, **CONTRASTS, pooling="common"), random_seed=1)
    np.testing.assert_allclose(table["p"], 2 * stats.norm.sf(0.5 / 0.3), atol=0.02)


def test_node_splitting_is_calibrated_where_the_network_is_consistent():
    below = []
    for rng in np.random.default_rng(2).spawn(60):
        model = hi.network(simulated(rng, LOOP), **MEANS, split=("C", "A"))
        below.append((hi.fit(model, random_seed=rng).draws["inconsistency"] < 0).mean())
    assert stats.kstest(below, "uniform").pvalue > 0.01
    assert np.mean(np.abs(np.array(below) - 0.5) > 0.475) < 0.13


def test_the_league_table_risks_and_ranks_follow_from_the_draws(smoking):
    group, alone, self_help = smoking.draws["treatment_effect"].T
    ends = np.exp(np.quantile(group - self_help, [0.5, 0.025, 0.975]))
    cell = hi.league_table(smoking).loc["grp_counseling", "self_help"]
    assert cell == "{:.2f} ({:.2f} to {:.2f})".format(*ends)
    risk = hi.absolute_risk(smoking, 0.2, under="self_help").sel(treatment="ind_counseling")
    np.testing.assert_allclose(risk.values.ravel(), 1 / (1 + 4 * np.exp(self_help - alone)))
    high, low = (hi.rank_probabilities(smoking, better=way) for way in ("higher", "lower"))
    best = np.mean(group > np.maximum(0, np.maximum(alone, self_help)))
    assert high.loc["grp_counseling", 1] == low.loc["grp_counseling", 4] == best
    beaten = np.mean([group > other for other in (0, alone, self_help)])
    assert high.loc["grp_counseling", "sucra"] == pytest.approx(beaten)
    new = np.log(hi.relative_effects(smoking, new_trial=True, random_seed=1))
    spread = float(new.sel(treatment="grp_counseling", versus="self_help").var())
    expected = np.var(group - self_help) + np.mean(smoking.draws["effect_sd"] ** 2)
    assert spread == pytest.approx(expected, rel=0.1)


def test_a_study_is_the_unit_of_scores_and_checks(mixed):
    loo, folded = hi.elpd(mixed), hi.elpd(mixed, "kfold", folds=np.arange(16))
    assert loo.elpd_i.size == 16
    assert loo.elpd == pytest.approx(folded.elpd, abs=0.3)
    arms = MIXED.groupby("study").size()
    assert hi.p_values(mixed, random_seed=1).count(axis=1).tolist() == (arms - 1).tolist()
    assert hi.prior_sensitivity(mixed, random_seed=1).index.names == ["prior", "treatment"]


def test_what_the_trials_cannot_tell_is_said():
    with pytest.warns(hi.PriorWarning, match=r"cannot tell .*beta\[x:E\]"):
        fitted(simulated(np.random.default_rng(1), LOOP), **MEANS, moderators="x")
    none = SMOKING.assign(quit=SMOKING.quit.where(SMOKING.treatment != "self_help", 0))
    with pytest.warns(hi.PriorWarning, match='Under "self_help", no patient has the event'):
        fitted(none, **QUIT, pooling="common")


def test_a_disconnected_network_names_its_parts():
    data = simulated(np.random.default_rng(1), ["AB", "BC", "DE"])
    with pytest.raises(hi.DataError, match=r'2 parts.*\["A", "B", "C"\]; \["D", "E"\]'):
        hi.network(data, **MEANS)


def changed(table, row, **values):
    table = table.copy()
    table.loc[row, list(values)] = list(values.values())
    return table


PAIRS = as_contrasts(PARKINSONS)
STAR = as_contrasts(PARKINSONS, lambda rows: [(rows[0], row) for row in rows[1:]])
THREE = STAR.index[STAR.base.notna()]


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (SMOKING[1:], QUIT, '"study" = 1, there is only one treatment'),
        (changed(SMOKING, 1, treatment="no_contact"), QUIT, "repeats a treatment.* row 1"),
        (changed(SMOKING, 1, treatment="Self_help "), QUIT, "differ only in case.* row 1"),
        (changed(SMOKING, 1, study=np.nan), QUIT, '"study" is missing in row 1'),
        (changed(SMOKING, 1, quit=9999), QUIT, "more events than.* row 1"),
        (SMOKING, QUIT | {"reference": "No contact"}, 'Did you mean "no_contact"'),
        (SMOKING, QUIT | {"moderators": "n"}, '"n" changes from row to row'),
        (SMOKING, QUIT | {"measure": "risk_ratio"}, "pass it as estimate="),
        (SMOKING, {"events": "quit"}, "events= and n="),
        (SMOKING.assign(study=1, treatment=range(50)), QUIT, "50 arms, and the limit is 20"),
        (PARKINSONS, MEANS | {"split": ("Cabergoline", "Bromocriptine")}, "cannot be split"),
        (STAR, CONTRASTS, '"Guttman 1997", there are three or more arms.*versus_se='),
        (changed(STAR, THREE, base=np.nan), CONTRASTS | {"versus_se": "base"}, '"base" is missing'),
        (changed(STAR, THREE, base=5.0), CONTRASTS | {"versus_se": "base"}, "no one trial could"),
        (changed(PAIRS, THREE[0], y=2.3), CONTRASTS, '"Guttman 1997", the estimates do not add up'),
        (pd.concat([PAIRS, PAIRS[:1]]), CONTRASTS, "repeats a comparison"),
        (changed(PAIRS, 0, versus="cabergoline"), CONTRASTS, "differ only in case"),
    ],
)
def test_slips_are_refused_with_their_remedy(data, options, message):
    with pytest.raises(ValueError, match=message):
        hi.network(data, **options)


def test_labels_stay_text_when_a_network_is_shown():
    data = MIXED.replace({"treatment": {"B": "<b>&"}})
    fit = fitted(data, **MEANS, pooling="common", reference="A")
    assert "<b>&" not in fit._repr_html_().replace("<b>&lt;", "")
    assert "residual deviance" in repr(fit)
    with pytest.raises(TypeError, match="relative_effects"):
        hi.predict(fit)


def test_one_bare_pair_is_not_a_list_of_comparisons(smoking):
    with pytest.raises(ValueError, match="a list of pairs"):
        hi.node_split(smoking, ("self_help", "no_contact"))
