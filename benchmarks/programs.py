"""Whole programs, unmodified, with and without `patch_torch()`, in the same shuffled rounds.

The suite `real` is real_programs/, and `batched` is torch_programs.py. `tuner tune` records three steps of each program
of a suite, and tunes them together. The last column is how far torch's own result moves with its thread count.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import torch

from benchmarks.common import ROOT, TUNER
from benchmarks.program_steps import SUITES, Step, programs_of
from benchmarks.quick_rows import patched_times
from tuner import load_dispatch
from tuner.cli.output import print_table
from tuner.formatting import time_text
from tuner.variants.load.devices import Device

SECONDS, FEWEST_ROUNDS = 5, 9  # for each program


def difference(found: torch.Tensor, expected: torch.Tensor) -> float:
    """The first element may be a loss, beside which the gradients that follow would be too small to count."""
    whole, rest = ((found - expected).flatten()[at:].norm() / expected.flatten()[at:].norm() for at in (0, 1))
    return float(whole.max(rest))


def compare(name: str, step: Step, store: Path) -> tuple[float, tuple[object, ...]]:
    """The program's speed-up, and its line of the table."""
    dispatch, threads = load_dispatch(store), torch.get_num_threads()

    def patched() -> torch.Tensor:
        with dispatch.patch_torch():
            return step()

    torch.set_num_threads(1 if threads > 1 else 2)
    with_other_threads = step()
    torch.set_num_threads(threads)
    differences = (f"{each:.0e}" for each in map(partial(difference, expected=step()), (patched(), with_other_threads)))
    ours, theirs = patched_times(step, [partial(step)], dispatch.patch_torch, SECONDS, FEWEST_ROUNDS)
    return theirs / ours, (name, time_text(theirs), time_text(ours), f"{theirs / ours:.2f}×", *differences)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suite", nargs="+", choices=SUITES, default=SUITES)
    parser.add_argument("--only", nargs="+", metavar="NAME", help="default: every program")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--budget", default="5m", help="for tuning each suite; with 0, the store is used as it is")
    parser.add_argument("--store", type=Path, help="keep the table here")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    for suite in options.suite:
        if not (programs := programs_of(suite, options.only)):
            continue
        torch.manual_seed(0)
        with tempfile.TemporaryDirectory() as scratch:
            store = Path(options.store or scratch).absolute()
            steps = [sys.executable, "-m", "benchmarks.program_steps", suite, *programs, f"--threads={options.threads}"]
            if options.budget != "0":
                tune = [*TUNER, "tune", "--store", os.fspath(store), "--budget", options.budget, "--", *steps]
                subprocess.run(tune, cwd=ROOT, check=False)  # an undecided shape is no reason to stop
            gains, lines = zip(*(compare(name, make(), store) for name, make in programs.items()), strict=True)
        print(f"\n{suite} programs on {Device().name}, threads={options.threads}, torch {torch.__version__}")
        print_table(("program", ">torch", ">patched", ">speed-up", ">relative difference", ">torch's own"), lines)
        print(f"geometric mean: {statistics.geometric_mean(gains):.2f}×", flush=True)


if __name__ == "__main__":
    main()
