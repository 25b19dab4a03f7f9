"""The effects of groups that a fit has seen, and of groups that it has not."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors

from ..errors import DataError, check_choice, listing
from ..evaluation import Batched, check_size
from ..inputs import Table, folded, formulas
from ..modelling import Draws, Factor, GroupTerm, GroupTerms, ModelGraph
from .fits import Fit

CHOICES = ("known", "average", "new", "typical")
Choices = str | Mapping[str, str] | None
"""How to treat the groups of every factor, or of some by name. See `Placement`."""


def population_map(
    graph: ModelGraph, factor: Factor
) -> Callable[[Draws, np.ndarray], dict[str, np.ndarray]]:
    """A function from draws and standard normals (draws, effects, groups) to a factor's effects."""
    names, standard = graph.declared.effects(factor), pt.matrix()
    rows = iter(standard[i] for i in range(len(names)))
    effects = [
        effect
        for population in graph.declared.populations
        if population.factor is factor
        for effect in population.from_standard([next(rows) for _ in population.names])
    ]
    common = graph.declared.shared_by_groups(graph.named)
    used = set(ancestors(effects, blockers=common))
    needed = [variable for variable in common if variable in used]
    bound = Batched([standard, *needed], graph.inputs, effects).bind(graph.data)

    def apply(draws: Draws, values: np.ndarray) -> dict[str, np.ndarray]:
        arrays = bound.outputs([values, *(draws[variable.name] for variable in needed)])
        return dict(zip(names, arrays, strict=True))

    return apply


def new_effects(
    fit: Fit, factor: Factor, count: int, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """The effects (draws, groups) of some new groups of a factor."""
    standard = rng.standard_normal((fit.size, len(fit.graph.declared.effects(factor)), count))
    return population_map(fit.graph, factor)(fit.draws, standard)


def effects_for(
    fit: Fit, factor: Factor, table: Table, rng: np.random.Generator, choice: str | None = None
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The effects (draws, groups) of the groups in a table, and each row's position among them.

    A label that the fit has not seen gets one fresh draw from the population for each draw. The
    ``choice`` is "known" or "new", as in `Placement`.
    """
    column = factor.column
    if column is None:
        return new_effects(fit, factor, len(table), rng), np.arange(len(table))
    if not factor.parts and column not in table and choice != "new":
        raise DataError(
            f'The table has no column "{column}". Add it, with a fitted group\'s label, or any '
            'other, such as "new", for a new group from the population.'
        )
    codes, positions = _located(factor, table, choice)
    unseen = positions < 0
    names = fit.graph.declared.effects(factor)
    check_size(fit.size * len(names) * len(positions))
    effects = {name: fit.draws[name][:, positions] for name in names}
    if unseen.any():
        fresh = new_effects(fit, factor, int(unseen.sum()), rng)
        for name in names:
            effects[name][:, unseen] = fresh[name]
    return effects, codes


class _Placed(NamedTuple):
    """Row ``i`` adds ``matrix[i] @ effects[:, :, codes[i]]`` at each draw."""

    matrix: np.ndarray
    effects: np.ndarray
    codes: np.ndarray


class Placement:
    """What a fit's group terms add to the predictors of a table's rows.

    By default a fitted group has its own effects, another label is one fresh draw from the
    population, and a factor whose column is absent is averaged over. ``choices`` may insist on
    "known" groups, make them all "new", "average" over them, or take the "typical" group, whose
    effects are zero. A factor such as ``a:b`` follows ``a`` unless it has a choice of its own.

    Attributes
    ----------
    averaged : bool
        Whether any factor is averaged over, so that `variance` is not zero.
    keys : list of ndarray
        Arrays with an entry for each row. Rows that agree in all of them get the same.
    """

    def __init__(
        self,
        terms: GroupTerms,
        draws: Draws,
        table: Table,
        rng: np.random.Generator,
        choices: Choices = None,
    ) -> None:
        self._size = len(next(iter(draws.values())))
        self._placed: list[_Placed] = []
        self._spread: list[tuple[np.ndarray, np.ndarray]] = []
        self.keys: list[np.ndarray] = []
        for term, choice in zip(terms, _chosen(terms, table, choices), strict=True):
            if choice == "typical":
                continue
            matrix = term.matrix(table)
            self.keys += [matrix] if term.slopes() else []
            if choice == "average":
                self._spread.append((matrix, term.covariance.root(draws)))
            else:
                self._placed.append(_Placed(matrix, *_effects(term, draws, table, rng, choice)))
                self.keys.append(self._placed[-1].codes)
        self.averaged = bool(self._spread)

    def shift(self, rows: Any = slice(None), draws: Any = slice(None)) -> np.ndarray:
        """The known and the new groups' part, as (draws, rows), or (draws, 1) if there is none."""
        total = np.zeros((self._size, 1))[draws]
        for matrix, effects, codes in self._placed:
            for i, column in enumerate(matrix[rows].T):
                total = total + effects[draws, i].take(codes[rows], axis=1) * column
        return total

    def variance(self, rows: Any = slice(None), draws: Any = slice(None)) -> np.ndarray:
        """The variance of the Normal part that is averaged over, as (draws, rows or 1)."""
        total = np.zeros((self._size, 1))[draws]
        for matrix, root in self._spread:
            chosen = matrix[rows]
            chosen = chosen[:1] if (chosen == chosen[:1]).all() else chosen
            for k in range(root.shape[2]):
                total = total + (root[draws, :, k] @ chosen.T) ** 2
        return total


def _chosen(terms: GroupTerms, table: Table, choices: Choices) -> list[str | None]:
    """Each term's choice. None takes each label as it comes."""
    names = [term.name for term in terms]
    if choices is not None and not names:
        raise ValueError("This model has no group terms, so there are no groups to choose.")
    if not isinstance(choices, Mapping):
        choices = {} if choices is None else dict.fromkeys(names, choices)
    for name, choice in choices.items():
        check_choice("factor", name, names)
        check_choice("groups", choice, CHOICES)
    found, unnamed = [], []
    for term in terms:
        above = [choices.get(each.name) for each in terms if set(each.columns) < set(term.columns)]
        inherited = next((choice for choice in CHOICES[1:] if choice in above), None)
        present = all(column in table for column in term.columns)
        found.append(choices.get(term.name, inherited or (None if present else "average")))
        if not present and term.name not in choices and not inherited:
            _refuse_misspelt(term, table)
            _refuse_half_named(terms, term, table)
            unnamed.append(term)
    placed = [term for term, choice in zip(terms, found, strict=True) if choice in (None, "known")]
    for term in unnamed:
        _refuse_implied(placed, term, table)
    return found


def _refuse_misspelt(term: GroupTerm, table: Table) -> None:
    """Refuse to average over a factor whose column is there, but for its case or spaces."""
    names = table.frame.columns
    for column, plain in zip(term.columns, folded(term.columns), strict=True):
        if column not in table and len(twins := names[folded(names) == plain]):
            raise DataError(
                f'The table has {listing(twins)}, and the groups were read from "{column}". '
                f'Rename the column, or choose "average" for "{term.name}".'
            )


def _refuse_implied(placed: list[GroupTerm], term: GroupTerm, table: Table) -> None:
    """Refuse to average over all schools for a fitted class, whose school is known."""
    for inner in placed:
        if inner.factor.within(term.factor.codes) and (inner.factor.locate(table)[1] >= 0).any():
            absent = [column for column in term.columns if column not in table]
            raise DataError(
                f'Each fitted "{inner.name}" lies within one "{term.name}", and the table has no '
                f'{listing(absent)}. Add what is missing, or choose "average" for "{term.name}" to '
                "set its effect aside."
            )


def _refuse_half_named(terms: GroupTerms, term: GroupTerm, table: Table) -> None:
    """Refuse a class without its school, whose label would otherwise be ignored."""
    whole = [each for each in terms if all(column in table for column in each.columns)]
    read = {column for each in whole for column in each.columns}
    read |= {*terms.covariates, *formulas.parse(terms.fixed).columns}
    if idle := [column for column in term.columns if column in table and column not in read]:
        absent = [column for column in term.columns if column not in table]
        raise DataError(
            f"The table has {listing(idle)} but not {listing(absent)}, and a group of "
            f'"{term.name}" needs both. Add what is missing, or drop {listing(idle)} to average '
            "over the groups."
        )


def _located(factor: Factor, table: Table, choice: str | None) -> tuple[np.ndarray, np.ndarray]:
    """`Factor.locate`, with every group "new" or "known" if that is the choice."""
    if choice == "new":
        # Rows share a new group unless their labels differ.
        present = [part.column for part in factor.parts or [factor] if part.column in table]
        codes = Factor.read("", table, present).codes if present else np.zeros(len(table), int)
        return codes, np.full(codes.max() + 1, -1)
    codes, positions = factor.locate(table)
    if choice == "known":
        remedy = "Use a fitted group's label, or leave the choice out to draw a new group."
        unseen = positions[codes] < 0
        table.refuse(factor.column, unseen, "holds a group that the fit has not seen", remedy)
    return codes, positions


def _effects(
    term: GroupTerm, draws: Draws, table: Table, rng: np.random.Generator, choice: str | None
) -> tuple[np.ndarray, np.ndarray]:
    """The effects (draw, effect, group) of a table's groups, and each row's place among them."""
    codes, positions = _located(term.factor, table, choice)
    unseen = positions < 0
    check_size(len(draws[term.effects[0]]) * len(term.effects) * len(positions))
    effects = np.stack([draws[name][:, positions] for name in term.effects], axis=1)
    if unseen.any():
        standard = rng.standard_normal((unseen.sum(), *effects.shape[:2])).transpose(1, 2, 0)
        effects[:, :, unseen] = term.covariance.root(draws) @ standard
    return effects, codes
