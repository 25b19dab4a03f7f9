"""Simulated tables, from fixed seeds and with none of the package's code."""

import numpy as np
import pandas as pd


def _labels(rng, rows, groups, unbalanced):
    """Every group at least twice. Unbalanced sizes are log-normal, and span two decades or more."""
    if not unbalanced:
        return np.arange(rows) % groups
    share = rng.lognormal(0, 1.2, groups)
    extra = rng.choice(groups, rows - 2 * groups, p=share / share.sum())
    return np.r_[np.arange(2 * groups) % groups, extra]


def survival(rows, covariates=10, censored=0.3, skewed=False, levels=0, groups=0, unbalanced=False):
    """Weibull times with correlated covariates, and the formula for them."""
    rng = np.random.default_rng(1)
    x = 0.8 * rng.normal(size=(rows, covariates)) + 0.6 * rng.normal(size=(rows, 1))
    x = np.exp(1.5 * x) if skewed else x
    log_scale = 3 + (x - x.mean(axis=0)) / x.std(axis=0) @ rng.normal(0, 0.15, covariates)
    table = pd.DataFrame(x, columns=[f"x{i}" for i in range(covariates)])
    if levels:
        level = _labels(rng, rows, levels, unbalanced)
        table["site"] = [f"site {i}" for i in level]
        log_scale += rng.normal(0, 0.3, levels)[level]
    formula = " + ".join(table.columns)
    if groups:
        table["centre"] = _labels(rng, rows, groups, unbalanced)
        log_scale += rng.normal(0, 0.5, groups)[table["centre"]]
    lifetime = np.exp(log_scale) * rng.weibull(1.3, rows)
    follow_up = rng.uniform(0.5, 1.5, rows)
    follow_up *= np.quantile(lifetime / follow_up, 1 - censored)
    table["time"], table["event"] = np.minimum(lifetime, follow_up), lifetime <= follow_up
    return table, formula


def visits(rows):
    """Start/stop rows, about five a person, with a marker that is measured afresh in each."""
    people, formula = survival(rows // 3, covariates=5)
    gap, rng = people["time"].mean() / 4.5, np.random.default_rng(7)
    table = people.loc[people.index.repeat(np.ceil(people["time"] / gap))][:rows]
    table = table.rename_axis("id").reset_index()
    table["start"] = gap * table.groupby("id").cumcount()
    table["stop"] = np.minimum(table["start"] + gap, table["time"])
    table["event"] &= table["stop"] == table["time"]
    return table.assign(marker=rng.normal(size=len(table))), f"{formula} + marker"


def inspected(table):
    """The same lifetimes, each seen only at visits on a schedule of its own."""
    gap = table["time"].median() * np.random.default_rng(6).uniform(0.2, 0.4, len(table))
    lower = np.where(table["event"], np.floor(table["time"] / gap) * gap, table["time"])
    return table.assign(lower=lower, upper=np.where(table["event"], lower + gap, np.inf))


def design(table, formula):
    """The covariates as numbers, for peers that take a matrix."""
    return pd.get_dummies(table[formula.split(" + ")], drop_first=True, dtype=float)


def trials(count):
    rng = np.random.default_rng(2)
    treated, control = rng.lognormal(5.7, 1, count).round() * rng.uniform(0.9, 1.1, (2, count))
    nt, nc = treated.astype(int) + 10, control.astype(int) + 10
    baseline, effect = rng.normal(-2.2, 0.5, count), rng.normal(-0.25, 0.15, count)
    rt = rng.binomial(nt, 1 / (1 + np.exp(-baseline - effect)))
    rc = rng.binomial(nc, 1 / (1 + np.exp(-baseline)))
    return pd.DataFrame({"rt": rt, "nt": nt, "rc": rc, "nc": nc})


def subjects(count, each=10, unbalanced=False):
    rng = np.random.default_rng(3)
    subject = np.sort(_labels(rng, count * each, count, unbalanced))
    days = rng.uniform(0, 9, len(subject))
    line = rng.normal(250, 25, count)[subject] + rng.normal(10, 6, count)[subject] * days
    return pd.DataFrame({"Reaction": rng.normal(line, 25), "Days": days, "Subject": subject})


def counties(count, distinct=False):
    """The book's populations are whole numbers near 50, so rows repeat. Distinct ones do not."""
    rng = np.random.default_rng(4)
    people = rng.lognormal(4, 1, count) if distinct else rng.normal(50, 5, count).round()
    return pd.DataFrame({"X": rng.poisson(people * rng.gamma(1, 0.1, count)), "N": people})


def plate(wells):
    rng = np.random.default_rng(5)
    well, time = np.repeat(np.arange(wells), 100), np.tile(np.arange(1, 101) / 10, wells)
    alpha, beta = rng.gamma(20, 1 / 40, wells)[well], rng.gamma(10, 1 / 100, wells)[well]
    count = rng.normal(1 / (beta + (1 / 5 - beta) * np.exp(-alpha * time)), 0.5)
    return pd.DataFrame({"replicate": well, "time": time, "count": count})
