"""Read the column that says which lifetimes ended in the event."""

import re
from typing import Any

import numpy as np
import pandas as pd

from .workflow.errors import DataError, listing, suggestion
from .workflow.inputs import Table

CENSORING_WORDS = {"cens", "censor", "censored", "censoring", "cnsr", "alive"}
_EVENT_WORDS = {"event", "status", "fustat", "dead", "death", "died", "failed", "failure"}
_FEW = 3  # values of a column whose name has other words too, as in "os_status"


def refuse_unread(table: Table) -> None:
    """Without ``event=`` nothing is censored. Refuse if an unused column suggests otherwise."""
    used = table.used().columns
    for name, column in table.frame.items():
        spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name))
        words = set(re.findall(r"[^\W\d_]+", spaced.casefold()))
        if name in used or not words & (_EVENT_WORDS | CENSORING_WORDS):
            continue
        held = column.dropna().unique().tolist()
        # "marital_status" is a covariate, unless it is coded as an indicator is.
        indicator = "status" not in words or pd.api.types.is_numeric_dtype(column)
        if len(held) < 2 or not (len(words) == 1 or (len(held) <= _FEW and indicator)):
            continue
        if set(held) != {0, 1}:
            how = f'event="{name}", with event_value= for the value that marks an event'
        elif words & CENSORING_WORDS:
            how = f'event="{name}", event_value=0 if 1 means censored, or else event_value=1'
        else:
            how = f'event="{name}" if 1 means an event, and else event_value=0 too'
        raise DataError(
            f'No event= was given, so every row would count as an event, but column "{name}" holds '
            f"{listing(held)}. If it marks censoring, pass {how}. If nothing is censored, drop "
            "or rename that column."
        )


def as_list(censored: Any) -> list[Any]:
    """The option ``censored=``, which may be one value, several or none."""
    if pd.api.types.is_list_like(censored):
        return list(censored)
    return [] if censored is None else [censored]


def read_events(table: Table, name: Any, event_value: Any, censored: Any) -> np.ndarray:
    """Whether each row ended in the event."""
    if event_value is None and censored is None:
        return _indicator(table, name)
    if np.ndim(event_value):
        raise ValueError(f"event_value= takes one value. Recode {event_value} to one first.")
    column = table.covariate(name, as_factor=False)
    codes, found = pd.factorize(column, sort=True)
    held = [int(v) if isinstance(v, float) and v.is_integer() else v for v in found.tolist()]
    listed = as_list(censored)
    others = [value for value in held if value not in listed and value != event_value]
    if event_value in listed:
        raise ValueError(f"{event_value!r} is in both event_value= and censored=. Keep it in one.")
    if event_value is not None and event_value not in held and others:
        hint = suggestion(event_value, held)
        if len(held) > 1 or hint:
            raise DataError(
                f'Column "{name}" never holds event_value={event_value!r}: its rows hold '
                f"{listing(held)}.{hint or ' Pass the one that marks an event.'}"
            )
    if (
        event_value is None
        and len(held) == 1
        and (hint := suggestion(listed[0], others) if listed else "")
    ):
        raise DataError(f'Column "{name}" never holds censored={censored!r}.{hint}')
    # One value may go unnamed: the event if censored= was given alone, and else the censoring.
    if len(others) > (event_value is None or censored is None):
        table.refuse(
            name,
            np.isin(codes, [held.index(value) for value in others]),
            f"holds {listing(others)}, which could be censoring or another kind of event,",
            "Name the event in event_value=, and list every value that means censoring in "
            "censored=. If some are competing events, such as deaths from another cause, listing "
            "them gives this cause's own hazard, and 1 - survival then overstates its risk. Fit "
            "competing risks with lt.multistate.",
        )
    events = others if event_value is None else [event_value]
    return np.array([value in events for value in held])[codes]


def _indicator(table: Table, name: Any) -> np.ndarray:
    labels = table.labels(name, confirmed=True)
    held = list(labels.categories)
    odd = np.array([isinstance(value, str) or value not in (0, 1) for value in held])
    table.refuse(
        name,
        odd[labels.codes],
        f"holds {listing(held)}, and is not 0 (censored) or 1 (event)",
        "Pass event_value= to say which value is the event.",
    )
    return np.array([value == 1 for value in held])[labels.codes]
