"""The solve in torch's own operators, which has none for it: cyclic reduction, in log₂ n rounds and O(n) work."""

import torch
from torch.nn.functional import pad

from tuner.variants.errors import InputError


def size_of(*inputs: torch.Tensor) -> torch.Size:
    """That of x."""
    try:
        size: torch.Size = torch.broadcast_shapes(*(x.shape for x in inputs))
    except RuntimeError:
        size = torch.Size()
    if not size or len(inputs) != 4:
        raise InputError(
            f"lower, diagonal, upper and rhs must broadcast to (..., n), and are {[tuple(x.shape) for x in inputs]}: "
            "lower and upper have n entries too, of which lower's first and upper's last are unused"
        )
    return size


def dtype_of(*inputs: torch.Tensor) -> torch.dtype:
    dtype = inputs[0].dtype
    for x in inputs[1:]:
        dtype = torch.promote_types(dtype, x.dtype)
    return dtype


def without_corners(lower: torch.Tensor, upper: torch.Tensor, n: int) -> tuple[torch.Tensor, torch.Tensor]:
    """With zeros in the unused places, whatever was there."""
    lower, upper = (x.expand(*x.shape[:-1], n) for x in (lower, upper))
    return pad(lower[..., 1:], (1, 0)), pad(upper[..., :-1], (0, 1))


def neighbours(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """x[i − 1] and x[i + 1], which are zero beyond the ends."""
    padded = pad(x, (1, 1))
    return padded[..., :-2], padded[..., 2:]


def solve(*inputs: torch.Tensor) -> torch.Tensor:
    size, dtype = size_of(*inputs), dtype_of(*inputs)
    lower, diagonal, upper, rhs = (x.to(dtype) for x in inputs)
    if 0 in size:
        return (rhs / diagonal + lower + upper).contiguous()
    lower, upper = without_corners(lower, upper, size[-1])
    return _reduced(lower / diagonal, upper / diagonal, rhs.expand(size) / diagonal).contiguous()


def _reduced(lower: torch.Tensor, upper: torch.Tensor, rhs: torch.Tensor) -> torch.Tensor:
    """At unit diagonal. The odd rows make a system of their own, and the even ones follow from it."""
    n = rhs.shape[-1]
    if n == 1:
        return rhs
    if n % 2 == 0:  # so that each odd row has two neighbours
        lower, upper, rhs = (pad(x, (0, 1)) for x in (lower, upper, rhs))
    a, c = lower[..., 1::2], upper[..., 1::2]
    before, after = (..., slice(0, -1, 2)), (..., slice(2, None, 2))
    pivot = 1 - a * upper[before] - c * lower[after]
    sides = -a * lower[before], -c * upper[after], rhs[..., 1::2] - a * rhs[before] - c * rhs[after]
    odd = pad(_reduced(*(each / pivot for each in sides)), (1, 1))
    even = rhs[..., ::2] - lower[..., ::2] * odd[..., :-1] - upper[..., ::2] * odd[..., 1:]
    return torch.stack((even, odd[..., 1:]), dim=-1).flatten(-2)[..., :n]
