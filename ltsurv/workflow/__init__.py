"""What every model shares: tables, priors, fitting, criteria and storage.

Nothing here knows any particular model.
"""

from .comparison import compare, elpd
from .errors import (
    ConvergenceWarning,
    DataError,
    DataWarning,
    LimitError,
    PriorWarning,
    ReliabilityWarning,
    SamplingError,
    StorageError,
)
from .evidence import Evidence, bayes_factor, log_evidence
from .fits import Fit
from .predictive import p_values, posterior_predictive, sample_prior
from .priors import Prior
from .sampling import fit, fit_all
from .summaries import summarize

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
