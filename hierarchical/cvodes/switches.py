"""Find the times at which a system switches from one formula to another."""

from collections.abc import Sequence
from typing import NamedTuple

import sympy as sp
from sympy.core.relational import Relational

TIME = sp.Symbol("t", real=True)


class Segmented(NamedTuple):
    """Derivatives whose conditions on time have been replaced by conditions on ``sides``.

    ``sides[k]`` is -1 before ``breaks[k]`` and +1 after. The integrator flips it while it is
    stopped, so that a step which ends on a break never sees the formula beyond it.
    """

    derivatives: list[sp.Expr]
    breaks: list[sp.Expr]
    sides: list[sp.Symbol]


def locate_breaks(derivatives: Sequence[sp.Expr], states: Sequence[sp.Symbol]) -> Segmented:
    """Solve every condition on time for its break, and refuse switches that cannot be handled."""
    sides: dict[sp.Expr, sp.Symbol] = {}
    rewritten, kinks = [], sp.Max | sp.Min | sp.Abs
    for derivative in derivatives:
        derivative = _steps_as_piecewise(derivative)
        # Max, Min and Abs are continuous by construction, so they are expanded after this check.
        for condition in _conditions(derivative):
            if condition.has(*states):
                _require_continuity(derivative, condition, states)
        derivative = derivative.replace(lambda node: isinstance(node, kinks), _kink_as_piecewise)
        by_side = {
            condition: _by_side(condition, sides)
            for condition in _conditions(derivative)
            if condition.has(TIME) and not condition.has(*states)
        }
        rewritten.append(derivative.xreplace(by_side))
    return Segmented(rewritten, list(sides), list(sides.values()))


def _conditions(expression: sp.Expr) -> list[Relational]:
    # Sorted, because the order of a set differs between processes and would miss the disk cache.
    return sorted(expression.atoms(Relational), key=sp.default_sort_key)


def _steps_as_piecewise(expression: sp.Expr) -> sp.Expr:
    def step(x: sp.Expr, below: int, at: sp.Expr) -> sp.Expr:
        return sp.Piecewise((below, x < 0), (1, x > 0), (at, True))

    expression = expression.replace(sp.Heaviside, lambda x, at=sp.S.Half: step(x, 0, at))
    return expression.replace(sp.sign, lambda x: step(x, -1, sp.S.Zero))


def _kink_as_piecewise(kink: sp.Expr) -> sp.Expr:
    if isinstance(kink, sp.Abs):
        (x,) = kink.args
        return sp.Piecewise((-x, x < 0), (x, True))
    return kink.rewrite(sp.Piecewise, deep=False)


def _by_side(condition: Relational, sides: dict[sp.Expr, sp.Symbol]) -> sp.Basic:
    if condition.rel_op in ("==", "!="):
        raise ValueError(
            f"The condition {condition} singles out an instant, which has no effect on an ODE. "
            "Give a bolus in doses=, or an input over an interval: (t > 1) & (t < 1.01)."
        )
    gap = condition.lhs - condition.rhs
    slope, offset = gap.diff(TIME), gap.subs(TIME, 0)
    if slope.has(TIME):
        raise ValueError(
            f"The solver must stop wherever {condition} changes, and can find those times only "
            "for a condition that is linear in t. List the intervals, as in "
            "sympy.Piecewise((a, (t > 1) & (t < 2)), (0, True))."
        )
    side = sides.setdefault(-offset / slope, sp.Symbol(f"side{len(sides)}", real=True))
    moving = condition.func(slope * side, 0)
    return (sp.Ne(slope, 0) & moving) | (sp.Eq(slope, 0) & condition.func(offset, 0))


def _require_continuity(
    derivative: sp.Expr, condition: Relational, states: Sequence[sp.Symbol]
) -> None:
    """Refuse a jump at a threshold of a state: the sensitivities would miss it, silently."""
    gap = condition.lhs - condition.rhs

    def on_side(sign: int) -> sp.Expr:
        truth = {}
        for other in _conditions(derivative):
            ratio = sp.cancel((other.lhs - other.rhs) / gap) if other.has(*states) else sp.S.Zero
            if ratio.is_number and ratio != 0:
                truth[other] = other.func(sign * ratio, 0)
        return derivative.xreplace(truth)

    for state in states:
        slope = gap.diff(state)
        if slope != 0 and not slope.has(state):
            jump = (on_side(1) - on_side(-1)).subs(state, -gap.subs(state, 0) / slope)
            # SymPy leaves 0**k alone, not knowing that an exponent on a state is positive.
            jump = jump.replace(lambda node: node.is_Pow and node.base == 0, lambda _: sp.S.Zero)
            if sp.simplify(jump) == 0:
                return
    raise ValueError(
        f"A derivative may jump where {condition} changes, and gradients across a jump that "
        "depends on a state would be wrong. Use sympy.Max or sympy.Min, or a smooth step such as "
        "(1 + sympy.tanh(x / width)) / 2."
    )
