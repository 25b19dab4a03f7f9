"""Metropolis-Hastings with proposals that do not depend on the chain's state.

All the proposals can therefore be drawn first and evaluated in one batch. The chain is exact for
any proposal. It mixes well when the importance ratios have a light tail, which is checked.
"""

from math import ceil, lgamma
from typing import NamedTuple

import numpy as np

from .psis import log_mean_exp, log_sum_exp, pareto_k
from .target import Target

_DEFENCE, _DEFENCE_DF, _DEFENCE_SCALE = 0.04, 3.0, 1.3
_CANDIDATES = [(df, scale) for df in (4, 8, 20, 60, 500) for scale in (0.8, 0.9, 1, 1.1)]
_BURN_IN = 20
_MOST_THINNING = 30
_SMALL = 3000  # rows below which a fit's fixed costs outweigh the evaluations


class Chains(NamedTuple):
    """What a sampler returns."""

    points: np.ndarray
    """Shaped (chain, draw, dimension)."""
    stats: dict[str, np.ndarray]
    details: dict[str, float]


def _log_t(distance: np.ndarray, size: int, df: float, scale: float) -> np.ndarray:
    constant = lgamma((df + size) / 2) - lgamma(df / 2) - size / 2 * np.log(df * np.pi * scale**2)
    return constant - (df + size) / 2 * np.log1p(distance / (df * scale**2))


class Proposal(NamedTuple):
    """A multivariate Student-t, mixed with a little of a much heavier one to bound the ratios."""

    centre: np.ndarray
    root: np.ndarray
    df: float

    def draw(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Standardised draws, and the points that they stand for."""
        heavy = rng.random(count) < _DEFENCE
        df = np.where(heavy, _DEFENCE_DF, self.df)
        radius = np.where(heavy, _DEFENCE_SCALE, 1) * np.sqrt(df / rng.chisquare(df))
        standard = rng.standard_normal((count, len(self.centre))) * radius[:, None]
        return standard, self.centre + standard @ self.root.T

    def log_density(self, distance: np.ndarray, scale: float = 1.0) -> np.ndarray:
        """The density of standardised draws, from their squared lengths."""
        size = len(self.centre)
        return np.logaddexp(
            np.log1p(-_DEFENCE) + _log_t(distance, size, self.df, scale),
            np.log(_DEFENCE) + _log_t(distance, size, _DEFENCE_DF, _DEFENCE_SCALE * scale),
        )


class Batch(NamedTuple):
    """Evaluated proposals."""

    proposal: Proposal
    standard: np.ndarray
    points: np.ndarray
    log_density: np.ndarray
    log_ratio: np.ndarray

    @classmethod
    def draw(
        cls, target: Target, proposal: Proposal, count: int, rng: np.random.Generator
    ) -> "Batch":
        """Draw and evaluate ``count`` proposals."""
        standard, points = proposal.draw(count, rng)
        density = target(points)
        distance = np.einsum("ij,ij->i", standard, standard)
        return cls(proposal, standard, points, density, density - proposal.log_density(distance))

    @property
    def efficiency(self) -> float:
        """The importance sample's effective size, as a share of its actual size."""
        if not np.isfinite(self.log_ratio).any():
            return 0.0
        return float(np.exp(2 * log_mean_exp(self.log_ratio) - log_mean_exp(2 * self.log_ratio)))

    def refined(self) -> Proposal:
        """A proposal moved toward the weighted moments, as far as they stand out from noise."""
        count, size = self.standard.shape
        # Truncating the ratios keeps one lucky draw from collapsing the covariance.
        ratio = np.exp(np.minimum(self.log_ratio - log_mean_exp(self.log_ratio), np.log(count) / 2))
        weights = ratio / ratio.sum()
        noise = weights @ weights
        mean = weights @ self.standard
        centred = self.standard - mean
        covariance = (centred.T * weights) @ centred
        scales = np.sqrt(np.maximum(np.diag(covariance), 0.01))
        common = np.exp(np.log(scales).mean())
        correlation = covariance / np.outer(scales, scales) * (1 - np.eye(size))
        mean = _shrink(mean, size * noise)
        scales = common * np.exp(_shrink(np.log(scales / common), size * noise / 2))
        correlation = 0.99 * _shrink(correlation, size * (size - 1) * noise) + np.eye(size)
        root = scales[:, None] * np.linalg.cholesky(correlation)

        kept = np.flatnonzero(weights > 0)[:4000]
        whitened = (self.standard[kept] - mean) @ np.linalg.inv(root).T
        distance = np.einsum("ij,ij->i", whitened, whitened)
        known = np.log(weights[kept]) + self.log_density[kept]

        def second_moment(candidate: tuple[float, float]) -> float:
            trial = self.proposal._replace(df=candidate[0]).log_density(distance, candidate[1])
            return float(log_sum_exp(known - trial))

        df, scale = min(_CANDIDATES, key=second_moment)
        old = self.proposal
        return Proposal(old.centre + old.root @ mean, old.root @ root * scale, df)


def _shrink(estimate: np.ndarray, noise: float) -> np.ndarray:
    """James-Stein shrinkage toward zero, given the expected sum of squared errors."""
    return estimate * max(0.0, 1 - noise / max(float((estimate**2).sum()), 1e-300))


def pilot(target: Target, mode: tuple[np.ndarray, np.ndarray], rng: np.random.Generator) -> Batch:
    """Improve a proposal at the mode for as long as that pays, and return the best batch."""
    root = np.eye(target.size)
    root[: target.leading, : target.leading] = mode[1]
    small = target.rows < _SMALL
    count = max(1500 if small else 300, 10 * target.size)
    df = (8 if target.size < 16 else 30) if small else 500
    best = Batch.draw(target, Proposal(mode[0], root, df), count, rng)
    for _ in range(5):
        if not 0 < best.efficiency < 0.8:
            break
        count = max(2000 if small else 1000, 60 * target.size)
        batch = Batch.draw(target, best.refined(), count, rng)
        gain = batch.efficiency / best.efficiency
        best = batch if gain > 0.7 else best
        if best.efficiency > 0.6 or (gain < 1.1 and best.efficiency > 0.3):
            break
    return best


def thinning_for(target: Target, efficiency: float) -> int:
    """The proposals to make for each kept draw: about the chain's autocorrelation time."""
    time = 2 / max(efficiency, 1e-3) - 1
    return min(ceil(1.3 * time) if target.rows < _SMALL else round(0.8 * time), _MOST_THINNING)


def sample(
    target: Target, proposal: Proposal, thin: int, chains: int, draws: int, rng: np.random.Generator
) -> tuple[Chains, Batch]:
    """Run the chains, keeping every ``thin``-th state."""
    steps = (_BURN_IN + draws) * thin
    batch = Batch.draw(target, proposal, chains * steps, rng)
    ratios = batch.log_ratio.tolist()
    # Proposal i replaces the current state if its threshold is above the current state's ratio.
    thresholds = (batch.log_ratio + rng.exponential(size=len(ratios))).tolist()
    accepted = np.zeros(len(ratios), bool)
    for first in range(0, len(ratios), steps):
        current, taken = -np.inf, []
        for step in range(first, first + steps):
            if thresholds[step] >= current:
                current = ratios[step]
                taken.append(step)
        accepted[taken] = True
    state = np.maximum.accumulate(np.where(accepted, np.arange(len(ratios)), 0))
    kept = state.reshape(chains, -1, thin)[:, _BURN_IN:, -1]
    stats = {
        "lp": batch.log_density[kept],
        "acceptance_rate": accepted.reshape(chains, -1, thin)[:, _BURN_IN:].mean(axis=2),
        "diverging": np.zeros(kept.shape, bool),
    }
    details = {"proposals_per_draw": thin, "pareto_k": pareto_k(batch.log_ratio)}
    return Chains(batch.points[kept], stats, details), batch
