"""The CUDA families, each beside its template. The search tries their starting points in this order."""

from tuner.variants.ops.triangular.cuda import blocked, tiled, vector
from tuner.variants.spec.family import Family
from tuner.variants.spec.precision import Precision

_PASSES = {"solve_triangular": 1, "cholesky_solve": 2}  # of substitution: see passes.cuh


def families(op: str, precision: Precision) -> tuple[Family, ...]:
    return tuple(module.family(op, precision, _PASSES[op]) for module in (vector, tiled, blocked))
