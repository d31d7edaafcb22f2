"""The CUDA families. The search tries their starting points in this order."""

from tuner.variants.ops.cholesky.cuda import hybrid, library, resident, warp
from tuner.variants.ops.cholesky.cuda.tiles import blocked, dataflow, fused, persistent
from tuner.variants.spec.family import Family
from tuner.variants.spec.precision import Precision


def families(precision: Precision) -> tuple[Family, ...]:
    ours = (warp.family, resident.family, hybrid.family, dataflow, fused, persistent, blocked)
    return tuple(family(precision) for family in (*ours, library.on_streams, library.in_blocks))
