"""Split a formula in lme4's syntax into its fixed part and its group terms.

Only text is handled here. Each part then goes through `formulas`, so none of it is run as code.
"""

import re
from typing import NamedTuple, NoReturn

from . import formulas

_QUOTED = r"`[^`]*`|'[^']*'|\"[^\"]*\""
_EXAMPLE = 'as in "age + (1 | clinic)"'


class Bar(NamedTuple):
    """One group term, such as ``(x | a:b)``."""

    formula: str
    """What varies by group."""
    columns: tuple[str, ...]
    """The columns whose labels, taken together, mark a group."""
    correlated: bool


def _outline(text: str) -> str:
    """The text at its own length, with whatever is inside quotes and brackets blanked out."""
    depth, kept = 0, []
    for character in re.sub(_QUOTED, lambda found: "_" * len(found[0]), text):
        depth -= character in ")]}"
        kept.append("_" if depth else character)
        depth += character in "([{"
    return "".join(kept)


def _cut(text: str, pattern: str) -> list[str]:
    """The pieces between matches that are outside all brackets, each followed by its match."""
    edges = [at for found in re.finditer(pattern, _outline(text)) for at in found.span()]
    return [text[a:b].strip() for a, b in zip([0, *edges], [*edges, len(text)], strict=True)]


def _refuse(text: str, remedy: str) -> NoReturn:
    raise ValueError(f'Cannot read the formula "{text}". {remedy}')


def _has_bar(text: str) -> bool:
    """Whether a bar stands anywhere but inside a call, where it means "or"."""
    outline = _outline(text)
    brackets = (found.span(1) for found in re.finditer(r"(?<![\w.])\((_*)\)", outline))
    return "|" in outline or any(_has_bar(text[a:b]) for a, b in brackets)


def _factors(grouping: str, text: str) -> list[tuple[str, ...]]:
    """The factors that ``a``, ``a:b`` or ``a/b`` stand for."""
    found: list[tuple[str, ...]] = [()]
    for level in _cut(grouping, "/")[::2]:
        names = _cut(level, ":")[::2]
        if not all(re.fullmatch(r"[\w.]+|`[^`]+`", name) for name in names):
            _refuse(
                text,
                f'"{grouping}" after the bar must be a column, a/b for b within a, or a:b for '
                "their combinations. Give each crossed factor its own term, as in "
                "(1 | a) + (1 | b), and put a name that holds spaces in `backticks`.",
            )
        found.append(tuple(dict.fromkeys([*found[-1], *(name.strip("`") for name in names)])))
    return found[1:]


def split(text: str) -> tuple[str, list[Bar]]:
    """A formula's fixed part, and its group terms. One that has none comes back as it is."""
    formulas.check_text(text)
    if not _has_bar(text):
        return text, []
    pieces = ["+", *_cut(text.strip().removeprefix("~"), "[-+]")]
    fixed, bars = [], []
    for sign, piece in zip(pieces[::2], pieces[1::2], strict=True):
        if not _has_bar(piece):
            fixed += [sign, piece] if piece else []
            continue
        parts = _cut(piece[1:-1], r"\|\|?") if re.fullmatch(r"\(_*\)", _outline(piece)) else []
        if sign == "-" or len(parts) != 3 or not parts[0] or _has_bar(parts[0]):
            _refuse(text, f"Add each group term in its own brackets, with one bar, {_EXAMPLE}.")
        varying, bar, grouping = parts
        bars += [Bar(varying, columns, bar == "|") for columns in _factors(grouping, text)]
    return " ".join(fixed).removeprefix("+ ") or "1", bars


def response(text: str) -> tuple[str | None, str]:
    """The column before a formula's ``~``, if there is one, and the rest."""
    formulas.check_text(text)
    left, *rest = _cut(text, "~")
    if len(rest) != 2 or not left:
        return None, text
    if not re.fullmatch(r"[\w.]+|`[^`]+`", left):
        _refuse(
            text,
            'Only a column may stand before "~". Name the trials of a binomial outcome in trials=, '
            'and for log(y) use family="lognormal".',
        )
    return left.strip("`"), rest[1]
