"""A criterion's scores as ArviZ's ``ELPDData``, with a printout that explains itself."""

import textwrap
from copy import copy
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import xarray as xr

from .. import imports
from ..numerics import as_coordinate, psis
from .criteria import Scores
from .holdout import Holdout


@cache
def _result_class(criterion: str) -> Any:
    with imports.without_collection():
        from arviz_stats.utils import ELPDData, ELPDDataLOO, ELPDDataLOOKFold

    base: Any = {"loo": ELPDDataLOO, "kfold": ELPDDataLOOKFold}.get(criterion, ELPDData)

    @dataclass(kw_only=True, repr=False)
    class Score(base):
        caution: str = ""
        unscored: str = ""
        # az.compare takes results of any one kind, which a subclass declares in this attribute.
        _kind = base._kind or criterion

        def __str__(self) -> str:
            quiet: Any = copy(self)
            quiet.warning = False  # ArviZ would say only that there has been one.
            table = base.__str__(quiet).rstrip()
            deviance = (
                f"As a deviance (-2 elpd, lower is better): {-2 * self.elpd:.2f}, "
                f"SE {2 * self.se:.2f}"
            )
            left = self.unscored and f"These inform the fit, and are not scored: {self.unscored}."
            remarks = [table, deviance, left, textwrap.fill(self.caution, 80)]
            return "\n\n".join(filter(None, remarks))

        def __reduce__(self) -> tuple[Any, ...]:
            return _restore, (criterion, vars(self))

    return Score


def _restore(criterion: str, fields: dict[str, Any]) -> Any:
    return _result_class(criterion)(**fields)


def report(criterion: str, scores: Scores, units: Holdout, draws: int, **extra: Any) -> Any:
    """What `elpd` returns."""
    coords = [(units.dim, np.repeat(as_coordinate(units.labels), units.counts))]
    smoothed = scores.pareto_k is not None
    return _result_class(criterion)(
        elpd=float(scores.elpd.sum()),
        se=float(np.sqrt(len(scores.elpd) * scores.elpd.var())),
        p=float(scores.p),
        n_samples=draws,
        n_data_points=len(scores.elpd),
        scale="log",
        warning=bool(scores.caution),
        caution=scores.caution,
        good_k=psis.good_k(draws) if smoothed else None,
        elpd_i=xr.DataArray(scores.elpd, coords, name="elpd_i"),
        pareto_k=xr.DataArray(scores.pareto_k, coords, name="pareto_k") if smoothed else None,
        **extra,
    )
