"""What every model shares: tables, priors, fitting, criteria and storage.

Nothing here knows any particular model. Both packages offer the names in ``__all__``.
"""

from .errors import (
    ConvergenceWarning,
    DataError,
    DataWarning,
    FitWarning,
    LimitError,
    PriorWarning,
    ReliabilityWarning,
    SamplingError,
    StorageError,
)
from .inputs import Prior
from .numerics import summarize
from .results import Fit, fit, fit_all, p_values, posterior_predictive, sample_prior
from .scoring import Evidence, bayes_factor, compare, elpd, log_evidence

__all__ = [
    "ConvergenceWarning",
    "DataError",
    "DataWarning",
    "Evidence",
    "Fit",
    "FitWarning",
    "LimitError",
    "Prior",
    "PriorWarning",
    "ReliabilityWarning",
    "SamplingError",
    "StorageError",
    "bayes_factor",
    "compare",
    "elpd",
    "fit",
    "fit_all",
    "log_evidence",
    "p_values",
    "posterior_predictive",
    "sample_prior",
    "summarize",
]
