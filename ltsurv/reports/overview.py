"""One table of what several models say."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from ..predictions import Waning, quantile, rmst, survival
from ..predictions.cohort import number, numbers, survival_recipe
from ..predictions.contrasts import arms_of, in_arm, waning_to
from ..workflow import Fit, compare, elpd
from ..workflow.ensembles import Average, members
from ..workflow.numerics import statistics


def _criteria(fits: Mapping[Any, Any], criteria: Sequence[str] | None) -> pd.DataFrame:
    single = {name: fit for name, fit in fits.items() if isinstance(fit, Fit)}
    if criteria is None:
        declared = [fit.graph.declared for fit in single.values()]
        countable = not any(d.factors or d.learned or d.unscored for d in declared)
        criteria = ["loo", "aic", "bic"] if countable else ["loo"]
    columns = {}
    for criterion in criteria if single else ():
        if len(single) > 1:
            try:
                table = compare(single, criterion)
            except ValueError as error:
                raise ValueError(f"{error} Or pass criteria=[] to leave the scores out.") from None
        else:
            table = pd.DataFrame({"elpd": {k: elpd(f, criterion).elpd for k, f in single.items()}})
        if criterion in ("loo", "waic", "kfold"):
            columns[f"elpd_{criterion}"] = table["elpd"]
            columns |= {} if "dse" in columns else dict(table.filter(["elpd_diff", "dse"]).items())
        else:
            columns[criterion] = -2 * table["elpd"]
    return pd.DataFrame(columns)


def overview(
    fits: Fit | Average | Mapping[Any, Fit | Average],
    by: str | None = None,
    new: Any = None,
    *,
    times: ArrayLike | None = None,
    horizon: float | None = None,
    discount: float = 0.0,
    levels: Sequence[Any] | None = None,
    waning: Waning | tuple[float, float] | None = None,
    criteria: Sequence[str] | None = None,
    prob: float = 0.95,
    draws: int | None = 1000,
    **options: Any,
) -> pd.DataFrame:
    """Tabulate models: their criteria, landmark survival, median, restricted mean and gain.

    Each arm's figures are for the whole population with ``by`` set to that arm, as in `contrast`.
    They are posterior medians.

    Parameters
    ----------
    fits : dict of Fit or Average, by name
    by : str, optional
        The covariate that marks the arms.
    new, levels, waning : optional
        As in `contrast`.
    times : list, optional
        The landmarks.
    horizon, discount : float, optional
        Of the restricted mean. The default horizon is the end of follow-up.
    criteria : list of str, optional
        Any of `elpd`'s. "aic", "bic" and "dic" are shown as deviances, where lower is better. The
        default is "loo", with "aic" and "bic" if every model has them.
    prob : float
        The probability within the intervals.
    draws, **options
        Passed to the predictions, as ``life_table=`` and ``frailty=`` may be.

    Returns
    -------
    DataFrame
        By model and arm: the criteria, ``S(t)`` for each landmark, ``median``, ``rmst`` with its
        interval, and the ``gain`` in it over the first arm, with its interval, to the
        ``horizon``. If some figures are of net survival, ``survival`` says which.

    Examples
    --------
    >>> model = lt.regression(lt.datasets.colon(), "rx", time="years", event="status")
    >>> table = lt.overview({"ltw": lt.fit(model)}, "rx", times=[5], criteria=["aic"])
    >>> list(table)[:7]
    ['aic', 'S(5)', 'median', 'rmst', 'rmst_lower', 'rmst_upper', 'gain']
    """
    if isinstance(fits, list | tuple):
        raise TypeError('Give the fits by name, as in overview({"a": a, "b": b}).')
    fits = fits if isinstance(fits, Mapping) else {"model": fits}
    recipes = [survival_recipe(fit) for fit in members(fits)]
    if not recipes:
        raise ValueError("The dict of fits is empty.")
    end = min(float(recipe.times.last_seen.max()) for recipe in recipes)
    area = {
        "horizon": end if horizon is None else number("horizon", horizon),
        "discount": number("discount", discount),
    }
    at = np.empty(0) if times is None else np.atleast_1d(numbers("times", times))
    arms, *_ = ([None] if by is None else arms_of(recipe, by, levels) for recipe in recipes)
    options |= {"standardize": True, "waning": waning_to(recipes[0], by, levels, waning)}
    # New groups must be the same in every arm.
    options["random_seed"] = int(
        np.random.default_rng(options.get("random_seed", 0)).integers(2**62)
    )

    def summary(name: str, values: xr.DataArray) -> dict[str, float]:
        median, lower, upper = statistics(values.values.reshape(-1, 1), prob)[2:, 0]
        return {name: median, f"{name}_lower": lower, f"{name}_upper": upper}

    rows: dict[tuple[Any, Any], dict[str, float]] = {}
    for name, fit in fits.items():
        thinned, areas = fit.thinned(draws), []
        for arm in arms:
            setting = {} if by is None else {by: arm}
            row = rows[name, arm] = {}
            if at.size:
                curve = in_arm(survival, thinned, new, setting, times=at, **options)
                row |= {
                    f"S({t:g})": s
                    for t, s in zip(at, curve.median(("chain", "draw")).values, strict=True)
                }
            row["median"] = summary("", in_arm(quantile, thinned, new, setting, **options))[""]
            areas.append(in_arm(rmst, thinned, new, setting, **area, **options))
            row |= summary("rmst", areas[-1])
            if len(areas) > 1:
                row |= summary("gain", areas[-1] - areas[0])
    table = pd.DataFrame(list(rows.values()), pd.MultiIndex.from_tuples(rows, names=["model", by]))
    table["horizon"] = area["horizon"]
    if options.get("life_table") is None and any(r.background is not None for r in recipes):
        net = (survival_recipe(members(fits[name])[0]).background is not None for name, _ in rows)
        table["survival"] = ["net" if each else "all causes" for each in net]
    scores = _criteria(fits, criteria).reindex(table.index.get_level_values(0))
    table = pd.concat([scores.set_axis(table.index), table], axis=1)
    return table.droplevel(1) if by is None else table
