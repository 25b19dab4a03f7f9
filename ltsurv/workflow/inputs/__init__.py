"""What a user gives: tables, formulas and priors."""

from . import defaults, formulas
from .design import Design
from .dists import ReusableDist, registrations
from .formulas import parse
from .orders import regress, undone
from .priors import Prior, Support, distribution, shared
from .tables import Table, folded
