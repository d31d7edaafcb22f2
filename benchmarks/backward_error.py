"""The error of our `cholesky_backward` kernels on the CPU, as a multiple of that of torch's formula.

The truth is torch's formula in NumPy's `longdouble`, once for the given L and once from A, with its factorisation too.
"""

import argparse
import statistics
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from tuner.cli.output import print_table
from tuner.variants import load_variant
from tuner.variants.load.devices import Device
from tuner.variants.ops.dense.matrices import ILL_CONDITIONED, matrix
from tuner.variants.ops.registry import get_op
from tuner.variants.spec.family import family_of
from tuner.variants.spec.op import Op
from tuner.variants.spec.precision import PRECISIONS, Precision
from tuner.variants.spec.shape import Shape

Wide = NDArray[np.longdouble]


def true_factor(a: Wide) -> Wide:
    factor = np.zeros_like(a)
    for j in range(len(a)):
        column = a[j:, j] - factor[j:, :j] @ factor[j, :j]
        factor[j:, j] = column / np.sqrt(column[0])
    return factor


def true_gradient(factor: Wide, cotangent: Wide) -> Wide:
    half = np.tril(factor.T @ cotangent)
    x: Wide = (half + np.tril(half, -1).T) / 2
    for _ in range(2):  # each pass solves with Lᵀ, and transposes
        for i in reversed(range(len(x))):
            x[i] = (x[i] - factor[i + 1 :, i] @ x[i + 1 :]) / factor[i, i]
        x = x.T.copy()
    return x


def matrix_of(kind: str, n: int, seed: int, precision: Precision) -> torch.Tensor:
    if kind != "RBF kernel":
        return matrix(kind, n, torch.device("cpu"), seed, precision)
    points = torch.rand(n, generator=torch.Generator().manual_seed(seed), dtype=precision.dtype)
    damping: float = 1e-4**precision.hardness
    return torch.exp(-4 * (points[:, None] - points) ** 2) + damping * torch.eye(n, dtype=precision.dtype)


def ratios(op: Op, kernels: list[Callable[..., Any]], a: torch.Tensor, seed: int) -> Iterator[tuple[float, float]]:
    """For each kernel, its error over torch's in the Frobenius norm: for the given L, and from A."""
    factor = torch.linalg.cholesky(a)
    # Odd seeds take the gradient of the log-determinant.
    normal = torch.randn(a.shape, generator=torch.Generator().manual_seed(seed + 1), dtype=a.dtype)
    cotangent = (2 / factor.diagonal()).diag() if seed % 2 else normal.tril()
    wide_a, wide_factor, wide_cotangent = (x.numpy().astype(np.longdouble) for x in (a, factor, cotangent))
    truths = [true_gradient(each, wide_cotangent) for each in (wide_factor, true_factor(wide_a))]
    theirs = op.binding.baseline(factor, cotangent)[0].numpy()
    for kernel in kernels:
        ours = kernel(factor, cotangent).numpy()
        given, whole = (float(np.linalg.norm(ours - truth) / np.linalg.norm(theirs - truth)) for truth in truths)
        yield given, whole


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--n", type=int, nargs="+", default=[16, 32, 64, 128])
    parser.add_argument("--seeds", type=int, default=40)
    options, device, rows = parser.parse_args(), Device(), []
    torch.set_num_threads(1)
    for op in (get_op("cholesky_backward", precision.name) for precision in PRECISIONS):
        for kind in ("dense", *ILL_CONDITIONED, "RBF kernel"):
            found: list[tuple[float, float]] = []
            for n in options.n:
                starts = op.starting_variants(Shape(op.axes, (64, n)), device.target)
                firsts = {each.family: each for each in reversed(starts) if family_of(each).template}
                kernels = [load_variant(each, device="cpu") for each in firsts.values()]
                for seed in range(options.seeds):
                    found += ratios(op, kernels, matrix_of(kind, n, seed, op.precision), seed)
            figures = (f"{pick(each):,.2f}" for each in zip(*found, strict=True) for pick in (statistics.median, max))
            rows.append((op.precision, kind, *figures))
    print(device.name)
    print_table(("dtype", "kind", ">given L: median", ">worst", ">from A: median", ">worst"), rows)


if __name__ == "__main__":
    main()
