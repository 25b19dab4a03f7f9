"""Read the column that a regression explains."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ltsurv.workflow import limits
from ltsurv.workflow.errors import DataError, listing
from ltsurv.workflow.inputs import Table, folded

Levels = Sequence[Any] | None
"""An outcome's categories, lowest first."""

_ANSWERS = (("n", "y"), ("no", "yes"), ("false", "true"), ("f", "t"), ("failure", "success"))


class Response(NamedTuple):
    """An outcome's checked values, and what they roughly say of a linear predictor."""

    values: np.ndarray
    linked: np.ndarray
    """Each row's own estimate of its predictor."""
    precision: np.ndarray
    """Of that estimate."""
    level: float
    """The crude estimate from all the rows."""
    unit: float = 1.0
    """The size of a large change in the predictor."""
    levels: Levels = None
    constants: Mapping[str, np.ndarray] = {}
    """What the family reads beside its parameters."""


def _logit(share: Any) -> Any:
    return np.log(share) - np.log1p(-share)


def _measured(values: np.ndarray, linked: np.ndarray, column: Any) -> Response:
    if not np.ptp(values):
        raise DataError(
            f'Column "{column}" is constant: every row holds {values[0]:g}. There is nothing to '
            "explain. Check the column's name."
        )
    unit = float(linked.std())
    return Response(values, linked, np.full(len(values), unit**-2), float(linked.mean()), unit)


def measurements(table: Table, column: Any, sizes: np.ndarray | None, levels: Levels) -> Response:
    """Any numbers."""
    values = table.numbers(column)
    return _measured(values, values, column)


def amounts(table: Table, column: Any, sizes: np.ndarray | None, levels: Levels) -> Response:
    """Numbers above zero, explained on the log scale."""
    values = table.numbers(column)
    remedy = 'A log-normal outcome is above zero. Correct those rows, or use family="normal".'
    table.refuse(column, values <= 0, "is not positive", remedy)
    return _measured(values, np.log(values), column)


def counts(table: Table, column: Any, exposure: np.ndarray | None, levels: Levels) -> Response:
    """Events over an exposure."""
    values = table.counts(column)
    exposure = np.ones(len(table)) if exposure is None else exposure
    rate = (values.sum() + 0.5) / exposure.sum()
    # The added part of an event keeps a row with little exposure near the common rate.
    added = np.minimum(rate * exposure, 0.5)
    linked = np.log((values + added) / (exposure + added / rate))
    return Response(values, linked, values + added, float(np.log(rate)))


def successes(table: Table, column: Any, trials: np.ndarray | None, levels: Levels) -> Response:
    """Successes among some trials or, without those, a yes or a no."""
    if trials is None:
        levels = _no_and_yes(table, column) if levels is None else levels
        if len(levels) != 2:
            raise ValueError('levels= takes two values here: "no" first, and then "yes".')
        values, trials = _positions(table, column, levels), np.ones(len(table))
    elif levels is not None:
        raise ValueError("With trials=, the outcome counts successes. Leave levels= out.")
    else:
        values = table.counts(column, "Give the number of successes, not their proportion.")
        remedy = "trials= counts the successes and the failures together. Correct those rows."
        table.refuse(column, values > trials, "has more successes than trials", remedy)
    crude = (values.sum() + 0.5) / (trials.sum() + 1)
    share = (values + crude) / (trials + 1)
    precision = trials * share * (1 - share)
    return Response(values, _logit(share), precision, float(_logit(crude)), levels=levels)


def _no_and_yes(table: Table, column: Any) -> list[Any]:
    held = table.labels(column).categories.tolist()
    if table.is_numeric(column) or set(held) <= {0, 1}:
        table.refuse(
            column,
            ~np.isin(table.numbers(column), (0, 1)),
            "is not 0 or 1",
            "If it counts successes, name the column of trials in trials=. If it codes no and yes, "
            "give those two values as levels=[no, yes].",
        )
        return [0, 1]
    spelled = dict(zip(folded(held), held, strict=True))
    for words in _ANSWERS:
        if spelled.keys() <= set(words):
            return [spelled.get(word, word) for word in words]
    if len(held) == 2 and isinstance(table.column(column).dtype, pd.CategoricalDtype):
        return held
    sizes = table.column(column).value_counts()
    odd = ~table.column(column).isin(sizes.index[:2]).to_numpy()
    remedy = 'Correct those rows, or use family="ordinal" for ordered categories.'
    table.refuse(column, odd, f"has a third value beside {listing(sizes.index[:2])}", remedy)
    raise DataError(
        f'Column "{column}" holds {listing(held)}. Say which is the success, as levels=[no, yes].'
    )


def _positions(table: Table, column: Any, levels: Sequence[Any]) -> np.ndarray:
    if isinstance(levels, str) or len(set(levels)) < len(levels):
        raise ValueError("levels= takes a list of the outcome's distinct values, lowest first.")
    labels, place = table.labels(column, confirmed=True), {v: i for i, v in enumerate(levels)}
    codes = np.array([place.get(label, -1) for label in labels.categories])[labels.codes]
    remedy = "Correct those rows, or add their value to levels=."
    table.refuse(column, codes < 0, f"is not one of {listing(levels)}", remedy)
    return codes


def grades(table: Table, column: Any, sizes: np.ndarray | None, levels: Levels) -> Response:
    """Ordered categories. Rising whole numbers stand for themselves, and others for 1, 2, ..."""
    levels = _in_order(table, column) if levels is None else levels
    limits.CATEGORIES.check(len(levels), f'Column "{column}" has', 'Use family="normal".')
    codes, count = _positions(table, column, levels), len(levels)
    if count < 3:
        raise DataError(
            f'Column "{column}" holds only {listing(levels)}, and an ordinal outcome has three '
            'or more categories. Use family="binomial".'
        )
    whole = all(isinstance(level, int | np.integer) for level in levels)
    scores = np.array(levels) if whole and (np.diff(levels) > 0).all() else np.arange(count) + 1
    shares = (np.bincount(codes, minlength=count) + 0.5) / (len(codes) + count / 2)
    cuts = _logit(shares.cumsum()[:-1])
    # The best known cutpoint is held at zero, so that a rare category unsettles no other.
    anchor, gaps = abs(cuts).argmin(), np.arange(count - 2)
    sums = 1.0 * (gaps < np.arange(count - 1)[:, None]) - (gaps < anchor)
    linked = (_logit(shares.cumsum() - shares / 2)[codes] - 2 * cuts[anchor]) / 2
    constants = {"scores": scores, "sums": sums, "rough_gaps": np.diff(cuts)}
    precision = np.full(len(codes), (1 - (shares**3).sum()) / 3)
    return Response(scores[codes], linked, precision, -cuts[anchor], 1.0, levels, constants)


def _in_order(table: Table, column: Any) -> list[Any]:
    kind = table.column(column).dtype
    if isinstance(kind, pd.CategoricalDtype) and (
        kind.ordered or kind.categories.dtype.kind in "if"
    ):
        return (kind.categories if kind.ordered else kind.categories.sort_values()).tolist()
    held = table.labels(column).categories.tolist()
    if not table.is_numeric(column):
        raise DataError(
            f'Column "{column}" holds {listing(held)}, whose order is unknown. List them, lowest '
            "first, in levels=, or make the column an ordered Categorical."
        )
    return held
