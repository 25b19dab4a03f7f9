"""Meta-analysis: of pairs of treatments, and of networks."""

from .effects import (
    heterogeneity,
    number_needed_to_treat,
    odds_ratio,
    pooled_effect,
    risk_reduction,
    subgroups,
)
from .factory import meta_analysis
from .forest import plot_forest
from .plots import plot_bubble, plot_funnel
from .recipe import MetaAnalysis
from .robustness import influence, prior_sensitivity, small_study_effects

RECIPES = (MetaAnalysis,)

__all__ = [
    "heterogeneity",
    "influence",
    "meta_analysis",
    "number_needed_to_treat",
    "odds_ratio",
    "plot_bubble",
    "plot_forest",
    "plot_funnel",
    "pooled_effect",
    "prior_sensitivity",
    "risk_reduction",
    "small_study_effects",
    "subgroups",
]
