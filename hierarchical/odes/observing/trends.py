"""Look for a trend in time among the residuals of a fitted curve.

Both tests ignore that the curve was fitted to these readings, which only makes them cautious.
"""

import numpy as np

_CHANCE = 1e-4  # below which a pattern is not put down to noise
_CLEAR = 0.15  # the share of the residuals' variance that a trend must explain to matter
_WAVES = 8
_ENOUGH_TO_RANK = 40


def trend(
    residuals: np.ndarray, time: np.ndarray, series: np.ndarray | None, counts: bool = False
) -> str:
    """Describe a clear trend that all rows share, or that runs through each ``series``."""
    from scipy import special

    kept = np.isfinite(residuals)
    residuals, time = residuals[kept], time[kept]
    if len(np.unique(time)) < 4 or not np.ptp(residuals):
        return ""
    # Normal scores keep outliers, and a spread that changes, from passing for a trend.
    _, place, ties = np.unique(residuals, return_inverse=True, return_counts=True)
    scores = special.ndtri((ties.cumsum() - ties / 2)[place] / len(residuals))
    # A few readings need their sizes too, unless they are counts, whose steady scale is rough.
    if found := _shared(scores if counts or len(scores) > _ENOUGH_TO_RANK else residuals, time):
        return found
    return "" if series is None else _runs(scores, time, series[kept])


def _shared(residuals: np.ndarray, time: np.ndarray) -> str:
    """An F test of slow cosine waves in the order of the times."""
    from scipy import special

    times, place = np.unique(time, return_inverse=True)
    count = min(_WAVES, len(times) - 1, len(time) // 2 - 1)
    waves = np.cos(np.pi * np.outer((place + 0.5) / len(times), np.arange(count + 1)))
    smooth = waves @ np.linalg.lstsq(waves, residuals)[0]
    share, spare = min(smooth.var() / residuals.var(), 1), len(time) - count - 1
    if share < _CLEAR or special.betainc(spare / 2, count / 2, 1 - share) > _CHANCE:
        return ""
    high, low = time[smooth.argmax()], time[smooth.argmin()]
    return f"they lie above it near time {high:.4g}, and below it near {low:.4g}"


def _runs(scores: np.ndarray, time: np.ndarray, series: np.ndarray) -> str:
    """A test of the correlation between a series' neighbouring times."""
    from scipy import special

    cells, place = np.unique(np.column_stack([series, time]), axis=0, return_inverse=True)
    means = np.bincount(place, scores) / np.sqrt(np.bincount(place))
    pairs = cells[1:, 0] == cells[:-1, 0]
    correlation = (means[1:] * means[:-1])[pairs].sum() / max(pairs.sum(), 1) / (means**2).mean()
    if correlation < _CLEAR**0.5 or special.ndtr(-correlation * pairs.sum() ** 0.5) > _CHANCE:
        return ""
    return f"they stay on one side of it for long runs (a serial correlation of {correlation:.2f})"
