"""The costs and ranges that follow from a declaration."""

import math

from tuner.variants.ops.dense.signature import core_size
from tuner.variants.spec.costs import Costs
from tuner.variants.spec.declaration import Declaration
from tuner.variants.spec.precision import Precision
from tuner.variants.spec.shape import Shape

_COPIES = 16  # checking holds about this many copies of each operand, unless the declaration knows better


class DeclaredCosts(Costs):
    def __init__(self, declared: Declaration, precision: Precision) -> None:
        self._declared, self._itemsize, self.independent = declared, precision.itemsize, declared.independent
        self.gain_kept = declared.gain_kept

    def flops(self, shape: Shape) -> float:
        return self._declared.flops(*shape.sizes)

    def traffic(self, shape: Shape) -> float:
        traffic = self._declared.traffic
        return self._itemsize * (traffic(*shape.sizes) if traffic else self._elements(shape))

    def memory(self, shape: Shape) -> int:
        memory = self._declared.memory
        return self._itemsize * (memory(*shape.sizes) if memory else _COPIES * self._elements(shape))

    def reach(self, axis: str, size: int) -> tuple[int, int]:
        return self._declared.ranges.get(axis, orders_around)(size)

    def _elements(self, shape: Shape) -> int:
        declared = self._declared
        values: dict[str, object] = {axis: shape[axis] for axis in shape.axes if axis != "batch"}
        flags = {name: each[0] for name, each in declared.flags.items()}
        operands = (*declared.inputs.values(), *declared.outputs_for(flags).values())
        return shape["batch"] * sum(math.prod(core_size(each, {**values, **flags})) for each in operands)


def orders_around(n: int) -> tuple[int, int]:
    """A factor of √2 each way, so that rows at powers of two leave no gap. Both ends are odd, and so ragged."""
    return max((int(n / math.sqrt(2)) - 1) | 1, 1), math.ceil(n * math.sqrt(2)) | 1
