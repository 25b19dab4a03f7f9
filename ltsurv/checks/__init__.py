"""Checks of a survival or multi-state model against the data, whatever their censoring."""

from .counting import aalen_johansen, nelson_aalen
from .estimators import kaplan_meier
from .predictive import predictive_check, residuals
from .proportional import proportional_hazards
from .scores import auc, brier_score, calibration, calibration_slope, concordance
