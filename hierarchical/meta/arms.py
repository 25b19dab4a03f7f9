"""The arms of trials, as arrays (study, arm). A study with fewer arms has some of size zero."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pytensor.tensor as pt

from ltsurv.workflow.inputs import Table
from ltsurv.workflow.modelling import Link

from ..outcomes import Outcome, binomial, poisson
from .measures import Measure

_FARTHEST = 300  # A heavy-tailed prior reaches effects at which sinh overflows.
_WIDEST_DIFFERENCE = 1 - 1e-9
_NEWTON_STEPS = 2
_NO_TIME = 1e-30  # stands for the exposure of an absent arm, which has no logarithm


def _shift_for_difference(baseline: Any, difference: Any) -> tuple[Any, Any]:
    """Half the log odds ratio that gives a risk difference, and its slope in the baseline."""
    gap = pt.clip(difference, -_WIDEST_DIFFERENCE, _WIDEST_DIFFERENCE)
    baseline, ratio = pt.clip(baseline, -_FARTHEST, _FARTHEST), gap / pt.sqrt(1 - gap**2)
    reach = ratio * pt.cosh(baseline)
    return pt.arctanh(gap) + pt.arcsinh(reach), ratio * pt.sinh(baseline) / pt.sqrt(1 + reach**2)


def _unweighted(weighted: Any, difference: Any, excess: Any) -> Any:
    """The mean of two arms' log odds, from their mean weighted by size, by Newton's method.

    The weighted mean is what the data tell apart from a difference. ``excess`` is the first arm's
    share of the patients less the second's. Any error only changes what the level stands for.
    """
    baseline = weighted
    for _ in range(_NEWTON_STEPS):
        shift, slope = _shift_for_difference(baseline, difference)
        baseline = baseline - (baseline + excess * shift - weighted) / (1 + excess * slope)
    return baseline


def read_sizes(table: Table, column: Any, measure: Measure) -> np.ndarray:
    """A column of patients, or of person-time."""
    if measure.arms == "rates":
        return table.positive(column)
    patients = table.counts(column)
    table.refuse(column, patients == 0, "is zero", "Every arm needs patients.")
    return patients


def read_counts(table: Table, columns: Sequence[Any], measure: Measure, order: str) -> np.ndarray:
    """The rows (events, sizes) of two columns. ``order`` tells the user which is which."""
    events, sizes = table.counts(columns[0]), read_sizes(table, columns[1], measure)
    table.refuse(
        columns[0],
        (events > sizes) & (measure.arms == "risks"),
        f'has more events than "{columns[1]}" has patients',
        f"Correct those rows, and check that {order}.",
    )
    return np.stack([events, sizes])


def read_means(table: Table, columns: Sequence[Any], measure: Measure) -> np.ndarray:
    """The rows (means, SDs, patients) of three columns."""
    mean, sd, n = columns
    values = np.stack([table.numbers(mean), table.positive(sd), read_sizes(table, n, measure)])
    table.refuse(n, values[2] < 2, "is below 2", "An SD needs at least two patients.")
    return values


@dataclass(frozen=True, eq=False)
class Means:
    """Arms with a continuous outcome."""

    measure: Measure
    means: np.ndarray
    sds: np.ndarray
    sizes: np.ndarray

    def own(self) -> tuple[np.ndarray, np.ndarray]:
        """Each arm's level and its variance. Two standardised arms differ by Hedges' g."""
        from scipy.special import gammaln

        present, sizes = self.sizes > 0, np.maximum(self.sizes, 1)
        if self.measure.name == "mean_difference":
            return self.means, self.sds**2 / sizes
        spare = (sizes - 1).sum(axis=1, keepdims=True)
        pooled = np.sqrt(((sizes - 1) * self.sds**2).sum(axis=1, keepdims=True) / spare)
        unbiased = np.exp(gammaln(spare / 2) - gammaln((spare - 1) / 2)) / np.sqrt(spare / 2)
        centred = self.means - self.means.mean(axis=1, where=present, keepdims=True)
        levels = unbiased * centred / pooled
        return levels, 1 / sizes + levels**2 / self.sizes.sum(axis=1, keepdims=True)

    def cells(self, arm: int) -> list[str]:
        """One arm of each study, as text."""
        rows = zip(self.means[:, arm], self.sds[:, arm], self.sizes[:, arm], strict=True)
        return [f"{mean:.4g} ({sd:.3g}), {n:,.0f}" for mean, sd, n in rows]


@dataclass(frozen=True, eq=False)
class Counts:
    """Arms with events, among patients or over person-time.

    A study's ``baseline`` is the mean of its arms' log odds or log rates, and a shift is an arm's
    share of the effects: plus and minus a half, for two arms.
    """

    measure: Measure
    events: np.ndarray
    sizes: np.ndarray

    @property
    def binary(self) -> bool:
        """Whether a size counts patients."""
        return self.measure.arms == "risks"

    @property
    def overall(self) -> str:
        """The parameter on which a study's level has its default prior."""
        if self.measure.name == "risk_difference":
            return "weighted_log_odds"
        return "overall_log_odds" if self.binary else "overall_log_rate"

    @property
    def lacking(self) -> np.ndarray:
        """The arms in which no patient has the event, or every one does."""
        return (self.sizes > 0) & ((self.events == 0) | self.binary & (self.events == self.sizes))

    @property
    def informative(self) -> np.ndarray:
        """The studies that have both outcomes, or whose measure can do without."""
        if self.measure.name in ("risk_difference", "proportion"):
            return np.ones(len(self.events), bool)
        return ~self.summed(1).lacking[:, 0]

    def summed(self, axis: int | tuple[int, int]) -> "Counts":
        """The studies added up (axis 0), or the arms of each (axis 1)."""
        totals = (each.sum(axis=axis, keepdims=True) for each in (self.events, self.sizes))
        return Counts(self.measure, *totals)

    def levels(self, added: Any = 0.5) -> tuple[np.ndarray, np.ndarray]:
        """Each arm's log odds or log rate, and its variance. No likelihood uses them."""
        yes = self.events + added
        if not self.binary:
            return np.log(yes / np.maximum(self.sizes, _NO_TIME)), 1 / yes
        no = self.sizes - self.events + added
        return np.log(yes / no), 1 / yes + 1 / no

    def own(self, *, always: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Each arm's level on the measure's scale, and its variance.

        A half is added to the cells of a study that has an empty one, or ``always``.
        """
        added = 0.5 * (always | self.lacking.any(axis=1, keepdims=True) | (self.sizes == 0))
        if self.measure.name not in ("risk_ratio", "risk_difference"):
            return self.levels(added)
        size = self.sizes + 2 * added
        risk = (self.events + added) / size
        if self.measure.link is Link.LOG:
            return np.log(risk), (1 - risk) / (risk * size)
        return self.events / self.sizes, risk * (1 - risk) / size

    def baseline(self, overall: Any, shifts: Sequence[Any], sizes: Sequence[Any]) -> Any:
        """The baseline of arms whose log odds or log rate, taken together, is ``overall``.

        A trial's total events tell of that and of nothing else, so a prior on it leaves the effects
        alone, however rare the events or unequal the arms. For odds the formula is exact if the
        shifts take two values, or the events are rare or nearly certain, and otherwise close.
        """
        total = sum(sizes[1:], sizes[0])
        shares = [size / total for size in sizes]
        if self.measure.name == "risk_difference":
            return _unweighted(overall, 2 * shifts[0], shares[0] - shares[1])
        shifts = [pt.clip(shift, -_FARTHEST, _FARTHEST) for shift in shifts]
        arms = zip(shares, shifts, strict=True)
        if not self.binary:
            return overall - pt.log(pt.add(*(share * pt.exp(shift) for share, shift in arms)))
        middle = 0
        if len(shifts) > 2:
            middle = (reduce(pt.maximum, shifts) + reduce(pt.minimum, shifts)) / 2
        terms = (share * pt.sinh(overall / 2 + middle - shift) for share, shift in arms)
        return overall / 2 - middle + pt.arcsinh(pt.add(*terms))

    def outcome(self, name: str, size: Any, baseline: Any, shift: Any) -> Outcome:
        """The distribution of one arm's events.

        A risk ratio or difference is turned into the log odds ratio that gives it at this baseline,
        which always exists. So no risk can leave (0, 1).
        """
        if not self.binary:
            return poisson(name, baseline + shift + pt.log(pt.maximum(size, _NO_TIME)))
        if self.measure.name == "risk_ratio":
            shift = pt.clip(shift, -_FARTHEST, _FARTHEST)
            shift += pt.arcsinh(pt.exp(baseline) * pt.sinh(shift))
        elif self.measure.name == "risk_difference":
            baseline = pt.clip(baseline, -_FARTHEST, _FARTHEST)
            shift = _shift_for_difference(baseline, 2 * shift)[0]
        return binomial(name, size, baseline + shift)

    def cells(self, arm: int) -> list[str]:
        """One arm of each study, as text."""
        rows = zip(self.events[:, arm], self.sizes[:, arm], strict=True)
        return [f"{events:,}/{round(size, 2):,.12g}" for events, size in rows]
