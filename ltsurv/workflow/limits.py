"""The largest inputs accepted. Each is checked before the memory is allocated."""

from typing import NamedTuple

from .errors import LimitError


class Limit(NamedTuple):
    """A ceiling on one kind of size."""

    most: int
    unit: str

    def check(self, size: float, what: str, remedy: str) -> None:
        """Refuse a size above the ceiling."""
        if size > self.most:
            raise LimitError(
                f"{what} {size:,.0f} {self.unit}, and the limit is {self.most:,}. {remedy}"
            )


ROWS = Limit(10_000_000, "rows")
OBSERVATIONS = Limit(50_000_000, "observations")
DESIGN_COLUMNS = Limit(500, "design columns")
DESIGN_CELLS = Limit(500_000_000, "cells of design matrix")
GROUPS = Limit(50_000, "groups")
EFFECTS = Limit(30, "effects")
EQUATIONS = Limit(500, "single values")
CATEGORIES = Limit(50, "categories")
DRAW_VALUES = Limit(1_000_000_000, "values")
PREDICTION = Limit(500_000_000, "values")
MAXIMISED = Limit(300, "parameters")
