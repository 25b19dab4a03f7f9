"""Choose a sampler, run it, and check the result."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pymc as pm

from . import independence, limits, nuts, parallel
from .density import Density
from .diagnostics import GOOD_R_HAT, Diagnostics, diagnose
from .errors import SamplingError, check_choice
from .fits import Fit, monitored
from .independence import Chains
from .recipe import Recipe
from .seeds import Seed as Seed
from .seeds import generator
from .target import MOST_WHITENED, Target

_MOST_INDEPENDENT, _MOST_LATENT = 64, 24  # dimensions, and those among them that are group effects
_LEAST_EFFICIENCY = 0.1
_GOOD_K = 0.5
_ACCEPTANCE = (0.8, 0.95, 0.99)


@dataclass(frozen=True)
class Settings:
    """How to sample. A refit takes them from the fit that it repeats."""

    method: str = "auto"
    draws: int = 1000
    chains: int = 4
    tune: int | None = None
    target_accept: float | None = None

    def __post_init__(self) -> None:
        check_choice("method", self.method, ("auto", "nuts", "independence"))
        for name in ("draws", "chains", "tune"):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, int | np.integer) and value > 0):
                raise ValueError(f"{name} must be a positive whole number, not {value!r}.")
        if self.target_accept is not None and not 0 < self.target_accept < 1:
            raise ValueError(f"target_accept must be between 0 and 1, not {self.target_accept}.")


class Run(NamedTuple):
    """Checked draws, as plain arrays that can travel between processes."""

    method: str
    draws: dict[str, np.ndarray]
    stats: dict[str, np.ndarray]
    details: dict[str, float]
    diagnostics: Diagnostics


def run(density: Density, settings: Settings, seed: Seed) -> Run:
    """Sample a posterior."""
    rng = generator(seed, *_content(density))
    target = Target(density)
    limits.DRAW_VALUES.check(
        settings.chains * settings.draws * sum(map(prod, target.shapes)),
        "The draws would hold",
        "Ask for fewer draws.",
    )
    target.check_start()
    with parallel.one_blas_thread():
        if settings.method != "nuts" and (found := _try_independence(target, settings, rng)):
            return found
        return _run_nuts(target, settings, rng)


def _content(density: Density) -> list[Any]:
    """What sets one posterior apart from another: its graph, its data and their weights."""
    model, statement = density.model, density.statement
    observed = [model.rvs_to_values[rv] for rv in model.observed_RVs]
    graph = [*density.free, *density.factors, *observed]
    return [graph, [rv.name for rv in density.free], statement.weights if statement else None]


def _checked(method: str, target: Target, chains: Chains, rng: np.random.Generator) -> Run:
    count = chains.stats["diverging"].size
    draws = target.draws(chains.points.reshape(count, target.size), rng)
    watched = [draws[name] for name in monitored(target.density, draws)]
    return Run(
        method, draws, chains.stats, chains.details, diagnose(watched, chains.stats["diverging"])
    )


def _try_independence(target: Target, settings: Settings, rng: np.random.Generator) -> Run | None:
    """Run the independence sampler. Unless it was asked for, give up if it cannot prove itself."""
    forced = settings.method == "independence"
    too_many = target.size > _MOST_INDEPENDENT or target.size - target.leading > _MOST_LATENT
    if too_many and not forced:
        return None
    if target.mode is None or target.size > 10 * MOST_WHITENED:
        if forced:
            raise SamplingError(
                f"The independence sampler needs one interior mode and at most {MOST_WHITENED} "
                'parameters, and this posterior does not offer that. Use method="nuts".'
            )
        return None
    proposal, efficiency = independence.pilot(target, target.mode, rng)
    thin = independence.thinning_for(target, efficiency)
    needed = min(1000, settings.chains * settings.draws / 4)
    # Short chains fail R-hat by chance even when their draws are independent. NUTS would too.
    highest = 1 + (GOOD_R_HAT - 1) * max(1, 1000 / settings.draws)
    for _ in range(3):
        if not forced and efficiency < _LEAST_EFFICIENCY:
            return None
        chains, batch = independence.sample(
            target, proposal, thin, settings.chains, settings.draws, rng
        )
        result = _checked("independence", target, chains, rng)
        found = result.diagnostics
        mixed = found.r_hat < highest and min(found.ess_bulk, found.ess_tail) >= needed
        if mixed and chains.details["pareto_k"] < _GOOD_K:
            return result
        proposal, efficiency = batch.refined(patches=3), batch.efficiency
        thin = max(thin + (not mixed), independence.thinning_for(target, max(efficiency, 0.2)))
    return result if forced else None


def _run_nuts(target: Target, settings: Settings, rng: np.random.Generator) -> Run:
    """Run NUTS and, if it fails its checks, again with what it learnt and with shorter steps."""
    geometry = target.mode
    # A whitened target needs little more than its step size tuned.
    tune = settings.tune or (200 if geometry and target.guided else 800)
    for acceptance in [settings.target_accept] if settings.target_accept else _ACCEPTANCE:
        chains = nuts.sample(
            target,
            geometry,
            chains=settings.chains,
            draws=settings.draws,
            tune=tune,
            target_accept=acceptance,
            rng=rng,
        )
        result = _checked("nuts", target, chains, rng)
        found = result.diagnostics
        too_short = settings.draws < 500 and not found.divergences
        # Chains that sit in different modes must stay apart, for the warning to see them.
        if found.converged or too_short or not found.r_hat < 1.2:
            break
        points = chains.points.reshape(-1, target.size)
        if 0 < target.leading <= min(found.ess_bulk / 5, MOST_WHITENED):
            covariance = np.atleast_2d(np.cov(points[:, : target.leading].T))
            geometry = points.mean(axis=0), np.linalg.cholesky(covariance)
        tune = settings.tune or 800
    return result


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
    method : {"auto", "nuts", "independence"}
        "independence" is exact Metropolis-Hastings with Student-t proposals around the mode, and
        compiles nothing. "auto" keeps its result only if the Pareto k of its importance ratios is
        under 0.5, R-hat is under 1.01, and the bulk and tail ESS reach 1,000 (the last two are
        eased in proportion for fewer draws). Otherwise it runs NUTS.
    draws, chains : int
        The draws kept from each chain, and the number of chains.
    cores : int, optional
        Threads to use. The default is all, and the draws do not depend on it.
    random_seed : int, optional
        The same call gives the same draws. Fits of other data, models or priors are independent
        of them, even under the same seed.
    progressbar : bool
        Show a bar on work that lasts more than two seconds.
    tune, target_accept : optional
        NUTS's warm-up and acceptance rate. By default a run that fails its checks is repeated at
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

    Examples
    --------
    >>> fit = lt.fit(lt.paper.model("ltw"), random_seed=1)
    >>> round(float(fit.posterior["k"].mean()), 1)
    0.9
    """
    settings = Settings(method, draws, chains, tune, target_accept)
    density = Density(model)
    with parallel.settings(cores, progressbar):
        return Fit.from_run(density, run(density, settings, random_seed), settings)


def _run_source(task: tuple[Recipe | pm.Model, Settings, Seed]) -> Run:
    source, settings, seed = task
    return run(Density(source.model() if isinstance(source, Recipe) else source), settings, seed)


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
    densities = {name: Density(model) for name, model in models.items()}
    seeds = generator(random_seed).spawn(len(models))
    tasks = [
        (d.statement.recipe if executor and d.statement and not d.extended else d.model, chosen, s)
        for d, s in zip(densities.values(), seeds, strict=True)
    ]
    with parallel.settings(progressbar=progressbar):
        runs = parallel.on_executor(_run_source, tasks, executor, "Fitting")
    return {
        name: Fit.from_run(density, result, chosen, f"{name}: ")
        for (name, density), result in zip(densities.items(), runs, strict=True)
    }
