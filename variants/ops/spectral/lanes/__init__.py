"""The families with a matrix to a SIMD lane or to a GPU thread."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from tuner.variants.ops.dense.lanes import Algorithm, cpu_family, cuda_family
from tuner.variants.spec.family import Constraint, Family, Params
from tuner.variants.spec.precision import Precision
from tuner.variants.spec.shape import Shape
from tuner.variants.spec.targets import Target

_FIXED = (2, 3, 4, 5, 6)
_SHORTER, _LONGER = 64, 256  # as in `admits` of team.h
_MOST_FOR_A_THREAD = 12 * 12  # elements; with more, the shared memory of an SM holds only a few warps


def sides(shape: Shape) -> tuple[int, int]:
    """The shorter and the longer side of the matrices."""
    return min(shape.sizes[1:]), max(shape.sizes[1:])


FITS = Constraint(
    f"the shorter side must be at most {_SHORTER}, and the longer at most {_LONGER}",
    lambda p, shape, target: sides(shape)[0] <= _SHORTER and sides(shape)[1] <= _LONGER,
)


def elements(op: str, shape: Shape, pitch: Callable[[int], int] = lambda rows: rows, noted: int = 0) -> int:
    """As the op's header counts them for a run-time size. A basis takes `noted` columns for its rotations."""
    k, length = sides(shape)
    if op == "eigh":
        return pitch(k) * (k + 3 + noted)
    if op == "svd":
        return (2 if length > k else 1) * pitch(length) * k + pitch(k) * (k + 5 + 2 * noted)
    return 2 * pitch(shape["m"]) * shape["n"] + pitch(shape["n"]) + 2 * pitch(k)


def _starts(shape: Shape, target: Target) -> list[Params]:
    k, length = sides(shape)
    return [{}] if target.platform == "cpu" or k * length <= _MOST_FOR_A_THREAD else []


def _in_groups(family: Family, algorithm: Algorithm) -> Family:
    """Adds the parameter `groups`, for the iterations, which mostly wait for square roots and divisions."""

    def starting_params(shape: Shape, target: Target) -> Iterator[Params]:
        for start in family.starting_params(shape, target):
            yield from (
                {**start, "groups": groups} for groups in (2, 1) if groups == 1 or shape["batch"] > start["lanes"]
            )

    in_registers = Constraint(
        "two groups at once are for fixed sizes", lambda p, shape, target: p["groups"] == 1 or p["fixed_n"] > 0
    )
    return replace(
        family,
        parameters={**family.parameters, "groups": (1, 2)},
        instantiation="tuner::lanes::OnGroups<" + algorithm.instantiation + ", {lanes}, {groups}>",
        headers=("tuner/lanes/pairs.h",),
        constraints=(*family.constraints, in_registers),
        starting_params=starting_params,
        problems_at_once=lambda p: p["lanes"] * p["groups"],
    )


def families(op: str, precision: Precision) -> tuple[Family, ...]:
    is_square = Constraint(
        "only a square matrix can have a fixed size",
        lambda p, shape, target: not p["fixed_n"] or len(set(sides(shape))) == 1,
    )
    algorithm = Algorithm(
        template=Path(__file__).with_name(f"{op}.h"),
        instantiation=f"spectral::small::{op.capitalize()}<{{scalar}}, {{fixed_n}}>",
        elements=lambda p, shape: p["fixed_n"] ** 2 or elements(op, shape),
        fixed={"n": _FIXED},
        constraints=(FITS, is_square),
        starts=_starts,
    )
    on_cpu = cpu_family(op, precision, algorithm)
    return on_cpu if op == "qr" else _in_groups(on_cpu, algorithm), cuda_family(op, precision, algorithm)
