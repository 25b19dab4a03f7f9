"""Regression coefficients: declared on the data's scale, sampled centred and decorrelated."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ...errors import PriorWarning, listing, warn
from ...inputs import Design, Prior, ReusableDist, defaults, distribution, shared, undone
from ..builder import ModelBuilder
from .shrinkage import kept_share, learned_slopes
from .transforms import Confined, Decorrelated, Shrunk

_GEOMETRY = "(n),(n,n),(n,n),(),(n),(n),(n)"


@cache
def _joint_prior(kinds: tuple[tuple[str, tuple[str, ...]], ...], shrunk: bool) -> ReusableDist:
    """Independent priors on the elements of ``sums @ vector + offset``.

    ``kinds`` lists the distributions in use, each with the names of its parameters. The inputs
    are the transform's, then ``sums``, its inverse and ``offset``, and then for each kind the
    positions that have it and their parameters.
    """
    skipped = _GEOMETRY.count("(")

    def parts(parameters: Sequence[Any]) -> list[tuple[Any, TensorVariable]]:
        rest, found = iter(parameters), []
        for name, keys in kinds:
            positions, given = next(rest), {key: next(rest) for key in keys}
            shape = None if keys else positions.shape
            found.append((positions, distribution(name, shape, **given)))
        return found

    def logp(value: TensorVariable, *inputs: Any) -> Any:
        sums, _, offset, *parameters = inputs[skipped:]
        stated = sums @ value + offset
        each = (pm.logp(p, stated[at] if kinds[1:] else stated) for at, p in parts(parameters))
        return pt.add(*(part.sum() for part in each))

    def draw(*inputs: Any, size: Any) -> Any:
        _, back, offset, *parameters = inputs[skipped:]
        stated = pt.zeros_like(offset)
        for positions, part in parts(parameters):
            stated = stated[positions].set(part)
        return back @ (stated - offset)

    vectors = "".join(f",(k{i})" * (1 + len(keys)) for i, (_, keys) in enumerate(kinds))
    signature = f"{_GEOMETRY},(n,n),(n,n),(n){vectors}->(n)"
    start = (Shrunk() if shrunk else Confined()).backward
    return ReusableDist(
        "Coefficients",
        logp,
        draw,
        start=lambda *inputs: start(pt.zeros_like(inputs[0]), None, *inputs),
        signature=signature,
    )


def coefficients(
    builder: ModelBuilder,
    name: str,
    design: Design,
    *,
    information: float,
    unit: float = 1.0,
    slopes: np.ndarray | None = None,
    intercept: Prior | None = None,
    level: float = 0.0,
    restate: Callable[[str, Prior], Prior] = lambda _, prior: prior,
) -> TensorVariable:
    """Declare the coefficients of a design, along the dimension ``name`` with "beta" as "coef".

    ``priors=`` sets all but the intercept under ``name``, or one under ``name[label]``.

    Parameters
    ----------
    information : float
        The rough precision with which the data fix the predictor's mean.
    unit : float
        The size of a large change in the predictor.
    slopes, level : optional
        Where to start: the slopes, and the predictor at the mean covariates.
    intercept : Prior, optional
        The default prior of the predictor at the typical covariates. Given this, the vector begins
        with the formula's intercept.
    restate : callable, optional
        Changes the default of each element, given its name.
    """
    start = np.zeros(len(design.names)) if slopes is None else slopes
    labels, names = list(design.names), design.labelled(name)
    usual = defaults.slopes(design, names, unit)
    first = int(intercept is not None and design.intercept)
    if intercept is not None and design.intercept:
        usual = [defaults.at_centre(intercept, design, names), *usual]
        labels, names = ["Intercept", *labels], [f"{name}[Intercept]", *names]
        start = np.r_[level - design.mean @ start, start]
    elif intercept is not None:
        usual, start = _without_intercept(design, intercept, usual, start, level)
    dim = name.removesuffix("beta") + "coef"
    builder.model.add_coord(dim, labels)

    usual = list(map(restate, names, usual))
    stated = builder.override(name)
    learned: dict[str, Any] = {}
    if stated is not None and stated.learned and design.names:
        typical, learned = learned_slopes(builder, name, stated, design, information)
        # The horseshoe, like the defaults, is on what each column adds to its lower-order terms.
        usual[first:] = [
            typical.moved(own.plus if stated.name == "Horseshoe" else {}) for own in usual[first:]
        ]
    else:
        common = _each(stated and stated.typical, name, labels, first)
        usual[len(usual) - len(common) :] = common
    priors, sharing = {}, []
    for position, (label, prior) in enumerate(zip(names, usual, strict=True)):
        if learned and position >= first and builder.override(label) is None:
            priors[label] = prior
            sharing.append(position)
        else:
            priors[label] = builder.choose(label, prior)
    wide = defaults.slopes(design, names[first:], unit)
    rough = [wide[i - first] if i in sharing else each for i, each in enumerate(priors.values())]
    geometry, builder.start[name] = _geometry(design, rough, start, information)

    sums, offset = _sums(builder, priors)
    tensors = [*map(shared, (*geometry, sums, undone(sums))), offset]
    bounded = not all(prior.unbounded for prior in priors.values())
    if offset.owner and not bounded:
        tensors[0] = tensors[0] - tensors[-2] @ offset
    kinds: dict[tuple[str, tuple[str, ...]], dict[int, Prior]] = {}
    for position, prior in enumerate(priors.values()):
        if position not in sharing:
            kinds.setdefault((prior.name, tuple(prior.parameters)), {})[position] = prior
    for (_, keys), members in kinds.items():
        tensors.append(pytensor.shared(np.array(list(members))))
        tensors += [shared([prior.parameters[key] for prior in members.values()]) for key in keys]
    transform, listed = Confined() if bounded else Decorrelated(), tuple(kinds)
    if sharing:
        if bounded:
            raise ValueError(f'"{name}" has a learned prior, so none of it can have bounds.')
        places = np.array(sharing)
        own = pytensor.shared(places - first)
        tensors += [pytensor.shared(places), *(vector[own] for vector in learned.values())]
        listed += ((typical.name, tuple(learned)),)
        share = kept_share(learned, design, information)
        spread = shared(np.eye(len(names))[:, first:] * np.isin(range(len(names)), places)[:, None])
        mark = np.arange(len(names)) < first
        means = np.r_[[0.0] * first, design.mean]
        tensors[4:7] = 1 + spread @ (share - 1), shared(mark), shared(means)
        transform = Shrunk()
    vector = _joint_prior(listed, bool(sharing))(*tensors)
    return builder.model.register_rv(vector, name, dims=(dim,), default_transform=transform)


def _each(prior: Prior | None, name: str, labels: list[str], first: int) -> list[Prior]:
    """Split a prior on a vector into one for each slope, or for each element if it has so many."""
    if prior is None:
        return []
    shapes = {np.shape(value) for value in prior.parameters.values()} - {()}
    count = len(labels) if shapes == {(len(labels),)} else len(labels) - first
    if shapes - {(count,)} or prior.plus:
        raise ValueError(
            f'The prior of "{name}" needs one number, or one for each of {labels[first:]}, and '
            "takes no plus=."
        )
    if not count:
        warn(
            f'priors["{name}"] covers the slopes, and this formula has none. To set the '
            f'intercept\'s prior, name it as "{name}[Intercept]".',
            PriorWarning,
        )
    values = {key: np.broadcast_to(value, count) for key, value in prior.parameters.items()}
    return [Prior(prior.name, **{k: v[i] for k, v in values.items()}) for i in range(count)]


def _sums(builder: ModelBuilder, priors: Mapping[str, Prior]) -> tuple[np.ndarray, TensorVariable]:
    """What the priors are on: a matrix times the vector, plus multiples of other variables."""
    place = {name: position for position, name in enumerate(priors)}
    sums = np.eye(len(priors))
    others: dict[str, np.ndarray] = {}
    for row, (name, prior) in enumerate(priors.items()):
        several = prior.learned or any(map(np.ndim, prior.parameters.values()))
        if several or (prior.plus and not prior.unbounded):
            raise ValueError(
                f'The prior of "{name}" needs single numbers as its {listing(prior.parameters)}, '
                "and must be unbounded to take plus=."
            )
        for label in prior.plus.keys() & place.keys():
            sums[row, place[label]] += prior.plus[label]
        outside = {label: value for label, value in prior.plus.items() if label not in place}
        for variable, multiples in builder.multiples(name, outside).items():
            others.setdefault(variable, np.zeros((len(priors), multiples.size)))[row] = multiples
    parts = [shared(v) @ pt.atleast_1d(builder.model[k]) for k, v in others.items()]
    return sums, sum(parts, shared(np.zeros(len(priors))))


def _geometry(
    design: Design, priors: list[Prior], start: np.ndarray, information: float
) -> tuple[list[Any], np.ndarray]:
    """The transform's parameters, from the rough posterior covariance, and the starting value."""
    first, (sums, gram, *_) = len(priors) - len(design.names), design.remainders
    scales, size = np.array([prior.spread for prior in priors]), np.sqrt(np.diag(gram))
    precision = information * gram / np.outer(size, size) + np.diag((scales[first:] * size) ** -2.0)
    own = np.linalg.cholesky(np.linalg.inv(precision))
    step = (information + (scales[0] ** -2.0 if first and priors[0].default else 0)) ** -0.5
    root, inverse = step * np.eye(len(priors)), np.eye(len(priors)) / step
    # With a triangular root, the estimate of the evidence does not depend on the root's choice.
    turn, triangle = np.linalg.qr((undone(sums) @ (own / size[:, None])).T)
    turn *= np.sign(np.diag(triangle))
    root[first:, first:] = undone(sums) @ (own / size[:, None] @ turn)
    inverse[first:, first:] = turn.T @ (np.linalg.inv(own) * size) @ sums
    log_size = first * np.log(step) + np.log(np.diag(own) / size).sum()

    lower, upper = np.array([prior.bounds for prior in priors], dtype=float).T
    bounded = np.isfinite(lower) | np.isfinite(upper)
    means = np.r_[[0] * first, design.mean] * (first and not bounded[0])
    inside = np.array([prior.inside(value) for prior, value in zip(priors, start, strict=True)])
    inside[0] -= means @ (inside - start)
    root[bounded] = np.eye(len(priors))[bounded]
    root[0] -= (means * ~bounded) @ root
    inverse[0] += means / step
    origin = inside.copy()
    if bounded.any():
        inverse, log_size = np.linalg.inv(root), np.linalg.slogdet(root)[1]
        above, below = (np.where(np.isinf(b), 1, abs(inside - b)) for b in (lower, upper))
        origin[bounded] = np.log(above / below)[bounded]
        origin[0] += (means * bounded) @ inside
    return [origin, root, inverse, log_size, lower, upper, means * bounded], inside


def _without_intercept(
    design: Design, intercept: Prior, slopes: list[Prior], start: np.ndarray, level: float
) -> tuple[list[Prior], np.ndarray]:
    """Share the intercept's prior among the columns that stand in for it, as in ``"0 + arm"``."""
    if not design.names:
        raise ValueError(f'The formula "{design.formula}" has no terms. Use "1" for no covariates.')
    sums, gram, average, *_ = design.remainders
    size = np.sqrt(np.diag(gram))
    share = np.round(np.linalg.solve(gram / np.outer(size, size), average / size), 10) / size
    priors = []
    for part, slope in zip(share, slopes, strict=True):
        scale = np.hypot(part * intercept.spread, slope.spread)
        prior = defaults.real(part * intercept.parameters["mu"], scale)
        priors.append(prior.moved(slope.plus, defaults.AT_CENTRE if part else slope.where))
    return priors, start + undone(sums) @ share * (level - design.mean @ start)


def slopes_of(
    builder: ModelBuilder, name: str, design: Design, **options: Any
) -> TensorVariable | None:
    """Declare a design's slopes, if it has any."""
    return coefficients(builder, name, design, **options) if design.names else None
