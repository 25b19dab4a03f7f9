"""Compare each comparison's direct evidence with what the rest of the network says."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ltsurv.workflow.modelling import build
from ltsurv.workflow.numerics import statistics
from ltsurv.workflow.results import Fit
from ltsurv.workflow.seeds import Seed

from ..effects import two_sided
from ..robustness import fit_like
from .effects import levels, network_recipe
from .recipe import Network


def node_split(
    fit: Fit,
    comparisons: Sequence[Sequence[Any]] | None = None,
    *,
    prob: float = 0.95,
    executor: Any = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> pd.DataFrame:
    """Refit a network once for each comparison, letting its direct and indirect evidence differ.

    In a trial of three or more arms, the difference is shared equally by the two arms compared.

    Parameters
    ----------
    fit : Fit
    comparisons : list of (treatment, versus), optional
        The default is every pair that has both kinds of evidence.
    prob, executor, random_seed, progressbar
        As in `influence`.

    Returns
    -------
    DataFrame
        For each comparison: the ``trials`` that make it; the median ``network``, ``direct`` and
        ``indirect`` effects and their ``inconsistency`` (direct over indirect for ratios, and else
        direct less indirect), each with ``_lower`` and ``_upper`` ends; and ``p``, twice the
        probability that the inconsistency points the other way. It is not adjusted for the number
        of comparisons.

    Examples
    --------
    >>> trials = pd.DataFrame({"study": [1, 2, 3], "treatment": [*"BCC"], "versus": [*"ABA"]})
    >>> columns = {"versus": "versus", "estimate": "y", "se": "se", "pooling": "common"}
    >>> fit = hi.fit(hi.network(trials.assign(y=[1, 1, 5], se=0.1), **columns), random_seed=1)
    >>> hi.node_split(fit, [("C", "A")], random_seed=1)[["direct", "indirect"]].round(1).values
    array([[5., 2.]])
    """
    recipe = network_recipe(fit)
    whole = levels(recipe, fit.draws)[:, 0]
    if recipe.options["split"] is not None:
        raise ValueError("This fit is already split. Pass the fit of the whole network.")
    if comparisons is None:
        pairs = recipe.layout.pairs(recipe.reference)
        pairs = pairs[recipe.structure.can_split(pairs)]
    else:
        if not all(isinstance(each, tuple | list) for each in comparisons):
            raise ValueError(
                f'comparisons= takes a list of pairs, such as [("B", "A")], not {comparisons!r}.'
            )
        pairs = np.array([recipe.layout.pair(each, "comparisons")[0] for each in comparisons])
    if not len(pairs):
        raise ValueError(
            "No comparison has both direct and indirect evidence: that takes a loop of different "
            "trials. Consistency cannot be checked in this network."
        )
    names, table = recipe.treatments.tolist(), recipe.table.used()
    labels = [(names[one], names[other]) for one, other in pairs]
    options = recipe.settled() | {"priors": fit.priors}
    models = {
        f"{pair[0]} against {pair[1]}": build(Network(table, options | {"split": pair}))
        for pair in labels
    }
    fits = fit_like(
        fit, models, executor=executor, random_seed=random_seed, progressbar=progressbar
    )

    rows, trials = [], recipe.layout.trials_of_pairs()
    for (one, other), each in zip(pairs, fits.values(), strict=True):
        rest, gap = levels(recipe, each.draws)[:, 0], each.draws["inconsistency"]
        indirect = rest[:, one] - rest[:, other]
        found = {"network": whole[:, one] - whole[:, other], "direct": indirect + gap}
        row = {"trials": trials[one, other]}
        for name, draws in (found | {"indirect": indirect, "inconsistency": gap}).items():
            ends = recipe.measure.natural(statistics(draws[:, None], prob)[2:, 0])
            row |= dict(zip((name, f"{name}_lower", f"{name}_upper"), ends, strict=True))
        rows.append(row | {"p": two_sided(gap)})
    return pd.DataFrame(rows, pd.MultiIndex.from_tuples(labels, names=["treatment", "versus"]))
