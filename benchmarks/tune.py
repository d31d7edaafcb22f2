"""`tuner tune --budget 5m` on a file of programs, from an empty cache.

It gives the time and memory, the estimate beside the gain that is then measured, and each program's speed-up beside the
one that a long search gives it. That search has 40 trials at each shape that takes 0.1% of the time in our ops.
"""

import argparse
import json
import os
import runpy
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

from benchmarks.common import ROOT, TUNER, run_watched, search
from benchmarks.quick_rows import median_times
from tuner import load_dispatch
from tuner.cli.output import print_table
from tuner.runtime.dispatch import Dispatch
from tuner.variants.load.devices import Device

LONG_TRIALS, LEAST_SHARE, RUNS = 40, 0.001, 5
# This prints the seconds that a file takes, once the libraries of these programs have been imported.
TIMED = """
import runpy, sys, time, gpytorch, pyro.distributions, torch.fx.experimental.symbolic_shapes
start = time.perf_counter()
runpy.run_path(sys.argv[1], run_name="__main__")
print(time.perf_counter() - start)
"""


def measured_gain(file: Path, store: Path) -> float:
    """Of the whole file, from runs with and without `tuner run` in turn."""
    plain = [sys.executable, "-c", TIMED, str(file)]
    commands = plain, [*TUNER, "run", "--store", str(store), "--", *plain]
    runs = [[float(subprocess.check_output(command, cwd=ROOT)) for command in commands] for _ in range(RUNS)]
    return statistics.median(without / with_table for without, with_table in runs)


def long_search(store: Path, uses: list[dict[str, Any]]) -> None:
    shapes, total_us = defaultdict(list), sum(use["time_us"] for use in uses)
    for use in uses:
        if use["time_us"] >= LEAST_SHARE * total_us:
            shapes[use["op"], use["dtype"]].append(use["shape"])
    for (op, dtype), texts in shapes.items():
        search(store, texts, "--op", op, "--dtype", dtype, "--device", "cpu", "--trials", str(LONG_TRIALS))


def speedups(step: Callable[[], object], tables: list[Dispatch]) -> list[float]:
    def patched(table: Dispatch) -> None:
        with table.patch_torch():
            step()

    on_torch, *times = median_times([step, *(partial(patched, table) for table in tables)], seconds=6, rounds=15)
    return [on_torch / each for each in times]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--file", type=Path, default=Path(__file__).with_name("torch_programs.py"), help="has a list ALL, and runs it"
    )
    parser.add_argument("--long-store", type=Path, help="keep the long search here, or use the one that is here")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        file, store, long_store = options.file.absolute(), Path(scratch, "store"), Path(scratch, "long")
        os.environ["TUNER_CACHE"] = f"{scratch}/cache"
        tuning = run_watched([*TUNER, "tune", "--json", "--store", str(store), "--", sys.executable, str(file)])
        document, gain = json.loads(tuning.output), measured_gain(file, store)
        print(f"{Device().name}, threads={Device().threads()}, torch {torch.__version__}")
        print(f"tuner tune: {tuning.seconds:.0f} s, {tuning.peak_bytes / 1e9:.2f} GB at most")
        recorded, tuned, skipped = document["recorded"]["uses"], document["results"], document["skipped"]
        print(f"{len(recorded)} shapes recorded, {len(tuned)} tuned, {len(skipped)} left for lack of time")
        print(f"the whole file: estimated {document['speedup_after_start_up']:.2f}×, measured {gain:.2f}×", flush=True)
        long_store = (options.long_store or long_store).absolute()
        if not long_store.exists():
            long_search(long_store, recorded)
        tables = [load_dispatch(store), load_dispatch(long_store)]
    gains = {make.__name__: speedups(make(), tables) for make in runpy.run_path(str(file))["ALL"]}
    gains["geometric mean"] = [statistics.geometric_mean(column) for column in zip(*gains.values(), strict=True)]
    print_table(
        ("program", ">tuner tune", ">long search", ">share"),
        ((name, f"{quick:.2f}×", f"{long:.2f}×", f"{quick / long:.0%}") for name, (quick, long) in gains.items()),
    )


if __name__ == "__main__":
    main()
