"""The cost of a factorisation, and the range of sizes that one tuned kernel may serve."""

import math
from dataclasses import dataclass

from tuner.variants.spec.costs import Costs, Ranges
from tuner.variants.spec.precision import Precision
from tuner.variants.spec.shape import LARGEST_SIZE, Shape


@dataclass(frozen=True)
class CholeskyCosts(Costs):
    precision: Precision

    def flops(self, shape: Shape) -> float:
        return shape["batch"] * shape["n"] ** 3 / 3

    def traffic(self, shape: Shape) -> float:
        """Half of A is read, and all of L is written."""
        return 1.5 * self.precision.itemsize * shape["batch"] * shape["n"] ** 2

    def memory(self, shape: Shape) -> int:
        """Seven copies of the batch for two inputs and their checked runs, and eight matrices for the gate."""
        return self.precision.itemsize * (shape["n"] ** 2 + 1) * (7 * shape["batch"] + 8)

    def problems(self, shape: Shape) -> int:
        return shape["batch"]

    def range_ends(self, shape: Shape) -> tuple[Shape, Shape]:
        low, high = orders_around(shape["n"])
        return shape.with_sizes(batch=1, n=low), shape.with_sizes(batch=1, n=high)

    def served_ranges(self, low: Shape, high: Shape) -> Ranges:
        # Matrices are factored independently, so accuracy does not depend on the batch.
        return {"batch": (1, LARGEST_SIZE), "n": (low["n"], high["n"])}


def orders_around(n: int) -> tuple[int, int]:
    """A factor of √2 each way, so that rows at powers of two leave no gap. Both ends are odd, and so ragged."""
    return max((int(n / math.sqrt(2)) - 1) | 1, 1), math.ceil(n * math.sqrt(2)) | 1
