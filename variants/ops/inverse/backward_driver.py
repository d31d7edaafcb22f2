"""`blocked` for cholesky_backward: the blocked factorisation in reverse (Murray, arXiv 1602.07527).

The result S is symmetric, and S·L has the same lower triangle as G/2. Given the part of S below and to the right of a
block column, that equation gives the column's rows below the diagonal, and then its block on the diagonal.
"""

from typing import Any

import torch


def run(host: Any, factor: torch.Tensor, gradient: torch.Tensor, result: torch.Tensor) -> None:
    if factor.dtype == torch.float64 or host.exact_products:
        _reverse(host.params["width"], factor, gradient, result)
    else:  # the program lets torch round the operands of float32 products
        wide = host.scratch(result.shape, torch.float64)
        _reverse(host.params["width"], factor.double(), gradient.double(), wide)
        result.copy_(wide)


def _reverse(width: int, factor: torch.Tensor, gradient: torch.Tensor, s: torch.Tensor) -> None:
    n = factor.shape[-1]
    for first in reversed(range(0, n, width)):
        own, after = slice(first, first + width), slice(first + width, n)
        diagonal, panel = factor[:, own, own].tril(), factor[:, after, own]
        wanted = gradient[:, own, own] * 0.5
        if first + width < n:
            below = torch.baddbmm(gradient[:, after, own], s[:, after, after], panel, beta=0.5, alpha=-1)
            below = torch.linalg.solve_triangular(diagonal, below, upper=False, left=False)
            s[:, after, own] = below
            s[:, own, after] = below.mT
            wanted.baddbmm_(below.mT, panel, alpha=-1)
        s[:, own, own] = _solve_symmetric(diagonal, wanted.tril_())


def _solve_symmetric(factor: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
    """The symmetric S for which tril(S·L) is `wanted`. Lᵀ·S·L is symmetric, with the lower triangle of Lᵀ·wanted."""
    half = (factor.mT @ wanted).tril_()
    inner = torch.linalg.solve_triangular(factor.mT, half + half.tril(-1).mT, upper=True)
    s: torch.Tensor = torch.linalg.solve_triangular(factor, inner, upper=False, left=False)
    return (s + s.mT).mul_(0.5)
