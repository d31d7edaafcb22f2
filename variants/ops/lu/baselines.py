"""The four ops in torch's own operators. `checked` matters only to kernels."""

from collections.abc import Callable

import torch

from tuner.variants.ops.dense.redo import redo_marked
from tuner.variants.spec.private_torch import det_with_factors, slogdet_with_factors, solve_with_factors
from tuner.variants.spec.signature import Tensors


def lu_factor(a: torch.Tensor, determinant: str, factors: bool, checked: bool) -> Tensors:
    if determinant == "none":
        return tuple(torch.linalg.lu_factor_ex(a))
    if factors:
        results = (det_with_factors if determinant == "det" else slogdet_with_factors)(a.mT.contiguous())
    else:
        results = (torch.linalg.det(a.mT.contiguous()),) if determinant == "det" else torch.slogdet(a.mT.contiguous())
    return *results, _no_failures(a)


def lu_solve(lu: torch.Tensor, pivots: torch.Tensor, b: torch.Tensor, left: bool, adjoint: bool) -> Tensors:
    if lu.dim() > 3:  # torch steps through the batch by the stride of its last dimension, even if that has a size of 1
        lu, pivots = lu.mT.flatten().view(lu.shape).mT, pivots.flatten().view(pivots.shape)
    return torch.linalg.lu_solve(lu, pivots, b, left=left, adjoint=adjoint), _no_failures(lu)


def solve(a: torch.Tensor, b: torch.Tensor, left: bool, factors: bool, checked: bool) -> Tensors:
    if b.dim() == a.dim() - 1:  # torch might take it for a batch of vectors
        b = b.unsqueeze(0)
    return tuple((solve_with_factors if factors else torch.linalg.solve_ex)(a, b, left=left))


def inv(a: torch.Tensor, checked: bool) -> Tensors:
    return tuple(torch.linalg.inv_ex(a))


def redo(baseline: Callable[..., Tensors], inputs: Tensors, outputs: Tensors) -> bool:
    return redo_marked(baseline, inputs, outputs, outputs[-1])


def _no_failures(a: torch.Tensor) -> torch.Tensor:
    return a.new_zeros(a.shape[:-2], dtype=torch.int32)
