"""From a model to checked draws."""

from typing import TYPE_CHECKING

from .choice import run
from .runs import Run, Settings

if TYPE_CHECKING:  # A tape needs Numba, which is loaded only for NUTS.
    from .nuts.tape import Tape
