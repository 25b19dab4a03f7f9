"""Bayesian hierarchical models: meta-analysis, repeated measurements, rates and ODEs."""

from ltsurv.workflow import (
    ConvergenceWarning,
    DataError,
    DataWarning,
    Evidence,
    Fit,
    LimitError,
    Prior,
    PriorWarning,
    ReliabilityWarning,
    SamplingError,
    StorageError,
    bayes_factor,
    compare,
    elpd,
    fit,
    fit_all,
    log_evidence,
    p_values,
    posterior_predictive,
    sample_prior,
    summarize,
)

from . import book, datasets
from .counts import rates
from .loading import load
from .meta import meta_analysis
from .odes.factory import ode
from .odes.growth_curves import growth
from .plots import plot_forest, plot_shrinkage, plot_trajectories
from .predictions import new_group, predict
from .slopes import longitudinal
from .trials import heterogeneity, influence, number_needed_to_treat, odds_ratio, risk_reduction

__all__ = [
    "ConvergenceWarning",
    "DataError",
    "DataWarning",
    "Evidence",
    "Fit",
    "LimitError",
    "Prior",
    "PriorWarning",
    "ReliabilityWarning",
    "SamplingError",
    "StorageError",
    "bayes_factor",
    "book",
    "compare",
    "datasets",
    "elpd",
    "fit",
    "fit_all",
    "growth",
    "heterogeneity",
    "influence",
    "load",
    "log_evidence",
    "longitudinal",
    "meta_analysis",
    "new_group",
    "number_needed_to_treat",
    "odds_ratio",
    "ode",
    "p_values",
    "plot_forest",
    "plot_shrinkage",
    "plot_trajectories",
    "posterior_predictive",
    "predict",
    "rates",
    "risk_reduction",
    "sample_prior",
    "summarize",
]
