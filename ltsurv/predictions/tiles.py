"""Compute a quantity for a population on threads, never holding draws times rows but the result."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import product

import numpy as np

from ..workflow.batched import BLOCK
from ..workflow.parallel import in_threads, slices
from .chebyshev import Interpolant, interpolate
from .cohort import Cohort

_HELD = 1_000_000
"""Rows times draws of each parameter that a thread holds at once."""
_MOST_GRIDDED = 4  # parameters

Quantity = Callable[..., np.ndarray]
"""From a mixture, which distinct rows it holds, and any ``extra``, to values (row, width, draw)."""
Extra = Sequence[np.ndarray]
"""Arguments of a quantity that have a value for each row and draw."""
Blocks = Iterable[tuple[slice, np.ndarray]]
"""Some distinct rows at a time, with their values."""


class _Tile:
    """Some of a population's distinct rows, at some draws."""

    def __init__(self, people: Cohort, rows: slice, draws: slice, extra: Extra = ()) -> None:
        self.people, self.rows, self.draws = people, rows, draws
        self.parameters = people.parameters(rows, draws)
        self.extra = [array[rows, draws] for array in extra]

    def blocks(self, quantity: Quantity, cost: int, at: list[np.ndarray] | None = None) -> Blocks:
        """Evaluate in blocks that fit the cache, given ``cost`` evaluations of each row at once.

        ``at`` replaces the rows' parameters, followed by their extra arguments.
        """
        at = at or self.parameters + self.extra
        (count, size), own = at[0].shape, len(self.parameters)
        for part in slices(count, BLOCK // (size * cost)):
            rows = slice(self.rows.start + part.start, self.rows.start + part.stop)
            given = [array[part] if len(array) > 1 else array for array in at]
            mixture = self.people.mixture(given[:own], rows)
            yield rows, quantity(mixture, rows, *(array[:, None] for array in given[own:]))

    def values(
        self, quantity: Quantity, cost: int, at: list[np.ndarray] | None = None
    ) -> np.ndarray:
        """The `blocks` as one array."""
        return np.concatenate([values for _, values in self.blocks(quantity, cost, at)])

    def interpolant(
        self, quantity: Quantity, cost: int, at: list[np.ndarray]
    ) -> Interpolant | None:
        """A quantity as a function of the parameters, for rows that differ only in those."""
        function = partial(self.values, quantity, cost)
        shared = len(at) <= _MOST_GRIDDED
        found = interpolate(function, at, by_draw=False) if shared else None
        # An extra argument ranges so widely that a grid for each draw would seldom repay itself.
        return found if found or self.extra else interpolate(function, at, by_draw=True)

    def _interpolated(
        self, quantity: Quantity, cost: int, at: list[np.ndarray]
    ) -> np.ndarray | None:
        if self.people.same_course:
            curve = self.interpolant(quantity, cost, at)
            return None if curve is None else curve.values()
        # Each row needs a grid of its own, across the draws. Rows and draws swap their parts.
        curve = interpolate(
            lambda grid: self.values(quantity, cost, [array.T for array in grid]).T,
            [np.broadcast_to(array, at[0].shape).T for array in at],
            by_draw=True,
            degree=8,  # Each refinement integrates the background again.
        )
        return None if curve is None else curve.values().T

    def positive_values(
        self, quantity: Quantity, cost: int, at: list[np.ndarray] | None = None
    ) -> np.ndarray:
        """As `values`, for a costly quantity whose logarithm is smooth."""
        at = at or self.parameters + self.extra
        eta = at[0].mean(axis=1)
        low, high = np.quantile(eta, [0.03, 0.97])
        usual = (low <= eta) & (eta <= high)
        if self.people.same_course and len(eta) > 100 and 2 * (high - low) < np.ptp(eta):
            # A few outlying rows would raise the degree of the series for all.
            parts = [[a[rows] if len(a) > 1 else a for a in at] for rows in (usual, ~usual)]
            found = np.concatenate([self.positive_values(quantity, cost, part) for part in parts])
            return found[np.argsort(np.argsort(~usual, kind="stable"))]
        with np.errstate(divide="ignore"):
            logs = self._interpolated(lambda *block: np.log(quantity(*block)), cost, at)
        return self.values(quantity, cost, at) if logs is None else np.exp(logs)

    def costly_blocks(self, quantity: Quantity, cost: int) -> Blocks:
        """`positive_values` as one block."""
        return [(self.rows, self.positive_values(quantity, cost))]

    def log_shares(self) -> np.ndarray:
        """Each row's log share of the population, up to a constant, as (row, 1, draw)."""
        log_weights = np.log(self.people.weights[self.rows]).reshape(-1, 1, 1)
        if not self.people.thinned_to_survivors:
            return log_weights
        return log_weights + self.values(lambda mixture, *_: mixture.log_alive, 1)

    def shares(self) -> np.ndarray:
        """Each row's share of the population, as (row, draw)."""
        log_shares = self.log_shares()
        shares = np.exp(log_shares - log_shares.max(axis=0))
        return np.broadcast_to((shares / shares.sum(axis=0))[:, 0], self.parameters[0].shape)

    def pooled(self, quantity: Quantity) -> np.ndarray:
        """A quantity of the rows as one population."""
        mixture = self.people.mixture(self.parameters, self.rows)
        extra = (array[:, None] for array in self.extra)
        return quantity(mixture.pooled(self.log_shares()), slice(0, 1), *extra)


def _by_row(
    people: Cohort, work: Callable[[_Tile], Blocks], width: int, split: bool, extra: Extra = ()
) -> np.ndarray:
    count, size = len(people.weights), people.fit.size
    held = _HELD / max(1, width / 4) if split else _HELD
    draws = slices(size, max(250, min(held / count, size / 2)) if split and count > 8 else size)
    rows = slices(count, min(held / draws[0].stop, count if len(draws) > 1 else max(8, count / 4)))
    # The draws stay last in memory, as they are computed and as summaries read them.
    result = np.empty((len(people.kind), width, size))

    def task(tile: tuple[slice, slice]) -> None:
        for some, values in work(_Tile(people, *tile, extra)):
            result[people.first[some], :, tile[1]] = values

    in_threads(task, list(product(rows, draws)), "Predicting")
    original = people.first[people.kind]
    repeats = np.flatnonzero(original != np.arange(len(original)))

    def copy(part: slice) -> None:
        result[repeats[part]] = result[original[repeats[part]]]

    in_threads(copy, slices(len(repeats), BLOCK / (width * size)), "Predicting")
    return result.transpose(2, 0, 1)


def _as_one(
    people: Cohort, work: Callable[[_Tile], np.ndarray], members: int, extra: Extra = ()
) -> np.ndarray:
    everyone, size = slice(0, len(people.weights)), people.fit.size
    draws = slices(size, min(_HELD // (everyone.stop * members), max(500, size / 4)))
    found = in_threads(lambda some: work(_Tile(people, everyone, some, extra)), draws, "Predicting")
    return np.concatenate(found, axis=2).transpose(2, 0, 1)


def compute(
    people: Cohort, quantity: Quantity, width: int = 1, *, costly: bool = False, extra: Extra = ()
) -> np.ndarray:
    """A quantity as (draw, row, width). One that is ``costly`` must be positive and smooth."""
    people.check_size(width)
    if people.standardize:
        return _as_one(people, lambda tile: tile.pooled(quantity), 1, extra)
    evaluate = _Tile.costly_blocks if costly else _Tile.blocks
    return _by_row(people, lambda tile: evaluate(tile, quantity, width), width, costly, extra)


def expectation(people: Cohort, quantity: Quantity, width: int, cost: int) -> np.ndarray:
    """As `compute`, for a costly quantity whose value in a population is its mean over rows."""
    people.check_size(width)
    if not people.standardize:
        return _by_row(
            people, lambda tile: tile.costly_blocks(quantity, cost), width, people.same_course
        )

    def mean(tile: _Tile) -> np.ndarray:
        shares = np.maximum(tile.shares(), 1e-300)[:, None]
        return (shares * tile.positive_values(quantity, cost)).sum(axis=0, keepdims=True)

    return _as_one(people, mean, -(-width // 4))


def probability(people: Cohort, quantity: Quantity, width: int) -> np.ndarray:
    """As `compute`, for a probability. In a large population its absolute error is 1e-9."""
    work = len(people.weights) * width * people.nodes
    if not people.standardize or not people.same_course or work < 20_000:
        return compute(people, quantity, width)
    people.check_size(width)

    def mean(tile: _Tile) -> np.ndarray:
        if (curve := tile.interpolant(quantity, width, tile.parameters)) is not None:
            return np.clip(curve.mean(tile.shares()), 0, 1)[None]
        return tile.pooled(quantity)

    return _as_one(people, mean, 1)


def posterior_mean(
    people: Cohort, quantity: Quantity, width: int = 1, *, smooth: bool = False
) -> np.ndarray:
    """A quantity's mean over the draws, as (row, width).

    One that is ``smooth`` depends on a row through its parameters alone, and may be off by 1e-9.
    """
    count, draws = len(people.weights), slice(0, people.fit.size)

    def task(rows: slice) -> np.ndarray:
        tile = _Tile(people, rows, draws)
        worthwhile = smooth and people.costly and people.same_course
        if worthwhile and (curve := tile.interpolant(quantity, width, tile.parameters)):
            return curve.values().mean(axis=2)
        return tile.values(lambda *block: quantity(*block).mean(axis=2), width)

    found = in_threads(task, slices(count, _HELD // draws.stop), "Predicting")
    return np.concatenate(found)[people.kind]


def coarsen(people: Cohort, most: int, times: np.ndarray) -> None:
    """Stand for a population by rows evenly spaced in their mean survival over some times."""
    if len(people.weights) <= most:
        return
    at = times[:: -(-len(times) // 6)].reshape(1, -1, 1)
    draws = slice(None, None, max(1, people.fit.size // 4))
    tile = _Tile(people, slice(0, len(people.weights)), draws)
    order = np.argsort(tile.values(lambda m, *_: np.exp(m.log_sf(at)).mean(axis=(1, 2)), at.size))
    below = np.cumsum(people.weights[order])
    people.keep(order[np.searchsorted(below, (np.arange(most) + 0.5) / most * below[-1])])
