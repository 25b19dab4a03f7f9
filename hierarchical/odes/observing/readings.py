"""One column of measurements: its checked values, its error's parameters and its likelihood."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ltsurv.workflow.errors import DataError
from ltsurv.workflow.inputs import Prior, Table, defaults
from ltsurv.workflow.modelling import ModelBuilder

from ...outcomes import Outcome, Tensors, own_parameter
from .errors import ERRORS


class Measured(NamedTuple):
    """A column of measurements, with its kind of error, its limit of detection and its trials."""

    column: Any
    error: str
    limit: float | str | None
    trials: Any


class Readings:
    """The measurements in one column, of one quantity or, with ``state=``, of several.

    Attributes
    ----------
    name : str
        The outcome's, which is "y" if it is the only one.
    sources : list of str
        The states or quantities measured. Each has its own error parameters.
    codes : ndarray
        Each row's position among them.
    values : ndarray
        As the likelihood takes them: a censored reading is its limit.
    """

    def __init__(
        self,
        table: Table,
        name: str,
        measured: Measured,
        sources: Sequence[str],
        codes: np.ndarray,
    ) -> None:
        self.name, self.sources, self.codes = name, list(sources), codes
        self.column, self.kind, self._limit, self._trials = measured
        self.error, self._table = ERRORS[self.kind], table
        self._several = name != "y" or len(sources) > 1
        remedy = "Drop those rows, or write the limit there if they are below a detection_limit=."
        if name != "y":
            remedy = "Give one row for each measurement, and name its state in a column: state=."
        self.values = table.numbers(self.column, gap_remedy=remedy)
        rows = self.inputs(table)
        self._limits = rows.get(f"limit_{name}", np.full(len(table), -np.inf))
        self.censored = self.values <= self._limits
        self.values = np.maximum(self.values, self._limits)
        self._levels = self.values
        sums, counts = np.bincount(codes, np.abs(self.values)), np.bincount(codes)
        self._size = np.where(sums > 0, sums / counts / 3, 1)[codes]
        if self.error.counted:
            self.values = table.counts(self.column, "Give counts, or choose another error=.")
        if self.kind == "binomial":
            self._size = table.counts(self._trials)
            remedy = "trials= counts the successes and the failures together. Correct those rows."
            table.refuse(self.column, self.values > self._size, "is above its trials", remedy)
            self._levels = self.values / self._size
        if self.kind == "lognormal":
            remedy = 'Use error="normal", give a detection_limit=, or drop those rows.'
            table.refuse(self.column, self.values <= 0, "is not positive", remedy)
        if self.censored.all():
            raise DataError(
                f'Column "{self.column}" is at or below detection_limit in every row. Give the '
                "limit in the units of the readings."
            )

    def inputs(self, table: Table) -> dict[str, np.ndarray]:
        """Each row's trials and limit. New rows that lack the limit's column are not censored."""
        arrays = {"trials": table.positive(self._trials)} if self.kind == "binomial" else {}
        if not isinstance(self._limit, str):
            limits = None if self._limit is None else np.full(len(table), float(self._limit))
        elif self._limit in table or table is self._table:
            limits = (table.positive if self.error.relative else table.numbers)(self._limit)
        else:
            limits = np.full(len(table), -np.inf)
        return arrays if limits is None else arrays | {f"limit_{self.name}": limits}

    def by_source(self) -> dict[str, np.ndarray]:
        """The readings of each source, in the units of the solution."""
        return {name: self._levels[self.codes == i] for i, name in enumerate(self.sources)}

    def steady(self, levels: np.ndarray | None = None) -> np.ndarray:
        """Levels (..., row), or the readings, on the scale of least squares.

        Any level under its limit fits a censored reading.
        """
        levels = self._levels if levels is None else levels
        if self._limit is not None:
            levels = np.where(self.censored, np.maximum(levels, self._limits), levels)
        return self.error.steady(levels, self._size)

    def residuals(self, levels: np.ndarray) -> np.ndarray:
        """On the steady scale. They are NaN where the limit would hide a part of their spread."""
        with np.errstate(all="ignore"):
            residuals = self.steady() - self.steady(levels)
            if self._limit is None:
                return residuals
            room = self.error.steady(levels, self._size) - self.error.steady(
                self._limits, self._size
            )
            return np.where(room > 2 * residuals[~self.censored].std(), residuals, np.nan)

    def refuse_impossible(self, levels: np.ndarray) -> None:
        """Refuse readings that none of the solutions (trial, row) could have given."""
        solved = np.isfinite(levels)

        def refuse(wrong: np.ndarray, rows: Any, where: str, remedy: str) -> None:
            always = solved.any(axis=0) & (wrong | ~solved).all(axis=0) & rows
            problem = f'cannot arise under error="{self.kind}" where the solution is {where},'
            self._table.refuse(self.column, always, problem, remedy)

        check = (
            "Check the initial values, t0 and any doses; a reading at a dose's time precedes it."
        )
        if self.error.relative:
            remedy = (
                f'{check} Or use error="combined", give a detection_limit=, or drop those rows.'
            )
            wrong = levels <= 0 if self.kind == "lognormal" else levels == 0
            refuse(wrong, ~self.censored, "0", remedy)
        elif self.error.counted:
            refuse(levels <= 0, self.values > 0, "0", f"{check} Or add a background rate in y=.")
        if self.kind == "binomial":
            remedy = 'y= must give a probability, such as {"infected / population": "positive"}.'
            refuse(levels > 1 + 1e-6, True, "above 1", remedy)
            refuse(levels >= 1, self.values < self._size, "1", check)

    def named(self, parameter: str) -> list[str]:
        """The variable that holds an error's parameter, for each source."""
        return [f"{parameter}_{name}" if self._several else parameter for name in self.sources]

    def sigma_prior(self, values: np.ndarray) -> Prior:
        """The default prior of ``sigma`` for a source with these readings."""
        if self.kind == "lognormal":
            return defaults.spread(1, len(values))
        if not np.ptp(values) and not values[0]:
            raise DataError(
                "A state's measurements are all 0, so they have no scale. Leave it out."
            )
        return defaults.spread(values.std() if np.ptp(values) else abs(values[0]))

    def declare(
        self, builder: ModelBuilder, scatters: np.ndarray, sigma_prior: Callable[..., Prior]
    ) -> None:
        """Declare the error's parameters, given each source's rough SD on the steady scale."""
        for i, (values, scatter) in enumerate(
            zip(self.by_source().values(), scatters, strict=True)
        ):
            for parameter in self.error.parameters:
                if parameter == "sigma":
                    unit = self._size[self.codes == i][0] if self.kind == "combined" else 1
                    prior, start = sigma_prior(self, values), scatter * unit
                elif parameter == "cv":
                    prior, start = defaults.spread(0.5), scatter
                else:
                    prior, start = own_parameter(parameter, scatter)
                builder.parameter(self.named(parameter)[i], prior, start, support="positive")

    def level(self, levels: Tensors, rows: Tensors) -> TensorVariable:
        """Each row's true value, given every source's."""
        return _of_each_row([levels[name] for name in self.sources], rows)

    def outcome(self, p: Tensors, levels: Tensors, rows: Tensors) -> Outcome:
        """The distribution of each row's reading."""
        own = {k: _of_each_row([p[n] for n in self.named(k)], rows) for k in self.error.parameters}
        limit = rows.get(f"limit_{self.name}")
        return self.error.outcome(self.name, self.level(levels, rows), own, rows, limit)


def _of_each_row(by_source: list[TensorVariable], rows: Tensors) -> TensorVariable:
    chosen = by_source[0]
    for code, value in enumerate(by_source[1:], 1):
        chosen = pt.switch(pt.eq(rows["state"], code), value, chosen)
    return chosen
