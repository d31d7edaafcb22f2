"""The sizes and the neighbouring elements of systems whose four inputs broadcast to (..., n)."""

import functools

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
    return functools.reduce(torch.promote_types, (x.dtype for x in inputs))


def without_corners(lower: torch.Tensor, upper: torch.Tensor, n: int) -> tuple[torch.Tensor, torch.Tensor]:
    """With zeros in the unused places, whatever was there."""
    lower, upper = (x.expand(*x.shape[:-1], n) for x in (lower, upper))
    return pad(lower[..., 1:], (1, 0)), pad(upper[..., :-1], (0, 1))


def neighbours(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """x[i − 1] and x[i + 1], which are zero beyond the ends."""
    padded = pad(x, (1, 1))
    return padded[..., :-2], padded[..., 2:]


def interleaved(even: torch.Tensor, odd: torch.Tensor) -> torch.Tensor:
    """It avoids `flatten`, which torch's older vmap lacks."""
    return torch.stack((even, odd), -1).reshape(*even.shape[:-1], -1)


def product(lower: torch.Tensor, diagonal: torch.Tensor, upper: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    """A·x, for finite corners."""
    before, after = neighbours(x)
    return lower * before + diagonal * x + upper * after
