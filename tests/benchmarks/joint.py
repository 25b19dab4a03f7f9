"""Joint models, beside rstanarm's stan_jm."""

import sys
from functools import partial
from statistics import median

import numpy as np
from efficiency import our_rate
from harness import HERE, Row, case, figure, in_r, size, timed, times

import hierarchical as hi

sys.path.append(str(HERE.parent / "calibration"))
import followed

CIRRHOSIS = {"marker": "year + (year | id)", "y": "logbili", "at": "year", "formula": "age + sex"}
CIRRHOSIS |= {"time": "years", "event": "death", "id": "id", "family": "weibull"}


@case("joint", 240)
def cirrhosis():
    visits, people = hi.datasets.cirrhosis()
    factory, iterations = partial(hi.joint, visits, people, **CIRRHOSIS), size(1000, 20)
    (ours, how), stan = our_rate(factory, 1), in_r("joint", HERE.parents[1] / "data", iterations)
    theirs = stan["ess"] / stan["seconds"]
    against = f"stan_jm: {figure(theirs)} ESS/s (2 x {iterations:,}, {figure(stan['seconds'])} s)"
    yield Row("Cirrhosis", f"{figure(ours)} ESS/s ({how})", against, ours / theirs, least=200)
    fit, one = hi.fit(factory(), random_seed=1), (visits.query("id == 2"), people.query("id == 2"))
    seconds = median(timed(hi.forecast, fit, *one)[0] for _ in range(3))
    yield times("One person's forecast at 50 times", seconds, "the limit", 1, most=1)


@case("joint-people", 400)
def many_people():
    def seconds(count):
        tables = followed.tables(np.random.default_rng(1), followed.TRUTH, count)
        return timed(lambda: hi.fit(hi.joint(*tables, **followed.OPTIONS), progressbar=False))[0]

    few, many = size((1000, 10_000), (50, 100))
    seconds(few)  # This compiles the gradient, which is cached by the model's structure.
    yield times("10,000 people", seconds(many), "1,000 people", seconds(few), most=12)
