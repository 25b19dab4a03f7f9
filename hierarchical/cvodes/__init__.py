"""The CVODES solver as a PyTensor Op, for a system of ODEs shared by many groups.

``system`` traces the user's function into SymPy, ``switches`` finds its breaks in time, and
``codegen`` writes it out as C callbacks. ``integrator`` drives CVODES over one stack of groups,
``kernel`` divides the groups into stacks, and ``library`` declares the C functions they call.
``linking`` compiles all of that, and ``op`` puts it in a graph.
"""

from .library import SolverUnavailableError
from .op import solve
from .system import System
