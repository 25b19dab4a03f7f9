"""Bayesian hierarchical models: meta-analysis, repeated measurements, rates and ODEs."""

from ltsurv import workflow
from ltsurv.workflow import *

from . import book, datasets, meta
from .loading import load
from .meta import *
from .odes import growth, ode
from .outcomes import new_group, predict
from .plots import plot_shrinkage, plot_trajectories
from .regressions import longitudinal, rates

__all__ = [
    "book",
    "datasets",
    "growth",
    "load",
    "longitudinal",
    "new_group",
    "ode",
    "plot_shrinkage",
    "plot_trajectories",
    "predict",
    "rates",
]
__all__ += meta.__all__
__all__ += workflow.__all__
