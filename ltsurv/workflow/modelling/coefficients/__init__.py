"""Vectors of regression coefficients, with their priors."""

from .vectors import coefficients, slopes_of
