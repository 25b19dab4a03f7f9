"""Look for all the modes of a function, across the range that its prior and its data suggest.

Climbs start from scattered points. From each mode worth having they then start again: from the
other peaks on the lines through it, and from its images with two coordinates swapped or a sign
changed, which is where label switching and symmetric systems put their other modes.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .mode import maximise, settle

MOST_MODES = 32
"""The search stops at this many modes, and there may then be more."""
FEW = 12
"""The most dimensions that get the whole search. A climb's cost grows as their square."""
_FAINT = 7.0  # in log mass below the best mode: under a thousandth
_NEGLIGIBLE = 0.01  # of the mass: about the Monte Carlo error of a probability
_CANDIDATES = 48  # scattered points for each dimension
_LINE, _DENSER, _DENSEST = 64, 8, 4096  # points on a line
_RIPPLES = 4  # peaks on a line that call for a closer look
_BURST, _BURSTS = 8, 10  # Newton steps between checks for climbs that can be dropped
_BETWEEN = np.array([0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98])
_DIP = 0.5  # in log density; any sampler crosses a shallower valley

Height = Callable[[np.ndarray], np.ndarray]
"""From points (..., dimension) to log densities (...), which are -inf where undefined."""


class Peak(NamedTuple):
    """The end of a climb. The first four fields are those of a `Mode`."""

    point: np.ndarray
    root: np.ndarray
    value: float
    interior: bool
    mass: float = 0.0
    """The log of its share of the mass, by Laplace's approximation."""


class Span(NamedTuple):
    """Where to look: the prior's range in each coordinate, and values that the data suggest."""

    low: np.ndarray
    centre: np.ndarray
    high: np.ndarray
    marks: np.ndarray = np.empty(0)

    def scatter(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Points spread like the prior or evenly, with some coordinates taken from the data."""
        z = np.clip(rng.standard_normal((count, len(self.centre))) / 3.5, -1, 1)
        z[::3] = rng.uniform(-1, 1, z[::3].shape)
        points = self.centre + z * np.where(z < 0, self.centre - self.low, self.high - self.centre)
        if len(self.marks):
            marked = rng.random(z.shape) < np.where(np.arange(count) % 2, 0.6, 0)[:, None]
            marks = rng.choice(self.marks, z.shape)
            points = np.where(marked & (marks > self.low) & (marks < self.high), marks, points)
        return points


def worth_having(mass: np.ndarray) -> np.ndarray:
    """The positions of some log masses, largest first, but for a rest that is negligible."""
    order = np.argsort(-mass)
    shares = np.exp(mass[order] - np.logaddexp.reduce(mass))
    return order[np.cumsum(shares) - shares < 1 - _NEGLIGIBLE]


def summits(heights: np.ndarray) -> np.ndarray:
    """Which values are above both their neighbours along the first axis."""
    found = np.zeros(heights.shape, bool)
    found[1:-1] = (heights[1:-1] > heights[:-2]) & (heights[1:-1] > heights[2:])
    return found


def scan(along: Height, low: float, high: float) -> tuple[np.ndarray, np.ndarray]:
    """A grid that resolves the ripples of functions of one number, and their heights on it."""
    count, before = _LINE, 0
    while True:
        grid = np.linspace(low, high, count)
        heights = along(grid)
        ripples = summits(heights).sum(axis=0).max()
        if ripples < max(_RIPPLES, 2 * before) or count >= _DENSEST:
            return grid, heights
        count, before = count * _DENSER, ripples


def line_peaks(height: Height, point: np.ndarray, axis: int, span: Span) -> np.ndarray:
    """The other peaks that are met by moving one coordinate of a point."""

    def moved(values: np.ndarray) -> np.ndarray:
        return np.where(np.arange(len(point)) == axis, values[:, None], point)

    grid, heights = scan(lambda values: height(moved(values)), span.low[axis], span.high[axis])
    more = np.r_[point[axis], span.marks]
    grid, first = np.unique(np.r_[more, grid], return_index=True)
    found = summits(np.r_[height(moved(more)), heights][first])
    return moved(grid[found & (first > 0)])


def images(point: np.ndarray) -> np.ndarray:
    """Copies of points (..., dimension) with two coordinates swapped, along a new first axis."""
    size = point.shape[-1]
    pairs = list(zip(*np.triu_indices(size, 1), strict=True))
    copies = np.repeat(point[None], len(pairs), axis=0)
    for copy, (i, j) in zip(copies, pairs, strict=True):
        copy[..., [i, j]] = point[..., [j, i]]
    return copies


def apart(height: Height, one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Whether a valley lies on the straight way between points."""
    one, other = np.broadcast_arrays(one, other)
    heights = height(one + np.multiply.outer(np.r_[0, 1, _BETWEEN], other - one))
    return heights[2:].min(axis=0) < heights[:2].min(axis=0) - _DIP


class Search:
    """A search for modes.

    Parameters
    ----------
    steps : ndarray
        The rough posterior SD of each coordinate.
    tolerance : float
        A climb ends when its next step promises less.
    climbs : int
        How many to start from each kind of starting point.
    """

    def __init__(
        self, height: Height, span: Span, steps: np.ndarray, tolerance: float, climbs: int
    ) -> None:
        self._height, self._span, self._tolerance, self._climbs = height, span, tolerance, climbs
        # Finite differences must not straddle the narrowest peak that a line can show.
        self._root = np.diag(np.minimum(steps, (span.high - span.low) / 200))
        self._rng = np.random.default_rng(0)
        self.ends: list[Peak] = []

    def run(self, start: np.ndarray) -> list[Peak]:
        """The modes that hold a share of the mass, largest first."""
        self._climb(np.vstack([start, self._scattered()]))
        visited: list[Peak] = []
        while len(visited) < MOST_MODES:
            modes = self._modes()
            fresh = [p for p in modes or self.ends[:1] if not any(_near(p, v) for v in visited)]
            if not fresh or len(modes) >= MOST_MODES or (visited and not modes):
                break
            starts = [self._on_lines(fresh[0].point), self._mirrored(fresh[0].point)]
            # Where there are two modes there may well be a third, anywhere.
            self._climb(np.vstack([*starts, self._scattered()] if visited else starts))
            visited.append(fresh[0])
        return self._modes()

    def _best(self, points: np.ndarray, bonus: np.ndarray | float = 0.0) -> np.ndarray:
        if not len(points):
            return points
        return points[np.argsort(-self._height(points) - bonus)[: self._climbs]]

    def _scattered(self) -> np.ndarray:
        count = _CANDIDATES * max(min(len(self._root), FEW), self._climbs)
        points = self._span.scatter(count, self._rng)
        heights = self._height(points)
        points = points[np.argsort(-heights)[: np.isfinite(heights).sum()]]
        # The highest points may all lie on one broad hill. One that is far from any higher point
        # is likely to be on another.
        unit = points / (self._span.high - self._span.low)
        gaps = [((unit[:i] - unit[i]) ** 2).sum(axis=1).min() for i in range(1, len(unit))]
        lonely = 1 + np.argsort(-np.array(gaps))[: self._climbs]
        return points[np.union1d(np.arange(len(points))[: self._climbs], lonely)]

    def _on_lines(self, point: np.ndarray) -> np.ndarray:
        # A poor mode can switch a coordinate off, as an amplitude of zero does a frequency.
        through = [point, self._span.centre] if len(point) <= FEW else [point]
        found = [
            [line_peaks(self._height, at, axis, self._span) for axis in range(len(point))]
            for at in through
        ]
        return np.vstack([self._best(np.vstack(peaks)) for peaks in found])

    def _mirrored(self, point: np.ndarray) -> np.ndarray:
        signs = np.vstack([1 - 2 * np.eye(len(point)), -np.ones(len(point))])
        points = np.vstack([images(point), signs * point])
        points = points[((points >= self._span.low) & (points <= self._span.high)).all(axis=1)]
        if not len(points):
            return points
        # An image beyond a valley comes before any that would only climb back.
        beyond = self._height((points + point) / 2) < self._height(points)
        return self._best(points, 1e9 * beyond)

    def _climb(self, points: np.ndarray) -> None:
        """Climb from points, dropping those that reach a known mode or cannot catch up."""
        before = self._height(points) if len(points) else np.empty(0)
        points, before = points[np.isfinite(before)], before[np.isfinite(before)]
        roots = self._root
        for burst in range(_BURSTS):
            if not len(points):
                return
            found = maximise(self._height, points, roots, tolerance=self._tolerance, steps=_BURST)
            found = settle(self._height, found, self._tolerance)
            peaks = [Peak(*end[:4]) for end in zip(*found, strict=True)]
            gain = found.value - before
            done = found.interior | ~(gain > self._tolerance / 10) | (burst == _BURSTS - 1)
            self._add([peak for peak, over in zip(peaks, done, strict=True) if over])
            top = max([found.value.max(), *(end.value for end in self.ends)])
            hopeful = found.value + 10 * gain > top - 3 * _FAINT
            known = [any(end.interior and _near(peak, end) for end in self.ends) for peak in peaks]
            going = ~done & hopeful & ~np.array(known)
            points, roots, before = found.point[going], found.root[going], found.value[going]

    def _add(self, peaks: list[Peak]) -> None:
        """Keep the highest end on each hill, or one that settled if it is about as high."""
        waiting = [peak for peak in [*self.ends, *peaks] if np.isfinite(peak.value)]
        waiting.sort(key=lambda peak: -peak.value - 2 * self._tolerance * peak.interior)
        self.ends = []
        while waiting and len(self.ends) < 2 * MOST_MODES:
            top, *waiting = waiting
            self.ends.append(top)
            waiting = [peak for peak in waiting if not _near(peak, top)]
            far = {id(p) for p in waiting if top.interior and p.interior and _distance(p, top) > 5}
            if unsure := [peak for peak in waiting if id(peak) not in far]:
                valleys = apart(self._height, top.point, np.array([p.point for p in unsure]))
                same = {id(p) for p, valley in zip(unsure, valleys, strict=True) if not valley}
                waiting = [peak for peak in waiting if id(peak) not in same]

    def _modes(self) -> list[Peak]:
        # A climb that never settled and left the prior behind went down the neck of a funnel.
        low, _, high, _ = self._span
        astray = [p.point for p in self.ends[:1] if not p.interior]
        funnel = any(((point < low) | (point > high)).any() for point in astray)
        peaks = [peak for peak in self.ends if peak.interior or not funnel]
        if not peaks:
            return []
        # Only a settled climb knows its mode's width.
        widths = [p.root if p.interior and peaks[0].interior else peaks[0].root for p in peaks]
        mass = np.array([p.value for p in peaks]) + np.nan_to_num(np.linalg.slogdet(widths)[1])
        mass -= np.logaddexp.reduce(mass)
        order = [i for i in np.argsort(-mass) if mass[i] > mass.max() - _FAINT]
        return [peaks[i]._replace(mass=mass[i]) for i in order]


def _distance(peak: Peak, other: Peak) -> float:
    """How many of the other's SDs lie between them."""
    try:
        return float(np.linalg.norm(np.linalg.solve(other.root, peak.point - other.point)))
    except np.linalg.LinAlgError:
        return 0.0 if np.array_equal(peak.point, other.point) else np.inf


def _near(peak: Peak, other: Peak) -> bool:
    return _distance(peak, other) < (1 if other.interior else 1e-6)
