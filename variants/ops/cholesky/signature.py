"""Cholesky takes square matrices, and returns column-major lower factors with an `info` for each."""

import math

import torch

from tuner.variants.errors import InputError
from tuner.variants.ops.catalog import AXES
from tuner.variants.spec.precision import Precision
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.signature import Layout, Signature, Tensors


class CholeskySignature(Signature):
    axes = AXES["cholesky"]
    broadcasts = has_info = True

    def __init__(self, precision: Precision) -> None:
        self.input_dtypes = (precision.dtype,)

    def shape_of(self, *inputs: torch.Tensor) -> Shape:
        (a,) = inputs
        if a.layout != torch.strided or a.dim() < 2 or a.shape[-1] != a.shape[-2]:
            raise InputError(f"cholesky takes dense square matrices, not a {a.layout} tensor of {tuple(a.shape)}")
        return Shape(self.axes, (math.prod(a.shape[:-2]), a.shape[-1]))

    def operands(self, *inputs: torch.Tensor) -> Tensors:
        (a,) = inputs
        return (a.reshape(-1, *a.shape[-2:]),)

    def outputs(self, *inputs: torch.Tensor) -> tuple[Layout, ...]:
        (a,) = inputs
        return Layout.column_major(a.shape, self.input_dtypes[0]), Layout.contiguous(a.shape[:-2], torch.int32)
