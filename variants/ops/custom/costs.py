"""The costs of a user's op. Its file may count the flops, and the rest follows from its tensors' sizes."""

import math

from tuner.variants.ops.custom.op_file import PRECISION, OpFile
from tuner.variants.ops.custom.signature import CustomSignature, size_at
from tuner.variants.spec.costs import Costs, Ranges
from tuner.variants.spec.shape import Shape


class CustomCosts(Costs):
    def __init__(self, file: OpFile, signature: CustomSignature) -> None:
        self._file, self._flops = file, file.function_of_axes("flops")
        self._tensors = (*signature.declared_inputs.values(), *signature.declared_outputs.values())

    def flops(self, shape: Shape) -> float:
        if not (flops := self._flops):
            return self._elements(shape)
        count = self._file.run_user_code("flops", lambda: float(flops(**shape)))
        if not 0 < count < math.inf:
            raise self._file.error_about("flops", f"is {count} at {shape}, and must be above zero")
        return float(count)

    def traffic(self, shape: Shape) -> float:
        return PRECISION.itemsize * self._elements(shape)

    def memory(self, shape: Shape) -> int:
        return 16 * int(self.traffic(shape))

    def problems(self, shape: Shape) -> int:
        return 1

    def range_ends(self, shape: Shape) -> tuple[Shape, Shape]:
        """A row serves only its own shape, because nothing is known about a user's kernel at other shapes."""
        return shape, shape

    def served_ranges(self, low: Shape, high: Shape) -> Ranges:
        return {axis: (low[axis], high[axis]) for axis in low.axes}

    def _elements(self, shape: Shape) -> int:
        return sum(math.prod(size_at(dimensions, shape)) for dimensions in self._tensors)
