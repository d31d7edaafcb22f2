"""The CUDA families, each beside its template."""

from tuner.variants.spec.family import Family
from tuner.variants.spec.precision import Precision


def families(precision: Precision) -> tuple[Family, ...]:
    return ()
