"""Logistic, Gompertz and Richards growth, with priors that follow the data's units."""

from collections.abc import Callable, Mapping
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


class _Curve(NamedTuple):
    rhs: Callable[..., Any]
    solution: Callable[..., Any]


_CURVES = {
    "logistic": _Curve(_logistic_rhs, _logistic),
    "gompertz": _Curve(_gompertz_rhs, _gompertz),
    "richards": _Curve(_richards_rhs, _richards),
}


def solved_by(solver: str, rhs: Callable[..., Any], solution: Callable[..., Any]) -> dict[str, Any]:
    """The argument of `ode` that a choice of solver stands for."""
    check_choice("solver", solver, ("exact", "cvodes"))
    return {"solution": solution} if solver == "exact" else {"rhs": rhs}


class GrowthRecipe(ODERecipe):
    """A growth curve in each replicate."""

    factory = "growth"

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
            if not isinstance(options["pooling"], Mapping):
                options["pooling"] = dict.fromkeys(parameters, options["pooling"])
                options["pooling"]["shape"] = "complete"
            # The likelihood levels off on both sides, at Gompertz and at exponential growth.
            parameters["shape"] = defaults.positive(0, 1.5, heavy=False)
        if options["t0"] is None:
            options["t0"] = time.min()
        method = solved_by(solver, *_CURVES[curve])
        initial = {"size": "initial_size"}
        return Specification.of(**options, **method, parameters=parameters, initial=initial)

    def title(self) -> str:
        return f"{self.options['curve'].capitalize()} growth"

    def declare_system(self, builder: ModelBuilder) -> dict[str, TensorVariable]:
        p = super().declare_system(builder)
        time = self._doubling_time(p)
        if time.ndim:  # Covariates tell groups apart even if no parameter has effects.
            builder.model.add_coord("group", self.factors[0].labels.categories)
        pm.Deterministic("doubling_time", time, dims="group" if time.ndim else None)
        typical = self._doubling_time({u.name: builder.model[u.top] for u in self.spec.unknowns})
        if time.ndim and not typical.ndim:
            pm.Deterministic("doubling_time_median", typical)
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
    formulas: Mapping[str, str] | None = None,
    curve: str = "logistic",
    solver: str = "exact",
    error: str = "normal",
    t0: float | None = None,
    priors: Mapping[str, Prior] | None = None,
) -> pm.Model:
    r"""Model the growth of replicate populations.

    With ``growth_rate`` :math:`r`, ``carrying_capacity`` :math:`K` and ``shape`` :math:`\nu`, the
    size :math:`N` starts at ``initial_size`` :math:`N_0` and follows one of

    - logistic: :math:`dN/dt = r N (1 - N / K)`
    - Gompertz: :math:`dN/dt = r N \log(K / N)`
    - Richards: :math:`dN/dt = r N (1 - (N / K)^\nu)`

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
        One choice for :math:`r`, :math:`K` and :math:`N_0`, with :math:`\nu` shared, or a dict
        that names them all. "partial" makes each log-normal between replicates, and adds
        ``growth_rate_median``, ``growth_rate_log_sd`` and so on.
    formulas : dict, optional
        Covariates with one value in each group. ``{"growth_rate": "diet"}`` adds
        :math:`x_g \beta` to :math:`\log r`. ``growth_rate_beta`` holds :math:`\beta`, and
        ``growth_rate_median`` is then the median at :math:`x = 0`.
    curve : {"logistic", "gompertz", "richards"}
    solver : {"exact", "cvodes"}
        The closed form, or numerical integration of the same equation.
    error : {"normal", "lognormal"}
        Use "lognormal" where the error grows with the size, as in plate counts.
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
