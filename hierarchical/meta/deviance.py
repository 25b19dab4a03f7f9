"""How closely a meta-analysis or a network fits each study."""

import numpy as np
import pandas as pd

from ltsurv.workflow.results import Fit

from .effects import synthesis_recipe


def residual_deviance(fit: Fit) -> pd.DataFrame:
    """Each study's posterior mean deviance from a model that would fit it exactly.

    Where the model fits, the deviance is about 1 for each data point: an arm with events, or a
    contrast. Its sum with the leverage is the DIC that guides to network meta-analysis report.

    Returns
    -------
    DataFrame
        For each study, its data ``points``, its ``deviance`` and its ``leverage``, which is that
        deviance less the one at the posterior mean of its fitted values.

    Examples
    --------
    >>> model = hi.network(hi.datasets.smoking(), events="quit", n="n", pooling="common")
    >>> hi.residual_deviance(hi.fit(model, random_seed=1)).sum().round(-1).tolist()
    [50.0, 270.0, 30.0]
    """
    from scipy.special import kl_div

    recipe = synthesis_recipe(fit)
    rows, counts = recipe.fitted_rows(), recipe.counts
    totals = np.zeros((2, len(recipe.subjects)))
    for position, (name, observed) in enumerate(recipe.outcome().items()):
        fitted = recipe.means(fit.draws, rows, name)
        fitted = np.vstack([fitted, fitted.mean(axis=0)])
        if not counts:
            deviance = ((observed - fitted) / rows[f"{name}_error"]) ** 2
        else:
            size = counts.sizes[:, position]
            deviance = 2 * kl_div(observed, fitted)
            deviance += 2 * kl_div(size - observed, (size - fitted).clip(0)) if counts.binary else 0
        totals += deviance[:-1].mean(axis=0), deviance[-1]
    columns = {"points": recipe.points().sum(axis=1), "deviance": totals[0]}
    studies = pd.Index(recipe.studies.labels.tolist(), name="study")
    return pd.DataFrame(columns | {"leverage": totals[0] - totals[1]}, studies)
