"""Tables of doses: checked for the solver in `regimens`, and converted from records in `nonmem`."""

from .nonmem import from_nonmem
from .regimens import Regimens
