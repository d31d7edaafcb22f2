"""`dispatch.tridiagonal` at one thread, beside SciPy's `sgtsv` on the same systems joined into one.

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
from tuner.variants.spec.shape import Shape

OP = get_op("tridiagonal")


def compared(store: Path, shape: Shape) -> tuple[object, ...]:
    dispatch, device = load_dispatch(store), Device()
    inputs = lower, diagonal, upper, rhs = OP.gate.timing_case(shape, "strict", device.place).inputs
    lower[..., 0] = upper[..., -1] = 0
    joined = lower.flatten()[1:], diagonal.flatten(), upper.flatten()[:-1], rhs.transpose(0, 1).flatten(1).T
    solve, sgtsv = partial(dispatch.tridiagonal, *inputs), partial(lapack.sgtsv, *(x.numpy() for x in joined))
    torch.testing.assert_close(solve().transpose(0, 1).flatten(1).T, torch.from_numpy(sgtsv()[3]))
    copy = (probes := Probes(device, OP.costs.traffic(shape))).calls[-1]
    ours, theirs, copied = map(statistics.median, interleave(QuietClock(), [solve, sgtsv, copy]))
    floor = 1e6 * OP.costs.traffic(shape) / probes.bytes_per_s(copied)
    winner = dispatch.select(OP.name, device="cpu", dtype=OP.precision.dtype, **shape).variant
    return shape, winner, time_text(ours), time_text(theirs), f"{theirs / ours:.2f}×", f"{floor / ours:.0%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", nargs="+", default=["65536x64", "16384x64x4", "4x262144"])
    parser.add_argument("--budget", default="20s", help="for each shape's search")
    options = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as store:
        search(
            Path(store), options.shape, "--op", OP.name, "--device", "cpu", "--threads", "1", "--budget", options.budget
        )
        rows = [compared(Path(store), Shape.parse(OP.axes, text)) for text in options.shape]
    print(f"\n{Device().name}, threads=1")
    print_table((">shape", "winner", ">time", ">sgtsv", ">speed-up", ">of a copy's rate"), rows)


if __name__ == "__main__":
    main()
