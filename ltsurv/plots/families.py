"""The shapes that a family can take."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from ..families import Family, lookup
from ..predictions.cohort import numbers
from ..predictions.mixture import Mixture
from ..workflow.errors import listing
from ..workflow.results import colour, legend, literal, new_panels, shared_legend

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PANELS = ("Density", "Distribution function", "Survival", "Hazard")


def _curves(family: Family, values: Mapping[str, float], t: np.ndarray) -> list[np.ndarray]:
    level = "scale" if family.ratio == "time ratio" else "rate"
    names = [level, *(shape.name for shape in family.shapes)]
    if set(values) != set(names):
        raise ValueError(f"The {family.name} family takes {listing(names)}, not {listing(values)}.")
    for name in [level, *(shape.name for shape in family.shapes if shape.support == "positive")]:
        if not values[name] > 0:
            raise ValueError(f"{name} must be positive, not {values[name]}.")
    parameters = [np.log(values[level]), *(values[name] for name in names[1:])]
    zero = np.zeros((1, 1, 1, 1))
    mixture = Mixture(family, [zero + value for value in parameters], zero, zero, None)
    log_sf, hazard = (f(t.reshape(1, -1, 1)).ravel() for f in (mixture.log_sf, mixture.hazard))
    return [hazard * np.exp(log_sf), -np.expm1(log_sf), np.exp(log_sf), hazard]


def plot_family(
    family: str | Family,
    parameters: Mapping[str, float] | Sequence[Mapping[str, float]],
    times: ArrayLike,
    *,
    ax: "Sequence[Axes] | np.ndarray | None" = None,
) -> np.ndarray:
    """Plot a family's density, distribution function, survival and hazard.

    Parameters
    ----------
    family : str or Family
    parameters : dict, or list of dict
        For each curve, the shapes by name, and ``scale`` (``rate`` in a family of hazard ratios).
    times : number or list
        Where the plot ends, or all its times.
    ax : four Axes, optional

    Returns
    -------
    ndarray of Axes

    Examples
    --------
    >>> lt.plot_family("ltw", [{"k": 2, "scale": 1}, {"k": 0.8, "scale": 1}], 3).shape
    (2, 2)
    """
    t = numbers("times", times)
    t = t if t.ndim else np.linspace(0, t, 201)
    sets = [parameters] if isinstance(parameters, Mapping) else parameters
    curves = [_curves(lookup(family), values, t) for values in sets]
    panels = new_panels(2, 2, (7.2, 5.2)) if ax is None else np.asarray(ax)
    if panels.size != len(_PANELS):
        raise ValueError("ax= takes four axes, such as those of plt.subplots(2, 2).")
    for i, (values, four) in enumerate(zip(sets, curves, strict=True)):
        label = literal(", ".join(f"{name} = {value:g}" for name, value in values.items()))
        for panel, title, curve in zip(panels.flat, _PANELS, four, strict=True):
            panel.plot(t, curve, color=colour(i), label=label)
            panel.set(xlabel="time", ylabel=title)
    for panel in panels.flat:
        panel.set_ylim(bottom=0)
    if ax is None:
        shared_legend(panels)
    else:
        legend(panels.flat[0])
    return panels
