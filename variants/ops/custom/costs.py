"""The costs of a user's op. Its file may count the flops, and the rest follows from its tensors' sizes."""

import math

import torch

from tuner.variants.ops.custom.declarations import Declarations
from tuner.variants.ops.custom.op_file import OpFile
from tuner.variants.spec.costs import Costs
from tuner.variants.spec.shape import Shape

REACH = 2  # on a VARYING axis, a row serves sizes from its own divided by this to its own times this
_COPIES = 16  # checking holds about this many copies of each tensor. Many are in float64, whatever its own dtype.


class CustomCosts(Costs):
    def __init__(self, file: OpFile, declared: Declarations, dtype: torch.dtype) -> None:
        self._file, self._flops = file, file.function_of_axes("flops")
        self._tensors, self._dtype, self._varying = declared.tensors, dtype, file.varying

    def flops(self, shape: Shape) -> float:
        if not (flops := self._flops):
            return max(sum(each.elements(shape) for each in self._tensors), 1)
        count = self._file.run_user_code("flops", lambda: float(flops(**shape)))
        if not 0 < count < math.inf:
            raise self._file.error_about("flops", f"is {count} at {shape}, and must be above zero")
        return float(count)

    def traffic(self, shape: Shape) -> float:
        return sum(
            each.elements(shape) * each.dtype(self._dtype).itemsize * (2 if each.mutated else 1)
            for each in self._tensors
        )

    def memory(self, shape: Shape) -> int:
        return _COPIES * sum(each.elements(shape) * max(each.dtype(self._dtype).itemsize, 4) for each in self._tensors)

    def reach(self, axis: str, size: int) -> tuple[int, int]:
        """On the other axes a row serves only its own size, because nothing is known about the kernel at others."""
        return (max(size // REACH, 1), size * REACH) if axis in self._varying else (size, size)

    def distance(self, one: Shape, other: Shape) -> float:
        """The sizes themselves are compared, or a large table that every call shares would hide the batch."""
        if not self._varying:
            return super().distance(one, other)
        return sum(abs(math.log2(one[axis] / other[axis])) for axis in one.axes)
