"""A fit as text and as HTML."""

from functools import singledispatch
from html import escape

import pandas as pd

from ..modelling import Recipe
from .posteriors import Posterior

_LONGEST = 30  # elements of a variable that are shown; summary() has the rest


@singledispatch
def findings(recipe: Recipe, fit: Posterior) -> dict[str, str]:
    """Lines of results for a printed fit. A kind of recipe that has some registers this."""
    return {}


def _facts(fit: Posterior) -> dict[str, str]:
    origin = fit.graph.origin
    facts = dict(fit.recipe.describe()) if origin.has_recipe else {"Model": "PyMC model"}
    designs = fit.recipe.designs.values() if origin.has_recipe else ()
    if dropped := [design.describe_dropped() for design in designs if design.dropped]:
        facts["Dropped"] = ". ".join(dropped)
    if origin.extended:
        facts["Changed"] = "variables or Potentials were added after the factory"
    sizes = fit.posterior.sizes
    details = "".join(
        f", {key.replace('_', ' ').replace('pareto', 'Pareto')} {value:.3g}"
        for key, value in fit.details.items()
    )
    facts["Sampler"] = f"{fit.method}, {sizes['chain']} chains of {sizes['draw']:,} draws{details}"
    facts["Diagnostics"] = str(fit.diagnostics)
    return facts | (findings(fit.recipe, fit) if origin.has_recipe else {})


def _priors(fit: Posterior) -> list[str]:
    if not fit.graph.origin.has_recipe:
        return [rv.str_repr() for rv in fit.graph.free if hasattr(rv, "str_repr")]
    lines = [f"{name} ~ {prior}" for name, prior in fit.priors.items()]
    hidden = len(lines) - 2 * _LONGEST
    return lines if hidden <= 0 else [*lines[:_LONGEST], f"({hidden} more)", *lines[-_LONGEST:]]


def _estimates(fit: Posterior) -> tuple[pd.DataFrame, str]:
    """The formatted summary, and a line about what it leaves out."""
    names, by_group = fit.shown, set(fit.graph.declared.factors)
    shown = [
        name
        for name in names
        if fit.draws[name][0].size <= _LONGEST and by_group.isdisjoint(fit.posterior[name].dims)
    ]
    short = [name for name in names if fit.draws[name][0].size <= 10 * _LONGEST]
    shown = shown or short or names[:1]
    table = fit.summary(shown)
    reading = fit.recipe.reading() if fit.graph.origin.has_recipe else ""
    formats = {"ess_bulk": "{:.0f}", "ess_tail": "{:.0f}", "r_hat": "{:.3f}"}
    table = table.apply(lambda column: column.map(formats.get(str(column.name), "{:.4g}").format))
    rest = [name for name in names if name not in shown]
    remarks = [f"{reading}."] if reading else []
    if rest:
        remarks.append(f"summary() also has {', '.join(rest)}.")
    return table, " ".join(remarks)


def as_text(fit: Posterior) -> str:
    """The printed form."""
    facts = _facts(fit)
    width = max(map(len, facts)) + 2
    table, remark = _estimates(fit)
    lines = [f"{key + ':':<{width}}{value}" for key, value in facts.items()]
    lines += [f"WARNING: {note}" for note in fit.notes]
    lines += ["Priors:", *(f"  {line}" for line in _priors(fit)), "", table.to_string(), remark]
    return "\n".join(lines).rstrip()


def as_html(fit: Posterior) -> str:
    """The notebook form. The classes keep MathJax from reading a label's dollars as maths."""
    table, remark = _estimates(fit)
    facts = "<br>".join(
        f"<b>{escape(key)}:</b> {escape(value)}" for key, value in _facts(fit).items()
    )
    notes = "".join(f'<p role="alert"><b>Warning:</b> {escape(note)}</p>' for note in fit.notes)
    priors = escape("\n".join(_priors(fit)))
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><p>{facts}</p>{notes}'
        f"<details><summary>Priors</summary><pre>{priors}</pre></details>"
        f"{table.to_html(border=0)}<p>{escape(remark)}</p></div>"
    )
