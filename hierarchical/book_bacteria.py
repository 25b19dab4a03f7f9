"""The three models of bacterial growth in section 17.3 of Lambert's book."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from pytensor.tensor import TensorVariable

from ltsurv.workflow.errors import DataError, check_choice
from ltsurv.workflow.inputs import Prior, Table
from ltsurv.workflow.modelling import POOLINGS, ModelBuilder, adopt_effects, new_model

from . import datasets
from .odes import ODERecipe, Specification, logistic, solved_by

_RATE = Prior("TruncatedNormal", mu=0, sigma=2, lower=0, upper=2)
_INITIAL = Prior("TruncatedNormal", mu=5, sigma=2, lower=0, upper=10)
# The mean and SD of the priors of each Gamma population's shape and rate.
_POPULATIONS = {"alpha": {"a": (20, 5), "b": (40, 5)}, "beta": {"c": (10, 3), "d": (100, 5)}}


def _rhs(t: Any, y: Any, p: Any) -> dict[str, Any]:
    return {"N": p.alpha * y.N * (1 - p.beta * y.N)}


def _solution(t: Any, y0: Any, p: Any) -> dict[str, Any]:
    return {"N": logistic(t, y0.N, p.alpha, p.beta)}


class BacteriaRecipe(ODERecipe):
    """Logistic growth with the book's names, priors and Gamma populations."""

    factory = "book.bacteria"
    monotone = True

    def specify(self) -> Specification:
        pooling = self.options["pooling"]
        check_choice("pooling", pooling, POOLINGS)
        return Specification.of(
            **solved_by(self.options["solver"], _rhs, _solution),
            y="count",
            time="time",
            group="replicate",
            parameters={"alpha": _RATE, "beta": _RATE, "n0": _INITIAL},
            initial={"N": "n0"},
            pooling={"alpha": pooling, "beta": pooling, "n0": "complete"},
        )

    def title(self) -> str:
        return "The book's logistic growth"

    def noise_prior(self, readings: Any, values: np.ndarray) -> Prior:
        return Prior("HalfCauchy", beta=1)

    def declare_system(self, builder: ModelBuilder) -> dict[str, TensorVariable]:
        if self.options["pooling"] != "partial":
            return super().declare_system(builder)
        start = dict(zip(("alpha", "beta", "n0"), np.exp(self.start.values.T), strict=True))
        (replicates,) = self.factors
        builder.add_factor(replicates)
        p = {"n0": builder.parameter("n0", _INITIAL, start["n0"][0])}
        for name, population in _POPULATIONS.items():
            shape, rate = (
                builder.parameter(key, Prior("TruncatedNormal", mu=mu, sigma=sd, lower=0), mu)
                for key, (mu, sd) in population.items()
            )
            p[name] = pm.Gamma(name, shape, rate, dims=replicates.dim)
            builder.start[name] = start[name]
            gamma = partial(pm.Gamma.dist, shape, rate)
            adopt_effects(builder, replicates, name, gamma, pooled=True)
        return p


def _long(data: Any) -> Any:
    """One row for each count, from the book's column for each replicate."""
    table = Table(data, kept=True)
    if "replicate" in table or "count" in table:
        return table.frame
    wide = [name for name in table.frame if str(name)[:1] == "V" and str(name)[1:].isdigit()]
    if not wide:
        raise DataError(
            'The table needs the columns "replicate", "time" and "count", or those of the '
            'book\'s file: "time", "V1", "V2" and so on.'
        )
    time = table.numbers("time")
    parts = [{"replicate": int(k[1:]), "time": time, "count": table.numbers(k)} for k in wide]
    return pd.concat(map(pd.DataFrame, parts), ignore_index=True)


def bacteria(pooling: str, data: Any = None, solver: str = "cvodes") -> pm.Model:
    r"""The book's models of bacterial growth (problems 17.3.2, 17.3.4 and 17.3.5).

    Counts are :math:`\mathrm{Normal}(N(t), \sigma)`, where :math:`dN/dt = \alpha N (1 - \beta N)`
    and all replicates start from ``n0`` at time 0. The priors are those of the book's code:
    :math:`\sigma \sim \mathrm{HalfCauchy}(1)`, and ``n0`` is Normal(5, 2) between 0 and 10.

    Parameters
    ----------
    pooling : {"complete", "none", "partial"}
        Under the first two, ``alpha`` and ``beta`` are Normal(0, 2) between 0 and 2. Under
        "partial" they are Gamma(a, b) and Gamma(c, d), and ``a``, ``b``, ``c`` and ``d`` are
        Normal(20, 5), Normal(40, 5), Normal(10, 3) and Normal(100, 5), above 0.
    data : DataFrame, optional
        The book's ``hierarchical_ode.csv`` as ``pd.read_csv`` returns it, or a table with the
        columns of the default, the simulated `datasets.bacteria`.
    solver : {"cvodes", "exact"}

    Returns
    -------
    pm.Model

    Examples
    --------
    >>> sorted(rv.name for rv in hi.book.bacteria("partial", solver="exact").free_RVs)
    ['a', 'alpha', 'b', 'beta', 'c', 'd', 'n0', 'sigma']
    """
    table = datasets.bacteria() if data is None else _long(data)
    return new_model(BacteriaRecipe, table, {"pooling": pooling, "solver": solver})
