"""The Stan baselines, built as CmdStan's guide advises for speed."""

import logging
import os
import shutil
import tempfile
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from time import perf_counter

import cmdstanpy
import numpy as np

PROGRAMS = Path(__file__).parent / "stan"
BUILD = Path(__file__).parents[2] / "build" / "stan"

logging.getLogger("cmdstanpy").disabled = True


def build(name, folder):
    """Compile a program in a folder, unless the folder has it compiled already."""
    os.environ.update(STANCFLAGS="--O1", STAN_NO_RANGE_CHECKS="true")
    source, copy = PROGRAMS / f"{name}.stan", Path(folder) / f"{name}.stan"
    copy.parent.mkdir(parents=True, exist_ok=True)
    if not copy.exists() or copy.read_text() != source.read_text():
        shutil.copyfile(source, copy)
    return cmdstanpy.CmdStanModel(stan_file=copy)


@cache
def program(name):
    return build(name, BUILD)


def compile_seconds(name):
    """The time to compile a program afresh, once CmdStan has built its own objects."""
    program(name)
    with tempfile.TemporaryDirectory() as folder:
        start = perf_counter()
        build(name, folder)
        return perf_counter() - start


@dataclass
class Baseline:
    """A program with its data. `to_beta` maps coefficients from QR coordinates to the data's."""

    name: str
    data: dict
    reported: list
    inits: object = None
    to_beta: np.ndarray | None = None
    options: dict = field(default_factory=dict)

    def sample(self, seed, chains=4, iterations=1000):
        """The seconds spent sampling, and the reported draws. Reading Stan's CSV is not timed."""
        model = program(self.name)
        with tempfile.TemporaryDirectory() as folder:
            data = f"{folder}/data.json"
            cmdstanpy.write_stan_json(data, self.data)
            start = perf_counter()
            run = model.sample(
                data,
                chains=chains,
                parallel_chains=os.cpu_count(),
                iter_warmup=iterations,
                iter_sampling=iterations,
                seed=seed,
                inits=self.inits,
                output_dir=folder,
                show_progress=False,
                **self.options,
            )
            seconds = perf_counter() - start
            draws = {
                name: run.stan_variable(name).reshape(chains, iterations, -1)
                for name in self.reported
            }
        if self.to_beta is not None:
            draws["beta"] = draws["beta"] @ self.to_beta.T
        return seconds, draws


def decorrelated(time, event, covariates):
    """Survival data with the thin QR decomposition of the design, and the way back."""
    design = np.column_stack([np.ones(len(time)), covariates]).astype(float)
    q, r = np.linalg.qr(design)
    scale = np.sqrt(len(design) - 1)
    data = {"N": len(design), "M": design.shape[1], "X": q * scale, "beta_sd": 1000}
    data |= {"time": np.asarray(time), "event": np.asarray(event, dtype=int)}
    return data, np.linalg.inv(r / scale)


def survival(time, event, covariates, has_shape=True):
    data, to_beta = decorrelated(time, event, covariates)
    data |= {"has_shape": int(has_shape), "shape_scale": 5}
    return Baseline("lt_survival", data, ["beta", "shape"][: 1 + has_shape], 0.1, to_beta)


def frailty(time, event, covariates, group):
    data, to_beta = decorrelated(time, event, covariates)
    codes = np.unique(group, return_inverse=True)[1] + 1
    data |= {"G": codes.max(), "group": codes, "log_k_sd": 1, "frailty_scale": 1}
    return Baseline("frailty", data, ["beta", "k", "frailty_sd", "frailty"], 0.1, to_beta)


def meta_analysis(table):
    data = {name: table[name].to_numpy() for name in ("rt", "nt", "rc", "nc")}
    data |= {"N": len(table), "pooling": 1}
    return Baseline("meta_analysis", data, ["mu", "delta", "d", "sigma"])


def random_slopes(table):
    codes = np.unique(table["Subject"], return_inverse=True)[1] + 1
    data = {"N": len(table), "G": codes.max(), "group": codes}
    data |= {"t": table["Days"].to_numpy(), "y": table["Reaction"].to_numpy()}
    # Stan's default start, within 2 of zero, is far from reaction times near 250.
    rng = np.random.default_rng(0)
    inits = {"a": 250, "b": 25, "c": 10, "d": 6, "sigma": 25}
    inits |= {"alpha": rng.normal(250, 25, codes.max()), "beta": rng.normal(10, 6, codes.max())}
    return Baseline("random_slopes", data, list(inits), inits)


def negative_binomial(table):
    data = {"K": len(table), "exposure": table["N"].to_numpy(), "count": table["X"].to_numpy()}
    return Baseline("rates", data | {"overdispersed": 1}, ["lambda", "kappa"])


def growth(table):
    wide = table.pivot(index="replicate", columns="time", values="count")
    data = {"R": len(wide), "T": wide.shape[1], "time": wide.columns.to_numpy()}
    # From a random start the solver meets stiff rates, and a chain may stick there.
    inits = {"a": 20, "b": 40, "c": 10, "d": 100, "sigma": 1, "n0": 5}
    inits |= {"alpha": [0.5] * len(wide), "beta": [0.1] * len(wide)}
    return Baseline("growth_ode", data | {"y": wide.to_numpy()}, list(inits), inits)
