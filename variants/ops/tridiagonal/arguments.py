"""The arguments of `dispatch.tridiagonal`, whose coefficients may be plain numbers."""

import numbers
from collections.abc import Callable
from typing import Any, SupportsFloat

import numpy as np
import torch

from tuner.variants.ops.tridiagonal.systems import size_of
from tuner.variants.spec.call import Call, OpKey
from tuner.variants.spec.signature import Tensors

OP = OpKey("tridiagonal")
Coefficient = torch.Tensor | SupportsFloat | complex


def solve(serve: Callable[[Call], Tensors], coefficients: tuple[Coefficient, ...], rhs: torch.Tensor) -> torch.Tensor:
    if not isinstance(rhs, torch.Tensor):
        raise TypeError(f"rhs must be a tensor, not {type(rhs).__name__}")
    lower, diagonal, upper = coefficients
    if isinstance(lower, torch.Tensor) and isinstance(diagonal, torch.Tensor) and isinstance(upper, torch.Tensor):
        return serve(Call(OP, (lower, diagonal, upper, rhs)))[0]
    given = [_plain(name, value, rhs) for name, value in zip(("lower", "diagonal", "upper"), coefficients, strict=True)]
    if all(not isinstance(value, torch.Tensor) and value == 0 for value in (given[0], given[2])):
        if isinstance(given[1], torch.Tensor):
            size_of(rhs, given[1], rhs, rhs)
        return (rhs / given[1]).contiguous()
    tensors = [
        x if isinstance(x, torch.Tensor) else rhs.new_full((), x, dtype=_dtype(rhs, isinstance(x, complex)))
        for x in given
    ]
    return serve(Call(OP, (*tensors, rhs)))[0]


def _plain(name: str, value: Any, rhs: torch.Tensor) -> torch.Tensor | complex:
    """A tensor, or one of Python's own numbers."""
    if isinstance(value, torch.Tensor):
        return value
    if isinstance(value, np.ndarray) and value.ndim == 0:  # which is also how torch.compile sees a NumPy scalar
        number = torch.tensor(value)
        return number.to(rhs.device, _dtype(rhs, number.is_complex()))
    if type(value) in (int, float, complex):
        return value  # type: ignore[no-any-return]
    if isinstance(value, numbers.Complex) and not isinstance(value, numbers.Real):
        return complex(value)
    if isinstance(value, numbers.Number | np.bool_):
        return float(value)  # type: ignore[arg-type]
    raise TypeError(f"{name} must be a tensor or a number, not {type(value).__name__}")


def _dtype(rhs: torch.Tensor, is_complex: bool) -> torch.dtype:
    """A number takes the precision of the right-hand side."""
    dtype = rhs.dtype if rhs.is_floating_point() or rhs.is_complex() else torch.get_default_dtype()
    return torch.promote_types(dtype, torch.complex64) if is_complex else dtype
