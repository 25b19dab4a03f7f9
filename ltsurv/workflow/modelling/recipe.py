"""What a factory keeps so that its model can be built again: for a fold, a worker or a file."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import xarray as xr

from ..inputs import Design, Prior, Table
from ..numerics import as_coordinate
from .builder import ModelBuilder
from .factors import Factor
from .subjects import Subjects


class Recipe(ABC):
    """A factory's options and checked data.

    A subclass checks the table in ``__init__``, refuses likely slips in `vet`, and writes the model
    in `declare`. Fitting, criteria, cross-validation and storage need nothing more from it.

    Attributes
    ----------
    options : dict
        The factory's arguments, other than the table. ``type(self)(data, options)`` must give
        the same recipe.
    subjects : Subjects
        Who owns each row. The next three attributes, a `Term`'s rows and the `outcome` count
        subjects, which are the table's rows unless ``subject`` names a column.
    weights : ndarray
        The number of observations that each subject stands for.
    factors : list of Factor
        The ways in which the subjects fall into groups.
    strata : ndarray or None
        Classes of subjects that folds should share out evenly.
    designs : dict of Design
        Its formulas' design matrices.
    multimodal : bool
        Whether the likelihood is prone to several modes, so that `fit` must search widely.
    rough_start : bool
        Whether the starting values may be so far off that groups should be measured at the mode.
    rival_modes : str
        Where the factory itself found modes of comparable mass, if it did.
    """

    factory: ClassVar[str]
    """The name under which fits are saved."""
    multimodal = False
    rough_start = False
    rival_modes = ""

    def __init__(self, data: Any, options: Mapping[str, Any], subject: Any = None) -> None:
        self.table = Table(data, kept=True)
        # The caller may go on to change a dict of priors, which must not change a refit.
        self.options: dict[str, Any] = {
            name: copy(value) if isinstance(value, dict | list | np.ndarray) else value
            for name, value in options.items()
        }
        self.table.expect(self.options.values())
        self.subjects = Subjects.read(self.table, subject)
        self.weights = np.ones(len(self.subjects), dtype=np.int64)
        self.factors: list[Factor] = []
        self.strata: np.ndarray | None = None
        self.designs: Mapping[str, Design] = {}

    def add_factor(self, column: Any, dim: str = "group") -> Factor:
        """Read a column of the table as a grouping factor."""
        return self.adopt(Factor(dim, column, self.table.groups(column)))

    def adopt(self, by_row: Factor) -> Factor:
        """The subjects' factor that a factor of the rows stands for. It is added if it is new."""
        for factor in self.factors:
            if factor.dim == by_row.dim:
                return factor
        labels = self.subjects.shared(by_row.column, by_row.labels)
        self.factors.append(replace(by_row, labels=labels))
        return self.factors[-1]

    def vet(self) -> None:
        """Refuse, or warn of, what can be fitted but is probably not meant.

        A saved fit is rebuilt without this, so a new check here leaves old files readable.
        """
        for design in self.designs.values():
            design.refuse_slips(*self.outcome_columns)

    @property
    def outcome_columns(self) -> list[Any]:
        """The table's columns that hold what is to be explained."""
        return []

    def settled(self) -> dict[str, Any]:
        """The options, with each default that was worked out from the data written in."""
        return dict(self.options)

    def under(self, priors: Mapping[str, Prior]) -> Self:
        """The same recipe with other ``priors=``."""
        other = copy(self)
        other.options = self.options | {"priors": dict(priors)}
        return other

    def __copy__(self) -> Self:
        # Without this, a copy would go through __reduce__, and check the table again.
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other

    def __reduce__(self) -> tuple[Any, ...]:
        # A worker gets the used columns alone, and checks them again.
        tables = {name: table.used() for name, table in self.tables.items()}
        return type(self), (tables.pop("data"), self.options | tables)

    @property
    def tables(self) -> dict[str, Table]:
        """Each table that the model reads, under the name of the factory's argument."""
        return {"data": self.table}

    @property
    def functions(self) -> list[str]:
        """The options that are the user's code: functions, or objects that hold functions."""
        return [
            name
            for name, value in self.options.items()
            if callable(value) or any(map(callable, getattr(value, "__dict__", {}).values()))
        ]

    @abstractmethod
    def declare(self, builder: ModelBuilder) -> None:
        """Write the priors and the likelihood of the subjects with ``builder.weights`` above 0."""

    @abstractmethod
    def outcome(self) -> dict[str, np.ndarray]:
        """What was observed of each subject. Fits are comparable when theirs are equal."""

    def unscored_outcome(self) -> np.ndarray:
        """What was observed outside the table. See `ModelBuilder.unscored`."""
        return np.empty(0)

    @abstractmethod
    def describe(self) -> dict[str, str]:
        """The lines at the top of a printed fit."""

    def observed_data(self) -> xr.Dataset:
        """The `outcome` as ArviZ's group of that name."""
        observed = {name: ("row", values) for name, values in self.outcome().items()}
        return xr.Dataset(observed, {"row": as_coordinate(self.subjects.index)})

    def review(self, draws: Mapping[str, np.ndarray]) -> list[str]:
        """Say which estimates rest on the prior."""
        return []

    def misfits(self, draws: Mapping[str, np.ndarray]) -> list[str]:
        """Say where the fitted model clearly does not describe the data."""
        return []

    def reading(self) -> str:
        """How to read the coefficients."""
        return ""
