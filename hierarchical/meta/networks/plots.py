"""Pictures of a network: its shape, its effects and its ranks."""

import textwrap
from typing import TYPE_CHECKING, Any

import numpy as np
import pymc as pm

from ltsurv.workflow.modelling import Origin
from ltsurv.workflow.results import INK, Fit, canvas, colour, intervals, literal, new_panels

from ..estimates import Estimates
from ..plots import effect_axis
from .effects import levels, network_recipe, rank_probabilities
from .recipe import Network

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_NAME = 22  # characters on a line
_MOST_NUMBERED = 40  # lines of a network
_FEW = 12  # treatments, whose names fit level around a circle


def _name(treatment: Any, width: int = _NAME) -> str:
    return literal(textwrap.fill(str(treatment), width))


def _sized(ax: "Axes") -> None:
    """Grow a new figure around its axes, until it holds their labels."""
    figure: Any = ax.figure
    inner: Any = ax.get_window_extent()
    whole: Any = ax.get_tightbbox()
    whole = whole.padded(0.2 * figure.dpi)
    place: Any = [*(inner.min - whole.min) / whole.size, *inner.size / whole.size]
    figure.set_layout_engine("none")
    figure.set_size_inches(whole.size / figure.dpi)
    ax.set_position(place)


def plot_network(fit: Fit | pm.Model, *, ax: "Axes | None" = None) -> "Axes":
    """Draw the treatments in a circle, with a line for each comparison that some trial makes.

    A line's width and number give its trials. A disc has the area of the treatment's patients or
    person-time, or of its trials if only estimates were given.

    Parameters
    ----------
    fit : Fit or pm.Model
        Of `network`. It need not have been fitted.
    ax : Axes, optional

    Examples
    --------
    >>> ax = hi.plot_network(hi.network(hi.datasets.smoking(), events="quit", n="n"))
    >>> len(ax.lines)
    6
    """
    recipe = Origin.of(fit).recipe if isinstance(fit, pm.Model) else network_recipe(fit)
    if not isinstance(recipe, Network):
        raise TypeError(f"This needs a model of hi.network, not of {recipe.factory}.")
    layout, count = recipe.layout, len(recipe.treatments)
    trials, pairs, what = layout.trials_of_pairs(), layout.pairs(recipe.reference), "trials"
    sizes = np.diag(trials)
    if not isinstance(layout.source, Estimates):
        sizes = layout.by_treatment(layout.source.sizes)
        what = "person-time" if recipe.measure.arms == "rates" else "patients"
    angles = np.pi / 2 - 2 * np.pi * (np.arange(count) - recipe.reference) / count
    places = np.column_stack([np.cos(angles), np.sin(angles)])
    side = 3.8 + 0.08 * count
    panel: Any = ax or new_panels(1, 1, (side, side)).item()

    most = trials[*pairs.T].max()
    for one, other in pairs:
        width = 0.7 + min(6, most - 1) * (trials[one, other] - 1) / max(most - 1, 1)
        panel.plot(*places[[one, other]].T, color="0.65", linewidth=width, zorder=1)
        if len(pairs) <= _MOST_NUMBERED:
            # Off the middle, where diameters cross.
            at = 0.58 * places[one] + 0.42 * places[other]
            box = {"boxstyle": "round,pad=0.15", "facecolor": "white", "edgecolor": "none"}
            panel.text(*at, trials[one, other], ha="center", va="center", fontsize=8, bbox=box)
    areas = 20 + min(900, 7000 / count) * sizes / sizes.max()
    panel.scatter(*places.T, areas, colour(0), edgecolors="white", zorder=3, clip_on=False)
    for treatment, place, area in zip(recipe.treatments, places, areas, strict=True):
        across, up = np.sign(place.round(1)).astype(int)
        style: dict[str, Any] = {"ha": ("center", "left", "right")[across]}
        style["va"] = "center" if across else ("center", "bottom", "top")[up]
        if count > _FEW:
            style = {"ha": "left" if place[0] >= 0 else "right", "va": "center"}
            turn = np.degrees(np.arctan2(*(place[::-1] if place[0] >= 0 else -place[::-1])))
            style |= {"rotation": turn, "rotation_mode": "anchor"}
        away = place * (area**0.5 / 2 + 4)
        panel.annotate(_name(treatment), place, away, textcoords="offset points", **style)
    panel.set(xlim=(-1.1, 1.1), ylim=(-1.1, 1.1), aspect="equal")
    panel.set_axis_off()
    if ax is None:
        box = panel.get_tightbbox()
        below = (0.5, (box.y0 - panel.bbox.y0) / panel.bbox.height - 0.03)
        key = f"Lines: trials. Discs: {what}."
        panel.text(*below, key, transform=panel.transAxes, ha="center", va="top", color=INK)
        _sized(panel)
    return panel


def plot_effects(
    fit: Fit, *, versus: Any = None, prob: float = 0.95, ax: "Axes | None" = None
) -> "Axes":
    """Plot each treatment's effect against one of them, by default the reference, in order of size.

    Examples
    --------
    >>> model = hi.network(hi.datasets.smoking(), events="quit", n="n", pooling="common")
    >>> hi.plot_effects(hi.fit(model, random_seed=1), versus="no_contact").get_xlabel()
    'Odds ratio against no_contact'
    """
    recipe = network_recipe(fit)
    base = recipe.reference if versus is None else recipe.layout.position(versus, "versus")
    effects = levels(recipe, fit.draws)[:, 0]
    effects = effects - effects[:, [base]]
    order = [i for i in np.argsort(np.median(effects, axis=0)) if i != base]
    with canvas(ax, rows=len(order) + 1) as ax:
        draws, key = (
            recipe.measure.natural(effects[:, order]),
            f"Median and {100 * prob:g}% interval",
        )
        intervals(ax, recipe.treatments[order], draws, prob=prob, label=key)
        effect_axis(ax, recipe.measure, "x")
        at = ", at the mean moderators" if recipe.design.names else ""
        ax.set_xlabel(f"{ax.get_xlabel()} against {literal(recipe.treatments[base])}{at}")
    return ax


def plot_ranks(fit: Fit, new: Any = None, *, better: str, ax: "Axes | None" = None) -> "Axes":
    """Shade the probability of each rank for each treatment, with the best treatment at the top.

    The arguments are those of `rank_probabilities`.

    Examples
    --------
    >>> model = hi.network(hi.datasets.smoking(), events="quit", n="n", pooling="common")
    >>> ax = hi.plot_ranks(hi.fit(model, random_seed=1), better="higher")
    >>> ax.get_yticklabels()[-1].get_text()
    'no_contact'
    """
    table = rank_probabilities(fit, new, better=better)
    count = len(table)
    shares, cell = table.to_numpy()[:, :count], np.clip(7 / count, 0.3, 0.6)
    panel: Any = ax or new_panels(1, 1, (max(2.8, cell * count), 0.7 * cell * count + 0.6)).item()
    edges = np.arange(count + 1) + 0.5
    panel.pcolormesh(edges, edges, shares, cmap="Blues", vmin=0, vmax=1, edgecolors="white")
    for row, rank in np.argwhere(shares >= 0.005):
        share = shares[row, rank]
        style: dict[str, Any] = {"ha": "center", "va": "center", "fontsize": 9 - 2 * (count > _FEW)}
        panel.text(
            rank + 1,
            row + 1,
            f"{100 * share:.0f}",
            color="white" if share > 0.55 else "black",
            **style,
        )
    ranks = np.arange(1, count + 1)
    panel.set_yticks(
        ranks, [_name(name, 2 * _NAME if count <= _FEW else 200) for name in table.index]
    )
    panel.set(xticks=ranks, ylim=(count + 0.5, 0.5), xlabel=f"Rank (1 is best: {better} is better)")
    panel.set_title("Probability of each rank, %", fontsize="medium")
    panel.tick_params(length=0)
    panel.spines[:].set_visible(False)
    if ax is None:
        _sized(panel)
    return panel
