"""The space of resident.cuh, with the kernel in the header that is named after the op."""

import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from tuner.variants.ops.dense.cuda_squares import (
    EDGES,
    edge_for,
    fits_shared_memory,
    square_bytes,
    teams_footprint,
    triangle,
)
from tuner.variants.spec.family import Constraint, Family, Footprint, Params
from tuner.variants.spec.precision import Precision
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import Target


def _footprint(op: str, precision: Precision, p: Params, shape: Shape) -> Footprint:
    side = math.ceil(shape["n"] / p["edge"])
    squares = triangle(side) + (side if op == "cholesky_backward" else 0)
    return teams_footprint(p["threads"], triangle(side) * p["edge"], squares * square_bytes(precision, p["edge"]))


def _starting_params(shape: Shape, target: Target) -> Iterator[Params]:
    """Smaller squares spend less work on the zeros of the triangle, and need more barriers."""
    edge = edge_for(shape["n"])
    yield {"edge": edge, "threads": 128}
    yield {"edge": max(edge // 2, EDGES[0]), "threads": 256}


def family(op: str, precision: Precision) -> Family:
    footprint = partial(_footprint, op, precision)
    return Family(
        op=op,
        name="resident",
        platform="cuda",
        precision=precision,
        template=Path(__file__).with_name(f"{op}.cuh"),
        instantiation=f"inverse::Resident<{{scalar}}, {{edge}}, {{threads}}, inverse::{op}>",
        parameters={"edge": EDGES, "threads": (128, 256)},
        constraints=(
            Constraint(
                "a block has a team for each square, so n must be at most 4 times the edge",
                lambda p, shape, target: shape["n"] <= 4 * p["edge"],
            ),
            fits_shared_memory("the lower triangle", footprint),
        ),
        starting_params=_starting_params,
        footprint=footprint,
    )
