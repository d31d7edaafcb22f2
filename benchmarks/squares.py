"""LU, eigh, SVD and QR on the CPU under the patch, beside torch, NumPy, SciPy and Eigen.

All are timed in the same shuffled rounds, at the same thread count, and all but Eigen allocate their outputs. Our
kernel is the fastest of the shape's starting points, or torch's own if that is faster.
"""

import argparse
import itertools
import statistics
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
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

SECONDS, CHOOSING_SECONDS, FEWEST_ROUNDS = 0.25, 0.1, 3  # for each shape
LARGEST_EIGEN = 4  # n
MOST_LOOPED = 1000  # matrices; over more, Python's own loop takes longer than LAPACK
SQUARES8 = get_op("inv").suites["squares8"]
SINGLES = ("1x4", "1x25", "1x64", "1x300", "1x768", "1x2048")


@dataclass(frozen=True)
class Function:
    """One of torch.linalg, by its name there. Shapes are BATCHxN, and a solve then has one right-hand side."""

    op: str
    shapes: Mapping[str, tuple[str, ...]]  # in sets, each of which gets a geometric mean
    batched: tuple[Callable[..., object], ...] = ()  # peers that take the whole batch as arrays
    looped: Callable[..., object] | None = None  # a peer that takes one problem
    has_eigen: bool = False
    options: Mapping[str, object] | None = None  # of torch's function


def lapack(name: str, *arrays: Any, **options: object) -> Any:
    return getattr(scipy.linalg.lapack, arrays[0].dtype.char.replace("f", "s") + name)(*arrays, **options)


def log_determinant(a: Any) -> object:
    """The sign is left out, in the peer's favour."""
    return numpy.log(abs(lapack("getrf", a.T)[0].diagonal())).sum()


def lapack_inverse(a: Any) -> object:
    """The transpose's inverse needs no reordering."""
    return lapack("getri", *lapack("getrf", a.T)[:2], lwork=64 * len(a), overwrite_lu=1)[0].T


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
    "qr": Function("qr", SPECTRAL_SHAPES, (numpy.linalg.qr,), partial(scipy.linalg.qr, mode="economic", **UNCHECKED)),
}


class Times(NamedTuple):
    kernel: str
    ours: float  # in microseconds, as the others are
    torch: float
    numpy: float | None  # the fastest of NumPy's and SciPy's
    eigen: float | None

    @property
    def gain(self) -> float:
        return min(self.torch, self.numpy or self.torch) / self.ours


def shape_of(op: Op, text: str) -> Shape:
    batch, n, *last = text.split("x")
    default = [] if len(op.axes) == 2 else ["1"] if "k" in op.axes else [n]
    return Shape.parse(op.axes, "x".join([batch, n, *(last or default)]))


def array_peers(function: Function, inputs: tuple[torch.Tensor, ...]) -> Iterator[TimedCall]:
    arrays, looped = [x.numpy() for x in inputs], function.looped
    is_single = arrays[0].ndim == 2
    yield from (partial(peer, *arrays) for peer in function.batched)
    if looped and is_single:
        yield partial(looped, *arrays)
    elif looped and len(arrays[0]) <= MOST_LOOPED:
        yield lambda: list(map(looped, *arrays))


def measure(name: str, op: Op, shape: Shape, rows: dict[tuple[str, Shape], Row]) -> Times:
    """`rows` keeps the choices, for functions that share an op."""
    function, device = FUNCTIONS[name], Device()
    case = op.gate.timing_case(shape, "strict", device.torch_device)
    if (op.name, shape) not in rows:
        rows[op.name, shape] = quick_row(op, shape, case, device, seconds=CHOOSING_SECONDS)
    inputs = tuple(x[0] if shape["batch"] == 1 and case.inputs[0].dim() == 3 else x for x in case.inputs)
    ours, torchs = (partial(getattr(torch.linalg, name), *inputs, **function.options or {}) for _ in range(2))
    arrays, eigen = list(array_peers(function, inputs)), []
    rows_, columns = inputs[0].shape[-2:]
    is_for_eigen = shape["batch"] > 1 and 1 < rows_ == columns <= LARGEST_EIGEN and shape.key.get("k", 1) == 1
    if function.has_eigen and is_for_eigen and eigen_loops.is_installed():
        eigen.append(eigen_loops.loop(name, op.precision, *inputs))
    with tempfile.TemporaryDirectory() as store:
        Releases(Path(store)).publish([rows[op.name, shape]])
        patch = load_dispatch(store).patch_torch
        own_us, torch_us, *peers_us = patched_times(ours, [torchs, *arrays, *eigen], patch, SECONDS, FEWEST_ROUNDS)
    kernel = rows[op.name, shape].variant.partition("/")[2]
    return Times(kernel, own_us, torch_us, min(peers_us[: len(arrays)], default=None), peers_us[-1] if eigen else None)


def report(title: str, found: Mapping[Shape, Times]) -> None:
    print(f"\n{title}")
    lines = [
        (shape, each.kernel, time_text(each.ours), *(f"{peer / each.ours:.2f}×" if peer else "" for peer in each[2:]))
        for shape, each in found.items()
    ]
    print_table((">shape", "kernel", ">time", ">over torch", ">over NumPy, SciPy", ">over Eigen"), lines)
    mean, worst = statistics.geometric_mean, min(found, key=lambda shape: found[shape].gain)
    over_eigen = [each.eigen / each.ours for each in found.values() if each.eigen]
    eigen = f", and {mean(over_eigen):.2f}× Eigen" if over_eigen else ""
    print(f"geometric mean: {mean(each.gain for each in found.values()):.2f}× the faster of torch and NumPy{eigen}")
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
