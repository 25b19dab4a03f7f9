"""Whether hazard ratios stay the same over time, judged without a family: by Cox's model."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ..censoring import Lifetimes
from ..predictions.cohort import Cohort, survival_recipe
from ..predictions.paths import Paths
from ..workflow import Fit
from ..workflow.errors import DataError
from .estimators import estimate
from .samples import log_risk

_MOST_TIED = 64  # steps in which tied events leave the risk set; more are taken a few at a time
_MOST_STEPS = 40
_FLAT = 1e-8  # information, relative to the events, at which a coefficient has run off


class _Scores(NamedTuple):
    """Cox's log-likelihood, and its gradient and information with each event time weighted."""

    value: float
    gradient: np.ndarray
    information: np.ndarray


class Cox:
    """Cox's model for the pieces and covariates of a fit, with Efron's treatment of ties.

    Attributes
    ----------
    time, events : ndarray
        The distinct event times, and the number of events at each.
    beta, scale : ndarray
        The estimate, for columns that have been divided by their scale.
    """

    def __init__(self, fit: Fit) -> None:
        recipe = survival_recipe(fit)
        if recipe.times.bracketed.any():
            raise ValueError(
                "This check needs exact event times. Compare the fit with one that has "
                'family="spline" and shape_formula= instead.'
            )
        if not recipe.design.names or not recipe.design.intercept:
            raise ValueError("This check needs a formula with covariates and an intercept.")
        used = recipe.times.weights > 0
        self.sample: Lifetimes = recipe.times.take(used)
        x = recipe.design.matrix[used] - recipe.design.mean
        self.scale = np.sqrt(np.average(x**2, axis=0, weights=self.sample.weights))
        self._x, self._offset = x / self.scale, _group_effects(fit)[used]
        steps = estimate(self.sample)
        self.time, self.events = steps.time, steps.events
        self.failed_before = 1 - np.r_[1, steps.survival[:-1]]
        if len(self.time) < 3:
            raise DataError("This check needs events at three or more times.")
        self._first, self._last = (
            np.searchsorted(self.time, bound, "right")
            for bound in (self.sample.entry, self.sample.lower)
        )
        count = np.minimum(np.ceil(self.events), _MOST_TIED).astype(int)
        self._at = np.repeat(np.arange(len(count)), count)
        self._size = (self.events / count)[self._at]
        step = np.arange(len(self._at)) - (np.cumsum(count) - count)[self._at]
        self._gone = ((step + 0.5) * self._size - 0.5) / self.events[self._at]
        self.beta = np.zeros(x.shape[1])
        self._maximise()

    def _maximise(self) -> None:
        every = np.ones(len(self.time))
        now = self.scores(every)
        for _ in range(_MOST_STEPS):
            if np.linalg.eigvalsh(now.information)[0] < _FLAT * self.events.sum():
                break
            step, start, before = np.linalg.solve(now.information, now.gradient), self.beta, now
            if step @ now.gradient < 1e-12:
                return
            for share in 0.5 ** np.arange(20):
                self.beta = start + share * step
                if (now := self.scores(every)).value >= before.value - 1e-9 * abs(before.value):
                    break
        raise DataError(
            "Cox's model has no finite estimate here, as when a level has no events. Merge such "
            "levels, or leave that covariate out of the fit that you check."
        )

    def scores(self, weight: np.ndarray) -> _Scores:
        """At ``beta``, with the events at each time counted by its ``weight``."""
        x, failed, size = self._x, self.sample.failed, len(self.time) + 1
        eta = x @ self.beta + self._offset
        risk = self.sample.weights * np.exp(eta - eta.max())
        died = self._last[failed] - 1

        def remaining(values: np.ndarray) -> np.ndarray:
            """Sums over those at risk, less the share of tied events that have gone."""
            leaving, coming = (np.bincount(at, values, size) for at in (self._last, self._first))
            present = np.cumsum((leaving - coming)[::-1])[::-1][1:]
            tied = np.bincount(died, values[failed], size - 1)
            return present[self._at] - self._gone * tied[self._at]

        total = remaining(risk)
        means = np.column_stack([remaining(risk * column) for column in x.T]) / total[:, None]
        counts = weight[self._at] * self._size
        hazard = np.r_[0, np.cumsum(np.bincount(self._at, counts / total))]
        exposed = hazard[self._last] - hazard[self._first]
        exposed[failed] -= np.bincount(self._at, counts * self._gone / total)[died]
        seen = self.sample.weights[failed] * weight[died]
        return _Scores(
            seen @ (eta[failed] - eta.max()) - counts @ np.log(total),
            seen @ x[failed] - counts @ means,
            (x.T * (risk * exposed)) @ x - (means.T * counts) @ means,
        )


def _group_effects(fit: Fit) -> np.ndarray:
    """About what each piece's groups add to its log hazard."""
    recipe = survival_recipe(fit)
    if not recipe.factors:
        return np.zeros(len(recipe.pieces))
    paths = Paths.single(recipe.table, recipe.pieces.rows)
    known, averaged = (
        Cohort(fit, frailty=frailty, draws=100, paths=paths) for frailty in ("known", "average")
    )
    return log_risk(known, known.typical_time) - log_risk(averaged, known.typical_time)


def proportional_hazards(fit: Fit) -> pd.DataFrame:
    r"""Test whether each term's hazard ratio drifts over time, as R's ``cox.zph`` does.

    It is the score test for :math:`\beta(t) = \beta + \theta g(t)` in Cox's model of the fit's
    covariates, where :math:`g` is the share that has failed. So it judges the data, whatever the
    family. For a term with a small ``p``, fit ``family="spline"`` with it in ``shape_formula=``.
    Groups' effects are held at their estimates.

    Returns
    -------
    DataFrame
        For each term, and then for "all terms": ``chi2``, ``df`` and ``p``.

    Examples
    --------
    >>> model = lt.regression(lt.datasets.veteran(), "karno + trt", time="time", event="status")
    >>> (lt.proportional_hazards(lt.fit(model))["p"] < 0.01).to_dict()
    {'karno': True, 'trt': False, 'all terms': True}
    """
    from scipy.special import chdtrc

    cox, design = Cox(fit), survival_recipe(fit).design
    g = cox.failed_before - np.average(cox.failed_before, weights=cox.events)
    level, (_, score, mixed), curved = (cox.scores(g**power) for power in range(3))
    variance = curved.information - mixed @ np.linalg.solve(level.information, mixed)
    terms = {text: columns for text, columns, _ in design.terms}
    found = {}
    for term, own in (terms | {"all terms": list(range(len(score)))}).items():
        chi2 = score[own] @ np.linalg.pinv(variance[np.ix_(own, own)], hermitian=True) @ score[own]
        found[term] = {"chi2": chi2, "df": len(own), "p": chdtrc(len(own), chi2)}
    return pd.DataFrame.from_dict(found, "index").rename_axis("term")
