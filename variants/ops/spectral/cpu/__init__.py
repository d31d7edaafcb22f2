"""The CPU family that takes one matrix at a time."""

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
_CHUNKS = (1024, 256)  # the rows of a tall matrix that are factored together


def fits(*sides: int) -> bool:
    """As in householder.hpp. No family takes a larger matrix."""
    return min(sides) <= (2 * LARGEST if max(sides) >= 2 * min(sides) else LARGEST)


def _height(op: str, shape: Shape) -> int:
    """Of the matrix whose QR is taken."""
    return max(shape.sizes[1:]) if op == "svd" else shape.sizes[1]


def families(op: str, precision: Precision) -> tuple[Family, ...]:
    def starting_params(shape: Shape, target: Target) -> Iterator[Params]:
        """The narrowest vector that holds a whole row comes first."""
        width = min(shape.sizes[1:]) if op == "svd" else shape["n"]
        counts = [lanes for lanes in precision.lane_counts if lanes <= precision.lanes(target)]
        for lanes in dict.fromkeys((next((each for each in counts if each >= width), counts[-1]), counts[-1])):
            yield from ({"lanes": lanes, "chunk": rows} for rows in _CHUNKS) if op != "eigh" else [{"lanes": lanes}]

    size_fits = Constraint(
        f"the shorter side may be at most {LARGEST}, or {2 * LARGEST} if the other is twice as long",
        lambda p, shape, target: fits(*shape.sizes[1:]),
    )
    has_chunks = Constraint(
        "the matrix is too short for smaller chunks to change anything",
        lambda p, shape, target: p.get("chunk", _CHUNKS[0]) == _CHUNKS[0] or _height(op, shape) > p["chunk"],
    )
    chunk = {} if op == "eigh" else {"chunk": _CHUNKS}
    solver = f"spectral::cpu::{op.capitalize()}Solver<{{scalar}}, {{lanes}}{', {chunk}' if chunk else ''}>"
    family = replace(
        template_family(op, precision, Path(__file__).with_name("householder.hpp")),
        instantiation=f"spectral::cpu::Householder<{solver}>",
        parameters={"lanes": precision.lane_counts, **chunk},
        constraints=(size_fits, vector_fits(precision), has_chunks),
        starting_params=starting_params,
    )
    return (family,)
