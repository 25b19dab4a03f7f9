"""Beside lifelines and Bambi, which run in the environment that ``make bench`` makes for them."""

from functools import partial

import inputs
from efficiency import our_rate, regression
from harness import HERE, Row, case, figure, in_new_process, size, timed, times

import hierarchical as hi
import ltsurv as lt

peer = partial(in_new_process, python=HERE.parents[1] / ".venv-peers" / "bin" / "python")


def lifelines(*families):
    def fit(table, formula, family):
        return lt.fit(regression(table, formula, family)(), random_seed=1, progressbar=False)

    rows = size(100_000, 1000)
    for family in families:
        fit(*inputs.survival(1000), family)
        ours, _ = timed(fit, *inputs.survival(rows), family)
        theirs = peer("lifelines", family, rows)
        yield times(
            f"{family}, 100,000 rows, 10 covariates", ours, "lifelines' MLE", theirs, most=3
        )


case("lifelines", 60)(partial(lifelines, "exponential", "weibull", "lognormal", "loglogistic"))
case("lifelines-gengamma", 120)(partial(lifelines, "gengamma"))


@case("bambi", 70)
def bambi():
    veteran = lt.datasets.veteran().rename(columns={"status": "event"})
    lines = {"y": "Reaction", "time": "Days", "group": "Subject", "correlated": False}
    for kind, what, factory in [
        ("weibull", "Weibull, veteran", regression(veteran, "karno + celltype + trt", "weibull")),
        ("sleep", "Sleep, default priors", partial(hi.longitudinal, hi.datasets.sleep(), **lines)),
    ]:
        ours, how = our_rate(factory, 3)
        theirs, seconds = peer("bambi", kind, size(1000, 20))
        against = f"Bambi: {figure(theirs)} ESS/s (nutpie, {figure(seconds)} s)"
        yield Row(what, f"{figure(ours)} ESS/s ({how})", against, ours / theirs)
