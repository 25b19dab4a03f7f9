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
from .forest import plot_forest
from .recipe import MetaAnalysis

RECIPES = (MetaAnalysis,)

__all__ = [
    "heterogeneity",
    "influence",
    "meta_analysis",
    "number_needed_to_treat",
    "odds_ratio",
    "plot_forest",
    "risk_reduction",
]
