"""The cost of a solve, and the range of sizes that one tuned kernel may serve."""

from dataclasses import dataclass

from tuner.variants.spec.costs import Costs, Ranges
from tuner.variants.spec.precision import Precision
from tuner.variants.spec.shape import LARGEST_SIZE, Shape


@dataclass(frozen=True)
class TridiagonalCosts(Costs):
    precision: Precision

    def memory(self, shape: Shape) -> int:
        """Most of it is the float64 solve, of the timing input and of the gate's nine systems, which count as 12."""
        return 50 * self.precision.itemsize * shape["n"] * (self.problems(shape) + 12)

    def flops(self, shape: Shape) -> float:
        return shape["batch"] * shape["n"] * (3 + 5 * shape["rhs"])

    def traffic(self, shape: Shape) -> float:
        return self.precision.itemsize * shape["batch"] * shape["n"] * (3 + 2 * shape["rhs"])

    def problems(self, shape: Shape) -> int:
        return shape["batch"] * shape["rhs"]

    def range_ends(self, shape: Shape) -> tuple[Shape, Shape]:
        """A factor of two each way. The ends are odd, and so ragged."""
        low, high = (shape["n"] // 2 - 1) | 1, min(2 * shape["n"] + 1, LARGEST_SIZE)
        return shape.with_sizes(batch=1, n=max(low, 1), rhs=1), shape.with_sizes(batch=1, n=high, rhs=3)

    def served_ranges(self, low: Shape, high: Shape) -> Ranges:
        # Systems and right-hand sides are independent, and the gate has several of each.
        return {"batch": (1, LARGEST_SIZE), "n": (low["n"], high["n"]), "rhs": (1, LARGEST_SIZE)}
