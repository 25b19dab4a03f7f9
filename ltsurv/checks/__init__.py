"""Checks of a survival regression against the data, whatever their censoring."""

from .estimators import kaplan_meier
from .predictive import predictive_check, residuals
from .scores import brier_score, calibration, concordance
