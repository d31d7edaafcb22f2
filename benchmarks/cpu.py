"""The CPU winners beside torch and a loop over SciPy's `spotrf`, and beside the machine's limit.

All are timed in the same shuffled rounds, at the same thread count, and allocate their outputs.
"""

import argparse
import os
import statistics
import tempfile
from functools import partial
from pathlib import Path

import torch
from scipy.linalg import lapack
from threadpoolctl import threadpool_info, threadpool_limits

from benchmarks.common import OP, input_for, search, shape_of
from tuner import load_dispatch
from tuner.cli.output import print_table
from tuner.formatting import time_text
from tuner.measure.limits import Probes, QuietClock
from tuner.measure.timing import interleave
from tuner.store.releases import Releases
from tuner.variants.load.devices import Device

# Each ragged shape, whose batch fills no whole number of vectors, is followed by its round neighbour.
RAGGED = ("4099x3", "4096x4", "4099x17", "4096x16", "259x100", "256x96", "3x1000", "4x1024")


def spotrf(a: torch.Tensor) -> list[object]:
    """A symmetric matrix is its own transpose, which LAPACK takes with no reordering."""
    return [lapack.spotrf(matrix, lower=1, clean=1) for matrix in a.mT.numpy()]


def libraries() -> str:
    found = [each for each in threadpool_info() if each["internal_api"] == "openblas"]
    names = {f"OpenBLAS {each['version']} with its {each['architecture']} kernels" for each in found}
    forced = os.environ.get("OPENBLAS_CORETYPE")
    return ", ".join(sorted(names)) + (f" (forced by OPENBLAS_CORETYPE={forced})" if forced else " (its own choice)")


def compare(store: Path, texts: list[str], threads: int) -> None:
    dispatch, device, rows, gains = load_dispatch(store), Device(), [], {}
    for shape in map(shape_of, texts):
        a, probes = input_for(shape, device), Probes(device, OP.precision, OP.costs.traffic(shape))
        calls = [partial(call, a) for call in (dispatch.cholesky_ex, torch.linalg.cholesky_ex, spotrf)]
        ours, theirs, scipy, *probed = map(statistics.median, interleave(QuietClock(), [*calls, *probes.calls]))
        limit = probes.limit(probed)
        floor, bound = limit.floor(OP.costs.flops(shape), OP.costs.traffic(shape))
        gains[str(shape)] = theirs / ours, min(theirs, scipy) / ours
        rows.append(
            (
                shape,
                dispatch.select("cholesky", device="cpu", dtype=a.dtype, **shape).variant.removeprefix("cholesky/"),
                time_text(ours),
                f"{theirs / ours:.2f}×",
                f"{scipy / ours:.2f}×",
                f"{OP.costs.flops(shape) / ours / 1e3:.1f}",
                f"{limit.flops_per_s / 1e9:.0f}",
                f"{floor / ours:.0%} of {bound}",
            )
        )
    print(f"\n{device.name}, threads={threads}, torch {torch.__version__}, {libraries()}")
    print_table((">shape", "winner", ">time", ">over torch", ">over SciPy", ">GFLOP/s", ">sgemm", ">limit"), rows)
    if set(gains) >= set(OP.suites["cholesky9"]):
        suite = [gains[text] for text in OP.suites["cholesky9"]]
        over_torch, over_faster = map(statistics.geometric_mean, zip(*suite, strict=True))
        print(f"cholesky9, geometric mean: {over_torch:.2f}× torch, and {over_faster:.2f}× the faster peer")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--shape", nargs="+", default=list(dict.fromkeys((*OP.suites["cholesky9"], *RAGGED))))
    parser.add_argument("--budget", default="40s", help="for each shape's search")
    parser.add_argument("--store", type=Path, help="keep the table here; shapes that it has are not tuned again")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        store = Path(options.store or scratch).absolute()
        for threads in options.threads:
            torch.set_num_threads(threads)
            tuned = {row.shape for row in Releases(store).current().rows if row.threads == threads}
            if missing := [text for text in options.shape if shape_of(text).key not in tuned]:
                search(store, missing, "--device", "cpu", "--threads", str(threads), "--budget", options.budget)
            with threadpool_limits(threads, "blas"):
                compare(store, options.shape, threads)


if __name__ == "__main__":
    main()
