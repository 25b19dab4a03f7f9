"""Predictions of states and of counts of events, by integration."""

from .flows import first_moves
from .occupancy import (
    cumulative_incidence,
    mean_count,
    measured,
    recurrent_recipe,
    state_probability,
    time_in_state,
)
from .population import Population
from .process import Measure
