"""Tridiagonal systems: lower[i]·x[i − 1] + diagonal[i]·x[i] + upper[i]·x[i + 1] = rhs[i]."""

from tuner.variants.ops.tridiagonal.binding import TridiagonalBinding
from tuner.variants.ops.tridiagonal.costs import TridiagonalCosts
from tuner.variants.ops.tridiagonal.cpu.simd import simd
from tuner.variants.ops.tridiagonal.cuda.pcr import pcr
from tuner.variants.ops.tridiagonal.cuda.thomas import thomas
from tuner.variants.ops.tridiagonal.gate import TridiagonalGate
from tuner.variants.ops.tridiagonal.signature import TridiagonalSignature
from tuner.variants.spec.family import Family
from tuner.variants.spec.op import Op
from tuner.variants.spec.precision import PRECISIONS, Precision


class _Tridiagonal(Op):
    def accepts(self, binary: bytes | None) -> bool:
        """A table may hold kernels that never pivot. They lack this name, which pivoting.h exports."""
        return binary is None or b"tridiagonal_solves_any_system" in binary


def _tridiagonal(precision: Precision) -> Op:
    baseline = Family("tridiagonal", "library", {"method": ("reduction",)}, precision=precision)
    return _Tridiagonal(
        name="tridiagonal",
        precision=precision,
        signature=TridiagonalSignature(precision),
        gate=TridiagonalGate(precision),
        costs=TridiagonalCosts(precision),
        binding=TridiagonalBinding(),
        families=(thomas(precision), pcr(precision), simd(precision), baseline),
    )


OPS = tuple(_tridiagonal(precision) for precision in PRECISIONS)
