"""The space of persistent.cuh."""

from collections.abc import Iterator

from tuner.variants.ops.cholesky.cuda.tiles import BLOCKS, setting, tile_family
from tuner.variants.spec.family import Params
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import Target


def _starts(shape: Shape, target: Target) -> Iterator[Params]:
    if shape["n"] > 128:
        yield setting(target, 64, blocks=2) if shape["n"] <= 4096 else setting(target, 128, "tf32", blocks=1)


PERSISTENT = tile_family(
    __file__,
    "cholesky::Persistent<{tile}, {rank}, {blocks}, UPDATE>",
    {"tile": (32, 64, 128), "blocks": BLOCKS},
    launches=lambda p, shape: 1,
    starts=_starts,
)
