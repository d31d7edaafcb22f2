"""How far each op's result is from satisfying the equation that defines it, in units of its dtype's ε."""

from collections.abc import Callable

import torch

from tuner.variants.ops.cholesky.matrices import random_signs
from tuner.variants.ops.dense import exact

LARGEST_FORMED = 128  # above this n, a residual is probed or sampled, and not formed whole
_PROBES, _SAMPLED_COLUMNS = 4, 32
_ELEMENTS_AT_A_TIME = 1 << 18


def inverse_error(factor: torch.Tensor, inverse: torch.Tensor) -> float:
    """The largest element of L·Lᵀ·X − I over the largest of X, with L·Lᵀ scaled to a diagonal of about 1."""
    return _worst(_inverse_error, factor, inverse)


def backward_error(factor: torch.Tensor, cotangent: torch.Tensor, result: torch.Tensor) -> float:
    """The largest element of |2·S·L − G| / (2·|S|·|L| + |G|) in the lower triangle."""
    return _worst(_backward_error, factor, cotangent, result)


def _inverse_error(factor: torch.Tensor, inverse: torch.Tensor) -> torch.Tensor:
    n, dtype = factor.shape[-1], factor.dtype
    sizes = exact.power_of_two_above(factor.abs().amax(-1, keepdim=True))
    factor, inverse = factor / sizes, inverse * sizes * sizes.mT
    if n <= LARGEST_FORMED:
        probes = torch.eye(n, dtype=dtype, device=factor.device)
        head, tail = inverse.double(), torch.zeros_like(inverse, dtype=torch.float64)
    else:
        probes = random_signs((n, _PROBES), factor.device).to(dtype)
        head, tail = exact.matmul(inverse, probes)
    largest = head.abs().amax((-2, -1))
    for triangle in (factor.mT, factor):
        head, lost = exact.matmul(triangle, head)
        tail = lost + triangle.double() @ tail
    return (((head - probes) + tail).abs().amax((-2, -1)) / largest).max()


def _backward_error(factor: torch.Tensor, cotangent: torch.Tensor, result: torch.Tensor) -> torch.Tensor:
    n = factor.shape[-1]
    rows = torch.arange(n, device=factor.device)
    # Every element of S takes part in the first column, so a sample of columns that starts there misses none.
    columns = rows if n <= LARGEST_FORMED else torch.linspace(0, n - 1, _SAMPLED_COLUMNS, device=rows.device).long()
    balance = exact.power_of_two_above(factor.abs().amax(-1, keepdim=True))
    left, right, wanted = 2 * result * balance.mT, factor[..., columns] / balance, cotangent[..., columns]
    head, tail = exact.matmul(left, right)
    size = (left.abs() @ right.abs()).double() + wanted.abs()
    return torch.where(rows[:, None] >= columns, ((head - wanted) + tail).abs() / size.clamp(min=1e-300), 0).max()


def _worst(measure: Callable[..., torch.Tensor], *batches: torch.Tensor) -> float:
    first = batches[0]
    step = max(_ELEMENTS_AT_A_TIME // first.shape[-1] ** 2, 1) * (128 if first.is_cuda else 1)
    pieces = zip(*(each.split(step) for each in batches), strict=True)
    return float(torch.stack([measure(*piece) for piece in pieces]).max()) / torch.finfo(first.dtype).eps
