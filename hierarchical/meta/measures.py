"""The measures of an effect, and the scale on which each is pooled."""

from typing import Any, NamedTuple

import numpy as np

from ltsurv.workflow.errors import check_choice, listing
from ltsurv.workflow.modelling import Link


class Measure(NamedTuple):
    """A way to express an effect."""

    name: str
    link: Link
    arms: str = ""
    """What an arm holds to give it: "risks", "rates" or "means"."""
    unit: float | None = 1.0
    """The size of a large effect on the link's scale. With None, the data set it."""

    @property
    def label(self) -> str:
        """Its name in words."""
        return self.name.replace("_", " ")

    @property
    def reading(self) -> str:
        """What the posterior's effects are."""
        special = {"proportion": "log odds", "effect": "in the units of the estimates"}
        return f"Effects are {special.get(self.name, 'log ' * bool(self.link) + self.label + 's')}"

    @property
    def null(self) -> float | None:
        """The value that means no effect, on the reader's scale."""
        return {Link.IDENTITY: 0.0, Link.LOG: 1.0}.get(self.link)

    def natural(self, effect: Any) -> Any:
        """An effect on the reader's scale."""
        with np.errstate(over="ignore"):
            return self.link.natural(effect, np)

    def unit_for(self, estimates: np.ndarray, variances: np.ndarray) -> float:
        """The scale of the default priors.

        In the outcome's own units it is twice a typical estimate, as 1 is for log odds ratios.
        """
        return self.unit or 2 * float(np.sqrt(np.mean(estimates**2) + np.median(variances)))


MEASURES = {
    measure.name: measure
    for measure in (
        Measure("odds_ratio", Link.LOG, "risks"),
        Measure("risk_ratio", Link.LOG, "risks"),
        Measure("risk_difference", Link.IDENTITY, "risks", None),
        Measure("rate_ratio", Link.LOG, "rates"),
        Measure("hazard_ratio", Link.LOG),
        Measure("mean_difference", Link.IDENTITY, "means", None),
        Measure("standardised_difference", Link.IDENTITY, "means"),
        Measure("effect", Link.IDENTITY, unit=None),
    )
}
# Risks differ between studies far more than the effects on them do.
PROPORTION = Measure("proportion", Link.LOGIT, "risks", 2.0)
_LOGGED = {f"log_{name}": each for name, each in MEASURES.items() if each.link}
_SPELLINGS = {
    "OR": "odds_ratio",
    "RR": "risk_ratio",
    "RD": "risk_difference",
    "IRR": "rate_ratio",
    "HR": "hazard_ratio",
    "MD": "mean_difference",
    "SMD": "standardised_difference",
    "standardized_difference": "standardised_difference",
}


def of_arms(name: Any, choices: list[str]) -> Measure:
    """The measure that ``measure=`` asks of arms. The first choice is the default."""
    name = choices[0] if name is None else _SPELLINGS.get(str(name), name)
    if str(name) in MEASURES and name not in choices:
        raise ValueError(
            f"These arms give {listing(choices)}, and not {listing([name])}. For that, work out "
            "each comparison's estimate and pass it as estimate=."
        )
    check_choice("measure", name, choices)
    return MEASURES[name]


def of_estimates(name: Any) -> tuple[Measure, bool]:
    """The measure that a column of estimates holds, and whether it holds ratios and not logs."""
    if str(name) in _LOGGED:
        return _LOGGED[name], False
    name = "effect" if name is None else _SPELLINGS.get(str(name), name)
    check_choice("measure", name, [*MEASURES, *_LOGGED])
    return MEASURES[name], bool(MEASURES[name].link)
