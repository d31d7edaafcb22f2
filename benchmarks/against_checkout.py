"""This checkout's CPU kernels beside the same variants from another checkout, such as the last release's.

At each shape of cholesky9, the starting points of both are timed in the same shuffled rounds, and the best compared.
"""

import argparse
import pickle
import statistics
import subprocess
import sys
from pathlib import Path

import torch

from benchmarks.common import OP, input_for, medians_us, shape_of
from tuner.cli.output import print_table
from tuner.formatting import time_text
from tuner.runtime.dispatch import call_of
from tuner.variants.build.ninja import build
from tuner.variants.build.recipe import recipe_for
from tuner.variants.load.devices import Device
from tuner.variants.load.kernel import Kernel
from tuner.variants.spec.family import Variant

BUILD_THERE = """
import pickle, sys
from tuner.variants import load_variant
pickle.dump([load_variant(variant, device="cpu").binary for variant in sys.argv[1:]], sys.stdout.buffer)
"""


def binaries_from(checkout: Path, variants: list[Variant]) -> list[bytes]:
    command = [sys.executable, "-c", BUILD_THERE, *map(str, variants)]
    binaries: list[bytes] = pickle.loads(
        subprocess.run(command, cwd=checkout, stdout=subprocess.PIPE, check=True).stdout
    )
    return binaries


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    options, device = parser.parse_args(), Device()
    if not (options.checkout / "tuner").is_dir():
        parser.error(f"{options.checkout} is not a checkout of this project")
    starts = {shape: OP.starting_variants(shape, device.target) for shape in map(shape_of, OP.suites["cholesky9"])}
    variants = list(dict.fromkeys(variant for each in starts.values() for variant in each))
    theirs = dict(zip(variants, binaries_from(options.checkout, variants), strict=True))
    ours = {variant: build(recipe_for(variant, device.target)) for variant in variants}
    for threads in options.threads:
        torch.set_num_threads(threads)
        rows, ratios = [], []
        for shape, tried in starts.items():
            inputs = (input_for(shape, device),)
            kernels = [Kernel(OP, side[variant], device) for side in (ours, theirs) for variant in tried]
            times = medians_us(device, *(call_of(kernel, inputs) for kernel in kernels))
            here, there = min(times[: len(tried)]), min(times[len(tried) :])
            ratios.append(there / here)
            rows.append((shape, time_text(here), time_text(there), f"{there / here:.3f}"))
        print(f"\n{device.name}, threads={threads}")
        print_table((">shape", ">here", ">there", ">speed here"), rows)
        print(f"geometric mean: {statistics.geometric_mean(ratios):.3f}")


if __name__ == "__main__":
    main()
