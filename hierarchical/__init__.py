"""Bayesian hierarchical models: meta-analysis, repeated measurements, rates and ODEs."""

from ltsurv import workflow
from ltsurv.workflow import *

from . import book, datasets
from .loading import load
from .meta import (
    heterogeneity,
    influence,
    meta_analysis,
    number_needed_to_treat,
    odds_ratio,
    risk_reduction,
)
from .odes import growth, ode
from .outcomes import new_group, predict
from .plots import plot_forest, plot_shrinkage, plot_trajectories
from .regressions import longitudinal, rates

__all__ = [
    "book",
    "datasets",
    "growth",
    "heterogeneity",
    "influence",
    "load",
    "longitudinal",
    "meta_analysis",
    "new_group",
    "number_needed_to_treat",
    "odds_ratio",
    "ode",
    "plot_forest",
    "plot_shrinkage",
    "plot_trajectories",
    "predict",
    "rates",
    "risk_reduction",
]
__all__ += workflow.__all__
