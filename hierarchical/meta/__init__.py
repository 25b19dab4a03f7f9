"""Meta-analysis: of pairs of treatments, and of networks."""

from .deviance import residual_deviance
from .effects import (
    heterogeneity,
    number_needed_to_treat,
    odds_ratio,
    pooled_effect,
    risk_reduction,
)
from .factory import meta_analysis
from .forest import plot_forest
from .moderators import subgroups
from .networks import (
    Network,
    absolute_risk,
    league_table,
    network,
    node_split,
    plot_effects,
    plot_network,
    plot_ranks,
    rank_probabilities,
    relative_effects,
)
from .plots import plot_bubble, plot_funnel
from .recipe import MetaAnalysis
from .robustness import influence, prior_sensitivity, small_study_effects

RECIPES = (MetaAnalysis, Network)

__all__ = [
    "absolute_risk",
    "heterogeneity",
    "influence",
    "league_table",
    "meta_analysis",
    "network",
    "node_split",
    "number_needed_to_treat",
    "odds_ratio",
    "plot_bubble",
    "plot_effects",
    "plot_forest",
    "plot_funnel",
    "plot_network",
    "plot_ranks",
    "pooled_effect",
    "prior_sensitivity",
    "rank_probabilities",
    "relative_effects",
    "residual_deviance",
    "risk_reduction",
    "small_study_effects",
    "subgroups",
]
