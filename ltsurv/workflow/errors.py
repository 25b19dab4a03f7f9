"""The exceptions and warnings of both packages, and the wording they share."""

import difflib
import warnings
from collections.abc import Iterable
from pathlib import Path

_ROOT = Path(__file__).parents[2]
_OWN_CODE = tuple(str(_ROOT / package / "x")[:-1] for package in ("ltsurv", "hierarchical"))


class DataError(ValueError):
    """A table cannot be used as it is. The message names the column, the rows and the remedy."""


class LimitError(ValueError):
    """An input is larger than a stated limit."""


class SamplingError(RuntimeError):
    """A sampler could not start."""


class StorageError(ValueError):
    """A fit cannot be saved, or a file is not a fit that this version can load."""


class DataWarning(UserWarning):
    """A table was usable, with something in it that you should know about."""


class ConvergenceWarning(UserWarning):
    """The draws may not represent the posterior."""


class PriorWarning(UserWarning):
    """An estimate rests on the prior, or a prior that you gave conflicts with the data."""


class FitWarning(UserWarning):
    """The fitted model clearly does not describe the data."""


class ReliabilityWarning(UserWarning):
    """An approximation to a model's score is not reliable."""


def warn(message: str, category: type[Warning]) -> None:
    """Warn, pointing at the caller's line and not at ours."""
    warnings.warn(message, category, stacklevel=2, skip_file_prefixes=_OWN_CODE)


def listing(items: Iterable[object], most: int = 8) -> str:
    """Quote the first few items and count the rest."""
    quoted = [f'"{item}"' if isinstance(item, str) else str(item) for item in items]
    rest = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def suggestion(name: object, known: Iterable[object]) -> str:
    """Offer the known name that is nearest to a mistyped one, if any is near."""
    folded = {str(item).strip().casefold(): item for item in known}
    near = difflib.get_close_matches(str(name).strip().casefold(), folded, n=1)
    return f' Did you mean "{folded[near[0]]}"?' if near else ""


def check_choice(option: str, value: object, choices: Iterable[str]) -> None:
    """Refuse a value that is not among an option's choices."""
    choices = list(choices)
    if not isinstance(value, str) or value not in choices:
        raise ValueError(
            f"{option}={value!r} is not one of {listing(choices, 20)}.{suggestion(value, choices)}"
        )
