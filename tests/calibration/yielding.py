"""Do the default priors yield to clear data?

Calibration draws its truths from the priors, so it cannot tell. Here each case of `extremes` is
fitted under the defaults and under priors so wide as to be flat. Every posterior median must lie
within half a standard error of the wide fit's.
"""

import argparse
import multiprocessing
import sys
import warnings
import zlib
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
from extremes import CASES

import ltsurv as lt

LIMIT = 0.5


def widened(name, prior):
    """A default made flat over any plausible range. Others are the case's own, and stay."""
    given = prior.parameters
    if not prior.default or prior.name == "Uniform":
        return prior
    if prior.name.startswith("Half"):
        return lt.Prior("HalfNormal", sigma=1e4 * given["sigma"])
    if prior.name.startswith("Log"):
        return lt.Prior("LogNormal", mu=given["mu"], sigma=100, plus=prior.plus)
    # A group with no events, or a spline's weight near zero, has no maximum and needs some prior.
    factor = 8 if prior.name == "Normal" or name == "spline_steps" else 1e4
    return lt.Prior("Normal", mu=given["mu"], sigma=factor * given["sigma"], plus=prior.plus)


def sharp(name, fit):
    """Draws of what a case's data fix."""
    if name in ("trials-rare", "trials-control"):
        return {"effect": fit.draws["effect"]}
    if "spline_steps" in fit.draws:
        # Neighbouring weights can stand in for each other, so only the curve is sharp.
        table = fit.recipe.table.frame
        times = table["time"][table["event"]].quantile([0.1, 0.5, 0.9])
        curve = lt.cumulative_hazard(fit, table[1:3], times=times).values.reshape(fit.size, -1)
        return {"beta": fit.draws["beta"][:, 1:], "cumulative hazard": curve}
    # A value at covariates of zero may overflow. Its log is a variable too.
    lost = {"doubling_time_median", *(k for k in fit.draws if f"log({k})" in fit.draws)}
    return {variable: draws for variable, draws in fit.draws.items() if variable not in lost}


def pull(name, seed=1):
    """The largest distance between the two fits' medians, in standard errors, and its variable."""
    build = CASES[name](np.random.default_rng([seed, zlib.crc32(name.encode())]))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        fit = lt.fit(build(), random_seed=1, progressbar=False)
        priors = {key: widened(key, prior) for key, prior in fit.priors.items()}
        wide = lt.fit(build(priors=priors), random_seed=1, progressbar=False)
    found, distances = sharp(name, fit), {}
    for variable, draws in sharp(name, wide).items():
        low, middle, high = np.quantile(draws, [0.16, 0.5, 0.84], axis=0)
        distance = np.abs(np.median(found[variable], axis=0) - middle)
        distances[variable] = np.max(distance / (high - low) * 2)
    worst = max(distances, key=distances.get)
    return distances[worst], worst, fit.diagnostics.converged


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", metavar="case", help="parts of the cases' names")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--workers", type=int, help="the default is one for each core")
    arguments = parser.parse_args()
    names = [name for name in CASES if any(part in name for part in arguments.cases or [""])]
    print("| Case | Largest pull, in SEs | On | Converged |\n|---|--:|---|---|", flush=True)
    bad = []
    with ProcessPoolExecutor(arguments.workers, multiprocessing.get_context("spawn")) as pool:
        found = pool.map(partial(pull, seed=arguments.seed), names)
        for name, (distance, variable, converged) in zip(names, found, strict=True):
            bad += [] if distance < LIMIT and converged else [name]
            print(f"| {name} | {distance:.2f} | `{variable}` | {converged} |", flush=True)
    if bad:
        sys.exit(f"\nThe defaults overrule the data, or the fit fails, in: {' '.join(bad)}")
    print(f"\nIn all {len(names)} cases, every median is within {LIMIT} SE of the wide fit's.")


if __name__ == "__main__":
    main()
