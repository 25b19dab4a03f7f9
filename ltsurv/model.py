"""The survival regression factory."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import pymc as pm

from .families import Family
from .recipe import SurvivalRecipe
from .states import MultistateRecipe
from .workflow import Fit, Prior
from .workflow.modelling import new_model


def regression(
    data: Any,
    formula: str = "1",
    *,
    time: str | tuple[str, str],
    event: str | None = None,
    family: str | Family = "ltw",
    event_value: Any = None,
    censored: Any = None,
    entry: str | None = None,
    id: str | None = None,
    clock: str | None = None,
    recurrent: bool | None = None,
    weights: str | None = None,
    shape_formula: str | None = None,
    frailty: str | None = None,
    cure: str | bool | None = None,
    background_hazard: str | None = None,
    external: Any = None,
    knots: int | Sequence[float] | None = None,
    scores: Mapping[str, Sequence[Any]] | None = None,
    priors: Mapping[str, Prior] | None = None,
) -> pm.Model:
    r"""Build a parametric survival regression.

    The linear predictor :math:`\eta = x^\top \beta` is the log of the family's time scale, or for
    "gompertz" and "spline" the log of a factor on its hazard. An event adds :math:`\log f(t)` to
    the log-likelihood, a lifetime known to lie in :math:`(l, u]` adds :math:`\log(S(l) - S(u))`,
    and entry at :math:`e` subtracts :math:`\log S(e)`.

    Parameters
    ----------
    data : DataFrame
        A pandas or polars frame.
    formula : str
        The covariates, such as ``"age + C(stage) + bs(dose, df=4)"``, and any group terms, such as
        ``(1 + treated | centre)``.
    time : str or (str, str)
        The column of times, or the columns of lower and upper bounds. Bounds may be equal, 0 or
        infinite.
    event : str, optional
        The column that holds 1 for an event and 0 for right censoring. None means no censoring.
    family : str or Family
        One of `FAMILIES`, "spline", or "lt\_" before a name for its logarithm transform.
    event_value : optional
        The value of ``event`` that marks an event.
    censored : value or list, optional
        The values that mean censoring. It is needed when ``event`` holds more than two values.
    entry : str, optional
        The column of times at which rows came under observation.
    id : str, optional
        The column of people. Each one's rows are then the pieces of one history, from ``entry`` to
        ``time``, in which covariates may change and events recur. Without ``entry``, each row is
        the time since the last event.
    clock : {"forward", "reset"}, optional
        Whether the hazard of a recurrent event follows the table's times, as by default, or the
        time since the last event.
    recurrent : bool, optional
        Whether rows may follow an event. By default they may if that is common in the table.
    weights : str, optional
        The column that counts the observations which each row stands for.
    shape_formula : str, optional
        Covariates on the family's first shape, on the log scale if that is positive. For a spline,
        covariates whose hazard ratios change in time.
    frailty : str, optional
        The column of groups. Each gets a Normal(0, ``frailty_sd``) effect on :math:`\eta`.
    cure : str or True, optional
        A formula for the logit of the fraction that never has the event. True means ``"1"``.
    background_hazard : str, optional
        The column of expected hazards at exit. The family then describes the excess hazard.
    external : DataFrame, optional
        Counts from outside the study: of ``at_risk`` people alive at ``start``, ``survivors``
        lasted until ``stop``. It has those columns, the covariates and any background hazard. It
        informs the fit, and criteria do not score it.
    knots : int or list of float, optional
        For a spline: how many knots, or where. The hazard is constant after the last.
    scores : dict of str to list, optional
        Columns whose labels enter as one number: 1, 2, ... in the order listed.
    priors : dict of str to Prior, optional
        Replaces defaults by name: "beta" for all the slopes, "beta[age]", "beta[Intercept]", "k"
        and so on. A printed fit lists them.

    Returns
    -------
    pm.Model

    Examples
    --------
    >>> veteran = lt.datasets.veteran()
    >>> model = lt.regression(veteran, "karno + celltype", time="time", event="status")
    >>> [variable.name for variable in model.free_RVs]
    ['beta', 'k']
    """
    options = {name: value for name, value in locals().items() if name != "data"}
    if isinstance(cure, bool):
        options["cure"] = "1" if cure else None
    return new_model(SurvivalRecipe, data, options)


def load(path: str | os.PathLike[str], **functions: Any) -> Fit:
    """Read a survival fit that `Fit.save` wrote. No code in the file is run.

    Parameters
    ----------
    path : path
    **functions
        ``family=``, if the fit used a `Family` of your own.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> with TemporaryDirectory() as folder:
    ...     lt.fit(lt.paper.model("ltw"), random_seed=1).save(f"{folder}/ltw.nc")
    ...     lt.load(f"{folder}/ltw.nc").method
    'independence'
    """
    from .format1 import upgrade
    from .workflow.results import loading

    return loading.load(path, [SurvivalRecipe, MultistateRecipe], upgrade, **functions)
