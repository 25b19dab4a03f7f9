"""Growth curves, with or without a lag phase, and with priors that follow the data's units."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ltsurv.workflow.errors import DataError, check_choice
from ltsurv.workflow.inputs import Prior, defaults
from ltsurv.workflow.modelling import ModelBuilder, new_model

from .recipe import ODERecipe
from .specification import Specification


def logistic(t: Any, initial: Any, rate: Any, crowding: Any) -> TensorVariable:
    """The solution of ``dN/dt = rate N (1 - crowding N)``."""
    return 1 / (crowding + (1 / initial - crowding) * pt.exp(-rate * t))


def _logistic_rhs(t: Any, y: Any, p: Any) -> dict[str, Any]:
    return {"size": p.growth_rate * y.size * (1 - y.size / p.carrying_capacity)}


def _logistic(t: Any, y0: Any, p: Any) -> dict[str, Any]:
    return {"size": logistic(t, y0.size, p.growth_rate, 1 / p.carrying_capacity)}


def _gompertz_rhs(t: Any, y: Any, p: Any) -> dict[str, Any]:
    import sympy

    return {"size": p.growth_rate * y.size * sympy.log(p.carrying_capacity / y.size)}


def _gompertz(t: Any, y0: Any, p: Any) -> dict[str, Any]:
    gap = pt.log(y0.size / p.carrying_capacity)
    return {"size": p.carrying_capacity * pt.exp(gap * pt.exp(-p.growth_rate * t))}


def _richards_rhs(t: Any, y: Any, p: Any) -> dict[str, Any]:
    return {"size": p.growth_rate * y.size * (1 - (y.size / p.carrying_capacity) ** p.shape)}


def _richards(t: Any, y0: Any, p: Any) -> dict[str, Any]:
    # (N / K) ** shape is logistic.
    start = (y0.size / p.carrying_capacity) ** p.shape
    share = logistic(t, start, p.growth_rate * p.shape, 1.0)
    return {"size": p.carrying_capacity * share ** (1 / p.shape)}


def _baranyi_rhs(t: Any, y: Any, p: Any) -> dict[str, Any]:
    import sympy

    waiting = sympy.exp(p.growth_rate * (p.lag_time - t + p.t0))
    adapted = 1 / (1 + waiting - sympy.exp(-p.growth_rate * (t - p.t0)))
    return {"size": adapted * _logistic_rhs(t, y, p)["size"]}


def _baranyi(t: Any, y0: Any, p: Any) -> dict[str, Any]:
    # It is logistic in a time A for which exp(rate A) = 1 + exp(-rate lag) (exp(rate t) - 1).
    waiting = pt.exp(-abs(p.growth_rate * (t - p.lag_time)))
    early = t < p.lag_time
    rest = pt.switch(early, 1, waiting)
    gained = pt.switch(early, waiting, 1) * (1 - pt.exp(-p.growth_rate * t))
    crowding = 1 / p.carrying_capacity
    return {"size": 1 / (crowding + (1 / y0.size - crowding) * rest / (rest + gained))}


def _zwietering_terms(t: Any, p: Any, xp: Any) -> tuple[Any, Any]:
    """The whole rise in log size, and the exponent that says how much of it is still to come."""
    rise = xp.log(p.carrying_capacity / p.initial_size)
    return rise, p.growth_rate * np.e * (p.lag_time - t) / rise + 1


def _zwietering_rhs(t: Any, y: Any, p: Any) -> dict[str, Any]:
    import sympy

    _, exponent = _zwietering_terms(t - p.t0, p, sympy)
    return {"size": y.size * p.growth_rate * sympy.exp(1 + exponent - sympy.exp(exponent))}


def _zwietering(t: Any, y0: Any, p: Any) -> dict[str, Any]:
    rise, exponent = _zwietering_terms(t, p, pt)
    return {"size": p.initial_size * pt.exp(rise * pt.exp(-pt.exp(pt.minimum(exponent, 10))))}


_RISE = "log(carrying_capacity / initial_size)"
# This curve has begun to rise by the first time, if only slightly.
_ZWIETERING_START = (
    f"initial_size * exp({_RISE} * "
    f"exp(-exp(minimum(growth_rate * exp(1) * lag_time / {_RISE} + 1, 10))))"
)


class _Curve(NamedTuple):
    rhs: Callable[..., Any]
    solution: Callable[..., Any]
    lagged: bool = False
    initial: str = "initial_size"


_CURVES = {
    "logistic": _Curve(_logistic_rhs, _logistic),
    "gompertz": _Curve(_gompertz_rhs, _gompertz),
    "richards": _Curve(_richards_rhs, _richards),
    "baranyi": _Curve(_baranyi_rhs, _baranyi, True),
    "zwietering": _Curve(_zwietering_rhs, _zwietering, True, _ZWIETERING_START),
}


def solved_by(solver: str, rhs: Callable[..., Any], solution: Callable[..., Any]) -> dict[str, Any]:
    """The argument of `ode` that a choice of solver stands for."""
    check_choice("solver", solver, ("exact", "cvodes"))
    return {"solution": solution} if solver == "exact" else {"rhs": rhs}


class GrowthRecipe(ODERecipe):
    """A growth curve in each replicate."""

    factory = "growth"
    monotone = True
    remedy = (
        'Try curve="baranyi" for a lag phase or "richards" for another shape, error="lognormal" if '
        "the scatter grows with the size, or hi.ode for a decline."
    )

    def specify(self) -> Specification:
        options = dict(self.options)
        curve, solver = options.pop("curve"), options.pop("solver")
        check_choice("curve", curve, _CURVES)
        time, size = self.table.numbers(options["time"]), self.table.numbers(options["y"])
        if not np.ptp(time):
            raise DataError(f'Column "{options["time"]}" holds one time. A curve needs several.')
        if size.max() <= 0:
            raise DataError(
                f'Column "{options["y"]}" has no value above zero. Give sizes, not their logs, '
                "and check the blank that was subtracted."
            )
        # The first readings may be mere noise around zero, which still bounds the initial size.
        first = np.abs(size[time == time.min()]).mean() or size.max() / 1000
        parameters = {
            "growth_rate": defaults.positive(np.log(10 / np.ptp(time)), 1.5),
            "carrying_capacity": defaults.positive(np.log(size.max()), 1.5),
            "initial_size": defaults.positive(np.log(first), 3),
        }
        if curve == "richards":
            pooling = options["pooling"]
            if not isinstance(pooling, Mapping):
                pooling = dict.fromkeys(parameters, pooling)
            options["pooling"] = {"shape": "complete", **pooling}
            # The likelihood levels off on both sides, at Gompertz and at exponential growth.
            parameters["shape"] = defaults.positive(0, 1.5, heavy=False)
        if options["t0"] is None:
            options["t0"] = time.min()
        rhs, solution, lagged, start = _CURVES[curve]
        if lagged:
            # The likelihood levels off as the lag shrinks to nothing.
            parameters["lag_time"] = defaults.positive(np.log(np.ptp(time) / 8), 1.5, heavy=False)
            options["constants"] = {"t0": options["t0"]}
        method = solved_by(solver, rhs, solution)
        return Specification.of(**options, **method, parameters=parameters, initial={"size": start})

    def title(self) -> str:
        return f"{self.options['curve'].capitalize()} growth"

    def declare_system(self, builder: ModelBuilder) -> dict[str, TensorVariable]:
        p = super().declare_system(builder)
        self.report(builder, "doubling_time", self._doubling_time, p)
        return p

    def _doubling_time(self, p: Mapping[str, TensorVariable]) -> TensorVariable:
        rate = p["growth_rate"]
        if self.options["curve"] == "gompertz":
            # Its rate per head has no limit at low density, so take the rate at the start.
            rate = rate * pt.log(p["carrying_capacity"] / p["initial_size"])
        return np.log(2) / rate


def growth(
    data: Any,
    *,
    y: str,
    time: str,
    group: str | None = None,
    pooling: str | Mapping[str, str] = "partial",
    correlated: bool | Sequence[str] = False,
    formulas: Mapping[str, str] | None = None,
    curve: str = "logistic",
    solver: str = "exact",
    error: str = "normal",
    detection_limit: float | str | None = None,
    t0: float | None = None,
    priors: Mapping[str, Prior] | None = None,
) -> pm.Model:
    r"""Model the growth of replicate populations.

    With ``growth_rate`` :math:`r`, ``carrying_capacity`` :math:`K` and ``shape`` :math:`\nu`, the
    size :math:`N` starts at ``initial_size`` :math:`N_0` and follows one of

    - logistic: :math:`dN/dt = r N (1 - N / K)`
    - Gompertz: :math:`dN/dt = r N \log(K / N)`
    - Richards: :math:`dN/dt = r N (1 - (N / K)^\nu)`
    - Baranyi: :math:`dN/dt = r N (1 - N / K) / (1 + (e^{r \lambda} - 1) e^{-r t})`
    - Zwietering: :math:`\log(N / N_0) = A \exp(-\exp(1 + r e (\lambda - t) / A))`, where
      :math:`A = \log(K / N_0)`

    The last two have a ``lag_time`` :math:`\lambda`, which like :math:`t` counts from ``t0``.

    ``doubling_time`` is :math:`\log 2 / r`, its value at low density. For Gompertz growth it is
    :math:`\log 2 / (r \log(K / N_0))`, from the rate at the start.

    Parameters
    ----------
    data : DataFrame
        One row for each reading.
    y, time, group : str
        Columns, in any units. Subtract the blank from optical densities first: readings of zero or
        slightly less are fine. Without ``group`` the rows form one curve.
    pooling : {"partial", "none", "complete"} or dict
        One choice for all but :math:`\nu`, which is shared, or a dict of the exceptions to that and
        to "partial". "partial" makes each log-normal between replicates, and adds
        ``growth_rate_median``, ``growth_rate_log_sd`` and so on.
    correlated : bool or list of str
        As in `ode`.
    formulas : dict, optional
        Covariates with one value in each group. ``{"growth_rate": "diet"}`` adds
        :math:`x_g \beta` to :math:`\log r`. ``growth_rate_beta`` holds :math:`\beta`, and
        ``growth_rate_median`` is then the median at :math:`x = 0`.
    curve : {"logistic", "gompertz", "richards", "baranyi", "zwietering"}
    solver : {"exact", "cvodes"}
        The closed form, or numerical integration of the same equation.
    error : str
        As in `ode`. Use "lognormal" where the error grows with the size, as in plate counts.
    detection_limit : float or str, optional
        A number or a column. Readings at or below it are censored.
    t0 : float, optional
        The time of ``initial_size``. The default is the earliest time in the table.
    priors : dict of Prior, optional
        By the name of a variable. Printing a fit shows the defaults.

    Returns
    -------
    pm.Model

    Examples
    --------
    >>> model = hi.growth(hi.datasets.bacteria(), y="count", time="time", pooling="complete")
    >>> hi.fit(model, random_seed=1).summary().index.tolist()
    ['sigma', 'growth_rate', 'carrying_capacity', 'initial_size', 'doubling_time']
    """
    options = dict(locals())
    return new_model(GrowthRecipe, options.pop("data"), options)
