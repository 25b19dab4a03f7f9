"""Hierarchical models of any system of ordinary differential equations."""

from collections.abc import Callable, Mapping
from typing import Any

import pymc as pm

from ltsurv.workflow.inputs import Prior
from ltsurv.workflow.modelling import new_model

from .recipe import ODERecipe


def ode(
    data: Any,
    rhs: Callable[[Any, Any, Any], Mapping[str, Any]] | None = None,
    *,
    y: str | Mapping[str, str],
    time: str,
    group: str | None = None,
    parameters: Mapping[str, Prior],
    initial: Mapping[str, float | str | Prior],
    pooling: str | Mapping[str, str] = "partial",
    formulas: Mapping[str, str] | None = None,
    constants: Mapping[str, float | str] | None = None,
    state: str | None = None,
    error: str = "normal",
    t0: float | None = None,
    solution: Callable[[Any, Any, Any], Mapping[str, Any]] | None = None,
    rtol: float = 1e-6,
    atol: float | None = None,
    priors: Mapping[str, Prior] | None = None,
) -> pm.Model:
    r"""Model noisy measurements of a system of ODEs, with parameters that vary between groups.

    In group :math:`g` the states follow :math:`dx/dt = f(t, x, \theta_g)` from
    :math:`x(t_0)`, and a measurement of state :math:`s` is
    :math:`y \sim \mathrm{Normal}(x_s(t), \sigma_s)`, or the same on the log scale.

    Parameters
    ----------
    data : DataFrame
        Times may differ between groups, repeat, and come in any order.
    rhs : callable
        ``rhs(t, y, p)`` returns a dict of derivatives by state, as in sunode. The states are
        attributes of ``y``, and the parameters and constants of ``p``. All are SymPy symbols.
    y : dict or str
        The column of each measured state, as ``{state: column}``. A column alone will do for a
        system of one state, or with ``state``.
    time, group : str
        Columns. Without ``group`` the rows form one series, and nothing is pooled.
    parameters : dict of Prior
        A parameter is positive if its prior is. The search for starting values draws from these
        priors, so centre them on plausible values.
    initial : dict
        Every state's value at ``t0``: a number, a column, the name of a parameter or constant, or
        a Prior. A Prior for the state ``x`` makes an unknown named ``x_0``.
    pooling : {"partial", "none", "complete"} or dict
        One choice for all the unknowns, or one for each. Under "partial", a positive ``k`` is
        log-normal between groups with ``k_median``, which takes the prior, and ``k_log_sd``. A
        real one is Normal with ``k_sd``, and one with a Beta prior logit-normal with
        ``k_logit_sd``.
    formulas : dict, optional
        Covariates of the unknowns, such as ``{"k": "diet"}``, with one value in each group.
        :math:`x_g \beta` adds to ``k`` on the scale on which it is Normal between groups, and
        ``k_beta`` holds :math:`\beta`. ``k_median``, or a shared ``k``, is then the value at
        :math:`x = 0`, while a Normal, StudentT, LogNormal or LogStudentT prior in ``parameters`` or
        ``initial`` holds at the groups' typical covariates.
    constants : dict, optional
        Known values: numbers, or columns that have one value in each group.
    state : str, optional
        A column that names the state measured in each row, for states measured at different times.
    error : {"normal", "lognormal"}
        Its SD is ``sigma`` or, with several measured states, ``sigma_<state>``.
    t0 : float, optional
        The time of the initial values. The default is 0.
    solution : callable, optional
        In place of ``rhs``: ``solution(t, y0, p)`` returns a dict of PyTensor expressions by
        state. ``t`` is each row's time since ``t0``, and ``y0`` holds the initial values. The
        attributes of ``y0`` and ``p`` are scalars, or have one value for each row.
    rtol, atol : float
        The solver's tolerances. By default ``atol`` follows the size of each state.
    priors : dict of Prior, optional
        By the name of a variable, such as ``"sigma"`` or ``"k_log_sd"``.

    Returns
    -------
    pm.Model

    Raises
    ------
    SamplingError
        If the system cannot be solved at any of the values drawn from the priors.

    Examples
    --------
    >>> def logistic(t, y, p):
    ...     return {"N": p.rate * y.N * (1 - y.N / p.capacity)}
    >>> model = hi.ode(
    ...     hi.datasets.bacteria(),
    ...     logistic,
    ...     y="count",
    ...     time="time",
    ...     group="replicate",
    ...     parameters={"rate": hi.Prior("LogNormal"), "capacity": hi.Prior("LogNormal", mu=2)},
    ...     initial={"N": 5},
    ... )
    >>> [variable.name for variable in model.deterministics]
    ['rate', 'capacity']
    """
    options = dict(locals())
    return new_model(ODERecipe, options.pop("data"), options)
