"""Checks of a survival or multi-state model against the data, whatever their censoring."""

from .counting import aalen_johansen, nelson_aalen
from .estimators import kaplan_meier
from .folds import without_each_fold
from .predictive import predictive_check, residuals
from .proportional import proportional_hazards
from .samples import Forecasts, target_of
from .scores import auc, auc_of, brier_of, brier_score, calibration, calibration_slope, concordance
