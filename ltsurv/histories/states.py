"""The states of a multi-state history: which each row is in, and which it enters."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..events import CENSORING_WORDS, as_list
from ..workflow.errors import DataError, DataWarning, listing, suggestion, warn
from ..workflow.inputs import Table
from ..workflow.modelling import Subjects
from .pieces import Pieces, changes, latest

Move = tuple[int, int]
"""A transition, as the positions of two states."""

_MOST_STATES = 20
_START = "start"


def reachable(moves: list[Move], state: int) -> set[int]:
    """The states that can follow one, at any remove."""
    found = {target for source, target in moves if source == state}
    while more := {target for source, target in moves if source in found} - found:
        found |= more
    return found


@dataclass(frozen=True)
class States:
    """The states, the transitions between them, and where each of the table's rows stands.

    Attributes
    ----------
    current, entered : ndarray
        Each row's state, and that in which it ends, or -1 if it is censored.
    since : ndarray
        When each row's state was entered. It is 0 for a person's first.
    """

    labels: list[Any]
    moves: list[Move]
    current: np.ndarray
    entered: np.ndarray
    since: np.ndarray

    def position(self, label: Any) -> int:
        """The position of the state that has a label."""
        if label not in self.labels:
            raise ValueError(
                f"{label!r} is not one of the states, {listing(self.labels, _MOST_STATES)}."
                f"{suggestion(label, self.labels)}"
            )
        return self.labels.index(label)

    def name(self, move: Move) -> str:
        """A transition in words. Among competing risks, that is its cause."""
        source, target = (self.labels[state] for state in move)
        return str(target) if len({m[0] for m in self.moves}) == 1 else f"{source}->{target}"

    def named(self, key: Any) -> list[Move]:
        """The transitions of a pair of states, of "a -> b", or into one state."""

        def matches(source: Any, target: Any) -> bool:
            parts = [part.strip() for part in str(key).split("->")]
            return key in (target, (source, target)) or parts == [str(source), str(target)]

        found = [move for move in self.moves if matches(*(self.labels[s] for s in move))]
        if not found:
            known = [(self.labels[source], self.labels[target]) for source, target in self.moves]
            raise ValueError(
                f"{key!r} is not a transition, or a state that one enters. The transitions are "
                f"{listing(known, 20)}."
            )
        return found

    def reachable(self, state: int) -> set[int]:
        """The states that can follow one, at any remove."""
        return reachable(self.moves, state)

    def vet(self, subjects: Subjects, pieces: Pieces, options: Mapping[str, Any]) -> None:
        """Refuse rows after a state that ends most histories, unless the transitions are listed."""
        entered = self.entered[pieces.rows]
        goes_on = np.r_[~changes(pieces.person)[1:], False]
        for state, label in enumerate(self.labels if options["transitions"] is None else ()):
            if (entered == state).any() and goes_on[entered == state].mean() < 0.5:
                subjects.refuse(
                    pieces.person[goes_on & (entered == state)],
                    f"rows follow {listing([label])}, which ends most histories that reach it",
                    "Remove those rows. If people can leave that state, list transitions=.",
                )
        if options["initial"] is None and options["state"] is None:
            exits = [{t for s, t in self.moves if s == state} for state in range(len(self.labels))]
            for state, targets in enumerate(exits[1:], 1):
                if targets == exits[0] and state in self.reachable(state):
                    warn(
                        f'Everyone begins in a state of its own, "{self.labels[0]}", which leads '
                        f"where {listing([self.labels[state]])} does. If they are one state, pass "
                        f"initial={self.labels[state]!r}.",
                        DataWarning,
                    )


def read_entered(table: Table, options: Mapping[str, Any]) -> tuple[list[Any], np.ndarray]:
    """The states that rows end in, and each row's position among them, or -1 if censored."""
    column = options["event"]
    remedy = 'If that means no event, write it in with .fillna("none"), and pass censored="none".'
    table.refuse(column, table.column(column).isna().to_numpy(), "is missing", remedy)
    labels = table.labels(column)
    held, listed = labels.categories.tolist(), as_list(options["censored"])
    if options["censored"] is None:
        raise DataError(
            f'Column "{column}" holds {listing(held)}. Pass censored=, the value or values that '
            "mean no event, or [] if every row ends in one."
        )
    states = [label for label in held if label not in listed]
    if listed and len(states) == len(held):
        likely = [s for s in states if str(s).casefold() in {*CENSORING_WORDS, "0", "none"}]
        if hint := suggestion(likely[0] if likely else listed[0], held):
            raise DataError(f'Column "{column}" never holds censored={listed[0]!r}.{hint}')
    if len(states) > _MOST_STATES:
        raise DataError(
            f'Column "{column}" holds {len(states):,} states, and the limit is {_MOST_STATES}. '
            "Is it the column of the states entered?"
        )
    places = np.array([states.index(label) if label in states else -1 for label in held])
    return states, places[labels.codes]


def read_states(
    table: Table, subjects: Subjects, pieces: Pieces, options: Mapping[str, Any]
) -> States:
    """Follow each person from state to state, as the options of `multistate` describe."""
    seen, entered = read_entered(table, options)
    stated = None if options["state"] is None else table.labels(options["state"])
    if stated is None:
        initial = _START if options["initial"] is None else options["initial"]
        if options["initial"] is None and _START in seen:
            raise ValueError(f'Rows enter "{_START}". Pass initial=, the state that all begin in.')
        begun = [initial]
    elif options["initial"] is None:
        begun = stated.categories.tolist()
    else:
        raise ValueError("Give either state=, the column of current states, or initial=.")
    pairs = options["transitions"] or []
    if any(isinstance(pair, str) or len(pair) != 2 for pair in pairs):
        raise ValueError('transitions= takes a list of pairs, such as [("well", "ill")].')
    labels = list(dict.fromkeys([*begun, *seen, *(label for pair in pairs for label in pair)]))

    rows, first = pieces.rows, changes(pieces.person)
    entered = np.array([*map(labels.index, seen), -1])[entered][rows]
    arrived = np.where(first, -1, np.r_[-1, entered[:-1]])
    left_at = np.where(first, 0, np.r_[0, pieces.calendar.lower[:-1]])
    given = np.zeros(len(rows), np.int64) if stated is None else stated.codes[rows].astype(np.int64)
    current = latest(np.where(first, given, arrived), first | (arrived >= 0))
    since = latest(left_at, first | (arrived >= 0))

    def refuse(bad: np.ndarray, problem: str, remedy: str) -> None:
        if subjects.column is not None:
            subjects.refuse(pieces.person[bad], problem, remedy)
        table.refuse(options["event"], bad, f"shows that {problem}", remedy)

    if stated is not None:
        refuse(
            given != current,
            f'"{options["state"]}" is not the state that the rows before it lead to',
            f'Record each change of state in "{options["event"]}".',
        )
    observed = np.where(entered < 0, -1, current * len(labels) + entered)
    if pairs:
        moves = list({(labels.index(a), labels.index(b)): 0 for a, b in pairs})
    else:
        refuse(
            entered == current,
            "a row enters the state that it is already in",
            "Mark a row with no change as censored, or list a repeated event in transitions=.",
        )
        moves = [divmod(code, len(labels)) for code in np.unique(observed[observed >= 0]).tolist()]
    if not moves:
        raise DataError(f'No row of "{options["event"]}" ends in an event. Check censored=.')
    for state in sorted(set(np.unique(current).tolist()) - {source for source, _ in moves}):
        refuse(
            current == state,
            f"time is spent in {listing([labels[state]])}, a final state that nobody leaves",
            "Pass initial=, the state that everyone begins in."
            if labels[state] == _START and options["initial"] is None
            else "Remove those rows, or list the ways out of it in transitions=.",
        )
    for code in np.setdiff1d(observed, [-1, *(a * len(labels) + b for a, b in moves)]):
        source, target = (listing([labels[state]]) for state in divmod(code, len(labels)))
        refuse(
            observed == code,
            f"there is a move from {source} to {target}, which transitions= does not allow",
            "Correct those rows, or list it.",
        )
    if empty := [labels[source] for source, _ in moves if not (current == source).any()]:
        raise DataError(f"No row is in {listing(empty[:1])}. Leave its exits out of transitions=.")

    # The states that most people begin in come first, and final ones last.
    begin = np.bincount(current[first], minlength=len(labels))
    final = ~np.isin(np.arange(len(labels)), [source for source, _ in moves])
    order = np.lexsort((-begin, final))
    place, by_row = np.r_[np.argsort(order), -1], np.argsort(rows)
    return States(
        [labels[state] for state in order],
        sorted((int(place[source]), int(place[target])) for source, target in moves),
        *(values[by_row] for values in (place[current], place[entered], since)),
    )
