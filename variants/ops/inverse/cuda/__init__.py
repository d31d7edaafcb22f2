"""The CUDA families, each beside its template."""

from tuner.variants.ops.inverse.cuda import resident
from tuner.variants.spec.family import Family
from tuner.variants.spec.precision import Precision


def families(op: str, precision: Precision) -> tuple[Family, ...]:
    return (resident.family(op, precision),)
