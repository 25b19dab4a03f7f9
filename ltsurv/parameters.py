"""Declare a survival regression's parameters, under default priors that follow its data."""

from collections.abc import Mapping
from copy import copy
from typing import Any, NamedTuple

import numpy as np

from .censoring import Lifetimes
from .families import Family, Shape
from .workflow.inputs import Design, Prior, defaults
from .workflow.modelling import (
    ModelBuilder,
    coefficients,
    logged,
    slopes_of,
)

_SHAPE_CHANGE = 0.3  # a large change in a shape, as a share of its prior's scale
_CURE = 1.5  # the scale of the logit of the cured fraction, and of its slopes
_STEP = 1.0  # the scale of a step in the log weights of a spline
_STEP_CHANGE = 0.25  # that of a covariate's effect on a step. At 0 its hazards are proportional.


class Events(NamedTuple):
    """Where the events are. Without any, the censoring times stand in."""

    number: float
    middle: float
    spread: float
    """Their SD, with one more event that lies as far off as time 0."""

    @classmethod
    def of(cls, times: Lifetimes) -> "Events":
        weights = times.weights * times.failed
        count, weights = max(1.0, weights.sum()), weights if weights.any() else times.weights
        middle = np.average(times.typical, weights=weights)
        variance = np.average((times.typical - middle) ** 2, weights=weights)
        return cls(count, middle, np.sqrt(variance + middle**2 / count))


def spare_times(times: Lifetimes, designs: Mapping[str, Design], groups: int) -> int:
    """The distinct event times that remain to tell of a shape, once the predictors are fitted."""
    distinct = len(np.unique(times.typical[times.failed & (times.weights > 0)]))
    return distinct - sum(len(design.names) + 1 for design in designs.values()) - groups


def within[T](part: str, named: Mapping[str, T]) -> dict[str, T]:
    """What belongs to one part of a model, under names without that part's prefix."""
    own = (part, logged(part)[:-1])
    return {name.replace(part, "", 1): v for name, v in named.items() if name.startswith(own)}


def declare_lifetime(
    builder: ModelBuilder,
    family: Family,
    times: Lifetimes,
    designs: Mapping[str, Design],
    *,
    groups: int,
    spline: bool,
    part: str = "",
) -> None:
    """Declare ``beta``, the shapes, and the coefficients of a shape or a cure, after ``part``."""
    events = Events.of(times)
    shapes = [] if spline else [shape._replace(name=part + shape.name) for shape in family.shapes]
    # Tied or very few times let the likelihood rise for ever in a shape, faster than a t falls.
    heavy = spare_times(times, designs, groups) >= defaults.ENOUGH

    def declare_shapes() -> None:
        for position, shape in enumerate(shapes):
            design = None if position else designs.get("shape_x")
            _declare_shape(builder, shape, design, events, heavy, part)

    # A shape that is a slope in time comes first, since the prior of beta involves it.
    trend = shapes[0] if shapes and shapes[0].per_time and family.ratio != "time ratio" else None
    if trend:
        declare_shapes()
    _declare_beta(builder, family, times, designs, events, trend, part)
    if not trend:
        declare_shapes()
    if spline:
        steps = range(1, len(family.shapes))
        builder.model.add_coord(f"{part}step", steps)
        builder.parameter(f"{part}spline_steps", defaults.real(0, _STEP), 0, dims=f"{part}step")
        if "shape_x" in designs:
            rough = {"information": events.number / len(steps) ** 2}
            design = _for_each(designs["shape_x"], steps)
            slopes_of(
                builder, f"{part}shape_beta", design, unit=_STEP_CHANGE / defaults.WIDE, **rough
            )
    if "cure_x" in designs:
        total = times.weights.sum()
        coefficients(
            builder,
            f"{part}cure_beta",
            designs["cure_x"],
            information=events.number / 10,
            unit=_CURE / defaults.WIDE,
            intercept=defaults.real(0, _CURE),
            level=np.log((total - events.number + 1) / (total + events.number + 1)),
        )


def _for_each(design: Design, steps: range) -> Design:
    """A design's columns, each repeated for every step of a spline. It describes only priors."""
    wide, count = copy(design), len(steps)
    wide.names = [f"{name}, step {step}" for name in design.names for step in steps]
    wide.mean = np.repeat(design.mean, count)
    wide.remainders = type(design.remainders)(
        *(np.kron(v, np.eye(count) if v.ndim == 2 else np.ones(count)) for v in design.remainders)
    )
    return wide


def _declare_beta(
    builder: ModelBuilder,
    family: Family,
    times: Lifetimes,
    designs: Mapping[str, Design],
    events: Events,
    trend: Shape | None,
    part: str,
) -> None:
    design, weights = designs["x"], times.weights
    # The mean lifetime under a constant hazard.
    lifetime = weights @ (times.typical - times.entry) / events.number
    sign = 1 if family.ratio == "time ratio" else -1
    level = sign * np.log(max(lifetime, weights @ times.typical / weights.sum()))
    log_time = np.log(np.maximum(times.typical, 1e-3 * events.middle))
    shape_design = designs.get("shape_x")
    in_shape = {} if shape_design is None else _by_label(shape_design, part)

    def amid_events(name: str, prior: Prior) -> Prior:
        """Move a prior on the log hazard at time 0 to the time of the events."""
        if trend is None:
            return prior
        if name == f"{part}beta[Intercept]" or (not design.intercept and prior.parameters["mu"]):
            more = {trend.name: 1.0} | dict(in_shape.values())
        else:
            terms = ({name: 1.0} | dict(prior.plus)).items()
            more = {in_shape[k][0]: multiple for k, multiple in terms if k in in_shape}
        plus = {label: multiple * events.middle for label, multiple in more.items()}
        where = f"at time {events.middle:.4g}{f', {prior.where}' * bool(prior.where)}"
        return prior.moved({**prior.plus, **plus}, where) if plus else prior

    coefficients(
        builder,
        f"{part}beta",
        design,
        information=events.number,
        slopes=sign * design.least_squares(log_time, weights),
        intercept=defaults.real(level, defaults.LEVEL),
        level=level,
        restate=amid_events,
    )


def _by_label(design: Design, part: str) -> dict[str, tuple[str, float]]:
    """For the name that each column would have in ``beta``, its own name and typical value."""
    own = zip(design.labelled(f"{part}shape_beta"), design.remainders.centre, strict=True)
    return dict(zip(design.labelled(f"{part}beta"), own, strict=True))


def _declare_shape(
    builder: ModelBuilder,
    shape: Shape,
    design: Design | None,
    events: Events,
    heavy: bool,
    part: str,
) -> None:
    unit = 1 / events.spread if shape.per_time else 1.0
    positive = shape.support == "positive"
    prior = defaults.real(0, shape.sd * unit)
    if positive:
        prior = defaults.positive(0, shape.sd, heavy=heavy)
    if design is not None:
        rough: dict[str, Any] = {"information": events.number / unit**2}
        slopes_of(
            builder, f"{part}shape_beta", design, unit=_SHAPE_CHANGE * unit * shape.sd, **rough
        )
        prior = defaults.at_centre(prior, design, design.labelled(f"{part}shape_beta"))
    step = unit / np.sqrt(1 + events.number)
    if positive and design is not None:
        builder.log_parameter(shape.name, prior, 0, step=step)
    else:
        builder.parameter(shape.name, prior, float(positive), support=shape.support, step=step)
