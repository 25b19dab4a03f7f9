"""The search for a model's `start`, with its groups together and each `alone`."""

from .start import LeastSquares
