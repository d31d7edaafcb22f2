"""Restates `solve` and `lu_solve` as A·X = B, with groups of columns as in the triangular solves. See problem.h."""

import math

import torch

from tuner.variants.errors import InputError
from tuner.variants.ops.dense.signature import Batched
from tuner.variants.ops.triangular.signature import Folding, Systems, folding_of
from tuner.variants.spec.signature import Flags, Layout, Signature, Tensors


class LuSystems(Systems):
    """X has the leading dimensions of A and B together, and the other outputs have those of A, as in torch."""

    maps_all_inputs = True

    @property
    def operand_order(self) -> tuple[int, ...]:  # type: ignore[override]
        return (0, 2, 1) if self._has_pivots else ()

    @property
    def kernel_flags(self) -> Flags:
        if self._has_pivots:
            return {"transposed": self.flags["adjoint"] == self.left}
        return {"factors": self.flags["factors"], "checked": self.flags["checked"]}

    def storage_order(self, *inputs: torch.Tensor) -> int:
        a = inputs[0] if self.left or self._has_pivots else inputs[0].mT
        return Batched.storage_order(self, a)

    def kernel_strides(self, *inputs: torch.Tensor) -> tuple[list[int], bool]:
        return Signature.kernel_strides(self, *inputs)

    def operands(self, *inputs: torch.Tensor) -> Tensors:
        a, b = super().operands(*inputs)
        return (a, b, inputs[1].reshape(a.shape[:2])) if self._has_pivots else (a, b)

    def outputs(self, *inputs: torch.Tensor) -> tuple[Layout, ...]:
        a, b = self._from_the_left(inputs)
        size = (*self._folding(a, b).leading, *inputs[-1].shape[-2:])
        x = (Layout.column_major if self.left else Layout.contiguous)(size, self.dtype)
        return x, *self.layouts(a.shape[:-2], {"n": a.shape[-1], "k": 0})[1:]

    @property
    def _has_pivots(self) -> bool:
        return "pivots" in self.declared.inputs

    def _folding(self, a: torch.Tensor, b: torch.Tensor) -> Folding:
        """By sizes alone, because even an expanded A has outputs for each of its matrices."""
        folding = folding_of(torch.empty(a.shape, device="meta"), b)
        if folding.batch != math.prod(a.shape[:-2]):
            raise InputError("no kernel takes a matrix that is broadcast between other leading dimensions")
        return folding

    def _from_the_left(self, inputs: Tensors) -> Tensors:
        if len(inputs) != len(self.core_ranks) or min(x.dim() for x in inputs[:1] + inputs[-1:]) < 2:
            raise InputError(f"{self.declared.name} takes {', '.join(self.declared.inputs)}, with B as a matrix")
        a, b = inputs[0], inputs[-1] if self.left else inputs[-1].mT
        if any(x.layout is not torch.strided for x in inputs) or not a.shape[-2] == a.shape[-1] == b.shape[-2]:
            raise InputError(f"tensors of sizes {[tuple(x.shape) for x in inputs]} make no dense square system")
        if self._has_pivots and inputs[1].shape != a.shape[:-1]:
            raise InputError(f"LU needs pivots of size {tuple(a.shape[:-1])}, not {tuple(inputs[1].shape)}")
        if self.flags.get("factors") and not self.left:
            raise InputError("a kernel would factor the transpose of A to solve from the right")
        return a if self.left or self._has_pivots else a.mT, b
