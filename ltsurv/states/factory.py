"""The factory of competing risks and multi-state models."""

from collections.abc import Mapping, Sequence
from typing import Any

import pymc as pm

from ..families import Family
from ..workflow import Prior
from ..workflow.modelling import new_model
from .recipe import MultistateRecipe


def multistate(
    data: Any,
    formula: str | Mapping[Any, str] = "1",
    *,
    time: str,
    event: str,
    censored: Any = None,
    id: str | None = None,
    entry: str | None = None,
    family: str | Family | Mapping[Any, str | Family] = "ltw",
    clock: str = "forward",
    initial: Any = None,
    state: str | None = None,
    transitions: Sequence[tuple[Any, Any]] | None = None,
    weights: str | None = None,
    shape_formula: str | Mapping[Any, str] | None = None,
    frailty: str | None = None,
    background_hazard: str | None = None,
    death: Any = None,
    knots: int | Sequence[float] | Mapping[Any, Any] | None = None,
    priors: Mapping[str, Prior] | None = None,
) -> pm.Model:
    r"""Build a model of competing risks, or of any moves between states.

    The transition from :math:`r` to :math:`s` has the hazard :math:`h_{rs}` of a `regression`. A
    row in :math:`r` adds :math:`-\sum_s \int h_{rs}` to the log-likelihood, and
    :math:`\log h_{rs}(t)` if it ends by entering :math:`s`.

    Parameters
    ----------
    data : DataFrame
        With one row a person, the model is one of competing risks.
    formula, family, shape_formula, knots
        As in `regression`: one for all transitions, or a dict. Its keys are pairs of states, or
        single states, which stand for every transition into them.
    time, entry, id, weights : str
        As in `regression`.
    event : str
        The column of the states entered.
    censored : value or list
        The values of ``event`` that mean no change of state.
    clock : {"forward", "reset"}
        Whether hazards follow the table's times, or the time since the state was entered.
    initial : label, optional
        The state that everyone begins in. The default is one that nobody returns to, "start".
    state : str, optional
        In place of ``initial``, the column of the state that each row is spent in.
    transitions : list of (from, to), optional
        Those that are possible. Any other is an error. The default is those that were seen.
    frailty : str, optional
        The column of groups. Each gets an independent effect on every transition.
    background_hazard : str, optional
        The column of expected death rates at exit. Transitions into ``death`` are then the excess.
    death : label, optional
        The state that background mortality leads to, if there are several final ones.
    priors : dict of str to Prior, optional
        For one transition, as "well->ill.beta", or for all, as "beta".

    Returns
    -------
    pm.Model

    Examples
    --------
    >>> mgus = lt.datasets.mgus()
    >>> model = lt.multistate(mgus, "age", time="years", event="cause", censored="none")
    >>> [variable.name for variable in model.free_RVs]
    ['death.beta', 'death.k', 'progression.beta', 'progression.k']
    """
    options = {name: value for name, value in locals().items() if name != "data"}
    return new_model(MultistateRecipe, data, options)
