"""A family of lifetime distributions: a log survival function, and what follows from it."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pytensor.tensor as pt

from ..workflow.errors import check_choice

Expression = Callable[..., Any]


class Shape(NamedTuple):
    """A parameter of a family, other than its linear predictor.

    Parameters
    ----------
    name : str
        Its name in the posterior and in ``priors=``.
    support : {"positive", "real"}
    sd : float
        The scale of the default prior, which is about 0 for a real parameter and for the
        logarithm of a positive one.
    per_time : bool
        Whether a real parameter's unit is 1 / time. ``sd`` is then per SD of the event times.
    """

    name: str
    support: Literal["positive", "real"] = "positive"
    sd: float = 1.0
    per_time: bool = False


class Family:
    """A lifetime distribution, as elementwise PyTensor functions of ``(t, eta, *shapes)``.

    ``eta`` is the linear predictor, and ``t`` is positive and finite. Only ``log_sf`` is required.
    Give the others where deriving them would lose accuracy or speed.

    Parameters
    ----------
    name : str
    log_sf, log_hazard, log_pdf, log_cdf : callable
        The logarithms of the survival function, hazard, density and distribution function.
    shapes : list of Shape
    inverse : callable, optional
        ``inverse(log_sf, eta, *shapes)`` is the time at which the log survival takes that value.
    ratio : {"time ratio", "hazard ratio"}
        What ``exp(beta)`` is: ``eta`` is the log of a time scale, or of a factor on the hazard.
    accumulates : bool, optional
        Whether covariates that change set the pace at which a person ages. If not, the hazard is
        that of one who has always had the present ones. The default is True for time ratios.
    knots : array
        Times at which the hazard is not smooth.

    Examples
    --------
    >>> import pytensor.tensor as pt
    >>> lomax = lt.Family(
    ...     "lomax", lambda t, eta, k: -k * pt.log1p(t * pt.exp(-eta)), shapes=[lt.Shape("k")]
    ... )
    >>> model = lt.regression(lt.datasets.veteran(), time="time", event="status", family=lomax)
    """

    def __init__(
        self,
        name: str,
        log_sf: Expression,
        *,
        shapes: Sequence[Shape] = (),
        log_hazard: Expression | None = None,
        log_pdf: Expression | None = None,
        log_cdf: Expression | None = None,
        inverse: Expression | None = None,
        ratio: str = "time ratio",
        accumulates: bool | None = None,
        knots: Any = (),
    ) -> None:
        kinds = ("time ratio", "hazard ratio", "ratio of the baseline's hazards")
        check_choice("ratio", ratio, kinds)
        self.name, self.shapes, self.ratio = name, tuple(shapes), ratio
        self.accumulates = ratio == "time ratio" if accumulates is None else accumulates
        self.knots = np.asarray(knots, dtype=float)
        self.inverse = inverse
        self.log_sf = log_sf
        self.log_cdf: Expression = log_cdf or (lambda *a: pt.log1mexp(log_sf(*a)))
        if log_hazard is None and log_pdf is not None:
            self.log_hazard: Expression = lambda *a: log_pdf(*a) - log_sf(*a)
        else:
            self.log_hazard = log_hazard or self._differentiate
        self.log_pdf: Expression = log_pdf or (lambda *a: self.log_hazard(*a) + log_sf(*a))

    def _differentiate(self, t: Any, *parameters: Any) -> Any:
        # Each element needs a time of its own, or the gradient would sum over broadcast axes.
        t = pt.add(t, *(pt.zeros_like(parameter, dtype="float64") for parameter in parameters))
        log_sf = self.log_sf(t, *parameters)
        return pt.log(pt.grad(None, t, known_grads={log_sf: -pt.ones_like(log_sf)}))

    def __repr__(self) -> str:
        return f"Family({self.name!r})"
