"""The space of packed.hpp."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from tuner.variants.ops.dense.cpu_spaces import microtile_fits
from tuner.variants.ops.dense.templates import template_family
from tuner.variants.spec.family import Constraint, Family, Params
from tuner.variants.spec.precision import Precision
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import Target


def _starting_params(precision: Precision, shape: Shape, target: Target) -> Iterator[Params]:
    tiles = [(3, 8), (4, 4), (2, 8)] if target.registers == 32 else [(3, 4), (2, 4)]
    blockings = [(192, 128), (384, 256)] if shape["n"] > 512 else [(384, 128)]
    for block, depth in blockings:
        for vectors, columns in tiles:
            tile = {"lanes": precision.lanes(target), "vectors": vectors, "columns": columns}
            yield {**tile, "block": block, "depth": depth, "sharing": "matrices"}


def packed(precision: Precision) -> Family:
    return replace(
        template_family("cholesky", precision, __file__),
        instantiation=(
            "cholesky::Packed<{scalar}, {lanes}, {vectors}, {columns}, {block}, {depth}, cholesky::Sharing::{sharing}>"
        ),
        parameters={
            "lanes": precision.lane_counts,
            "vectors": (1, 2, 3, 4),
            "columns": (4, 6, 8, 12),
            "block": (48, 96, 192, 384),
            "depth": (64, 128, 256, 512),
            "sharing": ("matrices", "blocks"),
        },
        constraints=(
            Constraint(
                "lanes must be the CPU's vector width, or on AVX-512 half of it",
                lambda p, shape, target: (
                    min(precision.lanes(target), precision.lane_counts[1]) <= p["lanes"] <= precision.lanes(target)
                ),
            ),
            Constraint(
                "a strip's height must be a multiple of columns, and of four",
                lambda p, shape, target: p["vectors"] * p["lanes"] % math.lcm(p["columns"], 4) == 0,
            ),
            microtile_fits("columns", "vectors"),
        ),
        starting_params=partial(_starting_params, precision),
    )
