"""Covariate paths: rows of a table that are the pieces of one person's course."""

from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from ..histories import Pieces, changes
from ..workflow.errors import DataError, listing
from ..workflow.inputs import Table
from ..workflow.modelling import Subjects


class Paths(NamedTuple):
    """Path ``i`` takes ``size[i]`` of the table's ``rows`` from ``begin[i]``, each from its start.

    The first of them holds from time zero, and the last for ever. Paths that a user gave have
    ``owner``: the rows of the table, whether or not anything changes there, and each one's path.
    """

    rows: np.ndarray
    starts: np.ndarray
    begin: np.ndarray
    size: np.ndarray
    labels: pd.Index
    owner: tuple[np.ndarray, np.ndarray] | None = None

    @classmethod
    def single(cls, table: Table, rows: np.ndarray | None = None) -> Self:
        """Some rows of a table, or all, each with covariates that never change."""
        rows = np.arange(len(table)) if rows is None else rows
        each = np.arange(len(rows))
        return cls(rows, np.zeros(len(rows)), each, np.ones_like(each), table.index[rows])

    @classmethod
    def joined(
        cls, table: Table, covariates: list[Any], rows: np.ndarray, owner: Any, starts: np.ndarray
    ) -> Self:
        """A path for each run of one ``owner``, among rows that are in order of time."""
        codes = (pd.factorize(table.column(name))[0][rows] for name in covariates)
        kept, opens = changes(owner, *codes), changes(owner)
        begin = np.flatnonzero(opens[kept])
        size = np.diff(begin, append=kept.sum())
        starts = np.where(opens, 0, starts)[kept]
        return cls(rows[kept], starts, begin, size, table.index[rows[opens]])

    @classmethod
    def through(cls, table: Table, covariates: list[Any], every: Pieces, some: Pieces) -> Self:
        """For each of ``some`` pieces, the path of its spell among ``every`` row."""
        paths = cls.joined(table, covariates, every.rows, every.spell, every.times.entry)
        return paths.take(np.searchsorted(every.spell[changes(every.spell)], some.spell))

    def take(self, some: np.ndarray) -> Self:
        """Some of the paths."""
        chosen = {name: getattr(self, name)[some] for name in ("begin", "size", "labels")}
        return self._replace(**chosen)

    @property
    def first(self) -> np.ndarray:
        """Each path's first row."""
        return self.rows[self.begin]

    def members(self) -> tuple[np.ndarray, np.ndarray]:
        """Rows of the table in order of path and time, and each one's path."""
        return self.owner or (self.first, np.arange(len(self.begin)))

    def shared(self, table: Table, name: Any, ends: Any) -> np.ndarray:
        """Each path's time in a column. Only the ``ends``, its entry and its exit, may vary."""
        rows, owner = self.members()
        values, first = table.non_negative(name)[rows], changes(owner)
        varies = np.unique(owner[changes(values) & ~first])
        if varies.size and name not in ends:
            raise DataError(
                f'"{name}" changes along the paths of {listing(self.labels[varies], 5)}. Give it '
                "one value for each."
            )
        return values[np.r_[first[1:], True] if name == ends[1] else first]

    def padded(self, some: np.ndarray, depth: int) -> tuple[np.ndarray, np.ndarray]:
        """Some paths' rows and starts as (piece, path). Pieces that they lack never start."""
        piece, size = np.arange(depth)[:, None], self.size[some]
        at = self.begin[some] + np.minimum(piece, size - 1)
        return self.rows[at], np.where(piece < size, self.starts[at], np.inf)

    def varies(self, matrix: np.ndarray) -> np.ndarray:
        """Whether, along each path, the rows of a matrix for the whole table differ."""
        moved = np.cumsum(changes(np.zeros(len(self.rows)), *matrix[self.rows].T))
        return moved[self.begin + self.size - 1] > moved[self.begin]


def read_paths(frame: pd.DataFrame, recipe: Any, *, past_events: bool) -> Paths:
    """The paths in a table to predict, in the order in which their people first appear.

    Rows that have the outcome's columns are a history that was observed. Unless the prediction
    goes on ``past_events``, only those up to the first event count.
    """
    table, get = Table(frame), recipe.options.get
    timing = get("entry") if get("entry") is not None else recipe.outcome_columns[0]
    if get("id") is None or get("id") not in table or timing not in table:
        return Paths.single(table)
    subjects = Subjects.read(table, get("id"))
    starts = np.zeros(len(table)) if get("entry") is None else table.non_negative(get("entry"))
    rows = np.lexsort((starts, subjects.codes))
    if get("entry") is None:
        rows = subjects.first
    elif not past_events and recipe.recurs and all(c in table for c in recipe.outcome_columns):
        pieces = recipe.read(table)[1]
        rows = pieces.rows[pieces.earlier_events == 0]
    owner, starts = subjects.codes[rows], starts[rows]
    subjects.refuse(
        owner[~changes(owner, starts)],
        f'two rows have the same "{get("entry")}", and so do not make one path',
        f'Give each path its own "{get("id")}", or drop "{get("entry")}" to predict row by row.',
    )
    paths = Paths.joined(table, recipe.covariates, rows, owner, starts)
    order = np.argsort(subjects.first)
    place = np.argsort(order)[owner]
    members = (values[np.argsort(place, kind="stable")] for values in (rows, place))
    return paths.take(order)._replace(
        labels=subjects.index[order], owner=(next(members), next(members))
    )
