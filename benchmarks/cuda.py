"""The CUDA families of one op on its largest suite of shapes: by default, float32 Cholesky on `cholesky15`.

With a GPU, it tunes each shape and times the winners beside torch. With or without one, it prints what the compiler
and the emulator know of each shape's starting points. Cycles, conflicts and sectors are estimates.
"""

import argparse
import os
import re
import statistics
import tempfile
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks.common import OP, medians_us, search
from benchmarks.cuda_chain import ASIDE, print_chains
from benchmarks.cuda_traffic import traffic
from benchmarks.occupancy import blocks_per_sm, most_warps
from benchmarks.sass_cycles import Instruction, Routine, cost, kernels_of, without_blocks
from tuner import load_dispatch
from tuner.cli.output import print_table
from tuner.formatting import time_text
from tuner.variants.build.disassembly import KernelReport
from tuner.variants.build.recipe import recipe_for
from tuner.variants.load.devices import Device, open_device
from tuner.variants.ops.dense.cuda_squares import edge_for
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
Code = dict[KernelReport, list[Instruction]]
ROUTINES = {"factor": Routine(r"factor_square<"), "solve": Routine(r"solve_row\(")}  # each on one square


def code_at(variant: Variant, shape: Shape, code: Code) -> Code:
    if variant.family != "warp":
        return code
    ending = f" {edge_for(shape['n'])}, {int(shape['n'] > 32)}>"  # it has a kernel for each class of n, and runs one
    return {kernel: each for kernel, each in code.items() if kernel.name.endswith(ending)}


def described(variant: Variant, shape: Shape, target: Target, code: Code) -> list[object]:
    measure = family_of(variant).footprint
    assert measure is not None
    footprint, opcodes = measure(variant.params, shape), [each.opcode for own in code.values() for each in own]
    blocks = min(blocks_per_sm(kernel, footprint, target) for kernel in code)
    blocks = min(blocks, variant.params.get("blocks", blocks))
    return [
        footprint.launches,
        max(kernel.registers for kernel in code),
        max(kernel.spill_bytes for kernel in code),
        f"{footprint.shared_bytes / 1024:.0f}",
        blocks,
        f"{blocks * footprint.threads / 32 / most_warps(target):.0%}",
        len(opcodes),
        *(sum(bool(re.match(kind, opcode)) for opcode in opcodes) for kind in MIX.values()),
    ]


def estimated(op: Op, variant: Variant, shape: Shape, code: Code) -> list[object]:
    usual = [without_blocks(each, ASIDE) for each in code.values()]
    cycles = [
        max((found.cycles for each in usual if (found := cost(each, routine))), default="")
        for routine in ROUTINES.values()
    ]
    counted = traffic(op, variant, shape)
    return [*cycles, counted.shape, f"{counted.wavefronts.ratio:.3f}", f"{counted.sectors.ratio:.3f}"]


def print_starts(op: Op, shapes: list[Shape], target: Target) -> None:
    starts = [
        (each, shape) for shape in shapes for each in op.starting_variants(shape, target) if family_of(each).template
    ]
    distinct = list(dict.fromkeys(variant for variant, _ in starts))
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        code = dict(
            zip(distinct, threads.map(lambda each: kernels_of(recipe_for(each, target)), distinct), strict=True)
        )
    cases = [(variant, shape, code_at(variant, shape, code[variant])) for variant, shape in starts]

    def print_figures(names: Iterable[str], figures: Callable[[Variant, Shape, Code], list[object]]) -> None:
        rows = [(shape, each.id.partition("/")[2], *figures(each, shape, own)) for each, shape, own in cases]
        print_table((">shape", "variant", *(f">{name}" for name in names)), rows)

    print(f"Starting points on {target.name}. Instructions are counted in the code, not as they run.")
    print_figures(
        ("launches", "registers", "spilled", "shared KiB", "blocks/SM", "occupancy", "instructions", *MIX),
        lambda variant, shape, own: described(variant, shape, target, own),
    )
    print("\nEstimates: one warp's cycles for a square, and the emulator's counts over the least that the bytes need.")
    print_figures(
        (*(f"cycles to {name}" for name in ROUTINES), "counted at", "shared wavefronts", "global sectors"),
        partial(estimated, op),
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
    print(f"{device.name}, NVIDIA driver {device.nvidia_driver_version() or 'none'}")
    print_table((">shape", "winner", ">time", ">torch", ">speed-up"), rows)
    print(f"Geometric mean: {statistics.geometric_mean(gains):.2f}×\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", help="default: this machine's GPU, or else sm_90")
    parser.add_argument("--shape", nargs="+", help="default: the op's largest suite")
    parser.add_argument("--op", default="cholesky")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--budget", default="30s", help="for each shape's search")
    parser.add_argument("--store", type=Path, help="keep the trials here, and go on from them")
    parser.add_argument("--checkout", type=Path, help="also estimate the chain of this other commit's folder")
    options = parser.parse_args()
    device = open_device("auto")
    op = get_op(options.op, options.dtype)
    texts = options.shape or max(op.suites.values(), key=len)
    shapes = sorted((Shape.parse(op.axes, text) for text in texts), key=lambda shape: (shape["n"], shape["batch"]))
    if device.kind == "cuda":
        with tempfile.TemporaryDirectory() as scratch:
            print_winners(op, shapes, device, Path(options.store or scratch).absolute(), options.budget)
    else:
        print("There is no GPU here, so nothing is timed.\n")
    print_starts(op, shapes, get_target(options.target or (device.target.name if device.kind == "cuda" else "sm_90")))
    if op is OP:
        print()
        print_chains(options.checkout)


if __name__ == "__main__":
    main()
