"""Load a saved fit of any of this package's models."""

import os
from collections.abc import Callable
from typing import Any

from ltsurv.workflow.results import Fit, loading

from . import format1, meta
from .book_bacteria import BacteriaRecipe
from .joint import JointRecipe
from .odes import GrowthRecipe, ODERecipe
from .regressions import Longitudinal, Multilevel, Rates

_RECIPES = (
    *meta.RECIPES,
    Multilevel,
    Longitudinal,
    Rates,
    GrowthRecipe,
    ODERecipe,
    BacteriaRecipe,
    JointRecipe,
)


def load(path: str | os.PathLike[str], **functions: Callable[..., Any]) -> Fit:
    """Read a file that ``fit.save`` wrote, and rebuild its model. No code in the file is run.

    Parameters
    ----------
    path : path
    **functions
        The functions that you gave to the factory, which are not saved: ``rhs=`` or ``solution=``.

    Examples
    --------
    >>> import tempfile
    >>> fit = hi.fit(hi.book.cancer("poisson"), random_seed=1)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     fit.save(f"{folder}/cancer.nc")
    ...     hi.load(f"{folder}/cancer.nc").posterior.equals(fit.posterior)
    True
    """
    return loading.load(path, _RECIPES, format1.upgrade, **functions)
