"""Every kind of input to a pairwise meta-analysis, against metafor and against quadrature."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import hierarchical as hi
from ltsurv.workflow.modelling import Origin

pytestmark = pytest.mark.filterwarnings("error::hierarchical.ConvergenceWarning")
FOLDER = Path(__file__).parents[1] / "references"
METAFOR = json.loads((FOLDER / "reviews.json").read_text())
STROKE, SCHOOLS, WARFARIN, VASOSPASM = (
    pd.read_csv(FOLDER / f"{name}.csv")
    for name in ("stroke_units", "school_calendars", "warfarin", "vasospasm")
)
MEANS = STROKE, ("m1i", "sd1i", "n1i"), ("m2i", "sd2i", "n2i")
BCG = hi.datasets.bcg(), ("cases_vaccinated", "vaccinated"), ("cases_control", "controls")
RATES = WARFARIN, ("x1i", "t1i"), ("x2i", "t2i")
YI = {"estimate": "yi", "variance": "vi"}
FLAT = hi.Prior("Normal", sigma=1000)
HAZARDS = pd.DataFrame(
    {"hr": [0.75, 0.62, 1.1], "low": [0.6, 0.41, 0.7], "high": [0.94, 0.94, 1.73], "se": 0.1}
)
LIMITS = {"estimate": "hr", "interval": ("low", "high")}


def fitted(*arguments, **options):
    return hi.fit(hi.meta_analysis(*arguments, **options), random_seed=1)


def escalc(measure):
    return pd.DataFrame({name: METAFOR[measure][name] for name in ("yi", "vi")})


def pinned(value):
    return hi.Prior("LogNormal", mu=np.log(value), sigma=1e-4)


def assert_moments(draws, mean, sd, within=0.1):
    np.testing.assert_array_less(np.abs(draws.mean(axis=0) - mean), within * np.asarray(sd))
    np.testing.assert_allclose(draws.std(axis=0), sd, rtol=within)


def moments(values, weights):
    mean = np.average(values, weights=weights)
    return mean, np.sqrt(np.average((values - mean) ** 2, weights=weights))


@pytest.mark.parametrize(
    ("arms", "measure"),
    [
        *((MEANS, name) for name in ("mean_difference", "standardised_difference")),
        *((BCG, name) for name in ("odds_ratio", "risk_ratio", "risk_difference")),
        (RATES, "rate_ratio"),
    ],
)
def test_each_trials_own_estimate_is_metafors(arms, measure):
    own = Origin.of(hi.meta_analysis(*arms, measure=measure)).recipe.trials.own()
    np.testing.assert_allclose(np.transpose(own), escalc(measure), rtol=1e-5, atol=1e-8)


@pytest.mark.filterwarnings("ignore::hierarchical.PriorWarning")
@pytest.mark.parametrize("measure", ["mean_difference", "standardised_difference"])
def test_normands_trials_give_metafors_effect_at_its_tau(measure):
    expected = METAFOR[measure]
    priors = {"effect_mean": FLAT, "effect_sd": pinned(expected["sd"])}
    draws = fitted(*MEANS, measure=measure, priors=priors).draws["effect_mean"]
    assert_moments(draws, expected["estimate"], expected["se"])


def test_normands_trials_have_the_common_effect_and_the_tau_of_the_source():
    assert_moments(fitted(*MEANS, pooling="common").draws["effect"], -3.46, 0.76)
    draws = fitted(*MEANS).draws
    assert np.median(draws["effect_sd"]) == pytest.approx(26.2, rel=0.1)
    assert draws["effect_mean"].mean() == pytest.approx(-15.1, abs=1)


@pytest.mark.filterwarnings("ignore::hierarchical.PriorWarning")
def test_three_levels_give_metafors_effect_at_its_sds():
    expected = METAFOR["schools"]
    priors = dict(zip(("cluster_sd", "effect_sd"), map(pinned, expected["sd"]), strict=True))
    fit = fitted(SCHOOLS, **YI, cluster="district", priors=priors | {"effect_mean": FLAT})
    assert_moments(fit.draws["effect_mean"], expected["estimate"], expected["se"])


def test_three_levels_have_the_posterior_of_dense_algebra_in_any_row_order():
    shuffled, half = SCHOOLS.sample(frac=1, random_state=1), hi.Prior("HalfNormal")
    priors = {"effect_mean": hi.Prior("Normal"), "effect_sd": half, "cluster_sd": half}
    fit = fitted(shuffled, **YI, cluster="district", study="school", priors=priors)
    y, together = SCHOOLS.yi.to_numpy(), np.equal.outer(*[SCHOOLS.district.to_numpy()] * 2)
    grid = np.stack(np.meshgrid(np.linspace(0.05, 0.4, 24), np.linspace(0.01, 0.9, 30)), -1)
    (tau, omega), rows = grid.reshape(-1, 2).T, []
    for within, between in zip(tau, omega, strict=True):
        prior = 1 + between**2 * together + within**2 * np.eye(len(y))
        total = prior + np.diag(SCHOOLS.vi)
        gain = np.linalg.solve(total, prior[0])
        height = stats.multivariate_normal.logpdf(y, cov=total) - (within**2 + between**2) / 2
        rows.append((np.exp(height), gain @ y, prior[0, 0] - gain @ prior[0]))
    weights, first, variance = np.transpose(rows)
    assert_moments(fit.draws["effect_sd"], *moments(tau, weights))
    assert_moments(fit.draws["cluster_sd"], *moments(omega, weights))
    mean, sd = moments(first, weights)
    effect = fit.posterior["effect"].sel(study="11:1").values.ravel()
    assert_moments(effect, mean, np.sqrt(sd**2 + np.average(variance, weights=weights)))


def test_clusters_of_large_trials_agree_with_their_estimates():
    rng, cluster = np.random.default_rng(2), np.arange(18) % 6
    effect = rng.normal(-0.3, 0.3, 6)[cluster] + rng.normal(0, 0.2, 18)
    rt, rc = (rng.binomial(3000, special.expit(-1 + s * effect)) for s in (0.5, -0.5))
    data = pd.DataFrame({"rt": rt, "rc": rc, "nt": 3000, "nc": 3000, "paper": cluster})
    data["yi"] = special.logit(rt / 3000) - special.logit(rc / 3000)
    data["vi"] = sum(1 / cell for cell in (rt, rc, 3000 - rt, 3000 - rc))
    exact = fitted(data, cluster="paper").draws
    normal = fitted(data, **YI, measure="log_odds_ratio", cluster="paper").draws
    for name in ("effect_mean", "effect_sd", "cluster_sd", "effect"):
        assert_moments(exact[name], normal[name].mean(axis=0), normal[name].std(axis=0), 0.15)


@pytest.mark.parametrize("measure", ["risk_ratio", "risk_difference", "rate_ratio"])
def test_a_common_effect_peaks_where_the_exact_likelihood_does(measure):
    data = pd.DataFrame({"rt": [420, 60, 150], "nt": [600, 900, 500], "rc": [720, 85, 410]})
    data["nc"] = [900, 700, 1000]

    def profile(effect):
        def trial(control, row):
            treated = control + effect if measure == "risk_difference" else control * np.exp(effect)
            risks, events, sizes = np.array([treated, control]), row[::2], row[1::2]
            if measure == "rate_ratio":
                return -stats.poisson.logpmf(events, risks * sizes).sum()
            return -stats.binom.logpmf(events, sizes, risks.clip(1e-9, 1 - 1e-9)).sum()

        search = {"bounds": (0.01, 0.99), "options": {"xatol": 1e-9}}
        return sum(optimize.minimize_scalar(trial, args=(r,), **search).fun for r in data.values)

    best, step = optimize.minimize_scalar(profile, bounds=(-0.5, 0.1)).x, 0.003
    error = step / np.sqrt(profile(best + step) + profile(best - step) - 2 * profile(best))
    assert_moments(fitted(data, measure=measure, pooling="common").draws["effect"], best, error)


@pytest.mark.parametrize("measure", ["risk_ratio", "risk_difference"])
@pytest.mark.parametrize("swapped", [0, 1], ids=["4 to 1", "1 to 4 where the risk is low"])
def test_many_sparse_trials_with_unequal_arms_agree_with_mantel_and_haenszel(measure, swapped):
    rng = np.random.default_rng(5)
    risk = special.expit(rng.normal(-4.6, 0.7, 100))
    nt = np.where(swapped * (risk < 0.01), 50, 200)
    rt, rc = rng.binomial([nt, 250 - nt], risk)
    data = pd.DataFrame({"rt": rt, "nt": nt, "rc": rc, "nc": 250 - nt})
    above, below = rt @ (250 - nt), rc @ nt
    expected = np.log(above / below) if measure == "risk_ratio" else (above - below) / 100**3
    draws = fitted(data, measure=measure, pooling="common").draws["effect"]
    assert draws.mean() == pytest.approx(expected, abs=0.6 * draws.std())


@pytest.mark.parametrize("measure", ["risk_ratio", "risk_difference"])
def test_no_risk_leaves_the_unit_interval_and_the_arms_differ_by_the_effect(measure):
    prior = hi.sample_prior(hi.meta_analysis(*BCG, measure=measure), draws=200, random_seed=1)
    treated, control = (
        hi.predict(prior, outcome=arm).values[0] / BCG[0][size].values
        for arm, size in (("treated", "vaccinated"), ("control", "controls"))
    )
    assert min(treated.min(), control.min()) >= 0
    assert max(treated.max(), control.max()) <= 1
    found = np.log(treated / control) if measure == "risk_ratio" else treated - control
    possible = np.abs(prior.draws["effect"]) < (20 if measure == "risk_ratio" else 0.99)
    np.testing.assert_allclose(found[possible], prior.draws["effect"][possible], atol=1e-6)


@pytest.mark.parametrize(
    ("arms", "measure"), [(BCG, "risk_ratio"), (BCG, "risk_difference"), (RATES, "rate_ratio")]
)
def test_swapping_the_arms_flips_any_measure(arms, measure):
    data, treated, control = arms
    one = fitted(data, treated, control, measure=measure).draws["effect_mean"]
    other = fitted(data, control, treated, measure=measure).draws["effect_mean"]
    assert_moments(-other, one.mean(), one.std(), 0.15)


def test_proportions_have_the_posterior_of_quadrature():
    priors = {"effect_mean": hi.Prior("Normal", sigma=3), "effect_sd": hi.Prior("HalfNormal")}
    fit = fitted(VASOSPASM, events="xi", n="ni", priors=priors)
    mean, sd = (v.ravel() for v in np.meshgrid(np.linspace(0, 3, 50), np.linspace(0.02, 2.6, 50)))
    nodes, masses = special.roots_hermitenorm(60)
    risks = special.expit(mean[:, None] + sd[:, None] * nodes)
    each = [stats.binom.pmf(x, n, risks) @ masses for x, n in VASOSPASM[["xi", "ni"]].values]
    weights = np.prod(each, axis=0) * stats.norm.pdf(mean, 0, 3) * stats.norm.pdf(sd)
    assert_moments(fit.draws["effect_sd"], *moments(sd, weights))
    assert_moments(hi.pooled_effect(fit).values.ravel(), *moments(special.expit(mean), weights))


def test_hazard_ratios_with_limits_are_pooled_as_logarithms():
    fit = fitted(HAZARDS, **LIMITS, measure="hazard_ratio", pooling="common", confidence=0.9)
    weights = (2 * 1.644854 / np.log(HAZARDS.high / HAZARDS.low)) ** 2
    mean = np.average(np.log(HAZARDS.hr), weights=weights)
    assert_moments(np.log(hi.pooled_effect(fit)).values.ravel(), mean, weights.sum() ** -0.5)
    reduction = float(hi.risk_reduction(fit, 0.4).median())
    assert reduction == pytest.approx(0.6 ** np.exp(mean) - 0.6, abs=0.003)


@pytest.mark.parametrize("unit", [1e-6, 1e5])
def test_the_answer_follows_the_outcomes_units_from_arms_or_estimates(unit):
    plain, table = fitted(*MEANS).draws, escalc("mean_difference")
    scaled = fitted(table.assign(yi=table.yi * unit, vi=table.vi * unit**2), **YI).draws
    for name in ("effect_mean", "effect_sd", "effect"):
        assert_moments(scaled[name] / unit, plain[name].mean(axis=0), plain[name].std(axis=0), 0.15)


def test_a_moderator_and_subgroups_are_metafors():
    table = escalc("risk_ratio").join(BCG[0])
    options = YI | {"measure": "log_risk_ratio", "pooling": "common"}
    draws, expected = fitted(table, **options, moderators="latitude").draws, METAFOR["latitude"]
    found = np.column_stack([draws["effect"], draws["beta"]])
    assert_moments(found, expected["estimate"], expected["se"])

    groups = hi.subgroups(fitted(table, **options, moderators="allocation"))
    mean, error = (np.array(METAFOR["allocation"][name]) for name in ("estimate", "se"))
    assert groups["trials"].to_dict() == {"alternate": 2, "random": 7, "systematic": 4}
    np.testing.assert_allclose(np.log(groups["median"]), mean, atol=0.01)
    np.testing.assert_allclose(np.log(groups["upper"]), mean + 1.96 * error, atol=0.02)
    np.testing.assert_allclose(np.log(groups["contrast"][1:]), mean[1:] - mean[0], atol=0.015)
    z = (mean[2] - mean[0]) / np.hypot(error[2], error[0])
    assert groups["p"].iloc[2] == pytest.approx(2 * stats.norm.sf(z), abs=0.008)


def test_the_test_of_small_studies_is_eggers_regression():
    found = hi.small_study_effects(fitted(*MEANS, pooling="common"), random_seed=1)
    mean, error = (np.array(METAFOR["egger"][name]) for name in ("estimate", "se"))
    np.testing.assert_array_less(np.abs(found["mean"][["limit", "slope"]] - mean), 0.1 * error)
    np.testing.assert_allclose(found["sd"][["limit", "slope"]], error, rtol=0.1)
    assert found.loc["slope", "p"] == 0


def test_a_narrower_prior_on_tau_gives_the_narrower_interval_of_quadrature():
    table = escalc("risk_ratio").head(4)
    fit = fitted(table, **YI, priors={"effect_mean": FLAT})
    found = hi.prior_sensitivity(fit, {"narrow": hi.Prior("HalfNormal", sigma=0.1)}, random_seed=1)
    tau = np.linspace(0, 0.6, 600)
    w = 1 / (table.vi.values + tau[:, None] ** 2)
    mean, y = w @ table.yi.values / w.sum(axis=1), table.yi.values
    misfit = (w * (y - mean[:, None]) ** 2).sum(axis=1) + (tau / 0.1) ** 2
    weights = np.sqrt(w.prod(axis=1) / w.sum(axis=1)) * np.exp(-misfit / 2)
    narrow = found.loc["narrow"]
    for end, extra in (("upper", 0), ("new_upper", tau**2)):
        below = stats.norm.cdf(narrow[end], mean, np.sqrt(1 / w.sum(axis=1) + extra))
        assert np.average(below, weights=weights) == pytest.approx(0.975, abs=0.008)
    assert narrow["effect_sd"] < found.loc["as fitted", "effect_sd"] / 2


@pytest.mark.filterwarnings("ignore::hierarchical.PriorWarning")
def test_loo_leaves_out_a_whole_study_with_its_effect():
    table = escalc("risk_ratio")
    fit = fitted(table, **YI, priors={"effect_mean": FLAT, "effect_sd": pinned(0.5)})
    w = 1 / (table.vi + 0.25)
    rest = w.sum() - w
    others = (w @ table.yi - w * table.yi) / rest
    expected = stats.norm.logpdf(table.yi, others, np.sqrt(1 / w + 1 / rest)).sum()
    assert hi.elpd(fit).elpd == pytest.approx(expected, abs=0.1)
    assert hi.elpd(fit, "kfold", folds=np.arange(13)).elpd == pytest.approx(expected, abs=0.1)


def test_the_printed_fit_gives_the_answer_on_the_readers_scale():
    fit = fitted(escalc("risk_ratio"), **YI, measure="log_risk_ratio")
    lines = dict(line.split(":", 1) for line in repr(fit).splitlines() if ":" in line)
    assert f"risk ratio {np.exp(np.median(fit.draws['effect_mean'])):.3g} (" in lines["Pooled"]
    assert f"tau {np.median(fit.draws['effect_sd']):.3g} (" in lines["Spread"]
    assert "I-squared 92%" in lines["Spread"]  # as metafor prints it
    upper = float(lines["New trial"].split(" to ")[1].partition(")")[0])
    below = stats.norm.cdf(np.log(upper), fit.draws["effect_mean"], fit.draws["effect_sd"])
    assert below.mean() == pytest.approx(0.975, abs=0.002)


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({}, LIMITS, '"hr" seems to hold ratios.*measure="hazard_ratio"'),
        ({}, LIMITS | {"measure": "log_hazard_ratio"}, "seems to hold ratios"),
        ({}, {"estimate": "hr", "se": "se", "measure": "HR"}, 'measure="log_hazard_ratio"'),
        ({"low": [0.6, 0, 0.7]}, LIMITS | {"measure": "HR"}, '"low" is not positive in row 1'),
        ({"hr": [7.5, 0.62, 1.1]}, LIMITS, '"hr" lies outside its interval in row 0'),
        ({"high": [0.94, 0.4, 1.73]}, LIMITS, '"low" is not below "high" in row 1'),
        ({"se": [0.1, 0, 0.1]}, {"estimate": "hr", "se": "se"}, '"se" is not positive in row 1'),
        ({"se": ["0.1", "NR", "0.1"]}, {"estimate": "hr", "se": "se"}, "holds text.* row 1"),
        ({}, {"estimate": "hr", "se": "se", "measure": "RD"}, "percentages"),
        ({}, {"estimate": "hr"}, "exactly one of"),
        ({}, LIMITS | {"se": "se"}, "exactly one of"),
        ({}, LIMITS | {"confidence": 95}, "between 0 and 1"),
        ({}, LIMITS | {"treated": ("hr", "se")}, "no use for treated="),
        ({}, {"events": "hr"}, "both events= and n="),
        ({}, {"measure": "mean_difference"}, "three column names"),
        ({}, {"measure": "risk ratio"}, 'Did you mean "risk_ratio"'),
        ({}, {"estimate": "hr", "se": "se", "cluster": "hr"}, "a cluster for each row"),
        ({}, {"estimate": "hr", "se": "se", "study": "se"}, "as cluster="),
    ],
)
def test_slips_are_refused_with_their_remedy(changes, options, message):
    with pytest.raises(ValueError, match=message):
        hi.meta_analysis(HAZARDS.assign(**changes), **options)


def test_a_mistyped_limit_is_named():
    with pytest.warns(hi.DataWarning, match="middle of its interval in rows 2"):
        hi.meta_analysis(HAZARDS.assign(high=[0.94, 0.94, 17.3]), **LIMITS, measure="HR")


def test_a_difference_is_not_reported_as_a_ratio_or_a_risk():
    fit = fitted(*MEANS, pooling="common")
    with pytest.raises(ValueError, match="pools mean differences"):
        hi.odds_ratio(fit)
    with pytest.raises(ValueError, match="give no risk"):
        hi.number_needed_to_treat(fit, 0.1)


@pytest.mark.filterwarnings("ignore::hierarchical.PriorWarning")
@pytest.mark.parametrize("unit", [1, 1e12])
def test_i_squared_beyond_a_moderator_is_metafors(unit):
    expected = METAFOR["residual"]
    trials = escalc("risk_ratio").assign(latitude=unit * BCG[0]["latitude"])
    priors = {"effect_sd": pinned(expected["tau2"] ** 0.5)}
    table = hi.heterogeneity(fitted(trials, **YI, moderators="latitude", priors=priors))
    assert 100 * table.loc["i_squared", "median"] == pytest.approx(expected["I2"], abs=0.05)


@pytest.mark.filterwarnings("ignore::hierarchical.PriorWarning")
def test_a_sceptical_prior_on_the_effect_makes_no_small_study_effect():
    trials = pd.DataFrame({"yi": 0.5, "vi": np.linspace(0.1, 0.3, 20) ** 2})
    priors = {"effect": hi.Prior("Normal", sigma=0.1)}
    fit = fitted(trials, **YI, pooling="common", priors=priors)
    slope = hi.small_study_effects(fit, random_seed=1).loc["slope"]
    assert abs(slope["mean"]) < 0.1 * slope["sd"]


@pytest.mark.parametrize("sigma", [0.01, hi.Prior("HalfNormal", sigma=0.01)])
def test_a_prior_on_a_moderator_hides_no_small_study_effect(sigma):
    se = np.linspace(0.02, 0.4, 20)
    trials = pd.DataFrame({"yi": 3 * se, "vi": se**2, "age": [40, 60] * 10})
    priors = {"beta": hi.Prior("Normal", sigma=sigma)}
    fit = fitted(trials, **YI, pooling="common", moderators="age", priors=priors)
    test = hi.small_study_effects(fit, random_seed=1)
    assert test["median"].tolist() == pytest.approx([3, 0], abs=0.05)


@pytest.mark.filterwarnings("error::hierarchical.DataWarning")
@pytest.mark.parametrize(
    ("measure", "effect", "risk", "reduction"),
    [("risk_difference", -0.1, 0.05, 0.05), ("log_risk_ratio", np.log(2), 0.8, -0.2)],
)
def test_a_risk_that_is_held_at_its_bound_is_said(measure, effect, risk, reduction):
    trials = pd.DataFrame({"yi": [effect] * 2, "vi": 1e-4})
    fit = fitted(trials, **YI, measure=measure, pooling="common")
    hi.risk_reduction(fit, 0.3)
    with pytest.warns(hi.DataWarning, match="below 0 or above 1 in 100% of the draws"):
        np.testing.assert_allclose(hi.risk_reduction(fit, risk), reduction)


def test_numbers_within_c_are_subgroups():
    trials = pd.DataFrame({"yi": [1, 1, 5, 5, 2, 2], "vi": 1e-4, "grade": [1, 1, 2, 2, 3, 3]})
    trials = trials.assign(age=[40, 60] * 3)
    fit = fitted(trials, **YI, moderators="C(grade) + age", pooling="common")
    assert hi.subgroups(fit)["median"].to_dict() == pytest.approx({1: 1, 2: 5, 3: 2}, abs=0.01)
    names = [label.get_text() for label in hi.plot_forest(fit).get_yticklabels()]
    assert names[:5] == ["grade: 1", "0", "1", "Subgroup, adjusted", "grade: 2"]
    assert hi.plot_bubble(fit).get_xlabel() == "age"
    with pytest.raises(ValueError, match='"grade" is a factor'):
        hi.plot_bubble(fit, "grade")


def test_a_level_of_confidence_without_limits_is_refused():
    with pytest.raises(ValueError, match="pass prob="):
        hi.meta_analysis(*BCG, confidence=0.9)


def test_a_proportion_takes_metafors_name():
    model = hi.meta_analysis(VASOSPASM, events="xi", n="ni", measure="PLO")
    assert Origin.of(model).recipe.measure.name == "proportion"
