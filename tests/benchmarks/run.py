"""Time the package beside its peers, and print a Markdown table as the cases end."""

import argparse
import os
import platform
import sys
import traceback
import warnings
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

import cmdstanpy
from harness import CASES

MODULES = ("efficiency", "starts", "peers", "scale", "sweep", "histories", "multilevel", "reviews")
MODULES += ("decisions", "doses", "joint")
for module in MODULES:
    import_module(module)


def hardware():
    processor, listing = platform.processor(), Path("/proc/cpuinfo")
    if listing.exists() and "model name" in (text := listing.read_text()):
        processor = text.split("model name")[1].split("\n")[0].strip("\t :")
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    stack = ", ".join(f"{name} {version(name)}" for name in ("pymc", "pytensor", "nutpie", "numpy"))
    stan = ".".join(map(str, cmdstanpy.cmdstan_version()))
    return (
        f"{processor}, {os.cpu_count()} cores, {memory:.0f} GiB, {platform.system()}. "
        f"Python {platform.python_version()}, {stack}, CmdStan {stan}."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="case", help="the default is all of them")
    parser.add_argument("--list", action="store_true", help="name the cases, with rough durations")
    parser.add_argument("--smoke", action="store_true", help="check the code on tiny inputs")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.cases if name not in CASES]:
        parser.error(f"{unknown} are not among the cases: {' '.join(CASES)}")
    names = arguments.cases or list(CASES)
    if arguments.list:
        for name in names:
            print(f"{name:22}{CASES[name].seconds:5} s")
        print(f"{'in all':22}{sum(CASES[name].seconds for name in names):5} s")
        return
    if arguments.smoke:
        os.environ["LTSURV_BENCH_SMOKE"] = "1"
        print("A smoke run: the inputs are not those named, and the figures mean nothing.\n")

    warnings.simplefilter("ignore")
    print(f"{hardware()}\n\n| Case | Measured | ltsurv | Against | Ratio | Target | |")
    print("|---|---|---|---|--:|---|---|", flush=True)
    missed, failed = 0, []
    for name in names:
        try:
            for row in CASES[name].run():
                missed += row.missed
                print(f"| {' | '.join([name, *row.cells()])} |", flush=True)
        except Exception:
            traceback.print_exc()
            failed.append(name)
    print(f"\nTargets missed: {missed}.")
    if failed:
        sys.exit(f"These cases did not finish: {' '.join(failed)}")


if __name__ == "__main__":
    main()
