"""Predictions of the lifetime itself: its quantiles, its mean, and draws of it."""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from ..workflow import Fit
from ..workflow.ensembles import over_fits
from ..workflow.seeds import Seed
from .areas import NODES, areas
from .cohort import Cohort, Given, number, numbers
from .frailties import Frailty
from .mixture import Mixture
from .roots import time_at
from .tiles import Quantity, predict
from .waning import Waning


@over_fits
def quantile(
    fit: Fit,
    new: Any = None,
    q: ArrayLike = 0.5,
    *,
    given: Given = None,
    standardize: bool = False,
    frailty: Frailty = None,
    life_table: Any = None,
    waning: Waning | None = None,
    draws: int | None = None,
    random_seed: Seed = None,
) -> xr.DataArray:
    """The time by which a share ``q`` has failed, the solution of :math:`S(t) = 1 - q`.

    ``q=0.1`` is the B10 life. A list of shares adds the dimension ``q``. Where survival levels off
    above :math:`1 - q`, the quantile is infinite. The other arguments are those of `survival`.

    Examples
    --------
    >>> model = lt.regression(lt.datasets.veteran(), "karno", time="time", event="status")
    >>> fit = lt.fit(model, random_seed=1)
    >>> lt.quantile(fit, {"karno": [60]}, q=[0.1, 0.5]).dims
    ('chain', 'draw', 'row', 'q')
    """
    shares = numbers("q", q)
    if not ((shares > 0) & (shares < 1)).all():
        raise ValueError(f"q= must be between 0 and 1, such as 0.5 for the median, not {q!r}.")
    people = Cohort(
        fit, new, given, standardize, frailty, life_table, draws, random_seed, waning=waning
    )
    level = np.log1p(-shares).reshape(1, -1, 1)
    time = Quantity(lambda m, *_: time_at(m, level, people.typical_time), shares.size)
    values = predict(people, time._replace(smooth="log" if people.costly else None))
    return people.label("quantile", values, q=shares)


def _areas(people: Cohort, horizons: np.ndarray, discount: float) -> np.ndarray:
    ends, first = np.atleast_1d(horizons), people.typical_time
    area = Quantity(lambda m, *_: areas(m, ends, discount, first), ends.size, NODES, "log", True)
    return predict(people, area)


@over_fits
def mean(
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
    r"""The mean lifetime, :math:`\int_0^\infty S(t)\,dt`, with the arguments of `survival`.

    It is infinite in a draw whose survival levels off, or falls no faster than :math:`1 / t`.
    Subtract ``given`` for the mean remaining life.

    Examples
    --------
    >>> model = lt.regression(lt.datasets.veteran(), "karno", time="time", event="status")
    >>> fit = lt.fit(model, random_seed=1)
    >>> 100 < float(lt.mean(fit, {"karno": [60]}).median()) < 140
    True
    """
    people = Cohort(
        fit, new, given, standardize, frailty, life_table, draws, random_seed, waning=waning
    )
    return people.label("mean", _areas(people, np.array(np.inf), 0))


@over_fits
def rmst(
    fit: Fit,
    new: Any = None,
    *,
    horizon: ArrayLike,
    discount: float = 0.0,
    given: Given = None,
    standardize: bool = False,
    frailty: Frailty = None,
    life_table: Any = None,
    waning: Waning | None = None,
    draws: int | None = None,
    random_seed: Seed = None,
) -> xr.DataArray:
    r"""The restricted mean survival time, :math:`\int_0^\tau e^{-rt} S(t)\,dt`.

    Parameters
    ----------
    horizon : number or list
        :math:`\tau`, which may be infinite. A list adds the dimension ``horizon``.
    discount : float
        The continuous rate :math:`r` per unit of time, counted from time zero. For 3.5% a year,
        with times in years, pass ``np.log1p(0.035)``.
    fit, new, given, standardize, frailty, life_table, waning, draws, random_seed
        As in `survival`. The time before ``given`` counts in full.

    Examples
    --------
    >>> model = lt.regression(lt.datasets.veteran(), "karno", time="time", event="status")
    >>> fit = lt.fit(model, random_seed=1)
    >>> lt.rmst(fit, horizon=365, standardize=True, draws=400).shape
    (4, 100)
    """
    horizons, rate = numbers("horizon", horizon, infinite=True), number("discount", discount)
    people = Cohort(
        fit, new, given, standardize, frailty, life_table, draws, random_seed, waning=waning
    )
    return people.label("rmst", _areas(people, horizons, rate), horizon=horizons)


@over_fits
def simulate(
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
    """One uncensored lifetime for each draw and row, with the arguments of `survival`.

    One who is cured, with no life table, has an infinite lifetime.

    Examples
    --------
    >>> model = lt.regression(lt.datasets.veteran(), "karno", time="time", event="status")
    >>> fit = lt.fit(model, random_seed=1)
    >>> bool((lt.simulate(fit, {"karno": [60]}, given=100, random_seed=1) > 100).all())
    True
    """
    people = Cohort(
        fit,
        new,
        given,
        standardize,
        frailty,
        life_table,
        draws,
        random_seed,
        waning=waning,
        merge=standardize,
    )
    return people.label("time", drawn_lifetimes(people, given is not None, life_table is not None))


def drawn_lifetimes(people: Cohort, late: bool, other_causes: bool) -> np.ndarray:
    """Lifetimes (draw, row, 1) of rows that are not merged, and perhaps start ``late``."""
    people.check_size(1)
    standardize = people.standardize
    shape, rng = (1 if standardize else len(people.index), people.fit.size), people.rng
    # It is quicker to draw a frailty, and a time for each cause of death, than to invert them all.
    if not standardize:
        people.draw_frailties()
    chance = [np.log(rng.standard_exponential(shape))]
    if other_causes and not standardize:
        chance.append(rng.standard_exponential(shape))

    def lifetime(person: Mixture, _: slice, log_spent: np.ndarray, *rest: Any) -> np.ndarray:
        other = np.array(np.inf)
        if rest and person.background:
            other = person.background.time_at(person.start, rest[0])
            person = replace(person, background=None)
        return np.minimum(time_at(person, -np.exp(log_spent), people.typical_time), other)

    costly, start = people.costly and len(chance) == 1 and not standardize, np.zeros(1)
    if costly and late:
        # Counted from time zero, a lifetime is a far simpler function of the hazard spent.
        before = -predict(people, Quantity(lambda mixture, *_: mixture.log_alive))[:, :, 0].T
        chance, start = [np.log(np.exp(chance[0]) + before)], people.forget_start()
    values = predict(people, Quantity(lifetime, smooth="log" if costly else None, extra=chance))
    return np.maximum(values, start[:, None], out=values)
