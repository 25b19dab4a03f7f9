"""The models of chapter 17 of Lambert's *A Student's Guide to Bayesian Statistics*.

Each is a call of a factory with the book's priors and coding.
"""

from typing import Any

import pymc as pm

from ltsurv.workflow.errors import check_choice
from ltsurv.workflow.inputs import Prior

from . import datasets
from .book_bacteria import bacteria
from .meta import meta_analysis
from .regressions import COUNTS, longitudinal, rates

__all__ = ["bacteria", "beta_blockers", "cancer", "sleep"]


def beta_blockers(pooling: str = "partial", data: Any = None) -> pm.Model:
    r"""Build the meta-analysis of problem 17.1.

    The control arm has log odds :math:`\mu_i` and the treated arm :math:`\mu_i + \delta_i`, where
    :math:`\mu_i` and :math:`\delta_i` are each Normal(0, 10). Partial pooling makes
    :math:`\delta_i` Normal(:math:`d, \sigma`), with :math:`d` Normal(0, 10) and :math:`\sigma`
    HalfCauchy(2.5).

    Parameters
    ----------
    pooling : {"partial", "none", "complete"}
    data : DataFrame, optional
        With columns ``rt``, ``nt``, ``rc`` and ``nc``. The default is the bundled trials.

    Examples
    --------
    >>> len(hi.book.beta_blockers("partial").coords["study"])
    22
    """
    data = datasets.beta_blockers() if data is None else data
    wide = Prior("Normal", sigma=10)
    population = {"effect_mean": wide, "effect_sd": Prior("HalfCauchy", beta=2.5)}
    priors = {"baseline": wide} | (population if pooling == "partial" else {"effect": wide})
    study = "trial" if "trial" in data else None
    return meta_analysis(data, study=study, pooling=pooling, coding="control", priors=priors)


def sleep(pooling: str = "partial", data: Any = None) -> pm.Model:
    """Build the model of reaction times of problem 17.2.

    Intercepts and slopes are Normal(0, 250), and the noise is HalfNormal(50). Under partial
    pooling they are independent: intercepts have a mean that is Normal(100, 100) and an SD that
    is HalfCauchy(5), and slopes Normal(10, 5) and HalfCauchy(1).

    Parameters
    ----------
    pooling : {"partial", "none", "complete"}
    data : DataFrame, optional
        With columns ``Reaction``, ``Days`` and ``Subject``. The default is the bundled study.

    Examples
    --------
    >>> len(hi.book.sleep("none").coords["group"])
    18
    """
    priors = {"sigma": Prior("HalfNormal", sigma=50)}
    if pooling == "partial":
        priors["intercept_mean"] = Prior("Normal", mu=100, sigma=100)
        priors["intercept_sd"] = Prior("HalfCauchy", beta=5)
        priors["slope_mean"] = Prior("Normal", mu=10, sigma=5)
        priors["slope_sd"] = Prior("HalfCauchy", beta=1)
    else:
        priors["intercept"] = priors["slope"] = Prior("Normal", sigma=250)
    return longitudinal(
        datasets.sleep() if data is None else data,
        y="Reaction",
        time="Days",
        group="Subject",
        pooling=pooling,
        correlated=False,
        priors=priors,
    )


def cancer(family: str = "poisson", data: Any = None) -> pm.Model:
    """Build the model of cancer counts of problem 17.4.

    The rate is Normal(0.5, 0.5) truncated at zero, and ``kappa`` is LogNormal(0, 0.5).

    Parameters
    ----------
    family : {"poisson", "negative_binomial"}
    data : DataFrame, optional
        With columns ``X`` (cases) and ``N`` (population). The default is the bundled simulation.

    Examples
    --------
    >>> [rv.name for rv in hi.book.cancer("negative_binomial").free_RVs]
    ['rate', 'kappa']
    """
    check_choice("family", family, COUNTS)
    priors = {"rate": Prior("TruncatedNormal", mu=0.5, sigma=0.5, lower=0)}
    if family == "negative_binomial":
        priors["kappa"] = Prior("LogNormal", sigma=0.5)
    data = datasets.cancer() if data is None else data
    return rates(data, count="X", exposure="N", family=family, priors=priors)
