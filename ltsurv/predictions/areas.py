"""Areas under survival curves, by adaptive Gauss-Legendre quadrature.

A panel that begins at the start takes time as a fourth power, which smooths a hazard that is
infinite there, and later panels take it as an exponential. A panel is split until every draw's
last Legendre coefficients are small.
"""

from functools import cache

import numpy as np
from numpy.polynomial import legendre

from .mixture import FAR, Mixture

NODES = 16
_TOLERANCE = 1e-10
_DEEPEST = 30


@cache
def _rule() -> tuple[np.ndarray, np.ndarray]:
    """Nodes on (0, 1), and the matrix from values there to Legendre coefficients."""
    nodes = legendre.leggauss(NODES)[0]
    return (nodes + 1) / 2, np.linalg.inv(legendre.legvander(nodes, NODES - 1))


@cache
def _fine_rule() -> tuple[np.ndarray, np.ndarray]:
    """A fine grid, and the matrix from a weight function on it to weights at the nodes.

    Background survival has a kink at every birthday, but is the same in every draw. As a weight
    function it is integrated finely once, and the draws need only the usual nodes.
    """
    pieces = 256
    nodes, weights = legendre.leggauss(8)
    grid = ((np.arange(pieces)[:, None] + (nodes + 1) / 2) / pieces).ravel()
    lagrange = legendre.legvander(2 * grid - 1, NODES - 1) @ _rule()[1]
    return grid, np.tile(weights, pieces)[:, None] / (2 * pieces) * lagrange


def _stretch(x: np.ndarray, left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Map (0, 1) to each row's panel, and give the derivative."""
    x = x[None, :, None]
    width = np.log(right / left)
    t = np.where(left > 0, left * np.exp(width * x), right * x**4)
    return t, t * np.where(left > 0, width, 4 / x)


class _Area:
    """The running integral of a block's discounted survival, in time since each row's start."""

    def __init__(self, mixture: Mixture, discount: float) -> None:
        _, rows, draws = mixture.shape
        self.mixture, self.discount, self.start = mixture, discount, mixture.start[0]
        self.total = np.zeros((rows, 1, draws))
        self.reached = np.zeros((rows, 1, 1))
        self.height = np.ones((rows, 1, 1))

    def _background(self, elapsed: np.ndarray) -> np.ndarray:
        background = self.mixture.background
        if background is None:
            return np.ones((1, 1, 1))
        later = background.cumulative(self.start + elapsed)
        return np.exp(background.cumulative(self.start) - later)[0]

    def _add(self, left: np.ndarray, right: np.ndarray, depth: int = 0) -> None:
        nodes, to_coefficients = _rule()
        times, slope = _stretch(np.r_[0, nodes, 1], left, right)
        curve = np.exp(self.mixture.log_sf(self.start + times, net=True))
        np.fmax(curve, 0, out=curve)  # an overflow in a far tail
        elapsed, slope, values = times[:, 1:-1], slope[:, 1:-1], curve[:, 1:-1]
        discounted = np.exp(-self.discount * elapsed)
        rule = np.tile(to_coefficients[[0, -2, -1]], (len(left), 1, 1))
        if self.mixture.background:
            grid, to_weights = _fine_rule()
            rule *= self._background(left)
            rule[:, 0] = self._background(_stretch(grid, left, right)[0])[:, :, 0] @ to_weights
        sums = (rule * (slope * discounted).transpose(0, 2, 1)) @ values
        area, tail = sums[:, :1], np.abs(sums[:, 1:2]) + np.abs(sums[:, 2:])
        # Gauss's rule is exact to twice the degree of the last coefficient, unless it is weighted.
        error = tail * (1e-3 if self.mixture.background else np.fmin(tail / area, 1))
        rough = (error > _TOLERANCE * (self.total + area)).any()
        # A drop between the panel's end and its nearest node would leave the nodes looking smooth.
        for end, near, next_ in ((0, 1, 2), (-1, -2, -3)):
            drop, gap = abs(curve[:, [end]] - curve[:, [near]]), abs(times[:, end] - times[:, near])
            sudden = drop > abs(curve[:, [near]] - curve[:, [next_]])
            most = drop * gap[:, None] * discounted[:, :1]
            rough |= (sudden & (most > _TOLERANCE * (self.total + area))).any()
        if not left.all():
            first = values[:, :1] * discounted[:, :1] * self._background(elapsed[:, :1])
            rough |= ((left == 0) & (first < 0.5)).any()
        if rough and depth < _DEEPEST:
            middle = _stretch(np.array([0.5]), left, right)[0]
            self._add(left, middle, depth + 1)
            self._add(middle, right, depth + 1)
        else:
            self.total += area
            self.height = values[:, -1:] * discounted[:, -1:] * self._background(elapsed[:, -1:])

    def extend(
        self, end: float | np.ndarray, first: float, power: np.ndarray | None = None
    ) -> None:
        """Integrate as far as time ``end``, or until the rest is negligible.

        ``power`` is that with which the curve falls at last, if ``end`` stands for infinity.
        """
        stop, width = np.maximum(end - self.start, self.reached), 2.0
        while (self.reached < stop).any():
            span = stop if power is None else self.reached / np.minimum(power - 1, 1)
            negligible = (self.height * span < _TOLERANCE * self.total) | np.isinf(self.total)
            if negligible.all():
                return
            right = np.minimum(np.maximum(self.reached * np.exp(width), first), stop)
            self._add(self.reached, right)
            self.reached, width = right, width * 1.5


def areas(mixture: Mixture, horizons: np.ndarray, discount: float, guess: float) -> np.ndarray:
    """Integrate ``exp(-discount * t) * S(t)`` from zero to each horizon, which may be infinite.

    The members of a row share their start and their background.
    """
    area, found = _Area(mixture, discount), {}
    knots = np.asarray(mixture.family.knots)
    with np.errstate(all="ignore"):
        for end in np.union1d(knots[knots < horizons.max()], horizons):
            for change in mixture.breaks:
                area.extend(np.where(change < end, change, 0), guess)
            if np.isfinite(end):
                area.extend(end, guess)
            else:
                log_sf, power = mixture.far_tail()
                power = power + discount * FAR
                area.total[power <= 1 + 1e-9] = np.inf
                area.extend(FAR, guess, power)
                rest = np.exp(log_sf - discount * FAR) * FAR / (power - 1)
                area.total += np.where(np.isinf(area.total), 0, rest)
            sure = np.minimum(area.start, end)
            before = -np.expm1(-discount * sure) / discount if discount else sure
            found[end] = before + np.exp(-discount * area.start) * area.total
    return np.concatenate([found[horizon] for horizon in horizons], axis=1)
