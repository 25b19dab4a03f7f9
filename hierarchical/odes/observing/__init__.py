"""From a solution to its measurements: the `errors`, the `readings`, and any `trends` left over."""

from .errors import ERRORS
from .readings import Measured, Readings
from .trends import trend
