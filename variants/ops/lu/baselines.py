"""The four ops in torch's own operators. `checked` matters only to kernels."""

import functools
from collections.abc import Callable

import torch

from tuner.variants.load.teams import with_whole_team
from tuner.variants.ops.dense.redo import redo_marked
from tuner.variants.spec.private_torch import DET_WITH_FACTORS, SLOGDET_WITH_FACTORS, SOLVE_WITH_FACTORS
from tuner.variants.spec.signature import Tensors

_LARGEST_NESTED = 128


def unnested(function: Callable[..., Tensors]) -> Callable[..., Tensors]:
    """Makes torch factor a batch of large matrices, the function's first argument, one after another.

    torch shares a batch among its threads. Once `torch.set_num_threads` has been called, as it is in every search, MKL
    starts threads inside those from n = 150, and never returns. It still uses them all for one matrix at a time.
    """

    @functools.wraps(function)
    def call(a: torch.Tensor, *others: torch.Tensor, **flags: object) -> Tensors:
        may_nest = type(a) in (torch.Tensor, torch.nn.Parameter) and a.dim() > 2 and not torch.compiler.is_compiling()
        if may_nest and a.is_cpu and a.shape[-1] > _LARGEST_NESTED and torch.get_num_threads() > 1:
            return with_whole_team(functools.partial(function, **flags), 1)(a, *others)
        return function(a, *others, **flags)

    return call


factored = unnested(torch.linalg.lu_factor_ex)


@unnested
def lu_factor(a: torch.Tensor, determinant: str, factors: bool, checked: bool) -> Tensors:
    if determinant == "none":
        return tuple(torch.linalg.lu_factor_ex(a))
    if factors:
        results = (DET_WITH_FACTORS if determinant == "det" else SLOGDET_WITH_FACTORS).function(a.mT.contiguous())
    else:
        results = (torch.linalg.det(a.mT.contiguous()),) if determinant == "det" else torch.slogdet(a.mT.contiguous())
    return *results, _no_failures(a)


def lu_solve(lu: torch.Tensor, pivots: torch.Tensor, b: torch.Tensor, left: bool, adjoint: bool) -> Tensors:
    if lu.dim() > 3:  # torch steps through the batch by the stride of its last dimension, even if that has a size of 1
        lu, pivots = lu.mT.flatten().view(lu.shape).mT, pivots.flatten().view(pivots.shape)
    return torch.linalg.lu_solve(lu, pivots, b, left=left, adjoint=adjoint), _no_failures(lu)


@unnested
def solve(a: torch.Tensor, b: torch.Tensor, left: bool, factors: bool, checked: bool) -> Tensors:
    if b.dim() == a.dim() - 1:  # torch might take it for a batch of vectors
        b = b.unsqueeze(0)
    return tuple((SOLVE_WITH_FACTORS.function if factors else torch.linalg.solve_ex)(a, b, left=left))


@unnested
def inv(a: torch.Tensor, checked: bool) -> Tensors:
    return tuple(torch.linalg.inv_ex(a))


def redo(baseline: Callable[..., Tensors], inputs: Tensors, outputs: Tensors) -> bool:
    return redo_marked(baseline, inputs, outputs, outputs[-1])


def _no_failures(a: torch.Tensor) -> torch.Tensor:
    return a.new_zeros(a.shape[:-2], dtype=torch.int32)
