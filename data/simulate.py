"""Write the two simulated data sets, cancer.csv and bacteria.csv, beside this file."""

from pathlib import Path

import numpy as np
import pandas as pd


def cancer(rng: np.random.Generator, counties: int = 1000) -> pd.DataFrame:
    """Negative binomial counts with a rate of 0.1 per head and kappa = 1."""
    rate, kappa = 0.1, 1.0
    population = rng.normal(50, 5, counties).round().astype(int)
    cases = rng.poisson(population * rng.gamma(kappa, rate / kappa, counties))
    return pd.DataFrame({"X": cases, "N": population})


def bacteria(rng: np.random.Generator, replicates: int = 5) -> pd.DataFrame:
    """Noisy solutions of dN/dt = alpha N (1 - beta N), with alpha and beta per replicate."""
    start, sigma = 5.0, 0.5
    time = np.arange(1, 101) / 10
    alpha = rng.gamma(20, 1 / 40, (replicates, 1))
    beta = rng.gamma(10, 1 / 100, (replicates, 1))
    size = 1 / (beta + (1 / start - beta) * np.exp(-alpha * time))
    return pd.DataFrame(
        {
            "replicate": np.repeat(np.arange(1, replicates + 1), time.size),
            "time": np.tile(time, replicates),
            "count": rng.normal(size, sigma).ravel().round(4),
        }
    )


if __name__ == "__main__":
    for simulate, seed in [(cancer, 174), (bacteria, 173)]:
        table = simulate(np.random.default_rng(seed))
        table.to_csv(Path(__file__).with_name(f"{simulate.__name__}.csv"), index=False)
