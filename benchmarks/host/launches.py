"""The step that launches every starting point of some ops, bare or under compute-sanitizer. It needs no Ray.

Each family has a process of its own, because a fault on a GPU fails every later call in its process. Inputs are made
and results are judged on the CPU, so that a sanitizer sees little but our kernels.
"""

import faulthandler
import functools
import os
import re
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import torch

from benchmarks.common import op_of
from benchmarks.host.reports import report, report_fault, report_kernels
from tuner.inspection.covering import covering_sample
from tuner.measure.checking import mutated
from tuner.variants.build.ninja import build
from tuner.variants.build.recipe import recipe_for
from tuner.variants.build.toolchain import find_cuda_tool
from tuner.variants.load.devices import open_device
from tuner.variants.load.kernel import Kernel
from tuner.variants.spec.family import Variant, family_of, has_binary, why_illegal
from tuner.variants.spec.gate import Case
from tuner.variants.spec.op import Op
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import Target

HANG_S = 40  # for one launch, which racecheck slows greatly
# By an op's axes. They reach several tiles and so the tensor cores, bulk copies and hand-overs between blocks, with
# aligned rows and with ragged ones. Each of the kernels for small matrices has its largest size, and a ragged one.
SHAPES = {
    ("batch", "n"): (
        *("3x701", "2x640", "3x256", "3x150", "3x128", "9x64", "9x45", "33x32", "33x13"),
        *("150x9", "150x7", "150x4", "150x3"),
    ),
    ("batch", "m", "n"): ("9x64x64", "5x200x21", "9x29x45", "33x32x32", "70x8x9", "150x4x4", "150x3x3"),
    ("batch", "n", "k"): (
        *("2x501x3", "2x256x70", "3x128x33", "9x45x1", "33x32x32", "33x13x5"),
        *("150x9x1", "150x7x1", "150x4x1", "150x3x1"),
    ),
    ("batch", "n", "rhs"): ("1100x256", "1030x77x3", "3x1100x5"),
    ("batch", "m", "n", "k"): ("2x300x401x333", "1x130x70x1100", "1x3x25x5001", "3x5x70x7", "700x3x4x2"),
}
WIDE = "1x2200"  # for a variant whose block columns are wider than all of those
_LAUNCHING = "launching "
_COMPLAINT = re.compile(r"=+ (?!COMPUTE-SANITIZER|\w+ SUMMARY|Target application returned)(\w.*)")


def shapes_for(op: Op) -> list[Shape]:
    return [Shape.parse(op.axes, text) for text in (SHAPES[tuple(op.axes)] if op.is_built_in else op.gate.check_shapes)]


def starting_points(op: Op, target: Target) -> list[Variant]:
    """Those of any shape in the op's suites. An op file that names none gets a few variants that differ."""
    shapes = [*(Shape.parse(op.axes, text) for suite in op.suites.values() for text in suite), *shapes_for(op)]
    starts = dict.fromkeys(each for shape in shapes for each in op.starting_variants(shape, target))
    return list(filter(has_binary, starts)) or covering_sample([*filter(has_binary, op.legal(shapes[0], target))], 3, 0)


def launch_shapes(op: Op, variant: Variant, target: Target) -> list[Shape]:
    wide = [Shape.parse(op.axes, WIDE)] if variant.params.get("width", 0) > 512 and op.is_built_in else []
    return [shape for shape in (*wide, *shapes_for(op)) if not why_illegal(variant, shape, target)]


def launch_all(device_name: str, tool: str, *op_texts: str) -> None:
    """`tool` is one of compute-sanitizer's, or empty."""
    prefix, environment = [], dict(os.environ)
    if tool:
        if not (sanitizer := find_cuda_tool("compute-sanitizer")):
            raise LookupError("compute-sanitizer is not installed")
        prefix = [sanitizer, "--error-exitcode=1", "--print-limit=5", f"--tool={tool}"]
        environment["PYTORCH_NO_CUDA_MEMORY_CACHING"] = "1"  # torch's allocator would hide an overrun inside its blocks
    target, families = open_device(device_name).target, defaultdict[tuple[str, str], list[str]](list)
    for op_text in op_texts:
        try:
            starts = starting_points(op_of(op_text), target)
        except Exception as error:  # noqa: BLE001 (as when Triton is not installed)
            report_fault(f"{op_text}: {error}")
            continue
        if not starts:
            report_fault(f"{op_text}: no family is legal on {target.name}")
        for variant in starts:
            # racecheck takes minutes over cuSOLVER's kernels, and these variants have none of their own.
            if tool == "racecheck" and not family_of(variant).template:
                continue
            families[op_text, variant.family].append(variant.id)

    def launch_family(op_text: str, variant_ids: list[str]) -> None:
        _watch([*prefix, sys.executable, "-m", __name__, device_name, op_text, *variant_ids], environment, op_text)

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:
        list(threads.map(launch_family, [op_text for op_text, _ in families], families.values()))
    report(results={"variants": sum(map(len, families.values()))})


def _watch(command: list[str], environment: dict[str, str], launch: str) -> None:
    """Reports a sanitizer's first complaint about each launch as it comes, and then a crash or a hang."""
    blamed = None
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as child:
        for line in child.stdout or ():
            print(line, end="", file=sys.stderr)
            if line.startswith(_LAUNCHING):
                launch = line.removeprefix(_LAUNCHING).strip()
            elif (complaint := _COMPLAINT.match(line)) and blamed != launch:
                report_fault(f"{(blamed := launch)}: {complaint[1]}")
    if child.returncode and not blamed:
        report_fault(f"{launch}: its process crashed, or hung for {HANG_S} s")


def main(device_name: str, op_text: str, *variant_ids: str) -> None:
    """The tensors have no guard bytes around them, which would hide an overrun from a sanitizer."""
    faulthandler.enable()
    torch.set_num_threads(1)
    op, device = op_of(op_text), open_device(device_name)

    @functools.cache
    def case_at(shape: Shape) -> Case:
        return op.gate.timing_case(shape, "relaxed", torch.device("cpu"))

    for variant in map(op.variant, variant_ids):
        kernel = Kernel(op, build(recipe_for(variant, device.target)), device)
        for shape in launch_shapes(op, variant, device.target):
            case, launch = case_at(shape), f"{variant} in {op.precision} at {shape}"
            print(f"{_LAUNCHING}{launch}", flush=True)
            faulthandler.dump_traceback_later(HANG_S, exit=True)
            inputs = tuple(x.to(device.torch_device, copy=True) for x in case.inputs)
            results = (*kernel.plan(*inputs)(*inputs, *case.scalars), *mutated(op.signature, inputs))
            results = tuple(x.cpu() for x in results)
            faulthandler.cancel_dump_traceback_later()
            report_kernels()
            if fault := case.judge(results).fault:
                report_fault(f"{launch}: {fault}")


if __name__ == "__main__":
    main(*sys.argv[1:])
