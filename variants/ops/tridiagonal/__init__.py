"""Diagonally dominant tridiagonal systems: lower[i]·x[i − 1] + diagonal[i]·x[i] + upper[i]·x[i + 1] = rhs[i]."""

from tuner.variants.ops.tridiagonal.binding import TridiagonalBinding
from tuner.variants.ops.tridiagonal.costs import TridiagonalCosts
from tuner.variants.ops.tridiagonal.families import families
from tuner.variants.ops.tridiagonal.gate import TridiagonalGate
from tuner.variants.ops.tridiagonal.signature import TridiagonalSignature
from tuner.variants.spec.op import Op
from tuner.variants.spec.precision import FLOAT32, Precision


def _tridiagonal(precision: Precision) -> Op:
    return Op(
        name="tridiagonal",
        precision=precision,
        signature=TridiagonalSignature(precision),
        gate=TridiagonalGate(precision),
        costs=TridiagonalCosts(precision),
        binding=TridiagonalBinding(),
        families=families(precision),
    )


OPS = (_tridiagonal(FLOAT32),)
