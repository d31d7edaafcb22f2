"""The CUDA families, each beside its template. The search tries their starting points in this order."""

from tuner.variants.ops.cholesky.cuda import blocked, dataflow, fused, hybrid, library, persistent, resident, warp
from tuner.variants.spec.family import Family
from tuner.variants.spec.precision import Precision


def families(precision: Precision) -> tuple[Family, ...]:
    ours = (warp, resident, hybrid, dataflow, fused, persistent, blocked)
    return (*(module.family(precision) for module in ours), library.on_streams(precision), library.in_blocks(precision))
