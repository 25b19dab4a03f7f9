"""Networks and three-level meta-analysis beside Stan, and the growth of time with the trials.

Each Stan program has several forms, and the fastest is the baseline. The three-level model is also
timed beside a form whose effects are all integrated out by hand, as ours are.
"""

from functools import partial

import inputs
import numpy as np
import pandas as pd
from cmdstan import Baseline
from efficiency import our_rate, stan_rate, versus
from harness import HERE, case, size, timed, times
from scipy import linalg, sparse

import hierarchical as hi


def network_data(arms):
    """The data of network.stan, for rows that are sorted by study."""
    treatments = pd.get_dummies(arms["treatment"], dtype=float).drop(columns="no_contact")
    designs, loadings = [], []
    for _, trial in arms.groupby("study"):
        basis = linalg.helmert(len(trial))
        designs.append(np.sqrt(2) * basis @ treatments.loc[trial.index].to_numpy())
        loadings.append((basis.T - np.average(basis.T, 0, trial["n"])) / np.sqrt(2))
    matrix = sparse.csr_array(linalg.block_diag(*loadings))
    data = {"A": len(arms), "S": len(designs), "T": treatments.shape[1] + 1, "W": matrix.nnz}
    data |= {"r": arms["quit"].values, "n": arms["n"].values, "X": np.vstack(designs)}
    data |= {"w": matrix.data, "v": matrix.indices + 1, "u": matrix.indptr + 1}
    return data | {"study": pd.factorize(arms["study"])[0] + 1}


@case("network", 20)
def network():
    arms, wide = hi.datasets.smoking().sort_values("study"), hi.Prior("Normal", sigma=100)
    priors = {"treatment_effect": wide, "baseline": wide}
    priors["effect_sd"] = hi.Prior("HalfNormal", sigma=5)
    factory = partial(hi.network, arms, events="quit", n="n", reference="no_contact", priors=priors)
    data, reported = network_data(arms), ["mu", "delta", "d", "tau"]
    stan = max(stan_rate(Baseline("network", data | {"centred": k}, reported), 3) for k in (0, 1))
    yield versus("Smoking network", our_rate(factory, 5), stan, 5)


def simulated_clusters(rows):
    rng = np.random.default_rng(4)
    district, variance = rng.integers(rows // 5, size=rows), rng.lognormal(-3.5, 0.8, rows)
    effect = rng.normal(0.2, 0.25, rows)[district] + rng.normal(0, 0.18, rows)
    return pd.DataFrame(
        {"district": district, "yi": rng.normal(effect, variance**0.5), "vi": variance}
    )


@case("three-level", 25)
def three_level():
    schools = pd.read_csv(HERE.parent / "references" / "school_calendars.csv")
    half = hi.Prior("HalfNormal")
    priors = {"effect_mean": hi.Prior("Normal", sigma=10), "effect_sd": half, "cluster_sd": half}
    columns = {"estimate": "yi", "variance": "vi", "cluster": "district"}
    ours = our_rate(partial(hi.meta_analysis, schools, **columns, priors=priors), 5)
    codes = pd.factorize(schools["district"])[0] + 1
    data = {"N": len(schools), "G": codes.max(), "cluster": codes}
    data |= {"y": schools["yi"].values, "v": schools["vi"].values}
    reported = ["mu", "tau", "omega", "level", "effect"]
    stan = [stan_rate(Baseline("three_level", data | {"form": k}, reported), 3) for k in (1, 2, 3)]
    yield versus("56 schools in 11 districts", ours, max(stan[:2]), 5)
    yield versus("The same, with Stan's effects all integrated out by hand", ours, stan[2], None)


@case("many-trials", 130)
def many_trials():
    estimates = {"estimate": "yi", "variance": "vi"}
    for what, simulate, options in [
        ("estimates", simulated_clusters, estimates),
        ("estimates in clusters", simulated_clusters, estimates | {"cluster": "district"}),
        ("trials with events", inputs.trials, {}),
    ]:

        def fit(table, options=options):
            return hi.fit(hi.meta_analysis(table, **options), random_seed=1, progressbar=False)

        tables = map(simulate, size((100, 500, 5000), (30, 30, 60)))
        _, few, many = (timed(fit, table)[0] for table in tables)
        yield times(f"5,000 {what}", many, "500", few, most=12)
