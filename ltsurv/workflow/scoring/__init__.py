"""Criteria, refits, comparisons and the evidence."""

from .comparison import compare, elpd
from .criteria import assign_folds
from .evidence import Evidence, bayes_factor, log_evidence
from .holdout import Holdout
from .refits import Refit, refit, require_refit
