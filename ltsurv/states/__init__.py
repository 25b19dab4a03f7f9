"""Competing risks and multi-state models."""

from .factory import multistate
from .recipe import MultistateRecipe
from .transitions import multistate_recipe, part_of, transition
