"""Search for the modes of every group's own curve, with all the groups in each evaluation."""

import numpy as np

from ltsurv.workflow.numerics import Height, Span, images, maximise, scan, summits

_CANDIDATES = 32  # scattered points for each unknown
_KEPT = 2  # starts of each kind
_BORROWED = 16  # groups whose curves the others try


def climb_groups(height: Height, starts: np.ndarray, root: np.ndarray) -> np.ndarray:
    """Climb from each start (start, group, unknown)."""

    def flat(points: np.ndarray) -> np.ndarray:
        return height(points.reshape(-1, *starts.shape)).reshape(points.shape[:-1])

    found = maximise(flat, starts.reshape(-1, starts.shape[-1]), root, tolerance=0.1, steps=12)
    return found.point.reshape(starts.shape)


def peaks_of_groups(height: Height, start: np.ndarray, span: Span) -> np.ndarray:
    """Some peaks (peak, group, unknown), highest first, of a function with a value a group."""
    count, size = start.shape
    root = np.diag((span.high - span.low) / 200)

    def best(
        points: np.ndarray, heights: np.ndarray | None = None, kept: int = _KEPT
    ) -> np.ndarray:
        points = np.broadcast_to(points, (len(points), count, size))
        order = np.argsort(-(height(points) if heights is None else heights), axis=0)
        return points[order[:kept], np.arange(count)]

    def on_line(axis: int, through: np.ndarray) -> np.ndarray:
        def moved(values: np.ndarray) -> np.ndarray:
            return np.where(np.arange(size) == axis, values[:, None, None], through)

        grid, heights = scan(lambda values: height(moved(values)), span.low[axis], span.high[axis])
        return best(moved(grid), np.where(summits(heights), heights, -np.inf))

    scattered = span.scatter(_CANDIDATES * size, np.random.default_rng(0))
    starts = [start[None], best(scattered[:, None], kept=1)]
    for through in (start, np.broadcast_to(span.centre, start.shape)):
        starts.append(best(np.concatenate([on_line(axis, through) for axis in range(size)])))
    peaks = climb_groups(height, np.concatenate(starts), root)
    top = best(peaks, kept=1)[0]
    # What one group found may suit another, and symmetric systems fit as well with two swapped.
    again = best(top[:_BORROWED, None], kept=1)
    if size > 1:
        again = np.concatenate([again, best(images(top), kept=3)])
    peaks = np.concatenate([peaks, climb_groups(height, again, root)])
    return best(peaks, kept=len(peaks))
