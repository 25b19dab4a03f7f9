"""A family's survival and hazard, averaged over a Normal frailty on its linear predictor.

As a function of the frailty, survival to a given time is a step, which is sharp if the shape or the
SD is large, and lies far out if the time does. No one set of nodes serves every time, so each value
checks its own sum, and where that fails it gets nodes around its own step.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ..workflow.evaluation import BLOCK
from ..workflow.parallel import slices

NODES = 72
"""The nodes of the first rule, which suffice while the shape times the SD is below about 1.5."""
_REFINED = (96, 192, 384, 768, 1536, 3072)
_REACH = 9.5  # SDs from the centre
# The error falls exponentially in the number of nodes, so it is about the cube of that of a third.
_THIRDS_AGREE = 2e-4
_ENDS = 1e-10  # the largest share of a sum that its end may hold
_MOST_ZOOMS = 40

Functions = Callable[..., list[np.ndarray]]
"""From the names of a family's functions, a time and its parameters, to their values."""


@dataclass(frozen=True)
class Averaged:
    """A family whose parameters are ``eta``, the frailty's SD, and the ``uncured``'s others."""

    uncured: Functions
    knots: np.ndarray
    inverse: ClassVar[None] = None

    def __call__(self, names: Sequence[str], *arrays: np.ndarray) -> list[np.ndarray]:
        """``log_sf``, and ``log_hazard`` if that is named too."""
        flat, hazard = np.broadcast_arrays(*arrays), "log_hazard" in names
        values = np.reshape(flat, (len(flat), -1))
        with np.errstate(all="ignore"):
            late = self.uncured(("log_sf",), *values[:2], *values[3:])[0] < -np.log(2)
            found = np.empty((1 + hazard, len(late)))
            # The smaller of S and 1 - S is summed, so that both tails keep their accuracy.
            for side in (True, False):
                if (chosen := late == side).any():
                    found[:, chosen] = self._average(values[:, chosen], side, hazard)
        return list(found.reshape(-1, *flat[0].shape))

    def _at(self, values: np.ndarray, z: np.ndarray, density: bool) -> list[np.ndarray]:
        """The log survival, and perhaps the log density, at frailties (node, value) in SDs."""
        t, eta, sd, *shapes = values[:, None]
        names = ("log_sf", "log_pdf")[: 1 + density]
        return [np.fmax(v, -np.inf) for v in self.uncured(names, t, eta + sd * z, *shapes)]

    def _average(self, values: np.ndarray, late: bool, hazard: bool) -> np.ndarray:
        """Average over the frailty for each column of times and parameters."""
        sums, sound = self._sums(values, late, hazard, NODES)
        left = np.flatnonzero(~sound)
        peaks = self._peaks(values[:, left])
        for nodes in _REFINED:
            if not left.size:
                break
            sums[:, left], sound = self._sums(values[:, left], late, hazard, nodes, peaks)
            left, peaks = left[~sound], peaks[:, ~sound]
        if not late:
            sums[0] = np.log1p(-np.exp(sums[0]))
        sums[1:] -= sums[0]
        return sums

    def _sums(
        self,
        values: np.ndarray,
        late: bool,
        hazard: bool,
        nodes: int,
        peaks: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The logs of the mean S (or 1 - S) and density, and whether they have converged.

        This is the trapezoid rule after a sinh, which is finest within a width of each centre.
        """
        sums, sound = np.empty((1 + hazard, values.shape[1])), np.ones(values.shape[1], bool)
        for part in slices(len(sound), BLOCK // (2 * nodes)):
            centre, width = (0.0, _REACH) if peaks is None else peaks[:, part]
            step = 2 * np.arcsinh(_REACH / width) / (nodes - 1)
            growth = np.exp((np.arange(nodes)[:, None] - (nodes - 1) / 2) * step)
            z = centre + width / 2 * (growth - 1 / growth)
            slope = (growth + 1 / growth) * (width * step / np.sqrt(8 * np.pi))
            logs = self._at(values[:, part], z, hazard)
            logs[0] = logs[0] if late else np.log(-np.expm1(np.minimum(logs[0], 0)))
            for row, terms in enumerate(logs):
                terms -= z**2 / 2
                top = np.maximum(terms.max(axis=0), np.finfo(float).min)
                terms = np.exp(terms - top) * slope
                thirds = terms.reshape(nodes // 3, 3, -1).sum(axis=0)
                total = thirds.sum(axis=0)
                sums[row, part] = top + np.log(total)
                # Far enough out, rounding in the logarithms is all the error that is left.
                agreed = 3 * np.ptp(thirds, axis=0) <= (_THIRDS_AGREE + 1e-12 * abs(top)) * total
                if peaks is None:
                    # Nothing at these nodes says little of what lies beyond them.
                    agreed &= terms[0] + terms[-1] < _ENDS * total
                sound[part] &= agreed
        return sums, sound

    def _peaks(self, values: np.ndarray) -> np.ndarray:
        """The most likely frailty of one who fails at each time, and the width of that peak."""
        centre, spacing = np.zeros(values.shape[1]), np.full(values.shape[1], 2.0)
        grid = np.arange(-4.0, 5)[:, None]
        for part in slices(len(centre), BLOCK // (2 * len(grid))):
            left = np.arange(part.start, part.stop)
            for _ in range(_MOST_ZOOMS):
                if not left.size:
                    break
                z, each = centre[left] + spacing[left] * grid, np.arange(len(left))
                height = self._at(values[:, left], z, True)[1] - z**2 / 2
                best = height.argmax(axis=0)
                inner, top = np.clip(best, 1, len(grid) - 2), height[best, each]
                drop = top - np.minimum(height[inner - 1, each], height[inner + 1, each])
                inside = best == inner
                centre[left] = np.where(np.isfinite(top), z[best, each], centre[left])
                searching = ~inside | (drop > 1 + 1e-12 * abs(top))
                spacing[left] *= np.where(inside, np.where(searching, 0.25, 1), 4)
                left = left[searching]
        return np.array([centre, np.minimum(2 * spacing, _REACH)])
