"""The lifetime distributions of a block of rows, from which every prediction is derived.

Arrays have the axes (member, row, time, draw), and results the last three. Draws come last because
NumPy is fastest when the last axis is long.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, Protocol, Self

import numpy as np
import pytensor.tensor as pt

from ..families import Family
from ..workflow.evaluation import BLOCK, NumpyFunction, graphs
from ..workflow.parallel import slices
from .life_tables import Background

NEAR, FAR = 1e-150, 1e150
"""The times at which limits at zero and infinity are read."""


class Composed(Protocol):
    """A family that works on arrays, and has no inverse in closed form."""

    inverse: ClassVar[None]

    @property
    def knots(self) -> np.ndarray: ...
    def __call__(self, names: Sequence[str], *arrays: np.ndarray) -> list[np.ndarray]: ...


def evaluate(
    family: Family | Composed, names: Sequence[str], *arrays: np.ndarray
) -> list[np.ndarray]:
    """The family's functions ``names`` at arrays that broadcast against each other."""
    if not isinstance(family, Family):
        return family(names, *arrays)
    pattern = tuple(tuple(1 if size == 1 else None for size in array.shape) for array in arrays)

    def build() -> tuple[NumpyFunction, Family]:
        inputs = [pt.tensor(dtype="float64", shape=shape) for shape in pattern]
        outputs = graphs.rebuild([getattr(family, name)(*inputs) for name in names], {})
        # Keeping the family alive stops another from taking its id.
        return NumpyFunction(inputs, outputs), family

    program, _ = graphs.cached((id(family), tuple(names), pattern), build)
    shape = np.broadcast_shapes(*(array.shape for array in arrays))
    return [v if v.shape == shape else np.broadcast_to(v, shape) for v in program(*arrays)]


def _log_sum(terms: np.ndarray, values: np.ndarray | None = None) -> list[np.ndarray]:
    """Over members, the log of the sum of ``exp(terms)``, and the mean of values so weighted."""
    top = np.maximum(terms.max(axis=0), np.finfo(float).min)
    share = terms - top
    np.exp(share, out=share)
    total = share.sum(axis=0)
    if values is None:
        return [top + np.log(total)]
    return [top + np.log(total), np.where(share > 0, share * values, 0).sum(axis=0) / total]


def _part(array: np.ndarray, members: slice) -> np.ndarray:
    return array if len(array) == 1 else array[members]


@dataclass(frozen=True)
class Mixture:
    """For each row and draw, a mixture of members that are alive at their ``start``.

    Its survival is the sum over members of ``weight * S(t) * B(t) / B(start)``, with ``t`` no
    earlier than the start, ``S`` the family's survival and ``B`` the background's. The members are
    the people of a population, or one person. ``breaks`` holds the times, each as (row, 1, 1), at
    which one person's covariates change.
    """

    family: Family | Composed
    parameters: list[np.ndarray]
    log_weight: np.ndarray
    start: np.ndarray
    background: Background | None
    breaks: Sequence[np.ndarray] = ()
    log_alive: np.ndarray = field(default_factory=lambda: np.zeros((1, 1, 1)))

    @property
    def shape(self) -> tuple[int, ...]:
        """The numbers of members, rows and draws."""
        arrays = [*self.parameters, self.log_weight, self.start]
        arrays += [self.background.age] if self.background else []
        members, rows, _, draws = np.broadcast_shapes(*(array.shape for array in arrays))
        return members, rows, draws

    def conditioned(self) -> Self:
        """The mixture of those alive at the start. ``log_alive`` is the log chance of being so."""
        if not self.start.any():
            return self
        alive = self.log_sf(np.zeros((1, 1, 1)))
        other_causes = self.background.cumulative(self.start)[0] if self.background else 0
        return replace(self, log_weight=self.log_weight - alive, log_alive=alive - other_causes)

    def pooled(self, log_share: np.ndarray) -> Self:
        """One population, of which each row has a share in proportion to ``exp(log_share)``."""
        members, rows, _ = self.shape

        def flat(array: np.ndarray) -> np.ndarray:
            if array.shape[:2] == (1, 1):
                return array
            whole = np.broadcast_to(array, (members, rows, *array.shape[2:]))
            return whole.reshape(members * rows, 1, *array.shape[2:])

        log_weight = flat(self.log_weight + log_share - _log_sum(log_share)[0])
        background = self.background and self.background.rearranged(flat)
        parameters = [flat(array) for array in self.parameters]
        return type(self)(self.family, parameters, log_weight, flat(self.start), background)

    def _members(self, t: np.ndarray, some: slice, hazard: bool, net: bool) -> list[np.ndarray]:
        start, log_weight = _part(self.start, some), _part(self.log_weight, some)
        clock = np.maximum(t, start)
        names = ("log_sf", "log_hazard")[: 1 + hazard]
        parameters = (_part(array, some) for array in self.parameters)
        log_sf, *rest = evaluate(self.family, names, np.maximum(clock, 1e-300), *parameters)
        rates = [np.exp(log_hazard) for log_hazard in rest]
        if not clock.all():
            log_sf = np.where(clock > 0, log_sf, 0)
        if self.background and not net:
            background = self.background.rearranged(lambda array: _part(array, some))
            log_sf = log_sf - (background.cumulative(clock) - background.cumulative(start))
            rates = [rate + background.hazard(clock) for rate in rates]
        if log_weight.size > 1 or log_weight.any():
            log_sf = log_sf + log_weight
        return [log_sf, *(np.where(t < start, 0, rate) if start.any() else rate for rate in rates)]

    def _curves(self, t: np.ndarray, hazard: bool, net: bool) -> list[np.ndarray]:
        members, rows, draws = self.shape
        parts = slices(members, BLOCK // (rows * draws))
        pieces = []
        with np.errstate(all="ignore"):
            for times in slices(t.shape[1], 2 * BLOCK // (members * rows * draws)):
                found = (self._members(t[None, :, times], some, hazard, net) for some in parts)
                sums = [[v[0] for v in each] if members == 1 else _log_sum(*each) for each in found]
                if len(sums) > 1:
                    sums = [_log_sum(*map(np.stack, zip(*sums, strict=True)))]
                pieces.append(sums[0])
        if len(pieces) == 1:
            return pieces[0]
        return [np.concatenate(each, axis=1) for each in zip(*pieces, strict=True)]

    def log_sf(self, t: np.ndarray, *, net: bool = False) -> np.ndarray:
        """The log survival at times (row, time, draw). ``net`` leaves the background out."""
        return self._curves(t, False, net)[0]

    def log_sf_and_hazard(self, t: np.ndarray) -> list[np.ndarray]:
        """The log survival, and the hazard of those who survive, at positive times."""
        return self._curves(t, True, False)

    def hazard(self, t: np.ndarray) -> np.ndarray:
        """The hazard at times (1, time, 1). At time zero it is the limit, which may be infinite."""
        rate = self.log_sf_and_hazard(np.maximum(t, NEAR))[1]
        if t.all():
            return rate
        # A power of t with an exponent near zero is far from its limit even at the smallest float.
        ends = np.array([NEAR, NEAR**0.5]).reshape(1, 2, 1)
        near, later = np.split(self._curves(ends, True, True)[1], 2, axis=1)
        whole = self.log_sf_and_hazard(ends[:, :1])[1]
        rising, falling = near < later * (1 - 1e-9), near > later * (1 + 1e-9)
        return np.where(t > 0, rate, np.select([falling, rising], [np.inf, whole - near], whole))

    def far_tail(self) -> tuple[np.ndarray, np.ndarray]:
        """The log survival at `FAR`, and the power of time with which it falls there."""
        values = self.log_sf(np.array([FAR / np.exp(10), FAR]).reshape(1, 2, 1))
        before, last = values[:, :1], values[:, 1:]
        # A family may cap its cumulative hazard short of overflow, which would pass for a plateau.
        gone = ~(last > -FAR)
        with np.errstate(invalid="ignore"):
            return np.where(gone, -np.inf, last), np.where(gone, np.inf, (before - last) / 10)

    def cured(self) -> np.ndarray:
        """The share that is cured, in a family whose last parameter is its logit."""
        terms = self.log_weight - np.logaddexp(0, -self.parameters[-1])
        members, rows, draws = self.shape
        return np.exp(_log_sum(np.broadcast_to(terms, (members, rows, 1, draws)))[0])
