"""A prior on the treatments' effects that does not depend on which is the reference."""

from math import lgamma
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from ltsurv.workflow.inputs import Prior, ReusableDist, shared, undone
from ltsurv.workflow.modelling import ModelBuilder


def _distance(value: Any, inverse: Any) -> Any:
    return ((inverse @ value) ** 2).sum()


def _normal(root: Any) -> Any:
    return root @ pm.Normal.dist(shape=root.shape[:1])


_JOINT = {
    "Normal": ReusableDist(
        "ExchangeableNormal",
        lambda value, root, inverse, constant: constant - _distance(value, inverse) / 2,
        lambda root, inverse, constant, size: _normal(root),
        start=lambda *_: 0.0,
        signature="(n,n),(n,n),()->(n)",
    ),
    "StudentT": ReusableDist(
        "ExchangeableStudentT",
        lambda value, root, inverse, constant, nu, power: (
            constant - power * pt.log1p(_distance(value, inverse) / nu)
        ),
        lambda root, inverse, constant, nu, power, size: (
            _normal(root) / pt.sqrt(pm.Gamma.dist(nu / 2, nu / 2))
        ),
        start=lambda *_: 0.0,
        signature="(n,n),(n,n),(),(),()->(n)",
    ),
}


def exchangeable(
    builder: ModelBuilder,
    name: str,
    default: Prior,
    start: np.ndarray,
    *,
    step: np.ndarray,
    dims: str,
    sums: np.ndarray,
) -> None:
    """Declare blocks of effects against the reference, one block to each row of ``sums``.

    A Normal or Student-t prior with one scale to a block, about zero, is given to the difference of
    every two treatments, which correlates the effects by a half. Any other is on each effect alone.
    ``sums`` combines the blocks into what the prior describes, as in `Remainders`.
    """
    prior, size = builder.choose(name, default), len(start)
    if {np.size(value) for value in prior.parameters.values()} - {1, size}:
        labels = list(builder.model.coords[dims] or ())
        raise ValueError(f'The prior of "{name}" needs one number, or one for each of {labels}.')
    scales, nu = (
        np.broadcast_to(prior.spread, size).reshape(len(sums), -1),
        prior.parameters.get("nu"),
    )
    centred = prior.name in _JOINT and not (np.any(prior.parameters["mu"]) or prior.plus)
    if not centred or isinstance(nu, list) or np.ptp(scales, axis=1).any():
        builder.parameter(name, default, start, step=step, dims=dims)
        return
    within = np.linalg.cholesky((1 + np.eye(scales.shape[1])) / 2)
    root = np.kron(undone(sums) * scales[:, 0], within)
    inverse = np.kron(sums / scales[:, :1], np.linalg.inv(within))
    constant = -np.log(scales * np.diag(within)).sum() - size / 2 * np.log((nu or 2) * np.pi)
    tails = [] if nu is None else [nu, (nu + size) / 2]
    constant += lgamma(tails[1]) - lgamma(tails[0] / 2) if tails else 0
    variable = _JOINT[prior.name](*map(shared, (root, inverse, constant, *tails)))
    builder.model.register_rv(variable, name, dims=(dims,))
    builder.start[name], builder.steps[name] = start, step
