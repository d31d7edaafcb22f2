"""`solve_triangular` and `cholesky_solve`, as torch's functions of those names. The second is two of the first."""

from tuner.variants.ops.triangular import calls, cpu, cuda
from tuner.variants.ops.triangular.binding import CholeskySolveBinding, SolveBinding
from tuner.variants.ops.triangular.costs import SolveCosts
from tuner.variants.ops.triangular.gate import CholeskySolveGate, SolveGate
from tuner.variants.ops.triangular.signature import CholeskySolveSignature, SolveSignature
from tuner.variants.spec.family import Family
from tuner.variants.spec.op import Op
from tuner.variants.spec.precision import PRECISIONS, Precision

_SUITES = {
    "solves8": (
        *("4096x32x1", "4096x32x32", "2048x24x24", "512x64x128"),
        *("64x256x1", "64x256x256", "1x512x1024", "1x2048x2048"),
    )
}


def _families(op: str, precision: Precision) -> tuple[Family, ...]:
    baseline = Family(op, "library", {"method": ("batched",)}, precision=precision)
    return *cuda.families(op, precision), *cpu.families(op, precision), baseline


def _solve_triangular(precision: Precision) -> Op:
    return Op(
        name="solve_triangular",
        precision=precision,
        signature=SolveSignature(precision),
        gate=SolveGate(precision),
        costs=SolveCosts(precision, solves=1),
        binding=SolveBinding(),
        families=_families("solve_triangular", precision),
        suites=_SUITES,
        flags=("upper", "left", "unitriangular"),
        aten_operators=dict.fromkeys(
            ("linalg_solve_triangular", "linalg_solve_triangular.out"), calls.solve_triangular
        ),
    )


def _cholesky_solve(precision: Precision) -> Op:
    return Op(
        name="cholesky_solve",
        precision=precision,
        signature=CholeskySolveSignature(precision),
        gate=CholeskySolveGate(precision),
        costs=SolveCosts(precision, solves=2),
        binding=CholeskySolveBinding(),
        families=_families("cholesky_solve", precision),
        suites=_SUITES,
        aten_operators=dict.fromkeys(("cholesky_solve", "cholesky_solve.out"), calls.cholesky_solve),
    )


OPS = tuple(make(precision) for make in (_solve_triangular, _cholesky_solve) for precision in PRECISIONS)
