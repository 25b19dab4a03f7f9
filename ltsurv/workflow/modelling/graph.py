"""A model's densities as functions of arrays of draws."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob import conditional_logp
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors

from .. import seeds
from ..evaluation import Batched, BoundBatch, Draws, RowWise, graphs, narrowed
from .builder import logged
from .origin import Origin


class ModelGraph:
    """A model with the data that it held at one moment.

    Everything derived from the graph is cached under the graph's structure, so a second model of
    the same form, on any data, builds and compiles nothing.
    """

    def __init__(self, model: pm.Model) -> None:
        if not isinstance(model, pm.model.core.BaseModel):
            raise TypeError(
                f"Expected a PyMC model, not {type(model).__name__}. Make one with a factory such "
                "as lt.regression(data, ...)."
            )
        self.model = model
        self.origin = Origin.of(model)
        self.declared, self.terms = self.origin.declared, self.origin.declared.terms
        self.free = list(model.free_RVs)
        self.named = [*self.free, *model.deterministics]
        self.factors = [*model.observed_RVs, *model.potentials]
        self._forward = [
            transform.forward(rv, *rv.owner.inputs) if transform else rv
            for rv, transform in ((rv, model.rvs_to_transforms[rv]) for rv in self.free)
        ]
        backward = [
            transform.backward(model.rvs_to_values[rv], *rv.owner.inputs)
            for rv in self.free
            if (transform := model.rvs_to_transforms[rv])
        ]
        observed = [model.rvs_to_values[rv] for rv in model.observed_RVs]
        by_row = [v for term in self.terms for v in (term.pointwise, *term.inputs)]
        roots = [*self.named, *self.factors, *self._forward, *backward, *observed, *by_row]
        key, self.inputs = graphs.structure(roots)
        self._key = (key, len(self.free), len(self.named), len(self.factors), len(self.terms))
        self.data = [variable.get_value(borrow=True) for variable in self.inputs]
        self._row_inputs = [[self.inputs.index(v) for v in term.inputs] for term in self.terms]

    def cached[T](self, purpose: Any, build: Callable[[], T]) -> T:
        """Build something that depends only on the model's structure."""
        return graphs.cached((self._key, purpose), build)

    @property
    def values(self) -> list[Any]:
        """The unconstrained counterparts of the free variables."""
        return [self.model.rvs_to_values[rv] for rv in self.free]

    def joint(self) -> tuple[Variable, list[RowWise]]:
        """The log posterior in unconstrained values: what is not row-wise, and what is."""
        in_terms = {variable for term in self.terms for variable in term.variables}
        rest = [*self.free, *(v for v in self.factors if v not in in_terms)]
        pointwise = self.model.replace_rvs_by_values([term.pointwise for term in self.terms])
        by_row = [term.inputs for term in self.terms]
        return self.model.logp(vars=rest), list(zip(pointwise, by_row, strict=True))

    @cached_property
    def distinct(self) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """The data with each term's identical rows merged, and the weights of the rows left."""
        data, weights = list(self.data), []
        for term, positions in zip(self.terms, self._row_inputs, strict=True):
            first, slot = distinct_rows([data[i] for i in positions])
            weights.append(np.bincount(slot, self.declared.weights[term.rows]))
            if len(first) < len(slot):
                for i in positions:
                    data[i] = data[i][first]
        return data, weights

    @property
    def content(self) -> list[Any]:
        """What sets this posterior apart from others, as `seeds.generator` takes it.

        A row of weight n gives the same as n rows, and so rounding in a prior must not count.
        """
        data, weights = self.distinct
        by_row = {position for positions in self._row_inputs for position in positions}
        values = {
            variable: value if i in by_row or not self.terms else narrowed(value)
            for i, (variable, value) in enumerate(zip(self.inputs, data, strict=True))
        }
        in_terms = {variable for term in self.terms for variable in term.variables}
        rest = [variable for variable in self.factors if variable not in in_terms]
        observed = [self.model.rvs_to_values[v] for v in rest if v in self.model.rvs_to_values]
        roots = [*self.free, *rest, *observed, *(term.pointwise for term in self.terms)]
        return [seeds.described(roots, values), [rv.name for rv in self.free], weights]

    def posterior(self, *, prior: bool = True, single: bool = False) -> BoundBatch:
        """The log posterior of unconstrained values, to be summed with the `distinct` weights."""

        def build() -> Batched:
            rest, terms = self.joint()
            if not prior:
                stated = [] if self.terms else self.model.observed_RVs
                rest = self.model.logp(vars=stated) if stated else pt.constant(0.0)
            return Batched(self.values, self.inputs, [rest], terms, single=single)

        return self.cached(("posterior", prior, single), build).bind(self.distinct[0])

    def constrain(self, values: Sequence[np.ndarray | None]) -> dict[str, np.ndarray]:
        """The free variables and Deterministics, from draws of the unconstrained values.

        If those of the group effects are None, whatever has a value for each group is left out.
        """
        known = {
            v: array for v, array in zip(self.values, values, strict=True) if array is not None
        }
        whole = len(known) == len(values)
        named = self.named if whole else self.declared.shared_by_groups(self.named)
        given = {v.name: array for v, array in known.items()}
        derived = [variable for variable in named if variable.name not in given]

        def build() -> Batched:
            return Batched(list(known), self.inputs, self.model.replace_rvs_by_values(derived))

        if derived:
            bound = self.cached(("constrain", whole), build).bind(self.data)
            arrays = bound.outputs(list(known.values()))
            given |= {v.name: array for v, array in zip(derived, arrays, strict=True)}
        return {variable.name: given[variable.name] for variable in named}

    def monitored(self, available: Iterable[str], *, exact: bool = True) -> list[str]:
        """The variables whose convergence is checked: the free ones, and effects as reported.

        Effects that allow it are taken to have been drawn ``exact``ly, and need no check.
        """
        declared, present = self.declared, set(available)
        names = [rv.name for rv in self.free if rv.name not in declared.latent]
        if not (names and exact and declared.exact and self.origin.intact):
            names += declared.effects()
        return [name for name in dict.fromkeys(names) if name in present]

    def unconstrain(self, draws: Draws) -> list[np.ndarray]:
        """The unconstrained values, from draws of the free variables."""
        return self.evaluate("unconstrain", lambda: self._forward, self.with_latent(draws))

    def with_latent(self, draws: Draws) -> Draws:
        """Draws of the group effects, with the free variables in which those are sampled."""
        builder = self.declared
        if draws.keys() >= set(builder.latent):
            return draws

        def latent() -> list[Any]:
            found = {k: v for each in builder.populations for k, v in each.to_latent().items()}
            return [found[name] for name in builder.latent]

        arrays = self.evaluate("latent", latent, draws)
        return {**draws, **dict(zip(builder.latent, arrays, strict=True))}

    def completed(self, draws: Draws) -> Draws:
        """A factory's variables that are missing from some draws, but follow from them."""
        if not self.origin.has_recipe:
            return {}
        logs = (name for name in self.declared.logs if logged(name) not in draws)
        found = {logged(name): np.log(draws[name]) for name in logs if name in draws}
        known = [v for v in self.named if v.name in draws or v.name in found]
        lacking = set(self.free) - set(known)
        wanted = [
            variable
            for variable in self.model.deterministics
            if variable not in known and lacking.isdisjoint(ancestors([variable], blockers=known))
        ]
        if wanted:
            arrays = self.evaluate("completed", lambda: wanted, {**draws, **found})
            found |= {v.name: array for v, array in zip(wanted, arrays, strict=True)}
        return found

    def determined_by(self, draws: Draws) -> bool:
        """Whether some draws fix every free variable."""
        latent, effects = self.declared.latent, self.declared.effects()
        return draws.keys() >= {*effects, *(rv.name for rv in self.free if rv.name not in latent)}

    def log_densities(self, variables: Sequence[Any]) -> list[Any]:
        """The log densities of free or observed variables, as expressions of the free ones."""
        # pm.logp may copy a variable's parents, which would cut them off from their draws.
        stand_ins = {rv: rv.type() for rv in self.free}
        own = {v: self.model.rvs_to_values[v] for v in variables if v not in stand_ins}
        values = stand_ins | own
        found = conditional_logp(values)
        originals = {s: rv for rv, s in stand_ins.items()}
        return graphs.rebuild([found[values[v]] for v in variables], originals)

    def log_prior(self, draws: Draws) -> dict[str, np.ndarray]:
        """The log prior density of each free variable that is not a group's effect."""
        skipped = set(self.declared.latent)
        top = [rv for rv in self.free if rv.name not in skipped]
        arrays = self.evaluate("prior", lambda: self.log_densities(top), draws)
        return {rv.name: array for rv, array in zip(top, arrays, strict=True)}

    def prepare(
        self,
        purpose: Any,
        draws: Draws,
        build: Callable[[], tuple[Sequence[Any], Sequence[RowWise]]],
    ) -> tuple[Batched, list[str]]:
        """Expressions of the named variables in ``draws``, and the names that they need."""
        known = [variable for variable in self.named if variable.name in draws]

        def batch() -> tuple[Batched, list[str]]:
            outputs, terms = build()
            used = set(ancestors([*outputs, *(term for term, _ in terms)], blockers=known))
            if missing := [rv.name for rv in self.free if rv in used and rv not in set(known)]:
                raise ValueError(f"The draws lack {missing}. Are they from this model?")
            needed = [variable for variable in known if variable in used] or known[:1]
            return Batched(needed, self.inputs, outputs, terms), [v.name for v in needed]

        return self.cached((purpose, tuple(variable.name for variable in known)), batch)

    def evaluate(
        self, purpose: Any, outputs: Callable[[], Sequence[Any]], draws: Draws
    ) -> list[np.ndarray]:
        """Evaluate expressions of the model's variables at each draw."""
        batched, names = self.prepare(purpose, draws, lambda: (outputs(), ()))
        return batched.bind(self.data).outputs([draws[name] for name in names])


def distinct_rows(arrays: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The first of each set of identical rows, and each row's position among those."""
    count = len(arrays[0])
    columns = [column for array in arrays for column in array.reshape(count, -1).T]
    slot = np.zeros(count, dtype=np.int64)
    for column in columns:
        codes, values = pd.factorize(column)
        slot, seen = pd.factorize(slot * len(values) + codes)
        if len(seen) == count:
            return slot, slot
    return np.unique(slot, return_index=True)[1], slot
