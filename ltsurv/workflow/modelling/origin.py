"""Where a model came from: a factory, a factory and then the user, or the user alone."""

from typing import Any

import numpy as np
import pymc as pm

from .builder import ModelBuilder
from .recipe import Recipe

_ATTRIBUTE = "ltsurv_origin"


def _variables(model: pm.Model) -> list[Any]:
    return [*model.named_vars.values(), *model.rvs_to_transforms.values()]


class Origin:
    """What is known of how a model was made.

    Attributes
    ----------
    declared : ModelBuilder
        What a factory declared. It is empty for a hand-written model.
    has_recipe : bool
        Whether a factory made the model, and its data have not been replaced.
    intact : bool
        Whether nothing has been added to it either, so that the recipe gives it again.
    """

    def __init__(self, recipe: Recipe | None, declared: ModelBuilder, *, intact: bool) -> None:
        self._recipe, self.declared = recipe, declared
        self.has_recipe, self.intact = recipe is not None, intact

    @staticmethod
    def record(recipe: Recipe, declared: ModelBuilder) -> None:
        """Mark a model as a factory's, as it stands now."""
        model = declared.model
        data = [(variable, variable.get_value(borrow=True)) for variable in model.data_vars]
        setattr(model, _ATTRIBUTE, (recipe, declared, _variables(model), data))

    @classmethod
    def of(cls, model: pm.Model) -> "Origin":
        """The origin of any model."""
        recipe, declared, variables, data = getattr(model, _ATTRIBUTE, (None, None, [], []))
        if declared is None or any(v.get_value(borrow=True) is not value for v, value in data):
            return cls(None, ModelBuilder(model, np.empty(0), {}), intact=False)
        return cls(recipe, declared, intact=[*map(id, _variables(model))] == [*map(id, variables)])

    @property
    def extended(self) -> bool:
        """Whether variables or Potentials were added after the factory."""
        return self.has_recipe and not self.intact

    @property
    def recipe(self) -> Recipe:
        """The factory's options and checked table."""
        if self._recipe is None:
            raise ValueError(
                "This needs a model as a factory made it, and this one was written by hand, "
                "copied, or given other data with pm.set_data. Call the factory on your data."
            )
        return self._recipe
