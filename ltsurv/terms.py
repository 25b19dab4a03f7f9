"""A survival regression's likelihood, as a term for each kind of piece.

Where a hazard depends only on the covariates now, each piece is a row with delayed entry. Where it
depends on the earlier ones too, a piece brings those along, and only the ends of a person's time
under observation add a term.
"""

from collections.abc import Iterator, Mapping
from typing import Any, Protocol

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from .distributions import dist_of
from .families import Family
from .grouping import Grouping
from .hazards import Carried, Constant, Hazard, OfFamily, log_likelihood
from .histories import Pieces, changes
from .parameters import within
from .predictors import Predictors
from .workflow import limits
from .workflow.modelling import ModelBuilder, Term

_GROWTH = 4  # Histories are padded to the longest of those within this factor of each other.


class Regression(Protocol):
    """What the terms need of a `SurvivalRecipe`."""

    pieces: Pieces
    family: Family
    uncured: Family
    predictors: Predictors
    background: np.ndarray | None

    @property
    def remembers(self) -> bool: ...


class _Past:
    """The runs of unchanged covariates that come before each piece, on its own clock."""

    def __init__(self, pieces: Pieces, x: np.ndarray) -> None:
        opens = changes(pieces.spell)
        differs = (x[1:] != x[:-1]) & ~opens[1:, None]
        self.columns = np.flatnonzero(differs.any(axis=0))
        begins = opens | np.r_[False, differs.any(axis=1)]
        self._run = np.cumsum(begins) - 1
        self._x = x[begins][:, self.columns]
        self._start = np.where(opens, 0, pieces.times.entry)[begins]
        self.depth = self._run - np.maximum.accumulate(self._run * opens)

    def classes(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        """Some pieces, in classes that have about as many earlier runs."""
        depth = self.depth[rows]
        size = np.where(depth, 1 + np.ceil(np.log(np.maximum(depth, 1)) / np.log(_GROWTH)), 0)
        return (rows[size == each] for each in np.unique(size))

    def inputs(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """When each piece's own run began, the others' spans, and how their covariates differ."""
        run, depth = self._run[rows, None], self.depth[rows, None]
        limits.DESIGN_CELLS.check(
            len(rows) * depth.max() * (2 + len(self.columns)),
            "The covariates' histories make",
            'Let them change less often, or use a family of hazard ratios, such as "spline".',
        )
        bounds = run - np.maximum(depth - np.arange(depth.max() + 1), 0)
        spans = np.stack([self._start[bounds[:, :-1]], self._start[bounds[:, 1:]]], axis=2)
        past = self._x[bounds[:, :-1]] - self._x[run]
        return {"begin": self._start[run[:, 0]], "spans": spans, "past": past}


def _along(
    model: Regression, predictors: list[Any], change: Any, rows: Mapping[str, Any]
) -> Hazard:
    """The hazard after earlier runs (run, row), in which the predictor was higher by ``change``."""
    eta, *shapes = predictors
    start, end = rows["spans"][:, :, 0].T, rows["spans"][:, :, 1].T
    if model.family.accumulates:
        age = ((end - start) * pt.exp(-change)).sum(axis=0)
        return Carried(dist_of(model.family)(pt.exp(eta), *shapes), rows["begin"], age, 0.0)
    # The uncured carry over more or less hazard than these covariates would have given them,
    # which changes the odds of cure among those who are still alive.
    *shapes, logit = shapes
    earlier, now = (dist_of(model.uncured)(pt.exp(each), *shapes) for each in (eta + change, eta))
    lasted = (pm.logccdf(earlier, end) - pm.logccdf(earlier, start)).sum(axis=0)
    carried = lasted - pm.logccdf(now, rows["begin"])
    lifetime = dist_of(model.family)(pt.exp(eta), *shapes, logit - carried)
    return Carried(lifetime, 0.0, 0.0, pt.softplus(carried - logit) - pt.softplus(-logit))


def declare_terms(
    builder: ModelBuilder,
    model: Regression,
    grouping: Grouping,
    places: np.ndarray,
    owner: np.ndarray,
    part: str = "",
) -> None:
    """Write the likelihood. Each piece has a place in the table, and a subject as its ``owner``."""
    times, weights = model.pieces.times, builder.weights[owner]
    p, arrays = within(part, builder.model.named_vars), model.predictors.inputs()
    arrays |= grouping.inputs(places, owner)
    arrays |= {"lower": times.lower, "upper": times.upper, "entry": times.entry}
    if model.background is not None:
        arrays["background"] = model.background
    kinds = times.kinds()
    past = _Past(model.pieces, arrays["x"]) if model.remembers else None
    if past:
        resumes = model.pieces.resumes
        kinds["delayed_entry"] &= ~resumes
        kinds["right_censored"] &= ~np.r_[resumes[1:], False]

    def declare(kind: str, rows: np.ndarray) -> None:
        own = {name: array[rows] for name, array in arrays.items()}
        depth = past.depth[rows].max() if past else 0
        name = f"{part}{kind}" + f"_after_{depth}" * bool(depth)
        own |= past.inputs(rows) if past and depth else {}
        own["weight"] = 1.0 * weights[rows]
        inputs = builder.rows(f"{name}_row", np.arange(len(rows)), own)
        weight = inputs.pop("weight")
        eta, *shapes = model.predictors(p, inputs)
        eta = grouping.added(eta, builder.model.named_vars, inputs)
        hazards: list[Hazard] = [Constant(inputs["background"])] if "background" in own else []
        if past and depth:
            each = (inputs["past"][:, :, i].T * p["beta"][c] for i, c in enumerate(past.columns))
            hazards.insert(0, _along(model, [eta, *shapes], pt.add(*each), inputs))
        else:
            hazards.insert(0, OfFamily(dist_of(model.family)(pt.exp(eta), *shapes)))
        pointwise = log_likelihood(kind, hazards, inputs)
        # The events go in a Potential too. As an observed variable they would be all that
        # pm.compute_log_likelihood saw, and az.loo would score them alone without a word.
        potential = pm.Potential(name, weight * pointwise, dims=f"{name}_row")
        builder.terms.append(Term(pointwise, tuple(inputs.values()), owner[rows], (potential,)))

    for kind, covered in kinds.items():
        if (rows := np.flatnonzero(covered & (weights > 0))).size:
            for some in past.classes(rows) if past else [rows]:
                declare(kind, some)
