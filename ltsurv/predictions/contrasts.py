"""Compare arms: by predictions for the same people in each."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from ..workflow import Fit
from ..workflow.ensembles import over_fits
from ..workflow.errors import ReliabilityWarning, check_choice, listing, warn
from ..workflow.inputs import Table
from ..workflow.results import arms, compared
from .cohort import history_recipe
from .curves import cumulative_hazard, cure_fraction, hazard, survival
from .frailties import is_averaged
from .lifetimes import mean, quantile, rmst
from .states import cumulative_incidence, mean_count, state_probability, time_in_state
from .waning import Waning

_QUANTITIES: dict[str, Callable[..., xr.DataArray]] = {
    "survival": survival,
    "hazard": hazard,
    "cumulative_hazard": cumulative_hazard,
    "quantile": quantile,
    "mean": mean,
    "rmst": rmst,
    "cure_fraction": cure_fraction,
    "mean_count": mean_count,
    "state_probability": state_probability,
    "cumulative_incidence": cumulative_incidence,
    "time_in_state": time_in_state,
}


def arms_of(recipe: Any, column: str, levels: Sequence[Any] | None) -> list[Any]:
    """The values of a covariate to compare, the reference first."""
    return arms(recipe.table, recipe.covariates, column, levels)


def waning_to(recipe: Any, column: Any, levels: Sequence[Any] | None, waning: Any) -> Any:
    """``waning=``, where a period alone stands for fading to the reference arm."""
    if not isinstance(waning, tuple | list) or not isinstance(column, str):
        return waning
    found, table = arms_of(recipe, column, levels), recipe.table
    ordered = table.is_numeric(column) or isinstance(
        table.column(column).dtype, pd.CategoricalDtype
    )
    if levels is None and not ordered:
        raise ValueError(
            f"Which of {listing(found)} is untreated? Pass waning=lt.Waning({{{column!r}: ...}}, "
            "start, end), or put that arm first in a Categorical or in levels=."
        )
    return Waning({column: found[0]}, *waning)


def in_arm(
    function: Callable[..., xr.DataArray], fit: Any, new: Any, setting: Any, **options: Any
) -> xr.DataArray:
    """A prediction for some rows, or each fit's own, with some covariates set."""

    def predict(fit: Fit) -> xr.DataArray:
        arm = Table(fit.recipe.table.frame if new is None else new).frame
        for column, level in setting.items():
            arm[column] = level
        return function(fit, arm, **options)

    return over_fits(predict)(fit)


@over_fits
def contrast(
    fit: Fit,
    column: str,
    quantity: str | None = None,
    new: Any = None,
    *,
    levels: Sequence[Any] | None = None,
    kind: Literal["difference", "ratio"] | None = None,
    standardize: bool = True,
    random_seed: int | np.random.Generator | None = None,
    **options: Any,
) -> xr.DataArray:
    r"""Compare a prediction with everyone in one arm against everyone in the reference arm.

    For survival it is :math:`\bar S_a(t) - \bar S_0(t)`, where :math:`\bar S_a` is the mean over
    the rows with ``column`` set to :math:`a`. Each draw is compared with itself.

    Parameters
    ----------
    fit : Fit, Average or dict of them
    column : str
        The covariate that marks the arms.
    quantity : str, optional
        "survival" (the default), "hazard", "cumulative_hazard", "quantile", "mean", "rmst",
        "cure_fraction" or "mean_count". For a fit of `multistate`: "state_probability" (the
        default), "cumulative_incidence", "time_in_state" or "mean_count".
    new : DataFrame, optional
        The population. The default is the fitted table.
    levels : list, optional
        The values to compare, the reference first. The default is the column's fitted levels.
    kind : {"difference", "ratio"}, optional
        The default is a ratio for hazards, and otherwise a difference.
    standardize : bool
        False gives a contrast for each row.
    random_seed : int or Generator, optional
        For new groups, which are the same in every arm.
    **options
        Passed to the function named by ``quantity``: ``times=``, ``horizon=``, ``life_table=``...
        ``waning=(start, end)`` lets each arm's effect fade to the reference's, as in `Waning`.

    Returns
    -------
    DataArray
        With dimensions (chain, draw, contrast), then those of the quantity. It is NaN where the
        comparison is undefined, as between two infinite means. A ratio has an ``estimand``:
        "marginal" if it is of populations, and else "conditional", as those of `ratios` are.

    Examples
    --------
    >>> model = lt.regression(lt.datasets.colon(), "rx + node4", time="years", event="status")
    >>> gain = lt.contrast(lt.fit(model, random_seed=1), "rx", "rmst", horizon=5)
    >>> gain.dims
    ('chain', 'draw', 'contrast')
    """
    recipe = history_recipe(fit)
    quantity = quantity or ("survival" if "" in recipe.parts else "state_probability")
    check_choice("quantity", quantity, _QUANTITIES)
    kind = kind or ("ratio" if quantity.endswith("hazard") else "difference")
    check_choice("kind", kind, ("difference", "ratio"))
    options["random_seed"] = int(np.random.default_rng(random_seed).integers(2**62))
    options["standardize"] = standardize
    options["waning"] = waning_to(recipe, column, levels, options.get("waning"))
    levels = arms_of(recipe, column, levels)

    def predict(level: Any) -> xr.DataArray:
        return in_arm(_QUANTITIES[quantity], fit, new, {column: level}, **options)

    result = compared(predict, column, levels, ratio=kind == "ratio")
    if kind == "ratio":
        # A population's ratio is not its members', even where they all have the same.
        averaged = bool(recipe.factors) and is_averaged(recipe, new, options.get("frailty"))
        estimand = "marginal" if standardize or averaged else "conditional"
        result = result.assign_coords(estimand=("contrast", [estimand] * len(levels[1:])))
    if quantity in ("mean", "rmst", "quantile") and (share := float(result.isnull().mean())):
        warn(
            f"In {share:.1%} of the draws the {quantity} is infinite in both arms, so the contrast "
            'is NaN there and in its summary. Compare "rmst" up to a finite horizon= instead.',
            ReliabilityWarning,
        )
    return result.rename(f"{quantity}_{kind}")
