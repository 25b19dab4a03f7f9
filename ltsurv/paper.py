"""The models of AbuJarad, AbuJarad and Khan (2022), with the priors and coding of their code."""

from typing import Any

import pymc as pm

from . import datasets
from .model import regression
from .workflow import Prior
from .workflow.errors import check_choice

_CELL_TYPES = ("squamous", "smallcell", "adeno", "large")


def model(family: str, data: Any = None) -> pm.Model:
    """The paper's LTE or LTW regression of the veterans' lung cancer data.

    The priors are Normal(0, 1000) on each coefficient and HalfCauchy(5) on ``k``. Cell type enters
    as one number from 1 to 4. For an analysis of your own, `regression` treats it as a factor.

    Parameters
    ----------
    family : {"lte", "ltw"}
    data : DataFrame, optional
        With the columns of `datasets.veteran`, which is the default.

    Examples
    --------
    >>> lt.paper.model("ltw").coords["coef"]
    ('Intercept', 'karno', 'celltype', 'diagtime', 'age', 'prior', 'trt')
    """
    check_choice("family", family, ("lte", "ltw"))
    priors = dict.fromkeys(["beta[Intercept]", "beta"], Prior("Normal", mu=0, sigma=1000))
    if family == "ltw":
        priors["k"] = Prior("HalfCauchy", beta=5)
    return regression(
        datasets.veteran() if data is None else data,
        "karno + celltype + diagtime + age + prior + trt",
        time="time",
        event="status",
        family=family,
        scores={"celltype": _CELL_TYPES},
        priors=priors,
    )
