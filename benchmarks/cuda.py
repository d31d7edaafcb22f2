"""The CUDA families of one op on its largest suite of shapes: by default, float32 Cholesky on `cholesky15`.

With no GPU it prints what the compiler knows of each shape's starting points. With one, it also tunes each
shape, and times the winners beside torch.
"""

import argparse
import os
import re
import statistics
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks.common import medians_us, search
from tuner import load_dispatch
from tuner.cli.output import print_table
from tuner.formatting import time_text
from tuner.variants.build.disassembly import KernelReport, inspect, opcodes
from tuner.variants.build.recipe import recipe_for
from tuner.variants.load.devices import Device, open_device
from tuner.variants.ops.cuda_squares import edge_for
from tuner.variants.ops.registry import get_op
from tuner.variants.spec.family import Variant, family_of
from tuner.variants.spec.op import Op
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import Target, get_target

MIX = {
    "fp32": "FFMA|FMUL|FADD",
    "fp64": "DFMA|DMUL|DADD",
    "tensor": "HMMA|HGMMA|UTCHMMA",
    "shared": "LDS|STS",
    "global": "LDG|STG|UBLKCP",
    "barrier": "BAR",
}
Code = list[tuple[KernelReport, Counter[str]]]


def compiled(variant: Variant, target: Target) -> Code:
    found = inspect(recipe_for(variant, target))
    counts = opcodes(found.sass())
    return [(kernel, counts[kernel.symbol]) for kernel in found.kernels]


def described(variant: Variant, shape: Shape, target: Target, code: Code) -> list[object]:
    measure, n = family_of(variant).footprint, shape["n"]
    assert measure is not None
    footprint = measure(variant.params, shape)
    if variant.family == "warp":  # it has a kernel for each class of n, and runs one
        code = [each for each in code if each[0].name.endswith(f" {edge_for(n)}, {int(n > 32)}>")]
    counts: Counter[str] = sum((each for _, each in code), Counter())
    blocks = min(kernel.blocks_per_sm(footprint, target) for kernel, _ in code)
    blocks = min(blocks, variant.params.get("blocks", blocks))
    return [
        shape,
        variant.id.partition("/")[2],
        footprint.launches,
        max(kernel.registers for kernel, _ in code),
        max(kernel.spill_bytes for kernel, _ in code),
        f"{footprint.shared_bytes / 1024:.0f}",
        blocks,
        f"{blocks * footprint.threads / 32 / target.warps:.0%}",
        counts.total(),
        *(sum(number for name, number in counts.items() if re.match(kind, name)) for kind in MIX.values()),
    ]


def print_starts(op: Op, shapes: list[Shape], target: Target) -> None:
    starts = [
        (each, shape) for shape in shapes for each in op.starting_variants(shape, target) if family_of(each).template
    ]
    distinct = list(dict.fromkeys(variant for variant, _ in starts))
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        code = dict(zip(distinct, threads.map(lambda each: compiled(each, target), distinct), strict=True))
    print(f"Starting points on {target.name}. Instructions are counted in the code, not as they run.")
    figures = ("launches", "registers", "spilled", "shared KiB", "blocks/SM", "occupancy", "instructions", *MIX)
    print_table(
        (">shape", "variant", *(f">{name}" for name in figures)),
        (described(variant, shape, target, code[variant]) for variant, shape in starts),
    )


def print_winners(op: Op, shapes: list[Shape], device: Device, store: Path, budget: str) -> None:
    """Tunes each shape, and times its winner afresh beside torch."""
    options = ("--op", op.name, "--dtype", op.precision.name, "--device", device.kind, "--budget", budget)
    search(store, list(map(str, shapes)), *options)
    dispatch, rows, gains = load_dispatch(store), [], []
    for shape in shapes:
        inputs = op.gate.timing_case(shape, "relaxed", device.torch_device).inputs
        calls = partial(dispatch.call, op.name, *inputs), partial(op.binding.baseline, *inputs)
        ours, theirs = medians_us(device, *calls)
        winner = dispatch.select(op.name, device=device.torch_device, dtype=op.precision.dtype, **shape).variant
        gains.append(theirs / ours)
        rows.append((shape, winner, time_text(ours), time_text(theirs), f"{gains[-1]:.2f}×"))
    print(f"\n{device.name}, NVIDIA driver {device.nvidia_driver_version() or 'none'}")
    print_table((">shape", "winner", ">time", ">torch", ">speed-up"), rows)
    print(f"Geometric mean: {statistics.geometric_mean(gains):.2f}×")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", help="default: this machine's GPU, or else sm_90")
    parser.add_argument("--shape", nargs="+", help="default: the op's largest suite")
    parser.add_argument("--op", default="cholesky")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--budget", default="30s", help="for each shape's search")
    parser.add_argument("--store", type=Path, help="keep the trials here, and go on from them")
    options = parser.parse_args()
    device = open_device("auto")
    op = get_op(options.op, options.dtype)
    texts = options.shape or max(op.suites.values(), key=len)
    shapes = sorted((Shape.parse(op.axes, text) for text in texts), key=lambda shape: (shape["n"], shape["batch"]))
    print_starts(op, shapes, get_target(options.target or (device.target.name if device.kind == "cuda" else "sm_90")))
    if device.kind != "cuda":
        print("\nThere is no GPU here, so nothing was timed.")
        return
    with tempfile.TemporaryDirectory() as scratch:
        print_winners(op, shapes, device, Path(options.store or scratch).absolute(), options.budget)


if __name__ == "__main__":
    main()
