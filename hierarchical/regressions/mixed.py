"""A regression with any group terms, for any family of outcomes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
from pytensor.tensor import TensorVariable

from ltsurv.workflow.errors import DataError, check_choice, listing
from ltsurv.workflow.inputs import Design, Prior, Table, defaults, response
from ltsurv.workflow.modelling import (
    Factor,
    GroupTerms,
    ModelBuilder,
    Predictor,
    coefficients,
    new_model,
)
from ltsurv.workflow.results import Choices, Fit, Placement

from ..outcomes import FAMILIES, Arrays, Outcome, Tensors, residuals
from .regression import Moments, Regression

_SIZES = ("trials", "exposure")
_OTHER_NAMES = {
    "gaussian": "normal",
    "student": "student_t",
    "bernoulli": "binomial",
    "negbinomial": "negative_binomial",
    "cumulative": "ordinal",
}


def _checked(options: Mapping[str, Any]) -> tuple[str, Any, str]:
    """The family's name, the outcome's column, and the formula's right-hand side."""
    name = _OTHER_NAMES.get(str(options["family"]), options["family"])
    check_choice("family", name, FAMILIES)
    takers = {size: [k for k, f in FAMILIES.items() if f.size == size] for size in _SIZES}
    takers["levels"] = [k for k, family in FAMILIES.items() if family.categorical]
    for option, families in takers.items():
        if options[option] is not None and name not in families:
            raise ValueError(
                f'{option}= has no meaning for family="{name}". Leave it out, or choose a family '
                f"that takes it: {listing(families)}."
            )
    left, formula = response(options["formula"])
    if options["y"] is None and left is None:
        raise ValueError('Name the outcome, as y="score" or in the formula "score ~ ...".')
    if None not in (left, options["y"]) and left != options["y"]:
        raise ValueError(f'The formula explains "{left}", and y= names "{options["y"]}". Keep one.')
    return name, left if options["y"] is None else options["y"], formula


class Multilevel(Regression):
    """The recipe of `multilevel`.

    Attributes
    ----------
    terms : GroupTerms
    """

    factory = "multilevel"

    def __init__(self, data: Any, options: Mapping[str, Any]) -> None:
        super().__init__(data, options)
        family, column, self.formula = _checked(options)
        levels = options["levels"]
        levels = levels.tolist() if hasattr(levels, "tolist") else levels
        self.read(family, column, options.get(FAMILIES[family].size or ""), levels)
        self.terms = GroupTerms(self.formula, self.table)
        self.design = Design(self.terms.fixed, self.table)
        self.factors, self.designs = self.terms.factors, {"X": self.design}
        self._is_ordinal = family == "ordinal"
        if self._is_ordinal:
            self.design.require_intercept()

    def settled(self) -> dict[str, Any]:
        levels = self.response.levels
        return self.options | {"levels": None if levels is None else list(levels)}

    def __reduce__(self) -> tuple[Any, ...]:
        # The used columns alone no longer say how the outcome's categories are ordered.
        return type(self), (self.table.used(), self.settled())

    def vet(self) -> None:
        super().vet()
        self.terms.vet(self.column)
        if self.column == self.size_column:
            raise DataError(
                f'Column "{self.column}" is both the outcome and its {self.family.size}.'
            )
        rows = len(self.table)
        if found := [k for k, v in self.design.coding.levels.items() if len(v) == rows > 2]:
            raise DataError(
                f'Column "{found[0]}" has a different label in every row, so it would explain '
                "everything. Is it an identifier? Take it out of the formula."
            )
        # Only a count has a variance that its mean fixes, for a row's own effect to add to.
        counted = self.family.size == "exposure" or self.sizes(self.table).max() > 1
        for term in self.terms:
            if "Intercept" not in term.covariance.labels:
                continue
            if len(term.factor) == rows and not counted:
                raise DataError(
                    f'"{term.name}" has a different label in every row, so its effects cannot be '
                    "told from the rows' own noise. Is it an identifier of rows? Remove its term."
                )
            if "sigma" in self.family.parameters and term.factor.holds_constant(
                self.response.values
            ):
                raise DataError(
                    f'"{self.column}" never changes within a group of "{term.name}", so the rows '
                    "have no noise. Keep one row of each group, and remove its term."
                )
            if self._spans(term.factor):
                raise DataError(
                    f'The formula\'s other terms already give each "{term.name}" its own level, so '
                    "nothing is left to pool. Take its labels out of those, or remove its term."
                )

    def _spans(self, factor: Factor) -> bool:
        """Whether the fixed part can give each of a factor's groups any level."""
        if len(factor) > len(self.design.names) + self.design.intercept:
            return False
        levels = np.random.default_rng(0).normal(size=len(factor))[factor.codes]
        left = levels - self.design.matrix @ self.design.least_squares(levels, self.weights)
        return bool(left.std() < 1e-3 * levels.std())

    @property
    def covariate_columns(self) -> list[Any]:
        return list(dict.fromkeys([*self.design.columns, *self.terms.covariates]))

    @property
    def group_columns(self) -> list[Any]:
        return self.terms.columns

    def _matrix(self, table: Table) -> np.ndarray:
        ones = np.ones((len(table), int(self.design.intercept)))
        return np.hstack([ones, *self.covariates(self.design, table).values()])

    def predictors(self, table: Table) -> dict[str, np.ndarray]:
        return {"X": self._matrix(table)} | self.terms.inputs(table)

    def linear(self, p: Tensors, rows: Tensors) -> TensorVariable:
        return rows["X"] @ p["beta"] + self.terms.contribution(p, rows)

    def absorbed(self, fit: Fit) -> np.ndarray:
        # The cutpoints hold the intercept already.
        return fit.draws["beta"][:, :1] if self._is_ordinal else super().absorbed(fit)

    def declare_fixed(self, builder: ModelBuilder, part: str = "") -> float:
        """Declare all but the group terms, with ``part`` before each name. Return a rough SD."""
        design, rough, unit = self.design, self.response, self.response.unit
        slopes = design.least_squares(rough.linked, self.weights)
        left = rough.linked - design.matrix @ slopes
        between = max(left.std() / 2, unit / 100)
        for factor in (f for f in self.factors if 2 * len(f) <= len(left)):
            left = residuals(left, factor.codes)
        groups = min(map(len, self.factors), default=np.inf)
        coefficients(
            builder,
            f"{part}beta",
            design,
            information=1 / (1 / (rough.precision.sum() + 1e-3) + between**2 / groups),
            unit=unit,
            slopes=slopes,
            intercept=defaults.real(rough.level, self.family.level_scale * unit),
            level=rough.level,
        )
        self.family.declare(builder, rough, max(left.std(), unit / 1000), part)
        return between

    def declare(self, builder: ModelBuilder) -> None:
        between, rough, unit = self.declare_fixed(builder), self.response, self.response.unit
        self.terms.declare(builder, unit=unit, start=between, telling=self._telling)

        def outcomes(p: Tensors, rows: Tensors) -> list[Outcome]:
            value, matrix = self.linear(p, rows), self._matrix(self.table)
            parts = ("beta", matrix, self.terms, rough.linked, rough.precision, unit)
            builder.predictor = Predictor(value, *parts) if self.terms else None
            return [self.about(value, p, rows)]

        self.observe(builder, builder.model.named_vars, outcomes)

    def _extremes(self) -> dict[str, np.ndarray]:
        """For each end of the outcome's range, its name and how far each row is from it."""
        values = self.response.values
        if self.family.size == "exposure":
            return {"has no events": values}
        if self.family.size == "trials":
            return {"has no successes": values, "has no failures": self.sizes(self.table) - values}
        if self._is_ordinal:
            ends = {"lowest": values - values.min(), "highest": values.max() - values}
            return {f"is always the {end}": away for end, away in ends.items()}
        return {}

    def _telling(self, factor: Factor) -> int:
        """The groups that bound their effects on both sides, and so hold their SD down."""
        bounded = np.ones(len(factor), bool)
        for away in self._extremes().values():
            bounded &= factor.totals(away) > 0
        return int(bounded.sum())

    def moments(self, fit: Fit, table: Table, groups: Choices, rng: np.random.Generator) -> Moments:
        matrix, placed = self._matrix(table), Placement(self.terms, fit.draws, table, rng, groups)
        beta = fit.draws["beta"]
        return lambda part: (
            beta[part] @ matrix.T + placed.shift(draws=part),
            placed.variance(draws=part),
        )

    def describe(self) -> dict[str, str]:
        values, levels = self.response.values, self.response.levels
        data = f"{len(values):,} rows"
        if self._is_ordinal:
            data += f", graded {' < '.join(map(str, levels or ()))}"
        elif levels:
            data += f", of which {values.sum():,} are {listing(levels[1:])}"
        elif self.family.size == "trials":
            data += f", {values.sum():,} successes in {self.sizes(self.table).sum():,.0f} trials"
        elif self.family.size:
            data += f", {values.sum():,} events"
            if self.size_column is not None:
                data += f" over an exposure of {self.sizes(self.table).sum():,.6g}"
        model = f"{self.family.title}, {self.column} ~ {self.formula}"
        return {"Model": model, "Data": data} | self.terms.describe()

    def reading(self) -> str:
        text = f"Coefficients are {self.family.coefficients}" + " within a group" * bool(self.terms)
        if self._is_ordinal:
            text += ". The cutpoints include the intercept, which is minus the most central of them"
        return text

    def review(self, draws: Arrays) -> list[str]:
        notes = self.terms.review()
        for state, away in self._extremes().items():
            if not away.any():
                return [f'"{self.column}" {state}, so every estimate rests on the prior.']
            if where := self.design.without(away):
                notes.append(
                    f'"{self.column}" {state} {where}, so the coefficients that compare those rows '
                    "rest on the prior."
                )
        if self._is_ordinal:
            seen = np.isin(self.response.constants["scores"], self.response.values)
            if empty := [v for v, s in zip(self.response.levels or (), seen, strict=True) if not s]:
                notes.append(
                    f"No row is {listing(empty)}, so the cutpoints there rest on the prior."
                )
        for term in self.terms if self.family.parameters and not self._is_ordinal else ():
            if np.bincount(term.factor.codes).max() <= len(term.effects):
                notes.append(
                    f'The effects of each "{term.name}" can fit all its rows, so the split '
                    f"between {self.family.parameters[0]} and {term.variable}_sd rests on priors."
                )
        return notes


def multilevel(
    data: Any,
    formula: str = "1",
    *,
    y: Any = None,
    family: str = "normal",
    trials: Any = None,
    exposure: Any = None,
    levels: Sequence[Any] | None = None,
    priors: Mapping[str, Prior] | None = None,
) -> pm.Model:
    r"""Build a regression with group terms in lme4's syntax.

    A row's outcome comes from its ``family``, given the linear predictor

    .. math::

        \eta = x \beta + \sum_f z_f u_{f, g_f}, \quad u_{f, g} \sim \mathrm{Normal}(0, \Sigma_f),

    where :math:`g_f` is the row's group in the factor :math:`f`.

    Parameters
    ----------
    data : DataFrame
    formula : str
        Covariates, and any number of group terms: ``(1 | g)`` for intercepts, ``(x | g)`` for
        slopes that are correlated with them, ``(x || g)`` for independent ones, ``(1 | a/b)`` for
        ``b`` within ``a``, and ``(1 | a:b)`` for their combinations. It may begin with ``"y ~"``.
    y : str
        The column of the outcome.
    family : str
        "normal", "lognormal" or "student_t" for measurements; "binomial" (logit) for successes
        among ``trials``, or a yes or no; "poisson" or "negative_binomial" (log) for counts;
        "ordinal" (cumulative logit) for ordered categories.
    trials, exposure : str, optional
        The column of a binomial row's trials, or of a count's time or population at risk.
    levels : list, optional
        The outcome's categories, lowest first: ``["alive", "dead"]`` models death. Numbers, yes
        and no, and an ordered Categorical need none.
    priors : dict of Prior, optional
        For any parameter below but the effects and cutpoints, or for an ordinal outcome's ``gaps``.

    Returns
    -------
    pm.Model
        With ``beta``, and the family's ``sigma``, ``nu``, ``kappa`` or ``cutpoints``. Each factor
        ``g`` adds ``g_sd``, its groups' ``g_effect`` and ``g_slope_x`` and, if those are
        correlated, ``g_correlation``.

    Examples
    --------
    >>> model = hi.multilevel(hi.datasets.sleep(), "Days + (Days | Subject)", y="Reaction")
    >>> round(float(hi.fit(model, random_seed=1).posterior["beta"].sel(coef="Days").mean()))
    10
    """
    options = dict(locals())
    return new_model(Multilevel, options.pop("data"), options)
