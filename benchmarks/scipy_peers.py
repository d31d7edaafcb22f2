"""Each dense op as a loop over SciPy's LAPACK and BLAS, which is OpenBLAS. Like ours, they leave their inputs alone."""

import os
from collections.abc import Callable

import numpy as np
import torch
from scipy.linalg import get_blas_funcs, get_lapack_funcs
from threadpoolctl import threadpool_info


def cholesky(a: torch.Tensor) -> object:
    """A symmetric matrix is its own transpose, which LAPACK takes with no reordering."""
    matrices = a.mT.numpy()
    potrf = get_lapack_funcs("potrf", (matrices,))
    return [potrf(matrix, lower=1, clean=1) for matrix in matrices]


def solve_triangular(a: torch.Tensor, b: torch.Tensor) -> object:
    """B is row-major, so its transpose is solved from the right, and nothing is reordered."""
    trsm, trsv = get_blas_funcs(("trsm", "trsv"), (a.numpy(),))
    lower = int(a.mT.is_contiguous())  # a row-major triangle is the transpose of an upper one
    matrices = (a if lower else a.mT).numpy()
    if b.shape[-1] == 1:
        pairs = zip(matrices, b[..., 0].numpy(), strict=True)
        return [trsv(matrix, side, lower=lower, trans=1 - lower) for matrix, side in pairs]
    pairs = zip(matrices, b.mT.numpy(), strict=True)
    return [trsm(1, matrix, sides, side=1, lower=lower, trans_a=lower) for matrix, sides in pairs]


def cholesky_solve(b: torch.Tensor, factor: torch.Tensor) -> object:
    potrs = get_lapack_funcs("potrs", (factor.numpy(),))
    return [potrs(matrix, sides, lower=1) for matrix, sides in zip(factor.numpy(), b.numpy(), strict=True)]


def cholesky_inverse(factor: torch.Tensor) -> object:
    """LAPACK makes only one triangle. Mirroring it is left out, in the peer's favour."""
    matrices: np.ndarray = factor.numpy()
    potri = get_lapack_funcs("potri", (matrices,))
    return [potri(matrix, lower=1) for matrix in matrices]


PEERS: dict[str, Callable[..., object]] = {
    "cholesky": cholesky,
    "solve_triangular": solve_triangular,
    "cholesky_solve": cholesky_solve,
    "cholesky_inverse": cholesky_inverse,
}


def description() -> str:
    found = [each for each in threadpool_info() if each["internal_api"] == "openblas"]
    names = {f"OpenBLAS {each['version']} with its {each['architecture']} kernels" for each in found}
    forced = os.environ.get("OPENBLAS_CORETYPE")
    return ", ".join(sorted(names)) + (f" (forced by OPENBLAS_CORETYPE={forced})" if forced else " (its own choice)")
