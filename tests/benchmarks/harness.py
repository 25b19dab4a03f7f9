"""What every case shares: the registry, the clock, and the rows of the report."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

HERE = Path(__file__).resolve().parent


class Row(NamedTuple):
    """One comparison. The ratio is held against ``least`` or ``most``, where there is a target."""

    what: str
    ours: str
    against: str = ""
    ratio: float | None = None
    least: float | None = None
    most: float | None = None

    @property
    def missed(self):
        if self.least is not None:
            return not self.ratio >= self.least
        return self.most is not None and not self.ratio <= self.most

    def cells(self):
        bounds = {"≥": self.least, "≤": self.most}
        target = "".join(f"{sign} {bound:g}" for sign, bound in bounds.items() if bound is not None)
        verdict = "**missed**" if self.missed else "met" if target else ""
        ratio = "" if self.ratio is None else figure(self.ratio)
        return [self.what, self.ours, self.against, ratio, target, verdict]


class Case(NamedTuple):
    run: Callable[[], Iterator[Row]]
    seconds: int


CASES: dict[str, Case] = {}


def case(name, seconds):
    """Register a generator of rows, with a rough duration on two cores."""

    def register(function):
        CASES[name] = Case(function, seconds)
        return function

    return register


def size(full, smoke):
    """The size to use. A smoke run only checks that the code works."""
    return smoke if os.environ.get("LTSURV_BENCH_SMOKE") else full


def figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def timed(function, *arguments, **options):
    """The seconds that a call takes, and its result."""
    start = perf_counter()
    result = function(*arguments, **options)
    return perf_counter() - start, result


def times(what, ours, peer, theirs, **target):
    """A row whose ratio is our time over the peer's."""
    return Row(what, f"{figure(ours)} s", f"{peer}: {figure(theirs)} s", ours / theirs, **target)


def in_r(script, *arguments, prefix=None):
    """Run a script of the folder r/, and return the JSON on the last line that it prints."""
    command = [(prefix or HERE.parents[1] / ".venv-r") / "bin" / "Rscript"]
    if prefix:  # A package that compiles its models needs the environment's own compilers.
        command = ["micromamba", "run", "--prefix", prefix, "Rscript"]
    command += [HERE / "r" / f"{script}.R", *map(str, arguments)]
    run = subprocess.run(command, capture_output=True, text=True)
    if run.returncode:
        raise RuntimeError(f"{script}.R failed:\n{run.stderr}")
    return json.loads(run.stdout.splitlines()[-1])


def in_new_process(task, *arguments, caches=None, python=sys.executable):
    """Run a function of tasks.py, with compile caches in the folder ``caches`` if it is given."""
    environment = dict(os.environ)
    if caches is not None:
        environment["PYTENSOR_FLAGS"] = f"base_compiledir={caches}/pytensor"
        environment["NUMBA_CACHE_DIR"] = f"{caches}/numba"
    command = [python, HERE / "tasks.py", task, json.dumps(arguments)]
    run = subprocess.run(command, env=environment, capture_output=True, text=True)
    if run.returncode:
        raise RuntimeError(f"{task} failed:\n{run.stderr}")
    return json.loads(run.stdout.splitlines()[-1])
