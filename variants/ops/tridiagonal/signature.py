"""Four inputs broadcast to (..., n). The axis `batch` counts the systems, and `rhs` the right-hand sides of each."""

import itertools
import math

import torch

from tuner.variants.ops.dense.signature import Batched
from tuner.variants.ops.tridiagonal.systems import size_of
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.signature import Layout, Tensors


class SharedMatrices(Batched):
    def shape_of(self, *inputs: torch.Tensor) -> Shape:
        size, shared = size_of(*inputs), _shared(*inputs)
        return Shape(
            self.axes, (math.prod(size[: shared.start] + size[shared.stop : -1]), size[-1], math.prod(size[shared]))
        )

    def operands(self, *inputs: torch.Tensor) -> Tensors:
        """Each is outer × rhs × inner × n, and a coefficient has 1 for rhs."""
        size, shared = size_of(*inputs), _shared(*inputs)
        outer, inner = math.prod(size[: shared.start]), math.prod(size[shared.stop : -1])
        *coefficients, rhs = (x.expand(size) for x in inputs)
        first: list[slice | int] = [*[slice(None)] * shared.start, *[0] * len(size[shared])]
        return tuple(x.reshape(outer, -1, inner, size[-1]) for x in (*(x[*first] for x in coefficients), rhs))

    def strides(self, *operands: torch.Tensor) -> list[int]:
        strides = [stride * (size > 1) for x in operands for size, stride in zip(x.shape, x.stride(), strict=True)]
        return [*strides, operands[0].shape[2]]

    def outputs(self, *inputs: torch.Tensor) -> tuple[Layout, ...]:
        return (Layout.contiguous(size_of(*inputs), self.dtype),)


def _shared(*inputs: torch.Tensor) -> slice:
    """The largest run of leading dimensions along which only the right-hand side changes."""
    size = size_of(*inputs)
    strides = [x.expand(size).stride() for x in inputs[:3]]

    def is_shared(dim: int) -> bool:
        return size[dim] == 1 or not any(each[dim] for each in strides)

    runs = [list(dims) for shared, dims in itertools.groupby(range(len(size) - 1), is_shared) if shared]
    slices = [slice(0, 0), *(slice(run[0], run[-1] + 1) for run in runs)]
    return max(slices, key=lambda run: math.prod(size[run.start : run.stop]))
