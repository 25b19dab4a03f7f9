"""Plots of survival models. Each takes and returns matplotlib axes."""

from .checks import (
    plot_calibration,
    plot_predictive,
    plot_proportional_hazards,
    plot_residuals,
)
from .curves import plot_hazard, plot_survival
from .estimates import plot_coefficients, plot_curves, plot_ratio
from .families import plot_family
from .reliability import plot_life_stress, plot_probability, plot_weibull
from .states import plot_incidence, plot_mean_count, plot_states
