"""LU, eigh, SVD and QR on the CPU under the patch, beside torch, NumPy, SciPy and Eigen.

All are timed in the same shuffled rounds, at the same thread count, and all but Eigen allocate their outputs. Our
kernel is the fastest of the shape's starting points, or torch's own if that is faster.
"""

import argparse
import itertools
import math
import statistics
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy
import scipy.linalg
import torch
from threadpoolctl import threadpool_limits

from benchmarks import eigen_loops, scipy_peers
from benchmarks.quick_rows import patched_times, quick_row
from tuner import load_dispatch
from tuner.cli.output import print_table
from tuner.formatting import time_text
from tuner.measure.timing import TimedCall
from tuner.store.releases import Releases
from tuner.store.table import Row
from tuner.variants.load.devices import Device
from tuner.variants.ops.registry import get_op
from tuner.variants.spec.op import Op
from tuner.variants.spec.precision import PRECISIONS
from tuner.variants.spec.shape import Shape

SECONDS, CHOOSING_SECONDS, FEWEST_ROUNDS = 0.2, 0.08, 3  # for each shape
PEERS = ("torch", "NumPy, SciPy", "LAPACK", "Eigen")  # LAPACK is SciPy's bare routines, which check nothing
LARGEST_EIGEN = 4  # n
LARGEST_WRAPPED = 1000  # n; above it, the functions of NumPy and SciPy add only seconds to their LAPACK
MOST_LOOPED = 1000  # matrices; over more, Python's own loop takes longer than LAPACK
SQUARES8 = get_op("inv").suites["squares8"]
SINGLES = ("1x4", "1x25", "1x64", "1x500", "1x2048")


@dataclass(frozen=True)
class Function:
    """One of torch.linalg, by its name there. Shapes are BATCHxN, and a solve then has one right-hand side."""

    op: str
    shapes: Mapping[str, tuple[str, ...]]  # in sets, each of which gets a geometric mean
    batched: tuple[Callable[..., object], ...] = ()  # peers that take the whole batch as arrays
    looped: Callable[..., object] | None = None  # a peer that takes one problem
    has_eigen: bool = False
    options: Mapping[str, object] = field(default_factory=dict)  # of torch's function


def lapack(name: str, *arrays: Any, **options: object) -> Any:
    return getattr(scipy.linalg.lapack, arrays[0].dtype.char.replace("f", "s") + name)(*arrays, **options)


def log_determinant(a: Any) -> object:
    """The sign is left out, in the peer's favour."""
    return numpy.log(abs(lapack("getrf", a.T)[0].diagonal())).sum()


def lapack_inverse(a: Any) -> object:
    """The transpose's inverse needs no reordering."""
    return lapack("getri", *lapack("getrf", a.T)[:2], lwork=64 * len(a), overwrite_lu=1)[0].T


def lapack_qr(a: Any) -> object:
    packed, scales, *_ = lapack("geqrf", a, lwork=64 * a.shape[1])
    return numpy.triu(packed[: len(scales)]), lapack("orgqr", packed[:, : len(scales)], scales, lwork=64 * len(scales))[
        0
    ]


LU_SHAPES = {"squares8": SQUARES8, "single matrices": SINGLES}
SPECTRAL_SHAPES = {"squares8 to n = 32": SQUARES8[:-2], "n = 64 and 128": SQUARES8[-2:]}
UNCHECKED: dict[str, Any] = {"check_finite": False}
# NumPy computes in float64 whatever it is given, so SciPy is the stronger peer in float32.
FUNCTIONS = {
    "solve": Function(
        "solve",
        LU_SHAPES,
        (numpy.linalg.solve, partial(scipy.linalg.solve, assume_a="gen", **UNCHECKED)),
        partial(lapack, "gesv"),
        has_eigen=True,
    ),
    "inv": Function(
        "inv", LU_SHAPES, (numpy.linalg.inv, partial(scipy.linalg.inv, **UNCHECKED)), lapack_inverse, has_eigen=True
    ),
    "lu_factor": Function("lu_factor", LU_SHAPES, looped=partial(lapack, "getrf")),
    "slogdet": Function("lu_factor", LU_SHAPES, (numpy.linalg.slogdet,), log_determinant),
    "lu_solve": Function(
        "lu_solve",
        {"one right-hand side": ("150x104", "20000x4", "1000x16")},
        looped=lambda lu, pivots, b: lapack("getrs", lu, pivots - 1, b),
    ),
    "eigh": Function("eigh", SPECTRAL_SHAPES, (numpy.linalg.eigh,), partial(lapack, "syevd"), has_eigen=True),
    "svd": Function(
        "svd",
        {**SPECTRAL_SHAPES, "tall": ("1x10000x100",)},
        (partial(numpy.linalg.svd, full_matrices=False),),
        partial(lapack, "gesdd", full_matrices=0),
        has_eigen=True,
        options={"full_matrices": False},
    ),
    "qr": Function("qr", SPECTRAL_SHAPES, (numpy.linalg.qr,), lapack_qr),
}


class Times(NamedTuple):
    kernel: str
    ours: float  # in microseconds
    peers: Mapping[str, float]  # the fastest of each of the PEERS that has the shape

    @property
    def gain(self) -> float:
        return min(time for peer, time in self.peers.items() if peer != "Eigen") / self.ours


def shape_of(op: Op, text: str) -> Shape:
    batch, n, *last = text.split("x")
    default = [] if len(op.axes) == 2 else ["1"] if "k" in op.axes else [n]
    return Shape.parse(op.axes, "x".join([batch, n, *(last or default)]))


def peers_of(name: str, op: Op, inputs: tuple[torch.Tensor, ...]) -> Iterator[tuple[str, TimedCall]]:
    function, arrays = FUNCTIONS[name], [x.numpy() for x in inputs]
    *leading, rows, columns = arrays[0].shape
    yield "torch", torch_call(name, inputs)
    if columns <= LARGEST_WRAPPED:
        yield from (("NumPy, SciPy", partial(peer, *arrays)) for peer in function.batched)
    if (looped := function.looped) and math.prod(leading) <= MOST_LOOPED:
        yield "LAPACK", (lambda: list(map(looped, *arrays))) if leading else partial(looped, *arrays)
    is_tiny = 1 < rows == columns <= LARGEST_EIGEN and all(x.shape[-1] == 1 for x in arrays[1:])
    if function.has_eigen and leading and is_tiny and eigen_loops.is_installed():
        yield "Eigen", eigen_loops.loop(name, op.precision, *inputs)


def torch_call(name: str, inputs: tuple[torch.Tensor, ...]) -> TimedCall:
    return partial(getattr(torch.linalg, name), *inputs, **FUNCTIONS[name].options)


def measure(name: str, op: Op, shape: Shape, rows: dict[tuple[str, Shape], Row]) -> Times:
    """`rows` keeps the choices, for functions that share an op."""
    device = Device()
    case = op.gate.timing_case(shape, "strict", device.torch_device)
    if (op.name, shape) not in rows:
        rows[op.name, shape] = quick_row(op, shape, case, device, seconds=CHOOSING_SECONDS)
    row, is_batch_of_one = rows[op.name, shape], case.inputs[0].shape[:-2] == (1,)
    inputs = tuple(x[0] if is_batch_of_one else x for x in case.inputs)
    peers, calls = zip(*peers_of(name, op, inputs), strict=True)
    with tempfile.TemporaryDirectory() as store:
        Releases(Path(store)).publish([row])
        patch = load_dispatch(store).patch_torch
        ours, *theirs = patched_times(torch_call(name, inputs), calls, patch, SECONDS, FEWEST_ROUNDS)
    fastest = {peer: min(time for each, time in zip(peers, theirs, strict=True) if each == peer) for peer in peers}
    return Times(row.variant.partition("/")[2], ours, fastest)


def report(title: str, found: Mapping[Shape, Times]) -> None:
    def gains(times: Times) -> Iterator[str]:
        return (f"{times.peers[peer] / times.ours:.2f}×" if peer in times.peers else "" for peer in PEERS)

    print(f"\n{title}")
    lines = [(shape, each.kernel, time_text(each.ours), *gains(each)) for shape, each in found.items()]
    print_table((">shape", "kernel", ">time", *(f">over {peer}" for peer in PEERS)), lines)
    mean, worst = statistics.geometric_mean, min(found, key=lambda shape: found[shape].gain)
    over_eigen = [each.peers["Eigen"] / each.ours for each in found.values() if "Eigen" in each.peers]
    eigen = f", and {mean(over_eigen):.2f}× Eigen" if over_eigen else ""
    print(f"geometric mean: {mean(each.gain for each in found.values()):.2f}× the fastest peer in Python{eigen}")
    print(f"worst: {found[worst].gain:.2f}×, at {worst}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    dtypes = [precision.name for precision in PRECISIONS]
    parser.add_argument("--op", nargs="+", choices=FUNCTIONS, default=list(FUNCTIONS))
    parser.add_argument("--dtype", nargs="+", choices=dtypes, default=dtypes)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--shape", nargs="+", help="BATCHxN, or all of the op's axes; default: each op's own sets")
    options = parser.parse_args()
    print(f"{Device().name}, torch {torch.__version__}, {scipy_peers.description()}")
    if not eigen_loops.is_installed():
        print(f"Eigen is left out, because it is not in {eigen_loops.HEADERS}: set EIGEN3_INCLUDE_DIR")
    for dtype, threads in itertools.product(options.dtype, options.threads):
        torch.set_num_threads(threads)
        rows: dict[tuple[str, Shape], Row] = {}
        for name in options.op:
            op = get_op(FUNCTIONS[name].op, dtype)
            for title, texts in ({"chosen shapes": options.shape} if options.shape else FUNCTIONS[name].shapes).items():
                with threadpool_limits(threads, "blas"):
                    found = {shape: measure(name, op, shape, rows) for shape in map(partial(shape_of, op), texts)}
                report(f"{name} in {dtype}, threads={threads}: {title}", found)


if __name__ == "__main__":
    main()
