"""What a fit of an ODE model says of itself."""

from collections.abc import Mapping, Sequence

import numpy as np

from ltsurv.workflow.errors import listing
from ltsurv.workflow.modelling import POOLINGS

from ..outcomes import Arrays
from .covariates import GroupDesign
from .dosing import Regimens
from .observing import Readings, trend
from .populations import resting_on_priors
from .specification import Specification

Designs = Mapping[str, GroupDesign]

_POOLING_WORDS = {"none": "separate", "partial": "partly pooled", "complete": "shared"}
_TYPICAL_DRAWS = 9


def facts(
    title: str,
    spec: Specification,
    count: int,
    readings: Sequence[Readings],
    doses: Regimens | None,
) -> dict[str, str]:
    """The lines at the top of a printed fit of ``count`` groups."""
    method = "in closed form" if spec.rhs is None else "by CVODES"
    errors = " and ".join(dict.fromkeys(each.kind for each in readings))
    data = f"{len(readings[0].values):,} rows" + f" in {count:,} groups" * (count > 1)
    if censored := sum(each.censored.sum() for each in readings):
        data += f", with {censored:,} readings at or below the limit of detection"
    found = {
        "Model": f"{title}, solved {method} from time {spec.t0:g}; {errors} error",
        "Data": data + ("" if doses is None else f"; {len(doses.matrix):,} doses"),
    }
    if count:
        names = {k: [u.name for u in spec.unknowns if u.pooling == k] for k in POOLINGS}
        parts = [f"{', '.join(some)} {_POOLING_WORDS[k]}" for k, some in names.items() if some]
        parts += [f"{', '.join(spec.correlated)} correlated"] * bool(spec.correlated)
        found["Pooling"] = "; ".join(parts)
    if formulas := [f"{each.name} ~ {each.formula}" for each in spec.unknowns if each.formula]:
        found["Covariates"] = "; ".join(formulas)
    return found


def some_values(
    spec: Specification, designs: Designs, count: int, draws: Arrays
) -> list[np.ndarray]:
    """Each unknown at a few draws, as (draw, group)."""
    size = len(next(iter(draws.values())))
    chosen, values = np.linspace(0, size - 1, _TYPICAL_DRAWS).astype(int), []
    for each in spec.unknowns:
        own = draws[each.exchangeable][chosen].reshape(len(chosen), -1)
        if each.formula:
            own = each.shifted(own, draws[each.beta][chosen] @ designs[each.name].by_group.T, np)
        values.append(np.broadcast_to(own, (len(chosen), max(count, 1))))
    return values


def misfits(
    spec: Specification, readings: Sequence[Readings], levels: np.ndarray, rows: Arrays, remedy: str
) -> list[str]:
    """Say which readings show a trend in time about their fitted ``levels``."""
    time, series = rows["time"], rows.get("group", np.zeros(len(rows["time"]), int))
    # Groups that must share one curve stay to one side of it, which is no trend in time.
    own = not series.any() or any(each.pooling != "complete" for each in spec.unknowns)
    notes = []
    for each, fitted in zip(readings, levels, strict=True):
        residuals = each.residuals(fitted)
        for code, source in enumerate(each.sources):
            at = each.codes == code
            runs = series[at] if own else None
            if found := trend(residuals[at], time[at], runs, each.error.counted):
                what = each.column if spec.state is None else source
                notes.append(
                    f'The curve does not describe the readings of "{what}": {found}. Its '
                    f"estimates may be biased. See hi.plot_trajectories. {remedy}"
                )
    return notes


def reading(spec: Specification) -> str:
    """How to read the coefficients."""
    scales = [f"{u.link}({u.name})" if u.link else u.name for u in spec.unknowns if u.formula]
    at = ", and medians and shared values hold where the covariates are zero"
    return f"Coefficients add to {' and '.join(scales)}{at}" if scales else ""


def review(spec: Specification, designs: Designs, count: int, draws: Arrays) -> list[str]:
    """Say which estimates rest on the prior, in a model of ``count`` groups."""
    notes = []
    if vague := resting_on_priors(spec.unknowns, designs, draws):
        notes.append(
            f"The data say little about {listing(vague)}: the posterior is about as wide as "
            "the prior. Check that prior, or measure where the curve depends on it."
        )
    partial = any(each.pooling == "partial" for each in spec.unknowns)
    if partial and count == 1:
        notes.append(
            "With one group, the spread between groups rests on its prior. Use "
            'pooling="complete" unless you need to predict a new group.'
        )
    for each in spec.unknowns:
        if each.formula and each.pooling == "partial":
            groups, slopes = designs[each.name].by_group.shape
            if groups == slopes + 1:
                notes.append(
                    f'The formula of "{each.name}" can fit every group exactly, so {each.sd} '
                    "rests on its prior, and with it the width of the coefficients."
                )
    return notes
