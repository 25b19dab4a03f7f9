"""The factory of joint models."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import pymc as pm

from ltsurv.families import Family
from ltsurv.workflow.inputs import Prior
from ltsurv.workflow.modelling import new_model

from .recipe import JointRecipe


def joint(
    visits: Any,
    people: Any,
    *,
    marker: str | Mapping[str, str],
    y: str | Sequence[str] | None = None,
    at: str,
    formula: str | Mapping[Any, str] = "1",
    time: str,
    event: str,
    id: str,
    family: str | Family | Mapping[Any, str] = "ltw",
    marker_family: str | Mapping[str, str] = "normal",
    trials: str | Mapping[str, str] | None = None,
    exposure: str | Mapping[str, str] | None = None,
    association: Literal["value", "slope", "both"] | Mapping[str, Any] | None = "value",
    centre: float | Mapping[str, float] | None = None,
    entry: str | None = None,
    event_value: Any = None,
    censored: Any = None,
    knots: Any = None,
    nodes: int | None = None,
    priors: Mapping[str, Prior] | None = None,
) -> pm.Model:
    r"""Build a joint model of repeated measurements and the time to an event.

    A marker is a `multilevel` regression, whose predictor :math:`m_i(t)` is person :math:`i`'s true
    level. The hazard is

    .. math:: h_i(t) = h(t \mid x_i) \exp\left(\alpha\,(m_i(t) - c) + \alpha'\,m_i'(t)\right),

    where :math:`h` is that of an ``ltsurv.regression``.

    Parameters
    ----------
    visits : DataFrame
        A row for each measurement. With several markers, a blank is one that was not measured.
    people : DataFrame
        A row for each person, with their outcome and covariates. They need have no measurement.
    marker : str or dict
        The marker's formula, with a group term for ``id``, as in ``"year + (year | id)"``. Its
        covariates are ``at`` and any that are fixed for a person. A dict gives one for each column.
    y : str or list of str
        The markers' columns, unless ``marker`` is a dict. Several have correlated effects.
    at : str
        The column of the measurements' times.
    formula, time, event, family, entry, event_value, censored, knots
        As in ``ltsurv.regression``. If ``censored`` leaves several kinds of event, they compete, as
        in ``ltsurv.multistate``.
    id : str
        The column of both tables that names the person.
    marker_family, trials, exposure : str or dict, optional
        As ``family``, ``trials`` and ``exposure`` in `multilevel`, for all markers or by column.
    association : {"value", "slope", "both"}, None or dict
        What the log hazard depends on. None fixes it at 0.
    centre : float or dict, optional
        :math:`c`, the level at which ``beta`` holds, on the predictor's scale, such as a log. The
        default is the marker's crude level.
    nodes : int, optional
        Of the quadrature of each person's hazard. A fit warns if there are too few.
    priors : dict of Prior, optional

    Returns
    -------
    pm.Model
        With ``association``, the event's parameters, each marker's as in ``logbili.beta``, and the
        people's as in ``id_sd``.

    Examples
    --------
    >>> visits, people = hi.datasets.cirrhosis()
    >>> model = hi.joint(visits, people, marker="year + (year | id)", y="logbili", at="year",
    ...                  formula="age", time="years", event="death", id="id")
    >>> [variable.name for variable in model.free_RVs][:5]
    ['logbili.beta', 'logbili.sigma', 'beta', 'k', 'association']
    """
    options = dict(locals())
    return new_model(JointRecipe, options.pop("people"), options)
