"""Multilevel regressions, beside rstanarm, Bambi and lme4, and on large tables."""

from functools import partial

import pandas as pd
from efficiency import our_rate
from harness import HERE, Row, case, figure, in_new_process, in_r, size, timed, times
from peers import peer
from scale import memory

import hierarchical as hi

MODELS = {
    "cbpp": (hi.datasets.cbpp, "incidence ~ period + (1 | herd)", "size"),
    "VerbAgg": (
        hi.datasets.verbal_aggression,
        "r2 ~ Anger + Gender + btype + situ + (1 | id) + (1 | item)",
        None,
    ),
}
RSTANARM = {"cbpp": (4, 1000), "VerbAgg": (2, 1000)}  # its chains, and their draws and warm-up


def beside_peers(name):
    table, formula, trials = MODELS[name]
    factory = partial(hi.multilevel, table(), formula, family="binomial", trials=trials)
    ours, how = our_rate(factory, 3)
    for label, least, run, (chains, draws) in [
        ("rstanarm", 50, partial(in_r, "mixed"), RSTANARM[name]),
        ("Bambi", 20, partial(peer, "bambi_mixed"), (4, 1000)),
    ]:
        found = run(name, chains, size(draws, 20))
        theirs, length = found["ess"] / found["seconds"], f"{chains} x ({draws:,} + {draws:,})"
        against = f"{label}: {figure(theirs)} ESS/s ({length}, {figure(found['seconds'])} s)"
        yield Row(name, f"{figure(ours)} ESS/s ({how})", against, ours / theirs, least=least)


case("cbpp", 25)(partial(beside_peers, "cbpp"))
case("verbagg", 180)(partial(beside_peers, "VerbAgg"))


@case("insteval", 30)
def insteval():
    ratings = pd.read_csv(HERE.parent / "references" / "insteval.csv.xz")

    def fit(table, **options):
        model = hi.multilevel(table, "y ~ service + (1 | s) + (1 | d) + (1 | dept)")
        return hi.fit(model, random_seed=1, progressbar=False, **options)

    fit(ratings[:4000], draws=20)
    ours, found = timed(fit, ratings[: size(None, 4000)])
    what = f"InstEval, {'converged' if found.diagnostics.converged else 'NOT converged'}"
    theirs = in_r("mixed", "insteval")["seconds"]
    yield times(f"{what} (ESS {figure(found.diagnostics.ess)})", ours, "lmer", theirs, most=10)


def million(family):
    (small, large), peak = in_new_process("multilevel", family, size([10**5, 10**6], [4000, 8000]))
    what = f"{family}, 1,000,000 rows in 50,000 groups crossed with 100"
    yield times(what, large, "a tenth of the rows and groups", small, most=12)
    yield memory(f"{family}: peak memory", peak, 4)


case("million-multilevel", 180)(partial(million, "normal"))
case("million-multilevel-binary", 250)(partial(million, "binomial"))
