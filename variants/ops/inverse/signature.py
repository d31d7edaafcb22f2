"""Both ops take batches of square matrices, and read only their lower triangles.

A kernel gets three strides for each input, as `Matrices` in tuner/matrices.h reads them. It writes a contiguous batch
of exactly symmetric matrices, which is row-major and column-major alike.
"""

import math

import torch

from tuner.variants.errors import InputError
from tuner.variants.ops.catalog import AXES
from tuner.variants.spec.precision import Precision
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.signature import Layout, Signature, Tensors


class _SymmetricSignature(Signature):
    axes = AXES["cholesky_inverse"]
    broadcasts = has_storage_orders = True
    input_names: tuple[str, ...]

    def __init__(self, precision: Precision) -> None:
        self.input_dtypes = (precision.dtype,) * len(self.input_names)

    def shape_of(self, *inputs: torch.Tensor) -> Shape:
        size = self._size(inputs)
        return Shape(self.axes, (math.prod(size[:-2]), size[-1]))

    def storage_order(self, *inputs: torch.Tensor) -> int:
        return int(inputs[0].stride(-1) < inputs[0].stride(-2))

    def operands(self, *inputs: torch.Tensor) -> Tensors:
        size = self._size(inputs)
        return tuple(x.expand(size).reshape(-1, *size[-2:]) for x in inputs)

    def _size(self, inputs: Tensors) -> torch.Size:
        """That of the result."""
        sizes = [tuple(x.shape) for x in inputs]
        is_square = all(len(size) >= 2 and size[-2:] == (sizes[0][-1],) * 2 for size in sizes)
        if len(inputs) == len(self.input_names) and is_square and all(x.layout == torch.strided for x in inputs):
            try:
                return torch.broadcast_tensors(*inputs)[0].shape  # type: ignore[no-any-return]
            except RuntimeError:
                pass
        raise InputError(f"{' and '.join(self.input_names)} must be dense square matrices of one size, not {sizes}")


class InverseSignature(_SymmetricSignature):
    input_names = ("L",)

    def outputs(self, *inputs: torch.Tensor) -> tuple[Layout, ...]:
        return (Layout.column_major(self._size(inputs), self.input_dtypes[0]),)


class BackwardSignature(_SymmetricSignature):
    input_names = ("L", "grad")

    def outputs(self, *inputs: torch.Tensor) -> tuple[Layout, ...]:
        """Row-major. The result is symmetric, so its transpose serves where torch's gradient is column-major."""
        return (Layout.contiguous(self._size(inputs), self.input_dtypes[0]),)
