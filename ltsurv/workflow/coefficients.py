"""Regression coefficients: declared on the data's scale, sampled centred and decorrelated."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pytensor.tensor import TensorVariable

from .design import Design
from .laws import Law
from .priors import Prior, shared
from .statement import Statement

SLOPE_SD = 2.5
"""The default prior SD of the change in a linear predictor over a covariate's spread."""


class Decorrelated(Transform):
    """Sample ``z``, where the coefficients are ``start + root @ z``.

    A transform cannot hold data of its own, so these ride along as the distribution's parameters.
    """

    name = "decorrelated"
    ndim_supp = 1

    def forward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        _size, start, _root, inverse, *_ = inputs
        return inverse @ (value - start)

    def backward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        _size, start, root, *_ = inputs
        return start + root @ value

    def log_jac_det(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        # The root is triangular once its rows and columns are reordered alike.
        return pt.log(pt.diagonal(inputs[2])).sum()


@cache
def _joint_prior(kinds: tuple[tuple[str, tuple[str, ...]], ...]) -> Law:
    """Independent priors on a vector whose first element is moved to the mean covariates.

    ``kinds`` lists the distributions in use, each with the names of its parameters.
    """

    def parts(parameters: Sequence[TensorVariable]) -> list[TensorVariable]:
        rest = iter(parameters)
        shape = parameters[-1].shape
        return [
            getattr(pm, name).dist(**({key: next(rest) for key in keys} or {"shape": shape}))
            for name, keys in kinds
        ]

    def pick(kind: TensorVariable, options: list[TensorVariable]) -> TensorVariable:
        chosen = options[0]
        for position, option in enumerate(options[1:], start=1):
            chosen = pt.switch(pt.eq(kind, position), option, chosen)
        return chosen

    def logp(value: TensorVariable, start: Any, _root: Any, _inverse: Any, *rest: Any) -> Any:
        means, first, kind, *parameters = rest
        centred = value + first * (means * value).sum()
        return pick(kind, [pm.logp(part, centred) for part in parts([*parameters, start])]).sum()

    def draw(start: Any, _root: Any, _inverse: Any, *rest: Any, size: Any) -> Any:
        means, first, kind, *parameters = rest
        centred = pick(kind, parts([*parameters, start]))
        return centred - first * (means * centred).sum()

    vectors = ",(n)" * (3 + sum(len(keys) for _, keys in kinds))
    signature = f"(n),(n,n),(n,n){vectors}->(n)"
    return Law("Coefficients", logp, draw, start=lambda start, *_: start, signature=signature)


def coefficients(
    statement: Statement,
    name: str,
    design: Design,
    *,
    information: float,
    unit: float = 1.0,
    slopes: np.ndarray | None = None,
    intercept: Prior | None = None,
    level: float = 0.0,
) -> TensorVariable:
    """Declare the coefficients of a design, along the dimension ``name`` with "beta" as "coef".

    ``priors=`` sets them all under ``name``, or one under ``name[label]``.

    Parameters
    ----------
    information : float
        The rough precision with which the data fix the predictor's mean.
    unit : float
        The size of a large change in the predictor.
    slopes, level : optional
        Where to start: the slopes, and the predictor at the mean covariates.
    intercept : Prior, optional
        The default Normal prior of the predictor at the mean covariates. Given this, the vector
        begins with the formula's intercept.
    """
    start = np.zeros(len(design.names)) if slopes is None else slopes
    labels, means = list(design.names), design.mean
    defaults = [Prior("Normal", sigma=SLOPE_SD * unit / spread) for spread in design.spread]
    first = int(intercept is not None and design.intercept)
    if intercept is not None and design.intercept:
        labels, defaults = ["Intercept", *labels], [intercept, *defaults]
        start, means = np.r_[level - means @ start, start], np.r_[0, means]
    elif intercept is not None:
        defaults, start = _without_intercept(design, intercept, defaults, start, level)
    dim = name.removesuffix("beta") + "coef"
    statement.model.add_coord(dim, labels)

    common = statement.override(name)
    if common is not None and not common.unbounded:
        return statement.parameter(name, common, start, dims=dim)
    priors = [
        statement.override(f"{name}[{label}]") or own
        for label, own in zip(labels, _each(common, name, labels) or defaults, strict=True)
    ]
    centred = bool(first) and priors[0] is intercept
    for position, (label, prior) in enumerate(zip(labels, priors, strict=True)):
        if not prior.unbounded:
            raise ValueError(
                f'The prior of "{name}[{label}]" is bounded. One coefficient takes Normal, '
                f'StudentT, Cauchy, Laplace, Logistic or Flat; "{name}" as a whole takes any.'
            )
        remark = "at the mean covariates" if centred and not position and len(labels) > 1 else ""
        statement.priors[f"{name}[{label}]"] = (prior, remark)

    spread = np.array([prior.spread for prior in priors])
    root = np.eye(len(labels)) / np.sqrt(information + (spread[0] ** -2.0 if centred else 0))
    root[first:, first:] = design.root(information, spread[first:])
    if first:
        root[0, 1:] = -design.mean @ root[1:, 1:]
    statement.start[name] = start

    kinds = list({prior.name: prior for prior in priors}.values())
    parameters = [
        [(prior if prior.name == kind.name else kind).parameters[key] for prior in priors]
        for kind in kinds
        for key in kind.parameters
    ]
    kind = [[kind.name for kind in kinds].index(prior.name) for prior in priors]
    law = _joint_prior(tuple((kind.name, tuple(kind.parameters)) for kind in kinds))
    geometry = (start, root, np.linalg.inv(root), means * centred, np.eye(len(labels))[0])
    vector = law(*map(shared, (*geometry, kind, *parameters)))
    return statement.model.register_rv(vector, name, dims=(dim,), default_transform=Decorrelated())


def _each(prior: Prior | None, name: str, labels: list[str]) -> list[Prior]:
    """Split a prior on a vector into one for each element."""
    if prior is None:
        return []
    if any(np.shape(value) not in ((), (len(labels),)) for value in prior.parameters.values()):
        raise ValueError(f'The prior of "{name}" needs one number, or one for each of {labels}.')
    values = {key: np.broadcast_to(value, len(labels)) for key, value in prior.parameters.items()}
    return [Prior(prior.name, **{k: v[i] for k, v in values.items()}) for i in range(len(labels))]


def _without_intercept(
    design: Design, intercept: Prior, slopes: list[Prior], start: np.ndarray, level: float
) -> tuple[list[Prior], np.ndarray]:
    """Share the intercept's prior among the columns that stand in for it, as in ``"0 + arm"``."""
    if not design.names:
        raise ValueError(f'The formula "{design.formula}" has no terms. Use "1" for no covariates.')
    ones = np.ones(len(design.matrix))
    share = np.linalg.lstsq(design.matrix, ones)[0]
    mu, sigma = intercept.parameters["mu"], intercept.parameters["sigma"]
    priors = [
        Prior("Normal", mu=round(part * mu, 10), sigma=np.hypot(part * sigma, slope.spread))
        for part, slope in zip(share, slopes, strict=True)
    ]
    return priors, start + share * (level - design.mean @ start)


def slopes_of(
    statement: Statement, name: str, design: Design, **options: Any
) -> tuple[TensorVariable | None, TensorVariable | None]:
    """Declare a design's slopes, if it has any. Also return their sum at the mean covariates."""
    if not design.names:
        return None, None
    slopes = coefficients(statement, name, design, **options)
    return slopes, (shared(design.mean) * slopes).sum()
