"""Give a system as few parameters as its equations need, since each costs sensitivities."""

from collections.abc import Sequence

import sympy as sp

from .system import System, symbols

Product = dict[str, int]
"""The power of each of some parameters."""

_SWITCHES = (sp.Piecewise, sp.Max, sp.Min, sp.Abs, sp.sign, sp.Heaviside)


def condensed(system: System) -> tuple[System, list[Product]]:
    """The same equations, and each of their parameters as a product of the old ones.

    A clearance and a volume that appear only as their ratio become one parameter.
    """
    names = dict(zip(symbols("p", system.parameters), system.parameters, strict=True))
    used = [p for p in names if any(f.has(p) for f in system.derivatives)]
    products: dict[sp.Expr, sp.Symbol] = {}

    def lifted(node: sp.Basic) -> sp.Basic:
        if not node.has(*used):
            return node
        factors = sp.Mul.make_args(node)
        own = [f for f in factors if f.as_base_exp()[0] in names and f.as_base_exp()[1].is_Integer]
        if not own:
            return node.func(*map(lifted, node.args))
        stand_in = products.setdefault(sp.Mul(*own), *symbols("p", [_name(len(products))]))
        return sp.Mul(stand_in, *(lifted(f) for f in factors if f not in own))

    # Whether a switch is continuous can no longer be seen once its terms are renamed.
    if not any(f.has(*_SWITCHES) for f in system.derivatives):
        derivatives = [lifted(f) for f in system.derivatives]
        if len(products) < len(used):
            powers = [each.as_powers_dict() for each in products]
            return (
                _restated(system, [_name(i) for i in range(len(products))], derivatives),
                [{names[p]: int(k) for p, k in each.items()} for each in powers],
            )
    kept = [names[p] for p in used]
    return _restated(system, kept, system.derivatives), [{name: 1} for name in kept]


def _name(position: int) -> str:
    return f"_product{position}"


def _restated(system: System, parameters: Sequence[str], derivatives: Sequence[sp.Expr]) -> System:
    return System.of(system.states, tuple(parameters), system.constants, tuple(derivatives))
