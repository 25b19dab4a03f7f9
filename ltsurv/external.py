"""Counts of survivors from outside the study, such as a registry's or an expert's."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from .distributions import dist_of
from .families import Family
from .hazards import Constant, Hazard, OfFamily
from .predictors import Predictors
from .workflow.errors import DataError
from .workflow.inputs import Table
from .workflow.modelling import ModelBuilder

_MOST_KNOTS = 3  # that are added beyond the study's last event
_FURTHEST = 200  # times the follow-up, beyond which the unit is likely another


class External:
    """Of ``at_risk`` people alive at ``start``, ``survivors`` lasted until ``stop``."""

    def __init__(self, data: Any, options: Mapping[str, Any]) -> None:
        try:
            table = self.table = Table(data, kept=True)
            names = "start", "stop", "at_risk", "survivors"
            self.counts = np.array([table.non_negative(name) for name in names])
            self.start, self.stop, self.at_risk, self.survivors = self.counts
            remedy = "Correct those rows."
            table.refuse("stop", self.stop <= self.start, 'is not after "start"', remedy)
            table.refuse("survivors", self.survivors > self.at_risk, 'is above "at_risk"', remedy)
            shares = np.full(len(table), bool((self.survivors < 1).all() and self.survivors.any()))
            table.refuse("survivors", shares, "holds shares", 'Multiply them by "at_risk".')
            column = options.get("background_hazard")
            self.background = None if column is None else table.non_negative(column)
        except DataError as error:
            raise DataError(f"In external=: {error}") from None

    def __str__(self) -> str:
        rows = f"{len(self.table):,} external row{'s' * (len(self.table) > 1)}"
        return f"{rows}, from time {self.start.min():g} to {self.stop.max():g}"

    def inputs(self, predictors: Predictors) -> dict[str, np.ndarray]:
        """What the likelihood reads of each row."""
        try:
            arrays = predictors.inputs(self.table)
        except DataError as error:
            raise DataError(f"In external=: {error}") from None
        arrays |= {"start": self.start, "stop": self.stop, "survivors": self.survivors}
        arrays |= {} if self.background is None else {"background": self.background}
        return arrays | {"deaths": self.at_risk - self.survivors}

    def knots(self, last: float) -> np.ndarray:
        """Further knots, with which a spline can follow these rows beyond a last event."""
        later = np.unique(self.stop[self.stop > last])
        count = min(len(later), _MOST_KNOTS)
        return later[np.ceil(np.arange(1, count + 1) * len(later) / max(count, 1)).astype(int) - 1]

    def vet(self, follow_up: float) -> None:
        """Refuse times that seem to be in another unit."""
        if not 1 / _FURTHEST < self.stop.max() / follow_up < _FURTHEST:
            raise DataError(
                f"external= reaches time {self.stop.max():g}, and the table {follow_up:g}. Give "
                "both in one unit, from one origin."
            )

    def declare(self, builder: ModelBuilder, family: Family, predictors: Predictors) -> None:
        """Add the binomial likelihood of the counts."""
        from scipy.special import gammaln

        arrays = self.inputs(predictors)
        ways = gammaln(1 + self.at_risk) - gammaln(1 + self.survivors)
        arrays["ways"] = ways - gammaln(1 + arrays["deaths"])
        rows = builder.rows("external_row", np.arange(len(self.table)), arrays)
        eta, *shapes = predictors(builder.model.named_vars, rows)
        hazards: list[Hazard] = [OfFamily(dist_of(family)(pt.exp(eta), *shapes))]
        hazards += [] if self.background is None else [Constant(rows["background"])]
        lasting = sum(each.log_lasting(rows["start"], rows["stop"]) for each in hazards)
        lasting = pt.clip(lasting, -1e200, -1e-300)
        binomial = rows["survivors"] * lasting + rows["deaths"] * pt.log1mexp(lasting)
        potential = pm.Potential("external", binomial + rows["ways"], dims="external_row")
        builder.unscored[potential] = str(self)
