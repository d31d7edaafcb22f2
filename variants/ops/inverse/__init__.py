"""The two ops that turn a Cholesky factor L into a symmetric matrix.

`cholesky_inverse` gives (L·Lᵀ)⁻¹. `cholesky_backward` is the factorisation's reverse-mode derivative: from the
gradient G with respect to L, it gives the symmetric S for which the lower triangles of 2·S·L and G are equal.
"""

from tuner.variants.ops.cholesky import SUITES
from tuner.variants.ops.inverse import blocked, calls, cpu, cuda
from tuner.variants.ops.inverse.binding import BackwardBinding, InverseBinding
from tuner.variants.ops.inverse.costs import SymmetricCosts
from tuner.variants.ops.inverse.gate import BackwardGate, InverseGate
from tuner.variants.ops.inverse.signature import BackwardSignature, InverseSignature
from tuner.variants.spec.family import Family
from tuner.variants.spec.op import Op
from tuner.variants.spec.precision import PRECISIONS, Precision


def _families(op: str, precision: Precision) -> tuple[Family, ...]:
    baseline = Family(op, "library", {"method": ("batched",)}, precision=precision)
    return *cuda.families(op, precision), *cpu.families(op, precision), blocked.family(op, precision), baseline


def _inverse(precision: Precision) -> Op:
    return Op(
        name="cholesky_inverse",
        precision=precision,
        signature=InverseSignature(precision),
        gate=InverseGate(precision),
        costs=SymmetricCosts(precision, triangles=1),
        binding=InverseBinding(),
        families=_families("cholesky_inverse", precision),
        suites=SUITES,
        aten_operators=dict.fromkeys(("cholesky_inverse", "cholesky_inverse.out"), calls.cholesky_inverse),
    )


def _backward(precision: Precision) -> Op:
    return Op(
        name="cholesky_backward",
        precision=precision,
        signature=BackwardSignature(precision),
        gate=BackwardGate(precision),
        costs=SymmetricCosts(precision, triangles=2),
        binding=BackwardBinding(),
        families=_families("cholesky_backward", precision),
        suites=SUITES,
    )


OPS = tuple(make(precision) for make in (_inverse, _backward) for precision in PRECISIONS)
