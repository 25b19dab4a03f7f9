"""What a user gives: tables, formulas and priors."""

from . import defaults, formulas
from .bars import Bar, response, split
from .design import Design
from .dists import ReusableDist, registrations
from .formulas import parse
from .orders import regress, undone
from .priors import Prior, Support, distribution, shared, support_of
from .tables import Table, folded
