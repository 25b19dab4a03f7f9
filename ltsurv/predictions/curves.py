"""Predictions at given times, and the share that is never at risk."""

from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from ..workflow import Fit
from ..workflow.ensembles import over_fits
from ..workflow.seeds import Seed
from .cohort import Cohort, Given, numbers
from .frailties import Frailty
from .mixture import FAR, Mixture
from .tiles import Quantity, predict
from .waning import Waning

_COSTLY = 20_000  # evaluations for each draw, above which a population's curve is interpolated
_CURVES = {
    "survival": lambda mixture, t: np.exp(np.minimum(mixture.log_sf(t), 0)),
    "cumulative_hazard": lambda mixture, t: np.maximum(0 - mixture.log_sf(t), 0),
    "hazard": Mixture.hazard,
}


def curve(name: str, people: Cohort, times: ArrayLike) -> xr.DataArray:
    """A population's survival, hazard or cumulative hazard."""
    at = numbers("times", times)

    def quantity(name: str, **options: Any) -> Quantity:
        return Quantity(lambda m, *_: _CURVES[name](m, at.reshape(1, -1, 1)), at.size, **options)

    work = len(people.weights) * at.size * people.nodes
    if name == "survival" and people.standardize and people.same_course and work >= _COSTLY:
        values = predict(people, quantity(name, smooth="itself", additive=True)).clip(0, 1)
    elif not people.costly or people.standardize:
        values = predict(people, quantity(name))
    elif name == "survival":
        values = predict(people, quantity("cumulative_hazard", smooth="log"))
        np.exp(np.negative(values, out=values), out=values)
    else:
        values = predict(people, quantity(name, smooth="log"))
    return people.label(name, values, time=at)


@over_fits
def survival(
    fit: Fit,
    new: Any = None,
    times: ArrayLike | None = None,
    *,
    given: Given = None,
    standardize: bool = False,
    frailty: Frailty = None,
    life_table: Any = None,
    waning: Waning | None = None,
    draws: int | None = None,
    random_seed: Seed = None,
) -> xr.DataArray:
    r"""The probability of surviving beyond each time, :math:`S(t) = P(T > t)`.

    Parameters
    ----------
    fit : Fit, Average or dict of them
        Of `regression`. A dict adds the dimension ``model``.
    new : DataFrame, optional
        The rows to predict. The default is the fitted table, or one row if they are all alike.
        Rows that hold the model's ``id`` and ``entry`` columns are paths, with one result for each
        id. A row's covariates hold from its entry until the next row's, and the first's from 0.
    times : number or list
        A single number adds no dimension. The default is 50 times from 0 to the end of follow-up.
    given : number or str, optional
        Condition on survival to this time, or to the time in this column. Times stay on the
        original clock, so the result is :math:`S(t) / S(\text{given})`, and 1 before. For a
        path, the model's ``entry`` column gives its first entry, and ``time`` its last exit.
    standardize : bool
        Predict for the rows as one population, counted by the model's column of weights if they
        have it. The result has no ``row``. With a number for ``given``, the population is thinned
        to its survivors; with a column, each row is known to be alive at its own time.
    frailty : {"known", "new", "average"} or dict, optional
        Use each row's fitted group; draw a new group for each label, or one for all rows if they
        have no group column; or average over groups. By default a row takes its own group, an
        unseen label is a new group, and without the column the result is averaged. A dict
        chooses for each factor of the formula's group terms.
    life_table : DataFrame, optional
        Background mortality to add, which turns net survival into all-cause survival. Its
        ``hazard`` holds from each ``age`` to the next, and the last for ever. The rows need an
        ``age`` at time zero, and the table's other columns, such as sex. With ``time`` in place of
        ``age``, bands count from time zero. Ages, times and hazards share one unit.
    waning : Waning, optional
        Let a treatment's effect fade over a period.
    draws : int, optional
        Use about this many of the posterior draws.
    random_seed : int or Generator, optional
        For new groups.

    Returns
    -------
    DataArray
        With dimensions (chain, draw, row, time). Rows keep their order and index. `summarize`
        makes a table of it.

    Examples
    --------
    >>> model = lt.regression(lt.datasets.veteran(), "karno", time="time", event="status")
    >>> fit = lt.fit(model, random_seed=1)
    >>> lt.survival(fit, {"karno": [40, 80]}, times=[30, 90]).dims
    ('chain', 'draw', 'row', 'time')
    """
    people = Cohort(
        fit, new, given, standardize, frailty, life_table, draws, random_seed, waning=waning
    )
    return curve("survival", people, _or_follow_up(times, people))


@over_fits
def hazard(
    fit: Fit,
    new: Any = None,
    times: ArrayLike | None = None,
    *,
    given: Given = None,
    standardize: bool = False,
    frailty: Frailty = None,
    life_table: Any = None,
    waning: Waning | None = None,
    draws: int | None = None,
    random_seed: Seed = None,
) -> xr.DataArray:
    """The rate of events among survivors, :math:`h(t) = f(t) / S(t)`.

    The arguments and result are those of `survival`. A population's hazard weights each member by
    its survival. At time zero the hazard is its limit, which may be 0 or infinite.

    Examples
    --------
    >>> model = lt.regression(lt.datasets.veteran(), "karno", time="time", event="status")
    >>> fit = lt.fit(model, random_seed=1)
    >>> rate = lt.hazard(fit, {"karno": [40, 80]}, times=90).mean(("chain", "draw"))
    >>> bool(rate[0] > rate[1])
    True
    """
    people = Cohort(
        fit, new, given, standardize, frailty, life_table, draws, random_seed, waning=waning
    )
    return curve("hazard", people, _or_follow_up(times, people))


@over_fits
def cumulative_hazard(
    fit: Fit,
    new: Any = None,
    times: ArrayLike | None = None,
    *,
    given: Given = None,
    standardize: bool = False,
    frailty: Frailty = None,
    life_table: Any = None,
    waning: Waning | None = None,
    draws: int | None = None,
    random_seed: Seed = None,
) -> xr.DataArray:
    r"""The cumulative hazard, :math:`H(t) = -\log S(t)`, with the arguments of `survival`.

    Examples
    --------
    >>> model = lt.regression(lt.datasets.veteran(), "karno", time="time", event="status")
    >>> fit = lt.fit(model, random_seed=1)
    >>> float(lt.cumulative_hazard(fit, {"karno": [60]}, times=0).max())
    0.0
    """
    people = Cohort(
        fit, new, given, standardize, frailty, life_table, draws, random_seed, waning=waning
    )
    return curve("cumulative_hazard", people, _or_follow_up(times, people))


@over_fits
def cure_fraction(
    fit: Fit,
    new: Any = None,
    *,
    given: Given = None,
    standardize: bool = False,
    frailty: Frailty = None,
    life_table: Any = None,
    waning: Waning | None = None,
    draws: int | None = None,
    random_seed: Seed = None,
) -> xr.DataArray:
    r"""The probability :math:`\pi` of being cured, in a model with ``cure=``.

    The arguments are those of `survival`. Among those alive at ``given`` it is
    :math:`\pi / S(\text{given})`, where :math:`S` is net survival.

    Examples
    --------
    >>> model = lt.regression(lt.datasets.colon(), time="years", event="status", cure="1")
    >>> lt.cure_fraction(lt.fit(model, random_seed=1)).dims
    ('chain', 'draw', 'row')
    """
    people = Cohort(
        fit, new, given, standardize, frailty, life_table, draws, random_seed, waning=waning
    )
    if not people.recipe.options.get("cure"):
        raise ValueError('This model has no cure fraction. Fit one with cure="1", or a formula.')
    share = Quantity(lambda m, *_: m.cured())
    if waning is not None:  # It is then the level at which net survival ends.
        share = Quantity(lambda m, *_: np.exp(m.log_sf(np.full((1, 1, 1), FAR), net=True)))
    return people.label("cure_fraction", predict(people, share))


def _or_follow_up(times: ArrayLike | None, people: Cohort) -> ArrayLike:
    return np.linspace(0, people.follow_up, 50) if times is None else times
