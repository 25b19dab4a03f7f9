"""From a model to checked draws."""

from .choice import run
from .nuts.tape import Cells, Tape, Value, shape_of
from .runs import Run, Settings
