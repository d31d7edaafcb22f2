"""`dispatch.tridiagonal` at one thread, beside SciPy's `sgtsv` or `dgtsv` on the same systems joined into one.

Both leave their inputs alone and allocate their outputs. Joining the systems is not timed.
"""

import argparse
import statistics
import tempfile
from functools import partial
from pathlib import Path

import torch
from scipy.linalg import lapack

from benchmarks.common import search
from tuner import load_dispatch
from tuner.cli.output import print_table
from tuner.formatting import time_text
from tuner.measure.limits import Probes, QuietClock
from tuner.measure.timing import interleave
from tuner.variants.load.devices import Device
from tuner.variants.ops.registry import get_op
from tuner.variants.spec.op import Op
from tuner.variants.spec.precision import PRECISIONS
from tuner.variants.spec.shape import Shape


def compared(store: Path, op: Op, shape: Shape) -> tuple[object, ...]:
    dispatch, device = load_dispatch(store), Device()
    inputs = lower, diagonal, upper, rhs = op.gate.timing_case(shape, "strict", device.torch_device).inputs
    lower[..., 0] = upper[..., -1] = 0
    joined = lower.flatten()[1:], diagonal.flatten(), upper.flatten()[:-1], rhs.transpose(0, 1).flatten(1).T
    arrays = [x.numpy() for x in joined]
    solve, peer = partial(dispatch.tridiagonal, *inputs), partial(lapack.get_lapack_funcs("gtsv", arrays), *arrays)
    torch.testing.assert_close(solve().transpose(0, 1).flatten(1).T, torch.from_numpy(peer()[3]))
    copy = (probes := Probes(device, op.precision, op.costs.traffic(shape))).calls[-1]
    ours, theirs, copied = map(statistics.median, interleave(QuietClock(), [solve, peer, copy]))
    floor = 1e6 * op.costs.traffic(shape) / probes.bytes_per_s(copied)
    winner = dispatch.select(op.name, device="cpu", dtype=op.precision.dtype, **shape).variant
    return (
        op.precision,
        shape,
        winner,
        time_text(ours),
        time_text(theirs),
        f"{theirs / ours:.2f}×",
        f"{floor / ours:.0%}",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", nargs="+", default=["65536x64", "16384x64x4", "4x262144"])
    parser.add_argument("--dtype", nargs="+", default=[precision.name for precision in PRECISIONS])
    parser.add_argument("--budget", default="6s", help="for each shape's search")
    options = parser.parse_args()
    torch.set_num_threads(1)
    rows = []
    with tempfile.TemporaryDirectory() as store:
        for op in (get_op("tridiagonal", dtype) for dtype in options.dtype):
            flags = ("--op", op.name, "--dtype", op.precision.name, "--device", "cpu", "--threads", "1")
            search(Path(store), options.shape, *flags, "--budget", options.budget)
            rows += [compared(Path(store), op, Shape.parse(op.axes, text)) for text in options.shape]
    print(f"\n{Device().name}, threads=1")
    print_table(("dtype", ">shape", "winner", ">time", ">gtsv", ">speed-up", ">of a copy's rate"), rows)


if __name__ == "__main__":
    main()
