"""Sample a posterior that has several modes, or say that the draws do not weigh them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..modelling import MOST_WHITENED, FlatPosterior
from ..numerics import (
    MOST_MODES,
    Peak,
    element_name,
    line_peaks,
    log_mean_exp,
    log_sum_exp,
    maximise,
    worth_having,
)
from .independence import Batch, Proposal, StudentT, pilot

_WEIGHINGS = 2000  # proposals that measure a mode's mass
_MOST_SHOWN = 4


class _Basin(NamedTuple):
    """The part of a posterior that lies nearest one of its modes."""

    target: FlatPosterior
    guides: list[StudentT]
    position: int
    size: int
    shared_size: int
    rows: int

    def at_proposals(self, points: np.ndarray) -> np.ndarray:
        densities = [g.log_density(points[:, : self.shared_size]) for g in self.guides]
        nearest = np.argmax(densities, axis=0)
        return np.where(nearest == self.position, self.target.at_proposals(points), -np.inf)


def mixture(target: FlatPosterior, rng: np.random.Generator) -> tuple[Proposal, float, int]:
    """A proposal that gives each mode its share, its efficiency, and the modes that it covers."""
    guides = [StudentT(p.point[: target.shared_size], p.root, 4) for p in target.modes]
    batches = []
    for position, peak in enumerate(target.modes):
        basin = _Basin(target, guides, position, target.size, target.shared_size, target.rows)
        proposal, _ = pilot(basin, (peak.point, peak.root), rng)
        batches.append(Batch.draw(basin, proposal, _WEIGHINGS, rng))
    mass = np.array([log_mean_exp(batch.log_ratio) for batch in batches])
    kept = worth_having(mass)
    chosen = list(zip(np.exp(mass[kept] - log_sum_exp(mass[kept])), kept, strict=True))
    parts = [part for i in kept for part in batches[i].proposal.parts]
    shares = np.concatenate([share * batches[i].proposal.shares for share, i in chosen])
    efficiency = 1 / sum(share / max(batches[i].efficiency, 1e-9) for share, i in chosen)
    return Proposal(parts, shares / shares.sum()), efficiency, len(kept)


def chains_cross(peaks: Sequence[Peak], points: np.ndarray) -> bool:
    """Whether every mode is visited, and no chain (chain, draw, dimension) stays in one."""
    scale = points.std(axis=(0, 1)) + 1e-300
    distances = [(((points - peak.point) / scale) ** 2).sum(axis=2) for peak in peaks]
    nearest = np.argmin(distances, axis=0)
    return len(np.unique(nearest)) == len(peaks) and bool(np.ptp(nearest, axis=1).all())


def describe(target: FlatPosterior, points: Sequence[np.ndarray]) -> str:
    """Place some modes by the parameter in which they differ most, for its size."""
    values = target.draws(np.array(points), None)
    places = []
    for rv in target.graph.free:
        flat = values[rv.name].reshape(len(points), -1)
        gaps = np.ptp(flat, axis=0) / (np.abs(flat).max(axis=0) + 1e-300)
        places.append((gaps.max(), rv.name, int(gaps.argmax()), flat[:, gaps.argmax()]))
    _, name, position, at = max(places, key=lambda place: place[0])
    label = element_name(target.graph.model, name, values[name].shape[1:], position)
    shown = ", ".join(list(dict.fromkeys(f"{value:.6g}" for value in at))[:_MOST_SHOWN])
    count = f"at least {MOST_MODES}" if len(points) >= MOST_MODES else len(points)
    return f"{count} modes, with {label} near {shown}"


def beyond(target: FlatPosterior, points: np.ndarray) -> list[Peak]:
    """Peaks that differ from a draw in one coordinate, where no draw (draw, dimension) went.

    This is for models in which the search for modes fails or would cost too much. A peak's
    ``mass`` is its height above the best that the draws' own range of that coordinate offers.
    """
    blocks = sorted((where for where in target.slices if where), key=lambda s: s.stop - s.start)
    axes = [axis for where in blocks for axis in range(where.start, where.stop)][:MOST_WHITENED]
    span, here, found = target.span(axes), points[-1], []
    for axis in axes:
        seen = points[:, axis]
        others = line_peaks(target, here, axis, span)
        others = others[(others[:, axis] < seen.min()) | (others[:, axis] > seen.max())]
        if not len(others):
            continue

        def moved(values: np.ndarray, axis: int = axis) -> np.ndarray:
            return np.where(np.arange(len(here)) == axis, values, here)

        starts = np.r_[here[axis], others[np.argsort(-target(others))[:_MOST_SHOWN], axis]]
        root = np.array([[seen.std()]])
        ends = maximise(lambda x: target(moved(x)), starts[:, None], root, tolerance=0.1, steps=20)
        outside = (ends.point[:, 0] < seen.min()) | (ends.point[:, 0] > seen.max())
        gains = np.where(outside, ends.value - ends.value[0], -np.inf)[1:]
        best = 1 + int(gains.argmax())
        point = moved(ends.point[best])
        found.append(Peak(point, np.empty((0, 0)), ends.value[best], False, gains.max()))
    return sorted(found, key=lambda peak: -peak.mass)
