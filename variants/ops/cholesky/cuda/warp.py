"""The space of warp.cuh."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from tuner.variants.ops.cholesky.cuda.tiles import RANKS
from tuner.variants.ops.dense.cuda_squares import edge_for, square_bytes
from tuner.variants.ops.dense.templates import template_family
from tuner.variants.spec.family import Constraint, Family, Footprint, Params
from tuner.variants.spec.precision import Precision
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import Target


def _starting_params(shape: Shape, target: Target) -> Iterator[Params]:
    yield from ({"rank": 4, "matrices": 4}, {"rank": 4, "matrices": 2}, {"rank": 8, "matrices": 4})


def _footprint(precision: Precision, p: Params, shape: Shape) -> Footprint:
    edge, threads = edge_for(shape["n"]), 32 * p["matrices"]
    squares = threads // edge * (3 if shape["n"] > 32 else 1)
    return Footprint(1, threads, squares * square_bytes(precision, edge))


def family(precision: Precision) -> Family:
    return replace(
        template_family("cholesky", precision, __file__),
        instantiation="cholesky::Warp<{scalar}, {rank}, {matrices}>",
        # Matrices to a block: twice as many for n ≤ 16, and four times for n ≤ 8.
        parameters={"rank": RANKS, "matrices": (1, 2, 4, 8)},
        constraints=(
            Constraint("a warp's registers hold a matrix only up to n = 64", lambda p, shape, target: shape["n"] <= 64),
            Constraint(
                "so many matrices need more shared memory than a block can have",
                lambda p, shape, target: p["matrices"] * 3 * square_bytes(precision) <= target.shared_bytes,
            ),
        ),
        starting_params=_starting_params,
        footprint=partial(_footprint, precision),
    )
