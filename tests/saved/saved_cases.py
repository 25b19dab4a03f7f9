"""Small models of each factory. Run this module to write the files of a new format version.

    python tests/saved/saved_cases.py FOLDER [NAME ...]

The files of released versions are never written again: they stand for fits that users have saved.
Each folder's results.json holds what the version that wrote its files computed from them.
"""

import json
import sys
import warnings
from pathlib import Path

import numpy as np

import hierarchical as hi
import ltsurv as lt

FOLDER = Path(__file__).parent
SURVIVAL = {"regression", "spline", "gompertz", "shape", "cells", "bounded", "marked", "causes"}
SOLVED = {"ode", "ode_covariate"}


def decay(t, y, p):
    return {"c": -p.rate * y.c}


def models():
    """One for each factory."""
    kidney = lt.datasets.kidney().query("id <= 8")
    bacteria = hi.datasets.bacteria()[::10]
    late = hi.datasets.theophylline().query("Time > 3 and Subject <= 3")
    positive = lt.Prior("LogNormal", mu=0, sigma=2)
    return {
        "regression": lt.regression(
            kidney, "sex + center(age)", time="time", event="status", family="weibull", frailty="id"
        ),
        "spline": lt.regression(kidney, time="time", event="status", family="spline", cure=True),
        "meta_analysis": hi.meta_analysis(hi.datasets.beta_blockers()[:6], study="trial"),
        "longitudinal": hi.longitudinal(
            hi.datasets.sleep()[:50], y="Reaction", time="Days", group="Subject"
        ),
        "rates": hi.rates(
            hi.datasets.cancer()[:40], count="X", exposure="N", family="negative_binomial"
        ),
        "growth": hi.growth(bacteria, y="count", time="time", group="replicate"),
        "bacteria": hi.book.bacteria("partial", bacteria, solver="exact"),
        "ode": hi.ode(
            late,
            decay,
            y={"c": "conc"},
            time="Time",
            parameters={"rate": positive},
            initial={"c": positive},
        ),
    }


def variants():
    """Makers of models with covariates, other poolings and priors of the user's."""
    veteran = lt.datasets.veteran()[::5].assign(stage=lambda d: d.index % 3)
    trials = hi.datasets.beta_blockers()[:5].assign(year=[1970, 1975, 1972, 1981, 1979])
    sleep = hi.datasets.sleep()[:40:2].assign(
        arm=lambda d: d.Subject % 2, year=lambda d: d.Days + 2000
    )
    counts = hi.datasets.cancer()[:16].assign(x=np.arange(16) % 5 + 20, g=np.arange(16) // 4)
    wells = hi.datasets.bacteria()[::20].assign(dose=lambda d: d.replicate + 10)
    late = hi.datasets.theophylline().query("Time > 3 and Subject <= 4")
    wide, near = lt.Prior("Normal", sigma=5), lt.Prior("StudentT", nu=5, mu=0.1, sigma=0.1)

    def survival(formula, data=veteran, **options):
        return lambda: lt.regression(data, formula, time="time", event="status", **options)

    def lines(formula, time="Days", **options):
        columns = {"y": "Reaction", "time": time, "group": "Subject"}
        return lambda: hi.longitudinal(sleep, formula, **columns, **options)

    def rates(formula, **options):
        return lambda: hi.rates(counts, formula, count="X", exposure="N", **options)

    def growth(**options):
        return lambda: hi.growth(wells, y="count", time="time", group="replicate", **options)

    several = veteran.assign(status=veteran.status.where(veteran.age > 45, 2))
    return {
        "gompertz": survival("trt*karno", family="gompertz", shape_formula="trt"),
        "shape": survival("karno", shape_formula="age", cure="trt", priors={"beta": wide}),
        "cells": survival("0 + C(trt) + bs(age, df=3)", priors={"beta[C(trt)[1]]": wide}),
        "bounded": survival("karno", priors={"beta": lt.Prior("HalfNormal", sigma=5)}),
        "marked": survival("C(stage) + trt:stage", family="lognormal"),
        "causes": survival("1", several, event_value=1, family="lte", priors={"beta": wide}),
        "moderators": lambda: hi.meta_analysis(trials, moderators="year", coding="control"),
        "unrelated_trials": lambda: hi.meta_analysis(trials, pooling="none"),
        "summed_trials": lambda: hi.meta_analysis(trials, pooling="complete", moderators="year"),
        "years": lines("arm*year", "year"),
        "unrelated_lines": lines("1", "year", pooling="none"),
        "own_lines": lines("1", pooling="none", priors={"slope": lt.Prior("Normal", sigma=20)}),
        "one_line": lines("arm", pooling="complete"),
        "group_rates": rates("x + g", group="g"),
        "unrelated_rates": rates("x", group="g", pooling="none"),
        "own_rate": rates("x", priors={"rate": lt.Prior("HalfNormal")}),
        "growth_covariate": growth(formulas={"growth_rate": "dose"}),
        "unrelated_growth": growth(pooling="none", curve="richards"),
        "ode_covariate": lambda: hi.ode(
            late,
            decay,
            y={"c": "conc"},
            time="Time",
            group="Subject",
            parameters={"rate": near},
            initial={"c": lt.Prior("LogNormal", mu=2)},
            pooling={"rate": "partial", "c_0": "complete"},
            formulas={"rate": "Wt", "c_0": "Dose"},
        ),
    }


def reviews():
    """Makers of each kind of meta-analysis and network."""
    bcg, smoking = hi.datasets.bcg()[:6], hi.datasets.smoking().query("study <= 6 or study > 20")
    arms = ("cases_vaccinated", "vaccinated"), ("cases_control", "controls")
    ratios = bcg.assign(hr=bcg.latitude / 50, low=bcg.latitude / 75, high=bcg.latitude / 33)
    limits = {"estimate": "hr", "interval": ("low", "high"), "measure": "hazard_ratio"}
    means = smoking.assign(mean=smoking.quit / smoking.n, sd=0.4, x=smoking.study % 4)
    pairs = {"study": [1, 2, 2, 3], "treatment": [*"BBCC"], "versus": [*"AAAB"], "se": 0.3}
    pairs |= {"y": [0.2, 0.4, 0.9, 0.1], "base": [np.nan, 0.2, 0.2, np.nan]}
    columns = {"versus": "versus", "estimate": "y", "se": "se", "versus_se": "base"}
    return {
        "clustered_ratios": lambda: hi.meta_analysis(ratios, **limits, cluster="allocation"),
        "risk_ratios": lambda: hi.meta_analysis(bcg, *arms, measure="risk_ratio", study="study"),
        "risk_differences": lambda: hi.meta_analysis(bcg, *arms, measure="risk_difference"),
        "proportions": lambda: hi.meta_analysis(bcg, events="cases_control", n="controls"),
        "network": lambda: hi.network(smoking, events="quit", n="n"),
        "network_means": lambda: hi.network(means, mean="mean", sd="sd", n="n", moderators="x"),
        "network_split": lambda: hi.network(pairs, **columns, split=("C", "B"), pooling="common"),
    }


def regressions():
    """Makers of multilevel regressions."""
    sleep = hi.datasets.sleep()[:50].assign(half=lambda d: d.Days // 5)
    answers, herds = hi.datasets.verbal_aggression().query("id <= 4"), hi.datasets.cbpp()[:20]

    def regression(data, formula, family, **options):
        return lambda: hi.multilevel(data, formula, family=family, **options)

    return {
        "nested_slopes": regression(
            sleep, "Reaction ~ Days + (Days | Subject) + (1 | Subject:half)", "lognormal"
        ),
        "crossed_answers": regression(answers, "r2 ~ btype + (1 | id) + (1 | item)", "binomial"),
        "graded_answers": regression(answers, "resp ~ mode + (mode || id)", "ordinal"),
        "herd_rates": regression(
            herds, "incidence ~ period + (1 | herd)", "negative_binomial", exposure="size"
        ),
    }


def load(name, path):
    if name in SURVIVAL:
        return lt.load(path)
    return hi.load(path, **({"rhs": decay} if name in SOLVED else {}))


def results(name, fit):
    """Numbers that depend on the draws, the table and the model together."""
    predict = hi.relative_effects if name.startswith("network") else hi.predict
    prediction = lt.survival(fit, times=[30, 200]) if name in SURVIVAL else predict(fit)
    return [float(prediction.mean()), float(prediction.std()), lt.elpd(fit, "waic").elpd]


def by_priors(fit):
    """Numbers that depend on the priors and on the free variables' coordinates too."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return [lt.elpd(fit, "dic").elpd, *lt.log_evidence(fit)]


def small_fit(model):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return lt.fit(model, method="independence", draws=50, chains=2, random_seed=1)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    folder, names, expected = Path(sys.argv[1]), sys.argv[2:], {}
    folder.mkdir()
    makers = {name: (lambda model=model: model) for name, model in models().items()} | variants()
    makers |= reviews() | regressions()
    for name in names or makers:
        fit = lt.fit(makers[name](), draws=60, chains=2, random_seed=1)
        fit.save(folder / f"{name}.nc")
        expected[name] = results(name, fit) + by_priors(fit)
    (folder / "results.json").write_text(json.dumps(expected, indent=1) + "\n")
