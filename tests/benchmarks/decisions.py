"""An assessor's analysis, from the table to the figures."""

import io
from statistics import median

import inputs
import matplotlib.pyplot as plt
from harness import HERE, case, in_r, size, timed, times

import ltsurv as lt

FAMILIES = ("exponential", "weibull", "gompertz", "lognormal", "loglogistic", "gengamma", "spline")


@case("assessment", 25)
def assessment():
    table, _ = inputs.survival(size(700, 200), covariates=1)
    table["arm"] = (table["x0"] > 0).map({False: "control", True: "treated"})
    plt.switch_backend("Agg")

    def analyse(seed):
        options = {"time": "time", "event": "event"}
        models = {f: lt.regression(table, "arm", family=f, **options) for f in FAMILIES}
        fits = lt.fit_all(models, random_seed=seed, progressbar=False)
        lt.overview(fits, "arm", times=[20, 100], horizon=150)
        for ax in (lt.plot_survival(fits, by="arm", times=150), lt.plot_hazard(fits, by="arm")):
            ax.figure.savefig(io.BytesIO())
        plt.close("all")

    analyse(0)
    seconds = median(timed(analyse, seed)[0] for seed in range(1, 4))
    what = "Seven families by two arms on 700 rows, with the table and two figures"
    yield times(what, seconds, "the limit", 5, most=1)


@case("restricted-mean", 15)
def restricted_mean():
    theirs = in_r("restricted_mean", HERE.parents[1] / "data" / "colon.csv")
    colon, arms = lt.datasets.colon(), {"rx": ["Obs", "Lev+5FU"]}
    for family, seconds in zip(("weibull", "lognormal", "gengamma"), theirs.values(), strict=True):
        fit = lt.fit(lt.regression(colon, "rx", time="years", event="status", family=family))
        runs = (timed(lambda f: lt.summarize(lt.rmst(f, arms, horizon=20)), fit) for _ in range(3))
        what = f"{family}: two restricted means with intervals, from 4,000 draws against 1,000"
        yield times(what, median(run[0] for run in runs), "flexsurv", seconds, most=1 / 3)
