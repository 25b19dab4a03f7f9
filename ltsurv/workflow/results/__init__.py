"""A fit: how it is made, printed, replicated, saved and loaded."""

from . import loading
from .contrasts import arms, compared
from .display import findings
from .fits import Fit
from .fitting import fit, fit_all
from .format1 import at_mean, coefficients, default, with_factors
from .groups import CHOICES, Choices, Placement, effects_for, new_effects, population_map
from .labelling import told_apart
from .plotting import (
    GUIDE,
    INK,
    MOST_CURVES,
    band,
    canvas,
    colour,
    intervals,
    legend,
    literal,
    new_panels,
    plain_log_ticks,
    shared_legend,
)
from .predictive import check_proper, p_values, posterior_predictive, replicate, sample_prior
