"""The solve in torch's own operators, which has none for it: cyclic reduction, in log₂ n rounds and O(n) work.

That is stable only for a dominant matrix. Any other goes to pivoting.py, which takes many times as long.
"""

import torch
from torch.nn.functional import pad

from tuner.variants.ops.tridiagonal import pivoting
from tuner.variants.ops.tridiagonal.systems import dtype_of, size_of, without_corners
from tuner.variants.spec.private_torch import dispatch_modes, in_transform, is_jit_tracing, is_unusual


def solve(*inputs: torch.Tensor) -> torch.Tensor:
    size, dtype = size_of(*inputs), dtype_of(*inputs)
    if not (dtype.is_floating_point or dtype.is_complex):
        dtype = torch.get_default_dtype()
    lower, diagonal, upper, rhs = (x.to(dtype) for x in inputs)
    if 0 in size:
        return (rhs / diagonal + lower + upper).contiguous()
    lower, upper = without_corners(lower, upper, size[-1])
    system = lower, diagonal, upper, rhs
    if not _can_branch_on(*system):
        return pivoting.solve(*(each.expand(size) for each in system)).contiguous()

    x = _reduced(lower / diagonal, upper / diagonal, rhs.expand(size) / diagonal).contiguous()
    # A failed pivot or an overflow reaches the first unknown.
    is_right = _is_dominant(lower.detach(), diagonal.detach(), upper.detach()) & x[..., 0].isfinite()
    if is_right.all():
        return x
    if x.requires_grad:  # a reduction that has failed would give NaN for a gradient, even where it is not used
        return pivoting.solve(*(each.expand(size) for each in system)).contiguous()
    x[~is_right] = pivoting.solve(*(each.expand(size)[~is_right] for each in system))
    return x


def _can_branch_on(*tensors: torch.Tensor) -> bool:
    """Whether their values can be read, and no trace or CUDA graph would repeat the choice for other values."""
    if torch.compiler.is_compiling() or is_jit_tracing() or in_transform() or dispatch_modes():
        return False
    return not any(map(is_unusual, tensors)) and not (tensors[0].is_cuda and torch.cuda.is_current_stream_capturing())


def _is_dominant(lower: torch.Tensor, diagonal: torch.Tensor, upper: torch.Tensor) -> torch.Tensor:
    """By rows or by columns. A diagonal that was computed as the sum of the others may fall short by a few roundings."""
    lower, upper, diagonal = lower.abs(), upper.abs(), diagonal.abs()
    slack = 1 + 4 * torch.finfo(diagonal.dtype).eps
    by_rows = (lower + upper).sub(diagonal, alpha=slack).amax(-1) <= 0
    if not by_rows.is_cuda and by_rows.all():  # on a GPU, one more wait would cost more than it saves
        return by_rows
    return by_rows | ((lower.roll(-1, -1) + upper.roll(1, -1)).sub(diagonal, alpha=slack).amax(-1) <= 0)


def _reduced(lower: torch.Tensor, upper: torch.Tensor, rhs: torch.Tensor) -> torch.Tensor:
    """At unit diagonal. The odd rows make a system of their own, and the even ones follow from it."""
    n = rhs.shape[-1]
    if n == 1:
        return rhs
    if n % 2 == 0:  # so that each odd row has two neighbours
        lower, upper, rhs = (pad(x, (0, 1)) for x in (lower, upper, rhs))
    (a, c, b), before, after = (x[..., 1::2] for x in (lower, upper, rhs)), slice(0, -1, 2), slice(2, None, 2)
    pivot = _less(1 - a * upper[..., before], c, lower[..., after])
    if not pivot.is_complex():
        pivot = pivot.relu()  # rounding can cost a weakly dominant matrix its positive pivots
    a_share, c_share = -a / pivot, -c / pivot
    sides = _less(_less(b, a, rhs[..., before]), c, rhs[..., after]) / pivot
    odd = pad(_reduced(a_share * lower[..., before], c_share * upper[..., after], sides), (1, 1))
    even = _less(_less(rhs[..., ::2], lower[..., ::2], odd[..., :-1]), upper[..., ::2], odd[..., 1:])
    return torch.stack((even, odd[..., 1:]), dim=-1).flatten(-2)[..., :n]


def _less(total: torch.Tensor, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    return torch.addcmul(total, x, y, value=-1)
