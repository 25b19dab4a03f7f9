"""Predictions from a survival regression, with a value for each posterior draw."""

from .contrasts import contrast
from .curves import cumulative_hazard, cure_fraction, hazard, survival
from .lifetimes import mean, quantile, rmst, simulate
from .states import cumulative_incidence, mean_count, state_probability, time_in_state
from .waning import Waning
