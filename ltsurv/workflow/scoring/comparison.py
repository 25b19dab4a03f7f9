"""Score fits by a predictive criterion, and rank them with ArviZ."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from .. import parallel
from ..errors import ReliabilityWarning, check_choice, warn
from ..results import Fit
from . import criteria
from .holdout import Holdout, group_labels
from .refits import require_refit
from .reports import report

CRITERIA = ("loo", "waic", "kfold", "dic", "aic", "bic")


def _difference(a: np.ndarray, b: np.ndarray) -> str:
    """How two arrays of outcomes (observation, column) differ, if they do."""
    if len(a) != len(b):
        return f"they have {len(a):,} and {len(b):,} observations"
    if a.shape != b.shape:
        return "they describe different kinds of outcome"
    same = np.isclose(a, b, rtol=1e-12, atol=0, equal_nan=True).all(axis=1)
    if same.all():
        return ""
    return f"{(~same).sum():,} outcomes differ, the first at position {same.argmin()}"


def require_comparable(fits: Mapping[str, Fit], *, pointwise: bool = True) -> None:
    """Refuse anything but posterior fits of the same observations in the same order.

    Unless the scores are ``pointwise``, one model may join values that another takes singly.
    """
    for name, fit in fits.items():
        if not isinstance(fit, Fit):
            raise TypeError(
                f"{name} is a {type(fit).__name__}, not a Fit. Use fit(model), or "
                "Fit(model, idata) for draws of your own."
            )
        if fit.method == "prior":
            raise ValueError(f"{name} holds draws from the prior. Score the result of fit(model).")
    if len(fits) < 2:
        return
    (first, reference), *others = (
        (name, np.repeat(fit.likelihood.outcome(), fit.likelihood.weights, axis=0))
        for name, fit in fits.items()
    )
    for name, outcome in others:
        if not (difference := _difference(reference, outcome)):
            continue
        if _difference(*(values[~np.isnan(values)][:, None] for values in (reference, outcome))):
            raise ValueError(
                f'"{first}" and "{name}" were fitted to different data: {difference}. Fit both to '
                "the same rows, in the same order and the same units."
            )
        if pointwise:
            raise ValueError(
                f'"{first}" and "{name}" divide the same values into {len(reference):,} and '
                f"{len(outcome):,} observations, since a multivariate outcome is scored as one. "
                "Write both alike (independent Normals as an MvNormal with a diagonal covariance), "
                "or use bayes_factor."
            )


def _evaluate(
    fits: Mapping[str, Fit],
    criterion: str,
    group: Any,
    folds: Any,
    most: int | None,
    executor: Any,
    seed: Any,
) -> dict[str, Any]:
    check_choice("criterion", criterion, CRITERIA)
    require_comparable(fits)
    if group is not None and criterion in ("dic", "aic", "bic"):
        raise ValueError(
            f'{criterion.upper()} holds nothing out, so group= has no meaning. Use "loo".'
        )
    labels = None if group is None else group_labels(list(fits.values()), group)
    results, undefined, assigned = {}, {}, None
    for name, fit in fits.items():
        label = f'"{name}": ' if len(fits) > 1 else ""
        if criterion == "kfold":
            require_refit(fit)
        if labels is None:
            units = Holdout.rows(fit, held_out=criterion in ("loo", "kfold"))
        else:
            units = Holdout.groups(fit, labels)
        extra: dict[str, Any] = {"unscored": ", ".join(fit.graph.declared.unscored.values())}
        if criterion == "loo":
            scores = criteria.loo(fit, units, most, seed, executor)
            if scores.caution:
                warn(label + scores.caution, ReliabilityWarning)
        elif criterion == "kfold":
            if assigned is None:
                assigned = criteria.assign_folds(fit, units, folds, seed)
            scores = criteria.kfold(fit, units, assigned, seed, executor)
            extra["n_folds"] = int(assigned.max()) + 1
        elif criterion in ("aic", "bic"):
            try:
                scores = criteria.penalised_maximum(fit, units, criterion)
            except criteria.UndefinedError as error:
                undefined[name] = f"{label}{error}"
                continue
        else:
            scores = (criteria.waic if criterion == "waic" else criteria.dic)(fit, units)
        results[name] = report(criterion, scores, units, fit.size, **extra)
    if not results:
        raise ValueError("\n".join(undefined.values()))
    for reason in undefined.values():
        warn(f"{reason} Its row of the table is NaN.", ReliabilityWarning)
    return results


def elpd(
    fit: Fit,
    criterion: str = "loo",
    *,
    group: Any = None,
    folds: Any = 10,
    max_refits: int | None = None,
    executor: Any = None,
    random_seed: int = 0,
    progressbar: bool = True,
) -> Any:
    """Estimate a fit's expected log predictive density. Higher is better.

    Censored rows are scored by their probability, and a row of weight n counts n times. Where
    a person or a study owns several rows, they are held out and scored together.

    Parameters
    ----------
    fit : Fit
    criterion : {"loo", "waic", "kfold", "dic", "aic", "bic"}
        All are on the scale of a log density. Multiply by -2 for that of a deviance.
    group : str or array, optional
        A column, or a label for each row. Whole groups are then held out and scored jointly, with
        their effects integrated out. For "loo", "waic" and "kfold".
    folds : int or array
        The number of folds, or each row's (with ``group``, each group's) fold.
    max_refits : int, optional
        LOO refits the model without each unit whose Pareto k is too high (above 0.7, or less with
        under 2,200 draws), worst first and up to this many, and sets its k to 0. It warns of any
        that are left. The default is 10, or 100 for whole groups in a model of several factors.
    executor : optional
        A ``concurrent.futures`` executor or a Dask client for the refits.
    random_seed : int
        Seeds the folds and the refits. It has a default, so separate calls share their folds.
    progressbar : bool

    Returns
    -------
    ELPDData
        ArviZ's, with ``elpd``, ``se``, ``p`` and the pointwise ``elpd_i``. Its printout adds the
        deviance, and explains any ``warning``.

    Examples
    --------
    >>> fit = lt.fit(lt.paper.model("ltw"), random_seed=1)
    >>> round(lt.elpd(fit, "waic").elpd)
    -734
    """
    with parallel.settings(progressbar=progressbar):
        return _evaluate({"fit": fit}, criterion, group, folds, max_refits, executor, random_seed)[
            "fit"
        ]


def compare(
    fits: Mapping[str, Fit],
    criterion: str = "loo",
    *,
    group: Any = None,
    folds: Any = 10,
    max_refits: int | None = None,
    executor: Any = None,
    random_seed: int = 0,
    progressbar: bool = True,
) -> pd.DataFrame:
    """Rank fits of the same data, best first. The options are those of `elpd`.

    Returns
    -------
    DataFrame
        The table of ``az.compare``, unrounded, with stacking weights. ``elpd_diff`` means little
        unless it is several times ``dse``. A model that has no AIC or BIC comes last, as NaN, with
        a warning.

    Examples
    --------
    >>> fits = lt.fit_all({name: lt.paper.model(name) for name in ("lte", "ltw")}, random_seed=1)
    >>> bool(lt.compare(fits)["elpd_diff"].abs().max() < 2)
    True
    """
    if not isinstance(fits, Mapping) or len(fits) < 2:
        raise ValueError('Give two or more fits by name, as in compare({"a": a, "b": b}).')
    with parallel.settings(progressbar=progressbar):
        results = _evaluate(fits, criterion, group, folds, max_refits, executor, random_seed)

    # This is az.compare. Importing it from here does not load ArviZ's plotting as well.
    from arviz_stats import compare as rank

    # Stacking exponentiates the pointwise scores, which underflows for a large group. It and the
    # differences are unchanged if every model's score of a unit moves alike.
    best = np.max([result.elpd_i.values for result in results.values()], axis=0)
    moved = {name: replace(r, elpd_i=r.elpd_i - best) for name, r in results.items()}
    table = rank(moved, method="stacking", round_to="none")
    if any(result.unscored for result in results.values()):
        table["not scored"] = [results[name].unscored for name in table.index]
    return table.reindex([*table.index, *(name for name in fits if name not in results)])
