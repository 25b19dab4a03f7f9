"""Counts of events over an exposure."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ltsurv.workflow.errors import check_choice, listing
from ltsurv.workflow.inputs import Design, Prior, defaults, shared
from ltsurv.workflow.modelling import (
    POOLINGS,
    Effect,
    Factor,
    Link,
    ModelBuilder,
    Pooled,
    group_effects,
    log_of,
    new_model,
    slopes_of,
)

from ..outcomes import Arrays, Tensors, group_values, refuse_absorbed
from .regression import Regression

COUNTS = ("poisson", "negative_binomial")


class Rates(Regression):
    """The recipe of `rates`."""

    factory = "rates"

    def __init__(self, data: Any, options: Mapping[str, Any]) -> None:
        super().__init__(data, options)
        check_choice("family", options["family"], COUNTS)
        check_choice("pooling", options["pooling"], POOLINGS)
        self.overdispersed = self.rough_start = options["family"] == "negative_binomial"
        if options["group"] is None and options["pooling"] == "none":
            raise ValueError('pooling="none" gives each group its own rate. Name them with group=.')
        self.pooling = "complete" if options["group"] is None else options["pooling"]
        self.read(options["family"], options["count"], options["exposure"])
        self.count, self.exposure = self.response.values, self.sizes(self.table)
        self.design = Design(options["formula"], self.table).require_intercept()
        self.designs = {"X": self.design}
        # A new group's rate depends on its covariates, so only the remainder is exchangeable.
        self.exchangeable = "group_rate"
        if options["group"] is not None:
            groups = self.add_factor(options["group"])
            if self.pooling == "none":
                why = 'the groups\' own rates. Use pooling="partial", or remove them.'
                refuse_absorbed(self.design, groups.codes, None, why)
            self._of_groups = group_values(self.design.matrix, groups.codes)
            if self._of_groups.any():
                self.exchangeable = "adjusted_group_rate"
        self.crude_rate = np.exp(self.response.level)

    def linear(self, p: Tensors, rows: Tensors) -> TensorVariable:
        pooled = self.pooling == "complete"
        level = log_of(p, "rate") if pooled else log_of(p, self.exchangeable)[rows["group"]]
        return level + rows["X"] @ p["beta"] if self.design.names else level

    def declare(self, builder: ModelBuilder) -> None:
        expected = self.crude_rate * self.exposure
        ratio = (self.count + 1) / (expected + 1)
        slopes = self.design.least_squares(np.log(ratio), self.weights)
        excess = max(float(ratio.var()), 0.01)
        damped = self.overdispersed or self.pooling != "complete"
        information = (expected / (1 + damped * excess * expected)).sum()
        beta = slopes_of(builder, "beta", self.design, information=information, slopes=slopes)
        start = np.log(self.crude_rate) - self.design.mean @ slopes
        if self.pooling != "none":
            prior = self._centred(defaults.positive(np.log(self.crude_rate), defaults.LEVEL))
            if beta is None:
                builder.parameter("rate", prior, self.crude_rate, support="positive")
            else:
                builder.log_parameter("rate", prior, start)
        self.family.declare(builder, self.response, np.sqrt(excess))
        if self.pooling != "complete":
            self._declare_groups(builder, self.factors[0], slopes)
        self.observe(builder, builder.model.named_vars)

    def _centred(self, prior: Prior) -> Prior:
        return defaults.at_centre(prior, self.design, self.design.labelled("beta"))

    def _declare_groups(self, builder: ModelBuilder, groups: Factor, slopes: np.ndarray) -> None:
        p, design, name = builder.model.named_vars, self.design, self.exchangeable
        expected = self.crude_rate * self.exposure * np.exp((design.matrix - design.mean) @ slopes)
        seen = groups.totals(self.count)
        # Adding one to both keeps a group with little exposure near the common rate.
        rough = np.log(self.crude_rate * (seen + 1) / (groups.totals(expected) + 1))
        population: Pooled | Prior
        if self.pooling == "partial":
            prior = defaults.spread(1, np.count_nonzero(seen))
            sd = builder.parameter("group_sd", prior, max(rough.std(), 0.3), support="positive")
            population = Pooled(log_of(p, "rate"), sd)
        else:
            centre = np.log(self.crude_rate)
            population = self._centred(defaults.unrelated(centre, defaults.WIDE, rough, log=True))
        at_zero = rough - design.mean @ slopes
        effect = Effect(name, population, Link.LOG, at_zero, bool(design.names))
        group_effects(builder, groups, [effect])
        if name != "group_rate":
            own = pt.exp(log_of(p, name) + shared(self._of_groups) @ p["beta"])
            pm.Deterministic("group_rate", own, dims="group")

    def describe(self) -> dict[str, str]:
        model = f"{self.family.title} counts, {self.column} ~ {self.design.formula}"
        data = f"{len(self.count):,} rows, {self.count.sum():,} events"
        data += f" over an exposure of {self.exposure.sum():,.6g}"
        if self.factors:
            model += f", pooling {self.pooling}"
            data += f", in {len(self.factors[0]):,} groups"
        return {"Model": model, "Data": data}

    def reading(self) -> str:
        at = "Coefficients are log rate ratios, and rate holds where the covariates are zero"
        return at if self.design.names else ""

    def review(self, draws: Arrays) -> list[str]:
        if not self.count.any():
            return ["There are no events, so the data only bound the rate; all rests on the prior."]
        notes = []
        if where := self.design.without(self.count):
            notes.append(
                f"There are no events {where}, so the coefficients that compare those rows rest on "
                "the prior."
            )
        for groups in self.factors:
            empty = groups.labels.categories[groups.totals(self.count) == 0]
            if self.pooling == "none" and len(empty):
                notes.append(
                    f"Groups {listing(empty)} have no events, so their rates rest on the prior. "
                    'Use pooling="partial".'
                )
            if self.pooling == "partial" and len(groups) < 3:
                notes.append("With so few groups, group_sd rests on the prior.")
        return notes


def rates(
    data: Any,
    formula: str = "1",
    *,
    count: Any,
    exposure: Any = None,
    group: Any = None,
    family: str = "poisson",
    pooling: str = "partial",
    priors: Mapping[str, Prior] | None = None,
) -> pm.Model:
    r"""Build a model of counts over an exposure.

    A row with exposure :math:`N` in group :math:`g` has the mean

    .. math::

        \mu = N \lambda_g e^{x \beta}, \quad
        \log \lambda_g \sim \mathrm{Normal}(\log \lambda, \tau).

    Its variance is :math:`\mu` under the Poisson, and :math:`\mu + \mu^2 / \kappa` under the
    negative binomial.

    Parameters
    ----------
    data : DataFrame
    formula : str
        The covariates of the log rate.
    count : str
        The column of counts.
    exposure : str, optional
        The column of population or time at risk. The default is 1 for each row.
    group : str, optional
        The column of labels of groups that have their own rates.
    family : {"poisson", "negative_binomial"}
    pooling : {"partial", "none", "complete"}
        Whether the groups' rates come from one population, are unrelated, or are equal.
    priors : dict of Prior, optional
        For any parameter below. ``group_rate`` takes one under ``pooling="none"``.

    Returns
    -------
    pm.Model
        With ``rate`` (:math:`\lambda`, with covariates at zero and factors at their first level),
        ``beta`` (log rate ratios) and ``kappa``. Groups add ``group_rate`` and ``group_sd``
        (:math:`\tau`); ``rate`` is then the median group's. ``group_rate`` includes the covariates
        that have one value in each group, and ``adjusted_group_rate`` leaves them out.

    Examples
    --------
    >>> towns = pd.DataFrame({"cases": [120, 260, 20], "people": [1000, 2500, 500]})
    >>> fit = hi.fit(hi.rates(towns, count="cases", exposure="people"), random_seed=1)
    >>> round(float(fit.posterior["rate"].mean()), 2)
    0.1
    """
    options = dict(locals())
    return new_model(Rates, options.pop("data"), options)
