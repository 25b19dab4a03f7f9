"""Estimates as papers print them: with standard errors, variances or confidence limits."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ltsurv.workflow.errors import DataError, DataWarning, listing, warn
from ltsurv.workflow.inputs import Table

from . import measures

_ERRORS = ("se", "variance", "interval")
# How far an estimate lies from the middle of its interval, as a share of the width.
_LOPSIDED, _NOTICEABLE = 0.15, 0.02


def named_columns(options: Mapping[str, Any], name: str, *parts: str) -> tuple[Any, ...]:
    """An option that names one column for each of some parts."""
    columns = options[name]
    if not isinstance(columns, tuple | list) or len(columns) != len(parts):
        count = {2: "two", 3: "three"}[len(parts)]
        raise ValueError(
            f"{name}= takes {count} column names, ({', '.join(parts)}), not {columns!r}."
        )
    return tuple(columns)


def refuse_unused(options: Mapping[str, Any], given: str, *others: str) -> None:
    """Refuse options that belong to another kind of input than the one ``given``."""
    if idle := [f"{name}=" for name in others if options.get(name) is not None]:
        raise ValueError(f"With {given}, there is no use for {' or '.join(idle)}. Leave it out.")


class Estimates:
    """A column of estimates and their errors, on the scale on which they are pooled."""

    def __init__(self, table: Table, options: Mapping[str, Any]) -> None:
        self._table, self._options, column = table, options, options["estimate"]
        self.measure, self._ratios = measures.of_estimates(options["measure"])
        if sum(options[name] is not None for name in _ERRORS) != 1:
            raise ValueError(
                "estimate= needs exactly one of se=, variance= and interval=(lower, upper)."
            )
        if self._ratios and options["interval"] is None:
            raise ValueError(
                f'A ratio\'s standard error is that of its logarithm. If "{column}" holds '
                f'logarithms, pass measure="log_{self.measure.name}". If it holds ratios, take '
                "np.log of it first, or give their interval=(lower, upper)."
            )
        self.values, self.variances = self._linked(table, column), self.errors(table) ** 2
        if self.measure.name == "risk_difference":
            remedy = "Give differences of proportions, not of percentages."
            table.refuse(column, np.abs(self.values) > 1, "is beyond -1 or 1", remedy)
        self.limits = None if options["interval"] is None else self._limits(table)
        if self.limits:
            lower, upper = self.limits
            table.refuse(
                column,
                (self.values < lower) | (self.values > upper),
                "lies outside its interval",
                "Correct those rows, and give the estimates and the limits on one scale.",
            )

    def _linked(self, table: Table, column: Any) -> np.ndarray:
        values = table.numbers(column)
        if not self._ratios:
            return values
        remedy = (
            "A ratio is above zero: give a limit that was rounded to 0 more digits, and for "
            f'logarithms pass measure="log_{self.measure.name}".'
        )
        table.refuse(column, values <= 0, "is not positive", remedy)
        return np.log(values)

    def _limits(self, table: Table) -> tuple[np.ndarray, np.ndarray]:
        columns = named_columns(self._options, "interval", "lower", "upper")
        lower, upper = (self._linked(table, column) for column in columns)
        remedy = "Correct those rows, and check that interval= is (lower, upper)."
        table.refuse(columns[0], lower >= upper, f'is not below "{columns[1]}"', remedy)
        return lower, upper

    def errors(self, table: Table) -> np.ndarray:
        """The standard errors in any table."""
        from scipy.special import ndtri

        options = self._options
        if options["se"] is not None:
            return table.positive(options["se"])
        if options["variance"] is not None:
            return np.sqrt(table.positive(options["variance"]))
        if not 0 < (confidence := options["confidence"]) < 1:
            raise ValueError(f"confidence must be between 0 and 1, such as 0.95, not {confidence}.")
        lower, upper = self._limits(table)
        return (upper - lower) / (2 * ndtri((1 + confidence) / 2))

    def vet(self) -> None:
        """Refuse ratios that pass for differences, and warn of limits that look mistyped."""
        options, column = self._options, self._options["estimate"]
        if column in (options["se"], options["variance"]):
            raise ValueError(f'"{column}" is named as the estimate and as its error too.')
        if not self.limits:
            return
        points = np.stack([self.values, *self.limits])
        off = _off_centre(*points)
        unsure = options["measure"] is None or (self.measure.link and not self._ratios)
        in_logs = _off_centre(*np.log(points)).mean() if points.min() > 0 else np.inf
        if unsure and off.mean() > max(_NOTICEABLE, 2 * in_logs):
            raise DataError(
                f'Column "{column}" seems to hold ratios, as its intervals are symmetric only on '
                'the log scale. Say which, as in measure="hazard_ratio", or pass measure="effect" '
                "to pool them as they stand."
            )
        if (off > _LOPSIDED).any():
            warn(
                f'Column "{column}" is far from the middle of its interval in rows '
                f"{listing(self._table.index[off > _LOPSIDED])}. Check them against the papers: "
                "the standard error comes from the interval's width.",
                DataWarning,
            )


def _off_centre(estimate: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    return np.abs(estimate - (lower + upper) / 2) / (upper - lower)
