"""Bayesian hierarchical models: multilevel regression, meta-analysis, ODEs and joint models."""

from ltsurv import workflow
from ltsurv.workflow import *

from . import book, datasets, meta
from .joint import forecast, joint, landmark_scores, plot_forecast
from .loading import load
from .meta import *
from .odes import from_nonmem, growth, ode
from .outcomes import new_group, predict
from .plots import plot_shrinkage
from .regressions import (
    contrast,
    longitudinal,
    marginal_means,
    multilevel,
    plot_effect,
    plot_groups,
    plot_residuals,
    rates,
    variance_shares,
)
from .trajectories import plot_trajectories

__all__ = [
    "book",
    "contrast",
    "datasets",
    "forecast",
    "from_nonmem",
    "growth",
    "joint",
    "landmark_scores",
    "load",
    "longitudinal",
    "marginal_means",
    "multilevel",
    "new_group",
    "ode",
    "plot_effect",
    "plot_forecast",
    "plot_groups",
    "plot_residuals",
    "plot_shrinkage",
    "plot_trajectories",
    "predict",
    "rates",
    "variance_shares",
]
__all__ += meta.__all__
__all__ += workflow.__all__
