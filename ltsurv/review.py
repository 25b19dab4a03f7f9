"""Say which estimates of a survival regression the data cannot fix."""

from collections.abc import Mapping

import numpy as np

from .censoring import Lifetimes
from .families import Family
from .parameters import spare_times
from .workflow.inputs import Design, regress

_ONE_SIDED = (
    "The data bound the coefficients of those rows on one side only, and the other side rests on "
    "the prior."
)


def one_sided(times: Lifetimes, designs: Mapping[str, Design]) -> list[str]:
    """Rows that have no event, or of which none is known to have lasted any time."""
    seen = {"There are no events": times.failed}
    if (times.lower == times.entry)[times.failed].any():
        seen["Every row is left-censored"] = times.lower > times.entry
    notes = []
    for problem, rows in seen.items():
        found = {design.without(times.weights * rows): 0 for design in designs.values()}
        places = "; ".join(filter(None, found))
        if places or not rows.any():
            notes.append(f"{problem} {places}".strip() + f". {_ONE_SIDED}")
    return notes


def shapeless(times: Lifetimes, designs: Mapping[str, Design], family: Family) -> list[str]:
    """Event times that the predictor can fit exactly, which leave nothing to tell of a shape."""
    shapes = [shape.name for shape in family.shapes]
    events = times.failed & (times.weights > 0)
    if not shapes or spare_times(times, designs, 0) > 0:
        return []
    # Inspections at several times tell of a shape even if all the events fall between two.
    if len(np.unique(times.last_seen[~events])) > 1 and times.bracketed.any():
        return []
    x, log_time = designs["x"].matrix[events], np.log(times.typical[events])[:, None]
    level, slopes = regress(x, log_time, times.weights[events], intercept=True)
    if np.abs(log_time - level - x @ slopes).max() > 1e-9:
        return []
    return [
        "The events are so few, or their times so tied, that the predictor can fit them exactly. "
        f"So {' and '.join(shapes)} rests on the prior. If the times were rounded, give their "
        'intervals with time=("lower", "upper").'
    ]
