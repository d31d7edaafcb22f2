"""What a call of a user's op costs beyond its kernel. The target is at most 10 µs."""

import ctypes
import struct
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from benchmarks.common import ROOT, medians_us
from benchmarks.scratch_rows import scratch_row
from tuner import load_dispatch
from tuner.store.releases import Releases
from tuner.store.rows import Serves
from tuner.variants.build.ninja import build
from tuner.variants.build.recipe import recipe_for
from tuner.variants.load.devices import Device
from tuner.variants.load.kernel import Kernel
from tuner.variants.load.shared_library import int64_array
from tuner.variants.ops.registry import named_op
from tuner.variants.spec.family import Variant, family_of
from tuner.variants.spec.gate import Case
from tuner.variants.spec.shape import Shape

TARGET_US = 10
CALLS = (  # what each shows, its op file, its variant and its shape
    (
        "C++, three tensors in and one out",
        "examples/embedding_bag/embedding_bag_op.py",
        "chunks/AHEAD=0,CHUNK=16",
        "2x2x8x16",
    ),
    ("C++, a scalar and a mutated input", "benchmarks/own_ops/axpy_op.py", "plain", "16"),
    ("a Python function, likewise", "benchmarks/own_ops/axpy_op.py", "function", "16"),
    ("a C++ template", "examples/matmul/matmul_op.py", "tiled/rows=2,vectors=1", "2x16x2"),
)


def kernel_alone(kernel: Kernel, variant: Variant, shape: Shape, case: Case) -> Callable[[], object]:
    """The function itself, or the shared library's entry point with its arguments and outputs made beforehand."""
    if function := kernel.contents.function:
        return partial(function, *case.inputs, *case.scalars)
    shared_library, signature = kernel.contents.shared_library, kernel.op.signature
    assert shared_library is not None
    outputs = [torch.empty(each.size, dtype=each.dtype) for each in signature.outputs(*case.inputs)]
    addresses = [x.data_ptr() for x in (*case.inputs, *outputs)]
    buffers = struct.pack(f"{len(addresses)}P{len(case.scalars)}d", *addresses, *case.scalars)
    dims, strides = int64_array(family_of(variant).dims(variant.params, shape)), int64_array([])
    threads = kernel.device.threads()
    workspace = torch.empty(shared_library.workspace(dims, threads), dtype=torch.uint8)
    call = partial(shared_library.run, buffers, dims, strides, ctypes.c_void_p(workspace.data_ptr()), None, threads)
    vars(call)["memory"] = outputs, workspace  # keeps them alive
    assert call() == 0
    return call


def main() -> None:
    device = Device()
    print(f"{device.name}, threads={device.threads()}, torch {torch.__version__}; the target is {TARGET_US} µs")
    for what, path, variant_id, shape_text in CALLS:
        op = named_op(str(ROOT / path))
        variant, shape = op.variant(variant_id), Shape.parse(op.axes, shape_text)
        binary, serves = build(recipe_for(variant, device.target)), Serves(op.costs.served_ranges(shape, shape))
        row = replace(scratch_row(device), op=op.name, shape=shape.key, serves=serves, variant=variant.id)
        with tempfile.TemporaryDirectory() as store:
            Releases(Path(store)).publish([replace(row, kind="python", binary=binary)])
            dispatch = load_dispatch(store)
        assert dispatch.select(op.name, **shape).match == "exact"  # type: ignore[arg-type]
        case = op.gate.timing_case(shape, "strict", device.torch_device)
        alone, whole, addition = medians_us(
            device,
            kernel_alone(Kernel(op, binary, device), variant, shape, case),
            partial(dispatch.call, op.name, *case.inputs, *case.scalars),
            partial(torch.add, case.inputs[0], case.inputs[0]),
        )
        beyond = whole - alone
        print(f"{what}: {beyond:.1f} µs beyond the kernel's {alone:.1f} µs; {beyond / addition:.1f}× a tiny torch.add")


if __name__ == "__main__":
    main()
