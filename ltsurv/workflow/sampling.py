"""Choose a sampler, run it, and check the result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import pymc as pm

from . import independence, limits, multimodal, nuts, parallel
from .density import Density
from .errors import SamplingError, check_choice
from .fits import Fit
from .independence import Chains
from .recipe import Recipe
from .runs import Run as Run
from .runs import checked, further, joined, side_by_side
from .search import FEW, MOST_MODES, worth_having
from .seeds import Seed as Seed
from .seeds import generator
from .target import MOST_WHITENED, Target

_MOST_INDEPENDENT, _MOST_LATENT = 64, 24  # dimensions, and those among them that are group effects
_LEAST_EFFICIENCY = 0.1
_GOOD_K = 0.5
_ACCEPTANCE = (0.8, 0.95, 0.99)
_FEWEST_LENGTHENED = 500  # draws a chain; fewer are a trial run, which should stay quick
_STUCK = 1.2  # an R-hat that more draws will not mend
_COMPARABLE = (-4.0, 10.0)  # how far another peak may lie below or above the sampled one
_MOVES = 3

Geometry = tuple[np.ndarray, np.ndarray] | None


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


def run(density: Density, settings: Settings, seed: Seed) -> Run:
    """Sample a posterior."""
    rng = generator(seed, *density.content)
    target = Target(density)
    limits.DRAW_VALUES.check(
        settings.chains * settings.draws * sum(map(prod, target.shapes)),
        "The draws would hold",
        "Ask for fewer draws.",
    )
    target.check_start()
    with parallel.one_blas_thread():
        result = _try_independence(target, settings, rng) if settings.method != "nuts" else None
        result = result or _nuts_in_every_mode(target, settings, rng)
    found = result.diagnostics
    if len(target.modes) >= MOST_MODES:
        return result.noting(unweighed=multimodal.describe(target, [p.point for p in target.modes]))
    # With few parameters, our own search has weighed the modes that the factory saw.
    weighed = len(target.modes) > 1 and target.size == target.leading <= FEW
    return result if weighed else result.noting(unweighed=found.unweighed or target.rival_modes)


def _try_independence(target: Target, settings: Settings, rng: np.random.Generator) -> Run | None:
    """Run the independence sampler. Unless it was asked for, give up if it cannot prove itself."""
    forced = settings.method == "independence"
    too_many = target.size > _MOST_INDEPENDENT or target.size - target.leading > _MOST_LATENT
    if too_many and not forced:
        return None
    if target.mode is None or target.size > 10 * MOST_WHITENED:
        if forced:
            raise SamplingError(
                f"The independence sampler needs interior modes and at most {MOST_WHITENED} "
                'parameters, and this posterior does not offer that. Use method="nuts".'
            )
        return None
    if several := len(target.modes) > 1:
        proposal, efficiency, modes = multimodal.mixture(target, rng)
    else:
        (proposal, efficiency), modes = independence.pilot(target, target.mode, rng), 1
    thin, earlier, length = independence.thinning_for(target, efficiency), None, 0
    needed = min(1000, settings.chains * settings.draws / 4)
    for _ in range(3):
        if not forced and efficiency < _LEAST_EFFICIENCY:
            return None
        chains, batch = independence.sample(
            target, proposal, thin, settings.chains, settings.draws, rng
        )
        length += thin
        if earlier:
            chains = joined(earlier, chains, 1 - thin / length)
            chains.details["proposals_per_draw"] = length
        result = checked("independence", target, chains, rng).noting(modes=modes)
        found = result.diagnostics
        # Short chains fail R-hat by chance even when their draws are independent. NUTS would too.
        highest = 1 + (found.highest_r_hat - 1) * max(1, 1000 / settings.draws)
        mixed = found.r_hat < highest and found.ess >= needed
        covered = chains.details["pareto_k"] < _GOOD_K
        if mixed and covered:
            return result
        # Chains whose proposals missed a tail are not merely short, and are not kept.
        earlier, length = (chains, length) if covered else (None, 0)
        proposal, efficiency = proposal if several else batch.refined(patches=3), batch.efficiency
        thin = max(thin + (not mixed), independence.thinning_for(target, max(efficiency, 0.2)))
    return result if forced else None


def _nuts_in_every_mode(target: Target, settings: Settings, rng: np.random.Generator) -> Run:
    """Share the chains among the modes. They weigh those rightly only if they cross over."""
    if not target.modes:
        return _nuts_unguided(target, settings, rng)
    peaks = [target.modes[i] for i in worth_having(np.array([p.mass for p in target.modes]))]
    starts = [(p.point, p.root if target.mode else np.empty((0, 0))) for p in peaks]
    result, chains = _run_nuts(target, starts, settings, rng)
    if len(peaks) == 1 or multimodal.chains_cross(peaks, chains.points):
        return result.noting(modes=len(peaks) if target.mode else 1)
    return result.noting(unweighed=multimodal.describe(target, [peak.point for peak in peaks]))


def _nuts_unguided(target: Target, settings: Settings, rng: np.random.Generator) -> Run:
    """Run NUTS where no mode is known, and then look for one that the chains never reached."""
    start: Geometry = None
    for _ in range(_MOVES):
        result, chains = _run_nuts(target, [start], settings, rng)
        points = chains.points.reshape(-1, target.size)
        if result.diagnostics.r_hat > _STUCK:
            points = chains.points[chains.stats["lp"].mean(axis=1).argmin()]
        others = [] if target.guided else multimodal.beyond(target, points)
        if not others or others[0].mass < _COMPARABLE[0]:
            return result
        if others[0].mass < _COMPARABLE[1]:
            break
        moves = [peak.point - points[-1] for peak in others if peak.mass >= _COMPARABLE[1]]
        start = points[-1] + sum(moves), np.empty((0, 0))
    return result.noting(unweighed=multimodal.describe(target, [points[-1], others[0].point]))


def _run_nuts(
    target: Target, starts: Sequence[Geometry], settings: Settings, rng: np.random.Generator
) -> tuple[Run, Chains]:
    """Run NUTS. A run that is only short goes on, and one that diverges takes shorter steps."""
    acceptances = [settings.target_accept] if settings.target_accept else list(_ACCEPTANCE)
    # A whitened target needs little more than its step size tuned.
    tune = settings.tune or (200 if target.mode and target.guided else 800)
    earlier, length, more = None, 0, 1
    while True:
        parts = [
            nuts.sample(
                target,
                start,
                chains=len(range(position, settings.chains, len(starts))),
                draws=more * settings.draws,
                tune=tune,
                target_accept=acceptances[0],
                rng=rng,
            )
            for position, start in enumerate(starts[: settings.chains])
        ]
        chains, length = side_by_side(parts), length + more
        if earlier:
            chains = joined(earlier, chains, 1 - more / length)
            chains.details["thinning"] = length
        result = checked("nuts", target, chains, rng)
        found = result.diagnostics
        # Chains that sit in different modes must stay apart, for the warning to see them.
        if found.converged or not found.r_hat < _STUCK:
            return result, chains
        if found.divergences:
            earlier, length, more, acceptances = None, 0, 1, acceptances[1:]
        else:
            trial = settings.draws < _FEWEST_LENGTHENED
            earlier, more = chains, 0 if trial else further(found, chains, length)
        if not (acceptances and more):
            return result, chains
        points = chains.points.reshape(-1, target.size)
        if len(starts) == 1 and 0 < target.leading <= min(found.ess_bulk / 5, MOST_WHITENED):
            covariance = np.atleast_2d(np.cov(points[:, : target.leading].T))
            starts = [(points.mean(axis=0), np.linalg.cholesky(covariance))]
        tune = settings.tune or 800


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
        "independence" is exact Metropolis-Hastings with Student-t proposals around the modes, and
        compiles nothing. "auto" keeps its result only if the Pareto k of its importance ratios is
        under 0.5, R-hat passes, and the bulk and tail ESS reach 1,000 (the last two are
        eased in proportion for fewer draws). Otherwise it runs NUTS.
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
        NUTS's warm-up and acceptance rate. By default a run that diverges is repeated at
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
