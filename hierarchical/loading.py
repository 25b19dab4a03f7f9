"""Load a saved fit of any of this package's models."""

import os
from collections.abc import Callable
from typing import Any

from ltsurv.workflow import storage
from ltsurv.workflow.fits import Fit

from .book_bacteria import bacteria_from_saved
from .counts import rates
from .meta import meta_analysis
from .odes.factory import ode
from .odes.growth_curves import growth
from .slopes import longitudinal

_FACTORIES: dict[str, Callable[..., Any]] = {
    "meta_analysis": meta_analysis,
    "longitudinal": longitudinal,
    "rates": rates,
    "growth": growth,
    "ode": ode,
    "book.bacteria": bacteria_from_saved,
}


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
    return storage.load(path, _FACTORIES, **functions)
