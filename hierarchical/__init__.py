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
