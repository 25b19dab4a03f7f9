"""Write kidney_frailty.json: Stan's posterior for a Weibull frailty model of the kidney data.

Needs cmdstanpy and CmdStan. The program is the one that the benchmarks time.
"""

import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

HERE = Path(__file__).resolve().parent


def main():
    import cmdstanpy

    kidney = pd.read_csv(HERE.parents[1] / "data" / "kidney.csv")
    design = np.column_stack([np.ones(len(kidney)), kidney["age"], kidney["sex"] == "male"])
    data = {"N": len(kidney), "M": 3, "G": 38, "X": design, "group": kidney["id"]}
    data |= {"time": kidney["time"], "event": kidney["status"]}
    data |= {"beta_sd": 5, "log_k_sd": 1, "frailty_scale": 1}
    with tempfile.TemporaryDirectory() as folder:
        program = shutil.copy(HERE.parent / "benchmarks" / "stan" / "frailty.stan", folder)
        run = cmdstanpy.CmdStanModel(stan_file=program).sample(
            data, iter_sampling=10_000, adapt_delta=0.95, inits=0.01, seed=1, show_progress=False
        )
    assert not run.divergences.any()
    draws = {name: run.stan_variable(name) for name in ("beta", "k", "frailty_sd", "frailty")}
    moments = {
        name: {"mean": x.mean(axis=0).round(5).tolist(), "sd": x.std(axis=0).round(5).tolist()}
        for name, x in draws.items()
    }
    lines = [f' "{name}": {json.dumps(values)}' for name, values in moments.items()]
    (HERE / "kidney_frailty.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
