"""The families of outcomes. Each is one record, which every model of that outcome reads."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from ltsurv.workflow.inputs import Prior, Table, defaults, shared
from ltsurv.workflow.modelling import Link, ModelBuilder

from . import responses
from .discrete import binomial, negative_binomial, ordinal, poisson
from .recipe import Outcome
from .responses import Levels, Response

_LOGISTIC_VARIANCE = np.pi**2 / 3
_MOST_NODES = 200  # on each side, which serve SDs of up to 25 on the logit scale


@dataclass(frozen=True)
class Family:
    """How an outcome depends on its linear predictor.

    Below, ``p`` holds the parameters and the `Response`'s constants: one draw's tensors for
    ``outcome``, and otherwise arrays of draws.
    """

    title: str
    read: Callable[[Table, Any, np.ndarray | None, Levels], Response]
    outcome: Callable[..., Outcome]
    """``(name, predictor, p, rows)``, where ``rows`` holds the `size`."""
    mean: Callable[..., np.ndarray]
    """``(centre, variance, p)``: for one trial or unit of exposure, given a Normal predictor."""
    tails: Callable[..., tuple[Any, Any]]
    """``(y, predictor, size, p)``: at one draw, the chances of less than ``y`` and of more."""
    noise: Callable[..., Any]
    """``(p, expected)``: the variance that a row with that mean adds, on the predictor's scale."""
    coefficients: str
    """What they are."""
    declare: Callable[..., None] = lambda *_: None
    """``(builder, response, scatter, part)`` declares its own parameters, named after ``part``."""
    parameters: tuple[str, ...] = ()
    size: str | None = None
    """The factory's option that names a column of sizes: "trials" or "exposure"."""
    categorical: bool = False
    """Whether it has probabilities, and may have ``levels``."""
    level_scale: float = defaults.WIDE
    """Of the intercept's default prior, in the response's units."""

    def values(self, table: Table, column: Any, sizes: Any, levels: Levels) -> np.ndarray:
        """The outcomes of new rows, which may be few and all alike."""
        if self.read in (responses.measurements, responses.amounts):
            return (table.numbers if self.read is responses.measurements else table.positive)(
                column
            )
        return self.read(table, column, sizes, levels).values


def logistic_normal(centre: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """The mean of the logistic function of a Normal, to about seven digits.

    The trapezoid rule's error falls as exp(-2 pi**2 / (sd * step)), from the function's poles.
    """
    sd = np.sqrt(variance)
    widest = float(sd.max())
    # A small probability draws its mass from about one SD's worth of standard units further out.
    reach = 5.5 + min(widest, 4) if widest else 0
    step = max(1.2 / max(widest, 1.6), reach / _MOST_NODES)
    nodes = step * np.arange(-(reach // step), reach // step + 1)
    weights = np.exp(-(nodes**2) / 2)
    with np.errstate(over="ignore"):
        odds, total = np.exp(-centre.clip(-300, 300)), np.zeros(np.broadcast(centre, sd).shape)
        for node, weight in zip(nodes, weights / weights.sum(), strict=True):
            total += weight / (1 + odds * np.exp(-sd * node))
    return total


def cutpoints(p: Any) -> np.ndarray:
    """An ordinal outcome's cutpoints (draw, cut), for a predictor that has its intercept."""
    return p["gaps"] @ p["sums"].T


def probabilities(centre: np.ndarray, variance: np.ndarray, p: Any) -> np.ndarray:
    """Those of an ordinal outcome's categories, as an array (draw, row, category)."""
    above = [logistic_normal(centre - cut[:, None], variance) for cut in cutpoints(p).T]
    return -np.diff(np.stack(above, axis=-1), prepend=1, append=0)


def _sigma(builder: ModelBuilder, response: Response, scatter: float, part: str = "") -> None:
    builder.parameter(f"{part}sigma", defaults.spread(response.unit), scatter, support="positive")


def own_parameter(name: str, scatter: float) -> tuple[Prior, float]:
    """The default prior of "nu" or "kappa", and a start given the scatter of the predictor."""
    if name == "nu":
        # Juárez and Steel's prior, which spans very heavy tails and nearly Normal ones.
        return Prior("Gamma", alpha=2, beta=0.1).noted("", default=True), 8
    # The likelihood levels off as the counts become Poisson.
    return defaults.positive(2, defaults.WIDE, heavy=False), max(scatter, 0.1) ** -2


def _sigma_and_nu(
    builder: ModelBuilder, response: Response, scatter: float, part: str = ""
) -> None:
    _sigma(builder, response, scatter, part)
    builder.parameter(f"{part}nu", *own_parameter("nu", scatter), support="positive")


def _kappa(builder: ModelBuilder, response: Response, scatter: float, part: str = "") -> None:
    builder.parameter(f"{part}kappa", *own_parameter("kappa", scatter), support="positive")


def _gaps(builder: ModelBuilder, response: Response, scatter: float, part: str = "") -> None:
    levels, constants = list(response.levels or ()), response.constants
    builder.model.add_coord("gap", list(map(str, levels[1:-1])))
    builder.model.add_coord("cut", [f"{a}|{b}" for a, b in pairwise(levels)])
    # Equally common categories have gaps of about 4 / their number.
    prior = defaults.positive(np.log(4 / len(levels)), 1.5, heavy=False)
    gaps = builder.parameter("gaps", prior, constants["rough_gaps"], support="positive", dims="gap")
    cuts = shared(constants["sums"]) @ gaps - builder.model["beta"][0]
    pm.Deterministic("cutpoints", cuts, dims="cut")
    builder.internal.append("gaps")


def _log_mean(predictor: Any, rows: Any) -> Any:
    return predictor + pt.log(rows["exposure"])


def _t_variance(p: Any, _: float) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return p["sigma"] ** 2 * p["nu"] / np.maximum(p["nu"] - 2, 0)


def _scipy_tails(name: str, parameters: Callable[..., tuple[Any, ...]]) -> Callable[..., Any]:
    """`Family.tails` from one of SciPy's distributions, given ``(predictor, size, p)``."""

    def tails(y: np.ndarray, *given: Any) -> tuple[Any, Any]:
        from scipy import stats

        law = getattr(stats, name)(*parameters(*given))
        return law.cdf(y - (y.dtype.kind == "i")), law.sf(y)

    return tails


def _ordinal_tails(y: np.ndarray, logit: np.ndarray, _: Any, p: Any) -> tuple[Any, Any]:
    edges, at = np.r_[-np.inf, cutpoints(p), np.inf], np.searchsorted(p["scores"], y)
    return _expit(edges[at] - logit), _expit(logit - edges[at + 1])


def _expit(logit: np.ndarray) -> np.ndarray:
    return Link.LOGIT.natural(logit, np)


def _lognormal(name: str, log_median: Any, p: Any, rows: Any) -> Outcome:
    mean = pt.exp(log_median + p["sigma"] ** 2 / 2)
    return Outcome(name, pm.LogNormal.dist(log_median, p["sigma"]), mean)


FAMILIES = {
    "normal": Family(
        "normal",
        responses.measurements,
        outcome=lambda name, mu, p, _: Outcome(name, pm.Normal.dist(mu, p["sigma"]), mu),
        mean=lambda centre, variance, p: centre,
        tails=_scipy_tails("norm", lambda mu, _, p: (mu, p["sigma"])),
        noise=lambda p, _: p["sigma"] ** 2,
        coefficients="differences in the mean",
        declare=_sigma,
        parameters=("sigma",),
    ),
    "lognormal": Family(
        "log-normal",
        responses.amounts,
        outcome=_lognormal,
        mean=lambda centre, variance, p: np.exp(centre + (variance + p["sigma"][:, None] ** 2) / 2),
        tails=_scipy_tails("lognorm", lambda mu, _, p: (p["sigma"], 0, np.exp(mu))),
        noise=lambda p, _: p["sigma"] ** 2,
        coefficients="log ratios of the median",
        declare=_sigma,
        parameters=("sigma",),
    ),
    "student_t": Family(
        "Student-t",
        responses.measurements,
        outcome=lambda name, mu, p, _: Outcome(
            name, pm.StudentT.dist(p["nu"], mu=mu, sigma=p["sigma"]), mu
        ),
        mean=lambda centre, variance, p: centre,
        tails=_scipy_tails("t", lambda mu, _, p: (p["nu"], mu, p["sigma"])),
        noise=_t_variance,
        coefficients="differences in the centre",
        declare=_sigma_and_nu,
        parameters=("sigma", "nu"),
    ),
    "binomial": Family(
        "binomial",
        responses.successes,
        outcome=lambda name, logit, p, rows: binomial(name, rows["trials"], logit),
        mean=lambda centre, variance, p: logistic_normal(centre, variance),
        tails=_scipy_tails("binom", lambda logit, n, p: (n, _expit(logit))),
        noise=lambda p, _: _LOGISTIC_VARIANCE,
        coefficients="log odds ratios",
        size="trials",
        categorical=True,
    ),
    "poisson": Family(
        "Poisson",
        responses.counts,
        outcome=lambda name, log_rate, p, rows: poisson(name, _log_mean(log_rate, rows)),
        mean=lambda centre, variance, p: np.exp(centre + variance / 2),
        tails=_scipy_tails("poisson", lambda log_rate, n, p: (n * np.exp(log_rate),)),
        noise=lambda p, expected: np.log1p(1 / expected),
        coefficients="log rate ratios",
        size="exposure",
        level_scale=defaults.LEVEL,
    ),
    "negative_binomial": Family(
        "negative binomial",
        responses.counts,
        outcome=lambda name, log_rate, p, rows: negative_binomial(
            name, _log_mean(log_rate, rows), p["kappa"]
        ),
        mean=lambda centre, variance, p: np.exp(centre + variance / 2),
        tails=_scipy_tails(
            "nbinom", lambda log_rate, n, p: (p["kappa"], _expit(np.log(p["kappa"] / n) - log_rate))
        ),
        noise=lambda p, expected: np.log1p(1 / expected + 1 / p["kappa"]),
        coefficients="log rate ratios",
        declare=_kappa,
        parameters=("kappa",),
        size="exposure",
        level_scale=defaults.LEVEL,
    ),
    "ordinal": Family(
        "ordinal",
        responses.grades,
        outcome=lambda name, logit, p, _: ordinal(name, logit, p["gaps"], p["sums"], p["scores"]),
        mean=lambda centre, variance, p: probabilities(centre, variance, p) @ p["scores"],
        tails=_ordinal_tails,
        noise=lambda p, _: _LOGISTIC_VARIANCE,
        coefficients="log odds ratios of a higher category",
        declare=_gaps,
        parameters=("gaps",),
        categorical=True,
    ),
}
