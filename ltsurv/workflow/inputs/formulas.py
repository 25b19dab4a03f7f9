"""Parse a formula into terms, and refuse habits that would be misread."""

import re
from functools import lru_cache
from keyword import iskeyword
from typing import Any, NamedTuple

from .expressions import Expression

_LONGEST = 20_000
_POWER = "Write a power as I(age**2). Outside I(), it means interactions."
_GROUPS = "Name the column of groups in frailty= or group=."
# Calls from R that are not ours, and what takes their place.
_FOREIGN = {
    "(as\\.)?factor": "Mark a factor with C(), as in C(sex).",
    "offset": "In a model of counts, pass the column itself, without its log, as exposure=.",
    "strata": (
        "To give each stratum its own baseline, put it in the formula and in shape_formula=."
    ),
    "cluster|frailty": _GROUPS,
    "rcs|pspline|s": "For a smooth curve, write ns(age, df=4).",
}


class Formula(NamedTuple):
    """A parsed formula."""

    terms: tuple[Any, ...]
    """formulaic's terms, the intercept among them."""
    expressions: dict[str, Expression]
    """The factors of those terms that are not plain numbers."""

    @property
    def columns(self) -> list[str]:
        """The table's columns that it reads."""
        return list({name: 0 for each in self.expressions.values() for name in each.columns})


def check_text(text: object) -> None:
    """Refuse a formula that is not a string, or is far too long."""
    if not isinstance(text, str) or len(text) > _LONGEST:
        raise ValueError(
            f'A formula is a string such as "age + sex", of at most {_LONGEST:,} characters.'
        )


def parse(text: str) -> Formula:
    """Parse the right-hand side of a formula, and refuse anything outside the allow-list."""
    check_text(text)
    try:
        return _parse(text)
    except ValueError:
        refuse_slips(text)
        raise


@lru_cache(maxsize=64)
def _parse(text: str) -> Formula:
    import formulaic
    from formulaic.errors import FormulaicError

    # Expanding (a + b + ...)**n or a*b*c*... takes time exponential in n.
    powers = re.findall(r"\)\s*(?:\*\*|\^)\s*(\d+)", _bare(text))
    if any(int(power) > 4 for power in powers) or re.search(r"(\*[^*+]+){10}", _bare(text)):
        raise ValueError(f'The formula "{text}" has interactions of too high an order.')
    try:
        formula = formulaic.Formula(text.strip().removeprefix("~"))
    except (FormulaicError, SyntaxError) as error:
        remedy = "Put column names that hold spaces or symbols in `backticks`."
        if reserved := [word for word in re.findall(r"\w+", text) if iskeyword(word)]:
            remedy = f'"{reserved[0]}" is a Python keyword. To use it in a function, rename it.'
        raise ValueError(
            f'Cannot read the formula "{text}": {str(error).splitlines()[0]} {remedy}'
        ) from None
    if not isinstance(formula, formulaic.SimpleFormula):
        raise ValueError(
            f'Give only the covariates in the formula, such as "age + sex", not "{text}". '
            "The outcome and the groups have their own options."
        )
    kinds = {f.expr: f.eval_method.value for term in formula for f in term.factors}
    expressions = {
        expr: Expression(expr, plain=kind == "lookup")
        for expr, kind in kinds.items()
        if kind != "literal"
    }
    return Formula(tuple(formula), expressions)


def _bare(text: str) -> str:
    """A formula without its quoted names and labels."""
    return re.sub(r"`[^`]*`|'[^']*'|\"[^\"]*\"", "x", text)


def refuse_slips(text: str) -> None:
    """Refuse habits from R and from algebra that formulaic would misread, or answer obscurely."""
    bare = _bare(text)
    outside, before = re.sub(r"\{.*?\}", "x", bare), ""
    # Each call, with whatever is nested in it, becomes a plain name.
    while outside != before:
        before = outside
        outside = re.sub(r"([\w.]+\([^()]*)\([^()]*\)", r"\1x", outside)
        outside = re.sub(r"[\w.]+\([^()]*\)", "x", outside)
    slips = {
        _POWER: re.search(r"\w\s*(\^|\*\*)", outside) or bare.count("^") > outside.count("^"),
        'List the covariates by name in place of ".".': re.search(
            r"(?<![\w.])\.(?![\w.])", outside
        ),
        **{how: re.search(rf"(?<![\w.])({call})\(", bare) for call, how in _FOREIGN.items()},
    }
    slips[_GROUPS] = slips[_GROUPS] or "|" in outside
    for remedy, found in slips.items():
        if found:
            raise ValueError(f'Cannot use the formula "{text}". {remedy}') from None
