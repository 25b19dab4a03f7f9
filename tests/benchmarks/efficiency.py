"""Effective draws per second, beside Stan.

Our time is the factory and `fit` at their defaults, after one earlier fit in the process. Stan's is
its warm-up and sampling, once compiled. Where four of its chains would take minutes, it runs two,
and each row says what it ran. On two cores that halves its time and its ESS alike.
"""

from functools import partial
from statistics import median

import arviz as az
import cmdstan
import inputs
import xarray as xr
from harness import Row, case, figure, size, timed

import hierarchical as hi
import ltsurv as lt


def smallest_ess(draws):
    """The least bulk ESS among arrays whose first axes are the chain and the draw."""
    flat = {
        name: (("chain", "draw", f"{name}_element"), values.reshape(*values.shape[:2], -1))
        for name, values in draws.items()
    }
    return min(float(ess.min()) for ess in az.ess(xr.Dataset(flat), method="bulk").values())


def our_rate(factory, seeds, warm_up=None, **options):
    """The median ESS/s over seeds, and the sampler used."""

    def fit(factory, seed):
        return lt.fit(factory(), random_seed=seed, progressbar=False, **options)

    fit(warm_up or factory, 0)
    rates = []
    for seed in range(1, size(seeds, 1) + 1):
        seconds, result = timed(fit, factory, seed)
        reported = {k: v.values for k, v in result.posterior.items() if not k.endswith("_raw")}
        rates.append(smallest_ess(reported) / seconds)
    return median(rates), f"{result.method}, {figure(seconds)} s" + ", warned" * bool(result.notes)


def stan_rate(baseline, seeds=1, chains=4, iterations=1000):
    iterations, rates = size(iterations, 20), []
    for seed in range(1, size(seeds, 1) + 1):
        seconds, draws = baseline.sample(seed, chains, iterations)
        rates.append(smallest_ess(draws) / seconds)
    return median(rates), f"{chains} x ({iterations:,} + {iterations:,}), {figure(seconds)} s"


def versus(what, ours, stan, least):
    shown = [f"{figure(rate)} ESS/s ({how})" for rate, how in (ours, stan)]
    return Row(what, shown[0], f"Stan: {shown[1]}", ours[0] / stan[0], least=least)


def paper_baseline(family):
    table = lt.datasets.veteran()
    table["celltype"] = table["celltype"].map(
        {"squamous": 1, "smallcell": 2, "adeno": 3, "large": 4}
    )
    covariates = table[["karno", "celltype", "diagtime", "age", "prior", "trt"]]
    return cmdstan.survival(table["time"], table["status"], covariates, family == "ltw")


def regression(table, formula, family="ltw", **options):
    options = {"time": "time", "event": "event", "family": family} | options
    return partial(lt.regression, table, formula, **options)


@case("veteran", 10)
def veteran():
    for family in ("lte", "ltw"):
        ours = our_rate(partial(lt.paper.model, family), 5)
        yield versus(family.upper(), ours, stan_rate(paper_baseline(family), 5), 2)


@case("rows", 50)
def rows():
    table, formula = inputs.survival(size(10_000, 200))
    stan = stan_rate(cmdstan.survival(table["time"], table["event"], inputs.design(table, formula)))
    what, factory = "LTW, 10,000 rows, 10 covariates", regression(table, formula)
    yield versus(what, our_rate(factory, 3), stan, 20)
    yield versus(f"{what}, NUTS", our_rate(factory, 1, method="nuts"), stan, 2)


AWKWARD = {
    "levels": (
        "5 covariates, 40 uneven levels",
        {"covariates": 5, "levels": 40, "unbalanced": True},
    ),
    "wide": ("50 covariates", {"covariates": 50}),
    "censored": ("10 covariates, 95% censored", {"censored": 0.95}),
    "skewed": ("10 skewed covariates", {"skewed": True}),
}


def awkward(what, options):
    table, formula = inputs.survival(size(10_000, 1000), **options)
    baseline = cmdstan.survival(table["time"], table["event"], inputs.design(table, formula))
    ours = our_rate(regression(table, formula), 1)
    yield versus(f"LTW, 10,000 rows, {what}", ours, stan_rate(baseline, chains=2), 20)


for name, (what, options) in AWKWARD.items():
    case(name, 40 if name in ("levels", "wide") else 20)(partial(awkward, what, options))


@case("book", 50)
def book():
    for what, factory, baseline, least in [
        (
            "Beta-blockers, partial pooling",
            partial(hi.book.beta_blockers, "partial"),
            cmdstan.meta_analysis(hi.datasets.beta_blockers()),
            2,
        ),
        (
            "Sleep, partial pooling",
            partial(hi.book.sleep, "partial"),
            cmdstan.random_slopes(hi.datasets.sleep()),
            2,
        ),
        (
            "Cancer, negative binomial",
            partial(hi.book.cancer, "negative_binomial"),
            cmdstan.negative_binomial(hi.datasets.cancer()),
            10,
        ),
    ]:
        yield versus(what, our_rate(factory, 3), stan_rate(baseline, 3), least)


@case("trials", 40)
def trials():
    table = inputs.trials(size(500, 30))
    factory = partial(hi.book.beta_blockers, "partial", table)
    ours = our_rate(factory, 1, partial(factory.func, "partial", table[:100]))
    yield versus("500 trials", ours, stan_rate(cmdstan.meta_analysis(table)), 2)


def subjects(what, unbalanced):
    table = inputs.subjects(size(2000, 30), 5, unbalanced)
    ours = our_rate(partial(hi.book.sleep, "partial", table), 3)
    yield versus(what, ours, stan_rate(cmdstan.random_slopes(table), chains=2), 2)


case("subjects", 50)(partial(subjects, "2,000 subjects x 5 rows", False))
case("subjects-uneven", 60)(partial(subjects, "2,000 uneven subjects, 10,000 rows", True))


def counties(what, distinct):
    table = inputs.counties(size(100_000, 300), distinct)
    factory = partial(hi.book.cancer, "negative_binomial")
    ours = our_rate(partial(factory, table), 1, factory)
    stan = stan_rate(cmdstan.negative_binomial(table), chains=2, iterations=300)
    yield versus(what, ours, stan, 10)


case("counties", 50)(partial(counties, "100,000 counties of about 50 people", False))
case("counties-distinct", 60)(partial(counties, "100,000 counties, no two alike", True))


@case("ode", 90)
def ode():
    stan = stan_rate(cmdstan.growth(hi.datasets.bacteria()), chains=2)
    for solver, what, least in [("cvodes", "CVODES", 3), ("exact", "closed form", 20)]:
        ours = our_rate(partial(hi.book.bacteria, "partial", solver=solver), 1)
        yield versus(f"Bacteria, {what}", ours, stan, least)


@case("plate", 25)
def plate():
    def gradient_seconds(wells):
        model = hi.growth(
            inputs.plate(wells), y="count", time="time", group="replicate", solver="cvodes"
        )
        gradient, point = model.compile_dlogp(), model.initial_point()
        return median(timed(gradient, point)[0] for _ in range(size(500, 3)))

    few, many = gradient_seconds(5), gradient_seconds(96)
    shown = f"96 wells: {figure(1e6 * many / 96)} µs", f"5 wells: {figure(1e6 * few / 5)} µs"
    yield Row("CVODES gradient, cost per well", *shown, (many / 96) / (few / 5), most=1.25)


def frailty(what, unbalanced):
    options = {"covariates": 5, "groups": size(200, 10), "unbalanced": unbalanced}
    table, formula = inputs.survival(size(10_000, 200), **options)
    ours = our_rate(
        regression(table, formula, "weibull", frailty="centre"),
        1,
        regression(table[:1000], formula, "weibull", frailty="centre"),
    )
    covariates = inputs.design(table, formula)
    baseline = cmdstan.frailty(table["time"], table["event"], covariates, table["centre"])
    yield versus(what, ours, stan_rate(baseline, chains=2), 2)


case("frailty", 60)(partial(frailty, "Weibull frailty, 10,000 rows in 200 groups", False))
case("frailty-uneven", 70)(partial(frailty, "The same in uneven groups", True))
