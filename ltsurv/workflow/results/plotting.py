"""The pieces that every plot shares."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from ..numerics import statistics

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.legend import Legend

# Okabe and Ito's colour-blind-safe set without its yellow, and five of Paul Tol's. Black comes
# last, because the data are drawn in grey.
_COLOURS = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"),
    *("#882255", "#999933", "#332288", "#AA4499", "#117733", "#000000"),
)
MOST_CURVES = len(_COLOURS)
INK = "0.35"
GUIDE: dict[str, Any] = {"color": INK, "linestyle": ":"}

# In inches, and without labels.
_WIDTH, _HEIGHT, _TALLEST = 6.0, 3.7, 24.0
_ROW, _TIGHTEST_ROW = 0.22, 0.16


def literal(text: Any) -> str:
    """A label that matplotlib shows as typed: not as maths, and not hidden from a legend."""
    escaped = str(text).replace("$", r"\$")
    return f" {escaped}" if escaped.startswith("_") else escaped


def colour(position: int) -> str:
    """The colour of a series."""
    return _COLOURS[position % len(_COLOURS)]


def new_panels(down: int, across: int, size: tuple[float, float], **options: Any) -> np.ndarray:
    """The axes of a new figure, as a grid."""
    import matplotlib.pyplot as plt

    figure: dict[str, Any] = {"figsize": size, "layout": "constrained"}
    _, panels = plt.subplots(down, across, squeeze=False, **figure, **options)
    for panel in panels.flat:
        panel.spines[["top", "right"]].set_visible(False)
    return panels


@contextmanager
def canvas(ax: "Axes | None", rows: float | None = None) -> Iterator["Axes"]:
    """Axes to draw on, which then get a legend. ``rows`` is for a plot of `intervals`.

    Without ``ax`` they fill a new figure, which then grows to hold their labels and legend.
    """
    height = _HEIGHT if rows is None else min(_ROW * (rows + 4), _TALLEST)
    whole = {"left": 0, "bottom": 0, "right": 1, "top": 1}
    panel: Any = ax or new_panels(1, 1, (_WIDTH, height), gridspec_kw=whole).item()
    yield panel
    if rows is None:
        legend(panel, room=ax is None)
    else:
        _legend_above(panel)
    if ax is None:
        panel.figure.set_size_inches(panel.get_tightbbox().size / panel.figure.dpi + 0.1)


def _covers_data(key: "Legend", ax: "Axes") -> bool:
    box = key.get_window_extent()
    for line in ax.lines:
        path = line.get_transform().transform_path(line.get_path())
        joined = line.get_linestyle() != "None" and len(path) > 1
        if box.count_contains(path.vertices) or (joined and path.intersects_bbox(box, False)):
            return True
    edges = (ax.transData.transform_path(p) for area in ax.collections for p in area.get_paths())
    return any(edge.intersects_bbox(box) for edge in edges)


def legend(ax: "Axes", *, room: bool = False) -> None:
    """Add a legend where there are no data, and failing that beside the axes, if it fits there."""
    if not ax.get_legend_handles_labels()[0]:
        return
    ax.autoscale_view()
    if not _covers_data(ax.legend(frameon=False), ax):
        return
    key = ax.legend(frameon=False, fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))
    figure: Any = ax.get_figure(root=True)
    narrow = key.get_window_extent().width < ax.bbox.width / 2
    if not (room or (narrow and figure.get_layout_engine())):
        ax.legend(fontsize="small")


def _legend_above(ax: "Axes") -> None:
    for across in range(len(ax.get_legend_handles_labels()[0]), 0, -1):
        place: dict[str, Any] = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "ncols": across}
        key = ax.legend(frameon=False, fontsize="small", **place)
        if key.get_window_extent().width <= ax.bbox.width:
            return


def shared_legend(panels: np.ndarray) -> None:
    """Widen a figure of `new_panels`, and put one legend for them all beside them."""
    handles = {
        label: handle
        for panel in panels.flat
        for handle, label in zip(*panel.get_legend_handles_labels(), strict=True)
    }
    if handles:
        figure = panels.flat[0].figure
        key = figure.legend(handles.values(), handles, frameon=False, loc="outside right upper")
        figure.set_figwidth(figure.get_figwidth() + key.get_window_extent().width / figure.dpi)


def band(
    ax: "Axes",
    x: Any,
    draws: np.ndarray,
    *,
    colour: str,
    label: Any = None,
    prob: float | None = 0.95,
    among: int = 1,
    **line: Any,
) -> None:
    """Draw the median and equal-tailed band of draws whose last axis follows ``x``.

    The more bands it is ``among``, the fainter it is. With no ``prob`` there is only the median.
    """
    draws = np.reshape(draws, (-1, len(x)))
    _, _, median, lower, upper = statistics(draws, 0.5 if prob is None else prob)
    if prob is not None:
        ax.fill_between(x, lower, upper, color=colour, alpha=min(0.2, 0.6 / among), linewidth=0)
    ax.plot(x, median, color=colour, label=literal(label) if label else None, **line)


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
    """Draw a median and interval for each label, from the top down, and name as many as fit."""
    _, _, median, lower, upper = statistics(np.reshape(draws, (-1, len(labels))), prob)
    y = np.arange(len(labels))
    ax.hlines(y + offset, lower, upper, color=colour)
    name = None if label is None else literal(label)
    ax.plot(median, y + offset, "o", color=colour, markersize=4, label=name)
    named = y[:: int(np.ceil(len(y) * _TIGHTEST_ROW * ax.figure.dpi / ax.bbox.height))]
    ax.set_yticks(named, [literal(labels[i]) for i in named])
    ax.set_ylim(len(labels) - 0.4, -0.6)


def plain_log_ticks(axis: "Axis") -> None:
    """Label a logarithmic axis with ordinary numbers, of which 1 is one if it is in view."""
    from matplotlib import ticker

    low, high = sorted(axis.get_view_interval())
    if high < 2.5 * low:
        axis.set_major_locator(ticker.MaxNLocator(8, steps=[1, 2, 5, 10]))
    elif high < 20 * low:
        axis.set_major_locator(ticker.LogLocator(subs=(1, 1.5, 2, 3, 5, 7)))
    elif high < 1000 * low:
        axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
    else:
        powers = ticker.MaxNLocator(7, integer=True).tick_values(np.log10(low), np.log10(high))
        axis.set_major_locator(ticker.FixedLocator([10.0**power for power in powers]))
    axis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
    axis.set_minor_locator(ticker.NullLocator())
