"""This checkout's tridiagonal kernels and baseline beside another checkout's, on the CPU or on a GPU.

The starting points of both are timed in the same shuffled rounds, and each family's best compared by its least time.
The last column is for random systems, all of which need pivoting.
"""

import argparse
import pickle
import runpy
import subprocess
import sys
from functools import partial
from pathlib import Path

import torch

from tuner.cli.output import print_table
from tuner.formatting import time_text
from tuner.measure.timing import TimedCall, clock_for, interleave
from tuner.runtime.dispatch import call_of
from tuner.variants.build.ninja import build
from tuner.variants.build.recipe import recipe_for
from tuner.variants.load.devices import Device, open_device
from tuner.variants.load.kernel import Kernel
from tuner.variants.ops.registry import get_op
from tuner.variants.spec.family import has_binary
from tuner.variants.spec.op import Op
from tuner.variants.spec.precision import PRECISIONS
from tuner.variants.spec.shape import Shape

BUILD_THERE = """
import pickle, sys
from tuner.variants.build.ninja import build
from tuner.variants.build.recipe import recipe_for
from tuner.variants.ops.registry import get_op
from tuner.variants.spec.family import has_binary
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import get_target
op, target = get_op("tridiagonal", sys.argv[1]), get_target(sys.argv[3])
starts = filter(has_binary, op.starting_variants(Shape.parse(op.axes, sys.argv[2]), target))
pickle.dump([(each.family, build(recipe_for(each, target))) for each in starts], sys.stdout.buffer)
"""


def compared(checkout: Path, op: Op, shape: Shape, device: Device) -> list[tuple[object, ...]]:
    command = [sys.executable, "-c", BUILD_THERE, op.precision.name, str(shape), device.target.name]
    theirs = pickle.loads(subprocess.run(command, cwd=checkout, stdout=subprocess.PIPE, check=True).stdout)
    starts = filter(has_binary, op.starting_variants(shape, device.target))
    ours = [(each.family, build(recipe_for(each, device.target))) for each in starts]
    inputs = lower, diagonal, upper, rhs = op.gate.timing_case(shape, "strict", device.torch_device).inputs
    random = lower, torch.randn_like(diagonal), upper, rhs
    their_baseline = runpy.run_path(str(checkout / "variants/ops/tridiagonal/reduction.py"))["solve"]

    sides: dict[str, list[list[TimedCall]]] = {}
    for side, (binaries, given) in enumerate(((ours, inputs), (theirs, inputs), (ours, random))):
        for family, binary in binaries:
            sides.setdefault(family, [[], [], []])[side].append(call_of(Kernel(op, binary, device), given))
    baseline = op.binding.baseline
    sides["library"] = [[partial(baseline, *inputs)], [partial(their_baseline, *inputs)], [partial(baseline, *random)]]

    rows: list[tuple[object, ...]] = []
    for family, (here, there, pivoting) in sides.items():
        times = [min(samples) for samples in interleave(clock_for(device), [*here, *there])]
        here_us, there_us = min(times[: len(here)]), min(times[len(here) :])
        pivoting_us = min(clock_for(device)(call, 1) for call in pivoting * 3)
        figures = time_text(here_us), time_text(there_us), f"{there_us / here_us:.2f}", time_text(pivoting_us)
        rows.append((op.precision, shape, family, *figures))
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--shape", nargs="+", default=["512x24", "256x256", "16384x64", "4096x64x4", "4x262144"])
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    if not (options.checkout / "tuner").is_dir():
        parser.error(f"{options.checkout} is not a checkout of this project")
    torch.set_num_threads(1)
    device, rows = open_device(options.device), []
    for op in (get_op("tridiagonal", precision.name) for precision in PRECISIONS):
        for text in options.shape:
            rows += compared(options.checkout, op, Shape.parse(op.axes, text), device)
    print(device.name)
    print_table(("dtype", ">shape", "family", ">here", ">there", ">speed here", ">with pivoting"), rows)


if __name__ == "__main__":
    main()
