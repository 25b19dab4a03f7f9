"""The No-U-Turn sampler, run by nutpie in coordinates that we have whitened."""

from typing import Any

import numpy as np

from ... import imports, parallel
from ...errors import SamplingError
from ...modelling import FlatPosterior
from ..independence import Chains

_STATS = ("diverging", "energy", "n_steps", "step_size")
_RENAMED = {
    "logp": "lp",
    "depth": "tree_depth",
    "mean_tree_accept": "acceptance_rate",
    "maxdepth_reached": "reached_max_treedepth",
}


def sample(
    target: FlatPosterior,
    geometry: tuple[np.ndarray, np.ndarray] | None,
    *,
    chains: int,
    draws: int,
    tune: int,
    target_accept: float,
    rng: np.random.Generator,
) -> Chains:
    """Run NUTS from scattered points, given a centre and a root of the shared covariance."""
    centre, root = geometry or (target.start, np.empty((0, 0)))
    with imports.without_collection():
        import nutpie
        import pyarrow

        from .routes import callback_for

        callback = callback_for(target, centre, root)

    def start(seed: int) -> np.ndarray:
        return np.random.default_rng(seed).uniform(-1.5, 1.5, target.size)

    done = [0]

    def count(progress: list[Any]) -> None:
        done[0] = sum(chain.finished_draws for chain in progress)

    with parallel.one_blas_thread(), parallel.progress("NUTS", chains * (tune + draws)) as report:
        run = nutpie.sample(
            callback.as_model(target.size, start),
            chains=chains,
            draws=draws,
            tune=tune,
            target_accept=target_accept,
            cores=min(chains, parallel.cores()),
            seed=int(rng.integers(2**63)),
            return_raw_trace=True,
            progress_bar=False,
            progress_callback=count,
            blocking=False,
        )
        positions, statistics = _wait(run, lambda: report(done[0])).get_arrow_trace()

    def kept(tables: list[Any], name: str) -> np.ndarray:
        """A column of the chains' Arrow tables, without its warm-up."""
        columns = (pyarrow.array(table.column(name))[tune:] for table in tables)
        return np.stack([(c.flatten() if name == "z" else c).to_numpy(False) for c in columns])

    points = kept(positions, "z").reshape(chains, draws, target.size)
    points[..., : len(root)] = points[..., : len(root)] @ root.T
    names = dict(zip(_STATS, _STATS, strict=True)) | _RENAMED
    stats = {ours: kept(statistics, theirs) for theirs, ours in names.items()}
    return Chains(points + centre, stats, {"tune": tune, "target_accept": target_accept})


def _wait(run: Any, report: Any) -> Any:
    """Wait here and not in nutpie, which answers Ctrl-C by returning the chains unfinished."""
    while True:
        try:
            return run.wait(timeout=0.25)
        except TimeoutError:
            pass
        except RuntimeError as error:
            if "initialization points failed" not in str(error).lower():
                raise
            raise SamplingError(
                "NUTS could not run: the gradient is not finite near the starting point. Narrow "
                f"the priors to plausible values. nutpie said: {str(error).splitlines()[0]}"
            ) from error
        except BaseException:
            run.cancel()
            raise
        report()
