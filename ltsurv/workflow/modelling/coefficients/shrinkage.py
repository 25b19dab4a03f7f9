"""Slopes whose prior's scale is learned: a prior that holds a prior, or a regularised horseshoe."""

from typing import Any

import numpy as np
import pytensor.tensor as pt

from ...inputs import Design, Prior, shared
from ..builder import ModelBuilder


def learned_slopes(
    builder: ModelBuilder, name: str, prior: Prior, design: Design, information: float
) -> tuple[Prior, dict[str, Any]]:
    """Declare what the slopes share. Return their prior, and its parameters as vectors."""
    builder.priors[name], builder.supports[name] = prior, "real"
    each = shared(np.ones(len(design.names)))
    if prior.name != "Horseshoe":
        if any(map(np.ndim, prior.typical.parameters.values())) or not prior.unbounded:
            raise ValueError(
                f'A prior of "{name}" that holds a prior needs single numbers, and no bounds.'
            )
        tensors = builder.tensors(name, prior)
        return prior.typical, {key: value * each for key, value in tensors.items()}

    # Piironen and Vehtari (2017), for coefficients of one SD of each covariate.
    share, slab, nu = (prior.parameters[key] for key in ("share", "slab", "nu"))
    guess, dim = share / (1 - share) / np.sqrt(information), f"{name}_slope"
    builder.model.add_coord(dim, design.names)

    def scale(part: str, default: Prior, start: float, dims: str | None = None) -> Any:
        default = default.noted("", default=True)
        return builder.parameter(f"{name}_{part}", default, start, support="positive", dims=dims)

    overall = scale("global", Prior("HalfCauchy", beta=guess), guess)
    own = scale("local", Prior("HalfCauchy", beta=1), 1.0, dim)
    ceiling = scale("slab", Prior("InverseGamma", alpha=nu / 2, beta=nu / 2 * slab**2), slab**2)
    builder.learned = True
    sigma = 1 / pt.sqrt(1 / (overall * own) ** 2 + 1 / ceiling) / shared(design.remainders.spread)
    return Prior("Normal"), {"mu": 0 * each, "sigma": sigma}


def kept_share(tensors: dict[str, Any], design: Design, information: float) -> Any:
    """About how much narrower each slope's posterior is for its prior than it would be without."""
    scale = next(tensors[key] for key in ("sigma", "beta", "b", "s") if key in tensors)
    variance = shared(1 / (information * np.diag(design.remainders.gram)))
    return scale / pt.sqrt(scale**2 + variance)
