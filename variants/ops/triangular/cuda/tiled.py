"""The space of tiled.cuh."""

import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from tuner.variants.ops.dense.cuda_squares import (
    EDGES,
    edge_for,
    problems_per_block,
    square_bytes,
    triangle,
    whole_warps,
)
from tuner.variants.spec.family import Constraint, Family, Footprint, Params
from tuner.variants.spec.precision import Precision
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import Target


def footprint(precision: Precision, edge: int, threads: int, n: int, k: int) -> Footprint:
    side = math.ceil(n / edge)
    tiles = min(max(threads // (side * edge), 1), math.ceil(k / edge))
    threads_each, bytes_each = tiles * side * edge, (triangle(side) + side * tiles) * square_bytes(precision, edge)
    matrices = problems_per_block(threads, threads_each, bytes_each)
    return Footprint(1, whole_warps(matrices * threads_each), matrices * bytes_each)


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
    return Family(
        op=op,
        name="tiled",
        platform="cuda",
        precision=precision,
        template=Path(__file__).with_suffix(".cuh"),
        instantiation=f"triangular::tiled<{{scalar}}, {passes}, {{edge}}, {{threads}}, {{rounds}}>",
        parameters={"edge": EDGES, "threads": (128, 256), "rounds": (1, 4)},
        constraints=(
            Constraint(
                "a block has a team for each square of a tile, so n must be at most 8 times the edge",
                lambda p, shape, target: shape["n"] <= 8 * p["edge"],
            ),
            Constraint(
                "the triangle and the tiles must fit in a block's shared memory",
                lambda p, shape, target: _footprint(precision, p, shape).shared_bytes <= target.shared_bytes,
            ),
        ),
        starting_params=_starting_params,
        footprint=partial(_footprint, precision),
    )
