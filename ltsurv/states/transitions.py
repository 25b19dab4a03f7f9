"""A multi-state fit's transitions, each as a fit of its own."""

from typing import Any
from weakref import WeakKeyDictionary

from ..parameters import within
from ..workflow import Fit
from ..workflow.modelling import ModelGraph, build
from .recipe import MultistateRecipe

_made: WeakKeyDictionary[Fit, dict[int, Fit]] = WeakKeyDictionary()


def multistate_recipe(fit: Fit) -> MultistateRecipe:
    """The recipe of a multi-state model. Anything else is refused."""
    if not isinstance(fit, Fit) or not isinstance(fit.recipe, MultistateRecipe):
        raise TypeError("This needs a fit of lt.multistate. For one kind of event, see survival.")
    return fit.recipe


def transition(fit: Fit, which: Any) -> Fit:
    """One transition of a multi-state fit, as a fit of `regression` to the rows at risk of it.

    Use it for that transition's `hazard`, `residuals` and plots. Its `survival` ignores the other
    ways out of the state, so one minus that is not a risk: `cumulative_incidence` is.

    Parameters
    ----------
    fit : Fit
        Of `multistate`.
    which : (from, to) or label
        One state will do, if only one transition enters it.

    Examples
    --------
    >>> model = lt.multistate(lt.datasets.mgus(), time="years", event="cause", censored="none")
    >>> lt.hazard(lt.transition(lt.fit(model, random_seed=1), "progression"), times=5).dims
    ('chain', 'draw', 'row')
    """
    states = multistate_recipe(fit).states
    move, *others = states.named(which)
    if others:
        raise ValueError(f"Several transitions enter {which!r}. Name one as (from, to).")
    return part_of(fit, states.moves.index(move))


def part_of(fit: Fit, position: int) -> Fit:
    """The `transition` at a position among the moves."""
    made = _made.setdefault(fit, {})
    if position not in made:
        part, recipe = list(multistate_recipe(fit).parts.items())[position]
        priors = {
            name: prior.moved(within(part, prior.plus), prior.where)
            for name, prior in within(part, fit.priors).items()
        }
        graph = ModelGraph(build(recipe.under(priors)))
        posterior = fit.posterior[list(within(part, {k: k for k in fit.draws}).values())]
        names = within(part, {str(name): name for name in posterior.variables})
        posterior = posterior.rename({old: new for new, old in names.items()})
        for factor in recipe.factors:
            everyone = fit.graph.declared.factors[factor.dim].labels.categories
            posterior = posterior.isel({factor.dim: everyone.get_indexer(factor.labels.categories)})
        run = fit.method, fit.details, fit.diagnostics, fit.settings
        made[position] = Fit.assemble(graph, {"posterior": posterior}, *run)
    return made[position]
