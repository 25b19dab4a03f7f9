"""Simulation-based calibration (Talts and others, 2018).

Each replication draws parameters from the priors, simulates data from them without the package, and
fits the model. If the posterior is right, each true value's rank among the draws is uniform.

Every parameter gets two tests: Kolmogorov-Smirnov on its ranks among 100 thinned draws, and a
binomial test of how often its 95% interval holds the truth. Group effects are represented by the
first and the last. Bonferroni's correction, over a case's tests and then over the cases, leaves a
5% chance that a correct package shows any departure. Fits that warn are kept.

A sampler that ignored the data would pass too, so the table also gives the posterior SD as a share
of the prior SD, for the parameter where that is least.
"""

import argparse
import multiprocessing
import sys
import traceback
import warnings
import zlib
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor, as_completed
from functools import partial

import courses
import dosing
import followed
import grouped
import lifetimes
import mixed
import numpy as np
import synthesis
from scipy import stats

import ltsurv as lt

DRAWS, THINNED = 250, 100
METHODS = ("independence", "gibbs", "nuts")


def _survival(family, **options):
    return partial(lifetimes.regression, family=family, **options)


# The slowest come first, so that the workers finish together.
CASES = {
    "growth": (grouped.growth, "auto"),
    "growth-covariate": (partial(grouped.growth, wells=6, treated=True), "auto"),
    "ode": (grouped.ode, "auto"),
    **followed.CASES,
    **mixed.CASES,
    **synthesis.CASES,
    **courses.CASES,
    **dosing.CASES,
    "frailty": (_survival("weibull", groups=5), "auto"),
    "meta-analysis": (grouped.meta_analysis, "nuts"),
    "common-effect": (grouped.common_effect, "auto"),
    "longitudinal": (grouped.longitudinal, "auto"),
    "group-rates": (partial(grouped.rates, family="poisson", groups=6), "auto"),
    "ltw-nuts": (_survival("ltw"), "nuts"),
    "ltw-large-rare-level": (_survival("ltw", rows=10_000, every=1000), "auto"),
    "ltw-12-rows": (_survival("ltw", rows=12, follow_up=0.6), "auto"),
    "ltw-censored": (_survival("ltw", rows=60, follow_up=0.08), "auto"),
    "cure": (_survival("weibull", rows=60, follow_up=6, cure=True), "auto"),
    "interval": (_survival("weibull", kind="interval"), "independence"),
    "entry-background": (_survival("weibull", kind="relative"), "independence"),
    **{family: (_survival(family), "independence") for family in reversed(lifetimes.FAMILIES)},
    "negative-binomial": (partial(grouped.rates, family="negative_binomial"), "independence"),
    "poisson": (partial(grouped.rates, family="poisson"), "independence"),
}


def quantities(fit, truth):
    """Each tested scalar's name, true value and draws."""
    for name, value in truth.items():
        values, draws = np.atleast_1d(value), fit.draws[name].reshape(fit.size, -1)
        assert draws.shape[1] == len(values), name
        for i in range(len(values)) if len(values) < 4 else (0, len(values) - 1):
            yield f"{name}[{i}]" if np.ndim(value) else name, values[i], draws[:, i]


def calibrate(name, replications, seed):
    """For each quantity, rows of (rank, covered, posterior SD, truth); and counts of what ran."""
    warnings.simplefilter("ignore")
    simulate, method = CASES[name]
    found, counts = defaultdict(list), Counter()
    for rng in np.random.default_rng([seed, zlib.crc32(name.encode())]).spawn(replications):
        try:
            model, truth = simulate(rng)
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", lt.ConvergenceWarning)
                options = {"draws": DRAWS, "cores": 1, "progressbar": False}
                fit = lt.fit(model, method=method, random_seed=rng, **options)
        except Exception:  # One failure must not cost the rest of a long run.
            if not counts["failed"]:
                traceback.print_exc()
            counts["failed"] += 1
            continue
        counts.update({fit.method: 1, "warned": bool(caught)})
        for quantity, value, draws in quantities(fit, truth):
            # Spreading a rank over its own unit interval makes it exactly uniform.
            below = (draws[:: len(draws) // THINNED] < value).sum() + rng.uniform()
            lower, upper = np.quantile(draws, [0.025, 0.975])
            found[quantity].append(
                (below / (THINNED + 1), lower < value < upper, draws.std(), value)
            )
    return {quantity: np.array(rows).T for quantity, rows in found.items()}, counts


def report(name, found, counts, cases):
    """A row of the table, and whether the case passed."""
    if not found:
        return f"| {name} | {counts['failed']} failed | | | | | | **failed** |", False
    uniform, coverage, shrunk, tests = {}, [], [], []
    for quantity, (ranks, covered, sds, values) in found.items():
        uniform[quantity] = stats.kstest(ranks, "uniform").pvalue
        tests += [uniform[quantity], stats.binomtest(int(covered.sum()), len(covered), 0.95).pvalue]
        coverage.append(covered.mean())
        shrunk.append(np.median(sds) / values.std())
    adjusted, worst = min(1, len(tests) * min(tests)), min(uniform, key=uniform.get)
    verdict = "**departs**" if adjusted < 0.05 / cases else "**failed**" * bool(counts["failed"])
    cells = [
        name,
        ", ".join(f"{counts[k]} {k}" for k in (*METHODS, "failed") if counts[k]),
        str(counts["warned"]),
        f"{min(shrunk):.2f}",
        f"{np.mean(coverage):.1%} ({min(coverage):.1%} to {max(coverage):.1%})",
        f"{uniform[worst]:.2g} (`{worst}`, of {len(uniform)})",
        f"{adjusted:.2g}",
        verdict or "calibrated",
    ]
    return f"| {' | '.join(cells)} |", not verdict


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", metavar="case", help=" ".join(CASES))
    parser.add_argument("--replications", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--workers", type=int, help="the default is one for each core")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.cases if name not in CASES]:
        parser.error(f"{unknown} are not among the cases: {' '.join(CASES)}")
    names, bad = arguments.cases or list(CASES), []
    print(
        f"{arguments.replications} replications of 4 x {DRAWS} draws. A case departs if its "
        f"adjusted p is under 0.05 / {len(names)} = {0.05 / len(names):.2g}.\n\n"
        "| Case | Fits | Warned | SD / prior SD | Coverage of 95% intervals "
        "| Least rank p | Adjusted p | Verdict |\n|---|---|--:|--:|---|---|--:|---|",
        flush=True,
    )
    # A case stays in one worker, so that its model is compiled once.
    with ProcessPoolExecutor(arguments.workers, multiprocessing.get_context("spawn")) as pool:
        jobs = {pool.submit(calibrate, n, arguments.replications, arguments.seed): n for n in names}
        for job in as_completed(jobs):
            row, passed = report(jobs[job], *job.result(), len(names))
            bad += [] if passed else [jobs[job]]
            print(row, flush=True)
    if bad:
        sys.exit(f"\nNot calibrated: {' '.join(bad)}")
    print("\nNo case departs from calibration by more than chance.")


if __name__ == "__main__":
    main()
