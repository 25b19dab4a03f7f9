"""What every hierarchical model shares: outcomes, predictions and new groups."""

from .discrete import binomial, negative_binomial, poisson
from .families import FAMILIES, Family, cutpoints, own_parameter, probabilities
from .grouping import first_rows, group_lines, group_values, refuse_absorbed, residuals
from .predictions import new_group, predict, recipe_of
from .recipe import Arrays, Outcome, OutcomeRecipe, Sampler, Tensors
from .responses import Response
