"""torch's own solves, and their derivatives. These follow torch's conventions, and each is one more solve."""

from dataclasses import dataclass, replace
from typing import Self

import torch

from tuner.variants.ops.dense.factor_gradients import differentiated_part, factor_gradient
from tuner.variants.ops.dense.products import product
from tuner.variants.spec.binding import Binding, CallOp, Derivatives
from tuner.variants.spec.signature import Flags, Tensors


@dataclass(frozen=True)
class SolveBinding(Binding):
    upper: bool = False
    left: bool = True
    unitriangular: bool = False
    has_tangents = True

    def with_flags(self, flags: Flags) -> Self:
        return replace(self, **flags)

    def baseline(self, *inputs: torch.Tensor) -> Tensors:
        return (torch.linalg.solve_triangular(*inputs, **vars(self)),)

    def saved(self, inputs: Tensors, outputs: Tensors) -> Tensors:
        return inputs[0], outputs[0]

    def gradients(self, call: CallOp, saved: Tensors, cotangents: Tensors, wanted: tuple[bool, ...]) -> Derivatives:
        (a, x), (cotangent,) = saved, cotangents
        (for_b,) = call("solve_triangular", a.mT, cotangent, **{**vars(self), "upper": not self.upper})
        if not wanted[0]:
            return None, for_b
        one, other = (for_b, x) if self.left else (x.mT, for_b.mT)
        return self._used_part(_summed_products(-one, other, a)), for_b

    def tangents(self, call: CallOp, saved: Tensors, tangents: Tensors) -> Derivatives:
        (a, x), moved_a, moved_b = saved, self._used_part(tangents[0]), tangents[1]
        change = product(moved_a, x) if self.left else product(x, moved_a)
        return call("solve_triangular", a, moved_b - change, **vars(self))

    def _used_part(self, a: torch.Tensor) -> torch.Tensor:
        skipped = int(self.unitriangular)
        return a.triu(skipped) if self.upper else a.tril(-skipped)


class CholeskySolveBinding(Binding):
    """The derivatives are those of (L·Lᵀ)⁻¹·B, where L is a triangle or a full matrix as it is in torch's."""

    has_tangents = True

    def baseline(self, *inputs: torch.Tensor) -> Tensors:
        return (torch.cholesky_solve(inputs[0], inputs[1]),)

    def transposed_baseline(self, *inputs: torch.Tensor) -> Tensors:
        return (torch.cholesky_solve(inputs[0], inputs[1].mT, upper=True),)

    def saved(self, inputs: Tensors, outputs: Tensors) -> Tensors:
        return inputs[1], outputs[0]

    def gradients(self, call: CallOp, saved: Tensors, cotangents: Tensors, wanted: tuple[bool, ...]) -> Derivatives:
        (factor, x), (cotangent,) = saved, cotangents
        (for_b,) = call("cholesky_solve", cotangent, factor)
        if not wanted[1]:
            return for_b, None
        (n, k), factor = x.shape[-2:], _factor_part(factor)
        if 4 * k < n and x.shape[:-2] == factor.shape[:-2]:  # thin factors, so multiplying by L first saves work
            one, other = torch.cat((for_b, x), dim=-1), torch.cat((x, for_b), dim=-1)
            # The order of the operands decides the strides of the second derivative.
            thin = product(factor.mT, other).mT if self.transposed else product(other.mT, factor)
            return for_b, factor_gradient(_solve_for_ones, -one, thin, self.transposed)
        half = _summed_products(-for_b, x, factor)
        return for_b, factor_gradient(_solve_for_ones, half + half.mT, factor, self.transposed)

    def tangents(self, call: CallOp, saved: Tensors, tangents: Tensors) -> Derivatives:
        (factor, x), (moved_b, moved_factor) = saved, tangents
        half = product(_factor_part(moved_factor), _factor_part(factor).mT)
        return call("cholesky_solve", moved_b - product(half + half.mT, x), factor)


def _solve_for_ones(factor: torch.Tensor) -> torch.Tensor:
    return torch.cholesky_solve(torch.ones_like(factor), factor)


def _factor_part(x: torch.Tensor) -> torch.Tensor:
    return differentiated_part(_solve_for_ones, x)


def _summed_products(one: torch.Tensor, other: torch.Tensor, a: torch.Tensor) -> torch.Tensor:
    """one @ otherᵀ, summed over the dimensions along which `a` was broadcast, without a matrix for each term."""
    own = (1,) * (one.dim() - a.dim()) + tuple(a.shape[:-2])
    summed = [dim for dim, size in enumerate(own) if size != one.shape[dim]]
    if not summed:
        return product(one, other.mT)
    beside_columns = list(range(-len(summed) - 1, -1))
    one, other = (x.movedim(summed, beside_columns) for x in (one, other))
    # `flatten` would fail under the vmap of `torch.autograd.grad(is_grads_batched=True)`.
    one, other = (x.reshape(*x.shape[: beside_columns[0]], -1) for x in (one, other))
    return product(one, other.mT).reshape(a.shape)
