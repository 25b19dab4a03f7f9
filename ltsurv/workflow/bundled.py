"""The CSV files that ship with the package."""

from pathlib import Path

import pandas as pd

_PACKAGE = Path(__file__).resolve().parents[1]


def read(name: str) -> pd.DataFrame:
    """Read the bundled table ``name``, from ``ltsurv/data`` in a wheel or ``data`` in a clone."""
    installed = _PACKAGE / "data"
    folder = installed if installed.is_dir() else _PACKAGE.parent / "data"
    return pd.read_csv(folder / f"{name}.csv")
