"""PyTensor graphs, evaluated with NumPy for many draws and rows."""

from . import graphs, ops, proof
from .batched import BLOCK, Batched, BoundBatch, RowWise, SinglePrecisionBatch
from .draws import Draws, at_draws, check_size
from .functions import NumpyFunction, implementation, narrowed
from .graphs import rebuild
from .plain import Plain
