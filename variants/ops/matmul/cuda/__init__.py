"""The CUDA families. The search tries their starting points in this order."""

from tuner.variants.ops.matmul.cuda import spaces
from tuner.variants.spec.family import Family
from tuner.variants.spec.precision import Precision


def families(precision: Precision) -> tuple[Family, ...]:
    return spaces.tiny(precision), spaces.direct(precision), spaces.tiled(precision)
