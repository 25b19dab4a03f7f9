"""A treatment whose effect fades over a stated period."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar

import numpy as np
from numpy.polynomial.legendre import leggauss

from ..families import Family
from .mixture import Composed, evaluate

_NODES = 24


@dataclass(frozen=True)
class Waning:
    r"""An effect that fades between two times, for the ``waning=`` of a prediction.

    A row keeps its own hazard until ``start``, and has that of the reference from ``end``. Between
    them its log hazard ratio falls in a straight line from its value at ``start`` to zero. Survival
    that was gained stays gained.

    Parameters
    ----------
    reference : dict
        The covariates of the untreated, such as ``{"arm": "control"}``. A row keeps its others.
    start, end : float
        If they are equal, the effect stops at once.

    Examples
    --------
    >>> fit = lt.fit(lt.regression(lt.datasets.colon(), "rx", time="years", event="status"))
    >>> waning = lt.Waning({"rx": "Obs"}, 5, 8)
    >>> rates = lt.hazard(fit, {"rx": ["Obs", "Lev+5FU"]}, times=9, waning=waning)
    >>> bool(np.allclose(rates[..., 0], rates[..., 1]))
    True
    """

    reference: Mapping[str, Any]
    start: float
    end: float

    def __post_init__(self) -> None:
        named = isinstance(self.reference, Mapping) and self.reference
        if not named or any(map(np.ndim, self.reference.values())):
            raise ValueError(
                'Name the untreated in a dict, as in Waning({"arm": "control"}, 5, 8).'
            )
        if not 0 <= self.start <= self.end < np.inf:
            raise ValueError(
                f"Waning needs 0 <= start <= end, both finite, not {self.start} and {self.end}."
            )


@cache
def _rule() -> tuple[np.ndarray, np.ndarray]:
    """Nodes on (0, 1) and weights, crowded towards 0, where a hazard may be infinite."""
    x, weights = leggauss(_NODES)
    return ((x + 1) / 2) ** 2, weights * (x + 1) / 2


@dataclass(frozen=True)
class Waned:
    """A family under `Waning`.

    Its parameters are a row's own, and then the reference's, with ``eta`` less the row's.
    """

    family: Family | Composed
    waning: Waning
    knots: np.ndarray
    inverse: ClassVar[None] = None

    def __call__(self, names: Sequence[str], *arrays: np.ndarray) -> list[np.ndarray]:
        t, half = arrays[0], len(arrays) // 2
        own, (change, *shapes) = arrays[1 : 1 + half], arrays[1 + half :]
        reference, start, end = (own[0] + change, *shapes), self.waning.start, self.waning.end

        def at(time: Any, parameters: Sequence[np.ndarray], name: str = "log_sf") -> np.ndarray:
            time = np.maximum(time, np.full((1,) * t.ndim, 1e-12 * end + 1e-300))
            return evaluate(
                self.family, ("log_sf", name)[: 1 + (name != "log_sf")], time, *parameters
            )[-1]

        with np.errstate(all="ignore"):
            ratio = at(start, own, "log_hazard") - at(start, reference, "log_hazard")
            log_sf = at(np.minimum(t, start), own) if start else np.zeros(())
            if end > start and (t > start).any():
                # By parts, so that only the reference's cumulative hazard is needed.
                span = np.clip(t if (t < end).any() else end, start, end) - start
                rate, first = ratio / (end - start), at(start, reference) if start else 0
                faded = np.exp(-rate * span) * (at(start + span, reference) - first)
                for x, weight in zip(*_rule(), strict=True):
                    lasted = at(start + span * x, reference) - first
                    faded = faded + weight * span * rate * np.exp(-rate * span * x) * lasted
                log_sf = log_sf + np.where(t > start, np.exp(ratio) * faded, 0)
            later = at(np.maximum(t, end), reference) - (at(end, reference) if end else 0)
            found = {"log_sf": np.fmax(log_sf + np.where(t > end, later, 0), -np.inf)}
            if len(names) > 1:
                left = np.clip((end - t) / (end - start), 0, 1) if end > start else 0
                faded = at(t, reference, "log_hazard") + left * ratio
                found["log_hazard"] = np.where(t <= start, at(t, own, "log_hazard"), faded)
                found["log_pdf"] = found["log_hazard"] + found["log_sf"]
        shape = np.broadcast_shapes(*(array.shape for array in arrays))
        return [np.broadcast_to(found[name], shape) for name in names]
