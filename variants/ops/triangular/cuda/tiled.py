"""The space of tiled.cuh."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from tuner.variants.ops.dense.cuda_squares import (
    EDGES,
    edge_for,
    fits_shared_memory,
    square_bytes,
    teams_footprint,
    triangle,
)
from tuner.variants.ops.dense.templates import template_family
from tuner.variants.spec.family import Constraint, Family, Footprint, Params
from tuner.variants.spec.precision import Precision
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import Target


def footprint(precision: Precision, edge: int, threads: int, n: int, k: int) -> Footprint:
    side = math.ceil(n / edge)
    tiles = min(max(threads // (side * edge), 1), math.ceil(k / edge))
    squares = triangle(side) + side * tiles
    return teams_footprint(threads, tiles * side * edge, squares * square_bytes(precision, edge))


def _footprint(precision: Precision, p: Params, shape: Shape) -> Footprint:
    return footprint(precision, p["edge"], p["threads"], shape["n"], shape["k"])


def _starting_params(shape: Shape, target: Target) -> Iterator[Params]:
    """Further rounds save reading the triangle again, but only a full grid can spare the blocks."""
    batch, n, k = shape.sizes
    if k > 1:
        rounds = 4 if k > 64 and batch * k >= 1 << 16 else 1
        yield {"edge": edge_for(n), "threads": 128, "rounds": rounds}
        if n > 16:
            yield {"edge": 16, "threads": 256, "rounds": rounds}


def family(op: str, precision: Precision, passes: int) -> Family:
    return replace(
        template_family(op, precision, __file__),
        instantiation=f"triangular::tiled<{{scalar}}, {passes}, {{edge}}, {{threads}}, {{rounds}}>",
        parameters={"edge": EDGES, "threads": (128, 256), "rounds": (1, 4)},
        constraints=(
            Constraint(
                "a block has a team for each square of a tile, so n must be at most 8 times the edge",
                lambda p, shape, target: shape["n"] <= 8 * p["edge"],
            ),
            fits_shared_memory("the triangle and the tiles", partial(_footprint, precision)),
        ),
        starting_params=_starting_params,
        footprint=partial(_footprint, precision),
    )
