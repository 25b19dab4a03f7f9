"""The wait for a first result in a new process. Python's bytecode is already compiled."""

import tempfile
from functools import cache
from statistics import median

import cmdstan
import inputs
from efficiency import paper_baseline
from harness import Row, case, in_new_process, size, times

import hierarchical as hi

compile_seconds = cache(cmdstan.compile_seconds)


def cold(task, *arguments):
    with tempfile.TemporaryDirectory() as empty:
        return in_new_process(task, *arguments, caches=empty)


@case("import", 15)
def imports():
    for package in ("ltsurv", "hierarchical"):
        pymc, added, heavy = zip(
            *(in_new_process("imports", package) for _ in range(size(5, 1))), strict=True
        )
        target = {"most": 0.2} if package == "ltsurv" else {}
        what = f"Added by import {package}"
        yield times(what, median(added), "import pymc", median(pymc), **target)
        loaded = ", ".join(heavy[0]) or "none"
        yield Row("Of matplotlib, SymPy and SUNDIALS, it loads", loaded, "", len(heavy[0]), most=0)


@case("cold", 45)
def survival():
    compiling = compile_seconds("lt_survival")
    sampling = sum(paper_baseline(family).sample(1)[0] for family in ("lte", "ltw"))
    ours = median(cold("paper") for _ in range(size(3, 1)))
    what = "Empty caches: import to the LTE/LTW table"
    yield times(what, ours, "Stan compiles and samples", compiling + sampling, most=0.1)
    what = "Empty caches: nine families on 700 rows, compared"
    yield times(what, cold("families", size(700, 200)), "Stan compiles one", compiling, most=1)


def stan_from_cold(baseline):
    return compile_seconds(baseline.name) + baseline.sample(1, iterations=size(1000, 20))[0]


def nuts(what, baseline, task, *arguments):
    stan = stan_from_cold(baseline)
    with tempfile.TemporaryDirectory() as ours, tempfile.TemporaryDirectory() as theirs:
        what = f"Empty caches: {what} by NUTS"
        first = in_new_process(task, *arguments, caches=ours)
        yield times(what, first, "Stan compiles and samples", stan, most=1)
        by_hand = in_new_process(f"{task}_by_hand", *arguments, caches=theirs)
        yield times(what, first, "PyMC by hand", by_hand)
        second = in_new_process(task, *arguments, caches=ours)
        by_hand = in_new_process(f"{task}_by_hand", *arguments, caches=theirs)
        yield times("Warm disk cache: the same", second, "PyMC by hand", by_hand, most=0.5)


@case("cold-nuts", 40)
def taped():
    baseline = cmdstan.meta_analysis(hi.datasets.beta_blockers())
    yield from nuts("beta-blockers", baseline, "beta_blockers")


@case("cold-compiled", 70)
def compiled():
    table, formula = inputs.survival(size(10_000, 200))
    baseline = cmdstan.survival(table["time"], table["event"], inputs.design(table, formula))
    yield from nuts("LTW on 10,000 rows", baseline, "ltw", len(table))


@case("cold-ode", 45)
def ode():
    stan = stan_from_cold(cmdstan.growth(hi.datasets.bacteria()))
    what = "Empty caches: bacteria on CVODES"
    yield times(what, cold("bacteria"), "Stan compiles and samples", stan, most=1)
