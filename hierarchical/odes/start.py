"""Starting values for an ODE model, and a sketch of its likelihood, by penalised least squares.

One curve is first fitted to all the groups, from the best of many draws from the priors.
Gauss-Newton steps then let the groups part, while EM updates the noise and the spread between them.
The work is done in ``z``: the unknowns on their unbounded scale, standardised by their priors.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from pytensor.tensor import TensorVariable

from ltsurv.workflow.errors import SamplingError
from ltsurv.workflow.mode import maximise
from ltsurv.workflow.parallel import slices
from ltsurv.workflow.pooling import Sketch
from ltsurv.workflow.priors import shared

from .unknowns import Unknown

_CANDIDATES = 32  # for each unknown
_CLIMBS = 4
_ROUNDS = 30
_LENGTHS = np.array([0, 0.05, 0.3, 1])
_AT_ONCE = 2_000_000  # residuals held while they are summed

Curves = Callable[[list[np.ndarray]], np.ndarray]
"""From each unknown's values (batch, group) to the fitted values (batch, measurement)."""


class LeastSquares:
    """The fit of a model's curves to its measurements.

    Parameters
    ----------
    observed, group, channel : ndarray
        Each measurement's value on the scale of its error, its group, and which SD its error has.

    Attributes
    ----------
    values : ndarray
        The unknowns (group, unknown), on their unbounded scale.
    spreads, errors : ndarray
        Their SDs between groups, and the standard errors of their means.
    noise : ndarray
        Each channel's error SD.
    """

    def __init__(
        self,
        curves: Curves,
        unknowns: Sequence[Unknown],
        observed: np.ndarray,
        group: np.ndarray,
        channel: np.ndarray,
    ) -> None:
        self._unknowns, self._observed, self._group = unknowns, observed, group
        self._centre, self._scale = np.array([each.normal for each in unknowns]).T
        self._shape = (int(channel.max()) + 1, int(group.max()) + 1)
        self._cell = channel * self._shape[1] + group
        self._counts = np.bincount(channel)
        # Data without noise would otherwise send the search after the solver's own error.
        self._floor = 1e-10 * np.bincount(channel, observed**2) / self._counts + 1e-200
        limits = np.array([each.limits for each in unknowns]).T
        self._limits = (limits - self._centre) / self._scale
        with np.errstate(all="ignore"):
            z, spreads, errors, variance = self._part(curves, self._pooled(curves))
            self._jacobian, self._target = self._linearise(curves, z)
        self.values = self._centre + self._scale * z
        self.spreads, self.errors = self._scale * spreads, self._scale * errors
        self.noise = np.sqrt(variance)

    def _fitted(self, curves: Curves, z: np.ndarray) -> np.ndarray:
        linked = self._centre + self._scale * z
        linked = np.broadcast_to(linked, (len(z), self._shape[1], z.shape[-1]))
        return curves([each.natural(linked[..., k], np) for k, each in enumerate(self._unknowns)])

    def _sum(self, values: np.ndarray) -> np.ndarray:
        """Sums over the measurements of each channel and group."""
        return np.bincount(self._cell, values, np.prod(self._shape)).reshape(self._shape)

    def _squares(self, curves: Curves, z: np.ndarray) -> np.ndarray:
        """Sums of squares (batch, channel, group), infinite where there is no solution."""
        sums = [
            self._sum(squares)
            for part in slices(len(z), max(1, _AT_ONCE // len(self._observed)))
            for squares in (self._observed - self._fitted(curves, z[part])) ** 2
        ]
        return np.nan_to_num(sums, nan=np.inf, posinf=np.inf)

    def _pooled(self, curves: Curves) -> np.ndarray:
        size = len(self._unknowns)

        def height(points: np.ndarray) -> np.ndarray:
            z = points.reshape(-1, 1, size)
            inside = np.clip(z, *self._limits)
            variance = self._squares(curves, inside).sum(axis=2) / self._counts + self._floor
            penalty = (z**2 + 100 * (z - inside) ** 2).sum(axis=(1, 2))
            return -(np.log(variance) @ self._counts + penalty).reshape(points.shape[:-1]) / 2

        draws = np.random.default_rng(0).standard_normal((_CANDIDATES * size, size))
        candidates = np.vstack([np.zeros(size), draws])
        heights = height(candidates)
        if not np.isfinite(heights).any():
            raise self._unsolvable(curves, len(draws))
        best = np.argsort(-heights)[: min(_CLIMBS, np.isfinite(heights).sum())]
        found = maximise(height, candidates[best], np.eye(size) / 10, tolerance=0.05, steps=25)
        points = np.clip(np.vstack([found.point, candidates[best]]), *self._limits)
        return points[np.nanargmax(height(points))]

    def _unsolvable(self, curves: Curves, tried: int) -> SamplingError:
        fitted = self._fitted(curves, np.zeros((1, 1, len(self._unknowns))))[0]
        at = ", ".join(f"{u.name} = {u.natural(u.normal[0], np):.3g}" for u in self._unknowns)
        return SamplingError(
            f"The solution is not finite for {(~np.isfinite(fitted)).sum()} of {len(fitted)} "
            f"measurements at the priors' medians ({at}), and it fails at {tried} draws from the "
            "priors too. If the system blows up or divides by zero, check the signs in it, the "
            "initial values and t0, and centre the priors on plausible values. "
            'With error="lognormal" the solution must also be above zero at every measurement.'
        )

    def _linearise(self, curves: Curves, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The Jacobian (unknown, measurement) in ``z``, and the data of the linear problem."""
        size = z.shape[1]
        # A step of 0.1% of the value, whose change is far above the solver's error.
        typical = np.maximum(np.abs(self._centre / self._scale + z).mean(axis=0), 1e-3)
        linked = [bool(each.link) for each in self._unknowns]
        step = 1e-3 * np.minimum(1, np.where(linked, 1 / self._scale, typical))
        shifts = np.vstack([np.zeros(size), np.diag(step), -np.diag(step)])
        fitted = self._fitted(curves, z + shifts[:, None])
        jacobian = (fitted[1 : 1 + size] - fitted[1 + size :]) / (2 * step[:, None])
        jacobian[~np.isfinite(jacobian)] = 0
        residuals = np.nan_to_num(self._observed - fitted[0], posinf=0, neginf=0)
        return jacobian, residuals + (jacobian * z[self._group].T).sum(axis=0)

    def _moments(self, jacobian: np.ndarray, target: np.ndarray, weights: Any = 1) -> list[Any]:
        """``J'J`` and ``J'y``, with channel and group as the last axes."""
        outer = [[self._sum(weights * a * b) for b in jacobian] for a in jacobian]
        return [np.array(outer), np.array([self._sum(weights * a * target) for a in jacobian])]

    def _part(self, curves: Curves, pooled: np.ndarray) -> tuple[np.ndarray, ...]:
        """Fit ``z[group] ~ Normal(mean, spread)``, where a shared unknown has no spread."""
        pooling = np.array([each.search_pooling for each in self._unknowns])
        varies, partial = pooling != "complete", pooling == "partial"
        unit = np.eye(len(pooled))
        z, spread = np.tile(pooled, (self._shape[1], 1)), varies.astype(float)
        # Unpooled groups are spread as the prior is, around a mean that is held at its centre.
        mean, hold = np.where(pooling == "none", 0, pooled), np.where(pooling == "none", 1e12, 1)
        variance = self._squares(curves, z[None])[0].sum(axis=1) / self._counts + self._floor
        for _ in range(_ROUNDS):
            outer, inner = self._moments(*self._linearise(curves, z))
            precision = np.einsum("ijcg,c->gij", outer, 1 / variance)
            score = np.einsum("icg,c->gi", inner, 1 / variance)[..., None]
            shrink = np.linalg.pinv(unit + precision * spread**2, rcond=1e-15)
            covariance = spread[:, None] ** 2 * shrink
            total = np.diag(hold) + (shrink @ precision).sum(axis=0)
            goal = np.linalg.solve(total, (shrink @ score).sum(axis=0))
            goals = (goal + covariance @ (score - precision @ goal))[..., 0]

            # The mean takes one step length, and each group its own.
            means = mean + _LENGTHS[:, None, None, None] * (goal[:, 0] - mean)
            own = z + _LENGTHS[:, None, None] * (goals - z)
            trials = np.clip(np.where(varies, own, means), *self._limits)
            squares = self._squares(curves, trials.reshape(-1, *z.shape))
            squares = squares.reshape(*trials.shape[:2], *self._shape)
            cost = (squares / variance[:, None]).sum(axis=2)
            cost += ((trials - means)[..., varies] ** 2 / spread[varies] ** 2).sum(axis=-1)
            totals = cost.min(axis=1).sum(axis=1) + (means**2).sum(axis=(1, 2, 3))
            length = totals.argmin()
            lengths, groups = cost[length].argmin(axis=0), np.arange(len(z))
            gain = cost[0, 0].sum() + (mean**2).sum() - totals[length]
            z, mean = trials[length, lengths, groups], means[length, 0, 0]

            before = np.r_[variance, spread[partial] ** 2]
            hidden = np.einsum("ijcg,gij->c", outer, covariance).clip(0)
            residual = squares[length, lengths, :, groups].sum(axis=0)
            variance = (residual + hidden) / self._counts + self._floor
            between = ((z - mean) ** 2 + np.einsum("gii->gi", covariance).clip(0)).mean(axis=0)
            spread = np.where(partial, np.sqrt(between + 1e-20), spread)
            change = np.abs(np.log(np.r_[variance, spread[partial] ** 2] / before)).max()
            if gain < 0.05 * len(z) and change < 0.1:
                break
        return z, spread, np.sqrt(np.abs(np.diag(np.linalg.inv(total)))), variance

    def sketch(self, weights: np.ndarray, noise: Sequence[TensorVariable]) -> Sketch:
        """Each group's likelihood of the weighted measurements, given each channel's error SD."""
        jacobian = self._jacobian / self._scale[:, None]
        outer, inner = self._moments(jacobian, self._target + self._centre @ jacobian, weights)
        precisions = [1 / sd**2 for sd in noise]

        def combined(by_channel: np.ndarray) -> TensorVariable:
            first, *rest = (shared(v) * w for v, w in zip(by_channel, precisions, strict=True))
            return sum(rest, first)

        span = range(len(inner))
        lower = {(i, j): combined(outer[i, j]) for i in span for j in range(i + 1)}
        precision = [[lower[max(i, j), min(i, j)] for j in span] for i in span]
        return Sketch(precision, [combined(entry) for entry in inner])
