"""Multilevel regression, beside lme4, rstanarm and Bambi."""
