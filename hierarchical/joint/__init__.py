"""Joint models of markers that are measured over time, and of the time to an event."""

from .factory import joint
from .forecasts import forecast
from .plots import plot_forecast
from .recipe import JointRecipe
from .scores import landmark_scores
