"""Metropolis-Hastings with proposals that do not depend on the chain's state.

All the proposals can therefore be drawn first and evaluated in one batch. The chain is exact for
any proposal. It mixes well when the importance ratios have a light tail, which is checked.
"""

from collections.abc import Sequence
from math import ceil, lgamma
from typing import NamedTuple, Protocol

import numpy as np

from ..numerics import log_mean_exp, log_sum_exp, pareto_k

_HEAVY = 3.0  # degrees of freedom of the part that keeps the ratios bounded
_GUARD, _PATCH = 0.04, 0.08  # its share of the proposals, and each patch's
_NEEDIEST = 40
_CANDIDATES = [(df, scale) for df in (4, 8, 20, 60, 500) for scale in (0.8, 0.9, 1, 1.1)]
_FEW = 16  # dimensions in which heavy-tailed proposals still land near the bulk
_MOST_SKEW = 0.15  # in SDs; the short side then ends more than six of them from the centre
_BURN_IN = 20
_MOST_THINNING = 30
_SMALL = 3000  # rows below which a fit's fixed costs outweigh the evaluations


class Sampled(Protocol):
    """What this sampler needs of a `FlatPosterior`."""

    @property
    def size(self) -> int: ...
    @property
    def shared_size(self) -> int: ...
    @property
    def rows(self) -> int: ...
    def at_proposals(self, points: np.ndarray) -> np.ndarray: ...


class Chains(NamedTuple):
    """What a sampler returns."""

    points: np.ndarray
    """Shaped (chain, draw, dimension)."""
    stats: dict[str, np.ndarray]
    details: dict[str, float]


class StudentT(NamedTuple):
    """A multivariate Student-t distribution, which may be skewed along each axis.

    With a ``skew`` g, a deviation x from the centre becomes (exp(g x) - 1) / g.
    """

    centre: np.ndarray
    root: np.ndarray
    df: float
    skew: np.ndarray | None = None

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Points, as rows."""
        radius = np.sqrt(self.df / rng.chisquare(self.df, (count, 1)))
        x = (rng.standard_normal((count, len(self.centre))) * radius) @ self.root.T
        return self.centre + (x if self.skew is None else np.expm1(self.skew * x) / self.skew)

    def standardise(self, points: np.ndarray) -> np.ndarray:
        """Points in the coordinates where this has centre 0 and root 1."""
        return (points - self.centre) @ np.linalg.inv(self.root).T

    def log_density(self, points: np.ndarray) -> np.ndarray:
        """The log density of each point."""
        if self.skew is not None:
            # Beyond the end of the short side, this leaves a density that underflows to zero.
            stretch = np.log1p(np.maximum(self.skew * (points - self.centre), 1e-15 - 1))
            plain = self._replace(skew=None).log_density(self.centre + stretch / self.skew)
            return plain - stretch.sum(axis=1)
        standard = self.standardise(points)
        distance = np.einsum("ij,ij->i", standard, standard)
        return _log_t(distance, len(self.centre), self.df) - np.linalg.slogdet(self.root)[1]


def _log_t(distance: np.ndarray, size: int, df: float, scale: float = 1.0) -> np.ndarray:
    constant = lgamma((df + size) / 2) - lgamma(df / 2) - size / 2 * np.log(df * np.pi * scale**2)
    return constant - (df + size) / 2 * np.log1p(distance / (df * scale**2))


class Proposal(NamedTuple):
    """A Student-t for the bulk, and heavier ones that cover what it misses."""

    parts: list[StudentT]
    shares: np.ndarray

    @classmethod
    def around(cls, bulk: StudentT, guarded: float, patches: Sequence[StudentT] = ()) -> "Proposal":
        """Give a share ``guarded`` to a wide copy of the bulk, and a fixed one to each patch."""
        wide = StudentT(bulk.centre, 1.2 * bulk.root, _HEAVY)
        shares = [guarded, *[min(_PATCH, 0.5 / max(len(patches), 1))] * len(patches)]
        return cls([bulk, wide, *patches], np.array([1 - sum(shares), *shares]))

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Points, as rows."""
        sizes = rng.multinomial(count, self.shares)
        points = np.vstack([part.draw(n, rng) for part, n in zip(self.parts, sizes, strict=True)])
        return points[rng.permutation(count)]

    def log_density(self, points: np.ndarray) -> np.ndarray:
        """The log density of each point."""
        each = np.array([part.log_density(points) for part in self.parts])
        return log_sum_exp(each + np.log(self.shares)[:, None], axis=0)


class Batch(NamedTuple):
    """Evaluated proposals."""

    proposal: Proposal
    points: np.ndarray
    log_density: np.ndarray
    log_ratio: np.ndarray

    @classmethod
    def draw(
        cls, target: Sampled, proposal: Proposal, count: int, rng: np.random.Generator
    ) -> "Batch":
        """Draw and evaluate ``count`` proposals."""
        points = proposal.draw(count, rng)
        density = target.at_proposals(points)
        return cls(proposal, points, density, density - proposal.log_density(points))

    @property
    def efficiency(self) -> float:
        """The importance sample's effective size, as a share of its actual size."""
        if not np.isfinite(self.log_ratio).any():
            return 0.0
        return float(np.exp(2 * log_mean_exp(self.log_ratio) - log_mean_exp(2 * self.log_ratio)))

    def refined(self, patches: int) -> Proposal:
        """A proposal with its bulk refitted, and ``patches`` more parts for the tails."""
        return self.patched(self._bulk(self._log_weights), patches)

    def patched(self, bulk: StudentT, patches: int) -> Proposal:
        """A proposal around ``bulk``, with more parts where these draws show it to fall short."""
        added = self.proposal.parts[2:]
        for _ in range(patches):
            ratio = self.log_density - Proposal.around(bulk, _GUARD, added).log_density(self.points)
            added = [*added, self._patch(bulk, self._log_weights + 2 * ratio)]
        return Proposal.around(bulk, _GUARD, added)

    @property
    def _log_weights(self) -> np.ndarray:
        # Truncating the ratios keeps one lucky draw from collapsing the covariance.
        ceiling = np.log(len(self.points)) / 2
        return np.minimum(self.log_ratio - log_mean_exp(self.log_ratio), ceiling)

    def tilted(self) -> tuple[Proposal, float]:
        """A near-Gaussian proposal corrected by regression, and the efficiency to expect of it.

        Where the ratios are nearly constant, their slope, curvature and skew along each axis are
        far better determined than the weighted moments are.
        """
        bulk = self.proposal.parts[0]
        size, sd = len(bulk.centre), np.linalg.norm(bulk.root, axis=1)
        typical = (bulk.standardise(self.points) ** 2).sum(axis=1) < size + 5 * np.sqrt(2 * size)
        typical &= np.isfinite(self.log_ratio) & (abs(self.points - bulk.centre) < 4 * sd).all(1)
        points, density, skew = self.points[typical], self.log_density[typical], np.zeros(size)
        for _ in range(2):
            x, z = points - bulk.centre, bulk.standardise(points)
            # The columns are the derivatives of the bulk's log density in what is being fitted.
            leaning = (x**2 / 2 * (z @ np.linalg.inv(bulk.root)) - x) / sd
            design = np.column_stack([np.ones(len(z)), z, z**2 / 2, leaning])
            ratio = density - bulk.log_density(points)
            fitted = np.linalg.solve(design.T @ design, design.T @ ratio)
            slope, curvature, more = fitted[1:].reshape(3, size)
            variance = 1 / np.clip(1 - curvature, 0.5, 2)
            skew = np.clip(skew + more, -_MOST_SKEW, _MOST_SKEW)
            centre = bulk.centre + bulk.root @ (slope * variance)
            bulk = StudentT(centre, bulk.root * np.sqrt(variance), bulk.df, skew / sd)
        left = (ratio - design @ fitted).var(ddof=len(fitted))
        return Proposal.around(bulk, self.proposal.shares[1]), float(np.exp(-left))

    def _bulk(self, log_weights: np.ndarray) -> StudentT:
        """Move toward the weighted moments, as far as they stand out from noise."""
        old = self.proposal.parts[0]
        standard, size = old.standardise(self.points), len(old.centre)
        weights = np.exp(log_weights - log_sum_exp(log_weights))
        noise = weights @ weights
        mean = weights @ standard
        covariance = ((standard - mean).T * weights) @ (standard - mean)
        scales = np.sqrt(np.maximum(np.diag(covariance), 0.01))
        common = np.exp(np.log(scales).mean())
        correlation = covariance / np.outer(scales, scales) * (1 - np.eye(size))
        mean = _shrink(mean, size * noise)
        scales = common * np.exp(_shrink(np.log(scales / common), size * noise / 2))
        correlation = 0.99 * _shrink(correlation, size * (size - 1) * noise) + np.eye(size)
        root = scales[:, None] * np.linalg.cholesky(correlation)

        kept = np.flatnonzero(weights > 0)[:4000]
        distance = (StudentT(mean, root, 0).standardise(standard[kept]) ** 2).sum(axis=1)
        known = log_weights[kept] + self.log_density[kept]

        def second_moment(candidate: tuple[float, float]) -> float:
            return float(log_sum_exp(known - _log_t(distance, size, *candidate)))

        df, scale = min(_CANDIDATES, key=second_moment)
        return StudentT(old.centre + old.root @ mean, old.root @ root * scale, df)

    def _patch(self, bulk: StudentT, log_need: np.ndarray) -> StudentT:
        """A copy of the bulk, moved and stretched toward the points that most need covering."""
        worst = np.argsort(-log_need)[:_NEEDIEST]
        standard = bulk.standardise(self.points[worst])
        need = np.exp((log_need[worst] - log_need[worst[0]]) / 2)
        direction = np.linalg.eigh((standard.T * need) @ standard)[1][:, -1]
        along = standard @ direction
        if need @ along**3 < 0:
            direction, along = -direction, -along
        need = need * np.maximum(along, 0) ** 2 + 1e-300
        offset = need @ standard / need.sum()
        distance = np.linalg.norm(offset)
        stretch = np.eye(len(offset)) + 0.5 * np.outer(offset, offset) / (1 + distance)
        shifted = bulk.centre + 0.7 * bulk.root @ offset
        return StudentT(shifted, bulk.root @ stretch, max(6, len(offset)))


def _shrink(estimate: np.ndarray, noise: float) -> np.ndarray:
    """James-Stein shrinkage toward zero, given the expected sum of squared errors."""
    return estimate * max(0.0, 1 - noise / max(float((estimate**2).sum()), 1e-300))


def pilot(
    target: Sampled, mode: tuple[np.ndarray, np.ndarray], rng: np.random.Generator
) -> tuple[Proposal, float]:
    """Improve a proposal at the mode for as long as that pays. Also return its efficiency."""
    root = np.eye(target.size)
    root[: target.shared_size, : target.shared_size] = mode[1]
    small, few = target.rows < _SMALL, target.size <= _FEW
    laplace = StudentT(mode[0], root, 20 if small else 5000)
    first = Proposal.around(laplace, 0.3 if small else _GUARD / 4)
    batch = Batch.draw(target, first, max(2000 if small else 300, 10 * target.size), rng)
    if not small and batch.efficiency > 0.3:
        proposal, efficiency = batch.tilted()
        if efficiency < 0.9975**target.size:
            # What is left is skew in a few directions that are not axes.
            wide = Proposal.around(proposal.parts[0], 0.5 if few else _GUARD)
            batch = Batch.draw(target, wide, max(600, 20 * target.size), rng)
            proposal, efficiency = batch.patched(proposal.parts[0], 2 + few), 0.9 * efficiency
        if efficiency > 0.5:
            return proposal, efficiency
    for _ in range(4):
        if not 0 < batch.efficiency < 0.8:
            break
        before = batch.efficiency
        count = max(2000 if small else 1000, 60 * target.size)
        batch = Batch.draw(target, batch.refined(2), count, rng)
        settled = batch.efficiency > 0.6 or 0.3 < batch.efficiency < 1.1 * before
        if settled and pareto_k(batch.log_ratio) < 0.4:
            break
    return batch.proposal, batch.efficiency


def thinning_for(target: Sampled, efficiency: float) -> int:
    """The proposals to make for each kept draw: about the chain's autocorrelation time."""
    time = 2 / max(efficiency, 1e-3) - 1
    if target.rows < _SMALL:
        return min(ceil(1.3 * time), _MOST_THINNING)
    # The worst of many parameters needs a margin to pass the checks.
    return min(round(time * (0.8 if target.size <= _FEW else 1.1)), _MOST_THINNING)


def sample(
    target: Sampled,
    proposal: Proposal,
    thin: int,
    chains: int,
    draws: int,
    rng: np.random.Generator,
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
