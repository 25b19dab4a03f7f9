"""Rank-normalised R-hat and effective sample sizes (Vehtari et al., 2021).

Every fit is checked, and ArviZ's parameter-by-parameter versions would take longer than most fits.
These work on all parameters at once, and the tests hold them to ArviZ's results.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ..parallel import in_threads, slices

GOOD_R_HAT = 1.01
"""The highest R-hat that passes in a model with one parameter."""
GOOD_ESS = 100
"""The lowest effective sample size that passes, for each chain."""
_BY_CHANCE = 0.001
_MOST_COPIED = 5_000_000


class Diagnostics(NamedTuple):
    """The worst of each diagnostic over a fit's parameters."""

    r_hat: float
    ess_bulk: float
    ess_tail: float
    divergences: int
    chains: int
    parameters: int = 1
    worst_r_hat: str = ""
    """The parameter that has the highest R-hat."""
    worst_ess: str = ""
    """The one that has the lowest effective sample size."""
    modes: int = 1
    """The modes that the draws cover in their right proportions."""
    unweighed: str = ""
    """Where the modes lie, if the draws do not give each its share."""

    @property
    def highest_r_hat(self) -> float:
        """The limit that the worst of this many R-hats exceeds as rarely as one exceeds 1.01.

        In chains that have mixed, R-hat less 1 is close to a multiple of a chi-squared variable.
        """
        from scipy.special import chdtri

        one, worst = chdtri(2 * self.chains - 1, [_BY_CHANCE, _BY_CHANCE / self.parameters])
        return round(1 + (GOOD_R_HAT - 1) * float(worst / one), 3)

    @property
    def ess(self) -> float:
        """The lower of the two effective sample sizes."""
        return float(np.minimum(self.ess_bulk, self.ess_tail))

    @property
    def shortfall(self) -> float:
        """About how many times longer the chains must be to pass."""
        return max((self.r_hat - 1) / (self.highest_r_hat - 1), GOOD_ESS * self.chains / self.ess)

    def problems(self) -> list[str]:
        """What is wrong, if anything."""
        found = []
        if self.unweighed:
            found.append(f"the draws do not weigh the posterior's modes ({self.unweighed})")
        if not self.r_hat <= self.highest_r_hat:
            of = self.worst_r_hat and f" for {self.worst_r_hat}"
            found.append(f"R-hat is {self.r_hat:.3f}{of}, above {self.highest_r_hat}")
        if not self.ess >= GOOD_ESS * self.chains:
            of = self.worst_ess and f" for {self.worst_ess}"
            found.append(
                f"the effective sample size is {self.ess:.0f}{of}, below {GOOD_ESS} a chain"
            )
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
        ) + (f", {self.modes} modes" if self.modes > 1 else "")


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


def element_name(model: Any, name: str, shape: tuple[int, ...], position: int) -> str:
    """One element of a variable, such as ``beta[age]``, by the model's labels if it has any."""
    dims = (model and model.named_vars_to_dims.get(name)) or ()
    labels = []
    for axis, index in enumerate(np.unravel_index(position, shape) if shape else ()):
        known = model.coords.get(dims[axis]) if len(dims) == len(shape) else None
        labels.append(str(index if known is None else known[index]))
    return f"{name}[{', '.join(labels)}]" if labels else name


def diagnose(
    variables: Mapping[str, np.ndarray] | Sequence[np.ndarray],
    diverging: np.ndarray,
    model: Any = None,
) -> Diagnostics:
    """Diagnose variables whose draws are laid out like ``diverging``, which is (chain, draw).

    Given a dict, with each variable's chains laid end to end, it names the worst parameters.
    """
    arrays = list(variables.values() if isinstance(variables, Mapping) else variables)
    arrays = [values.reshape(*diverging.shape, -1) for values in arrays]
    # Small variables share their passes, and a copy of a large one would double the memory.
    if sum(values.size for values in arrays) < _MOST_COPIED:
        arrays = [np.concatenate(arrays, axis=2)]
    r_hat, bulk, tail = np.hstack([by_parameter(values) for values in arrays if values.size])
    # An element that never changes, such as a correlation matrix's diagonal, has no R-hat.
    fixed = np.concatenate([v.min(axis=(0, 1)) == v.max(axis=(0, 1)) for v in arrays])
    varying = np.flatnonzero(~fixed if not fixed.all() else fixed)

    def name(position: int) -> str:
        for key, values in variables.items() if isinstance(variables, Mapping) else ():
            if position < values[0].size:
                return element_name(model, key, values.shape[1:], position)
            position -= values[0].size
        return ""

    return Diagnostics(
        float(r_hat[varying].max()),
        float(bulk[varying].min()),
        float(tail[varying].min()),
        int(diverging.sum()),
        chains=len(diverging),
        parameters=len(varying),
        worst_r_hat=name(varying[r_hat[varying].argmax()]),
        worst_ess=name(varying[np.minimum(bulk, tail)[varying].argmin()]),
    )
