"""Fit one model, or several."""

from collections.abc import Mapping
from typing import Any

import pymc as pm

from .. import parallel
from ..modelling import ModelGraph, Recipe, build
from ..samplers import Run, Settings, run
from ..seeds import Seed, generator
from .fits import Fit


def fit(
    model: pm.Model,
    *,
    method: str = "auto",
    draws: int = 1000,
    chains: int = 4,
    cores: int | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
    tune: int | None = None,
    target_accept: float | None = None,
) -> Fit:
    """Sample a model's posterior, and check the draws.

    Parameters
    ----------
    model : pm.Model
        A factory's model, or any PyMC model whose free variables are continuous.
    method : {"auto", "nuts", "independence", "gibbs"}
        "independence" is exact Metropolis-Hastings with Student-t proposals around the modes, and
        compiles nothing. "auto" keeps its result only if the Pareto k of its importance ratios is
        under 0.5, R-hat passes, and the bulk and tail ESS reach 1,000 (the last two are
        eased in proportion for fewer draws). Otherwise it runs "gibbs", which moves blocks of group
        effects, on a multilevel regression, and NUTS on any other model.
    draws, chains : int
        The draws kept from each chain, and the number of chains. A run that is only too short to
        pass its checks goes on, and is thinned to this many draws.
    cores : int, optional
        Threads to use. The default is all, and the draws do not depend on it.
    random_seed : int, optional
        The same call gives the same draws. Fits of other data, models or priors are independent
        of them, even under the same seed.
    progressbar : bool
        Show a bar on work that lasts more than two seconds.
    tune, target_accept : optional
        The warm-up, and NUTS's acceptance rate. By default a run that diverges is repeated at
        an acceptance rate of 0.95, and then of 0.99.

    Returns
    -------
    Fit

    Warns
    -----
    ConvergenceWarning
        If the draws fail their checks.
    PriorWarning
        If an estimate rests on the prior alone.
    FitWarning
        If a fitted curve clearly does not describe the data.

    Examples
    --------
    >>> fit = lt.fit(lt.paper.model("ltw"), random_seed=1)
    >>> round(float(fit.posterior["k"].mean()), 1)
    0.9
    """
    settings = Settings(method, draws, chains, tune, target_accept)
    graph = ModelGraph(model)
    with parallel.settings(cores, progressbar):
        return Fit.from_run(graph, run(graph, settings, random_seed), settings)


def _run_source(task: tuple[Recipe | pm.Model, Settings, Seed]) -> Run:
    source, settings, seed = task
    return run(ModelGraph(build(source) if isinstance(source, Recipe) else source), settings, seed)


def fit_all(
    models: Mapping[str, pm.Model],
    *,
    executor: Any = None,
    random_seed: Seed = None,
    progressbar: bool = True,
    **settings: Any,
) -> dict[str, Fit]:
    """Fit several models, for `compare`.

    Parameters
    ----------
    models : mapping of str to pm.Model
    executor : optional
        A ``concurrent.futures`` executor or a Dask client. The draws do not depend on it.
    random_seed, progressbar, **settings
        As in `fit`: ``method``, ``draws``, ``chains``, ``tune`` and ``target_accept``.

    Examples
    --------
    >>> fits = lt.fit_all({name: lt.paper.model(name) for name in ("lte", "ltw")}, random_seed=1)
    >>> list(fits)
    ['lte', 'ltw']
    """
    chosen = Settings(**settings)
    graphs = {name: ModelGraph(model) for name, model in models.items()}
    seeds = generator(random_seed).spawn(len(models))
    tasks = [
        (d.origin.recipe if executor and d.origin.intact else d.model, chosen, s)
        for d, s in zip(graphs.values(), seeds, strict=True)
    ]
    with parallel.settings(progressbar=progressbar):
        runs = parallel.on_executor(_run_source, tasks, executor, "Fitting")
    return {
        name: Fit.from_run(density, result, chosen, f"{name}: ")
        for (name, density), result in zip(graphs.items(), runs, strict=True)
    }
