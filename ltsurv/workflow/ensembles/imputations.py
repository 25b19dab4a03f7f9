"""Fits of one model to several imputations of a table, as one posterior."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr

from ..inputs import Table
from ..results import Fit
from .averages import Average


class Pooled(Average):
    """Fits whose chains stand side by side, as `pool` makes. Survival predictions take one."""

    @property
    def notes(self) -> list[str]:
        """The warnings that each fit gave."""
        return [f"Imputation {k}: {note}" for k, fit in self.fits.items() for note in fit.notes]

    @property
    def converged(self) -> bool:
        """Whether every fit has. Their chains are not expected to agree with each other's."""
        return all(fit.diagnostics.converged for fit in self.fits.values())

    @cached_property
    def _differently_coded(self) -> str:
        """A formula that gives a row other columns in one imputation than in another."""
        first, *others = (fit.recipe for fit in self.fits.values())
        rows = Table(first.table.frame.head(100))
        for name, design in first.designs.items():
            own = design.encode(rows)
            for theirs in (other.designs[name] for other in others):
                if theirs.names != design.names or not np.allclose(theirs.encode(rows), own):
                    return design.formula
        return ""

    @property
    def posterior(self) -> xr.Dataset:
        """The draws of all the fits, each with its own chains."""
        if self._differently_coded:
            raise ValueError(
                f'"{self._differently_coded}" takes centres, scales, knots or levels from imputed '
                "values, so its coefficients mean something else in each fit. Predictions pool all "
                "the same. To pool coefficients, write those numbers in the formula."
            )
        joined = xr.concat([fit.posterior for fit in self.fits.values()], "chain", join="exact")
        return joined.assign_coords(chain=np.arange(joined.sizes["chain"]))

    def summary(
        self, var_names: Sequence[str] | str | None = None, *, prob: float = 0.95
    ) -> pd.DataFrame:
        """As `Fit.summary`, with the worst diagnostics of any one fit.

        ``missing_information`` is the share of each variance that lies between the imputations.
        """
        fits = list(self.fits.values())
        each = [fit.summary(var_names, prob=prob) for fit in fits]
        table = fits[0].with_posterior(self.posterior).summary(var_names, prob=prob)
        for column, worst in {"ess_bulk": np.min, "ess_tail": np.min, "r_hat": np.max}.items():
            table[column] = worst([own[column] for own in each], axis=0)
        within = np.mean([own["sd"] ** 2 for own in each], axis=0)
        return table.assign(missing_information=(1 - within / table["sd"] ** 2).clip(0))

    def __repr__(self) -> str:
        first = next(iter(self.fits.values()))
        lines = [f"{key}: {value}" for key, value in first.recipe.describe().items()]
        verdict = "each has converged" if self.converged else "not all have converged"
        lines += [f"Pooled over {len(self.fits)} imputations: {verdict}"]
        lines += [f"WARNING: {note}" for note in self.notes]
        if self._differently_coded:
            return "\n".join([*lines, "Each is coded differently, so only predictions are pooled."])
        return "\n".join([*lines, "", self.summary().to_string(float_format="{:.4g}".format)])


def pool(fits: Iterable[Fit] | Mapping[object, Fit]) -> Pooled:
    """Pool the fits of one model to multiply imputed tables, by keeping all their draws.

    A prediction for the fitted rows uses each fit's own table. Impute with the outcome among the
    predictors, and at least 20 times if much is missing.

    Returns
    -------
    Pooled
        With ``summary``, ``posterior``, ``converged`` and ``notes``.

    Examples
    --------
    >>> veteran = lt.datasets.veteran()
    >>> tables = [veteran.assign(age=veteran["age"].mask(veteran.index < 9, a)) for a in (50, 60)]
    >>> fits = [lt.fit(lt.regression(t, "age", time="time", event="status")) for t in tables]
    >>> lt.survival(lt.pool(fits), {"age": [60]}, times=90).shape
    (8, 1000, 1)
    """
    named = dict(fits) if isinstance(fits, Mapping) else dict(enumerate(fits, 1))
    if len(named) < 2 or not all(isinstance(fit, Fit) for fit in named.values()):
        raise TypeError("pool takes a list or a dict of two or more fits.")

    def form(fit: Fit) -> dict[str, object]:
        sizes = {"chains and draws": [fit.posterior.sizes[dim] for dim in ("chain", "draw")]}
        kind = {"model": fit.recipe.describe()["Model"], "parameters": sorted(fit.draws)}
        return (
            kind
            | sizes
            | {"number of rows": len(fit.recipe.table), "outcome": fit.recipe.outcome_columns}
        )

    first, *others = named.values()
    for fit in others:
        if differing := [key for key, value in form(fit).items() if value != form(first)[key]]:
            raise ValueError(
                f"These fits differ in their {differing[0]}. Fit each imputation alike. To mix "
                "different models, use average."
            )
    shape = -1, first.posterior.sizes["draw"]
    member, draw = (a.reshape(shape) for a in np.indices((len(named), first.size)))
    return Pooled(named, np.full(len(named), 1 / len(named)), member, draw)
