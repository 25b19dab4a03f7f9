"""Find a prior of the user's that the data contradict.

The measure is the tail probability of the data's estimate under the prior, allowing for the
estimate's own error. The posterior alone gives it, unless the prior has pinned the posterior down.
Then the estimate comes from the mode under the default priors.
"""

import numpy as np

from ..inputs import Prior
from ..modelling import Draws, FlatPosterior, ModelBuilder, ModelGraph, Origin, build, logged

_SHARP = 2e-4  # a tail probability, at 3.5 standard errors
_PINNED = 0.5  # the share of the prior's variance that the posterior keeps
_DRAWS = 250


def notes(origin: Origin, draws: Draws) -> list[str]:
    """A warning for each prior that is in sharp conflict with the data."""
    from scipy.special import ndtr, ndtri

    builder = origin.declared
    fixed = {k: prior for k, prior in builder.priors.items() if not prior.learned}
    own = {k: prior for k, prior in fixed.items() if prior.proper and not prior.default}
    step = max(1, len(next(iter(draws.values()))) // (2 * _DRAWS))
    draws = {name: values[::step] for name, values in draws.items()}
    sides, pinned = {}, []
    for name, prior in own.items():
        if (values := _subject(builder, draws, name)) is None:
            continue
        scores = ndtri(np.clip(prior.cdf(values), 1e-15, 1 - 1e-15))
        # Exact when the prior and the likelihood are Normal.
        below = ndtr(scores.mean(axis=0) / np.sqrt(np.maximum(1 - scores.var(axis=0), 0.05)))
        sides[name] = _side(prior, values, below, len(own))
        kept_variance = scores.var(axis=0).max()
        if not sides[name] and (kept_variance > _PINNED or _at_edge(builder, name, values)):
            pinned.append(name)
    if pinned and (free := _under_defaults(origin)):
        for name in pinned:
            if (values := _subject(builder, free, name)) is not None:
                grid, weights = _smoothed(values, log=builder.supports[name] == "positive")
                sides[name] = _side(own[name], values, weights @ own[name].cdf(grid), len(own))
    return [
        f'The prior of "{name}", {own[name]}, is in sharp conflict with the data, which favour '
        f"{side} values. Check its units and where it holds, or widen it."
        for name, side in sides.items()
        if side
    ]


def _subject(builder: ModelBuilder, draws: Draws, name: str) -> np.ndarray | None:
    """Draws (draw, element) of what a prior describes: its parameter, with any ``plus``."""

    def element(label: str) -> np.ndarray:
        variable, bracket, rest = label.partition("[")
        values = draws[variable].reshape(len(draws[variable]), -1)
        if not bracket:
            return values
        labels = builder.model.coords[builder.model.named_vars_to_dims[variable][0]]
        return values[:, [labels.index(rest[:-1])]]

    prior = builder.priors[name]
    if any(label.partition("[")[0] not in draws for label in (name, *prior.plus)):
        return None
    shift = sum(multiple * element(label) for label, multiple in prior.plus.items())
    if prior.plus and prior.of_log is not None:
        log = element(logged(name)) if logged(name) in draws else np.log(element(name))
        return np.exp(shift + log)
    return element(name) + shift


def _at_edge(builder: ModelBuilder, name: str, values: np.ndarray) -> bool:
    """Whether the posterior presses on a bound that is the prior's, and not the parameter's."""
    natural = {"real": (), "positive": (0,), "correlation": (-1, 1)}[builder.supports[name]]
    imposed = [b for b in builder.priors[name].bounds if not np.isin(b, natural).all()]
    return any((abs(values.mean(axis=0) - b) < 2 * values.std(axis=0)).any() for b in imposed)


def _under_defaults(origin: Origin) -> Draws:
    """Draws from the Normal approximation to the posterior without the user's ``priors=``."""
    given = origin.recipe.options.get("priors") or {}
    kept = {name: prior for name, prior in given.items() if prior.default}
    if len(kept) == len(given):
        return {}
    target = FlatPosterior(ModelGraph(build(origin.recipe.under(kept))))
    if target.mode is None:
        return {}
    rng = np.random.default_rng(0)
    steps = rng.standard_normal((_DRAWS, target.size))
    steps[:, : target.shared_size] = steps[:, : target.shared_size] @ target.mode[1].T
    return target.draws(target.mode[0] + steps, rng)


def _smoothed(values: np.ndarray, *, log: bool) -> tuple[np.ndarray, np.ndarray]:
    """A grid and its weights for a Normal fitted to draws, which reaches further than they do."""
    with np.errstate(all="ignore"):
        linked = np.log(values) if log else values
        steps = np.linspace(-7, 7, 141)
        grid = linked.mean(axis=0) + linked.std(axis=0) * steps[:, None]
        weights = np.exp(-(steps**2) / 2)
        return np.exp(grid) if log else grid, weights / weights.sum()


def _side(prior: Prior, values: np.ndarray, below: np.ndarray, priors: int) -> str:
    """On which side of a prior the ``values`` conflict with it, given its mass ``below`` them."""
    level = _SHARP / (priors * len(below))
    tails = {"lower": (below, prior.bounds[0]), "higher": (1 - below, prior.bounds[1])}
    for side, (tail, bound) in tails.items():
        if (tail < level).any() and np.isfinite(bound).all():
            # A vague prior has little mass close to its bound, even if its density peaks there.
            reach = np.abs(values - bound).mean(axis=0)
            tail = tail / np.minimum(1, reach / np.abs(prior.quantile(0.5) - bound))
        if (tail < level).any():
            return side
    return ""
