"""The space of dataflow.cuh."""

from collections.abc import Iterator
from functools import partial

from tuner.variants.ops.cholesky.cuda.tiles import BLOCKS, setting, tile_family
from tuner.variants.spec.family import Family, Params
from tuner.variants.spec.precision import FLOAT32, Precision
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import Target


def _starting_params(precision: Precision, shape: Shape, target: Target) -> Iterator[Params]:
    """Small tiles shorten the chain of pivots, and large ones halve the traffic from L2."""
    n = shape["n"]
    if precision != FLOAT32:
        if n > 64:
            yield setting(precision, target, 64, blocks=1, merged=int(not target.has("tcgen05")))  # there it spills
            yield setting(precision, target, 64, blocks=2)
        return
    if 128 < n < 16384:
        # Many matrices keep the blocks busy, and the chain then matters less than the blocks on an SM.
        is_crowded = shape["batch"] * n > 8192
        yield setting(precision, target, 64, blocks=2, merged=1)
        # A block that has its SM to itself is quickest along the chain. Only warpgroups leave registers for more.
        for blocks in (2, 3 if target.has("wgmma") else 2) if is_crowded else (1, 2):
            yield setting(precision, target, 64, "widest", blocks=blocks, merged=1)
        yield setting(precision, target, 64, blocks=3 if is_crowded else 2)
        if is_crowded and target.has("wgmma"):
            yield setting(precision, target, 64, "widest", stages=2, blocks=4)
    if n >= 1024:
        yield from (setting(precision, target, 128, "widest", blocks=1, merged=merged) for merged in (1, 0))
        yield setting(precision, target, 128, blocks=1)
    if n > 128:
        yield setting(precision, target, 64 if n < 2048 else 128, "tf32", split=False, blocks=2 if n < 2048 else 1)


def family(precision: Precision) -> Family:
    return tile_family(
        __file__,
        precision,
        "cholesky::Dataflow<{rank}, {blocks}, cholesky::Update<UPDATE, {merged}>>",
        {"blocks": (*BLOCKS, 4), "merged": (0, 1)},
        launches=lambda p, shape: 1,
        starting_params=partial(_starting_params, precision),
        defaults={"merged": 0},
    )
