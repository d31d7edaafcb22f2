"""The space of resident.cuh."""

import math
from collections.abc import Iterator
from pathlib import Path

from tuner.variants.ops.cholesky.cuda.tiles import RANKS, SQUARE_BYTES, triangle
from tuner.variants.spec.family import Constraint, Family, Footprint, Params
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import Target


def _starts(shape: Shape, target: Target) -> Iterator[Params]:
    if shape["n"] > 32:
        yield from ({"rank": 4, "threads": threads} for threads in ((128, 256) if shape["n"] <= 128 else (512, 256)))


def _shared_bytes(shape: Shape) -> int:
    return triangle(math.ceil(shape["n"] / 32)) * SQUARE_BYTES


RESIDENT = Family(
    op="cholesky",
    name="resident",
    platform="cuda",
    template=Path(__file__).with_suffix(".cuh"),
    instantiation="cholesky::Resident<{rank}, {threads}>",
    parameters={"rank": RANKS, "threads": (128, 256, 512)},
    constraints=(
        Constraint(
            "the lower triangle must fit in a block's shared memory, and n be at most 256",
            lambda p, shape, target: shape["n"] <= 256 and _shared_bytes(shape) <= target.shared_bytes,
        ),
    ),
    starts=_starts,
    footprint=lambda p, shape: Footprint(1, p["threads"], _shared_bytes(shape)),
)
