"""Event histories, beside Stan and flexsurv."""

from functools import partial
from statistics import median

import cmdstan
import inputs
import numpy as np
from efficiency import our_rate, stan_rate, versus
from harness import case, in_new_process, in_r, size, timed, times
from scale import memory

import ltsurv as lt


def causes(what, table, formula, time, cause):
    covariates = inputs.design(table, formula)
    data, to_beta = cmdstan.decorrelated(table[time], table[cause] != "none", covariates)
    labels = ["none", *sorted(set(table[cause]) - {"none"})]
    data |= {"C": len(labels) - 1, "cause": table[cause].map(labels.index).to_numpy()}
    to_beta = np.kron(np.eye(data["C"]), to_beta)
    stan = stan_rate(cmdstan.Baseline("competing_risks", data, ["beta", "k"], 0.1, to_beta), 3)
    options = {"time": time, "event": cause, "censored": "none", "family": "weibull"}
    return versus(what, our_rate(partial(lt.multistate, table, formula, **options), 3), stan, 5)


@case("competing-risks", 60)
def competing_risks():
    yield causes("MGUS, two Weibull causes", lt.datasets.mgus(), "age + sex", "years", "cause")
    table, formula = inputs.survival(size(10_000, 300), covariates=5)
    cause = np.random.default_rng(2).choice(["a", "b", "c"], len(table), p=[0.6, 0.3, 0.1])
    table["cause"] = np.where(table["event"], cause, "none")
    yield causes("Three causes, 10,000 rows", table, formula, "time", "cause")


@case("lung-states", 40)
def lung_states():
    columns = {"entry": "start", "time": "stop", "event": "entered", "id": "id", "censored": "none"}

    def ours(seed):
        table = lt.datasets.lung_transplants()
        model = lt.multistate(table, initial="well", family="weibull", **columns)
        return lt.summarize(lt.state_probability(lt.fit(model, random_seed=seed), times=5))

    theirs = in_r("lung_states", size(1000, 10))
    np.testing.assert_allclose(ours(0)["median"], theirs["from_well"], atol=0.01)
    seconds = median(timed(ours, seed)[0] for seed in range(1, 4))
    what = "Lung transplants: the fit, and state probabilities with intervals"
    yield times(what, seconds, "flexsurv", theirs["seconds"], most=1 / 30)


def million(family):
    sizes = size([100_000, 1_000_000], [1000, 2000])
    (small, large), peak = in_new_process("fit_and_loo", f"changing {family}", sizes)
    what = f"{family}: fit and LOO on 1,000,000 start/stop rows"
    yield times(what, sum(large), "100,000 rows", sum(small), most=12)
    yield memory(f"{family}: peak memory", peak, 2)


for family in ("ltw", "weibull"):
    case(f"million-rows-{family}", 90)(partial(million, family))
