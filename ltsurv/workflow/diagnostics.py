"""Rank-normalised R-hat and effective sample sizes (Vehtari et al., 2021).

Every fit is checked, and ArviZ's parameter-by-parameter versions would take longer than most fits.
These work on all parameters at once, and the tests hold them to ArviZ's results.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from .parallel import in_threads, slices

GOOD_R_HAT = 1.01


class Diagnostics(NamedTuple):
    """The worst of each diagnostic over a fit's parameters."""

    r_hat: float
    ess_bulk: float
    ess_tail: float
    divergences: int
    chains: int

    def problems(self) -> list[str]:
        """What is wrong, if anything."""
        found = []
        if not self.r_hat <= GOOD_R_HAT:
            found.append(f"R-hat is {self.r_hat:.3f}, above {GOOD_R_HAT}")
        if not (ess := np.minimum(self.ess_bulk, self.ess_tail)) >= 100 * self.chains:
            found.append(f"the effective sample size is {ess:.0f}, below 100 a chain")
        if self.divergences:
            found.append(f"{self.divergences} transitions diverged")
        return found

    @property
    def converged(self) -> bool:
        """Whether all the diagnostics pass."""
        return not self.problems()

    def __str__(self) -> str:
        return (
            f"R-hat {self.r_hat:.3f}, bulk ESS {self.ess_bulk:,.0f}, "
            f"tail ESS {self.ess_tail:,.0f}, {self.divergences} divergences"
        )


@cache
def _normal_scores(count: int) -> np.ndarray:
    """The normal score of each rank from 1 to ``count``, in steps of a half for ties."""
    from scipy.special import ndtri

    return ndtri((np.arange(2, 2 * count + 1) / 2 - 3 / 8) / (count + 1 / 4))


def _rank_normalise(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Normal scores in the shape of ``values``, and each parameter's sorted values."""
    flat = values.reshape(len(values), -1)
    count = flat.shape[1]
    order = flat.argsort(axis=1) + count * np.arange(len(flat))[:, None]
    ordered = flat.ravel()[order]
    begins = np.ones(flat.shape, bool)
    begins[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    first = np.flatnonzero(begins)
    ties = np.diff(first, append=flat.size)
    scores = np.empty(flat.size)
    scores[order.ravel()] = np.repeat(_normal_scores(count)[2 * (first % count) + ties - 1], ties)
    return scores.reshape(values.shape), ordered


def _r_hat(values: np.ndarray) -> np.ndarray:
    length = values.shape[2]
    within = values.var(axis=2, ddof=1).mean(axis=1)
    return np.sqrt((length - 1) / length + values.mean(axis=2).var(axis=1, ddof=1) / within)


def _ess(values: np.ndarray) -> np.ndarray:
    """Geyer's initial monotone sequence estimator, over (parameter, chain, draw)."""
    from scipy import fft

    count, chains, length = values.shape
    means = values.mean(axis=2, keepdims=True)
    padded = fft.next_fast_len(2 * length, real=True)
    spectrum = fft.rfft((values - means).astype(np.float32), padded)
    power = (spectrum.real**2 + spectrum.imag**2).mean(axis=1, dtype=float)
    covariance = fft.irfft(power, padded)[:, :length] / length
    total = covariance[:, :1] + means.var(axis=1, ddof=1)
    rho = 1 - (covariance[:, :1] * length / (length - 1) - covariance) / total
    rho[:, 0] = 1
    pairs = rho[:, : 2 * ((length - 1) // 2)].reshape(count, -1, 2).sum(axis=2)
    pairs[:, -1] = 0
    stop = (pairs <= 0).argmax(axis=1)
    kept = np.minimum.accumulate(pairs, axis=1) * (np.arange(pairs.shape[1]) < stop[:, None])
    time = 2 * kept.sum(axis=1) - 1 + np.maximum(rho[np.arange(count), 2 * stop], 0)
    size = chains * length
    return np.where(total[:, 0] > 0, size / np.maximum(time, 1 / np.log10(size)), size)


def by_parameter(draws: np.ndarray) -> np.ndarray:
    """R-hat, bulk ESS and tail ESS, as rows, of draws shaped (chain, draw, parameter)."""
    _, length, count = draws.shape
    half = length // 2
    if half < 4:
        return np.full((3, count), np.nan)

    def some(part: slice) -> np.ndarray:
        whole = draws[:, :, part].transpose(2, 0, 1)
        split = np.concatenate([whole[:, :, :half], whole[:, :, -half:]], axis=1, dtype=float)
        split = np.ascontiguousarray(split)
        with np.errstate(all="ignore"):
            scores, ordered = _rank_normalise(split)
            size = ordered.shape[1]
            median = ordered[:, size // 2 - 1 : size // 2 + 1].mean(axis=1)
            folded, _ = _rank_normalise(np.abs(split - median[:, None, None]))
            cuts = (ordered[:, int(p * (size - 1)), None, None] for p in (0.05, 0.95))
            tail = np.minimum(*(_ess(split <= cut) for cut in cuts))
            return np.stack([np.maximum(_r_hat(scores), _r_hat(folded)), _ess(scores), tail])

    return np.hstack(in_threads(some, slices(count, 16), "Diagnostics"))


def diagnose(variables: list[np.ndarray], diverging: np.ndarray) -> Diagnostics:
    """Diagnose variables whose draws are laid out like ``diverging``, which is (chain, draw)."""
    draws = np.concatenate([v.reshape(*diverging.shape, -1) for v in variables], axis=2)
    r_hat, bulk, tail = by_parameter(draws)
    # An element that never changes, such as a correlation matrix's diagonal, has no R-hat.
    fixed = (draws == draws[:1, :1]).all(axis=(0, 1))
    varying = ~fixed if not fixed.all() else fixed
    worst = (float(r_hat[varying].max()), float(bulk[varying].min()), float(tail[varying].min()))
    return Diagnostics(*worst, int(diverging.sum()), len(diverging))
