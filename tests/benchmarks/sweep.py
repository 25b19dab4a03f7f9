"""Every public call, on inputs of several shapes.

A call is timed twice unless it is slow: first in this process, and again. LOO, WAIC, a prediction
on 1,000 rows and a plot should each take no longer than the fit did, or under a second.
"""

import io
import tempfile
from functools import partial
from pathlib import Path

import inputs
import matplotlib.pyplot as plt
import numpy as np
from efficiency import AWKWARD, regression
from harness import Row, case, figure, size, timed
from numba.core import event

import hierarchical as hi
import ltsurv as lt

SLOW = 3

plt.switch_backend("Agg")


def twice(call, slow=SLOW):
    """The last time taken, both times as text, and the result."""
    first, result = timed(call)
    if first > slow:
        return first, f"{figure(first)} s", result
    again, result = timed(call)
    return again, f"{figure(first)} s, then {figure(again)} s", result


def drawn(plot, *arguments, **options):
    """A call that makes a plot and renders it."""

    def call():
        np.ravel(plot(*arguments, **options))[0].figure.savefig(io.BytesIO())
        plt.close("all")

    return call


def held_to(fit_seconds, name, call):
    allowed, (took, shown, _) = max(fit_seconds, 1), twice(call)
    return Row(name, shown, f"the fit or 1 s: {figure(allowed)} s", took / allowed, most=1)


def sweep(factory, load, calls, refits):
    """Time a factory, its fit, and then ``calls(fit)``: those held to the target, and the rest."""
    _, shown, model = twice(factory)
    yield Row("factory", shown)
    seconds, shown, fit = twice(partial(lt.fit, model, random_seed=1, progressbar=False), np.inf)
    yield Row(f"fit ({fit.method})", shown)

    held, rest = calls(fit)
    held = {name: partial(lt.elpd, fit, name) for name in ("loo", "waic")} | held
    for name, call in held.items():
        yield held_to(seconds, name, call)

    criteria = ["dic"] if fit.recipe.factors else ["dic", "aic", "bic"]
    rest |= {name: partial(lt.elpd, fit, name) for name in criteria + ["kfold"] * refits}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "fit.nc"
        rest |= {
            "summary": fit.summary,
            "compare": partial(lt.compare, {"a": fit, "b": fit}),
            "log_evidence": partial(lt.log_evidence, fit),
            "sample_prior": partial(lt.sample_prior, model),
            "save": partial(fit.save, path),
            "load": partial(load, path),
        }
        for name, call in rest.items():
            yield Row(name, twice(call)[1])


def survival(rows, family="ltw", model=(), inspected=False, **options):
    table, formula = inputs.survival(size(rows, 300), **options)
    table["x0"] = table["x0"] > table["x0"].median()
    new = table.sample(size(1000, 10), replace=True, random_state=0)
    horizon = table["time"].median()
    times = np.linspace(0.2, 2, 10) * horizon
    frailty = "centre" if "groups" in options else None

    def calls(fit):
        curves = (lt.survival, lt.hazard, lt.cumulative_hazard)
        held = {f"{f.__name__}, 10 times": partial(f, fit, new, times=times) for f in curves}
        held |= {f.__name__: partial(f, fit, new) for f in (lt.quantile, lt.mean, lt.simulate)}
        held["rmst"] = partial(lt.rmst, fit, new, horizon=horizon)
        held |= {f.__name__: drawn(f, fit, by="x0") for f in (lt.plot_survival, lt.plot_hazard)}
        plots = (lt.plot_coefficients, lt.plot_weibull, lt.plot_predictive, lt.plot_residuals)
        held |= {f.__name__: drawn(f, fit) for f in plots}
        rest = {}
        if not inspected:
            held["plot_calibration"] = drawn(lt.plot_calibration, fit, horizon)
            rest = {f.__name__: partial(f, fit, horizon) for f in (lt.brier_score, lt.calibration)}
        checks = (lt.ratios, lt.kaplan_meier, lt.residuals, lt.concordance, lt.predictive_check)
        rest |= {f.__name__: partial(f, fit) for f in checks}
        rest["contrast of rmst"] = partial(lt.contrast, fit, "x0", "rmst", new, horizon=horizon)
        if frailty:
            rest["loo by group"] = partial(lt.elpd, fit, "loo", group=frailty)
        return held, rest

    model = dict(model, frailty=frailty)
    if inspected:
        table, model = inputs.inspected(table), model | {"time": ("lower", "upper"), "event": None}
    factory = regression(table, formula, family, **model)
    yield from sweep(factory, lt.load, calls, refits=rows < 1000)


case("sweep-small", 30)(partial(survival, 300, covariates=5))
for name, (_, options) in AWKWARD.items():
    case(f"sweep-{name}", 40)(partial(survival, 10_000, **options))
case("sweep-frailty", 90)(partial(survival, 3000, covariates=5, groups=60, unbalanced=True))
for family in ("lognormal", "gompertz", "gengamma", "spline"):
    case(f"sweep-{family}", 30)(partial(survival, 2000, family, covariates=5))
case("sweep-cure", 30)(partial(survival, 2000, model={"cure": "x1"}, covariates=5))
case("sweep-shape", 30)(partial(survival, 2000, model={"shape_formula": "x1"}, covariates=5))
case("sweep-intervals", 30)(partial(survival, 10_000, inspected=True, covariates=5))


@case("sweep-options", 90)
def options():
    table, formula = inputs.survival(size(2000, 300), covariates=5, groups=40)
    horizon = table["time"].median()
    new = table[: size(1000, 10)].assign(age=lambda rows: np.linspace(0, horizon, len(rows)))
    ages = np.linspace(0, 10 * horizon, 100)
    life = {"age": ages, "hazard": np.exp(ages / horizon / 2) / horizon / 20}
    for what, family, terms, option in [
        ("LTW, each row's own given", "ltw", {}, {"given": "age"}),
        ("Weibull, life table", "weibull", {}, {"life_table": life}),
        ("Weibull, average over groups", "weibull", {"frailty": "centre"}, {"frailty": "average"}),
        ("Weibull cure, life table", "weibull", {"cure": "1"}, {"life_table": life}),
        ("spline, life table", "spline", {}, {"life_table": life}),
        ("gengamma, one given", "gengamma", {}, {"given": horizon / 2}),
        ("gengamma, each row's own given", "gengamma", {}, {"given": "age"}),
    ]:
        model = regression(table, formula, family, **terms)()
        seconds, fit = timed(lt.fit, model, random_seed=1, progressbar=False)
        for predict, *at in [
            (lt.survival, np.linspace(0.2, 2, 10) * horizon),
            *((f,) for f in (lt.quantile, lt.mean, lt.simulate)),
        ]:
            call = partial(predict, fit, new, *at, **option)
            yield held_to(seconds, f"{predict.__name__}, {what}", call)


def grouped(factory, table, plots, others=(), group=None, refits=False):
    new = table.sample(size(1000, 10), replace=True, random_state=0)

    def calls(fit):
        held = {"predict": partial(hi.predict, fit, new)}
        held |= {name: drawn(plot, fit) for name, plot in plots.items()}
        rest = {f.__name__: partial(f, fit) for f in (hi.posterior_predictive, hi.p_values)}
        rest |= {name: partial(call, fit) for name, call in dict(others).items()}
        if group:
            rest["loo by group"] = partial(hi.elpd, fit, "loo", group=group)
        return held, rest

    yield from sweep(partial(factory, table), hi.load, calls, refits)


@case("sweep-trials", 50)
def trials():
    others = {f.__name__: f for f in (hi.odds_ratio, hi.heterogeneity, hi.new_group, hi.influence)}
    for f in (hi.risk_reduction, hi.number_needed_to_treat):
        others[f.__name__] = partial(f, baseline_risk=0.1)
    plots = {"plot_forest": hi.plot_forest}
    yield from grouped(hi.meta_analysis, inputs.trials(size(22, 6)), plots, others, refits=True)


@case("sweep-subjects", 30)
def subjects():
    factory = partial(hi.longitudinal, y="Reaction", time="Days", group="Subject")
    plots = {
        "plot_trajectories": partial(hi.plot_trajectories, groups=range(12)),
        "plot_shrinkage": lambda fit: hi.plot_shrinkage({"partial": fit}, "slope"),
    }
    table = inputs.subjects(size(200, 12), unbalanced=True)
    yield from grouped(factory, table, plots, group="Subject", refits=True)


@case("sweep-counties", 30)
def counties():
    factory = partial(hi.rates, count="X", exposure="N", family="negative_binomial")
    table = inputs.counties(size(10_000, 200), distinct=True)
    yield from grouped(factory, table, {})


@case("sweep-growth", 60)
def growth():
    factory = partial(hi.growth, y="count", time="time", group="replicate")
    plots = {"plot_trajectories": hi.plot_trajectories}
    yield from grouped(factory, inputs.plate(size(12, 4)), plots)


@case("folds", 25)
def folds():
    model = hi.book.beta_blockers("partial")
    fit = hi.fit(model, method="nuts", draws=size(1000, 100), random_seed=1, progressbar=False)
    # Numba takes this lock to compile a function, and to load one from its disk cache.
    with event.install_recorder("numba:compiler_lock") as recorder:
        seconds, _ = timed(hi.elpd, fit, "kfold", folds=10)
    count = sum(entry.is_start for _, entry in recorder.buffer)
    yield Row(
        "Compilations in ten-fold cross-validation", f"{figure(seconds)} s", "", count, most=0
    )
