"""Network meta-analysis."""

from .effects import absolute_risk, league_table, rank_probabilities, relative_effects
from .factory import network
from .plots import plot_effects, plot_network, plot_ranks
from .recipe import Network
from .splitting import node_split
