"""Products with far less rounding than float64 has, so that a gate can judge a float64 result.

Each function returns two float64 tensors whose exact sum is the product. Subtract what the product should equal from
the first, and only then add the second.
"""

import math
from collections.abc import Callable

import torch

Pair = tuple[torch.Tensor, torch.Tensor]
_BITS = 53  # in a float64's significand


def matmul(x: torch.Tensor, y: torch.Tensor) -> Pair:
    return times(y, x.dtype)(x)


def times(y: torch.Tensor, dtype: torch.dtype) -> Callable[[torch.Tensor], Pair]:
    """A function that multiplies matrices of that dtype by y, which is prepared only once.

    Each matrix is split into a head, with so few bits that the product of the heads is exact, and a small tail.
    """
    if dtype != torch.float64:  # then float64 itself is exact enough
        wide = y.double()

        def multiply_in_float64(x: torch.Tensor) -> Pair:
            product = x.double() @ wide
            return product, product.new_zeros(()).expand_as(product)

        return multiply_in_float64
    bits = (_BITS - math.ceil(math.log2(max(y.shape[-2], 1)))) // 2
    y_head = _leading_bits(y, -2, bits)
    y_tail = y - y_head

    def multiply_by_y(x: torch.Tensor) -> Pair:
        x_head = _leading_bits(x, -1, bits)
        return x_head @ y_head, (x_head @ y_tail).add_((x - x_head) @ y)

    return multiply_by_y


def multiply(x: torch.Tensor, y: torch.Tensor) -> Pair:
    """Multiplies two float64 tensors element by element, by Dekker's method."""
    product = x * y
    (x_head, x_tail), (y_head, y_tail) = _halves(x), _halves(y)
    return product, x_head * y_head - product + x_head * y_tail + x_tail * y_head + x_tail * y_tail


def add(x: torch.Tensor, y: torch.Tensor) -> Pair:
    """Adds two float64 tensors element by element, by Knuth's method."""
    total = x + y
    from_y = total - x
    return total, (x - (total - from_y)) + (y - from_y)


def power_of_two_above(x: torch.Tensor) -> torch.Tensor:
    """The next power of two above each element, or 1 for a zero. Scaling by it causes no rounding."""
    significand = torch.frexp(x).mantissa
    return torch.where(x == 0, 1, x / significand)


def _leading_bits(x: torch.Tensor, dim: int, bits: int) -> torch.Tensor:
    unit = power_of_two_above(x.abs().amax(dim, keepdim=True)) * 2.0**-bits
    return (x / unit).round_().mul_(unit)


def _halves(x: torch.Tensor) -> Pair:
    spread = x * (2.0**27 + 1)
    head = spread - (spread - x)
    return head, x - head
