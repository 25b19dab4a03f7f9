"""The pieces that every plot shares."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .summaries import statistics

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's colour-blind-safe set without its yellow, then three of Paul Tol's.
_COLOURS = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"),
    *("#882255", "#999933", "#332288"),
)


def axes(ax: "Axes | None" = None, size: tuple[float, float] = (6.8, 4.2)) -> "Axes":
    """The given axes, or those of a new figure."""
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(figsize=size, layout="constrained")[1]
        ax.spines[["top", "right"]].set_visible(False)
    return ax


def literal(text: Any) -> str:
    """A label that matplotlib shows as typed: not as maths, and not hidden from a legend."""
    escaped = str(text).replace("$", r"\$")
    return f" {escaped}" if escaped.startswith("_") else escaped


def colour(position: int) -> str:
    """The colour of a series."""
    return _COLOURS[position % len(_COLOURS)]


def band(
    ax: "Axes",
    x: Any,
    draws: np.ndarray,
    *,
    colour: str = _COLOURS[0],
    label: Any = None,
    prob: float = 0.95,
    **line: Any,
) -> None:
    """Draw the median and equal-tailed band of draws whose last axis follows ``x``."""
    _, _, median, lower, upper = statistics(np.reshape(draws, (-1, len(x))), prob)
    ax.fill_between(x, lower, upper, color=colour, alpha=0.2, linewidth=0)
    ax.plot(x, median, color=colour, label=None if label is None else literal(label), **line)


def intervals(
    ax: "Axes",
    labels: Sequence[Any],
    draws: np.ndarray,
    *,
    colour: str = _COLOURS[0],
    label: Any = None,
    prob: float = 0.95,
    offset: float = 0.0,
) -> None:
    """Draw a median and interval for each label, from the top down."""
    _, _, median, lower, upper = statistics(np.reshape(draws, (-1, len(labels))), prob)
    y = np.arange(len(labels))
    ax.hlines(y + offset, lower, upper, color=colour)
    name = None if label is None else literal(label)
    ax.plot(median, y + offset, "o", color=colour, markersize=4, label=name)
    named = y[:: -(-len(y) // 60)]
    ax.set_yticks(named, [literal(labels[i]) for i in named])
    ax.set_ylim(len(labels) - 0.4, -0.6)


def legend(ax: "Axes", **options: Any) -> None:
    """Add a legend, if anything has a label."""
    if ax.get_legend_handles_labels()[0]:
        ax.legend(**{"frameon": False} | options)
