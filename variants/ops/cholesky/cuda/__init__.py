"""The CUDA families, each beside its template. The search tries their starting points in this order."""

from tuner.variants.ops.cholesky.cuda.blocked import BLOCKED
from tuner.variants.ops.cholesky.cuda.dataflow import DATAFLOW
from tuner.variants.ops.cholesky.cuda.fused import FUSED
from tuner.variants.ops.cholesky.cuda.hybrid import HYBRID
from tuner.variants.ops.cholesky.cuda.library import IN_BLOCKS, ON_STREAMS
from tuner.variants.ops.cholesky.cuda.persistent import PERSISTENT
from tuner.variants.ops.cholesky.cuda.resident import RESIDENT
from tuner.variants.ops.cholesky.cuda.warp import WARP
from tuner.variants.spec.family import Family
from tuner.variants.spec.precision import Precision


def families(precision: Precision) -> tuple[Family, ...]:
    every = (WARP, RESIDENT, HYBRID, DATAFLOW, FUSED, PERSISTENT, BLOCKED, ON_STREAMS, IN_BLOCKS)
    return tuple(family for family in every if family.precision == precision)
