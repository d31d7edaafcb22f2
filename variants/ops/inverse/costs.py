"""Both ops do twice the arithmetic of the factorisation, and serve the same ranges."""

from dataclasses import dataclass

from tuner.variants.ops.cholesky.costs import CholeskyCosts
from tuner.variants.spec.shape import Shape


@dataclass(frozen=True)
class SymmetricCosts(CholeskyCosts):
    triangles: int  # how many are read for each result

    def flops(self, shape: Shape) -> float:
        return 2 * super().flops(shape)

    def traffic(self, shape: Shape) -> float:
        return (self.triangles / 2 + 1) * self.precision.itemsize * shape["batch"] * shape["n"] ** 2

    def memory(self, shape: Shape) -> int:
        return (self.triangles + 1) * super().memory(shape)
