"""The space of blocked.cuh."""

import math
from collections.abc import Iterator

from tuner.variants.ops.cholesky.cuda.tiles import setting, tile_family
from tuner.variants.spec.family import Params
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import Target


def _starts(shape: Shape, target: Target) -> Iterator[Params]:
    n = shape["n"]
    yield setting(target, 32 if n <= 32 else 64 if n <= 4096 else 128, "tf32" if target.has("mma") else "fma")


BLOCKED = tile_family(
    __file__,
    "cholesky::Blocked<{tile}, {rank}, UPDATE>",
    {"tile": (32, 64, 128)},
    launches=lambda p, shape: 2 * math.ceil(shape["n"] / p["tile"]) - 1,
    starts=_starts,
)
