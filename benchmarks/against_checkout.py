"""This checkout's CPU kernels beside the same variants from another checkout, such as the last release's.

A family's first starting points at a shape are timed on both sides in the same shuffled rounds, and the best compared.
"""

import argparse
import pickle
import statistics
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import torch

from benchmarks.common import OP, medians_us
from tuner.cli.output import print_table
from tuner.formatting import time_text
from tuner.runtime.dispatch import call_of
from tuner.variants.build.ninja import build
from tuner.variants.build.recipe import recipe_for
from tuner.variants.load.devices import Device
from tuner.variants.load.kernel import Kernel
from tuner.variants.ops.registry import get_op
from tuner.variants.spec.family import Variant, family_of
from tuner.variants.spec.op import Op
from tuner.variants.spec.shape import Shape

_SOLVES = ("4096x32x1", "2048x24x24", "512x64x128", "64x256x1", "1x512x1024")
_SYMMETRIC = ("4096x8", "1024x32", "256x128", "1x1024")
SHAPES = {
    "cholesky": ("4096x8", *OP.suites["cholesky9"]),
    **dict.fromkeys(("solve_triangular", "cholesky_solve"), _SOLVES),
    **dict.fromkeys(("cholesky_inverse", "cholesky_backward"), _SYMMETRIC),
    "tridiagonal": ("512x24", "256x256", "4096x64x4", "4x262144"),
}
BUILD_THERE = """
import pickle, sys, torch
from tuner.variants import load_variant
dtype = getattr(torch, sys.argv[1])
pickle.dump([load_variant(each, device="cpu", dtype=dtype).binary for each in sys.argv[2:]], sys.stdout.buffer)
"""


def binaries_from(checkout: Path, dtype: str, variants: list[Variant]) -> list[bytes]:
    command = [sys.executable, "-c", BUILD_THERE, dtype, *map(str, variants)]
    binaries: list[bytes] = pickle.loads(
        subprocess.run(command, cwd=checkout, stdout=subprocess.PIPE, check=True).stdout
    )
    return binaries


def starting_points(op: Op, device: Device, most: int) -> dict[tuple[Shape, str], list[Variant]]:
    """For each shape and each compiled family."""
    found = defaultdict(list)
    for shape in (Shape.parse(op.axes, text) for text in SHAPES[op.name]):
        for variant in op.starting_variants(shape, device.target):
            if family_of(variant).template:
                found[shape, variant.family].append(variant)
    return {key: variants[:most] for key, variants in found.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--op", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--dtype", choices=("float32", "float64"), default="float32")
    parser.add_argument("--starts", type=int, default=1, help="how many of each family's starting points to time")
    options, device = parser.parse_args(), Device()
    if not (options.checkout / "tuner").is_dir():
        parser.error(f"{options.checkout} is not a checkout of this project")
    ops = [get_op(name, options.dtype) for name in options.op]
    cases = [(op, *key, tried) for op in ops for key, tried in starting_points(op, device, options.starts).items()]
    variants = list(dict.fromkeys(variant for *_, tried in cases for variant in tried))
    theirs = dict(zip(variants, binaries_from(options.checkout, options.dtype, variants), strict=True))
    ours = {variant: build(recipe_for(variant, device.target)) for variant in variants}
    for threads in options.threads:
        torch.set_num_threads(threads)
        rows, ratios = [], []
        for op, shape, family, tried in cases:
            inputs = op.gate.timing_case(shape, "relaxed", device.torch_device).inputs
            kernels = [Kernel(op, side[variant], device) for side in (ours, theirs) for variant in tried]
            times = medians_us(device, *(call_of(kernel, inputs) for kernel in kernels))
            here, there = min(times[: len(tried)]), min(times[len(tried) :])
            ratios.append(there / here)
            rows.append((op.name, shape, family, time_text(here), time_text(there), f"{there / here:.3f}"))
        print(f"\n{device.name}, {options.dtype}, threads={threads}")
        print_table(("op", ">shape", "family", ">here", ">there", ">speed here"), rows)
        print(f"geometric mean: {statistics.geometric_mean(ratios):.3f}, least: {min(ratios):.3f}")


if __name__ == "__main__":
    main()
