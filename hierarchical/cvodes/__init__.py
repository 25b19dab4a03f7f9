"""The CVODES solver as a PyTensor Op, for a system of ODEs shared by many groups.

``system`` traces the user's function into SymPy, ``switches`` finds its breaks in time, and
``codegen`` writes it out as C callbacks. ``integrator`` drives CVODES over one stack of groups,
stopping at their doses' ``events``. ``stacks`` divides the groups into stacks, after
``superposition`` has spared a linear system its restarts. ``kernel`` is the entry point, and
``library`` declares the C functions. ``linking`` compiles all of that, and ``op`` puts it in a
graph. ``condensing`` leaves a system as few parameters as it needs, and ``arithmetic`` speeds
up CVODES' inner loops.
"""

from .condensing import condensed
from .library import SolverUnavailableError
from .op import solve
from .system import System
