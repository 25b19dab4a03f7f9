"""Several fits that predict as one: an average over models, or a pool over imputations."""

from .averages import Average, Several, average, members, over_fits
from .imputations import Pooled, pool
