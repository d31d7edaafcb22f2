"""Restates every solve as A·X = B, the one form that kernels know. `Solve` in tuner/matrices.h reads the result.

A solve from the right is the transpose of one from the left. Where one matrix is broadcast over many matrices of
right-hand sides, those become *groups* of columns of one system, and the axis k counts the columns of all its groups.
"""

import math
from typing import NamedTuple

import torch

from tuner.variants.errors import InputError
from tuner.variants.ops.dense.signature import Batched, batch_strides, broadcast
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.signature import Flags, Layout, Tensors


class Folding(NamedTuple):
    """The dimensions that lead the matrices, after broadcasting, split into the batch and the groups."""

    leading: tuple[int, ...]
    shared: range  # the dimensions that make the groups: the first few or the last few

    @property
    def groups(self) -> int:
        return math.prod(self.leading[dim] for dim in self.shared)

    @property
    def batch(self) -> int:
        return math.prod(size for dim, size in enumerate(self.leading) if dim not in self.shared)

    def grouped(self, x: torch.Tensor) -> torch.Tensor:
        """As batch × groups × rows × columns."""
        x = x.expand(*self.leading, *x.shape[-2:])
        if self.shared.start == 0:
            return x.reshape(self.groups, self.batch, *x.shape[-2:]).transpose(0, 1)
        return x.reshape(self.batch, self.groups, *x.shape[-2:])


class Systems(Batched):
    @property
    def operand_order(self) -> tuple[int, ...]:  # type: ignore[override]
        return (1, 0) if next(iter(self.declared.inputs)) == "B" else ()

    @property
    def left(self) -> bool:
        return bool(self.flags.get("left", True))

    @property
    def kernel_flags(self) -> Flags:
        upper, unitriangular = (self.flags.get(name, False) for name in ("upper", "unitriangular"))
        return {"upper": upper == self.left, "unitriangular": unitriangular}

    def shape_of(self, *inputs: torch.Tensor) -> Shape:
        a, b = self._from_the_left(inputs)
        if _is_plain(a, b):
            return Shape(self.axes, (math.prod(a.shape[:-2]), *b.shape[-2:]))
        folding = self._folding(a, b)
        return Shape(self.axes, (folding.batch, a.shape[-1], folding.groups * b.shape[-1]))

    def storage_order(self, *inputs: torch.Tensor) -> int:
        down, across = inputs[bool(self.operand_order)].stride()[-2:]
        return int(across < down if self.left else down < across)

    def kernel_strides(self, *inputs: torch.Tensor) -> tuple[list[int], bool]:
        a, b = self._from_the_left(inputs)
        if not _is_plain(a, b):
            return super().kernel_strides(*inputs)
        n, width = b.shape[-2:]
        of_b = _one_group(n, width, *batch_strides(b, 2))
        of_x = _one_group(n, width, n * width, *((1, n) if self.left else (width, 1)))
        return [*batch_strides(a, 2), *of_b, *of_x, width, *map(int, self.kernel_flags.values())], False

    def operands(self, *inputs: torch.Tensor) -> Tensors:
        """A is batch × n × n, and B is batch × groups × n × width."""
        a, b = self._from_the_left(inputs)
        folding = self._folding(a, b)
        first = [0 if dim in folding.shared else slice(None) for dim in range(len(folding.leading))]
        matrices = a.expand(*folding.leading, *a.shape[-2:])[*first, ...]
        return matrices.reshape(folding.batch, *a.shape[-2:]), _groups_as_columns(folding.grouped(b))

    def outputs(self, *inputs: torch.Tensor) -> tuple[Layout, ...]:
        a, b = self._from_the_left(inputs)
        matrix = b.shape[-2:] if self.left else b.shape[:-3:-1]
        return (Layout.column_major((*_leading(a, b), *matrix), self.dtype),)

    def output_operands(self, *inputs: torch.Tensor) -> tuple[Layout, ...]:
        (size, stride, dtype), *others = self.outputs(*inputs)
        x = torch.empty_strided(size, stride, device="meta")
        x = _groups_as_columns(self._folding(*self._from_the_left(inputs)).grouped(x if self.left else x.mT))
        return (Layout(tuple(x.shape), x.stride(), dtype), *others)

    def further_strides(self, *inputs: torch.Tensor) -> list[int]:
        x = self.output_operands(*inputs)[0]
        return [*x.stride, x.size[-1], *map(int, self.kernel_flags.values())]

    def _folding(self, a: torch.Tensor, b: torch.Tensor) -> Folding:
        return folding_of(a, b)

    def _from_the_left(self, inputs: Tensors) -> Tensors:
        a, b = (inputs[::-1] if self.operand_order else inputs) if len(inputs) == 2 else (None, None)
        if a is None or b is None or min(a.dim(), b.dim()) < 2 or not a.layout is b.layout is torch.strided:
            raise InputError("a solve takes two dense tensors of at least two dimensions")
        a, b = (a, b) if self.left else (a.mT, b.mT)
        if not a.shape[-2] == a.shape[-1] == b.shape[-2]:
            raise InputError(f"matrices of sizes {[tuple(x.shape) for x in inputs]} make no square system")
        return a, b


def _is_plain(a: torch.Tensor, b: torch.Tensor) -> bool:
    """Whether it is one system, or one dimension of them with a matrix each. Such calls need no folding."""
    return a.dim() == b.dim() and (a.dim() == 2 or (a.dim() == 3 and a.shape[0] == b.shape[0] and a.stride(0) != 0))


def _one_group(n: int, width: int, batch: int, row: int, column: int) -> tuple[int, ...]:
    """The strides that `_groups_as_columns` gives a batch that has one group."""
    return (batch, column, row, n * row) if width == 1 else (batch, n * row, row, column)


def _leading(a: torch.Tensor, b: torch.Tensor) -> tuple[int, ...]:
    leading = broadcast(a.shape[:-2], b.shape[:-2])
    if leading is None:
        raise InputError(f"batches of sizes {tuple(a.shape[:-2])} and {tuple(b.shape[:-2])} do not broadcast")
    return leading


def folding_of(a: torch.Tensor, b: torch.Tensor) -> Folding:
    leading = _leading(a, b)
    strides = a.expand(*leading, *a.shape[-2:]).stride()
    varying = [dim for dim, size in enumerate(leading) if size != 1 and strides[dim] != 0]
    runs = (range(varying[0]), range(varying[-1] + 1, len(leading))) if varying else (range(len(leading)),)
    return max((Folding(leading, run) for run in runs), key=lambda folding: folding.groups)


def _groups_as_columns(x: torch.Tensor) -> torch.Tensor:
    """Groups of one column each are one group of many columns, which kernels read faster."""
    return x.transpose(1, 3) if x.shape[-1] == 1 else x
