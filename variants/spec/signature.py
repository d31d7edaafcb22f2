"""What an op takes and returns: its axes, its dtypes, and the layouts that the C interface sees."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import torch

from tuner.variants.spec.shape import Axes, Shape

Tensors = tuple[torch.Tensor, ...]
Flags = Mapping[str, bool]  # options of a call, such as `upper`. One row serves all their values.


class Layout(NamedTuple):
    """An output to allocate. It is dense: its strides are a permutation of a contiguous tensor's."""

    size: tuple[int, ...]
    stride: tuple[int, ...]
    dtype: torch.dtype

    @classmethod
    def contiguous(cls, size: Sequence[int], dtype: torch.dtype) -> "Layout":
        return cls(tuple(size), tuple(math.prod(size[axis + 1 :]) for axis in range(len(size))), dtype)

    @classmethod
    def column_major(cls, size: Sequence[int], dtype: torch.dtype) -> "Layout":
        """A contiguous batch of column-major matrices, as torch's linear algebra returns them."""
        *batch, rows, columns = size
        *batch_strides, _, _ = cls.contiguous((*batch, columns, rows), dtype).stride
        return cls(tuple(size), (*batch_strides, 1, rows), dtype)


class Signature(ABC):
    axes: Axes
    input_dtypes: tuple[torch.dtype, ...]  # one for each input; each output's is in its Layout
    broadcasts = False  # whether the inputs may have any leading dimensions, which broadcast
    has_info = False  # whether the last output is int32, and not zero for each problem that a kernel gave up on
    checks_alignment = False  # whether `operands` looks at addresses, so that it must run again at every call
    has_storage_orders = False  # whether kernels race on both row-major and column-major input, and may win on one
    operand_order: tuple[int, ...] = ()  # the inputs in the order of the C interface, if that is not their own

    @abstractmethod
    def shape_of(self, *inputs: torch.Tensor) -> Shape:
        """Raises InputError for inputs whose sizes make no shape. It ignores their dtypes."""

    @abstractmethod
    def operands(self, *inputs: torch.Tensor) -> Tensors:
        """The inputs with the dimensions that the C interface expects. They are views where that is possible."""

    @abstractmethod
    def outputs(self, *inputs: torch.Tensor) -> tuple[Layout, ...]:
        """The outputs to allocate for these inputs."""

    def strides(self, *operands: torch.Tensor) -> list[int]:
        """The first entries of the `strides` argument of the C interface."""
        return [stride for operand in operands for stride in operand.stride()]

    def further_strides(self, *inputs: torch.Tensor) -> list[int]:
        """The remaining entries of that argument, such as flags."""
        return []

    def output_operands(self, *inputs: torch.Tensor) -> tuple[Layout, ...]:
        """The outputs with the dimensions that the C interface expects."""
        return self.outputs(*self.operands(*inputs))

    def storage_order(self, *inputs: torch.Tensor) -> int:
        """Returns 0 if the matrices are stored as in the gate's timing case, and 1 if they are stored the other way."""
        return 0

    @property
    def kernel_flags(self) -> Flags:
        """The flags as they apply to the operands. A driver finds them in `host.flags`."""
        return {}

    def with_flags(self, flags: Flags) -> Self:
        return self


def as_tuple(results: Any) -> tuple[Any, ...]:
    """Turns what a user's function returns, which is one tensor or a sequence of them, into a tuple."""
    return tuple(results) if isinstance(results, tuple | list) else (results,)


def alone_if_one(outputs: Tensors) -> Any:
    """The outputs as a program gets them: a tensor if there is one, and otherwise a tuple."""
    return outputs[0] if len(outputs) == 1 else outputs
