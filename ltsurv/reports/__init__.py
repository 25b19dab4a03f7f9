"""Tables for a report: ratios, and several models side by side."""

from .overview import overview
from .ratios import Kind, ratio_curve, ratio_draws, ratios, typical_row
