"""Repeated measurements, and rates."""

from .counts import FAMILIES, Rates, rates
from .slopes import Longitudinal, longitudinal
