"""Choose a sampler, run it, and check the result."""

from collections.abc import Sequence
from math import ceil, prod

import numpy as np

from .. import imports, limits, parallel
from ..errors import SamplingError
from ..modelling import MOST_WHITENED, FlatPosterior, ModelGraph
from ..numerics import FEW, MOST_MODES, diagnose, worth_having
from ..seeds import Seed, generator
from . import independence, multimodal, nuts
from .independence import Chains
from .runs import LONGEST, Run, Settings, checked, further, joined, side_by_side

_MOST_INDEPENDENT, _MOST_LATENT = 64, 24  # dimensions, and those among them that are group effects
_LEAST_EFFICIENCY = 0.1
_GOOD_K = 0.5
_ACCEPTANCE = (0.8, 0.95, 0.99)
_FEWEST_LENGTHENED = 500  # draws a chain; fewer are a trial run, which should stay quick
_STUCK = 1.2  # an R-hat that more draws will not mend
_COMPARABLE = (-4.0, 10.0)  # how far another peak may lie below or above the sampled one
_MOVES = 3
_MOST_ROWS_AT_ONCE = 3000
_GIBBS_TUNE = 150  # sweeps

Geometry = tuple[np.ndarray, np.ndarray] | None


def run(graph: ModelGraph, settings: Settings, seed: Seed) -> Run:
    """Sample a posterior."""
    rng = generator(seed, *graph.content)
    target = FlatPosterior(graph)
    limits.DRAW_VALUES.check(
        settings.chains * settings.draws * sum(map(prod, target.shapes)),
        "The draws would hold",
        "Ask for fewer draws.",
    )
    target.check_start()
    with parallel.one_blas_thread():
        regression = graph.origin.intact and graph.declared.predictor is not None
        # Proposals for the whole vector need no compiling, but the Gibbs sampler scales better.
        small = not regression or target.rows <= _MOST_ROWS_AT_ONCE
        result = None
        if settings.method == "independence" or (settings.method == "auto" and small):
            result = _try_independence(target, settings, rng)
        wanted = settings.method == "gibbs" or (settings.method == "auto" and regression)
        if not result and wanted and (result := _try_gibbs(target, settings, rng)):
            return result
        result = result or _nuts_in_every_mode(target, settings, rng)
    found = result.diagnostics
    if len(target.modes) >= MOST_MODES:
        return result.noting(unweighed=multimodal.describe(target, [p.point for p in target.modes]))
    # With few parameters, our own search has weighed the modes that the factory saw.
    weighed = len(target.modes) > 1 and target.size == target.shared_size <= FEW
    return result if weighed else result.noting(unweighed=found.unweighed or target.rival_modes)


def _try_independence(
    target: FlatPosterior, settings: Settings, rng: np.random.Generator
) -> Run | None:
    """Run the independence sampler. Unless it was asked for, give up if it cannot prove itself."""
    forced = settings.method == "independence"
    too_many = target.size > _MOST_INDEPENDENT or target.size - target.shared_size > _MOST_LATENT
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
        size = (settings.chains, settings.draws)
        chains, batch = independence.sample(target, proposal, thin, *size, rng)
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


def _try_gibbs(target: FlatPosterior, settings: Settings, rng: np.random.Generator) -> Run | None:
    """Run the Gibbs sampler, for longer if need be. If it fails, leave a small model to NUTS."""
    graph, forced = target.graph, settings.method == "gibbs"
    with imports.without_collection():
        from .gibbs.sampler import prepared
    if (sampler := prepared(graph, settings.chains, rng)) is None:
        if forced:
            raise SamplingError(
                "The Gibbs sampler needs a multilevel regression with group terms, as its factory "
                "made it, and coefficients whose priors have no bounds, are no horseshoe and hold "
                'no Prior. Use method="auto".'
            )
        return None
    cheap = target.rows <= _MOST_ROWS_AT_ONCE
    thin, tune, first = 1 + cheap, settings.tune or _GIBBS_TUNE * (1 + cheap), True
    trial = settings.draws < _FEWEST_LENGTHENED / (1 + cheap)
    longest, diverging = LONGEST * thin, np.zeros((settings.chains, settings.draws), bool)
    while True:
        draws = sampler.sample(settings.draws, thin, tune, climb=first)
        found = diagnose(
            {k: draws[k] for k in graph.monitored(draws, exact=False)}, diverging, graph.model
        )
        shortfall = max(found.shortfall, cheap * min(1000, diverging.size / 4) / found.ess)
        if not 1 < shortfall < np.inf or thin == longest or trial:
            break
        del draws
        thin = min(longest, ceil(1.5 * thin * shortfall))
        tune, first = _GIBBS_TUNE * thin, False
    if cheap and not (forced or found.converged or trial):
        return None
    return Run("gibbs", draws, {"diverging": diverging}, {"sweeps_per_draw": thin}, found)


def _nuts_in_every_mode(target: FlatPosterior, settings: Settings, rng: np.random.Generator) -> Run:
    """Share the chains among the modes. They weigh those rightly only if they cross over."""
    if not target.modes:
        return _nuts_unguided(target, settings, rng)
    peaks = [target.modes[i] for i in worth_having(np.array([p.mass for p in target.modes]))]
    starts = [(p.point, p.root if target.mode else np.empty((0, 0))) for p in peaks]
    result, chains = _run_nuts(target, starts, settings, rng)
    if len(peaks) == 1 or multimodal.chains_cross(peaks, chains.points):
        return result.noting(modes=len(peaks) if target.mode else 1)
    return result.noting(unweighed=multimodal.describe(target, [peak.point for peak in peaks]))


def _nuts_unguided(target: FlatPosterior, settings: Settings, rng: np.random.Generator) -> Run:
    """Run NUTS where no mode is known, and then look for one that the chains never reached."""
    start: Geometry = None
    for _ in range(_MOVES):
        result, chains = _run_nuts(target, [start], settings, rng)
        points = chains.points.reshape(-1, target.size)
        if result.diagnostics.r_hat > _STUCK:
            points = chains.points[chains.stats["lp"].mean(axis=1).argmin()]
        others = [] if target.graph.origin.intact else multimodal.beyond(target, points)
        if not others or others[0].mass < _COMPARABLE[0]:
            return result
        if others[0].mass < _COMPARABLE[1]:
            break
        moves = [peak.point - points[-1] for peak in others if peak.mass >= _COMPARABLE[1]]
        start = points[-1] + sum(moves), np.empty((0, 0))
    return result.noting(unweighed=multimodal.describe(target, [points[-1], others[0].point]))


def _run_nuts(
    target: FlatPosterior, starts: Sequence[Geometry], settings: Settings, rng: np.random.Generator
) -> tuple[Run, Chains]:
    """Run NUTS. A run that is only short goes on, and one that diverges takes shorter steps."""
    acceptances = [settings.target_accept] if settings.target_accept else list(_ACCEPTANCE)
    # A whitened target needs little more than its step size tuned.
    tune = settings.tune or (200 if target.mode and target.graph.origin.intact else 800)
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
        if len(starts) == 1 and 0 < target.shared_size <= min(found.ess_bulk / 5, MOST_WHITENED):
            covariance = np.atleast_2d(np.cov(points[:, : target.shared_size].T))
            starts = [(points.mean(axis=0), np.linalg.cholesky(covariance))]
        tune = settings.tune or 800
