"""Event histories, simulated without the package."""

from functools import partial

import numpy as np
import pandas as pd
from lifetimes import FAMILIES, KNOTS, first_below
from truth import draw, half_normal, log_normal, normal

import ltsurv as lt

COLUMNS = {"entry": "start", "time": "stop", "event": "event", "id": "id"}
ILLNESS = [("well", "ill"), ("well", "dead"), ("ill", "dead")]
RECOVERY = [*ILLNESS, ("ill", "well")]


def along(baseline, etas, edges, ageing, t):
    """Survival to each person's time, when ``etas[j]`` holds from ``edges[j]`` to the next."""
    spans = np.clip(t, edges[:-1], edges[1:])
    if ageing:
        return baseline(((spans - edges[:-1]) * np.exp(-etas)).sum(axis=0), 0.0)
    with np.errstate(invalid="ignore", divide="ignore"):
        lasted = baseline(spans, etas) / baseline(np.maximum(edges[:-1], 1e-300), etas)
    return np.where(t > edges[:-1], np.nan_to_num(lasted), 1).prod(axis=0)


def treated_for_a_while(rng, family, truth, people, ageing, cured=0.0):
    """Start/stop rows of people whose treatment begins and ends at times of their own."""
    survival, shapes = FAMILIES[family]
    baseline = partial(survival, **{name: truth[name] for name in shapes})
    x, end = rng.normal(0.5, 1, people), rng.uniform(1.5, 3, people)
    changes = np.cumsum(rng.exponential(0.6, (2, people)), axis=0)
    edges = np.vstack([np.zeros(people), np.minimum(changes, end), end])
    treated = np.array([0, 1, 0])[:, None]
    etas = truth["beta"][0] + truth["beta"][1] * x + truth["beta"][2] * treated

    def alive(t):
        return cured + (1 - cured) * along(baseline, etas, edges, ageing, t)

    level = rng.uniform(size=people)
    with np.errstate(over="ignore"):
        died, last = alive(end) <= level, first_below(alive, level, np.full(people, 1e-40), end)
    rows = {"id": np.arange(people), "x": x, "treated": treated, "start": edges[:-1]}
    rows |= {"stop": np.minimum(edges[1:], last), "event": died & (last <= edges[1:])}
    table = pd.DataFrame({k: np.broadcast_to(v, etas.shape).T.ravel() for k, v in rows.items()})
    return table[table["start"] < table["stop"]].reset_index(drop=True)


def wander(rng, hazards, clock, end, state, start=0.0, since=None):
    """Follow people through Weibull ``hazards``, {(from, to): (log scales, shape)}, to their ends.

    Each stay is a row, whose ``event`` is the state entered or "none".
    """
    people = np.arange(len(end))
    now, where = np.full(len(end), float(start)), np.full(len(end), state, dtype=object)
    origin, stays = np.full(len(end), float(start if since is None else since)), []
    while people.size:
        stop, entered = end[people].copy(), np.full(people.size, "none", dtype=object)
        zero = origin * (clock == "reset")
        for (source, target), (eta, k) in hazards.items():
            scale = np.exp(np.broadcast_to(eta, end.shape)[people])
            spent = ((now - zero) / scale) ** k + rng.exponential(size=people.size)
            time = np.maximum(zero + scale * spent ** (1 / k), now * (1 + 1e-7))
            sooner = (where == source) & (time < stop)
            stop[sooner], entered[sooner] = time[sooner], target
        stays.append({"id": people, "start": now, "stop": stop, "state": where, "event": entered})
        on = np.isin(entered, [source for source, _ in hazards])
        people, now, origin, where = people[on], stop[on], stop[on], entered[on]
    table = pd.concat(map(pd.DataFrame, stays))
    return table.sort_values(["id", "start"]).reset_index(drop=True)


def changing(rng, family, ageing, cure=False):
    priors = {"beta": normal(0, 0.7), **FAMILIES[family][1]}
    priors |= {"cure_beta": normal(-0.5, 0.8)} if cure else {}
    truth = draw(priors, rng, beta=3, cure_beta=1, spline_steps=len(KNOTS))
    cured = 1 / (1 + np.exp(-truth["cure_beta"][0])) if cure else 0.0
    table = treated_for_a_while(rng, family, truth, 60, ageing, cured)
    priors["beta[Intercept]"] = priors["beta"]
    if cure:
        priors["cure_beta[Intercept]"] = priors.pop("cure_beta")
    options = {"cure": cure, "knots": KNOTS if family == "spline" else None, "priors": priors}
    return lt.regression(table, "x + treated", family=family, **options, **COLUMNS), truth


def moving(rng, moves, clock, groups=0):
    """With one move from a state to itself, the events are recurrent and each person is a group."""
    recurrent, people = len(moves) == 1, 60
    x, group = rng.normal(0, 1, people), np.arange(people) * max(groups, 1) // people
    priors = {
        "beta": normal(0, 0.3),
        "beta[Intercept]": normal(0.5, 0.3),
        "k": log_normal(1.1, 0.2),
    }
    priors |= {"frailty_sd": half_normal(0.4)} if groups else {}
    hazards, truth = {}, {}
    for source, target in moves:
        own = draw(priors, rng)
        own["beta"] = np.array([own.pop("beta[Intercept]"), own["beta"]])
        eta = own["beta"][0] + own["beta"][1] * x
        if groups:
            own["frailty"] = rng.normal(0, own["frailty_sd"], groups)
            eta = eta + own["frailty"][group]
        hazards[source, target] = eta, own["k"]
        competing = len({source for source, _ in moves}) == 1
        part = "" if recurrent else f"{target}." if competing else f"{source}->{target}."
        truth |= {part + name: value for name, value in own.items()}
    table = wander(rng, hazards, clock, rng.uniform(1.5, 3, people), "well")
    table = table.assign(x=x[table["id"]], group=group[table["id"]])
    options = {"family": "weibull", "clock": clock, "priors": priors, "censored": "none"}
    options |= COLUMNS | {"frailty": "group" if groups else None}
    if recurrent:
        return lt.regression(table, "x", recurrent=True, **options), truth
    return lt.multistate(table, "x", initial="well", transitions=moves, **options), truth


CASES = {
    "states-frailty": (partial(moving, moves=ILLNESS, clock="forward", groups=5), "auto"),
    "recurrent": (partial(moving, moves=[("well", "well")], clock="forward", groups=60), "auto"),
    "recurrent-gaps": (partial(moving, moves=[("well", "well")], clock="reset", groups=60), "auto"),
    "states-forward": (partial(moving, moves=RECOVERY, clock="forward"), "auto"),
    "states-reset": (partial(moving, moves=RECOVERY, clock="reset"), "auto"),
    "competing-risks": (partial(moving, moves=ILLNESS[:2], clock="forward"), "auto"),
    "changing-ltw": (partial(changing, family="ltw", ageing=True), "auto"),
    "changing-spline": (partial(changing, family="spline", ageing=False), "auto"),
    "changing-cure": (partial(changing, family="weibull", ageing=False, cure=True), "auto"),
}
