"""A run's settings, its checked draws, and how to lengthen a run that is only short."""

from dataclasses import dataclass
from math import ceil
from typing import Any, NamedTuple

import numpy as np

from ..errors import check_choice
from ..modelling import FlatPosterior
from ..numerics import Diagnostics, diagnose
from .independence import Chains

LONGEST = 16
"""How many times the draws that were asked for a run may grow to."""
_MARGIN = 1.5  # the diagnostics of a short run are noisy
_MOST_HELD = 100_000_000  # values in one further stretch of a run


@dataclass(frozen=True)
class Settings:
    """How to sample. A refit takes them from the fit that it repeats."""

    method: str = "auto"
    draws: int = 1000
    chains: int = 4
    tune: int | None = None
    target_accept: float | None = None

    def __post_init__(self) -> None:
        check_choice("method", self.method, ("auto", "nuts", "independence", "gibbs"))
        for name in ("draws", "chains", "tune"):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, int | np.integer) and value > 0):
                raise ValueError(f"{name} must be a positive whole number, not {value!r}.")
        if self.target_accept is not None and not 0 < self.target_accept < 1:
            raise ValueError(f"target_accept must be between 0 and 1, not {self.target_accept}.")


class Run(NamedTuple):
    """Checked draws, as plain arrays that can travel between processes."""

    method: str
    draws: dict[str, np.ndarray]
    stats: dict[str, np.ndarray]
    details: dict[str, float]
    diagnostics: Diagnostics

    def noting(self, **diagnostics: Any) -> "Run":
        """The run with some more of its diagnostics filled in."""
        return self._replace(diagnostics=self.diagnostics._replace(**diagnostics))


def checked(method: str, target: FlatPosterior, chains: Chains, rng: np.random.Generator) -> Run:
    """Name the variables in some chains, and diagnose them."""
    diverging = chains.stats["diverging"]
    draws = target.draws(chains.points.reshape(diverging.size, target.size), rng)
    watched = {name: draws[name] for name in target.graph.monitored(draws)}
    found = diagnose(watched, diverging, target.graph.model)
    return Run(method, draws, chains.stats, chains.details, found)


def further(found: Diagnostics, chains: Chains, length: int) -> int:
    """How much to add to a run that is ``length`` times as long as the draws that it keeps."""
    wanted = ceil(length * (_MARGIN * found.shortfall - 1))
    return min(wanted, LONGEST - length, max(1, _MOST_HELD // chains.points.size))


def joined(first: Chains, second: Chains, share: float) -> Chains:
    """Two stretches of the same chains, thinned evenly to the length of the first.

    ``share`` is the first's part of all the steps taken. A kept draw counts as divergent if any
    of those that it stands for was.
    """
    draws = first.points.shape[1]
    early = round(share * draws)
    parts = [
        (chains, np.arange(count) * chains.points.shape[1] // count)
        for chains, count in ((first, early), (second, draws - early))
        if count
    ]
    stats = {k: np.hstack([c.stats[k][:, kept] for c, kept in parts]) for k in second.stats}
    diverged = [np.logical_or.reduceat(c.stats["diverging"], kept, axis=1) for c, kept in parts]
    stats["diverging"] = np.hstack(diverged)
    return Chains(np.hstack([c.points[:, kept] for c, kept in parts]), stats, second.details)


def side_by_side(parts: list[Chains]) -> Chains:
    """Chains of equal length, as one set."""
    if len(parts) == 1:
        return parts[0]
    stats = {name: np.vstack([part.stats[name] for part in parts]) for name in parts[0].stats}
    return Chains(np.vstack([part.points for part in parts]), stats, parts[0].details)
