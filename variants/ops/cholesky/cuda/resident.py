"""The space of resident.cuh."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from tuner.variants.ops.cholesky.cuda.tiles import RANKS
from tuner.variants.ops.dense.cuda_squares import square_bytes, triangle
from tuner.variants.ops.dense.templates import template_family
from tuner.variants.spec.family import Constraint, Family, Footprint, Params
from tuner.variants.spec.precision import FLOAT32, Precision
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import Target


def _block_sizes(precision: Precision) -> tuple[int, ...]:
    """A larger block would leave each thread too few registers: see kResidentThreads."""
    return tuple(threads for threads in (128, 256, 512) if threads * precision.itemsize <= 2048)


def _starting_params(precision: Precision, shape: Shape, target: Target) -> Iterator[Params]:
    if shape["n"] > 32:
        sizes = (128, 256) if shape["n"] <= 128 else (512, 256)
        yield from ({"rank": 4, "threads": threads} for threads in sizes if threads in _block_sizes(precision))
    if shape["n"] > 64 and precision == FLOAT32:  # up to 64, all products are of leading columns
        yield {"rank": 4, "threads": 256 if shape["n"] <= 128 else 512, "tensor_cores": 1}


def _shared_bytes(precision: Precision, shape: Shape) -> int:
    return triangle(math.ceil(shape["n"] / 32)) * square_bytes(precision)


def family(precision: Precision) -> Family:
    return replace(
        template_family("cholesky", precision, __file__),
        instantiation="cholesky::Resident<{scalar}, {rank}, {threads}, {tensor_cores}>",
        parameters={
            "rank": RANKS,
            "threads": _block_sizes(precision),
            "tensor_cores": (0, 1) if precision == FLOAT32 else (0,),
        },
        defaults={"tensor_cores": 0},
        constraints=(
            Constraint("tensor_cores needs sm_80", lambda p, shape, target: not p["tensor_cores"] or target.has("mma")),
            Constraint(
                "the lower triangle must fit in a block's shared memory, and n be at most 256",
                lambda p, shape, target: shape["n"] <= 256 and _shared_bytes(precision, shape) <= target.shared_bytes,
            ),
        ),
        starting_params=partial(_starting_params, precision),
        footprint=lambda p, shape: Footprint(1, p["threads"], _shared_bytes(precision, shape)),
    )
