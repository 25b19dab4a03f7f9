"""Parse a formula, admitting only column names, numbers and a fixed list of functions.

formulaic hands terms to ``eval``, and a formula may come from a file. Every formula passes through
here, so whatever can be fitted can also be saved and loaded.
"""

import ast
import re
from keyword import iskeyword
from typing import TYPE_CHECKING, NamedTuple

from .errors import listing, refuse_if_new

if TYPE_CHECKING:
    from formulaic import SimpleFormula

_ELEMENTWISE = ("log", "log2", "log10", "log1p", "exp", "sqrt", "abs", "minimum", "maximum")
_BASES = ("bs", "cr", "cc", "poly")
_CODINGS = ("C", "Treatment", "Sum", "contr.treatment", "contr.sum")
_FUNCTIONS = {"I", "center", "scale", *_CODINGS, *_BASES, *_ELEMENTWISE}
_FUNCTIONS |= {f"np.{name}" for name in _ELEMENTWISE}
_SYNTAX = (ast.BinOp, ast.UnaryOp, ast.Compare, ast.List, ast.Tuple, ast.keyword)
_OPERATORS = (ast.operator, ast.unaryop, ast.cmpop, ast.Load)
_LONGEST = 20_000
_MOST_BASIS_COLUMNS = 50


class Terms(NamedTuple):
    """A parsed formula and the columns that it reads."""

    formula: "SimpleFormula"
    columns: dict[str, bool]
    """Each column's name, and whether ``C()`` marks it as a factor."""
    reads: dict[str, list[str]]
    """The columns behind each expression in the formula."""
    compared: set[str]
    """Columns that stand in a comparison, where text is as good as a number."""


def parse(text: str) -> Terms:
    """Parse the right-hand side of a formula, and refuse anything outside the allow-list."""
    from formulaic import Formula, SimpleFormula
    from formulaic.errors import FormulaicError

    if not isinstance(text, str) or len(text) > _LONGEST:
        raise ValueError(
            f'A formula is a string such as "age + sex", of at most {_LONGEST:,} characters.'
        )
    bare = re.sub(r"`[^`]*`|'[^']*'|\"[^\"]*\"", "x", text)
    # Expanding (a + b + ...)**n or a*b*c*... takes time exponential in n.
    powers = re.findall(r"\)\s*(?:\*\*|\^)\s*(\d+)", bare)
    if any(int(power) > 4 for power in powers) or re.search(r"(\*[^*+]+){10}", bare):
        raise ValueError(f'The formula "{text}" has interactions of too high an order.')
    _refuse_slips(text, bare)
    try:
        formula = Formula(text.strip().removeprefix("~"))
    except (FormulaicError, SyntaxError) as error:
        remedy = "Put column names that hold spaces or symbols in `backticks`."
        if reserved := [word for word in re.findall(r"\w+", text) if iskeyword(word)]:
            remedy = f'"{reserved[0]}" is a Python keyword. To use it in a function, rename it.'
        raise ValueError(
            f'Cannot read the formula "{text}": {str(error).splitlines()[0]} {remedy}'
        ) from None
    if not isinstance(formula, SimpleFormula):
        raise ValueError(
            f'Give only the covariates in the formula, such as "age + sex", not "{text}". '
            "The outcome and the groups have their own options."
        )
    terms = Terms(formula, {}, {}, set())
    for factor in (factor for term in formula for factor in term.factors):
        terms.reads.setdefault(factor.expr, [])
        if factor.eval_method.value == "lookup":
            terms.columns.setdefault(factor.expr, False)
            terms.reads[factor.expr] = [factor.expr]
        elif factor.eval_method.value == "python":
            _Checker(factor.expr, terms).check()
    return terms


def _refuse_slips(text: str, bare: str) -> None:
    """Refuse habits from R and from algebra that formulaic would misread, or answer obscurely."""
    outside, before = re.sub(r"\{.*?\}", "x", bare), ""
    # Each call, with whatever is nested in it, becomes a plain name.
    while outside != before:
        before = outside
        outside = re.sub(r"([\w.]+\([^()]*)\([^()]*\)", r"\1x", outside)
        outside = re.sub(r"[\w.]+\([^()]*\)", "x", outside)
    if re.search(r"\w\s*(\^|\*\*)", outside) or bare.count("^") > outside.count("^"):
        remedy = "Write a power as I(age**2). Outside I(), it means interactions."
    elif "|" in outside:
        remedy = "Name the column of groups in frailty= or group=."
    elif re.search(r"(?<![\w.])(as\.)?factor\(", bare):
        remedy = "Mark a factor with C(), as in C(sex)."
    elif re.search(r"(?<![\w.])\.(?![\w.])", outside):
        remedy = 'List the covariates by name in place of ".".'
    else:
        return
    refuse_if_new(ValueError(f'Cannot use the formula "{text}". {remedy}'))


class _Checker:
    """Walks one Python expression, exactly as formulaic will evaluate it."""

    def __init__(self, expression: str, terms: Terms) -> None:
        self.expression = expression
        self.terms = terms
        self.aliases: dict[str, str] = {}

    def check(self) -> None:
        from formulaic.utils.code import sanitize_variable_names

        source = sanitize_variable_names(self.expression, {}, self.aliases)
        self.visit(ast.parse(source, mode="eval").body)

    def refuse(self, node: ast.AST) -> None:
        raise ValueError(
            f'"{ast.unparse(node)}" in the formula term "{self.expression}" is not allowed. A term '
            f"holds columns, numbers, arithmetic and {listing(sorted(_FUNCTIONS), 40)}. "
            "Put a name with dots or spaces in `backticks`, and compute anything else as a column."
        )

    def visit(self, node: ast.AST, *, factor: bool = False, compared: bool = False) -> None:
        if isinstance(node, ast.Name):
            name = self.aliases.get(node.id, node.id)
            if node.id in _FUNCTIONS:
                self.refuse(node)
            self.terms.columns[name] = self.terms.columns.get(name, False) or factor
            self.terms.reads[self.expression].append(name)
            if compared:
                self.terms.compared.add(name)
        elif isinstance(node, ast.Call):
            self.visit_call(node)
        elif isinstance(node, _SYNTAX):
            # Arithmetic on literals alone, such as 9**9**9 or [0] * 10**10, can exhaust a machine.
            if isinstance(node, ast.BinOp) and _explosive(node):
                self.refuse(node)
            for child in ast.iter_child_nodes(node):
                self.visit(child, compared=isinstance(node, ast.Compare))
        elif not isinstance(node, (ast.Constant, *_OPERATORS)):
            self.refuse(node)

    def visit_call(self, node: ast.Call) -> None:
        function = ast.unparse(node.func)
        if function not in _FUNCTIONS:
            self.refuse(node.func)
        sizes = [k.value for k in node.keywords if k.arg in ("df", "degree")] + node.args[1:2]
        if function in _BASES and not all(map(_is_small, sizes)):
            self.refuse(node)
        for position, argument in enumerate([*node.args, *node.keywords]):
            self.visit(argument, factor=function == "C" and position == 0)


def _is_small(node: ast.AST) -> bool:
    value = getattr(node, "value", None)
    return isinstance(value, int) and value <= _MOST_BASIS_COLUMNS


def _explosive(node: ast.BinOp) -> bool:
    parts = list(ast.walk(node))
    if any(
        isinstance(part, (ast.List, ast.Tuple))
        or isinstance(getattr(part, "value", 0), (str, bytes))
        for side in (node.left, node.right)
        for part in ([] if isinstance(side, (ast.Call, ast.Compare, ast.BinOp)) else [side])
    ):
        return True
    has_column = any(isinstance(p, ast.Name) and p.id not in _FUNCTIONS for p in parts)
    return isinstance(node.op, (ast.Pow, ast.LShift)) and not has_column
