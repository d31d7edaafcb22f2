"""The space of dataflow.cuh."""

from collections.abc import Iterator

from tuner.variants.ops.cholesky.cuda.tiles import BLOCKS, setting, tile_family
from tuner.variants.spec.family import Params
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import Target


def _starts(shape: Shape, target: Target) -> Iterator[Params]:
    """Small tiles shorten the chain of pivots, and large ones halve the traffic from L2."""
    n = shape["n"]
    if 128 < n < 16384:
        yield setting(target, 64, blocks=3 if shape["batch"] * n > 8192 else 2)
        yield setting(target, 64, "tf32", blocks=2)
    if n >= 1024:
        yield setting(target, 128, blocks=1)
        yield setting(target, 128, "tf32", blocks=1)
    if n > 128:
        yield setting(target, 64 if n < 2048 else 128, "tf32", split=False, blocks=2 if n < 2048 else 1)


DATAFLOW = tile_family(
    __file__,
    "cholesky::Dataflow<{rank}, {blocks}, UPDATE>",
    {"blocks": BLOCKS},
    launches=lambda p, shape: 1,
    starts=_starts,
)
