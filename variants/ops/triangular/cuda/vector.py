"""The space of vector.cuh."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from tuner.variants.ops.dense.cuda_squares import EDGES, edge_for, fits_shared_memory, square_bytes, teams_footprint
from tuner.variants.ops.dense.templates import template_family
from tuner.variants.spec.family import Constraint, Family, Footprint, Params
from tuner.variants.spec.precision import Precision
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import Target

MOST_SIDES = 8


def footprint(precision: Precision, edge: int, threads: int, n: int) -> Footprint:
    side, size = math.ceil(n / edge), square_bytes(precision, edge)
    launched = teams_footprint(threads, side * edge, side * size).threads
    return Footprint(1, launched, launched // edge * size)


def _footprint(precision: Precision, p: Params, shape: Shape) -> Footprint:
    return footprint(precision, p["edge"], p["threads"], shape["n"])


def _starting_params(shape: Shape, target: Target) -> Iterator[Params]:
    yield {"edge": edge_for(shape["n"]), "threads": 128}
    if shape["n"] > 16:
        yield {"edge": 16, "threads": 128}


def family(op: str, precision: Precision, passes: int) -> Family:
    return replace(
        template_family(op, precision, __file__),
        instantiation=f"triangular::vector<{{scalar}}, {passes}, {{edge}}, {{threads}}>",
        parameters={"edge": EDGES, "threads": (128, 256)},
        constraints=(
            Constraint(
                f"each right-hand side reads the triangle again, so k must be at most {MOST_SIDES}",
                lambda p, shape, target: shape["k"] <= MOST_SIDES,
            ),
            Constraint(
                "a block has a thread for each row, so n must be at most 16 times the edge",
                lambda p, shape, target: shape["n"] <= 16 * p["edge"],
            ),
            fits_shared_memory("a column of squares", partial(_footprint, precision)),
        ),
        starting_params=_starting_params,
        footprint=partial(_footprint, precision),
    )
