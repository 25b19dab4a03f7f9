"""Compare arms: by standardised predictions, or by the ratios that the coefficients stand for."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from ..workflow import Fit
from ..workflow.errors import ReliabilityWarning, check_choice, listing, warn
from ..workflow.inputs import Table
from ..workflow.numerics import summarize
from .cohort import history_recipe
from .curves import cumulative_hazard, cure_fraction, hazard, survival
from .lifetimes import mean, quantile, rmst
from .states import cumulative_incidence, mean_count, state_probability, time_in_state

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
_MOST_LEVELS = 10
_LARGEST_LOG_RATIO = 100  # Not far above this, the square of a ratio overflows.


def _arms(recipe: Any, column: str, levels: Sequence[Any] | None) -> list[Any]:
    if column not in recipe.covariates:
        known = listing(recipe.covariates) or "none"
        raise ValueError(
            f'"{column}" is not among the model\'s covariates ({known}). Add it to the formula.'
        )
    if levels is None:
        fitted = Table(recipe.table.frame)
        levels = list(fitted.labels(column, confirmed=True).categories)
        if fitted.is_numeric(column) and len(levels) > _MOST_LEVELS:
            raise ValueError(
                f'Column "{column}" takes {len(levels):,} values. '
                "Pass levels= to say which to compare, the reference first."
            )
    if isinstance(levels, str) or len(levels) < 2:
        raise ValueError("levels= takes a list of two or more values, the reference first.")
    return list(levels)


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
    fit : Fit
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

    Returns
    -------
    DataArray
        With dimensions (chain, draw, contrast), then those of the quantity. It is NaN where the
        comparison is undefined, as between two infinite means.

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
    reference, *others = _arms(recipe, column, levels)
    frame = Table(recipe.table.frame if new is None else new).frame
    seed = int(np.random.default_rng(random_seed).integers(2**62))

    def predict(level: Any) -> xr.DataArray:
        arm = frame.copy(deep=False)
        arm[column] = level
        return _QUANTITIES[quantity](fit, arm, standardize=standardize, random_seed=seed, **options)

    base = predict(reference)
    compare, sign = (np.divide, "/") if kind == "ratio" else (np.subtract, "-")
    with np.errstate(all="ignore"):
        parts = [base.copy(data=compare(predict(level).values, base.values)) for level in others]
    names = [f"{level} {sign} {reference}" for level in others]
    labels = pd.Index(names, name="contrast", dtype=object)
    result = xr.concat(parts, labels).transpose("chain", "draw", ...)
    result["contrast"].attrs["long_name"] = str(column)
    if quantity in ("mean", "rmst", "quantile") and (share := float(result.isnull().mean())):
        warn(
            f"In {share:.1%} of the draws the {quantity} is infinite in both arms, so the contrast "
            'is NaN there and in its summary. Compare "rmst" up to a finite horizon= instead.',
            ReliabilityWarning,
        )
    return result.rename(f"{quantity}_{kind}")


def ratio_draws(fit: Fit) -> xr.DataArray:
    """Draws of the exponentiated slopes, named for the kind of ratio that they are.

    The coordinate ``per`` is the change in each covariate to which its ratio refers.
    """
    parts = {k: each for k, each in history_recipe(fit).parts.items() if each.design.names}
    if not parts:
        raise ValueError("This model has no covariates, and so no ratios. Give it a formula.")
    if not all(each.design.intercept for each in parts.values()):
        raise ValueError("Without an intercept the coefficients are not ratios. Use lt.contrast.")
    draws = xr.concat([_ratios_of(fit, part, each) for part, each in parts.items()], "coef")
    kinds = {each.family.ratio for each in parts.values()}
    return draws.rename(" or ".join(sorted(kinds)))


def _ratios_of(fit: Fit, part: str, recipe: Any) -> xr.DataArray:
    names = recipe.design.names
    slopes = fit.posterior[f"{part}beta"].rename({f"{part}coef": "coef"}).sel(coef=names)
    spread = np.ptp(recipe.design.matrix, axis=0)
    unreadable = (np.abs(slopes.values).max(axis=(0, 1)) > _LARGEST_LOG_RATIO) & (spread < 1)
    with np.errstate(over="ignore", divide="ignore"):
        per = np.where(unreadable & (spread > 0), 10 ** np.floor(np.log10(spread)), 1)
        draws = slopes.copy(data=np.exp(slopes.values * per))
    labels = [f"{part[:-1]}: {name}" if part else name for name in names]
    kind = np.full(len(names), recipe.family.ratio, dtype=object)
    return draws.assign_coords(coef=labels, per=("coef", per), kind=("coef", kind))


def ratios(fit: Fit, *, prob: float = 0.95) -> pd.DataFrame:
    r"""Summarise :math:`e^\beta` for each covariate, and say what kind of ratio it is.

    A time ratio above 1 lengthens life, and a hazard ratio above 1 shortens it. Both compare
    people of the same group who are not cured, and who have the same shape parameters. For a
    whole population, use `contrast`.

    A ratio is for one unit of its covariate. Where the data span so little of a unit that the
    ratio would be astronomical, as with ``I(1/kelvin)``, it is for the largest power of ten within
    that span.

    Returns
    -------
    DataFrame
        A row for each coefficient, after its transition if there are several, with ``kind``, the
        columns of `summarize`, and ``per``, the change in the covariate.

    Examples
    --------
    >>> lt.ratios(lt.fit(lt.paper.model("ltw"), random_seed=1)).loc["karno", "kind"]
    'time ratio'
    """
    draws = ratio_draws(fit)
    table = summarize(draws, prob=prob).set_index("coef")
    table.insert(0, "kind", draws["kind"].values)
    return table.assign(per=draws["per"].values)
