"""The dense ops on the CPU, beside torch and a loop over SciPy.

All are timed in the same shuffled rounds, at the same thread count, and allocate their outputs. By default our kernel
is the fastest of the shape's starting points. With --budget, it is the winner of a search.
"""

import argparse
import itertools
import statistics
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from threadpoolctl import threadpool_limits

from benchmarks import scipy_peers
from benchmarks.common import search
from benchmarks.quick_rows import median_times, quick_row
from tuner import load_dispatch
from tuner.cli.output import print_table
from tuner.formatting import time_text
from tuner.measure.limits import Probes, QuietClock
from tuner.store.releases import Releases
from tuner.variants.load.devices import Device
from tuner.variants.ops.registry import get_op
from tuner.variants.spec.op import Op
from tuner.variants.spec.precision import PRECISIONS
from tuner.variants.spec.shape import Shape

OPS = ("cholesky", "solve_triangular", "cholesky_solve", "cholesky_inverse", "cholesky_backward")
SECONDS, FEWEST_ROUNDS = 1.5, 3  # for each shape


def usual_shapes(op: Op) -> list[str]:
    """`solves8`, or `cholesky9`. Only float32 Cholesky goes above n = 2048, where torch takes many seconds."""
    texts = op.suites.get("solves8") or op.suites["cholesky9"]
    return [text for text in texts if op is get_op("cholesky") or Shape.parse(op.axes, text)["n"] <= 2048]


def compare(store: Path, op: Op, texts: list[str], options: argparse.Namespace) -> None:
    device, rows, gains = Device(), [], []
    if options.budget:
        chosen = ("--op", op.name, "--dtype", op.precision.name, "--threads", str(device.threads()))
        search(store, texts, *chosen, "--device", "cpu", "--budget", options.budget)
    for shape in (Shape.parse(op.axes, text) for text in texts):
        case = op.gate.in_storage_order(op.gate.timing_case(shape, "relaxed", device.torch_device), options.by_rows)
        if not options.budget:
            Releases(store).publish([quick_row(op, shape, case, device)])
        dispatch, peer = load_dispatch(store), scipy_peers.PEERS.get(op.name)
        functions: list[Callable[..., object]] = [partial(dispatch.call, op.name), op.binding.baseline]
        if peer:
            functions.append(peer)
        calls = [partial(function, *case.inputs) for function in functions]
        flops, traffic = op.costs.flops(shape), op.costs.traffic(shape)
        probes = Probes(device, op.precision, traffic) if options.limit else None
        times = median_times([*calls, *(probes.calls if probes else ())], SECONDS, FEWEST_ROUNDS, QuietClock())
        ours, *peers = times[: len(calls)]
        gains.append((peers[0] / ours, min(peers) / ours))
        floor, bound = probes.limit(times[len(calls) :]).floor(flops, traffic) if probes else (0, "")
        rows.append(
            (
                shape,
                dispatch.select(op.name, device="cpu", dtype=op.precision.dtype, **shape).variant.partition("/")[2],
                time_text(ours),
                f"{flops / ours / 1e3:.1f}",
                f"{peers[0] / ours:.2f}×",
                f"{peers[1] / ours:.2f}×" if peer else "",
                f"{floor / ours:.0%} of {bound}" if probes else "",
            )
        )
    print(f"\n{op!r}, threads={device.threads()}")
    print_table((">shape", "kernel", ">time", ">GFLOP/s", ">over torch", ">over SciPy", ">limit"), rows)
    over_torch, over_faster = map(statistics.geometric_mean, zip(*gains, strict=True))
    print(f"geometric mean: {over_torch:.2f}× torch, and {over_faster:.2f}× the faster peer", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    dtypes = [precision.name for precision in PRECISIONS]
    parser.add_argument("--op", nargs="+", choices=OPS, default=OPS)
    parser.add_argument("--dtype", nargs="+", choices=dtypes, default=dtypes)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--shape", nargs="+", help="default: the op's suite")
    parser.add_argument("--budget", help="search each shape for so long, such as 40s")
    parser.add_argument("--by-rows", action="store_true", help="store a solve's triangle in row-major order")
    parser.add_argument("--limit", action="store_true", help="also time a matrix product and a copy in the same rounds")
    options = parser.parse_args()
    print(f"{Device().name}, torch {torch.__version__}, {scipy_peers.description()}")
    for name, dtype, threads in itertools.product(options.op, options.dtype, options.threads):
        op = get_op(name, dtype)
        torch.set_num_threads(threads)
        with tempfile.TemporaryDirectory() as store, threadpool_limits(threads, "blas"):
            compare(Path(store), op, options.shape or usual_shapes(op), options)


if __name__ == "__main__":
    main()
