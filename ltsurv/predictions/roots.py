"""The times at which a mixture's survival falls to given levels."""

import numpy as np

from .mixture import FAR, Mixture, evaluate

_TOLERANCE = 1e-12  # on log time; a Newton step leaves about its square
_TRUSTED_STEPS = 12


def time_at(mixture: Mixture, log_sf: np.ndarray, guess: float) -> np.ndarray:
    """Solve for times (row, time, draw). Where survival never falls so far, they are infinite."""
    members, rows, draws = mixture.shape
    if members == 1 and mixture.background is None and mixture.family.inverse is not None:
        level = log_sf - mixture.log_weight
        times = evaluate(mixture.family, ("inverse",), level, *mixture.parameters)[0]
        return np.maximum(times, mixture.start)[0]

    # Log cumulative hazard is close to linear in log time, so Newton's method needs few steps.
    origin, shape = mixture.start.min(axis=0), (rows, log_sf.shape[1], draws)
    never = np.broadcast_to(mixture.far_tail()[0] >= log_sf, shape)
    target, done = np.log(-log_sf), never.copy()
    x = np.full((1, 1, 1), np.log(guess))
    low, high = np.full(shape, -2 * np.log(FAR)), np.full(shape, np.log(FAR))
    with np.errstate(all="ignore"):
        for step in range(_TRUSTED_STEPS + 100):
            elapsed = np.exp(x)
            value, rate = mixture.log_sf_and_hazard(origin + elapsed)
            gap = np.log(np.maximum(-value, 0)) - target
            low, high = np.where(gap < 0, x, low), np.where(gap < 0, high, x)
            reach = 2.0 * 1.5**step
            newton = x + np.clip(gap * value / (elapsed * rate), -reach, reach)
            trusted = (newton >= low) & (newton <= high) & (step < _TRUSTED_STEPS or step % 2 == 0)
            trusted &= value > -1e9  # Further out, a hazard may be lost in rounding.
            moved = np.where(trusted, newton, np.clip((low + high) / 2, x - reach, x + reach))
            close = np.abs(moved - x) < np.where(trusted, _TOLERANCE**0.5, _TOLERANCE)
            x, done = np.where(done, x, moved), done | close
            if done.all():
                break
    return np.where(never, np.inf, origin + np.exp(x))
