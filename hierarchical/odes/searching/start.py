"""Starting values for an ODE model, by penalised least squares.

One curve is first fitted to all the groups, and one to each group alone, by searches across the
priors. From each such start, Gauss-Newton steps let the groups part, while EM updates the noise and
the spread between them. The fit with the most evidence is kept, and its rivals are noted.
The work is done in ``z``: the unknowns on their unbounded scale, standardised by their priors.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ltsurv.workflow.errors import SamplingError
from ltsurv.workflow.numerics import Height, Search, Span, apart
from ltsurv.workflow.parallel import slices

from ..unknowns import Unknown
from .alone import climb_groups, peaks_of_groups

_REACH = 4.0  # of the searches, in prior SDs
_CLIMBS = 4
_STARTS = 3  # modes of the pooled curve from which the groups part
_RIVAL = 4.6  # in log mass: a hundredth
_ROUNDS = 30
_LENGTHS = np.array([0, 0.05, 0.3, 1])
_AT_ONCE = 2_000_000  # residuals held while they are summed

Curves = Callable[[list[np.ndarray]], np.ndarray]
"""From each unknown's values (batch, group) to the fitted values (batch, measurement)."""


class Rival(NamedTuple):
    """The unknown in which another fit differs most, and its value in the two fits."""

    name: str
    values: tuple[float, float]
    group: int | None
    """The group, if the others stay as they are."""

    def describe(self, groups: Any) -> str:
        """In words, given each row's group."""
        where = "" if self.group is None else f" in group {groups.categories[self.group]}"
        return f"{self.name} near {self.values[0]:.4g} or {self.values[1]:.4g}{where}"


class _Parted(NamedTuple):
    """A fit in which the groups differ."""

    z: np.ndarray
    mean: np.ndarray
    spread: np.ndarray
    errors: np.ndarray
    variance: np.ndarray
    evidence: float
    """The log of its mass, by Laplace's approximation."""


class LeastSquares:
    """The fit of a model's curves to its measurements.

    Parameters
    ----------
    observed, group, channel : ndarray
        Each measurement's value on the scale of its error, its group, and which SD its error has.
    monotone : bool
        Whether the curves can neither ripple nor fit as well with two unknowns swapped. Groups are
        then searched alone only if one is fitted worse than the rest.

    Attributes
    ----------
    values : ndarray
        The unknowns (group, unknown), on their unbounded scale.
    spreads, errors : ndarray
        Their SDs between groups, and the standard errors of their means.
    noise : ndarray
        Each channel's error SD.
    rival : Rival or None
        Another fit that holds a comparable mass.
    """

    def __init__(
        self,
        curves: Curves,
        unknowns: Sequence[Unknown],
        observed: np.ndarray,
        group: np.ndarray,
        channel: np.ndarray,
        monotone: bool = False,
    ) -> None:
        self._monotone = monotone
        self._unknowns, self._observed, self._group = unknowns, observed, group
        self._centre, self._scale = np.array([each.normal for each in unknowns]).T
        self._shape = (int(channel.max()) + 1, int(group.max()) + 1)
        self._cell = channel * self._shape[1] + group
        self._counts = np.bincount(channel)
        # Data without noise would otherwise send the search after the solver's own error.
        self._floor = 1e-10 * np.bincount(channel, observed**2) / self._counts + 1e-200
        limits = np.array([each.limits for each in unknowns]).T
        self._limits = (limits - self._centre) / self._scale
        self._pooling = np.array([each.search_pooling for each in unknowns])
        self._varies = self._pooling != "complete"
        low, high = self._centre + self._scale * np.clip([[-_REACH], [_REACH]], *self._limits)
        self._span = Span(low, self._centre, high)
        with np.errstate(all="ignore"):
            best, self.rival = self._best(curves)
        self.values = self._centre + self._scale * best.z
        self.spreads, self.errors = self._scale * best.spread, self._scale * best.errors
        self.noise = np.sqrt(best.variance)

    def _best(self, curves: Curves) -> tuple[_Parted, Rival | None]:
        count = self._shape[1]
        fits = [self._part(curves, np.tile(z, (count, 1))) for z in self._pooled(curves)[:_STARTS]]
        alone = np.empty((0, *fits[0].z.shape))
        top = max(fits, key=lambda fit: fit.evidence)
        settled = self._monotone and len(fits) == 1 and self._even(curves, top)
        if count > 1 and self._varies.any() and not settled:
            alone = self._alone(curves, top)
            fits.append(self._part(curves, alone[0]))
        fits.sort(key=lambda fit: -fit.evidence)
        best, rival = self._regrouped(curves, fits[0], alone)
        for other in fits[1:]:
            if other.evidence > best.evidence - _RIVAL and self._apart(curves, best, other.z).any():
                return best, self._rival(best.z, other.z, None)
        return best, rival

    def _even(self, curves: Curves, fit: _Parted) -> bool:
        """Whether every group's sum of squares is within four SDs of what the noise explains."""
        counts = self._sum(np.ones(len(self._observed)))
        misfit = self._squares(curves, fit.z[None])[0] / fit.variance[:, None]
        return bool((misfit <= counts + 4 * np.sqrt(2 * counts)).all())

    def _regrouped(
        self, curves: Curves, fit: _Parted, alone: np.ndarray
    ) -> tuple[_Parted, Rival | None]:
        """Move groups to those of their own peaks that suit the population better."""
        if not len(alone):
            return fit, None
        groups = np.arange(self._shape[1])
        for attempt in range(_STARTS):
            height = self._in_population(curves, fit)
            starts = np.where(self._varies, alone, fit.z)
            peaks = np.clip(climb_groups(height, starts, np.eye(len(fit.mean)) / 50), *self._limits)
            peaks = np.where(self._varies, peaks, fit.z)
            gains = np.where(apart(height, fit.z, peaks), height(peaks) - height(fit.z), -np.inf)
            gain, other = gains.max(axis=0), peaks[gains.argmax(axis=0), groups]
            if attempt == _STARTS - 1 or not (gain > 1).any():
                break
            moved = self._part(curves, np.where(gain[:, None] > 1, other, fit.z))
            if not moved.evidence > fit.evidence:
                break
            alone, fit = np.concatenate([alone, fit.z[None]]), moved
        worst = int(gain.argmax())
        return fit, self._rival(fit.z, other, worst) if gain[worst] > -_RIVAL else None

    def _in_population(self, curves: Curves, fit: _Parted) -> Height:
        """Each group's log density in ``z`` (..., group, unknown), given the rest of a fit."""

        def height(z: np.ndarray) -> np.ndarray:
            inside = np.where(self._varies, np.clip(z, *self._limits), fit.z)
            squares = self._squares(curves, inside.reshape(-1, *fit.z.shape))
            misfit = (squares / fit.variance[:, None]).sum(axis=1).reshape(z.shape[:-1])
            spread = np.where(self._varies, fit.spread, np.inf)
            penalty = ((z - fit.mean) / spread) ** 2 + 100 * (z - inside) ** 2
            return -(misfit + penalty.sum(-1)) / 2

        return height

    def _apart(self, curves: Curves, fit: _Parted, z: np.ndarray) -> np.ndarray:
        """Whether a valley lies between each group's curve in a fit and its curve at ``z``."""
        own = self._own(curves, fit)
        return apart(own, self._centre + self._scale * fit.z, self._centre + self._scale * z)

    def _rival(self, z: np.ndarray, other: np.ndarray, group: int | None) -> Rival:
        rows = slice(None) if group is None else [group]
        ends = np.median([z[rows], other[rows]], axis=1)
        k = int(np.ptp(ends, axis=0).argmax())
        first, second = self._unknowns[k].natural(self._centre[k] + self._scale[k] * ends[:, k], np)
        return Rival(self._unknowns[k].name, (first, second), group)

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

    def _standardised(self, linked: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """``z`` within its limits, and twice the penalty of its prior."""
        z = (linked - self._centre) / self._scale
        inside = np.clip(z, *self._limits)
        return inside, (z**2 + 100 * (z - inside) ** 2).sum(axis=-1)

    def _pooled(self, curves: Curves) -> list[np.ndarray]:
        """The modes of one curve through all the groups, largest first."""

        def height(linked: np.ndarray) -> np.ndarray:
            z, penalty = self._standardised(linked)
            squares = self._squares(curves, z.reshape(-1, 1, z.shape[-1])).sum(axis=2)
            misfit = np.log(squares / self._counts + self._floor) @ self._counts
            return -(misfit.reshape(penalty.shape) + penalty) / 2

        search = Search(height, self._span, self._scale / 10, 0.05, _CLIMBS)
        peaks = search.run(self._centre) or search.ends[:1]
        if not peaks:
            raise self._unsolvable(curves)
        return [self._standardised(peak.point)[0] for peak in peaks]

    def _own(self, curves: Curves, fit: _Parted) -> Height:
        """Each group's log density (..., group) under the priors alone, with its own noise."""
        counts = self._sum(np.ones(len(self._observed)))
        # Two readings' worth of the common noise keep a short series from fitting exactly.
        common = 2 * fit.variance[:, None]

        def height(linked: np.ndarray) -> np.ndarray:
            z, penalty = self._standardised(linked)
            squares = self._squares(curves, z.reshape(-1, *fit.z.shape))
            misfit = ((counts + 2) * np.log(squares + common)).sum(axis=1)
            return -(misfit.reshape(penalty.shape) + penalty) / 2

        return height

    def _alone(self, curves: Curves, fit: _Parted) -> np.ndarray:
        """Some peaks (peak, group, unknown) of each group taken alone, highest first."""
        start = self._centre + self._scale * fit.z
        return self._standardised(peaks_of_groups(self._own(curves, fit), start, self._span))[0]

    def _unsolvable(self, curves: Curves) -> SamplingError:
        fitted = self._fitted(curves, np.zeros((1, 1, len(self._unknowns))))[0]
        at = ", ".join(f"{u.name} = {u.natural(u.normal[0], np):.3g}" for u in self._unknowns)
        return SamplingError(
            f"The solution is not finite for {(~np.isfinite(fitted)).sum()} of {len(fitted)} "
            f"measurements at the priors' medians ({at}), and it fails at the draws from the "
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

    def _moments(self, jacobian: np.ndarray, target: np.ndarray) -> list[Any]:
        """``J'J`` and ``J'y``, with channel and group as the last axes."""
        outer = [[self._sum(a * b) for b in jacobian] for a in jacobian]
        return [np.array(outer), np.array([self._sum(a * target) for a in jacobian])]

    def _part(self, curves: Curves, start: np.ndarray) -> _Parted:
        """Fit ``z[group] ~ Normal(mean, spread)``, where a shared unknown has no spread."""
        pooling, varies, partial = self._pooling, self._varies, self._pooling == "partial"
        pooled, unit = np.median(start, axis=0), np.eye(len(pooling))
        z, spread = np.where(varies, start, pooled), varies.astype(float)
        # Unpooled groups are spread as the prior is, around a mean that is held at its centre.
        mean, hold = np.where(pooling == "none", 0, pooled), np.where(pooling == "none", 1e12, 1)
        variance = self._squares(curves, z[None])[0].sum(axis=1) / self._counts + self._floor
        if not np.isfinite(variance).all():
            return _Parted(z, mean, spread, spread, variance, -np.inf)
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
        misfit = self._counts @ np.log(variance) + (residual / variance).sum() + (mean**2).sum()
        misfit += ((z - mean)[:, varies] ** 2 / spread[varies] ** 2).sum()
        misfit += np.linalg.slogdet(unit + precision * spread**2)[1].sum()
        misfit += np.linalg.slogdet(total)[1]
        errors = np.sqrt(np.abs(np.diag(np.linalg.inv(total))))
        return _Parted(z, mean, spread, errors, variance, np.nan_to_num(-misfit / 2, nan=-np.inf))
