"""Matrix products on the CPU under the patch, beside torch and NumPy.

All are timed in the same shuffled rounds, at the same thread count, and allocate their outputs. Our kernel is the
fastest of the shape's starting points on contiguous operands, whatever layouts are then timed.
"""

import argparse
import itertools
import statistics
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy
import torch
from threadpoolctl import threadpool_limits

from benchmarks import scipy_peers
from benchmarks.quick_rows import Patch, patched_times, quick_row
from tuner import load_dispatch
from tuner.cli.output import print_table
from tuner.formatting import time_text
from tuner.store.releases import Releases
from tuner.variants.load.devices import Device
from tuner.variants.ops.dense.matrices import in_other_order
from tuner.variants.ops.registry import get_op
from tuner.variants.spec.op import Op
from tuner.variants.spec.precision import PRECISIONS
from tuner.variants.spec.shape import Shape

SECONDS, FEWEST_ROUNDS = 0.8, 3  # for each shape and layout
LAYOUTS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "N": lambda x: x,
    "T": in_other_order,
    "S": lambda x: x[:1].expand_as(x) if x.dim() == 3 else x,
}


def compare(store: Path, op: Op, texts: list[str], layouts: list[str]) -> None:
    device, rows, gains = Device(), [], {}
    for shape in (Shape.parse(op.axes, text) for text in texts):
        case = op.gate.timing_case(shape, "strict", device.torch_device)
        Releases(store).publish([quick_row(op, shape, case, device, with_torch=False)])
        dispatch = load_dispatch(store)
        kernel = dispatch.select(op.name, device="cpu", dtype=op.precision.dtype, **shape).variant.partition("/")[2]
        for layout in layouts:
            a, b = (LAYOUTS[letter](x) for letter, x in zip(layout, case.inputs, strict=True))
            ours, torchs, numpys = times(a, b, dispatch.patch_torch)
            gain = gains[f"{shape} {layout}"] = torchs / ours, numpys / ours
            rate = f"{op.costs.flops(shape) / ours / 1e3:.1f}"
            rows.append((shape, layout, kernel, time_text(ours), rate, *(f"{each:.2f}×" for each in gain)))
    print(f"\n{op!r}, threads={device.threads()}")
    print_table((">shape", "layout", "kernel", ">time", ">GFLOP/s", ">over torch", ">over NumPy"), rows)
    over_torch = statistics.geometric_mean(gain[0] for gain in gains.values())
    over_faster = statistics.geometric_mean(map(min, gains.values()))
    worst = min(gains, key=lambda name: min(gains[name]))
    print(f"geometric mean: {over_torch:.2f}× torch, and {over_faster:.2f}× the faster peer")
    print(f"worst: {min(gains[worst]):.2f}× the faster peer, at {worst}", flush=True)


def times(a: torch.Tensor, b: torch.Tensor, patch: Patch) -> list[float]:
    """Ours, torch's and NumPy's, in microseconds."""
    product = torch.mm if a.dim() == 2 else torch.bmm
    peers = partial(product, a, b), partial(numpy.matmul, a.numpy(), b.numpy())
    return patched_times(partial(product, a, b), peers, patch, SECONDS, FEWEST_ROUNDS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    dtypes, layouts = [precision.name for precision in PRECISIONS], [a + b for a in LAYOUTS for b in LAYOUTS]
    parser.add_argument("--dtype", nargs="+", choices=dtypes, default=dtypes)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--shape", nargs="+", default=get_op("matmul").suites["products12"], help="BATCHxMxNxK")
    meaning = "of A and B: N is by rows, T by columns, and S one matrix for the whole batch"
    parser.add_argument("--layout", nargs="+", choices=layouts, default=["NN"], help=meaning)
    options = parser.parse_args()
    print(f"{Device().name}, torch {torch.__version__}, {scipy_peers.description()}")
    for dtype, threads in itertools.product(options.dtype, options.threads):
        torch.set_num_threads(threads)
        with tempfile.TemporaryDirectory() as store, threadpool_limits(threads, "blas"):
            compare(Path(store), get_op("matmul", dtype), options.shape, options.layout)


if __name__ == "__main__":
    main()
