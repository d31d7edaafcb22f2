"""The space of fused.cuh."""

from collections.abc import Iterator

from tuner.variants.ops.cholesky.cuda.tiles import setting, tile_family
from tuner.variants.spec.family import Params
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import Target


def _starts(shape: Shape, target: Target) -> Iterator[Params]:
    """It needs a matrix for most SMs."""
    if shape["n"] > 64 and shape["batch"] >= 48:
        yield setting(target, 64)
        yield setting(target, 64, "fma") if shape["n"] <= 256 else setting(target, 128)


FUSED = tile_family(__file__, "cholesky::Fused<{rank}, UPDATE>", {}, launches=lambda p, shape: 1, starts=_starts)
