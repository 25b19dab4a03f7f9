"""Regressions with group terms, and the two common cases that have names of their own."""

from .counts import COUNTS, Rates, rates
from .margins import contrast, marginal_means, variance_shares
from .mixed import Multilevel, multilevel
from .plots import plot_effect, plot_groups, plot_residuals
from .slopes import Longitudinal, longitudinal
