"""The state that each row of a prediction is in at its start, and since when."""

from typing import Any

import numpy as np

from ...histories import changes, latest, read_entered
from ...states import MultistateRecipe
from ...workflow.errors import DataError, listing
from ...workflow.inputs import Table
from ..paths import Paths


def states_at(
    recipe: MultistateRecipe, table: Table, paths: Paths, given: np.ndarray, column: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Read each path's rows up to its time. When the state was entered is NaN if they do not say.

    ``column`` holds each row's state. A history that was observed has its moves too.
    """
    states, options = recipe.states, recipe.options
    rows, owner = paths.members()
    current, first = np.zeros(len(rows), int), changes(owner)
    if column is not None and column in table:
        current = table.codes(column, states.labels)[rows]
    if paths.owner is None or len({source for source, _ in states.moves}) == 1 == len(set(current)):
        return current[first], np.full(len(given), np.nan)

    def refuse(bad: np.ndarray, problem: str) -> None:
        if bad.any():
            raise DataError(
                f"At the time given=, {problem} for {listing(paths.labels[bad], 5)}. Pass state= "
                "to start everyone in one state, or another given=, or leave them out."
            )

    time = Table(table.frame).non_negative(options["entry"])[rows]
    entered_later = np.isin(current, [target for s, target in states.moves if s != target])
    refuse(((time > given[owner]) & entered_later)[first], "the state is not yet known")
    moved = ~first & changes(current)
    if all(name in table for name in recipe.outcome_columns):
        # Each row's end is a further point, at which the state is the one entered.
        outcome = Table(table.frame)
        seen, entered = read_entered(outcome, options)
        entered = np.array([*map(states.position, seen), -1])[entered][rows]
        stop = outcome.non_negative(options["time"])[rows]
        refuse(stop[np.r_[first[1:], True]] < given, "follow-up has ended")
        pairs = [(time, stop), (current, entered), (first, entered >= 0), (owner, owner)]
        time, current, known, owner = (np.column_stack(pair).ravel() for pair in pairs)
        first, current = changes(owner), latest(current, known)
        moved = known & ~first
    since = latest(np.where(moved, time, np.nan), first | moved)
    at = np.maximum.reduceat(
        np.arange(len(time)) * (first | (time <= given[owner])), np.flatnonzero(first)
    )
    refuse(~np.isin(current[at], [source for source, _ in states.moves]), "the state is final")
    return current[at], since[at]
