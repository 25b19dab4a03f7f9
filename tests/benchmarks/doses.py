"""Epidemics and regimens on CVODES, beside Stan and nlmixr2.

nlmixr2 needs an environment of its own: `.venv-nlmixr2`, or the folder in LTSURV_NLMIXR2.
"""

import os
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from cmdstan import Baseline
from efficiency import our_rate, stan_rate, versus
from harness import HERE, Row, case, in_r, size, timed, times

import hierarchical as hi

PRIOR_MEANS = {"absorption": 0.5, "clearance": -3, "volume": -0.7}


def log_normal(mu, sigma=1):
    return hi.Prior("LogNormal", mu=mu, sigma=sigma)


def sir(t, y, p):
    infections = p.beta * y.S * y.I / 763
    return {"S": -infections, "I": infections - p.gamma * y.I}


def oral(t, y, p):
    absorbed = p.absorption * y.gut
    return {"gut": -absorbed, "blood": absorbed - p.clearance / p.volume * y.blood}


def intravenous(t, y, p):
    return {"body": -p.clearance / p.volume * y.body}


def school():
    return hi.ode(
        hi.datasets.influenza(),
        sir,
        y={"I": "in_bed"},
        time="day",
        parameters={"beta": log_normal(0.5, 0.5), "gamma": log_normal(-1, 0.5)},
        initial={"S": 762, "I": 1},
        error="negative_binomial",
        priors={"kappa": log_normal(2)},
    )


def school_in_stan():
    data = {"T": 14, "N": 763, **{k: v.values for k, v in hi.datasets.influenza().items()}}
    start = {"beta": 1.7, "gamma": 0.5, "kappa": 7}
    return Baseline("sir", data, list(start), start)


def subjects(table):
    priors = {f"{name}_log_sd": hi.Prior("HalfNormal") for name in PRIOR_MEANS}
    return hi.ode(
        table,
        oral,
        y={"blood / volume": "conc"},
        time="Time",
        group="Subject",
        parameters={name: log_normal(mu) for name, mu in PRIOR_MEANS.items()},
        initial={"gut": "Dose", "blood": 0},
        priors=priors | {"sigma": hi.Prior("HalfNormal", sigma=2)},
    )


def subjects_in_stan(centred):
    table, means = hi.datasets.theophylline(), list(PRIOR_MEANS.values())
    time, conc, dose = (table[k].to_numpy().reshape(12, 11) for k in ("Time", "conc", "Dose"))
    data = {"G": 12, "T": 11, "dose": dose[:, 0], "time": time, "conc": conc}
    start = {"mu": means, "tau": [0.3] * 3, "sigma": 1, "raw": centred * np.tile(means, (12, 1))}
    data |= {"prior_mean": means, "centred": centred}
    return Baseline("theophylline", data, ["mu", "tau", "sigma", "theta"], start)


def infants():
    table = hi.datasets.phenobarbital()
    return hi.ode(
        table.dropna(subset="conc"),
        intravenous,
        y={"body / volume": "conc"},
        time="time",
        group="Subject",
        parameters={"clearance": log_normal(-5), "volume": log_normal(0)},
        initial={"body": 0},
        formulas={"clearance": "log(Wt)", "volume": "log(Wt)"},
        doses=table.dropna(subset="dose").rename(columns={"dose": "amount"}),
    )


def simulated_subjects(count):
    rng, time = np.random.default_rng(5), np.array([0.25, 0.5, 1, 2, 3.5, 5, 7, 9, 12, 24])
    ka, clearance, volume = (rng.lognormal(mu, 0.25, (count, 1)) for mu in PRIOR_MEANS.values())
    ke = clearance / volume
    level = 4.5 / volume * ka / (ka - ke) * (np.exp(-ke * time) - np.exp(-ka * time))
    table = {"Subject": np.repeat(range(count), len(time)), "Time": np.tile(time, count)}
    return pd.DataFrame(table | {"Dose": 4.5, "conc": rng.normal(level, 0.5).ravel()})


def fitted(factory, *arguments):
    return hi.fit(factory(*arguments), random_seed=1, progressbar=False)


@case("epidemic", 30)
def epidemic():
    yield versus("Boarding-school SIR", our_rate(school, 5), stan_rate(school_in_stan(), 3), 10)


@case("theophylline", 240)
def theophylline():
    ours = our_rate(partial(subjects, hi.datasets.theophylline()), 1)
    stan = max(stan_rate(subjects_in_stan(centred), chains=2) for centred in (0, 1))
    yield versus("12 theophylline subjects", ours, stan, 10)


@case("phenobarbital", 120)
def phenobarbital():
    hi.fit(infants(), draws=20, tune=20, progressbar=False)
    seconds, _ = timed(fitted, infants)
    prefix = Path(os.environ.get("LTSURV_NLMIXR2", HERE.parents[1] / ".venv-nlmixr2"))
    if not prefix.exists():
        yield Row("Phenobarbital, whole posterior", f"{seconds:.3g} s", "nlmixr2 is not installed")
        return
    saem = in_r("phenobarbital", HERE.parents[1] / "data" / "phenobarbital.csv", prefix=prefix)
    what = "Phenobarbital, whole posterior"
    yield times(what, seconds, "nlmixr2's SAEM, once compiled", saem["seconds"], most=1)
    yield times("The same", seconds, "its first call in a session", saem["first"])


@case("many-subjects", 90)
def many_subjects():
    few, many = map(simulated_subjects, size((10, 100), (3, 6)))
    hi.fit(subjects(few), draws=20, tune=20, progressbar=False)
    (short, _), (long, _) = timed(fitted, subjects, few), timed(fitted, subjects, many)
    yield times("100 subjects", long, "10", short, most=15)


@case("subjects-loo", 900)
def subjects_loo():
    table = simulated_subjects(size(10, 2))
    options = {"draws": size(1000, 20), "random_seed": 1, "progressbar": False}
    hi.fit(subjects(table), draws=20, tune=20, progressbar=False)
    seconds, fit = timed(lambda: hi.fit(subjects(table), **options))
    scoring, _ = timed(hi.elpd, fit, "loo", max_refits=size(10, 0))
    yield times("LOO of 10 subjects", scoring, "their fit", seconds, most=1)


@case("chicks", 40)
def chicks():
    table = pd.read_csv(HERE.parent / "references" / "chick_weight.csv")[: size(None, 36)]
    seconds, fit = timed(fitted, partial(hi.growth, table, y="weight", time="Time", group="Chick"))
    shown = f"{seconds:.3g} s", str(fit.diagnostics)
    yield Row("ChickWeight converges by default", *shown, float(fit.diagnostics.converged), least=1)
