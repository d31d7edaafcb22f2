"""The derivatives of L = chol(A). As in torch, A moves only among symmetric matrices.

From dA = dL·Lᵀ + L·dLᵀ follows L⁻¹·dA·L⁻ᵀ = X + Xᵀ, where X = L⁻¹·dL is lower triangular.
"""

import torch
from torch.linalg import solve_triangular


def tangent(factor: torch.Tensor, moved: torch.Tensor) -> torch.Tensor:
    whitened = solve_triangular(factor.mT, solve_triangular(factor, moved, upper=False), upper=True, left=False)
    return factor @ _lower_half(whitened)


def gradient(factor: torch.Tensor, cotangent: torch.Tensor) -> torch.Tensor:
    half = _lower_half(factor.mT @ cotangent)
    inner = solve_triangular(factor.mT, (half + half.mT) / 2, upper=True)
    result: torch.Tensor = solve_triangular(factor, inner, upper=False, left=False)
    return result


def _lower_half(x: torch.Tensor) -> torch.Tensor:
    """The lower triangle, with its diagonal halved."""
    return (x.tril() + x.tril(-1)) / 2
