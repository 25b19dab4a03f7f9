"""The groups whose effects enter one linear predictor: a frailty, or a formula's group terms."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .workflow.inputs import defaults
from .workflow.modelling import (
    Effect,
    Factor,
    GroupTerms,
    ModelBuilder,
    Pooled,
    Recipe,
    group_effects,
)

_FEWEST = 3  # groups whose SD the data, and not the prior, set


class Grouping:
    """A predictor's groups, which become factors of ``recipe``. ``part`` begins each name.

    Attributes
    ----------
    terms : GroupTerms
    frailty : Factor or None
    """

    def __init__(self, recipe: Recipe, formula: str, weights: np.ndarray, part: str = "") -> None:
        self._table, self._part = recipe.table, part
        self.terms = GroupTerms(formula, recipe.table, weights, part, recipe.adopt)
        column = recipe.options.get("frailty")
        if column is not None and self.terms:
            raise ValueError(
                f"The formula has group terms, so write frailty= as one too: (1 | {column})."
            )
        self.frailty = None if column is None else recipe.add_factor(column)

    @property
    def factors(self) -> list[Factor]:
        """Those that this predictor uses."""
        return [self.frailty] if self.frailty else self.terms.factors

    def declare(self, builder: ModelBuilder, events: np.ndarray) -> None:
        """Declare the SDs and the effects, given each subject's number of ``events``."""

        def with_events(factor: Factor) -> int:
            return int(np.count_nonzero(factor.totals(events)))

        self.terms.declare(builder, telling=with_events)
        if self.frailty:
            prior = defaults.spread(1, with_events(self.frailty))
            sd = builder.parameter(f"{self._part}frailty_sd", prior, 1, support="positive")
            group_effects(builder, self.frailty, [Effect(f"{self._part}frailty", Pooled(0.0, sd))])

    def inputs(self, rows: np.ndarray, owner: np.ndarray) -> dict[str, np.ndarray]:
        """What `added` reads, for some of the table's rows and their subjects."""
        slopes = {key: values[rows] for key, values in self.terms.inputs(self._table).items()}
        return slopes | {factor.dim: factor.codes[owner] for factor in self.factors}

    def added(self, eta: Any, variables: Mapping[str, Any], inputs: Mapping[str, Any]) -> Any:
        """A predictor with its groups' effects."""
        if self.frailty:
            return eta + variables[f"{self._part}frailty"][inputs[self.frailty.dim]]
        return eta + self.terms.contribution(variables, inputs) if self.terms else eta

    def review(self) -> list[str]:
        """Say which SDs have next to nothing to go on."""
        few = self.frailty is not None and len(self.frailty) < _FEWEST
        return ["With so few groups, frailty_sd rests on the prior."] * few + self.terms.review()
