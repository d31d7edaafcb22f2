"""torch's own Cholesky, and the derivatives of L = chol(A). As in torch, A moves only among symmetric matrices.

From dA = dL·Lᵀ + L·dLᵀ follows L⁻¹·dA·L⁻ᵀ = X + Xᵀ, where X = L⁻¹·dL is lower triangular.
"""

import torch

from tuner.variants.ops.dense.products import product
from tuner.variants.spec.binding import Binding, CallOp, Derivatives
from tuner.variants.spec.signature import Tensors


class CholeskyBinding(Binding):
    has_tangents = True

    def baseline(self, *inputs: torch.Tensor) -> Tensors:
        outputs: Tensors = torch.linalg.cholesky_ex(*inputs)
        return outputs

    def transposed_baseline(self, *inputs: torch.Tensor) -> Tensors:
        upper, info = torch.linalg.cholesky_ex(inputs[0].mT, upper=True)
        return upper.clone(memory_format=torch.contiguous_format).mT, info

    def rescue(self, inputs: Tensors, outputs: Tensors, transposed: bool) -> bool:
        (a,), (factor, info) = inputs, outputs
        failed = info != 0
        if failed.all():
            return False
        redone, still_failed = (self.transposed_baseline if transposed else self.baseline)(a[failed])
        # torch's rounding depends on a matrix's place in its batch, so it may yet succeed in the caller's own.
        if still_failed.any():
            return False
        factor[failed] = redone
        info.zero_()
        return True

    def saved(self, inputs: Tensors, outputs: Tensors) -> Tensors:
        return outputs[:1]

    def gradients(self, call: CallOp, saved: Tensors, cotangents: Tensors, wanted: tuple[bool, ...]) -> Derivatives:
        (symmetric,) = call("cholesky_backward", saved[0], cotangents[0])
        return (symmetric if self.transposed else symmetric.mT,)  # torch's is column-major

    def tangents(self, call: CallOp, saved: Tensors, tangents: Tensors) -> Derivatives:
        return factor_tangent(call, saved[0], tangents[0]), None


def factor_tangent(call: CallOp, factor: torch.Tensor, moved: torch.Tensor) -> torch.Tensor:
    """dL for a symmetric dA."""
    (half_whitened,) = call("solve_triangular", factor, moved)
    (whitened,) = call("solve_triangular", factor.mT, half_whitened, upper=True, left=False)
    return product(factor, (whitened.tril() + whitened.tril(-1)) / 2)
