"""The signature of a user's op in one of its dtypes."""

import itertools
import math
from collections.abc import Callable

import torch

from tuner.variants.ops.custom.declarations import Declarations
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.signature import Layout, Signature, Tensors


class CustomSignature(Signature):
    alignment = 16

    def __init__(self, declared: Declarations, dtype: torch.dtype) -> None:
        self._declared, self._dtype = declared, dtype
        self.axes, self.form, self.mutated = declared.axes, declared.form, declared.form.mutated
        self.zeroed = tuple(index for index, each in enumerate(declared.outputs) if each.zeroed)
        self.input_dtypes = tuple(each.dtype(dtype) for each in declared.inputs)
        read_only = (index for index, each in enumerate(declared.inputs) if not each.mutated)
        self._read_only_pairs = list(itertools.combinations(read_only, 2))

    def shape_of(self, *inputs: torch.Tensor) -> Shape:
        return self._declared.shape_of(*inputs)

    def dtype_of(self, *inputs: torch.Tensor) -> torch.dtype:
        return self._declared.dtype_of(*inputs)

    def operands(self, *inputs: torch.Tensor) -> Tensors:
        """A user's kernel is checked only on contiguous, aligned inputs that share no memory, so others are copied."""
        operands = [x if self._is_ready(x) else _copy(x) for x in inputs]
        for one, other in self._read_only_pairs:
            if -operands[one].nbytes < operands[one].data_ptr() - operands[other].data_ptr() < operands[other].nbytes:
                smaller = min(other, one, key=lambda index: operands[index].nbytes)
                operands[smaller] = _copy(operands[smaller])
        return tuple(operands)

    def copy_test(self, like: Tensors) -> Callable[[Tensors], bool]:
        alignment, address_of = self.alignment, torch.Tensor.data_ptr
        pairs = [(one, other, -like[one].nbytes, like[other].nbytes) for one, other in self._read_only_pairs]

        def needs_copies(inputs: Tensors) -> bool:
            starts = [*map(address_of, inputs)]
            for one, other, least, greatest in pairs:
                if least < starts[one] - starts[other] < greatest:
                    return True
            return math.gcd(alignment, *starts) != alignment

        return needs_copies

    def strides(self, *operands: torch.Tensor) -> list[int]:
        """A contiguous tensor's own stride along a size of 1 may be anything."""
        return [stride for x in operands for stride in Layout.contiguous(x.shape, x.dtype).stride]

    def outputs(self, *inputs: torch.Tensor) -> tuple[Layout, ...]:
        shape = self.shape_of(*inputs)
        return tuple(Layout.contiguous(each.size_at(shape), each.dtype(self._dtype)) for each in self._declared.outputs)

    def _is_ready(self, x: torch.Tensor) -> bool:
        return x.is_contiguous() and x.data_ptr() % self.alignment == 0


def _copy(x: torch.Tensor) -> torch.Tensor:
    return x.clone(memory_format=torch.contiguous_format)
