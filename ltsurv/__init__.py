"""Bayesian survival regression on PyMC."""

from . import datasets, families, paper, workflow
from .checks import brier_score, calibration, concordance, kaplan_meier, predictive_check, residuals
from .distributions import LTE, LTW
from .families import FAMILIES, Family, Shape, log_transform
from .model import load, regression
from .plots import (
    plot_calibration,
    plot_coefficients,
    plot_curves,
    plot_family,
    plot_hazard,
    plot_predictive,
    plot_residuals,
    plot_survival,
    plot_weibull,
)
from .predictions import (
    contrast,
    cumulative_hazard,
    cure_fraction,
    hazard,
    mean,
    quantile,
    ratios,
    rmst,
    simulate,
    survival,
)
from .workflow import *

__all__ = [
    "FAMILIES",
    "LTE",
    "LTW",
    "Family",
    "Shape",
    "brier_score",
    "calibration",
    "concordance",
    "contrast",
    "cumulative_hazard",
    "cure_fraction",
    "datasets",
    "families",
    "hazard",
    "kaplan_meier",
    "load",
    "log_transform",
    "mean",
    "paper",
    "plot_calibration",
    "plot_coefficients",
    "plot_curves",
    "plot_family",
    "plot_hazard",
    "plot_predictive",
    "plot_residuals",
    "plot_survival",
    "plot_weibull",
    "predictive_check",
    "quantile",
    "ratios",
    "regression",
    "residuals",
    "rmst",
    "simulate",
    "survival",
]
__all__ += workflow.__all__
