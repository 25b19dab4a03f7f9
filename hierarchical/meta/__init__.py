"""Meta-analysis."""

from .effects import (
    heterogeneity,
    influence,
    mean_effect,
    meta_recipe,
    number_needed_to_treat,
    odds_ratio,
    risk_reduction,
)
from .factory import meta_analysis
from .recipe import MetaAnalysis
