"""The CPU families that take one matrix at a time."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tuner.variants.ops.dense.cpu_spaces import vector_fits
from tuner.variants.ops.dense.templates import template_family
from tuner.variants.spec.family import Constraint, Family, Params
from tuner.variants.spec.precision import Precision
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import Target

LARGEST = 128  # as in problem.h
_CHUNKS = (1024, 512, 2048)  # about so many rows of a tall matrix are factored together


def fits(*sides: int) -> bool:
    """As in solvers.hpp. No family takes a larger matrix."""
    return min(sides) <= (2 * LARGEST if max(sides) >= 2 * min(sides) else LARGEST)


def families(op: str, precision: Precision) -> tuple[Family, ...]:
    return (_householder(op, precision),) if op == "eigh" else (_householder(op, precision), _tall(op, precision))


def _householder(op: str, precision: Precision) -> Family:
    def starting_params(shape: Shape, target: Target) -> Iterator[Params]:
        """The narrowest vector that holds a whole row, and the widest."""
        holding = [lanes for lanes in precision.lane_counts if lanes >= _factored(op, shape)[1]]
        yield from ({"lanes": lanes} for lanes in (*holding[:1], precision.lanes(target)))

    is_short = Constraint(
        "one thread's cache cannot hold so tall a matrix", lambda p, shape, target: _factored(op, shape)[0] <= 4096
    )
    factors = "" if op == "eigh" else ", spectral::cpu::WholeQr<{scalar}, {lanes}>"
    return replace(_family(op, precision, "householder", factors, is_short), starting_params=starting_params)


def _tall(op: str, precision: Precision) -> Family:
    def is_tall(p: Params, shape: Shape, target: Target) -> bool:
        m, n = _factored(op, shape)
        return m >= max(2 * n, 4 * p["lanes"])

    factors = ", spectral::cpu::ChunkedQr<{scalar}, {lanes}, {chunk}>"
    limits = (
        Constraint("the matrix must be twice as tall as it is wide, and four vectors tall", is_tall),
        Constraint(
            "the matrix is too short for this size of chunk to change anything",
            lambda p, shape, target: p["chunk"] == _CHUNKS[0] or _factored(op, shape)[0] > min(p["chunk"], _CHUNKS[0]),
        ),
    )
    return replace(
        _family(op, precision, "tall", factors, *limits),
        parameters={"lanes": precision.lane_counts, "chunk": _CHUNKS},
        starting_params=lambda shape, target: ({"lanes": precision.lanes(target), "chunk": rows} for rows in _CHUNKS),
    )


def _family(op: str, precision: Precision, name: str, factors: str, *limits: Constraint) -> Family:
    size_fits = Constraint(
        f"the shorter side may be at most {LARGEST}, or {2 * LARGEST} if the other is twice as long",
        lambda p, shape, target: fits(*shape.sizes[1:]),
    )
    solver = f"spectral::cpu::{op.capitalize()}Solver<{{scalar}}, {{lanes}}{factors}>"
    return replace(
        template_family(op, precision, Path(__file__).with_name(name)),
        instantiation=f"spectral::cpu::OneAtATime<{solver}>",
        parameters={"lanes": precision.lane_counts},
        constraints=(size_fits, vector_fits(precision), *limits),
    )


def _factored(op: str, shape: Shape) -> tuple[int, int]:
    """The rows and columns of the matrix that a kernel works on. The SVD transposes a wide one."""
    sides = shape.sizes[1], shape.sizes[-1]
    return (max(sides), min(sides)) if op == "svd" else sides
