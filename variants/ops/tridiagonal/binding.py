"""The solve in torch's own operators, and its derivatives, each of which is one more solve."""

import torch

from tuner.variants.ops.tridiagonal.reduction import solve
from tuner.variants.ops.tridiagonal.systems import dtype_of, neighbours, size_of, without_corners
from tuner.variants.spec.binding import Binding, CallOp
from tuner.variants.spec.signature import Tensors


class TridiagonalBinding(Binding):
    has_tangents = True

    def baseline(self, *inputs: torch.Tensor) -> Tensors:
        return (solve(*inputs),)

    def fake(self, *inputs: torch.Tensor) -> Tensors:
        return (inputs[-1].new_empty(size_of(*inputs), dtype=dtype_of(*inputs)),)

    def saved(self, inputs: Tensors, outputs: Tensors) -> Tensors:
        return *inputs[:3], *outputs

    def gradients(self, call: CallOp, saved: Tensors, cotangents: Tensors, wanted: tuple[bool, ...]) -> Tensors:
        """One solve with the transpose. Autograd sums over what was broadcast."""
        (lower, diagonal, upper, x), (cotangent,) = saved, cotangents
        (y,) = call(
            "tridiagonal",
            torch.atleast_1d(upper).roll(1, -1),
            diagonal,
            torch.atleast_1d(lower).roll(-1, -1),
            cotangent,
        )
        before, after = neighbours(x)
        return -y * before, -y * x, -y * after, y

    def tangents(self, call: CallOp, saved: Tensors, tangents: Tensors) -> tuple[torch.Tensor | None, ...]:
        (*coefficients, x), (lower, diagonal, upper, rhs) = saved, tangents
        if x.shape[-1] == 0:
            return (torch.zeros_like(x),)
        (lower, upper), (before, after) = without_corners(lower, upper, x.shape[-1]), neighbours(x)
        return call("tridiagonal", *coefficients, rhs - lower * before - diagonal * x - upper * after)
