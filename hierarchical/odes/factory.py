"""Hierarchical models of any system of ordinary differential equations."""

from collections.abc import Callable, Mapping, Sequence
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
    parameters: Mapping[str, Any],
    initial: Mapping[str, Any],
    pooling: str | Mapping[str, str] = "partial",
    correlated: bool | Sequence[str] = False,
    formulas: Mapping[str, str] | None = None,
    constants: Mapping[str, Any] | None = None,
    quantities: Mapping[str, str] | None = None,
    doses: Any = None,
    lag: Mapping[str, float | str] | None = None,
    bioavailability: Mapping[str, float | str] | None = None,
    state: str | None = None,
    error: str | Mapping[str, str] = "normal",
    trials: str | None = None,
    detection_limit: float | str | Mapping[str, float | str] | None = None,
    t0: float | None = None,
    solution: Callable[[Any, Any, Any], Mapping[str, Any]] | None = None,
    rtol: float = 1e-6,
    atol: float | None = None,
    priors: Mapping[str, Prior] | None = None,
) -> pm.Model:
    r"""Model noisy measurements of a system of ODEs, with parameters that vary between groups.

    In group :math:`g` the states follow :math:`dx/dt = f(t, x, \theta_g)` from
    :math:`x(t_0)`, and each measurement scatters about a state or an expression of the states.

    Parameters
    ----------
    data : DataFrame
        Times may differ between groups, repeat, and come in any order.
    rhs : callable
        ``rhs(t, y, p)`` returns a dict of derivatives by state, as in sunode. The states are
        attributes of ``y``, and the parameters and constants of ``p``. All are SymPy symbols,
        or arrays and namespaces of them where the next arguments hold lists and dicts.
    y : dict or str
        The column of each measured state or expression, as ``{"blood / volume": "conc"}``.
        ``change(x, width)`` is the rise in ``x`` over the time before a row, a number or a column.
        A column alone will do for a system of one state, or with ``state``.
    time, group : str
        Columns. Without ``group`` the rows form one series, and nothing is pooled.
    parameters : dict of Prior
        A parameter is positive if its prior is. The search for starting values draws from these
        priors, so centre them on plausible values.
    initial : dict
        Every state's value at ``t0``: a number, a column, an expression of the parameters and
        constants, or a Prior. A Prior for the state ``x`` makes an unknown named ``x_0``.
    pooling : {"partial", "none", "complete"} or dict
        One choice for all the unknowns, or the exceptions to "partial". There a positive ``k`` is
        log-normal between groups with ``k_median``, which takes the prior, and ``k_log_sd``. A
        real one is Normal with ``k_sd``, and one with a Beta prior logit-normal with
        ``k_logit_sd``.
    correlated : bool or list of str
        The partially pooled unknowns that are correlated between groups, or True for all of them.
        This adds ``group_correlation``.
    formulas : dict, optional
        Covariates of the unknowns, such as ``{"k": "diet"}``, with one value in each group.
        :math:`x_g \beta` adds to ``k`` on the scale on which it is Normal between groups, and
        ``k_beta`` holds :math:`\beta`. ``k_median``, or a shared ``k``, is then the value at
        :math:`x = 0`, while a Normal, StudentT, LogNormal or LogStudentT prior in ``parameters`` or
        ``initial`` holds at the groups' typical covariates.
    constants : dict, optional
        Known values: numbers, or columns that have one value in each group.
    quantities : dict, optional
        Names for expressions, to measure or to predict. One of the parameters alone, such as
        ``{"R0": "beta / gamma"}``, joins the posterior.
    doses : DataFrame, optional
        With the group's and the time's columns, ``amount``, ``state`` and optionally ``duration``,
        where 0 is a bolus. A reading at a dose's own time comes before it. See `from_nonmem`.
    lag, bioavailability : dict, optional
        By state, a number or an expression of the parameters that delays or multiplies its doses.
    state : str, optional
        A column that names the state measured in each row, for states measured at different times.
    error : str or dict
        "normal" or "lognormal" (``sigma``), "student_t" (``sigma``, ``nu``), "proportional"
        (``cv``), "combined" (``sigma``, ``cv``), "poisson", "negative_binomial" (``kappa``) or
        "binomial". With several measured states, each has its own, such as ``sigma_<state>``.
    trials : str, optional
        The column of trials for "binomial" error, under which ``y`` measures a probability.
    detection_limit : float, str or dict, optional
        A number or a column. Readings at or below it are censored.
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
