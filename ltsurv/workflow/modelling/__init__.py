"""From a recipe to a PyMC model, and from any model to its densities."""

from .builder import ModelBuilder, Predictor, Term, log_of, logged
from .building import build, new_model
from .coefficients import coefficients, slopes_of
from .covariances import Correlation, Stacked
from .factors import Factor, Link, Root
from .flat import MOST_WHITENED, FlatPosterior
from .graph import Draws, ModelGraph, distinct_rows
from .group_terms import GroupTerm, GroupTerms
from .likelihood import Likelihood
from .origin import Origin
from .pooling import POOLINGS, Effect, Pooled, Quadratic, adopt_effects, group_effects
from .recipe import Recipe
from .subjects import Subjects
