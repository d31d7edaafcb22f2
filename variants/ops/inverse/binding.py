"""torch's own way to each op, and their derivatives."""

import math

import torch

from tuner.variants.ops.cholesky.binding import factor_tangent
from tuner.variants.ops.dense.factor_gradients import differentiated_part, factor_gradient
from tuner.variants.ops.dense.products import product
from tuner.variants.spec.binding import Binding, CallOp, Derivatives
from tuner.variants.spec.signature import Tensors


class InverseBinding(Binding):
    """The derivatives are those of (L·Lᵀ)⁻¹, where L is a triangle or a full matrix as it is in torch's."""

    has_tangents = may_raise = True

    def baseline(self, *inputs: torch.Tensor) -> Tensors:
        return (torch.cholesky_inverse(inputs[0]),)

    def transposed_baseline(self, *inputs: torch.Tensor) -> Tensors:
        return (torch.cholesky_inverse(inputs[0].mT, upper=True),)

    def shows_failure(self, outputs: Tensors) -> bool:
        """torch raises an error for a zero on the diagonal. In a kernel, one always spoils the first element."""
        return not math.isfinite(outputs[0][..., 0, 0].sum())

    def saved(self, inputs: Tensors, outputs: Tensors) -> Tensors:
        return inputs[0], outputs[0]

    def gradients(self, call: CallOp, saved: Tensors, cotangents: Tensors, wanted: tuple[bool, ...]) -> Derivatives:
        (factor, inverse), (cotangent,) = saved, cotangents
        inner = product(inverse, product(cotangent + cotangent.mT, inverse))
        return (factor_gradient(torch.cholesky_inverse, -inner, _factor_part(factor), self.transposed),)

    def tangents(self, call: CallOp, saved: Tensors, tangents: Tensors) -> Derivatives:
        (factor, inverse), (moved,) = saved, tangents
        (half,) = call("solve_triangular", factor.mT, product(_factor_part(moved).mT, inverse), upper=True)
        return (-(half + half.mT),)


def _factor_part(x: torch.Tensor) -> torch.Tensor:
    return differentiated_part(torch.cholesky_inverse, x)


class BackwardBinding(Binding):
    """The derivatives come from differentiating tril(2·S·L) = tril(G), which defines the result S."""

    has_tangents = True

    def baseline(self, *inputs: torch.Tensor) -> Tensors:
        """The steps of torch's own backward pass, which has no operator of its own."""
        factor, cotangent = inputs
        half = product(factor.mT, cotangent).tril()
        inner = torch.linalg.solve_triangular(factor.mT, (half + half.tril(-1).mT) * 0.5, upper=True)
        return (torch.linalg.solve_triangular(factor, inner, upper=False, left=False).mT,)

    def saved(self, inputs: Tensors, outputs: Tensors) -> Tensors:
        return inputs[0], outputs[0]

    def gradients(self, call: CallOp, saved: Tensors, cotangents: Tensors, wanted: tuple[bool, ...]) -> Derivatives:
        (factor, result), (cotangent,) = saved, cotangents
        for_gradient = factor_tangent(call, factor, (cotangent + cotangent.mT) / 2)
        return (-2 * product(result, for_gradient).tril() if wanted[0] else None), for_gradient

    def tangents(self, call: CallOp, saved: Tensors, tangents: Tensors) -> Derivatives:
        (factor, result), (moved_factor, moved_gradient) = saved, tangents
        return call("cholesky_backward", factor, moved_gradient - 2 * product(result, moved_factor.tril()))
