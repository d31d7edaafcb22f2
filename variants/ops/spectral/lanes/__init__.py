"""The families with a matrix to a SIMD lane or to a GPU thread."""

from tuner.variants.spec.family import Family
from tuner.variants.spec.precision import Precision


def families(op: str, precision: Precision) -> tuple[Family, ...]:
    return ()
