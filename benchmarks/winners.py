"""How well a search chooses: each published variant beside every variant that was tried, all timed afresh.

The fastest of many noisy times is too low. So one timing picks the best rivals, and a second gives the figures.
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.common import OP, input_for, medians_us, search, shape_of
from benchmarks.quick_rows import median_times
from tuner.cli.output import print_table
from tuner.formatting import time_text
from tuner.measure.timing import TimedCall
from tuner.runtime.dispatch import call_of
from tuner.store.trials import TrialLog
from tuner.variants.build.ninja import build
from tuner.variants.build.recipe import recipe_for
from tuner.variants.load.devices import Device
from tuner.variants.load.kernel import Kernel
from tuner.variants.spec.family import has_binary
from tuner.variants.spec.shape import Shape

LARGEST_SMALL = 256  # n
RIVALS = 3


def calls_of(variant_ids: list[str], shape: Shape, device: Device) -> list[TimedCall]:
    a, variants = input_for(shape, device), map(OP.variant, variant_ids)
    binaries = [build(recipe_for(each, device.target)) if has_binary(each) else None for each in variants]
    return [call_of(Kernel(OP, binary, device), (a,)) for binary in binaries]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", help="default: the search stops by itself")
    options, device, lines = parser.parse_args(), Device(), []
    shapes = [text for text in OP.suites["cholesky9"] if shape_of(text)["n"] <= LARGEST_SMALL]
    with tempfile.TemporaryDirectory() as store:
        limits = ("--trials", options.trials) if options.trials else ()
        for result in search(Path(store), shapes, "--device", "cpu", *limits)["results"]:
            shape, published = Shape.of(OP.axes, result["shape"]), result["variant"]
            trials = TrialLog(Path(store)).find(shape=shape.key, outcome="ok")
            by_trial = [trial.variant for trial in sorted(trials, key=lambda trial: trial.finding.time_us or 0)]
            first = median_times(calls_of(by_trial, shape, device), seconds=5, rounds=10)
            rivals = [each for _, each in sorted(zip(first, by_trial, strict=True)) if each != published][:RIVALS]
            own_us, *rivals_us = medians_us(device, *calls_of([published, *rivals], shape, device))
            rank = by_trial.index(published) + 1 if published in by_trial else None
            lines.append((shape, len(trials), rank, time_text(own_us), f"{own_us / min(rivals_us) - 1:+.1%}"))
    print(f"{device.name}, threads={device.threads()}")
    print_table((">shape", ">trials", ">winner's rank by trial", ">time", ">against the best other"), lines)


if __name__ == "__main__":
    main()
