"""The cost of a solve, and the range of sizes that one tuned kernel may serve."""

from dataclasses import dataclass

from tuner.variants.ops.cholesky.costs import orders_around
from tuner.variants.spec.costs import Costs, Ranges
from tuner.variants.spec.precision import Precision
from tuner.variants.spec.shape import LARGEST_SIZE, Shape


@dataclass(frozen=True)
class SolveCosts(Costs):
    precision: Precision
    solves: int  # triangular solves in one call

    def flops(self, shape: Shape) -> float:
        return self.solves * shape["batch"] * shape["n"] ** 2 * shape["k"]

    def traffic(self, shape: Shape) -> float:
        """One triangle and B are read, and X is written."""
        return self.precision.itemsize * shape["batch"] * shape["n"] * (shape["n"] / 2 + 2 * shape["k"])

    def memory(self, shape: Shape) -> int:
        """Eight copies of the batch for three inputs and their checked runs, and 24 systems for the gate."""
        return self.precision.itemsize * shape["n"] * (shape["n"] + 2 * shape["k"]) * (8 * shape["batch"] + 24)

    def problems(self, shape: Shape) -> int:
        return shape["batch"]

    def range_ends(self, shape: Shape) -> tuple[Shape, Shape]:
        """The work changes by a factor of two each way, along n and along k."""
        (low, high), k = orders_around(shape["n"]), shape["k"]
        fewest, most = max(k // 2, 1), min(2 * k + 1, LARGEST_SIZE)
        return shape.with_sizes(batch=1, n=low, k=fewest), shape.with_sizes(batch=1, n=high, k=most)

    def served_ranges(self, low: Shape, high: Shape) -> Ranges:
        return {"batch": (1, LARGEST_SIZE), "n": (low["n"], high["n"]), "k": (low["k"], high["k"])}
