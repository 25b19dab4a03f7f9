"""The marginal likelihood, and Bayes factors."""

from typing import NamedTuple

import numpy as np

from .. import parallel
from ..errors import ReliabilityWarning, check_choice, warn
from ..modelling import FlatPosterior, Likelihood
from ..numerics import by_parameter, log_mean_exp
from ..results import Fit, check_proper, sample_prior
from .comparison import require_comparable

_TOO_UNCERTAIN = 0.3


class Evidence(NamedTuple):
    """A log marginal likelihood, and its Monte Carlo standard error."""

    value: float
    error: float


class BayesFactor(NamedTuple):
    """The logarithm of a Bayes factor, and its Monte Carlo standard error."""

    log: float
    error: float

    @property
    def ratio(self) -> float:
        """The Bayes factor itself. It overflows to infinity when ``log`` passes 709."""
        with np.errstate(over="ignore"):
            return float(np.exp(self.log))


def _bridge(fit: Fit, rng: np.random.Generator) -> Evidence:
    """Meng and Wong's (1996) estimator, with Frühwirth-Schnatter's (2004) error."""
    target = FlatPosterior(fit.graph)
    points = target.points(fit.draws).reshape(fit.posterior.sizes["chain"], -1, target.size)
    # The proposal is fitted to one half of the draws and bridged to the other, or it is biased.
    half = points.shape[1] // 2
    early, late = (p.reshape(-1, target.size) for p in (points[:, :half], points[:, half:]))
    centre, scale = early.mean(axis=0), early.std(axis=0)
    dense = target.size if target.size <= 50 else target.shared_size
    dense *= 10 * dense <= len(early)
    standard = ((early - centre) / scale)[:, :dense]
    root = np.linalg.cholesky(standard.T @ standard / len(early))
    log_volume = np.log(scale).sum() + np.log(np.diag(root)).sum()
    constant = log_volume + target.size * np.log(2 * np.pi) / 2

    def log_ratio(at: np.ndarray) -> np.ndarray:
        z = (at - centre) / scale
        z[:, :dense] = z[:, :dense] @ np.linalg.inv(root).T
        return target(at) + (z**2).sum(axis=1) / 2 + constant

    fresh = rng.standard_normal(late.shape)
    fresh[:, :dense] = fresh[:, :dense] @ root.T
    posterior, proposal = log_ratio(late), log_ratio(centre + scale * fresh)
    value = float(np.median(posterior))
    for _ in range(1000):
        up, down = -np.logaddexp(0, value - proposal), -np.logaddexp(0, posterior - value)
        change = float(log_mean_exp(up) - log_mean_exp(down))
        value += change
        if not abs(change) > 1e-8:
            break
    up, down = np.exp(up - up.max()), np.exp(down - down.max())
    effective = by_parameter(down.reshape(len(points), -1, 1))[1, 0]
    variance = up.var() / up.mean() ** 2 / len(up) + down.var() / down.mean() ** 2 / effective
    return Evidence(value, float(np.sqrt(variance)))


def _from_prior(fit: Fit, draws: int, rng: np.random.Generator) -> Evidence:
    total = fit.likelihood.total(sample_prior(fit.model, draws=draws, random_seed=rng).draws)
    total = np.where(np.isnan(total), -np.inf, total)
    value = float(log_mean_exp(total))
    return Evidence(value, float(np.exp(total - value).std() / np.sqrt(draws)))


def log_evidence(
    fit: Fit, method: str = "bridge", *, draws: int = 10_000, random_seed: int = 0
) -> Evidence:
    """Estimate the log marginal likelihood.

    It depends on the priors however much data there are, so choose them with care.

    Parameters
    ----------
    fit : Fit
        Of a model whose priors are all proper.
    method : {"bridge", "prior"}
        Bridge sampling, or the mean likelihood over draws from the prior. The second is usable
        only with one or two parameters.
    draws : int
        The number of draws from the prior.
    random_seed : int

    Returns
    -------
    Evidence
        With ``value`` and ``error``.

    Examples
    --------
    >>> fit = lt.fit(lt.paper.model("lte"), random_seed=1)
    >>> lt.log_evidence(fit).error < 0.05
    True
    """
    check_choice("method", method, ("bridge", "prior"))
    require_comparable({"fit": fit})
    check_proper(fit.model, "The evidence")
    rng = np.random.default_rng(random_seed)
    with parallel.one_blas_thread():
        found = _bridge(fit, rng) if method == "bridge" else _from_prior(fit, draws, rng)
    if unknown := Likelihood.unknown_potentials(fit.graph):
        warn(
            f"The evidence takes each Potential ({', '.join(unknown)}) as part of the likelihood. "
            "If one is a prior, the value is off by that prior's normalising constant: state it "
            "as a variable's distribution instead.",
            ReliabilityWarning,
        )
    if not found.error < _TOO_UNCERTAIN:
        remedy = "Fit with more draws=." if method == "bridge" else 'Use method="bridge".'
        warn(
            f"The log evidence rests on a few draws, and may be off by far more than its error of "
            f"{found.error:.2f}. {remedy}",
            ReliabilityWarning,
        )
    return found


def bayes_factor(
    first: Fit, second: Fit, method: str = "bridge", *, draws: int = 10_000, random_seed: int = 0
) -> BayesFactor:
    """The Bayes factor for ``first`` over ``second``. The options are those of `log_evidence`.

    Returns
    -------
    BayesFactor
        With ``log``, its ``error``, and ``ratio``.

    Examples
    --------
    >>> lte, ltw = (lt.fit(lt.paper.model(name), random_seed=1) for name in ("lte", "ltw"))
    >>> lt.bayes_factor(lte, ltw).log > 0
    True
    """
    require_comparable({"first": first, "second": second}, pointwise=False)
    if first.graph.declared.unscored or second.graph.declared.unscored:
        ours, theirs = (fit.recipe.unscored_outcome() for fit in (first, second))
        if not np.array_equal(ours, theirs):
            raise ValueError(
                "The evidence is for the external data too, and these fits have different ones. "
                "Give both the same external=, or use compare, which scores the table alone."
            )
    a, b = (
        log_evidence(fit, method, draws=draws, random_seed=random_seed + i)
        for i, fit in enumerate((first, second))
    )
    return BayesFactor(a.value - b.value, float(np.hypot(a.error, b.error)))
