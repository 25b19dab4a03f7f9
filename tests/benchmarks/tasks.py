"""Work that needs a process of its own: ``python tasks.py NAME JSON_ARGUMENTS`` prints JSON.

Imports are inside the functions, because they are timed or exist only in the peers' environment.
"""

import importlib
import json
import resource
import sys
from pathlib import Path
from time import perf_counter

from harness import timed

FAMILIES = (
    *("lte", "ltw", "exponential", "weibull", "lognormal"),
    *("loglogistic", "gamma", "gompertz", "gengamma"),
)


def peak_gigabytes():
    # On Linux getrusage would count the peak of the process that started this one.
    status = Path("/proc/self/status")
    if status.exists():
        return int(status.read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9


def imports(package):
    pymc, _ = timed(importlib.import_module, "pymc")
    before = set(sys.modules)
    added, _ = timed(importlib.import_module, package)
    heavy = {"matplotlib", "sympy", "sundials4py"} & set(sys.modules) - before
    return pymc, added, sorted(heavy)


def paper():
    start = perf_counter()
    import ltsurv as lt

    lt.compare({name: lt.fit(lt.paper.model(name), random_seed=1) for name in ("lte", "ltw")})
    return perf_counter() - start


def families(rows):
    start = perf_counter()
    import inputs

    import ltsurv as lt

    table, formula = inputs.survival(rows, covariates=5)
    models = {
        family: lt.regression(table, formula, time="time", event="event", family=family)
        for family in FAMILIES
    }
    lt.compare(lt.fit_all(models, random_seed=1))
    return perf_counter() - start


def beta_blockers():
    start = perf_counter()
    import hierarchical as hi

    hi.fit(hi.book.beta_blockers("partial"), method="nuts", random_seed=1)
    return perf_counter() - start


def beta_blockers_by_hand():
    start = perf_counter()
    import pandas as pd
    import pymc as pm

    table = pd.read_csv(Path(__file__).parents[2] / "data" / "beta_blockers.csv")
    with pm.Model():
        baseline = pm.Normal("baseline", 0, 10, shape=len(table))
        raw = pm.Normal("raw", shape=len(table))
        effect = pm.Normal("effect_mean", 0, 10) + pm.HalfCauchy("effect_sd", 2.5) * raw
        effect = pm.Deterministic("effect", effect)
        pm.Binomial("rc", table["nc"].to_numpy(), logit_p=baseline, observed=table["rc"])
        pm.Binomial("rt", table["nt"].to_numpy(), logit_p=baseline + effect, observed=table["rt"])
        pm.sample(chains=4, random_seed=1, progressbar=False)
    return perf_counter() - start


def ltw(rows):
    start = perf_counter()
    import inputs

    import ltsurv as lt

    model = lt.regression(*inputs.survival(rows), time="time", event="event", family="ltw")
    lt.fit(model, method="nuts", random_seed=1)
    return perf_counter() - start


def ltw_by_hand(rows):
    start = perf_counter()
    import inputs
    import numpy as np
    import pymc as pm
    import pytensor.tensor as pt

    table, formula = inputs.survival(rows)
    x, log_time = np.asarray(inputs.design(table, formula), float), np.log(table["time"].to_numpy())
    with pm.Model():
        eta = pm.Normal("intercept", log_time.mean(), 2.5)
        eta += pt.dot((x - x.mean(0)) / x.std(0), pm.Normal("beta", 0, 2.5, shape=x.shape[1]))
        k = pm.LogNormal("k", 0, 1)
        z = k * (log_time - eta)
        tail = pt.log1p(pt.exp(-pt.exp(z)))
        log_pdf = pt.log(k) + z - pt.exp(z) - tail
        pm.Potential("lifetimes", pt.where(table["event"].to_numpy(), log_pdf, pt.log(tail)).sum())
        pm.sample(chains=4, random_seed=1, progressbar=False)
    return perf_counter() - start


def bacteria():
    start = perf_counter()
    import hierarchical as hi

    hi.fit(hi.book.bacteria("partial", solver="cvodes"), random_seed=1)
    return perf_counter() - start


def fit_and_loo(kind, sizes):
    """At each size the seconds for the factory and fit, and for LOO, and the peak memory."""
    import inputs

    import hierarchical as hi
    import ltsurv as lt

    def ltw(rows):
        table, formula = inputs.survival(rows)
        return lambda: lt.regression(table, formula, time="time", event="event", family="ltw")

    def longitudinal(rows):
        table = inputs.subjects(rows // 100, 100)
        return lambda: hi.longitudinal(table, y="Reaction", time="Days", group="Subject")

    def rates(rows):
        table = inputs.counties(rows, distinct=True)
        return lambda: hi.rates(table, count="X", exposure="N", family="negative_binomial")

    def changing(rows):
        table, formula = inputs.visits(rows)
        columns = {"entry": "start", "time": "stop", "event": "event", "id": "id"}
        return lambda: lt.regression(table, formula, family=kind.split()[1], **columns)

    def run(factory):
        seconds, fit = timed(lambda: lt.fit(factory(), random_seed=1))
        return seconds, timed(lt.elpd, fit, "loo")[0]

    prepare = {"ltw": ltw, "longitudinal": longitudinal, "rates": rates}.get(kind, changing)
    run(prepare(1000))
    return [run(prepare(rows)) for rows in sizes], peak_gigabytes()


def standardised(people):
    import inputs
    import numpy as np

    import ltsurv as lt

    table, formula = inputs.survival(people)
    fit = lt.fit(lt.regression(table, formula, time="time", event="event"), random_seed=1)
    times = np.linspace(1, 40, 100)
    return timed(lt.survival, fit, table, times=times, standardize=True)[0], peak_gigabytes()


def lifelines(family, rows):
    """The seconds for a second maximum-likelihood fit in the process."""
    import inputs
    import lifelines

    def fit(table, formula):
        options, data = {}, table[[*formula.split(" + "), "time", "event"]]
        if family == "gengamma":
            fitter = lifelines.GeneralizedGammaRegressionFitter()
            options["regressors"] = {"mu_": formula, "sigma_": "1", "lambda_": "1"}
        elif family == "exponential":
            fitter = lifelines.PiecewiseExponentialRegressionFitter(breakpoints=[])
            options["regressors"] = {"lambda_0_": formula}
        else:
            name = {"weibull": "Weibull", "lognormal": "LogNormal", "loglogistic": "LogLogistic"}
            fitter = getattr(lifelines, f"{name[family]}AFTFitter")()
        if options:
            # These two would go on to predict every row at every time, in 75 GB.
            fitter.predict_median = lambda *_, **__: None
        fitter.fit(data, "time", "event", **options)

    fit(*inputs.survival(1000))
    return timed(fit, *inputs.survival(rows))[0]


def bambi(kind, draws):
    """The ESS/s of a second fit in the process, by nutpie."""
    import arviz as az
    import bambi
    import numpy as np
    import pandas as pd

    data = Path(__file__).parents[2] / "data"
    if kind == "weibull":
        table = pd.read_csv(data / "veteran.csv")
        table["censoring"] = np.where(table["status"], "none", "right")
        formula = "censored(time, censoring) ~ karno + celltype + trt"
        options = {"family": "weibull", "link": "log"}
    else:
        table = pd.read_csv(data / "sleep.csv", dtype={"Subject": str})
        formula, options = "Reaction ~ Days + (Days | Subject)", {}

    def fit(draws):
        model = bambi.Model(formula, table, **options)
        settings = {"chains": 4, "random_seed": 1, "progressbar": False}
        return model.fit(draws=draws, tune=draws, inference_method="nutpie", **settings)

    fit(20)
    seconds, idata = timed(fit, draws)
    return min(float(ess.min()) for ess in az.ess(idata).data_vars.values()) / seconds, seconds


def bambi_mixed(name, chains, draws):
    """The least ESS and the seconds of a second fit in the process, by nutpie."""
    import arviz as az
    import bambi
    import pandas as pd

    data = Path(__file__).parents[2] / "data"
    if name == "cbpp":
        table = pd.read_csv(data / "cbpp.csv", dtype={"herd": str, "period": str})
        formula, family = "p(incidence, size) ~ period + (1 | herd)", "binomial"
    else:
        table = pd.read_csv(data / "verbal_aggression.csv", dtype={"id": str})
        formula = "r2['Y'] ~ Anger + Gender + btype + situ + (1 | id) + (1 | item)"
        family = "bernoulli"

    def fit(draws):
        settings = {"chains": chains, "cores": 2, "random_seed": 1, "progressbar": False}
        model = bambi.Model(formula, table, family=family)
        return model.fit(draws=draws, tune=draws, inference_method="nutpie", **settings)

    fit(20)
    seconds, idata = timed(fit, draws)
    return {
        "ess": min(float(v.min()) for v in az.ess(idata).data_vars.values()),
        "seconds": seconds,
    }


def multilevel(family, sizes):
    """The seconds for a converged fit of simulated rows in groups of about 20, and peak memory."""
    import numpy as np
    import pandas as pd

    import hierarchical as hi

    def run(rows, **options):
        rng = np.random.default_rng(1)
        g, h = rng.integers(0, rows // 20, rows), rng.integers(0, 100, rows)
        table = pd.DataFrame(rng.normal(size=(rows, 3)), columns=[*"abc"]).assign(g=g, h=h)
        y = 0.3 * table.a + rng.normal(0, 0.7, rows // 20)[g] + rng.normal(0, 0.3, 100)[h]
        table["y"] = rng.logistic(y) > 0 if family == "binomial" else rng.normal(y)

        def fit():
            model = hi.multilevel(table, "y ~ a + b + c + (1 | g) + (1 | h)", family=family)
            return hi.fit(model, random_seed=1, progressbar=False, **options)

        seconds, found = timed(fit)
        assert options or found.diagnostics.converged, found.notes
        return seconds

    run(4000, draws=20)
    return list(map(run, sizes)), peak_gigabytes()


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*json.loads(sys.argv[2]))))
