"""The one path of every prediction: a `Quantity` for a `Cohort`, in tiles of rows and draws.

Tiles go to threads, and nothing holds draws times rows but the result.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import product
from typing import Literal, NamedTuple

import numpy as np

from ..workflow.evaluation import BLOCK
from ..workflow.parallel import in_threads, slices
from .chebyshev import Interpolant, interpolate
from .cohort import Cohort

_HELD = 1_000_000
"""Rows times draws of each parameter that a thread holds at once."""
_WORTH_A_THREAD = 4000  # rows times draws
_MOST_GRIDDED = 4  # parameters

Arguments = list[np.ndarray]
"""A quantity's parameters and then its ``extra``, each as (row, draw)."""


class Quantity(NamedTuple):
    """What to predict."""

    function: Callable[..., np.ndarray]
    """From a mixture, which distinct rows it holds, and any ``extra``, to (row, width, draw)."""
    width: int = 1
    cost: int | None = None
    """The evaluations of each row that it holds at once, if not its width."""
    smooth: Literal["itself", "log"] | None = None
    """What may be interpolated in the parameters, to within 1e-9."""
    additive: bool = False
    """Whether a population's value is the mean of its rows'."""
    extra: Sequence[np.ndarray] = ()
    """Arguments that have a value for each row and draw."""


class _Tile:
    """A quantity for some of a population's distinct rows, at some draws."""

    def __init__(self, people: Cohort, quantity: Quantity, rows: slice, draws: slice) -> None:
        self.people, self.quantity, self.rows = people, quantity, rows
        self.parameters = people.parameters(rows, draws)
        self.arguments = self.parameters + [array[rows, draws] for array in quantity.extra]

    def _blocks(
        self, function: Callable[..., np.ndarray], at: Arguments
    ) -> Iterable[tuple[slice, np.ndarray]]:
        """Some rows at a time, in blocks that fit the cache, with their values."""
        (count, size), own = at[0].shape, len(self.parameters)
        for part in slices(count, BLOCK // (size * (self.quantity.cost or self.quantity.width))):
            rows = slice(self.rows.start + part.start, self.rows.start + part.stop)
            given = [array[part] if len(array) > 1 else array for array in at]
            mixture = self.people.mixture(given[:own], rows)
            yield rows, function(mixture, rows, *(array[:, None] for array in given[own:]))

    def _exact(
        self, at: Arguments, function: Callable[..., np.ndarray] | None = None
    ) -> np.ndarray:
        return np.concatenate([v for _, v in self._blocks(function or self.quantity.function, at)])

    def _smooth(self, at: Arguments) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(self._exact(at)) if self.quantity.smooth == "log" else self._exact(at)

    def _series(self, at: Arguments) -> Interpolant | None:
        """The smooth form in the parameters, for rows that differ only in those."""
        found = interpolate(self._smooth, at, by_draw=False) if len(at) <= _MOST_GRIDDED else None
        # An extra argument ranges so widely that a grid for each draw would seldom repay itself.
        settled = found or self.quantity.extra
        return found if settled else interpolate(self._smooth, at, by_draw=True)

    def _interpolated(self, at: Arguments) -> np.ndarray:
        """As `_exact`, through a series wherever one converges and repays itself."""
        if self.people.depth > 1:
            return self._exact(at)
        eta = at[0].mean(axis=1)
        low, high = np.quantile(eta, [0.03, 0.97])
        if self.people.same_course and len(eta) > 100 and 2 * (high - low) < np.ptp(eta):
            # A few outlying rows would raise the degree of the series for all.
            usual = (low <= eta) & (eta <= high)
            parts = [[a[rows] if len(a) > 1 else a for a in at] for rows in (usual, ~usual)]
            found = np.concatenate(list(map(self._interpolated, parts)))
            return found[np.argsort(np.argsort(~usual, kind="stable"))]
        if self.people.same_course:
            series = self._series(at)
        else:
            # Each row needs a grid of its own, across the draws. Rows and draws swap their parts.
            series = interpolate(
                lambda grid: self._smooth([array.T for array in grid]).T,
                [np.broadcast_to(array, at[0].shape).T for array in at],
                by_draw=True,
                degree=8,  # Each refinement integrates the background again.
            )
        if series is None:
            return self._exact(at)
        values = series.values() if self.people.same_course else series.values().T
        return np.exp(values) if self.quantity.smooth == "log" else values

    def by_row(self) -> Iterable[tuple[slice, np.ndarray]]:
        """Some rows at a time, with their values."""
        if self.quantity.smooth:
            return [(self.rows, self._interpolated(self.arguments))]
        return self._blocks(self.quantity.function, self.arguments)

    def as_one(self) -> np.ndarray:
        """The value of the rows as one population."""
        quantity, people = self.quantity, self.people
        log_shares = np.log(people.weights[self.rows]).reshape(-1, 1, 1)
        if people.thinned_to_survivors:
            log_shares = log_shares + self._exact(self.parameters, lambda m, *_: m.log_alive)
        if quantity.additive:
            shares = np.exp(log_shares - log_shares.max(axis=0))
            shares = np.broadcast_to((shares / shares.sum(axis=0))[:, 0], self.parameters[0].shape)
            if quantity.smooth == "log":
                values = self._interpolated(self.arguments)
                return (np.maximum(shares, 1e-300)[:, None] * values).sum(axis=0, keepdims=True)
            if quantity.smooth and people.depth == 1 and (series := self._series(self.arguments)):
                return series.mean(shares)[None]
            blocks = self._blocks(quantity.function, self.arguments)
            return sum(np.einsum("rd,rwd->wd", shares[rows], v) for rows, v in blocks)[None]  # type: ignore[index]
        mixture = people.mixture(self.parameters, self.rows).pooled(log_shares)
        extra = (array[:, None] for array in self.arguments[len(self.parameters) :])
        return quantity.function(mixture, slice(0, 1), *extra)


def predict(people: Cohort, quantity: Quantity) -> np.ndarray:
    """A quantity as (draw, row, width). A standardised population has one row."""
    people.check_size(quantity.width)
    count, size, width = len(people.weights), people.fit.size, quantity.width
    room = _HELD // people.depth
    if people.standardize:
        held = count * (-(-width // 4) if quantity.additive and quantity.smooth == "log" else 1)
        draws = slices(size, min(room // held, max(_WORTH_A_THREAD / count, 500, size / 4)))
        tiles = in_threads(
            lambda some: _Tile(people, quantity, slice(0, count), some).as_one(),
            draws,
            "Predicting",
        )
        return np.concatenate(tiles, axis=2).transpose(2, 0, 1)

    # A series repays itself over many rows, so its tiles are cut across the draws.
    across = bool(quantity.smooth) and (people.same_course or not quantity.additive)
    most = room / max(1, width / 4) if across else room
    draws = slices(size, max(250, min(most / count, size / 2)) if across and count > 8 else size)
    rows = slices(count, min(most / draws[0].stop, count if len(draws) > 1 else max(8, count / 4)))
    # The draws stay last in memory, as they are computed and as summaries read them.
    result = np.empty((len(people.kind), width, size))

    def fill(tile: tuple[slice, slice]) -> None:
        for some, values in _Tile(people, quantity, *tile).by_row():
            result[people.first[some], :, tile[1]] = values

    in_threads(fill, list(product(rows, draws)), "Predicting")
    original = people.first[people.kind]
    repeats = np.flatnonzero(original != np.arange(len(original)))

    def copy(part: slice) -> None:
        result[repeats[part]] = result[original[repeats[part]]]

    in_threads(copy, slices(len(repeats), BLOCK / (width * size)), "Predicting")
    return result.transpose(2, 0, 1)


def posterior_mean(people: Cohort, quantity: Quantity, draws: slice = slice(None)) -> np.ndarray:
    """A quantity's mean over the draws, as (distinct row, width)."""
    if not (people.costly and people.same_course):
        quantity = quantity._replace(smooth=None)

    def mean(rows: slice) -> np.ndarray:
        tile = _Tile(people, quantity, rows, draws)
        return np.concatenate([v.mean(axis=2) for _, v in tile.by_row()])

    size = len(range(people.fit.size)[draws])
    blocks = slices(len(people.weights), _HELD // (size * people.depth))
    return np.concatenate(in_threads(mean, blocks, "Predicting"))


def coarsen(people: Cohort, most: int, ranking: Quantity) -> None:
    """Stand for a population by rows that are evenly spaced in the mean of some quantity."""
    if len(people.weights) <= most:
        return
    few = slice(None, None, max(1, people.fit.size // 4))
    order = np.argsort(posterior_mean(people, ranking, few).mean(axis=1))
    below = np.cumsum(people.weights[order])
    people.keep(order[np.searchsorted(below, (np.arange(most) + 0.5) / most * below[-1])])
