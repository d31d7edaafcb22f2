"""The solve in torch's own operators, which has none for it: cyclic reduction, in log₂ n rounds and O(n) work.

That is stable only for a dominant matrix. Any other goes to pivoting.py.
"""

import torch
from torch.nn.functional import pad

from tuner.variants.ops.tridiagonal import pivoting
from tuner.variants.ops.tridiagonal.systems import dtype_of, interleaved, size_of, without_corners
from tuner.variants.spec.private_torch import (
    dispatch_modes,
    in_forward_mode,
    in_transform,
    is_jit_tracing,
    is_unusual,
)


def solve(*inputs: torch.Tensor) -> torch.Tensor:
    size, dtype = size_of(*inputs), dtype_of(*inputs)
    if not (dtype.is_floating_point or dtype.is_complex):
        dtype = torch.get_default_dtype()
    lower, diagonal, upper, rhs = (x.to(dtype) for x in inputs)
    if 0 in size:
        return (rhs / diagonal + lower + upper).contiguous()
    lower, upper = without_corners(lower, upper, size[-1])
    system = lower, diagonal, upper, rhs
    if _can_branch_on(*system):
        negated = -diagonal
        x = _reduced(lower / negated, upper / negated, rhs.expand(size) / diagonal).contiguous()
        is_right = _is_dominant(lower.detach(), diagonal.detach(), upper.detach()) & x.detach().sum(-1).isfinite()
        if is_right.all():
            return x
        if not (x.requires_grad or in_forward_mode()):  # or else the failed reduction would put NaN in the derivatives
            redo = pivoting.with_lapack if x.is_cpu else pivoting.solve
            x[~is_right] = redo(*(each.expand(size)[~is_right] for each in system)).to(dtype)
            return x
    return pivoting.solve(*(each.expand(size) for each in system)).to(dtype).contiguous()


def _can_branch_on(*tensors: torch.Tensor) -> bool:
    """Whether their values can be read, and no trace or CUDA graph would repeat the choice for other values."""
    if torch.compiler.is_compiling() or is_jit_tracing() or in_transform() or dispatch_modes():
        return False
    return not any(map(is_unusual, tensors)) and not (tensors[0].is_cuda and torch.cuda.is_current_stream_capturing())


def _is_dominant(lower: torch.Tensor, diagonal: torch.Tensor, upper: torch.Tensor) -> torch.Tensor:
    """By rows or by columns. A diagonal that was computed as the sum of the others may be a few roundings short."""
    lower, upper, diagonal = lower.abs(), upper.abs(), diagonal.abs()
    slack = 1 + 4 * torch.finfo(diagonal.dtype).eps
    by_rows = (lower + upper).sub(diagonal, alpha=slack).amax(-1) <= 0
    if by_rows.is_cpu and by_rows.all():  # on a GPU, one more wait would cost more than it saves
        return by_rows
    return by_rows | ((lower.roll(-1, -1) + upper.roll(1, -1)).sub(diagonal, alpha=slack).amax(-1) <= 0)


def _reduced(lower: torch.Tensor, upper: torch.Tensor, rhs: torch.Tensor) -> torch.Tensor:
    """Solves x[i] = lower · x[i − 1] + upper · x[i + 1] + rhs. The odd rows make a system, and the even ones follow."""
    n = rhs.shape[-1]
    if n == 1:
        return rhs
    if n % 2 == 0:  # so that each odd row has two neighbours
        lower, upper, rhs = (pad(x, (0, 1)) for x in (lower, upper, rhs))
    a, c = lower[..., 1::2], upper[..., 1::2]
    before, after = (..., slice(0, -1, 2)), (..., slice(2, None, 2))
    pivot = a.new_ones(()).addcmul(a, upper[before], value=-1).addcmul(c, lower[after], value=-1)
    if not pivot.is_complex():
        pivot.relu_()  # rounding can cost a weakly dominant matrix its positive pivots
    sides = a * lower[before], c * upper[after], rhs[..., 1::2].addcmul(a, rhs[before]).addcmul(c, rhs[after])
    odd = pad(_reduced(*(each / pivot for each in sides)), (1, 1))
    even = rhs[..., ::2].addcmul(lower[..., ::2], odd[..., :-1]).addcmul(upper[..., ::2], odd[..., 1:])
    return interleaved(even, odd[..., 1:])[..., :n]
