"""The CUDA families with a warp or a block to a matrix."""

from tuner.variants.spec.family import Family
from tuner.variants.spec.precision import Precision


def families(op: str, precision: Precision) -> tuple[Family, ...]:
    return ()
