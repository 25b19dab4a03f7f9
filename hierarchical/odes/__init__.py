"""Models of measured ODE systems.

`factory` and `growth_curves` hold the public calls. A `specification` checks their arguments and
names the `unknowns`, which `covariates` may shift. The `recipe` finds a `start` by least squares,
declares the `populations`, and hands the `solution` to `observing`. `dosing` reads regimens,
`algebra` expressions, and `vectors` sunode's arrays.
"""

from .dosing import from_nonmem
from .factory import ode
from .growth_curves import GrowthRecipe, growth, logistic, solved_by
from .recipe import ODERecipe
from .specification import Specification
