"""The componentwise backward error of a solve, in units of its dtype's ε."""

import torch

from tuner.variants.ops.dense import exact
from tuner.variants.ops.dense.gate import worst
from tuner.variants.ops.dense.matrices import random_signs

MOST_COLUMNS = 96  # of a system that are judged one by one
_ELEMENTS_AT_A_TIME = 1 << 19


def backward_error(triangles: tuple[torch.Tensor, ...], x: torch.Tensor, b: torch.Tensor) -> float:
    """The largest element of |A·X − B| / (|A|·|X| + |B|), where A is the product of `triangles`, applied in turn.

    With many columns, it judges an evenly spaced sample of them, and a signed sum of all.
    """
    *leading, n, k = x.shape
    *triangles_, x, b = (t.expand(*leading, *t.shape[-2:]).reshape(-1, *t.shape[-2:]) for t in (*triangles, x, b))
    return worst(_worst_share, _ELEMENTS_AT_A_TIME // (n * (n + k)), x, b, *triangles_)


def _worst_share(x: torch.Tensor, b: torch.Tensor, *triangles: torch.Tensor) -> torch.Tensor:
    (head, tail, size), (b_head, b_tail, b_size) = _judged_columns(x), _judged_columns(b)
    for triangle in triangles:
        # Balancing the inner dimension by powers of two keeps the exact part of the product the large one.
        balance = exact.power_of_two_above(head.abs().amax(-1, keepdim=True))
        times_head, bands = exact.times(head / balance, x.dtype), []
        for band in triangle.split(max(_ELEMENTS_AT_A_TIME // x.shape[-2], 1), dim=-2):  # few enough rows for the cache
            wide = band.double()
            product, lost = times_head(wide * balance.mT)
            bands.append((product, lost + wide @ tail, wide.abs() @ size))
        head, tail, size = (torch.cat(parts, dim=-2) for parts in zip(*bands, strict=True))
    return (((head - b_head) + (tail - b_tail)).abs() / (size + b_size).clamp(min=1e-300)).max()


def _judged_columns(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Two parts whose sum is exact, and the size that their errors are measured against."""
    k = x.shape[-1]
    if k <= MOST_COLUMNS:
        return x.double(), torch.zeros_like(x, dtype=torch.float64), x.double().abs()
    sample = x[..., torch.linspace(0, k - 1, MOST_COLUMNS, device=x.device).long()].double()
    head, tail = exact.matmul(x, random_signs((k, 1), x.device).to(x.dtype))
    size = x.abs().sum(-1, keepdim=True, dtype=torch.float64)
    parts = (sample, head), (torch.zeros_like(sample), tail), (sample.abs(), size)
    joined_head, joined_tail, joined_size = (torch.cat(pair, dim=-1) for pair in parts)
    return joined_head, joined_tail, joined_size
